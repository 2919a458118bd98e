#include "lib/tile/Lifetimes.hpp"

namespace quadrel::tile {
namespace {

std::vector<BufferId> buffersOf(const Step &step) {
  std::vector<BufferId> all;
  if (const auto *superstep = std::get_if<Superstep>(&step.action)) {
    for (const Fill &fill : superstep->fills)
      all.push_back(fill.buffer);
    for (const Copy &copy : superstep->copies)
      all.push_back(copy.to);
    for (const Vertex &vertex : superstep->vertices)
      all.insert(all.end(), vertex.buffers.begin(), vertex.buffers.end());
  } else if (const auto *stream = std::get_if<HostStream>(&step.action)) {
    for (const HostCopy &copy : stream->copies)
      if (!copy.listed)
        all.push_back(copy.buffer);
  } else if (const auto *offChip = std::get_if<OffChip>(&step.action)) {
    for (const Move &move : offChip->moves)
      if (!move.listed)
        all.push_back(move.buffer);
  }
  return all;
}

/// Numbers the steps from `next` on, and returns the number after theirs.
int64_t walk(const std::vector<Step> &steps, int64_t next, std::vector<LiveRange> &ranges) {
  for (const Step &step : steps) {
    for (const BufferId id : buffersOf(step))
      ranges[id].first = std::min(ranges[id].first, next);
    ++next;
    if (const auto *branch = std::get_if<Branch>(&step.action))
      next = walk(branch->elseSteps, walk(branch->thenSteps, next, ranges), ranges);
    else if (const auto *loop = std::get_if<Loop>(&step.action))
      next = walk(loop->body, next, ranges);
    for (const BufferId id : step.released)
      ranges[id].last = next - 1;
  }
  return next;
}

} // namespace

std::vector<LiveRange> liveRangesOf(const Program &program) {
  int64_t count = 0;
  forEachStep(program.steps, [&](const Step &) { ++count; });
  std::vector<LiveRange> ranges;
  ranges.reserve(program.buffers.size());
  for (const Buffer &buffer : program.buffers)
    ranges.push_back({buffer.residence ? 0 : count, count - 1});
  walk(program.steps, 0, ranges);
  for (size_t id = 0; id < ranges.size(); ++id)
    if (program.buffers[id].isMapped)
      ranges[id] = {};
  return ranges;
}

} // namespace quadrel::tile
