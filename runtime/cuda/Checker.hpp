#pragma once

#include "runtime/cuda/Site.hpp"

namespace quadrel::runtime {

/// Compares what two ways of doing a task leave in its results, on the GPU.
class Checker {
public:
  explicit Checker(Site &site) : site_(site) {}

  static void addSources(Kernels::Sources &sources);

  /// Floats become uniform in [-1, 1], and other types 0 or 1. A weight is left alone. A buffer
  /// gets the same values every time.
  void randomise(cuda::BufferId buffer, bool isPositive = false);
  /// Fills the results with NaNs, so that an element that is not written shows. A result that is
  /// updated in place gets the values of randomise() again. In a step of training they are
  /// positive: near a root of zero in the optimiser, sums in two orders would end far apart.
  void poison(const cuda::Task &task);
  /// Takes the results as they are for the right ones.
  void expect(const cuda::Task &task);
  /// |found - expected| / |expected|, for the worst result. It is NaN if only one of a pair of
  /// elements is finite.
  double error(const cuda::Task &task);

private:
  void launch(const cuda::Source &source, cuda::BufferId buffer, DevicePointer other);

  Site &site_;
  Memory sums_{2 * sizeof(double), "checking kernels"};
  std::vector<Memory> expected_;
};

} // namespace quadrel::runtime
