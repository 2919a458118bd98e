#include "simulator/SuperstepRunner.hpp"

#include "lib/support/Interrupt.hpp"

#include <atomic>
#include <cstring>
#include <map>

namespace quadrel::simulator {
namespace {

/// A buffer that a superstep writes, looked up once for all its tiles.
struct Destination {
  int64_t tiles;
  Blocks blocks;
  int64_t bytes;

  Destination(const tile::Buffer &buffer, Blocks where)
      : tiles(buffer.layout.blocks()), blocks(where), bytes(buffer.blockBytes()) {}
};

/// An element's bits, repeated to fill a word.
uint64_t repeated(uint64_t bits, int64_t elementBytes) {
  for (int64_t width = elementBytes * 8; width < 64; width *= 2)
    bits |= bits << width;
  return bits;
}

void fillWords(std::byte *to, int64_t bytes, uint64_t word) {
  for (int64_t at = 0; at < bytes; at += sizeof word)
    std::memcpy(to + at, &word, sizeof word);
}

void prefetch(const std::byte *block, int64_t bytes) {
  constexpr int64_t line = 64;
  constexpr int64_t mostBytes = 32768;
  for (int64_t at = 0; at < std::min(bytes, mostBytes); at += line)
    __builtin_prefetch(block + at, 0, 2);
}

/// A vertex that selects from a table has too few cycles to read it all.
bool readsAll(const tile::Vertex &vertex, const tile::Buffer &buffer) {
  constexpr int64_t mostBytesPerCycle = 16;
  return vertex.work.passes > 0 ||
         vertex.work.vectorCycles * mostBytesPerCycle >= buffer.blockBytes();
}

/// All that an exchange brings to one buffer.
class Delivery {
public:
  Delivery(const tile::Buffer &buffer, Blocks blocks, const TileMemory &memory)
      : to_(buffer, blocks), replicas_(buffer.layout.replicas), memory_(memory),
        filled_(replicas_.empty() ? 0 : to_.tiles) {}

  int64_t tiles() const { return to_.tiles; }
  void add(const tile::Copy &copy) {
    sources_.emplace_back(copy.transfer.get(), memory_.blocksOf(copy.from));
  }
  /// After the last add(). Each piece of a concat reaches few tiles, so no tile should try them
  /// all.
  void findReceivers() {
    if (sources_.size() == 1)
      return;
    sourcesOfTile_.resize(to_.tiles);
    for (size_t source = 0; source < sources_.size(); ++source)
      for (const tile::Share &share : sources_[source].first->receivers())
        sourcesOfTile_[share.block].push_back(source);
  }

  /// Returns the bytes that the tile received. Those that a multicast reaches get the same, so
  /// once one has collected its messages, the others copy them from it in one piece.
  int64_t receive(int64_t tile) {
    std::byte *block = to_.blocks[tile];
    if (replicas_.empty())
      return pull(tile, block);
    int64_t group = tile;
    for (const tile::Replica &replica : replicas_)
      group -= tile / replica.blockStride % replica.count * replica.blockStride;
    Filled &latest = filled_[group];
    if (const std::byte *twin = latest.block.load(std::memory_order_acquire))
      std::memcpy(block, twin, to_.bytes);
    else
      latest.bytes.store(pull(tile, block), std::memory_order_relaxed);
    latest.block.store(block, std::memory_order_release);
    return latest.bytes.load(std::memory_order_relaxed);
  }

private:
  /// The latest block of a group to be complete.
  struct Filled {
    std::atomic<const std::byte *> block = nullptr;
    std::atomic<int64_t> bytes = 0;
  };

  int64_t pull(int64_t tile, std::byte *block) const {
    prefetch(block, to_.bytes);
    const auto pullFrom = [&](size_t source) {
      const auto &[transfer, blocks] = sources_[source];
      return transfer->pull(tile, block, blocks.data());
    };
    if (sources_.size() == 1)
      return pullFrom(0);
    int64_t bytes = 0;
    for (const size_t source : sourcesOfTile_[tile])
      bytes += pullFrom(source);
    return bytes;
  }

