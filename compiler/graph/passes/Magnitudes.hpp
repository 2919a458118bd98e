// Estimates how large the f32 values of a function are, from the constants that they meet, to find
// those that a half cannot hold. An input or an activation is taken to be near 1. So, for f16:
//
//   x                 [1, 1]         fits
//   max(x, 1e-10)     [1e-10, 1]     may escape, until it meets another activation
//   sum(x)            [1, huge]      likewise
//   x * 7680 + y      [7680, 7680]   is sure to escape, until it is scaled down or normalised
#pragma once

#include "compiler/graph/support/Constants.hpp"

namespace quadrel::compiler::graph {

/// The ops that a lower precision exists for: products, convolutions, attention and most pools.
bool isHeavy(Operation *op);
/// Whether the op is a sum or a product of many elements, which may grow beyond a half.
bool accumulates(Operation *op);

/// Bounds on the size of the elements that matter. Both are 0 for a constant that has only zeros
/// and infinities, which any float type holds.
struct Magnitude {
  double least = 1;
  double most = 1;
};

class Magnitudes {
public:
  /// If it `lowersBf16`, a stored bf16 is taken to be as large as an f32 in its place would be.
  Magnitudes(FuncOp function, DType half, bool readsWeights, bool lowersBf16);

  bool isConstant(Value value) { return constants_.contains(value); }
  /// Whether this is a use of a constant whose elements are not looked at, as it is large or is in
  /// a file.
  bool isUnread(mlir::OpOperand &use);
  /// Whether this is a use of a constant with no element that a half would lose.
  bool isOrdinaryConstant(mlir::OpOperand &use);
  bool fits(mlir::OpOperand &use) { return fits(of(use)); }

  /// Whether the op's operands or its result would not fit halves. A heavy op is dear in f32, so it
  /// needs one of them to be sure to escape. An attention's bias does not count.
  bool needsF32(Operation *op);

private:
  bool fits(Magnitude size) const;
  bool isTiny(Magnitude size) const { return size.most > 0 && size.most < leastNormal_; }
  bool escapes(Magnitude size) const;

  std::optional<Magnitude> read(mlir::OpOperand &use);
  Magnitude of(mlir::OpOperand &use);
  /// One for each f32 operand, and for the value that a pad adds.
  SmallVector<Magnitude> termsOf(Operation *op);
  /// For a result that is a sum of the terms, or one of them.
  Magnitude merge(Operation *op, ArrayRef<Magnitude> terms);
  Magnitude estimate(Operation *op);
  Magnitude estimateMap(MapOp op);
  void visit(Operation *op);

  DType half_;
  bool lowersBf16_;
  double leastNormal_;
  Constants constants_;
  llvm::DenseMap<Value, Magnitude> estimates_;
  llvm::DenseMap<Value, std::optional<Magnitude>> readings_;
};

} // namespace quadrel::compiler::graph
