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
bool isEmulated(DType type, const Target &target);
/// Cycles for each element of a long vector.
double elementCycles(ir::Pointwise op, DType type, const Target &target);
/// The same for a conversion.
double convertCycles(DType from, DType to, const Target &target);
/// Cycles for each element to load it or store it, with the loop's own cost.
double streamCycles(DType type, const Target &target);

/// The channels that one pass of the matrix unit takes in and gives out.
struct MatrixGrain {
  int64_t inputs = 1;
  int64_t outputs = 1;
  /// Multiply-adds a cycle, and the bytes of each weight.
  int64_t macs = 1;
  int64_t operandBytes = 1;
};
/// The matrix unit's multiply-adds a cycle, or 0 if it does not take these types.
int64_t matrixRate(DType operand, DType partial, const Target &target);
/// None if the unit does not take these types.
std::optional<MatrixGrain> matrixGrain(DType operand, DType partial, const Target &target);
/// `passes` loads of the unit's weights, with `rows` through each.
Work matrixWork(const MatrixGrain &grain, int64_t passes, int64_t rows, const Target &target);

/// An exchange waits for the farthest of its receivers. With no mesh, tiles have no positions, and
/// this is the expected greatest of that many distances. On a mesh it is the longest way among the
/// first `receivers` tiles.
int64_t latencyCycles(int64_t receivers, const Target &target);
/// What a plan on the first `tiles` tiles allows for the sync and the latency of each exchange.
int64_t barrierCycles(int64_t tiles, const Target &target);
/// How long one tile sends, or receives. `paired` data goes to two neighbours at once.
int64_t wireCycles(int64_t bytes, int64_t messages, bool paired, const Target &target);
/// A receiver's own rearranging of what a transfer brought, and its filling of a buffer.
int64_t shuffleCycles(const Transfer &transfer, int64_t elements, const Target &target);
int64_t fillCycles(int64_t bytes, const Target &target);
int64_t hostCycles(int64_t bytes, const Target &target);

} // namespace quadrel::tile
