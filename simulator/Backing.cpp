#include "simulator/Backing.hpp"

#include "lib/tile/HostVectors.hpp"
#include "lib/tile/Lifetimes.hpp"

#include <map>
#include <numeric>

namespace quadrel::simulator {
namespace {

using Kind = Backing::Kind;
using tile::cacheLine;

/// Whether no weight or home shares an address with another, or with a temporary.
bool weightsStandClear(const tile::Program &program) {
  Axes ends(program.target.tiles);
  std::vector<std::vector<std::pair<int64_t, int64_t>>> stretches(ends.size());
  for (const tile::Buffer &buffer : program.buffers) {
    const int64_t bytes = buffer.blockBytes();
    if (const int64_t blocks = buffer.layout.blocks(); !buffer.residence && blocks > 0)
      ends[blocks - 1] = std::max(ends[blocks - 1], buffer.offset + bytes);
    for (size_t block = 0; buffer.residence && block < buffer.residence->tiles.size(); ++block)
      stretches[buffer.tileOf(block)].emplace_back(buffer.addressOf(block), bytes);
  }
  // A temporary is on every tile below its last.
  std::partial_sum(ends.rbegin(), ends.rend(), ends.rbegin(), std::ranges::max);
  for (size_t tile = 0; tile < ends.size(); ++tile) {
    std::ranges::sort(stretches[tile]);
    for (const auto &[address, bytes] : stretches[tile]) {
      if (address < ends[tile])
        return false;
      ends[tile] = address + bytes;
    }
  }
  return true;
}

/// How the steps use each buffer. A live range covers every use, whatever the program releases.
class Uses {
public:
  explicit Uses(const tile::Program &program)
      : ranges(tile::liveRangesOf(program)), isDelivered(ranges.size()), leavesTile(ranges.size()),
        isOverrun(ranges.size()), program_(program) {
    walk(program.steps);
  }

  std::vector<tile::LiveRange> ranges;
  std::vector<bool> isDelivered;
  /// Whether anything uses a block but a delivery to it and its own tile's vertices.
  std::vector<bool> leavesTile;
  /// Whether a vertex uses it on a tile that has no block of it.
  std::vector<bool> isOverrun;

private:
  void use(tile::BufferId id, bool isOnOwnTile = false) {
    ranges[id] = {std::min(ranges[id].first, step_), std::max(ranges[id].last, step_)};
    leavesTile[id] = leavesTile[id] || !isOnOwnTile;
    used_.push_back(id);
  }

  void deliver(tile::BufferId id) {
    use(id, true);
    isDelivered[id] = true;
  }

  void visit(const tile::Superstep &superstep) {
    for (const tile::Fill &fill : superstep.fills)
      deliver(fill.buffer);
    for (const tile::Copy &copy : superstep.copies) {
      deliver(copy.to);
      use(copy.from);
    }
    for (const tile::Vertex &vertex : superstep.vertices)
      for (const tile::BufferId id : vertex.buffers) {
        use(id, true);
        if (program_.buffers[id].layout.blocks() < superstep.grid.blocks())
          isOverrun[id] = true;
      }
  }

  void visit(const tile::HostStream &stream) {
    for (const tile::HostCopy &copy : stream.copies)
      use(copy.buffer);
  }

  void visit(const tile::OffChip &offChip) {
    for (const tile::Move &move : offChip.moves)
      use(move.buffer);
  }

  void visit(const tile::Branch &branch) {
    use(branch.predicate);
    walk(branch.thenSteps);
    walk(branch.elseSteps);
  }

  void visit(const tile::Loop &loop) {
    const int64_t start = step_;
    const size_t usedBefore = used_.size();
    if (!loop.isCounted)
      use(loop.predicate);
    walk(loop.body);
    // The next trip needs what came from outside the loop.
    for (const tile::BufferId id : std::span(used_).subspan(usedBefore))
      if (ranges[id].first <= start)
        ranges[id].last = std::max(ranges[id].last, step_);
  }

  void walk(const std::vector<tile::Step> &steps) {
    for (const tile::Step &step : steps) {
      ++step_;
      std::visit([this](const auto &action) { visit(action); }, step.action);
    }
  }

