// The axes that a kernel iterates over, stated once for whatever splits kernels. A Contract of
// [B, M, K] by [B, K, N] has four:
//
//   kind       in the result   in the inputs
//   Parallel   0               0, 0
//   Parallel   1               1, none
//   Parallel   2               none, 2
//   Reduced    none            2, 1
//
// An input that lacks an axis is needed whole along it. The extras have the result's axes.
#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

enum class AxisKind : std::uint8_t {
  /// A range of it needs the same range of each input that has it. An input's axis may be shorter
  /// by a factor, as the heads of keys are, and then its range is shorter by that factor.
  Parallel,
  /// Ranges of it give partial results, which the anchor's own sum, minimum or maximum combines.
  Reduced,
  /// A range of it needs some other range of the inputs: under a window, from a piece's origin, or
  /// in a convolution's group.
  Shifted,
  /// Any place along it may depend on all of it.
  Indivisible,
};

struct KernelAxis {
  AxisKind kind = AxisKind::Parallel;
  int64_t extent = 1;
  std::optional<int64_t> inResult;
  /// For each of Kernel::inputs.
  std::vector<std::optional<int64_t>> inInputs;
};

/// The result's axes in order, and then those that only inputs have. A reduction's result has an
/// axis of extent 1 in the place of the reduced one, and the two count as one axis.
std::vector<KernelAxis> axesOf(const Kernel &kernel);

} // namespace quadrel::compiler
