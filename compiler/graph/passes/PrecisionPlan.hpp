#pragma once

#include "compiler/graph/Frontend.hpp"
#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

/// Marks a result of a function with the number of the mutable parameter that it overwrites. Such a
/// result is the start of the next run, so it is kept as exact as what a loop carries.
constexpr llvm::StringLiteral overwritesAttribute = "graph.overwrites";

/// Which of a function's f32 work is done in a half.
struct PrecisionPlan {
  /// Producers first.
  std::vector<Operation *> lowered;
  /// The lowered attentions whose bias stays f32.
  llvm::DenseSet<Operation *> keepBias;
  /// Constants, under their views, that were not read and are not the bulk of the weights.
  llvm::DenseSet<Value> unread;
};

PrecisionPlan planPrecision(FuncOp function, DType half, const Options &options,
                            const BackEndTraits &traits);

} // namespace quadrel::compiler::graph
