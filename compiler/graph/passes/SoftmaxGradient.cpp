#include "compiler/graph/passes/SoftmaxGradient.hpp"

#include "compiler/graph/support/Match.hpp"

#include <valarray>

namespace quadrel::compiler::graph {
namespace {

constexpr size_t rows = 3;
constexpr size_t columns = 6;

/// A value with one element for each row has that element in every column.
using Rows = std::valarray<double>;
using Known = llvm::DenseMap<Value, Rows>;

/// Runs row-wise arithmetic in f64, from the values that it is given.
class Trial {
public:
  Trial(Known given, Value like)
      : known_(std::move(given)), keys_(shapeOf(like).back()), count_(countOf(like)) {}

  std::optional<Rows> evaluate(Value value) {
    if (const auto known = known_.find(value); known != known_.end())
      return known->second;
    if (const std::optional<double> real = realOf(value))
      return Rows(*real, rows * columns);
    Operation *op = value.getDefiningOp();
    if (op == nullptr || --room_ < 0 || !isFloat(dtypeOf(value)) ||
        !(isWhole(value) || countOf(value) * keys_ == count_))
      return std::nullopt;
    std::vector<Rows> operands;
    for (const Value operand : op->getOperands()) {
      std::optional<Rows> one = evaluate(operand);
      if (!one)
        return std::nullopt;
      operands.push_back(std::move(*one));
    }
    std::optional<Rows> result = apply(op, operands);
    if (result)
      known_[value] = *result;
    return result;
  }

private:
  bool isWhole(Value x) const { return countOf(x) == count_ && shapeOf(x).back() == keys_; }

  /// Whether `narrow` is `whole` with one element for each row.
  bool isRowOf(Value narrow, Value whole) const {
    return isWhole(whole) && shapeOf(narrow).back() == 1 && countOf(narrow) * keys_ == count_;
  }

  static Rows alongRows(const Rows &x, ir::Combine combine) {
    Rows result(x.size());
    for (size_t row = 0; row < rows; ++row) {
      const std::slice part(row * columns, columns, 1);
      result[part] = combine == ir::Combine::Sum ? Rows(x[part]).sum() : Rows(x[part]).max();
    }
    return result;
  }

  static std::optional<Rows> applyMap(Kind kind, const std::vector<Rows> &x) {
    switch (kind) {
    case Kind::Convert:
      return x[0];
    case Kind::Neg:
      return Rows(-x[0]);
    case Kind::Exp:
      return Rows(std::exp(x[0]));
    case Kind::Add:
      return Rows(x[0] + x[1]);
    case Kind::Sub:
      return Rows(x[0] - x[1]);
    case Kind::Mul:
      return Rows(x[0] * x[1]);
    case Kind::Div:
      return Rows(x[0] / x[1]);
    case Kind::Select: {
      Rows chosen = x[2];
      for (size_t i = 0; i < chosen.size(); ++i)
        chosen[i] = x[0][i] != 0 ? x[1][i] : x[2][i];
      return chosen;
    }
    default:
      return std::nullopt;
    }
  }

  std::optional<Rows> apply(Operation *op, const std::vector<Rows> &x) const {
    if (auto map = dyn_cast<MapOp>(op))
      return applyMap(map.getKind(), x);
    if (isa<ReshapeOp>(op) ||
        (isa<BroadcastOp>(op) && isRowOf(op->getOperand(0), op->getResult(0))))
      return x[0];
    if (isa<SoftmaxOp>(op) && isWhole(op->getResult(0))) {
      const Rows powers = std::exp(x[0] - alongRows(x[0], ir::Combine::Max));
      return Rows(powers / alongRows(powers, ir::Combine::Sum));
    }
    auto reduce = dyn_cast<ReduceOp>(op);
    if (reduce && isRowOf(reduce, reduce.getInput()) &&
        (reduce.getCombine() == ir::Combine::Sum || reduce.getCombine() == ir::Combine::Max))
      return alongRows(x[0], reduce.getCombine());
    return std::nullopt;
  }

  Known known_;
  int64_t keys_;
  int64_t count_;
  int room_ = 128;
};

/// In each row, every mask is true at one key and false at another, and all vary apart elsewhere.
Known trialValues(const SoftmaxValues &values) {
  std::mt19937 random(1);
  const auto draw = [&](bool isMask) {
    Rows x(rows * columns);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = !isMask           ? (random() % 2048 / 1024.0) - 1
             : i % columns < 3 ? i % columns < 2
                               : random() % 2;
    return x;
  };
  Known given;
  for (const Value value : {values.scores, values.ofWeights})
    given[value] = draw(false);
  for (const Value value : values.adjustments)
    if (!realOf(value))
      given[value] = draw(dtypeOf(value) == DType::Bool);
  return given;
}

} // namespace

bool isSoftmaxGradient(const SoftmaxValues &values) {
  constexpr double step = 1e-5;
  const Known given = trialValues(values);
  const std::optional<Rows> found = Trial(given, values.scores).evaluate(values.ofScores);
  if (!found || !(Rows(std::abs(*found)).max() > 0))
    return false;
  const auto objective = [&](size_t element, double change) {
    Known moved = given;
    moved[values.scores][element] += change;
    const std::optional<Rows> weights = Trial(moved, values.scores).evaluate(values.weights);
    return weights ? Rows(*weights * given.at(values.ofWeights)).sum() : std::nan("");
  };
  const double tolerance = 1e-5 * Rows(std::abs(*found)).max();
  for (size_t i = 0; i < found->size(); ++i)
    if (const double slope = (objective(i, step) - objective(i, -step)) / (2 * step);
        !(std::abs(slope - (*found)[i]) <= tolerance))
      return false;
  return true;
}

} // namespace quadrel::compiler::graph
