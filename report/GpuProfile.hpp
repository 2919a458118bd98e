// A run on a GPU, in the terms of the page and the trace.
#pragma once

#include "report/Profile.hpp"

namespace quadrel::report {

using KernelTimes = std::vector<cuda::KernelTime>;

/// A profile that calls `measure` when it is first read, so that other runs need no profiler.
std::shared_ptr<const detail::Profile> profileOnDemand(std::function<KernelTimes()> measure);

/// The kernels of every segment in the order of their starts, from time 0.
KernelTimes kernelsOf(const detail::Profile &profile);

/// The run as if on a chip with a cycle each nanosecond, and a step for each kernel. Kernels
/// overlap, so each is charged as compute the time by which it outlasts those that end before it.
/// The time in which none runs is sync.
std::pair<Report, std::vector<StepProfile>> asCycles(Report report, KernelTimes kernels);

} // namespace quadrel::report
