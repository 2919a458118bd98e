#include "lib/ir/lowerings/Accumulate.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"

#include <algorithm>
#include <functional>

namespace quadrel::ir {
namespace {

const Op &opOf(Value value) { return value.function->node(value.id).op; }
Value operandOf(Value value, size_t index) {
  return {value.function, value.function->node(value.id).operands[index]};
}

bool isReordering(Value value) {
  return std::holds_alternative<Reshape>(opOf(value)) ||
         std::holds_alternative<Transpose>(opOf(value));
}

bool isZeros(Value value) {
  while (isReordering(value) || std::holds_alternative<Broadcast>(opOf(value)))
    value = operandOf(value, 0);
  const auto *constant = std::get_if<Constant>(&opOf(value));
  return constant != nullptr && value.type().size() == 1 && constant->weight->isSmall() &&
         Scalar::at(constant->weight->array(), 0).real() == 0;
}

bool isScatteredSum(Value value) {
  const auto *scatter = std::get_if<Scatter>(&opOf(value));
  return scatter != nullptr && scatter->combine == Combine::Sum;
}

/// Whether it is an addition, of which an operand is a scatter.
bool addsScatter(Value value) {
  const auto *map = std::get_if<Map>(&opOf(value));
  return map != nullptr && map->kind == Pointwise::Add &&
         std::ranges::any_of(std::array{operandOf(value, 0), operandOf(value, 1)}, [](Value term) {
           while (isReordering(term))
             term = operandOf(term, 0);
           return isScatteredSum(term);
         });
}

/// The sums that a loop carries. Each scatter has one of its own, since the uses of a tied table
/// may be in different stages of a pipeline. Each lies in the order in which its terms are made.
class Sums {
public:
  /// Makes the total from the loop's last values of the sums.
  using Total = std::function<Value(std::span<const Value>)>;

  Total add(Value term) {
    Function &function = *term.function;
    const Node node = function.node(term.id);
    if (isReordering(term))
      return [inner = add(operandOf(term, 0)), node](std::span<const Value> sums) {
        const auto *order = std::get_if<Transpose>(&node.op);
        return order != nullptr ? transpose(inner(sums), order->permutation)
                                : reshape(inner(sums), node.results.front().shape);
      };
    if (addsScatter(term))
      return both(add(operandOf(term, 0)), add(operandOf(term, 1)));

    function.setSource(node.source);
    const Value sum = old.emplace_back(function.addParameter(term.type()));
    Total own = [index = next.size()](std::span<const Value> sums) { return sums[index]; };
    if (!isScatteredSum(term)) {
      next.push_back(sum + term);
      return own;
    }
    next.push_back(scatter(sum, operandOf(term, 1), operandOf(term, 2),
                           std::get<Scatter>(node.op).axis, Combine::Sum));
    return isZeros(operandOf(term, 0)) ? own : both(own, add(operandOf(term, 0)));
  }

  std::vector<Value> old;
  std::vector<Value> next;

private:
  static Total both(const Total &a, const Total &b) {
    return [a, b](std::span<const Value> sums) { return a(sums) + b(sums); };
  }
};

} // namespace

std::vector<Value> sumOverRows(const Function &body, const std::vector<Value> &tables,
                               const std::vector<Value> &shared) {
  Function &outer = *tables.front().function;
  const int64_t rows = tables.front().shape().front();
  Function draft;
  draft.setSource(outer.source());
  const Value goesOn = draft.addParameter({DType::Bool, {}});
  const Value trip = draft.addParameter({DType::I32, {}});
  std::vector<Value> outputs{less(trip + 1, static_cast<double>(rows)), trip + 1};
  std::vector<Value> invariants = tables;
  invariants.insert(invariants.end(), shared.begin(), shared.end());
  std::vector<Value> arguments;
  std::vector<ValueId> invariantIds;
  for (const Value invariant : invariants) {
    const Value parameter = draft.addParameter(invariant.type());
    invariantIds.push_back(parameter.id);
    arguments.push_back(arguments.size() < tables.size() ? take(parameter, trip, 0) : parameter);
  }

  Sums sums;
  std::vector<Sums::Total> totals;
  for (const Value term : inlined(draft, body, arguments))
    totals.push_back(sums.add(term));
  std::vector<ValueId> parameters{goesOn.id, trip.id};
  std::vector<Value> operands{filled(outer, DType::Bool, {}, 1), filled(outer, DType::I32, {}, 0)};
  for (const Value sum : sums.old) {
    parameters.push_back(sum.id);
    operands.push_back(filled(outer, sum.dtype(), sum.shape(), 0));
  }
  parameters.insert(parameters.end(), invariantIds.begin(), invariantIds.end());
  operands.insert(operands.end(), invariants.begin(), invariants.end());
  outputs.insert(outputs.end(), sums.next.begin(), sums.next.end());

  const std::vector<Value> last =
      loop({extract(draft, parameters, outputsOf(outputs)), rows}, operands);
  std::vector<Value> results;
  results.reserve(totals.size());
  for (const Sums::Total &total : totals)
    results.push_back(total(std::span(last).subspan(2)));
  return results;
}

} // namespace quadrel::ir
