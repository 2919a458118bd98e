#include "simulator/SuperstepRunner.hpp"

#include "lib/support/Interrupt.hpp"
#include "simulator/Delivery.hpp"

#include <atomic>
#include <thread>

namespace quadrel::simulator {
namespace {

/// Whether a vertex's buffer is worth fetching into the host's cache before the call. A product
/// fetches its own results as it goes, and a vertex that selects from a table has too few cycles to
/// read it all.
bool meritsPrefetch(const tile::Vertex &vertex, tile::BufferId id, const tile::Program &program) {
  constexpr int64_t mostBytesPerCycle = 16;
  if (vertex.work.passes > 0)
    return id != vertex.buffers.back();
  return vertex.work.vectorCycles * mostBytesPerCycle >= program.buffers[id].blockBytes();
}

std::vector<Delivery> deliveriesOf(const tile::Superstep &step, const tile::Program &program,
                                   const TileMemory &memory, FlatTransfers &flats) {
  std::vector<Delivery> deliveries;
  std::map<tile::BufferId, size_t> places;
  const auto deliveryTo = [&](tile::BufferId buffer) -> Delivery & {
    const auto [entry, isNew] = places.try_emplace(buffer, deliveries.size());
    return isNew ? deliveries.emplace_back(program, memory, buffer) : deliveries[entry->second];
  };
  for (const tile::Fill &fill : step.fills)
    deliveryTo(fill.buffer).add(fill);
  for (const tile::Copy &copy : step.copies)
    deliveryTo(copy.to).add(copy, flats);
  return deliveries;
}

std::vector<Multicast> multicastsOf(const std::vector<Delivery> &deliveries,
                                    const tile::Program &program) {
  int64_t largest = 0;
  for (const Delivery &delivery : deliveries)
    largest = std::max(largest, delivery.blockBytes());
  std::vector<Multicast> multicasts;
  multicasts.reserve(deliveries.size());
  for (const Delivery &delivery : deliveries)
    multicasts.push_back({program.buffers[delivery.buffer()].layout.replicas, delivery.tiles(),
                          delivery.blockBytes() * 8 >= largest, delivery.onlyTransfer()});
  return multicasts;
}

/// The calling thread's own memory, of at least so many bytes, from the start of a cache line.
std::byte *scratchOf(int64_t bytes) {
  struct alignas(tile::cacheLine) Line {
    std::array<std::byte, tile::cacheLine> bytes;
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max<size_t>(lines.size(), ceilDiv(bytes, sizeof(Line))));
  return reinterpret_cast<std::byte *>(lines.data());
}

/// One thread's calls of a vertex. The words of its state that all tiles share are written once.
class Caller {
public:
  Caller(const tile::Vertex &vertex, const tile::Superstep &step, const NativeCodelet &codelet,
         const std::vector<Delivery> &deliveries)
      : vertex_(vertex), step_(step), codelet_(codelet),
        state_(vertex.buffers.size() + (2 * vertex.ownAxes.size()) + vertex.constants.size()) {
    std::ranges::copy_backward(vertex.constants, state_.end());
    for (const tile::BufferId buffer : vertex.buffers)
      deliveryOfBuffer_.push_back(std::ranges::find(deliveries, buffer, &Delivery::buffer) -
                                  deliveries.begin());
  }

