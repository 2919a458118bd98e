#include "tests/support/Conditioning.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;

constexpr size_t noisySamples = 3;
constexpr int64_t mostElements = 30000;
constexpr double largestFloat = 200;
/// As a share of the largest element. Only half types come near it.
constexpr double widestSpread = 0.03;

bool isKind(const Node &node, std::initializer_list<Pointwise> kinds) {
  const auto *map = std::get_if<Map>(&node.op);
  return map != nullptr && std::ranges::count(kinds, map->kind) != 0;
}

/// Whether the least change to an operand can make a large one to the result.
bool jumps(const Node &node) {
  using enum Pointwise;
  return !isFloat(node.results[0].dtype) || isKind(node, {Sign, Floor, Ceil, Round, Rem, Bitcast});
}

/// Whether devices may round the result differently. One may skip the rounding of a conversion
/// that it fuses, so a conversion is exact only if it changes no value.
bool rounds(const Node &node, const std::vector<Array> &operands, const Array &result) {
  using enum Pointwise;
  if (jumps(node) || isKind(node, {Neg, Abs, Relu, Min, Max, Select}))
    return false;
  if (isKind(node, {Convert}))
    return elementsOf<double>(operands[0]) != elementsOf<double>(result);
  return std::visit(
      []<typename T>(const T &op) {
        if constexpr (requires { op.combine; })
          return op.combine == Combine::Sum || op.combine == Combine::Product ||
                 op.combine == Combine::Mean;
        else
          return std::is_same_v<T, Map> || std::is_same_v<T, Contract> ||
                 std::is_same_v<T, PackedContract> || std::is_same_v<T, GatherContract> ||
                 std::is_same_v<T, Convolve> || std::is_same_v<T, Softmax> ||
                 std::is_same_v<T, Norm> || std::is_same_v<T, Attention>;
      },
      node.op);
}

/// A result that cancels keeps the rounding errors of its terms.
double noiseOf(const Node &node, const std::vector<Array> &operands, const Array &result,
               DType f32As) {
  double magnitude = magnitudeOf(result);
  if (!std::holds_alternative<Softmax>(node.op))
    for (const Array &operand : operands)
      if (isFloat(operand.type()))
        magnitude = std::max(magnitude, magnitudeOf(operand));
  return roundingOf(result.type() == DType::F32 ? f32As : result.type()) * magnitude;
}

Array withNoise(const Array &array, double noise, Random &random) {
  std::vector<double> values = elementsOf<double>(array);
  for (double &value : values)
    value += random.chance(0.5) ? noise : -noise;
  return arrayOf({array.type(), array.shape()}, values);
}

bool isModest(const Array &array) {
  return !isFloat(array.type()) || std::ranges::all_of(elementsOf<double>(array), [](double value) {
    return std::abs(value) <= largestFloat;
  });
}

/// Far enough above f16's least normal number for its rounding to be relative.
bool isVisible(const Array &array) { return array.size() == 0 || magnitudeOf(array) >= 0x1p-10; }

std::vector<Array> sampleOf(const std::vector<Estimate> &estimates, size_t sample) {
  std::vector<Array> arrays;
  arrays.reserve(estimates.size());
  for (const Estimate &estimate : estimates)
    arrays.push_back(estimate.samples[estimate.isExact() ? 0 : sample]);
  return arrays;
}

bool isTrue(const Estimate &condition) { return Scalar::at(condition.samples[0], 0).bits != 0; }

} // namespace

double Estimate::spread() const {
  const std::vector<double> reference = elementsOf<double>(samples[0]);
  double widest = 0;
  for (size_t sample = 1; sample < samples.size(); ++sample) {
    const std::vector<double> noisy = elementsOf<double>(samples[sample]);
    for (size_t i = 0; i < noisy.size(); ++i)
      widest = std::max(widest, std::abs(noisy[i] - reference[i]));
  }
  return widest;
}

const Estimate &Conditioning::of(ValueId value) {
  while (std::ssize(nodes_) <= value.node)
    nodes_.push_back(ofNode(function_.nodes()[nodes_.size()]));
  return nodes_[value.node][value.result];
}

Estimate Conditioning::lowered(Estimate estimate) {
  if (f32As_ == DType::F32 || !estimate.isExact() || estimate.samples[0].type() != DType::F32)
    return estimate;
  const Array exact = estimate.samples[0];
  for (size_t sample = 1; sample <= noisySamples; ++sample)
    estimate.samples.push_back(withNoise(exact, roundingOf(f32As_) * magnitudeOf(exact), random_));
  return estimate;
}

Conditioning::Estimates Conditioning::ofNode(const Node &node) {
  Estimates operands;
  for (const ValueId operand : node.operands)
    operands.push_back(of(operand));
  if (!std::ranges::all_of(operands, &Estimate::isFit))
    return Estimates(node.results.size());
  return std::visit(
      Overloaded{[&](const Parameter &op) { return Estimates{lowered(arguments_[op.index])}; },
                 [&](const Call &op) { return ofBody(*op.body, operands); },
                 [&](const If &op) {
                   return ofBody(isTrue(operands[0]) ? *op.thenBody : *op.elseBody,
                                 {operands.begin() + 1, operands.end()});
                 },
                 [&](const While &op) { return ofLoop(*op.body, operands); },
                 [&](const auto &) { return Estimates{lowered(ofPrimitive(node, operands))}; }},
      node.op);
}

Conditioning::Estimates Conditioning::ofBody(const Function &body, Estimates arguments) {
  Conditioning inner(body, random_, f32As_, std::move(arguments));
  Estimates results;
  for (const Function::Output &output : body.outputs())
    results.push_back(inner.of(output.value));
  return results;
}

Conditioning::Estimates Conditioning::ofLoop(const Function &body, Estimates state) {
  while (isTrue(state[0])) {
    std::ranges::copy(ofBody(body, state), state.begin());
    if (!std::ranges::all_of(state, &Estimate::isFit))
      return Estimates(body.outputs().size());
  }
  state.resize(body.outputs().size());
  return state;
}

Estimate Conditioning::ofPrimitive(const Node &node, const Estimates &operands) {
  const bool exactOperands = std::ranges::all_of(operands, &Estimate::isExact);
  if (node.results[0].size() > mostElements || (jumps(node) && !exactOperands))
    return {};
  const std::vector<Array> arguments = sampleOf(operands, 0);
  const Array result = evaluate(node, arguments)[0];
  Estimate estimate{{result}};
  const bool rounded = rounds(node, arguments, result);
  if (rounded || !exactOperands) {
    const double noise = rounded ? noiseOf(node, arguments, result, f32As_) : 0;
    for (size_t sample = 1; sample <= noisySamples; ++sample)
      estimate.samples.push_back(
          withNoise(evaluate(node, sampleOf(operands, sample))[0], noise, random_));
    if (!isVisible(result) || estimate.spread() > widestSpread * magnitudeOf(result))
      return {};
  }
  return std::ranges::all_of(estimate.samples, isModest) ? estimate : Estimate{};
}

} // namespace quadrel::test
