#include "poplar/library/RecurrentLayer.hpp"

#include "lib/ir/gradients/Gradient.hpp"

namespace quadrel::nn::rnn {

using namespace detail;

namespace {

using Sizes = std::vector<size_t>;

/// A loop. `body` takes the number of the trip, what is carried and the fixed values, all in a
/// function of its own, and gives what is carried next.
Values repeat(int64_t trips, const Values &carried, const Values &fixed,
              const std::function<Values(Value, const Values &, const Values &)> &body) {
  ir::Function &outer = *carried.front().function;
  Values operands{ir::constant(outer, Scalar::ofInteger(DType::Bool, int64_t{trips > 0})),
                  ir::constant(outer, Scalar{DType::I32})};
  for (const Values *some : {&carried, &fixed})
    operands.insert(operands.end(), some->begin(), some->end());
  const auto inner = std::make_shared<ir::Function>();
  inner->setSource(outer.source());
  Values own;
  for (const Value operand : operands)
    own.push_back(inner->addParameter(operand.type()));
  const auto firstFixed = own.end() - std::ssize(fixed);
  const Values next = body(own[1], {own.begin() + 2, firstFixed}, {firstFixed, own.end()});
  const Value count = own[1] + scalarLike(own[1], 1);
  inner->addOutput(
      compute(ir::Pointwise::Lt, count, scalarLike(count, static_cast<double>(trips))));
  inner->addOutput(count);
  for (const Value value : next)
    inner->addOutput(value);
  const Values results = ir::loop({inner, trips}, operands);
  return {results.begin() + 2, results.end()};
}

Value dropFirstAxis(Value x) { return ir::reshape(x, {x.shape().begin() + 1, x.shape().end()}); }

Value addFirstAxis(Value x) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), 1);
  return ir::reshape(x, shape);
}

Value at(Value sequence, Value time) {
  return dropFirstAxis(ir::dynamicSlice(sequence, time, 0, 1));
}

Value with(Value sequence, Value time, Value entry) {
  return ir::dynamicUpdate(sequence, addFirstAxis(entry), time, 0);
}

Value stack(Values values) {
  std::ranges::transform(values, values.begin(), addFirstAxis);
  return ir::concat(values, 0);
}

Values unstack(Value x) {
  Values values;
  for (int64_t index = 0; index < x.shape()[0]; ++index)
    values.push_back(dropFirstAxis(ir::sliceAxis(x, 0, index, 1)));
  return values;
}

Value zeros(Call &call, DType type, const Sizes &shape) {
  return ir::full(call.function(), Scalar{type}, shapeOf(shape));
}

/// [T, U, B, H] as [U, T * B, H].
Value byUnit(Value x) {
  const Shape &shape = x.shape();
  return ir::reshape(ir::moveAxis(x, 1, 0), {shape[1], shape[0] * shape[2], shape[3]});
}

/// Row i of the result is row `rows[i]`.
Tensor permuted(const Tensor &tensor, const Sizes &rows) {
  if (std::ranges::is_sorted(rows))
    return tensor;
  std::vector<Tensor> parts;
  for (const size_t row : rows)
    parts.push_back(tensor.slice(row, row + 1));
  return concat(parts);
}

/// The input's products with their biases: [T, U, B, H], in floats.
Value productsOf(Value input, Value weights, Value biases) {
  const Shape &shape = input.shape();
  const Value rows = ir::reshape(input, {shape[0] * shape[1], shape[2]});
  const Value sums = widen(ir::matmul(rows, weights)) + widen(biases);
  return ir::moveAxis(ir::reshape(sums, {sums.shape()[0], shape[0], shape[1], sums.shape()[2]}), 0,
                      1);
}

} // namespace

Layer::Layer(const LayerParams &params, Cell cell)
    : params_(params), cell_(std::move(cell)), steps_(params.rnn.maxTimeSteps),
      batch_(params.rnn.batchSize), units_(cell_.places.size()) {
  if (params.rnn.layerSizes.size() != 2 || !params.rnn.dataType.isFloatingPoint())
    fail<OperationError>(
        "a recurrent layer needs floats or halves and 2 layer sizes, not {} and {}",
        params.rnn.dataType.toString(), params.rnn.layerSizes.size());
  inputs_ = params.rnn.layerSizes[0];
  size_ = params.rnn.layerSizes[1];
}

Sizes Layer::biasShape() const {
  return cell_.hasStateBiases ? Sizes{units_, 2, size_} : Sizes{units_, size_};
}

Tensor Layer::createInput(Graph &graph, const DebugContext &debugContext) const {
  return graph.addVariable(params_.rnn.dataType, {steps_, batch_, inputs_},
                           VariableMappingMethod::LINEAR, debugContext);
}

