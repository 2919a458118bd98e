#include "lib/train/Decay.hpp"

#include "lib/ir/reference/Evaluate.hpp"

#include <algorithm>

namespace quadrel::train {
namespace {

using namespace ir;

/// By node, whether it depends on any of these parameters.
std::vector<bool> dependentsOf(const Function &function, std::span<const ValueId> parameters) {
  std::vector<bool> depends(function.nodes().size());
  for (const ValueId parameter : parameters)
    depends[parameter.node] = true;
  for (size_t i = 0; i < depends.size(); ++i)
    for (const ValueId operand : function.nodes()[i].operands)
      depends[i] = depends[i] || depends[operand.node];
  return depends;
}

class Slopes {
public:
  Slopes(const Function &function, std::span<const ValueId> statistics)
      : function_(function), needsStatistics_(dependentsOf(function, statistics)),
        needsParameters_(dependentsOf(function, function.parameters())) {}

  bool needsStatistics(ValueId value) const { return needsStatistics_[value.node]; }

  /// How each element of the value grows with the same element of the statistic, if that is fixed.
  std::optional<double> of(ValueId value, ValueId statistic, int depth = 0) const {
    constexpr int deepest = 16;
    if (!needsStatistics(value) || value == statistic)
      return value == statistic ? 1 : 0;
    const Node &node = function_.node(value);
    const auto slopeOf = [&](ValueId operand) {
      return depth < deepest ? of(operand, statistic, depth + 1) : std::nullopt;
    };
    if (std::holds_alternative<Reshape>(node.op) ||
        (is(value, Pointwise::Convert) && isFloat(node.results.front().dtype)))
      return slopeOf(node.operands[0]);
    // This is how a gradient is stopped.
    if (is(value, Pointwise::Bitcast) && is(node.operands[0], Pointwise::Bitcast)) {
      const ValueId inner = function_.node(node.operands[0]).operands[0];
      return function_.type(inner) == function_.type(value) ? slopeOf(inner) : std::nullopt;
    }
    const bool multiplies = is(value, Pointwise::Mul);
    if (!multiplies && !is(value, Pointwise::Add) && !is(value, Pointwise::Sub))
      return std::nullopt;
    const auto termOf = [&](ValueId operand) {
      return multiplies && !needsStatistics(operand) ? constantOf(operand) : slopeOf(operand);
    };
    const std::optional<double> a = termOf(node.operands[0]);
    const std::optional<double> b = termOf(node.operands[1]);
    if (!a || !b ||
        (multiplies && needsStatistics(node.operands[0]) && needsStatistics(node.operands[1])))
      return std::nullopt;
    if (multiplies)
      return *a * *b;
    return is(value, Pointwise::Add) ? *a + *b : *a - *b;
  }

private:
  bool is(ValueId value, Pointwise kind) const {
    const auto *map = std::get_if<Map>(&function_.node(value).op);
    return map != nullptr && map->kind == kind;
  }

  /// The one number that every element of the value is.
  std::optional<double> constantOf(ValueId value) const {
    while (std::holds_alternative<Broadcast>(function_.node(value).op))
      value = function_.node(value).operands[0];
    if (needsParameters_[value.node] || function_.type(value).size() != 1)
      return std::nullopt;
    return Scalar::at(evaluateConstant(function_, value), 0).real();
  }

  const Function &function_;
  std::vector<bool> needsStatistics_;
  std::vector<bool> needsParameters_;
};

} // namespace

std::optional<std::vector<double>> decaysOf(const Forward &forward) {
  const Function &function = *forward.function;
  const auto statistics = std::span(function.parameters())
                              .subspan(forward.inputs + forward.trained, forward.statistics);
  const Slopes slopes(function, statistics);
  std::vector<double> decays;
  for (size_t i = 0; i < function.outputs().size(); ++i) {
    const ValueId output = function.outputs()[i].value;
    if (i < 2 || i >= 2 + statistics.size()) {
      if (slopes.needsStatistics(output))
        return std::nullopt;
      continue;
    }
    const DType type = function.type(output).dtype;
    const std::optional<double> decay = slopes.of(output, statistics[i - 2]);
    if (!decay || type == DType::Bool || (!isFloat(type) && *decay != 1) || std::abs(*decay) > 1)
      return std::nullopt;
    decays.push_back(*decay);
  }
  return decays;
}

} // namespace quadrel::train
