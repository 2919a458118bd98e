#include "compiler/cuda/training/Background.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// Those that work on parameters alone can run at any time before their readers.
void markPreparations(cuda::Program &program) {
  std::vector<bool> isSettled;
  isSettled.reserve(program.buffers.size());
  for (const cuda::Buffer &buffer : program.buffers)
    isSettled.push_back(!buffer.isInArena());
  for (cuda::Step &step : program.main)
    if (auto *task = std::get_if<cuda::Task>(&step.action)) {
      task->isBackground =
          std::ranges::all_of(task->inputs, [&](cuda::BufferId input) { return isSettled[input]; });
      for (const cuda::BufferId result : task->results)
        isSettled[result] = task->isBackground;
    }
}

} // namespace

void markBackground(cuda::Program &program) {
  // By how many tasks a later chain must be longer, unless nothing reads the task's results.
  constexpr int64_t margin = 3;
  markPreparations(program);
  // By buffer, the longest chain that starts from a reader of what it now holds.
  std::vector<int64_t> chains(program.buffers.size());
  int64_t longest = 0;
  for (auto step = program.main.rbegin(); step != program.main.rend(); ++step) {
    auto *task = std::get_if<cuda::Task>(&step->action);
    if (const auto *transfer = std::get_if<cuda::Transfer>(&step->action)) {
      if (transfer->from >= 0)
        chains[transfer->from] = std::max(chains[transfer->from], chains[transfer->to]);
      continue;
    }
    // The chains through a loop or a branch are not known.
    if (task == nullptr)
      return;
    int64_t chain = 1;
    for (const cuda::BufferId result : task->results)
      chain = std::max(chain, 1 + chains[result]);
    for (const cuda::BufferId input : task->inputs)
      chains[input] = std::max(chains[input], chain);
    task->isBackground |= chain + (chain > 1 ? margin : 0) < longest;
    longest = std::max(longest, chain);
  }
}

} // namespace quadrel::compiler::gpu