  const tile::Program &program_;
  int64_t step_ = -1;
  std::vector<tile::BufferId> used_;
};

/// The temporaries that are ever live, in the order in which they become so.
Axes temporariesOf(const tile::Program &program, const Uses &uses) {
  Axes ids;
  for (int64_t id = 0; id < std::ssize(program.buffers); ++id)
    if (!program.buffers[id].residence && uses.ranges[id].first <= uses.ranges[id].last)
      ids.push_back(id);
  std::ranges::stable_sort(ids, {}, [&](int64_t id) { return uses.ranges[id].first; });
  return ids;
}

/// By buffer: whether it shares addresses with another temporary while both are live.
std::vector<bool> overlapsOf(const tile::Program &program, const Uses &uses,
                             const Axes &temporaries) {
  struct Stretch {
    int64_t id, begin, end;
  };
  std::vector<bool> overlaps(program.buffers.size());
  std::vector<Stretch> live;
  for (const int64_t id : temporaries) {
    const tile::Buffer &buffer = program.buffers[id];
    const Stretch next{id, buffer.offset, buffer.offset + buffer.blockBytes()};
    std::erase_if(
        live, [&](const Stretch &one) { return uses.ranges[one.id].last < uses.ranges[id].first; });
    for (const Stretch &other : live)
      if (next.begin < other.end && other.begin < next.end)
        overlaps[id] = overlaps[other.id] = true;
    live.push_back(next);
  }
  return overlaps;
}

/// Gives each buffer the lowest offset that is free, so that few addresses are used again and
/// again.
class FirstFit {
public:
  int64_t place(int64_t bytes, tile::LiveRange range) {
    std::erase_if(taken_, [&](const auto &entry) { return entry.second.last < range.first; });
    int64_t offset = 0;
    for (const auto &[begin, stretch] : taken_) {
      if (offset + bytes <= begin)
        break;
      offset = stretch.end;
    }
    taken_[offset] = {offset + bytes, range.last};
    return offset;
  }

private:
  struct Stretch {
    int64_t end, last;
  };
  /// By their offsets.
  std::map<int64_t, Stretch> taken_;
};

} // namespace

int64_t strideFor(int64_t bytes) {
  return (ceilDiv(bytes + tile::vectorReach, cacheLine) | 1) * cacheLine;
}

Backing Backing::of(const tile::Program &program) {
  Backing backing = atAddresses(program);
  // What was mapped by hand reaches memory other than through its buffers.
  if (program.mapping || !weightsStandClear(program))
    return backing;
  for (size_t id = 0; id < program.buffers.size(); ++id)
    if (const tile::Buffer &buffer = program.buffers[id]; buffer.residence && !buffer.isHome()) {
      backing.places[id] = {Kind::Weight, backing.weightBytes, buffer.blockBytes()};
      backing.weightBytes += roundUp(buffer.blockBytes() * buffer.layout.blocks(), cacheLine);
    }

  const Uses uses(program);
  const Axes temporaries = temporariesOf(program, uses);
  const std::vector<bool> overlaps = overlapsOf(program, uses, temporaries);
  FirstFit packer;
  for (const int64_t id : temporaries) {
    const tile::Buffer &buffer = program.buffers[id];
    const tile::LiveRange range = uses.ranges[id];
    if (overlaps[id] || uses.isOverrun[id])
      continue;
    if (range.first == range.last && uses.isDelivered[id] && !uses.leavesTile[id] &&
        buffer.blockBytes() <= mostTransientBytes) {
      backing.places[id].kind = Kind::Transient;
      continue;
    }
    const int64_t stride = strideFor(buffer.blockBytes());
    const int64_t bytes = stride * std::max<int64_t>(buffer.layout.blocks(), 1);
    backing.places[id] = {Kind::Temporary, packer.place(bytes, range), stride};
    backing.temporaryBytes = std::max(backing.temporaryBytes, backing.places[id].offset + bytes);
  }
  return backing;
}

} // namespace quadrel::simulator
