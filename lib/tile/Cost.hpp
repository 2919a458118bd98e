// The machine model: what work costs on one tile. The planner's estimates and the clock both come
// from here, so they can differ only in what they count.
#pragma once

#include "lib/ir/Primitives.hpp"
#include "lib/tile/Transfer.hpp"
#include "quadrel/Target.hpp"

namespace quadrel::tile {

/// The operation counts of one vertex call.
struct Work {
  /// Issue slots of the vector unit, over all the workers.
  int64_t vectorCycles = 0;
  /// Each pass of the matrix unit loads `weightBytes`, then streams `rows` through them.
  int64_t passes = 0;
  int64_t weightBytes = 0;
  int64_t rows = 0;
  int64_t rowCycles = 0;
};

int64_t cycles(const Work &work, const Target &target);

/// Whether the chip has no unit for the type.
bool isEmulated(DType type);
/// Cycles for each element of a long vector.
double elementCycles(ir::Pointwise op, DType type, const Target &target);
/// Cycles for each element to load it or store it, with the loop's own cost.
double streamCycles(DType type, const Target &target);

/// The channels that one pass of the matrix unit takes in and gives out.
struct MatrixGrain {
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t rowCycles = 0;
};
/// None if the unit does not take these types.
std::optional<MatrixGrain> matrixGrain(DType operand, DType partial, const Target &target);

/// An exchange waits for the farthest of its receivers. Tiles have no positions here, so this is
/// the expected greatest of that many distances.
int64_t latencyCycles(int64_t receivers, const Target &target);
/// How long one tile sends, or receives. `paired` data goes to two neighbours at once.
int64_t wireCycles(int64_t bytes, int64_t messages, bool paired, const Target &target);
/// A receiver's own rearranging of what a transfer brought, and its filling of a buffer.
int64_t shuffleCycles(const Transfer &transfer, int64_t elements, const Target &target);
int64_t fillCycles(int64_t bytes, const Target &target);
int64_t hostCycles(int64_t bytes, const Target &target);

} // namespace quadrel::tile
