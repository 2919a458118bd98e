#include "lib/train/MicroBatches.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/lowerings/Accumulate.hpp"
#include "lib/train/Decay.hpp"

#include <cmath>

namespace quadrel::train {
namespace {

using namespace ir;

constexpr const char *loopName = "micro-batches";

/// The function of a model that has gradients of its own, with the nodes that only they need named
/// as those of a backward pass are.
std::shared_ptr<const Function> withBackwardNamed(const Forward &forward) {
  const Function &function = *forward.function;
  std::vector<bool> isForward(function.nodes().size());
  for (const Function::Output &output : std::span(function.outputs()).first(2 + forward.statistics))
    isForward[output.value.node] = true;
  for (size_t i = isForward.size(); i-- > 0;)
    for (const ValueId operand : function.nodes()[i].operands)
      isForward[operand.node] = isForward[operand.node] || isForward[i];

  auto named = std::make_shared<Function>();
  for (const Node &node : function.nodes()) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands)
      operands.push_back({named.get(), operand});
    named->setSource(isForward[named->nodes().size()] ? node.source : node.source + " (backward)");
    if (std::holds_alternative<Parameter>(node.op))
      named->addParameter(node.results.front(), node.source);
    else
      named->append(node.op, operands, node.results);
  }
  for (const auto &[name, value] : function.outputs())
    named->addOutput({named.get(), value}, name);
  return named;
}

Forward::Results forwardAndBackward(const Forward &forward, const Forward::Arguments &arguments) {
  const bool hasGradients = forward.function->outputs().size() > 2 + forward.statistics;
  Forward::Results results = forward.resultsOf(
      inlined(*arguments.seed.function,
              *(hasGradients ? withBackwardNamed(forward) : forward.function), arguments.all()));
  if (!hasGradients)
    results.gradients = pullBack(
        {{results.loss, convert(arguments.lossScale, results.loss.dtype())}}, arguments.trained);
  return results;
}

/// What differs from one micro-batch to the next, as tables with a row for each.
struct Tables {
  Tables(const Forward &forward, const Forward::Arguments &arguments, int64_t count) {
    const std::vector<Value> all = arguments.all();
    for (size_t i = 0; i < forward.inputs; ++i)
      if (const Shape &part = forward.function->type(forward.function->parameters()[i]).shape;
          part != all[i].shape())
        byArgument[i] = reshape(all[i], spliced(part, 0, 0, {count}));
    byArgument[forward.inputs + forward.trained + forward.statistics] =
        (arguments.counter * static_cast<double>(count)) +
        iota(*arguments.seed.function, DType::U64, {count}, 0);
  }

  std::map<size_t, Value> byArgument;
};

/// The micro-batches run apart. Each starts from the step's first statistics s, and gives a change
/// d. In turn they would have left s plus the sum of the changes, each decayed by the later ones.
Forward::Results sumApart(const Forward &forward, const Forward::Arguments &arguments,
                          int64_t count, const std::vector<double> &decays) {
  Function &function = *arguments.seed.function;
  std::vector<Value> values = arguments.all();
  Function body;
  body.setSource(loopName);
  std::vector<Value> tables;
  const auto addRow = [&](Value table) {
    tables.push_back(table);
    return body.addParameter({table.dtype(), spliced(table.shape(), 0, 1, {})});
  };
  for (const auto &[index, table] : Tables(forward, arguments, count).byArgument)
    values[index] = addRow(table);
  std::map<double, Value> weights;
  for (const double decay : decays)
    if (decay != 1 && !weights.contains(decay)) {
      std::vector<double> powers(count);
      for (int64_t i = 0; i < count; ++i)
        powers[i] = std::pow(decay, count - 1 - i);
      weights[decay] = addRow(realVector(
          function,
          accumulatorOf(forward.function->type(forward.function->outputs()[0].value).dtype),
          powers));
    }
  std::vector<Value> shared;
  for (Value &value : values)
    if (value.function == &function)
      value = body.addParameter(shared.emplace_back(value).type());

  const Forward::Arguments own = forward.argumentsOf(values);
  Forward::Results terms = forwardAndBackward(forward, own);
  const auto faultsIn = [&](Function &where) {
    return iota(where, DType::I32, {std::ssize(forward.faults) + 1}, 0);
  };
  terms.fault = convert(equal(terms.fault, faultsIn(body)), DType::I32);
  for (size_t i = 0; i < decays.size(); ++i) {
    Value &change = terms.statistics[i] = widen(terms.statistics[i]) - widen(own.statistics[i]);
    if (decays[i] != 1)
      change = change * convert(weights.at(decays[i]), change.dtype());
  }
  for (const Value term : terms.all())
    body.addOutput(term);

  Forward::Results sums = forward.resultsOf(sumOverRows(body, tables, shared));
  function.setSource("update/statistics");
  sums.fault =
      reshape(reduce(Combine::Max, where(less(0, sums.fault), faultsIn(function), 0), {0}), {});
  for (size_t i = 0; i < decays.size(); ++i)
    sums.statistics[i] = convert(widen(arguments.statistics[i]) + sums.statistics[i],
                                 arguments.statistics[i].dtype());
  return sums;
}

