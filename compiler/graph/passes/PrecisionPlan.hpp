#pragma once

#include "compiler/graph/Frontend.hpp"
#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

/// Marks a result of a function with the number of the mutable parameter that it overwrites. Such a
/// result is the start of the next run, so it is kept as exact as what a loop carries.
constexpr llvm::StringLiteral overwritesAttribute = "graph.overwrites";

/// Marks a function that is a step of training.
constexpr llvm::StringLiteral trainingAttribute = "graph.training";

/// Which of a function's f32 work is done in a half.
struct PrecisionPlan {
  /// Producers first.
  std::vector<Operation *> lowered;
  /// Those among them that compute in f32 after all, and only round their result.
  llvm::DenseSet<Operation *> rounded;
  /// The lowered attentions whose bias stays f32.
  llvm::DenseSet<Operation *> keepBias;
  /// Constants, under their views, that were not read and are not the bulk of the weights.
  llvm::DenseSet<Value> unread;
};

inline bool lowersBf16(DType half, const BackEndTraits &traits) {
  return half == DType::F16 && traits.prefersF16;
}

PrecisionPlan planPrecision(FuncOp function, DType half, const Options &options,
                            const BackEndTraits &traits);
/// For a step of training, whose weights are not constants and whose range a loss scale keeps.
PrecisionPlan planMixedPrecision(FuncOp function, DType half, const Options &options);

/// The values that reach a mutable parameter, or a yield, by pointwise work, movement and scatters.
/// In a step of training these are the weights' gradients, and all that the optimiser makes of
/// them.
llvm::DenseSet<Value> updateValuesOf(FuncOp function);

/// Whether the op is an attention, or its gradient, with a bias in f32.
bool hasBias(Operation *op);
/// Whether one of the patterns picks one of the op's source nodes.
bool isNamed(Operation *op, const std::vector<std::string> &patterns);

} // namespace quadrel::compiler::graph
