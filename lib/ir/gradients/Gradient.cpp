#include "lib/ir/gradients/Gradient.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/gradients/Backward.hpp"

#include <algorithm>

namespace quadrel::ir {
namespace {

/// The inputs, and the floats up to the node `last` that are computed from them by way of floats.
std::set<ValueId> activeValues(const std::vector<Value> &inputs, std::int32_t last) {
  std::set<ValueId> active;
  for (const Value input : inputs)
    if (input.type().size() > 0)
      active.insert(input.id);
  for (std::int32_t i = active.empty() ? last + 1 : active.begin()->node; i <= last; ++i) {
    const Node &node = inputs[0].function->nodes()[i];
    if (std::ranges::any_of(node.operands, [&](ValueId id) { return active.contains(id); }))
      for (std::int32_t result = 0; result < std::ssize(node.results); ++result)
        if (isFloat(node.results[result].dtype) && node.results[result].size() > 0)
          active.insert({i, result});
  }
  return active;
}

void applyRule(const Backward &node) {
  std::visit(
      [&](const auto &op) {
        if constexpr (requires { differentiate(op, node); })
          differentiate(op, node);
      },
      node.node().op);
}

} // namespace

std::vector<Value> pullBack(const std::vector<Seed> &seeds, const std::vector<Value> &inputs) {
  if (inputs.empty())
    return {};
  Function &function = *inputs[0].function;
  checkOwner("grad", function, inputs);
  for (const Value input : inputs)
    checkType("grad", input.dtype(), TypeClass::Float);

  Cotangents cotangents(inputs);
  std::int32_t last = -1;
  for (const auto &[value, cotangent] : seeds) {
    checkOwner("grad", function, {value, cotangent});
    checkType("grad", value.dtype(), TypeClass::Float);
    if (value.type() != cotangent.type())
      fail("grad: expected a cotangent of {}, found {}", toString(value.type()),
           toString(cotangent.type()));
    cotangents.add(value, cotangent);
    last = std::max(last, value.id.node);
  }

  const std::string source = function.source();
  const std::set<ValueId> active = activeValues(inputs, last);
  std::int32_t done = last + 1;
  for (auto id = active.rbegin(); id != active.rend(); ++id) {
    const Value value{&function, *id};
    if (id->node >= done || !cotangents.isOwner(value) || !cotangents.find(value))
      continue;
    done = id->node;
    const Backward node(value, active, cotangents);
    function.setSource(node.node().source + " (backward)");
    if (std::ranges::any_of(node.node().operands,
                            [&](ValueId each) { return active.contains(each); }))
      applyRule(node);
  }
  function.setSource(source);

  std::vector<Value> gradients;
  gradients.reserve(inputs.size());
  for (const Value input : inputs)
    gradients.push_back(cotangents.orZeros(input));
  return gradients;
}

// An integer has no gradient.
Value stopGradient(Value x) {
  if (!isFloat(x.dtype()))
    return x;
  const DType wide = x.dtype() == DType::F64 ? DType::U64 : DType::U32;
  return bitcast(bitcast(x, isHalf(x.dtype()) ? DType::U16 : wide), x.dtype());
}

bool carriesGradient(Value value, Value input) {
  return activeValues({input}, value.id.node).contains(value.id);
}

} // namespace quadrel::ir