/// Each micro-batch needs the statistics that the one before it left.
Forward::Results sumInTurn(const Forward &forward, const Forward::Arguments &arguments,
                           int64_t count) {
  Function &function = *arguments.seed.function;
  const DType lossType = forward.function->type(forward.function->outputs()[0].value).dtype;
  std::vector<Value> operands{
      filled(function, DType::Bool, {}, 1), filled(function, DType::I32, {}, 0),
      filled(function, lossType, {}, 0), filled(function, DType::I32, {}, 0)};
  operands.insert(operands.end(), arguments.statistics.begin(), arguments.statistics.end());
  for (const Value weight : arguments.trained)
    operands.push_back(filled(function, weight.dtype(), weight.shape(), 0));
  const int64_t carried = std::ssize(operands);
  std::ranges::copy(arguments.all(), std::back_inserter(operands));
  const Tables tables(forward, arguments, count);
  for (const auto &[index, table] : tables.byArgument)
    operands[carried + index] = table;

  const auto body = std::make_shared<Function>();
  body->setSource(loopName);
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Value operand : operands)
    values.push_back(body->addParameter(operand.type()));
  const Value trip = values[1];
  for (const auto &[index, table] : tables.byArgument)
    values[carried + index] = take(values[carried + index], trip, 0);
  Forward::Results sums = forward.resultsOf({values.begin() + 2, values.begin() + carried});
  Forward::Arguments own = forward.argumentsOf({values.begin() + carried, values.end()});
  own.statistics = sums.statistics;
  const Forward::Results terms = forwardAndBackward(forward, own);
  body->addOutput(less(trip + 1, static_cast<double>(count)));
  body->addOutput(trip + 1);
  sums.loss = sums.loss + terms.loss;
  sums.fault = maximum(sums.fault, terms.fault);
  sums.statistics = terms.statistics;
  for (size_t i = 0; i < forward.trained; ++i)
    sums.gradients[i] = sums.gradients[i] + terms.gradients[i];
  for (const Value sum : sums.all())
    body->addOutput(sum);
  const std::vector<Value> results = loop({body, count}, operands);
  return forward.resultsOf({results.begin() + 2, results.end()});
}

} // namespace

Forward::Results sumOverMicroBatches(const Forward &forward, const Forward::Arguments &arguments,
                                     int64_t count, TrainingStep &step) {
  if (count == 1)
    return forwardAndBackward(forward, arguments);
  arguments.seed.function->setSource(loopName);
  const std::optional<std::vector<double>> decays = decaysOf(forward);
  if (!decays)
    return sumInTurn(forward, arguments, count);
  step.accumulation = loopName;
  return sumApart(forward, arguments, count, *decays);
}

} // namespace quadrel::train
