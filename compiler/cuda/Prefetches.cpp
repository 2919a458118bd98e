#include "compiler/cuda/Prefetches.hpp"

namespace quadrel::compiler::gpu {
namespace {

/// More would push out of the L2 cache what is needed sooner.
constexpr int64_t mostBytes = int64_t{8} << 20;
/// A longer kernel gives the next one time enough, and needs the bandwidth itself.
constexpr int64_t mostFlops = int64_t{1} << 31;

cuda::Prefetch largestWeightOf(const cuda::Program &program, const cuda::Task &task) {
  cuda::Prefetch largest;
  for (const cuda::BufferId input : task.inputs)
    if (const cuda::Buffer &buffer = program.buffers[input];
        buffer.prepared && buffer.byteSize() > largest.bytes)
      largest = {input, buffer.byteSize()};
  largest.bytes = std::min(largest.bytes, mostBytes);
  return largest;
}

} // namespace

void planPrefetches(cuda::Program &program) {
  cuda::Prefetch next;
  for (auto step = program.main.rbegin(); step != program.main.rend(); ++step) {
    auto *task = std::get_if<cuda::Task>(&step->action);
    if (task == nullptr)
      continue;
    for (cuda::Candidate &candidate : task->candidates)
      for (cuda::Launch &launch : candidate.launches)
        if (auto *kernel = std::get_if<cuda::KernelLaunch>(&launch);
            kernel != nullptr && kernel->prefetch && task->flops <= mostFlops)
          kernel->prefetch = next;
    if (const cuda::Prefetch own = largestWeightOf(program, *task);
        task->flops > 0 && own.bytes > 0)
      next = own;
  }
}

} // namespace quadrel::compiler::gpu