Tensor Layer::createState(Graph &graph, const DebugContext &debugContext) const {
  return graph.addVariable(params_.rnn.dataType, {batch_, size_}, VariableMappingMethod::LINEAR,
                           debugContext);
}

std::pair<Tensor, Tensor> Layer::createKernel(Graph &graph,
                                              const DebugContext &debugContext) const {
  const auto create = [&](size_t rows, const char *name) {
    return graph.addVariable(params_.rnn.dataType, {units_, rows, size_},
                             VariableMappingMethod::LINEAR, {debugContext, name});
  };
  return {create(inputs_, "inputWeights"), create(size_, "outputWeights")};
}

Tensor Layer::createBiases(Graph &graph, const DebugContext &debugContext) const {
  return graph.addVariable(params_.rnn.dataType, biasShape(), VariableMappingMethod::LINEAR,
                           {debugContext, "biases"});
}

Value Layer::read(Call &call, const Tensor &tensor, const Sizes &shape,
                  std::string_view what) const {
  requireShape(tensor, shape, what);
  if (tensor.elementType() != params_.rnn.dataType)
    fail("expected {} to hold {}, found {}", what, params_.rnn.dataType.toString(),
         tensor.elementType().toString());
  return call.read(tensor);
}

Layer::Weights Layer::read(Call &call, const LayerWeights &weights) const {
  const auto inOrder = [&](const Tensor &tensor, const Sizes &shape, std::string_view what) {
    requireShape(tensor, shape, what);
    return read(call, permuted(tensor, cell_.places), shape, what);
  };
  const Value input = inOrder(weights.inputWeights, {units_, inputs_, size_}, "the input weights");
  const Value state = inOrder(weights.outputWeights, {units_, size_, size_}, "the output weights");
  const Value biases = inOrder(weights.biases, biasShape(), "the biases");
  const Sizes rows{units_, 1, size_};
  if (!cell_.hasStateBiases)
    return {input, ir::reshape(biases, shapeOf(rows)), {state, zeros(call, biases.dtype(), rows)}};
  return {input, ir::sliceAxis(biases, 1, 0, 1), {state, ir::sliceAxis(biases, 1, 1, 1)}};
}

Value Layer::lengthsOf(Call &call) const {
  const Tensor &given = params_.rnn.varTimeSteps;
  if (!given.valid())
    return ir::constant(call.function(), Scalar::ofInteger(DType::I32, steps_));
  if (given.numElements() != 1 && given.numElements() != batch_)
    fail("expected one number of steps, or {}, found {}", batch_, given.numElements());
  return ir::convert(call.read(given.flatten().expand({1})), DType::I32);
}

Value Layer::narrow(Value x) const { return ir::convert(x, dtypeOf(params_.rnn.dataType)); }

Values Layer::step(Value isActive, Value products, const Values &states,
                   const StateWeights &weights) const {
  Values next = cell_.step(products, states, weights);
  for (size_t i = 0; i < next.size(); ++i)
    next[i] = params_.rnn.variableTimeSteps() ? ir::select(isActive, narrow(next[i]), states[i])
                                              : narrow(next[i]);
  return next;
}

std::vector<Tensor> Layer::forward(Call &call, const std::vector<Tensor> &initial,
                                   const Tensor &input, const LayerWeights &weights,
                                   Tensor *intermediates) const {
  const Weights own = read(call, weights);
  const Value products =
      productsOf(read(call, input, {steps_, batch_, inputs_}, "the input"), own.input, own.biases);
  const DType type = own.input.dtype();
  Values carried;
  for (const Tensor &state : initial)
    carried.push_back(read(call, state, {batch_, size_}, "the initial state"));
  if (params_.outputFullSequence)
    carried.push_back(zeros(call, type, {steps_, batch_, size_}));
  if (intermediates != nullptr)
    carried.push_back(zeros(call, type, {steps_, cell_.states, batch_, size_}));

  const Values last =
      repeat(steps_, carried, {products, own.state.matrices, own.state.biases, lengthsOf(call)},
             [&](Value time, const Values &before, const Values &fixed) {
               const Values states(before.begin(), before.begin() + cell_.states);
               const Value isActive = compute(ir::Pointwise::Lt, time, fixed[3]);
               Values after = step(isActive, at(fixed[0], time), states, {fixed[1], fixed[2]});
               if (params_.outputFullSequence)
                 after.push_back(with(before[cell_.states], time,
                                      ir::select(isActive, after[0], scalarLike(after[0], 0))));
               if (intermediates != nullptr)
                 after.push_back(with(before.back(), time, stack(states)));
               return after;
             });
  std::vector<Tensor> results{call.result(last[params_.outputFullSequence ? cell_.states : 0])};
  for (size_t state = 1; state < cell_.states; ++state)
    results.push_back(call.result(last[state]));
  if (intermediates != nullptr)
    *intermediates = call.result(last.back());
  return results;
}