  /// `receivers` have just done this tile.
  void call(int64_t tile, const TileMemory &memory, size_t tileBytes,
            const std::vector<Delivery::Receiver> &receivers) {
    std::byte *const base = memory.tile(step_.firstTile + tile);
    auto word = state_.begin();
    for (size_t i = 0; i < vertex_.buffers.size(); ++i) {
      const size_t delivery = deliveryOfBuffer_[i];
      const std::byte *block = delivery < receivers.size()
                                   ? receivers[delivery].block()
                                   : memory.blockOf(vertex_.buffers[i], tile);
      *word++ = reinterpret_cast<intptr_t>(block) - reinterpret_cast<intptr_t>(base);
    }
    for (const int64_t axis : vertex_.ownAxes) {
      const tile::Split &split = step_.grid.axes[axis];
      const int64_t part = split.partOf(tile);
      *word++ = split.begin(part);
      *word++ = split.count(part);
    }
    codelet_({base, tileBytes}, state_);
  }

private:
  const tile::Vertex &vertex_;
  const tile::Superstep &step_;
  const NativeCodelet &codelet_;
  Axes state_;
  /// For each of the vertex's buffers: its delivery, or their count if it has none.
  std::vector<size_t> deliveryOfBuffer_;
};

} // namespace

SuperstepRunner::SuperstepRunner(const tile::Program &program, const TileMemory &memory,
                                 int threads, const Cache &cache)
    : program_(program), memory_(memory), threads_(threads),
      threadCount_(threads > 0 ? threads : std::max(std::thread::hardware_concurrency(), 1U)),
      codelets_(program.codelets.size()) {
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
  // A thread collects each multicast afresh in each range, so there are only a few to a thread.
  constexpr int64_t rangesPerThread = 4;
  const int64_t grain = std::max<int64_t>(ceilDiv(tiles, rangesPerThread * threadCount_), 1);
  threads_.run([&] { inParallelRanges(tiles, grain, work); });
}

const TileOrder &SuperstepRunner::orderOf(int64_t tiles, const std::vector<Multicast> &multicasts) {
  const auto [entry, isNew] = orders_.try_emplace({tiles, multicasts});
  if (isNew)
    entry->second = TileOrder::of(tiles, multicasts);
  return entry->second;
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
  std::vector<Delivery> deliveries = deliveriesOf(step, program_, memory_, flats_);
  for (const Delivery &delivery : deliveries)
    tiles = std::max(tiles, delivery.tiles());
  const TileOrder &order = orderOf(tiles, multicastsOf(deliveries, program_));
  Axes ringStarts{0};
  for (size_t i = 0; i < deliveries.size(); ++i)
    ringStarts.push_back(ringStarts.back() + deliveries[i].prepare(order.distances[i]));

  // What the vertices use and the exchange does not bring is on its way to the cache meanwhile.
  std::map<tile::BufferId, int64_t> inPlace;
  for (const tile::Vertex &vertex : step.vertices)
    for (const tile::BufferId id : vertex.buffers)
      if (meritsPrefetch(vertex, id, program_))
        inPlace[id] = program_.buffers[id].blockBytes();
  for (const Delivery &delivery : deliveries)
    inPlace.erase(delivery.buffer());

  std::atomic<int64_t> total = 0;
  forEachTile(tiles, [&](int64_t first, int64_t last) {
    std::byte *scratch = scratchOf(ringStarts.back());
    std::vector<Delivery::Receiver> receivers;
    receivers.reserve(deliveries.size());
    for (size_t i = 0; i < deliveries.size(); ++i)
      receivers.emplace_back(deliveries[i], order.tiles, first, scratch + ringStarts[i]);
    std::vector<Caller> callers;
    callers.reserve(step.vertices.size());
    for (const tile::Vertex &vertex : step.vertices)
      callers.emplace_back(vertex, step, *codelets_[vertex.codelet], deliveries);

    int64_t copied = 0;
    for (const int64_t tile : std::span(order.tiles).subspan(first, last - first)) {
      if (tile < computing)
        for (const auto &[buffer, bytes] : inPlace)
          prefetch(memory_.blockOf(buffer, tile), bytes);
      for (Delivery::Receiver &receiver : receivers)
        copied += receiver.receiveNext();
      if (tile < computing)
        for (Caller &caller : callers)
          caller.call(tile, memory_, program_.target.tileBytes, receivers);
    }
    total += copied;
  });
  return total;
}

} // namespace quadrel::simulator
