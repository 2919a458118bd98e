#include "lib/train/Forward.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/NodePattern.hpp"
#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "lib/train/LiftWeights.hpp"

#include <algorithm>

namespace quadrel::train {
namespace {

using namespace ir;
using Kind = frontend::Segment::Source::Kind;

void requireLoss(const frontend::Segment &segment) {
  if (segment.decision)
    fail<Unsupported>("{}: data decides a size there, and a training step needs fixed shapes",
                      segment.decision->node);
  if (segment.outputs[0].kind != Data::Kind::Tensor)
    fail("the model's first output is the loss, and must be a tensor");
  const Function::Output &loss = segment.function().outputs()[0];
  if (const TensorType &type = segment.function().type(loss.value);
      !isFloat(type.dtype) || type.size() != 1)
    fail("the model's first output, '{}', is the loss, and must be a float scalar; it is {}",
         loss.name, toString(type));
}

/// By node, whether the first output's gradient reaches it.
std::vector<bool> reachedByGradient(const Function &function) {
  std::vector<bool> reached(function.nodes().size());
  reached[function.outputs()[0].value.node] = true;
  for (size_t i = reached.size(); i-- > 0;)
    for (const ValueId operand : function.nodes()[i].operands)
      if (reached[i] && isFloat(function.type(operand).dtype) && function.type(operand).size() > 0)
        reached[operand.node] = true;
  return reached;
}

/// The weights that are no constants in the step, each with the output that concerns it.
struct Variables {
  std::vector<std::pair<std::string, std::optional<size_t>>> trained;
  std::vector<std::pair<std::string, size_t>> statistics;
};

Variables variablesOf(const Lifted &lifted, const std::vector<std::string> &trainable) {
  const Function &function = *lifted.function;
  std::map<std::string, size_t> outputs;
  for (size_t i = 1; i < function.outputs().size(); ++i)
    outputs[function.outputs()[i].name] = i;
  const auto gradientOf = [&](const std::string &name) {
    const auto found = outputs.find(name + ".grad");
    return found != outputs.end() ? std::optional(found->second) : std::nullopt;
  };
  const bool hasGradients = std::ranges::any_of(
      lifted.weights, [&](const std::string &name) { return gradientOf(name).has_value(); });
  const std::vector<bool> reached = reachedByGradient(function);

  Variables variables;
  auto parameter = function.parameters().end() - std::ssize(lifted.weights);
  for (const std::string &name : lifted.weights) {
    const bool hasGradient = hasGradients ? gradientOf(name).has_value() : reached[parameter->node];
    const auto picks = [&](const std::string &pattern) { return picksNode(pattern, name); };
    if (outputs.contains(name) && function.outputs()[outputs[name]].value != *parameter)
      variables.statistics.emplace_back(name, outputs[name]);
    else if (hasGradient && (trainable.empty() || std::ranges::any_of(trainable, picks)))
      variables.trained.emplace_back(name, gradientOf(name));
    ++parameter;
  }
  if (variables.trained.empty())
    fail("there is nothing to train: the loss has no gradient for any {}weight",
         trainable.empty() ? "" : "trainable ");
  return variables;
}

/// Keys that are one apart give streams that are unrelated.
Value randomKeyOf(const Forward::Arguments &arguments) {
  const auto times = [](Value x, uint64_t odd) {
    return x * constant(*x.function, Scalar{DType::U64, odd});
  };
  return times(arguments.counter + times(arguments.seed, 0xd1342543de82ef95), 0xbf58476d1ce4e5b9);
}

void append(std::vector<Value> &values, const std::vector<Value> &more) {
  values.insert(values.end(), more.begin(), more.end());
}

} // namespace

std::vector<Value> Forward::Arguments::all() const {
  std::vector<Value> values = inputs;
  append(values, trained);
  append(values, statistics);
  append(values, {counter, seed, lossScale});
  return values;
}

std::vector<Value> Forward::Results::all() const {
  std::vector<Value> values{loss, fault};
  append(values, statistics);
  append(values, gradients);
  return values;
}

Forward::Arguments Forward::argumentsOf(const std::vector<Value> &values) const {
  const auto weights = values.begin() + inputs;
  const auto rest = weights + trained + statistics;
  return {{values.begin(), weights},
          {weights, weights + trained},
          {weights + trained, rest},
          rest[0],
          rest[1],
          rest[2]};
}

Forward::Results Forward::resultsOf(const std::vector<Value> &values) const {
  const auto gradients = values.begin() + 2 + statistics;
  return {values[0], values[1], {values.begin() + 2, gradients}, {gradients, values.end()}};
}

Forward forwardOf(const frontend::Segment &segment, const WeightTable &weights,
                  const std::vector<std::string> &trainable) {
  requireLoss(segment);
  for (const std::string &pattern : trainable)
    if (std::ranges::none_of(weights,
                             [&](const auto &one) { return picksNode(pattern, one.first); }))
      fail("trainable: '{}' matches no weight{}", pattern, suggest(pattern, keysOf(weights)));
  const Function &model = segment.function();
  const Lifted lifted = liftWeights(model, weights);
  const Variables variables = variablesOf(lifted, trainable);

  const auto function = std::make_shared<Function>();
  Forward::Arguments arguments;
  std::map<std::string, Value> named;
  for (size_t i = 0; i < segment.parameters.size(); ++i)
    if (const Node &node = model.node(model.parameters()[i]);
        segment.parameters[i].kind == Kind::Input && node.source != randomKeyName &&
        node.source != lossScaleName)
      arguments.inputs.push_back(named[node.source] =
                                     function->addParameter(node.results[0], node.source));
  for (const auto &[name, gradient] : variables.trained) {
    const TensorType &type = weights.at(name)->type();
    arguments.trained.push_back(
        named[name] = function->addParameter({accumulatorOf(type.dtype), type.shape}, name));
  }
  for (const auto &[name, next] : variables.statistics)
    arguments.statistics.push_back(named[name] =
                                       function->addParameter(weights.at(name)->type(), name));
  arguments.counter = function->addParameter({DType::U64, {}}, "counter");
  arguments.seed = function->addParameter({DType::U64, {}}, "seed");
  named[lossScaleName] = function->addParameter({DType::F32, {}}, lossScaleName);
  named[randomKeyName] = randomKeyOf(arguments);

  std::vector<Value> operands;
  for (const ValueId id : lifted.function->parameters()) {
    const Node &node = lifted.function->node(id);
    const size_t i = operands.size();
    const Kind kind = i < segment.parameters.size() ? segment.parameters[i].kind : Kind::Input;
    function->setSource(node.source);
    if (kind != Kind::Input)
      operands.push_back(kind == Kind::RunCounter ? arguments.counter : named[randomKeyName]);
    else if (named.contains(node.source))
      operands.push_back(convert(named[node.source], node.results[0].dtype));
    else
      operands.push_back(constant(*function, weights.at(node.source)));
  }
  const std::vector<Value> outputs = inlined(*function, *lifted.function, operands);

  function->setSource(function->node(outputs[0].id).source);
  Forward::Results results{reshape(widen(outputs[0]), {}),
                           segment.faults.empty() ? filled(*function, DType::I32, {}, 0)
                                                  : outputs.back()};
  for (const auto &[name, next] : variables.statistics) {
    if (outputs[next].type() != named[name].type())
      fail("the next value of '{}' is {}, but the weight is {}", name,
           toString(outputs[next].type()), toString(named[name].type()));
    results.statistics.push_back(outputs[next]);
  }
  for (const auto &[name, gradient] : variables.trained)
    if (gradient) {
      expectShape(outputs[*gradient], named[name].shape(), name + ".grad");
      results.gradients.push_back(convert(outputs[*gradient], named[name].dtype()));
    }
  const bool hasF16 = std::ranges::any_of(
      model.nodes(), [](const Node &node) { return node.results[0].dtype == DType::F16; });
  return {extract(*function, function->parameters(), outputsOf(results.all())),
          arguments.inputs.size(),
          arguments.trained.size(),
          arguments.statistics.size(),
          segment.faults,
          hasF16};
}

} // namespace quadrel::train
