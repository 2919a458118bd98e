#pragma once

#include "compiler/Options.hpp"
#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// What a back end asks of the passes that both share.
struct BackEndTraits {
  /// Whether it takes this composite whole. One that it declines is decomposed.
  std::function<bool(const ir::Op &, const std::vector<TensorType> &operands)> takesComposite;
  /// Whether matmuls of one operand by several weights, such as Q, K and V, become one.
  bool mergesContractions = false;
  /// Whether passes may read a constant, whatever its size and wherever it is stored. A program
  /// then depends on whether its weights are at hand.
  bool readsWeights = false;
  /// The most elements along the axis of a scan, a sort, an arg-reduce or a scatter's updates,
  /// and under the window of a convolution or a pool.
  int64_t longestLine = INT64_MAX;
  /// All the memory that a program could use, on the devices and beside them.
  double memoryBytes = std::numeric_limits<double>::infinity();
  /// How many ops may be added, in all, by writing out the trips of loops.
  int64_t mostUnrolledOps = 0;
  /// The rows of a GatherContract that choose one matrix are brought together, up to so many.
  int64_t mostGroupedRows = 0;
  /// The most elements of a norm that may be transposed to make its rows.
  int64_t mostShuffledNorm = INT64_MAX;
  /// Whether it has matmuls and convolutions of 8-bit integers, and of 8-bit floats.
  bool multipliesI8 = false;
  bool multipliesF8 = false;
  /// Whether those floats include the formats that have no negative zero.
  bool multipliesFnuz = true;
  /// Whether a kernel's body may Convert an f32 to f8e4m3fn or f8e5m2, which saturates, and then
  /// Bitcast that to u8.
  bool convertsToF8 = false;
  /// Whether it has those of bf16 with results in f32.
  bool multipliesBf16 = false;
  /// Whether f16 is quicker there than bf16, so that a precision of f16 lowers bf16 too.
  bool prefersF16 = false;
};

/// Takes a module through the graph dialect: simplifies it, recognises composites, lowers the
/// precision, moves arithmetic on weights to the preparation function, and fuses.
KernelProgram lowerToKernels(const ir::Module &module, const Options &options,
                             const BackEndTraits &traits);

} // namespace quadrel::compiler
