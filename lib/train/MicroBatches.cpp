#include "lib/train/MicroBatches.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"

namespace quadrel::train {
namespace {

using namespace ir;

Forward::Results forwardAndBackward(const Forward &forward, const Forward::Arguments &arguments) {
  Forward::Results results =
      forward.resultsOf(inlined(*arguments.seed.function, *forward.function, arguments.all()));
  if (results.gradients.empty())
    results.gradients = pullBack(
        {{results.loss, convert(arguments.lossScale, results.loss.dtype())}}, arguments.trained);
  return results;
}

/// From (whether to go on, the trip, the results so far, the arguments) to the first three again.
std::shared_ptr<Function> loopBody(const Forward &forward, const std::vector<Value> &operands,
                                   size_t carried, int64_t count) {
  const auto body = std::make_shared<Function>();
  body->setSource(operands[0].function->source());
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Value operand : operands)
    values.push_back(body->addParameter(operand.type()));
  const Value trip = values[1];
  Forward::Results sums = forward.resultsOf({values.begin() + 2, values.begin() + carried});
  Forward::Arguments arguments = forward.argumentsOf({values.begin() + carried, values.end()});
  for (size_t i = 0; i < forward.inputs; ++i) {
    Value &input = arguments.inputs[i];
    if (const Shape &part = forward.function->type(forward.function->parameters()[i]).shape;
        part != input.shape())
      input = reshape(dynamicSlice(reshape(input, spliced(part, 0, 0, {count})), trip, 0, 1), part);
  }
  arguments.statistics = sums.statistics;
  arguments.counter = (arguments.counter * static_cast<double>(count)) + convert(trip, DType::U64);

  const Forward::Results results = forwardAndBackward(forward, arguments);
  body->addOutput(less(trip + 1, static_cast<double>(count)));
  body->addOutput(trip + 1);
  sums.loss = sums.loss + results.loss;
  sums.fault = maximum(sums.fault, results.fault);
  sums.statistics = results.statistics;
  for (size_t i = 0; i < forward.trained; ++i)
    sums.gradients[i] = sums.gradients[i] + results.gradients[i];
  for (const Value sum : sums.all())
    body->addOutput(sum);
  return body;
}

} // namespace

Forward::Results sumOverMicroBatches(const Forward &forward, const Forward::Arguments &arguments,
                                     int64_t count, const TrainingOptions & /*options*/) {
  if (count == 1)
    return forwardAndBackward(forward, arguments);
  Function &function = *arguments.seed.function;
  function.setSource("update/micro-batches");
  const DType lossType = forward.function->type(forward.function->outputs()[0].value).dtype;
  std::vector<Value> operands{
      filled(function, DType::Bool, {}, 1), filled(function, DType::I32, {}, 0),
      filled(function, lossType, {}, 0), filled(function, DType::I32, {}, 0)};
  operands.insert(operands.end(), arguments.statistics.begin(), arguments.statistics.end());
  for (const Value weight : arguments.trained)
    operands.push_back(filled(function, weight.dtype(), weight.shape(), 0));
  const size_t carried = operands.size();
  std::ranges::copy(arguments.all(), std::back_inserter(operands));
  const std::vector<Value> results =
      loop({loopBody(forward, operands, carried, count), count}, operands);
  return forward.resultsOf({results.begin() + 2, results.end()});
}

} // namespace quadrel::train
