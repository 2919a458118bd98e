#include "simulator/Transients.hpp"

#include "lib/tile/Lifetimes.hpp"

namespace quadrel::simulator {
namespace {

/// Clears those that anything reads or writes but the one superstep in which they are live.
void dropShared(const tile::Program &program, const std::vector<tile::LiveRange> &ranges,
                std::vector<bool> &isTransient) {
  int64_t number = 0;
  tile::forEachStep(program.steps, [&](const tile::Step &step) {
    const auto useOnOwnTile = [&](tile::BufferId id) {
      isTransient[id] = isTransient[id] && ranges[id].first == number;
    };
    if (const auto *superstep = std::get_if<tile::Superstep>(&step.action)) {
      for (const tile::Fill &fill : superstep->fills)
        useOnOwnTile(fill.buffer);
      for (const tile::Copy &copy : superstep->copies) {
        useOnOwnTile(copy.to);
        isTransient[copy.from] = false;
      }
      for (const tile::Vertex &vertex : superstep->vertices)
        std::ranges::for_each(vertex.buffers, useOnOwnTile);
    } else if (const auto *stream = std::get_if<tile::HostStream>(&step.action)) {
      for (const tile::HostCopy &copy : stream->copies)
        isTransient[copy.buffer] = false;
    } else if (const auto *offChip = std::get_if<tile::OffChip>(&step.action)) {
      for (const tile::Move &move : offChip->moves)
        isTransient[move.buffer] = false;
    } else if (const auto *branch = std::get_if<tile::Branch>(&step.action)) {
      isTransient[branch->predicate] = false;
    } else if (const auto &loop = std::get<tile::Loop>(step.action); !loop.isCounted) {
      isTransient[loop.predicate] = false;
    }
    ++number;
  });
}

/// Clears those that share addresses with another temporary that is live.
void dropOverlapping(const tile::Program &program, const std::vector<tile::LiveRange> &ranges,
                     std::vector<bool> &isTransient) {
  struct Extent {
    size_t id;
    int64_t begin;
    int64_t end;
  };
  std::vector<Extent> temporaries;
  for (size_t id = 0; id < ranges.size(); ++id)
    if (const tile::Buffer &buffer = program.buffers[id];
        !buffer.residence && ranges[id].first <= ranges[id].last)
      temporaries.push_back({id, buffer.offset, buffer.offset + buffer.blockBytes()});
  std::ranges::sort(temporaries, {}, [&](const Extent &one) { return ranges[one.id].first; });
  std::vector<Extent> live;
  for (const Extent &next : temporaries) {
    std::erase_if(live,
                  [&](const Extent &one) { return ranges[one.id].last < ranges[next.id].first; });
    for (const Extent &other : live)
      if (next.begin < other.end && other.begin < next.end)
        isTransient[next.id] = isTransient[other.id] = false;
    live.push_back(next);
  }
}

} // namespace

std::vector<bool> findTransients(const tile::Program &program) {
  std::vector<bool> isTransient(program.buffers.size());
  const std::vector<tile::LiveRange> ranges = tile::liveRangesOf(program);
  for (size_t id = 0; id < ranges.size(); ++id)
    isTransient[id] = !program.buffers[id].residence && ranges[id].first == ranges[id].last;
  dropShared(program, ranges, isTransient);
  dropOverlapping(program, ranges, isTransient);
  return isTransient;
}

} // namespace quadrel::simulator
