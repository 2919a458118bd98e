// On Hopper, a small norm between two products needs no kernel of its own. The product that writes
// x also writes the moments of each piece of a row. A product that reads the norm's result merges
// those into the row's mean m and scale s, multiplies x itself, and corrects its sums:
//
//   ((x - m) s * gain + shift) W  =  (x V - m sum(V)) s + shift W,   where V = gain * W
//
// V, the sums of its columns and shift W are worked out at load. A product that adds the norm's
// result, as a residual, works it out from x.
//
// The subtraction cancels where m is far from zero. But the sums are f32, and sum(V) is that of V
// as it was rounded, so this loses far less than storing x in 16 bits has lost already.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// The columns in a piece of a row.
constexpr int64_t momentColumns = 32;

/// Fills in `context.writtenMoments` and `context.readMoments`, after tensors that share memory
/// have been merged.
void foldNorms(KernelProgram &program, Context &context);

/// The kernel's entry in one of those, or null.
const RowMoments *momentsOf(const std::map<TensorId, RowMoments> &all, const Kernel &kernel);

} // namespace quadrel::compiler::gpu