std::vector<Tensor> Layer::backward(Call &call, const Tensor &intermediates,
                                    const LayerWeights &weights, const Tensor &input,
                                    const Tensor &outputGradient,
                                    const std::vector<Tensor> &lastGradients, Tensor *inputGradient,
                                    Tensor *kept) const {
  const Weights own = read(call, weights);
  const DType type = own.input.dtype();
  const Sizes state{batch_, size_};
  Values fixed{
      productsOf(read(call, input, {steps_, batch_, inputs_}, "the input"), own.input, own.biases),
      own.state.matrices, own.state.biases, lengthsOf(call),
      read(call, intermediates, {steps_, cell_.states, batch_, size_}, "the intermediates")};
  Values carried;
  for (const Tensor &gradient : lastGradients)
    carried.push_back(gradient.valid() ? read(call, gradient, state, "the last state's gradient")
                                       : zeros(call, type, state));
  if (params_.outputFullSequence)
    fixed.push_back(read(call, outputGradient, {steps_, batch_, size_}, "the output's gradient"));
  else
    carried[0] = carried[0] + read(call, outputGradient, state, "the output's gradient");
  carried.push_back(zeros(call, type, {steps_, units_, batch_, size_}));

  const Values last =
      repeat(steps_, carried, fixed, [&](Value trip, const Values &before, const Values &given) {
        const Value time = scalarLike(trip, static_cast<double>(steps_) - 1) - trip;
        const Value isActive = compute(ir::Pointwise::Lt, time, given[3]);
        Values inputs = unstack(at(given[4], time));
        const Value products = at(given[0], time);
        const Values next = step(isActive, products, inputs, {given[1], given[2]});
        std::vector<ir::Seed> seeds;
        seeds.reserve(next.size());
        for (size_t i = 0; i < next.size(); ++i)
          seeds.push_back({next[i], before[i]});
        if (params_.outputFullSequence)
          seeds[0].cotangent =
              before[0] + ir::select(isActive, at(given[5], time), scalarLike(before[0], 0));
        inputs.push_back(products);
        Values after = ir::pullBack(seeds, inputs);
        after.back() = with(before.back(), time, narrow(after.back()));
        return after;
      });
  if (inputGradient != nullptr) {
    const Shape merged = shapeOf({steps_ * batch_, units_ * size_});
    const Value rows = ir::reshape(ir::moveAxis(last.back(), 1, 2), merged);
    const Value columns =
        ir::reshape(ir::moveAxis(own.input, 1, 2), {merged[1], static_cast<int64_t>(inputs_)});
    *inputGradient = call.result(ir::matmul(rows, columns), {input}).reshape(input.shape());
  }
  if (kept != nullptr)
    *kept = call.result(last.back());
  std::vector<Tensor> gradients;
  gradients.reserve(cell_.states);
  for (size_t i = 0; i < cell_.states; ++i)
    gradients.push_back(call.result(last[i]));
  return gradients;
}

LayerWeights Layer::update(Call &call, const Tensor &intermediates, const Tensor &kept,
                           const LayerWeights &weights, const Tensor &input) const {
  const Weights own = read(call, weights);
  const Value products =
      productsOf(read(call, input, {steps_, batch_, inputs_}, "the input"), own.input, own.biases);
  const Values states = unstack(byUnit(
      read(call, intermediates, {steps_, cell_.states, batch_, size_}, "the intermediates")));
  const Value gradient =
      widen(read(call, kept, {steps_, units_, batch_, size_}, "the backward intermediates"));
  const Values ofInput = ir::pullBack({{products, gradient}}, {own.input, own.biases});
  const StateWeights ofState =
      cell_.gradients(byUnit(products), states.front(), own.state, byUnit(gradient));

  Sizes units(units_);
  for (size_t unit = 0; unit < units_; ++unit)
    units[cell_.places[unit]] = unit;
  const auto result = [&](Value value) { return permuted(call.result(narrow(value)), units); };
  const Value biases =
      cell_.hasStateBiases ? ir::concat({ofInput[1], narrow(ofState.biases)}, 1) : ofInput[1];
  return {result(ofInput[0]), result(ofState.matrices),
          result(ir::reshape(biases, shapeOf(biasShape())))};
}

} // namespace quadrel::nn::rnn