  Destination to_;
  const std::vector<tile::Replica> &replicas_;
  const TileMemory &memory_;
  std::vector<std::pair<const tile::Transfer *, std::vector<std::byte *>>> sources_;
  /// Indices into `sources_`, if there are several.
  std::vector<std::vector<size_t>> sourcesOfTile_;
  std::vector<Filled> filled_;
};

} // namespace

SuperstepRunner::SuperstepRunner(const tile::Program &program, const TileMemory &memory,
                                 int threads, const Cache &cache)
    : program_(program), memory_(memory), threads_(threads), codelets_(program.codelets.size()) {
  threads_.run([&] {
    inParallel(codelets_.size(), [&](size_t index) {
      checkInterrupt();
      codelets_[index] = NativeCodelet::compile(program.codelets[index], cache);
    });
  });
}

void SuperstepRunner::forEachTile(int64_t tiles, const std::function<void(size_t, size_t)> &work) {
  if (tiles == 1) {
    work(0, 1);
    return;
  }
  threads_.run([&] { inParallelRanges(tiles, ceilDiv(tiles, 256), work); });
}

void SuperstepRunner::call(const tile::Vertex &vertex, const tile::Layout &grid, int64_t tile,
                           Axes &state) const {
  state.clear();
  for (const tile::BufferId buffer : vertex.buffers)
    state.push_back(reinterpret_cast<intptr_t>(memory_.blockOf(buffer, tile)) -
                    reinterpret_cast<intptr_t>(memory_.tile(tile)));
  for (const int64_t axis : vertex.ownAxes) {
    const tile::Split &split = grid.axes[axis];
    const int64_t part = split.partOf(tile);
    state.push_back(split.begin(part));
    state.push_back(split.count(part));
  }
  state.insert(state.end(), vertex.constants.begin(), vertex.constants.end());
  (*codelets_[vertex.codelet])({memory_.tile(tile), static_cast<size_t>(program_.target.tileBytes)},
                               state);
}

int64_t SuperstepRunner::scatter(const std::byte *source, const tile::Transfer &transfer,
                                 tile::BufferId buffer) {
  const std::vector<std::byte *> blocks = memory_.blocksOf(buffer);
  std::atomic<int64_t> total = 0;
  forEachTile(std::ssize(blocks), [&](int64_t first, int64_t last) {
    int64_t copied = 0;
    for (int64_t block = first; block < last; ++block)
      copied += transfer.pull(block, blocks[block], &source);
    total += copied;
  });
  return total;
}

// A superstep never writes what its exchange reads. So each tile can take its messages and compute
// at once, while they are still in the host's cache.
int64_t SuperstepRunner::run(const tile::Superstep &step) {
  const int64_t computing = step.vertices.empty() ? 0 : step.grid.blocks();
  int64_t tiles = computing;
  std::vector<std::pair<Destination, uint64_t>> fills;
  for (const tile::Fill &fill : step.fills) {
    const tile::Buffer &buffer = program_.buffers[fill.buffer];
    fills.emplace_back(Destination(buffer, memory_.writable(fill.buffer)),
                       repeated(fill.bits, buffer.elementBytes));
    tiles = std::max(tiles, fills.back().first.tiles);
  }
  std::map<tile::BufferId, Delivery> deliveries;
  for (const tile::Copy &copy : step.copies) {
    Delivery &delivery =
        deliveries
            .try_emplace(copy.to, program_.buffers[copy.to], memory_.writable(copy.to), memory_)
            .first->second;
    delivery.add(copy);
    tiles = std::max(tiles, delivery.tiles());
  }
  for (auto &[buffer, delivery] : deliveries)
    delivery.findReceivers();

  // What the vertices use and the exchange does not bring is on its way to the cache meanwhile.
  std::vector<std::pair<tile::BufferId, int64_t>> inPlace;
  for (const tile::Vertex &vertex : step.vertices)
    for (const tile::BufferId id : vertex.buffers)
      if (!deliveries.contains(id) && readsAll(vertex, program_.buffers[id]) &&
          std::ranges::none_of(inPlace, [&](const auto &known) { return known.first == id; }))
        inPlace.emplace_back(id, program_.buffers[id].blockBytes());

  std::atomic<int64_t> total = 0;
  forEachTile(tiles, [&](int64_t first, int64_t last) {
    Axes state;
    int64_t copied = 0;
    for (int64_t tile = first; tile < last; ++tile) {
      for (size_t i = 0; tile < computing && i < inPlace.size(); ++i)
        prefetch(memory_.blockOf(inPlace[i].first, tile), inPlace[i].second);
      for (const auto &[to, word] : fills)
        if (tile < to.tiles)
          fillWords(to.blocks[tile], to.bytes, word);
      for (auto &[buffer, delivery] : deliveries)
        if (tile < delivery.tiles())
          copied += delivery.receive(tile);
      if (tile < computing)
        for (const tile::Vertex &vertex : step.vertices)
          call(vertex, step.grid, tile, state);
    }
    total += copied;
  });
  return total;
}

} // namespace quadrel::simulator
