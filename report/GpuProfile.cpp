#include "report/GpuProfile.hpp"

#include "lib/support/Fail.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace quadrel::report {

std::shared_ptr<const detail::Profile> profileOnDemand(std::function<KernelTimes()> measure) {
  struct Memo {
    std::mutex mutex;
    std::optional<KernelTimes> times;
  };
  const auto once = [memo = std::make_shared<Memo>(), measure = std::move(measure)] {
    const std::lock_guard lock(memo->mutex);
    if (!memo->times)
      memo->times = measure();
    return *memo->times;
  };
  return std::make_shared<const detail::Profile>(detail::Profile{.kernels = {once}});
}

KernelTimes kernelsOf(const detail::Profile &profile) {
  if (profile.kernels.empty())
    fail<Unsupported>("this report of a run on a GPU has no kernels to time");
  KernelTimes all;
  int64_t end = 0;
  int64_t tasks = 0;
  for (const auto &measure : profile.kernels) {
    KernelTimes kernels = measure();
    std::ranges::stable_sort(kernels, {}, &cuda::KernelTime::startNs);
    const int64_t shift = kernels.empty() ? 0 : end - kernels.front().startNs;
    const int64_t firstTask = tasks;
    for (cuda::KernelTime &kernel : kernels) {
      kernel.startNs += shift;
      end = std::max(end, kernel.endNs += shift);
      tasks = std::max(tasks, (kernel.taskIndex += firstTask) + 1);
      all.push_back(std::move(kernel));
    }
  }
  return all;
}

std::pair<Report, std::vector<StepProfile>> asCycles(Report report, KernelTimes kernels) {
  report.target.name = std::exchange(report.gpu, "");
  report.target.clockHz = 1e9;
  std::ranges::stable_sort(kernels, {}, &cuda::KernelTime::endNs);
  // A kernel that ends late may have been running through the gaps between the others.
  Axes busyFrom(kernels.size() + 1, INT64_MAX);
  for (size_t i = kernels.size(); i-- > 0;)
    busyFrom[i] = std::min(busyFrom[i + 1], kernels[i].startNs);

  std::vector<StepProfile> steps;
  std::map<int64_t, int64_t> opOfTask;
  for (const cuda::KernelTime &kernel : kernels) {
    const auto [entry, isNew] = opOfTask.try_emplace(kernel.taskIndex, report.ops.size());
    if (isNew)
      report.ops.push_back({.name = kernel.sources.empty() ? kernel.task : kernel.sources[0],
                            .nodes = kernel.sources,
                            .plan = kernel.candidate,
                            .flops = kernel.flops});
    const int64_t now = report.cycles.total();
    const int64_t start = std::max(now, busyFrom[steps.size()]);
    const Cycles cycles{.compute = kernel.endNs - start, .sync = start - now};
    for (Cycles *sum : {&report.cycles, &report.ops[entry->second].cycles}) {
      sum->compute += cycles.compute;
      sum->sync += cycles.sync;
    }
    steps.push_back({.op = entry->second,
                     .times = 1,
                     .start = now,
                     .cycles = cycles,
                     .exchangedBytes = isNew ? kernel.bytes : 0,
                     .codelets = {{kernel.kernel, cycles.compute}}});
  }
  return {std::move(report), std::move(steps)};
}

} // namespace quadrel::report
