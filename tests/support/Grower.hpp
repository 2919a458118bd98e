#pragma once

#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"
#include "tests/support/Conditioning.hpp"

namespace quadrel::test {

/// Grows one function, a step at a time. A step takes a value that exists and returns a new one,
/// which is kept if it is well conditioned. The nodes of the others stay as dead code.
///
/// C++ leaves the order of a call's arguments open, so a step draws at most once in each.
class Grower {
public:
  /// The top level, which may add inputs to the case.
  explicit Grower(CaseBuilder &builder);
  /// A body that takes `arguments`, which are values of `outer`.
  Grower(Grower &outer, ir::Function &body, const std::vector<ir::Value> &arguments);

  void grow(int steps);
  const std::vector<ir::Value> &values() const { return values_; }
  const Estimate &estimate(ir::Value value) { return conditioning_.of(value.id); }
  int depth() const { return depth_; }

  int64_t extent();
  DType typeOf(ir::TypeClass typeClass);
  /// An input or a constant.
  ir::Value leaf(const Array &array, double inputChance = 0.5);
  /// A leaf, or an earlier value made to fit.
  ir::Value operand(const TensorType &type);
  /// As `operand`, often with axes left to broadcast.
  ir::Value broadcastOperand(TensorType type);
  /// `x`, converted if its type is not in the class.
  ir::Value as(ir::TypeClass typeClass, ir::Value x);
  /// `x`, reshaped if it has not this rank.
  ir::Value withRank(ir::Value x, int64_t rank);
  /// `x` with at least one axis, and one of its axes.
  std::pair<ir::Value, int64_t> withAxis(ir::Value x);

  Random &random;

private:
  ir::Value freshValue();

  ir::Function &function_;
  CaseBuilder *builder_ = nullptr;
  Conditioning conditioning_;
  std::vector<ir::Value> values_;
  DType usualFloat_;
  int depth_ = 0;
};

/// `x` as any other type, by converting, repeating and cutting its elements.
ir::Value fit(ir::Value x, const TensorType &type);

/// Applies a random step to `x`.
ir::Value randomStep(Grower &grower, ir::Value x);

} // namespace quadrel::test
