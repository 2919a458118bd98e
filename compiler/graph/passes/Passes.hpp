// The passes over the graph dialect, in the order in which they first run. docs/passes.md gives
// the contract of each.
#pragma once

#include "compiler/graph/Frontend.hpp"
#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

void simplify(FuncOp function);
void recogniseNorms(FuncOp function);
void recogniseGelu(FuncOp function);
void recogniseGatheredProducts(FuncOp function);
void recogniseAttention(FuncOp function);
void recogniseAttentionGradients(FuncOp function, const BackEndTraits &traits);
void sinkTransposes(FuncOp function);
void simplifyAttention(FuncOp function, const BackEndTraits &traits);
void narrowProducers(FuncOp function);
void mergeContractions(FuncOp function, const BackEndTraits &traits);
void lowerPrecision(FuncOp function, const Options &options, const BackEndTraits &traits);
void packWeights(FuncOp function, const Options &options);
void unrollLoops(FuncOp function, const BackEndTraits &traits);
void groupGatheredRows(FuncOp function, const BackEndTraits &traits);
void expandShuffledNorms(FuncOp function, const BackEndTraits &traits);
void expandComposites(FuncOp function, const BackEndTraits &traits);
/// Rebuilds each op whose line is longer than the back end takes from ops on shorter ones.
void splitLongLines(FuncOp function, const BackEndTraits &traits);
/// No pass after this one may merge equal ops.
void removeBarriers(FuncOp function);
/// Gives the back end's products of 8 bits their operands as they were before they were widened.
void quantiseProducts(FuncOp function, const BackEndTraits &traits);
void recogniseFloat8Casts(FuncOp function, const BackEndTraits &traits);
void raiseViews(FuncOp function);
void insertCopies(FuncOp function);
void hoistConstants(FuncOp function);
void shapeAnchors(FuncOp function);
void fuseKernels(FuncOp function);

} // namespace quadrel::compiler::graph
