#include "compiler/kernel/Liveness.hpp"

#include <algorithm>

namespace quadrel::compiler {

void LivenessAnalysis::use(std::size_t buffer) {
  intervals_.resize(std::max(intervals_.size(), buffer + 1));
  LiveInterval &interval = intervals_[buffer];
  interval = {std::min(interval.first, now_), now_};
  const auto outermost = std::ranges::find_if(
      loops_, [&](const OpenLoop &loop) { return interval.first <= loop.entry; });
  if (outermost != loops_.end())
    outermost->outerBuffers.push_back(buffer);
}

void LivenessAnalysis::endLoop() {
  for (const std::size_t buffer : loops_.back().outerBuffers)
    intervals_[buffer].last = now_;
  loops_.pop_back();
}

} // namespace quadrel::compiler
