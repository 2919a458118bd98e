// The cells of an LSTM and of a GRU.
#include "poplar/library/Activate.hpp"
#include "poplar/library/RecurrentLayer.hpp"

namespace quadrel::nn {

using namespace detail;

namespace {

using rnn::StateWeights;
using rnn::Values;

template <typename Unit>
std::vector<size_t> placesOf(const std::vector<Unit> &order, size_t units) {
  std::vector<size_t> places;
  places.reserve(units);
  for (size_t unit = 0; unit < units; ++unit)
    places.push_back(std::ranges::find(order, static_cast<Unit>(unit)) - order.begin());
  if (order.size() != units || std::ranges::count(places, units) > 0)
    fail<OperationError>("the cellOrder must have each of the {} units once", units);
  return places;
}

/// One unit's part of [U, N, H].
Value unitOf(Value x, int64_t unit) {
  return ir::reshape(ir::sliceAxis(x, 0, unit, 1), {x.shape()[1], x.shape()[2]});
}

/// A product in the layer's type, as floats.
Value times(Value rows, Value matrices) {
  return widen(ir::matmul(ir::convert(rows, matrices.dtype()), matrices));
}

/// The gradient of `matrices` in times(rows, matrices), in the layer's type.
Value gradientOfMatrices(Value rows, Value gradient, DType type) {
  return ir::matmul(ir::transpose(ir::convert(rows, type), {1, 0}), ir::convert(gradient, type));
}

rnn::Layer layerOf(const lstm::LstmParams &params) {
  if (!params.doInputWeightCalc)
    fail<Unsupported>("an LSTM with no 'doInputWeightCalc' is not supported");
  const auto step = [&params](Value products, const Values &states, const StateWeights &weights) {
    const Value sums = products + times(states[0], weights.matrices);
    const auto gate = [&](int64_t unit) {
      return activate(params.recurrentActivation, unitOf(sums, unit));
    };
    const Value candidate = activate(params.activation, unitOf(sums, BASIC_LSTM_CELL_CANDIDATE));
    const Value cell = (gate(BASIC_LSTM_CELL_FORGET_GATE) * widen(states[1])) +
                       (gate(BASIC_LSTM_CELL_INPUT_GATE) * candidate);
    return Values{gate(BASIC_LSTM_CELL_OUTPUT_GATE) * activate(params.activation, cell), cell};
  };
  const auto gradients = [](Value, Value output, const StateWeights &weights, Value gradient) {
    return StateWeights{gradientOfMatrices(output, gradient, output.dtype()), weights.biases};
  };
  return {params,
          {placesOf(params.cellOrder, BASIC_LSTM_CELL_NUM_UNITS), 2, false, step, gradients}};
}

/// The two gates come before the candidate.
class GruCell {
public:
  explicit GruCell(const gru::GruParams &params) : params_(params) {}

  Values step(Value products, const Values &states, const StateWeights &weights) const {
    const Value output = widen(states[0]);
    const Value gates = gatesOf(products, output, weights);
    const Value reset = unitOf(gates, BASIC_GRU_CELL_RESET_GATE);
    const Value update = unitOf(gates, BASIC_GRU_CELL_UPDATE_GATE);
    const Value matrix = unitOf(weights.matrices, candidate);
    const Value recalled =
        params_.resetAfter
            ? reset * (times(output, matrix) + widen(unitOf(weights.biases, candidate)))
            : times(reset * output, matrix);
    const Value fresh = activate(params_.activation, unitOf(products, candidate) + recalled);
    return {(update * output) + ((scalarLike(update, 1) - update) * fresh)};
  }

  StateWeights gradients(Value products, Value output, const StateWeights &weights,
                         Value gradient) const {
    const Value reset = unitOf(gatesOf(products, output, weights), BASIC_GRU_CELL_RESET_GATE);
    const Value ofGates = ir::sliceAxis(gradient, 0, 0, candidate);
    Value ofCandidate = ir::sliceAxis(gradient, 0, candidate, 1);
    if (params_.resetAfter)
      ofCandidate = ofCandidate * reset;
    const Value rows = params_.resetAfter ? output : reset * widen(output);
    const DType type = output.dtype();
    return {ir::concat({gradientOfMatrices(output, ofGates, type),
                        gradientOfMatrices(rows, ofCandidate, type)},
                       0),
            ir::reduce(ir::Combine::Sum, ir::concat({ofGates, ofCandidate}, 0), {1})};
  }

private:
  static constexpr int64_t candidate = BASIC_GRU_CELL_CANDIDATE;

  Value gatesOf(Value products, Value output, const StateWeights &weights) const {
    const auto own = [](Value x) { return ir::sliceAxis(x, 0, 0, candidate); };
    return activate(params_.recurrentActivation, own(products) + widen(own(weights.biases)) +
                                                     times(output, own(weights.matrices)));
  }

  const gru::GruParams &params_;
};

rnn::Layer layerOf(const gru::GruParams &params) {
  const GruCell cell(params);
  return {params,
          {placesOf(params.cellOrder, BASIC_GRU_CELL_NUM_UNITS), 1, params.resetAfter,
           std::bind_front(&GruCell::step, cell), std::bind_front(&GruCell::gradients, cell)}};
}

/// Has `pass` describe a call, given the layer.
template <typename Params, typename Pass>
auto append(Graph &graph, const Params &params, program::Sequence &program,
            const DebugContext &debugContext, const OptionFlags &options, const char *operation,
            const Pass &pass) {
  return Call::append(graph, program, debugContext, operation, [&](Call &call) {
    call.heedPartials(options);
    return pass(layerOf(params), call);
  });
}

} // namespace

#define QUADREL_TAIL const DebugContext &debugContext, const OptionFlags &, linear::PlanningCache *
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QUADREL_CREATE(space, Params, state)                                                       \
  Tensor space::createInput(Graph &graph, const Params &params, QUADREL_TAIL) {                    \
    return layerOf(params).createInput(graph, debugContext);                                       \
  }                                                                                                \
  Tensor space::state(Graph &graph, const Params &params, QUADREL_TAIL) {                          \
    return layerOf(params).createState(graph, debugContext);                                       \
  }                                                                                                \
  std::pair<Tensor, Tensor> space::createWeightsKernel(Graph &graph, const Params &params,         \
                                                       QUADREL_TAIL) {                             \
    return layerOf(params).createKernel(graph, debugContext);                                      \
  }                                                                                                \
  Tensor space::createWeightsBiases(Graph &graph, const Params &params, QUADREL_TAIL) {            \
    return layerOf(params).createBiases(graph, debugContext);                                      \
  }
// NOLINTEND(bugprone-macro-parentheses)
QUADREL_CREATE(lstm, LstmParams, createInitialOutput)
QUADREL_CREATE(gru, GruParams, createInitialState)
#undef QUADREL_CREATE
#undef QUADREL_TAIL

std::pair<Tensor, Tensor> lstm::lstmFwd(Graph &graph, const LstmParams &params,
                                        const LstmState &initial, const Tensor &input,
                                        const LstmWeights &weights, Tensor *intermediates,
                                        program::Sequence &program,
                                        const DebugContext &debugContext,
                                        const OptionFlags &options, linear::PlanningCache *) {
  const std::vector<Tensor> results = append(
      graph, params, program, debugContext, options, "lstmFwd", [&](const auto &layer, Call &call) {
        return layer.forward(call, {initial.output, initial.cellState}, input, weights,
                             intermediates);
      });
  return {results[0], results[1]};
}

lstm::LstmState lstm::lstmBwd(Graph &graph, const LstmParams &params, program::Sequence &program,
                              const LstmState &, const Tensor &intermediates,
                              const LstmWeights &weights, const Tensor &input, const Tensor &,
                              const Tensor &outputGrad, const LastGradient &lastGrad,
                              Tensor *inputGrad, Tensor *bwdIntermediates,
                              const DebugContext &debugContext, const OptionFlags &options,
                              linear::PlanningCache *) {
  const std::vector<Tensor> gradients = append(
      graph, params, program, debugContext, options, "lstmBwd", [&](const auto &layer, Call &call) {
        return layer.backward(call, intermediates, weights, input, outputGrad,
                              {lastGrad.state.output, lastGrad.state.cellState}, inputGrad,
                              bwdIntermediates);
      });
  return {gradients[0], gradients[1]};
}

lstm::LstmWeights lstm::lstmWU(Graph &graph, const LstmParams &params, program::Sequence &program,
                               const LstmState &, const Tensor &intermediates,
                               const Tensor &bwdIntermediates, const LstmWeights &weights,
                               const Tensor &input, const Tensor &,
                               const DebugContext &debugContext, const OptionFlags &options,
                               linear::PlanningCache *) {
  return append(graph, params, program, debugContext, options, "lstmWU",
                [&](const auto &layer, Call &call) {
                  return layer.update(call, intermediates, bwdIntermediates, weights, input);
                });
}

Tensor gru::gruFwd(Graph &graph, const GruParams &params, const Tensor &initial,
                   const Tensor &input, const GruWeights &weights, Tensor *intermediates,
                   program::Sequence &program, const DebugContext &debugContext,
                   const OptionFlags &options, linear::PlanningCache *) {
  return append(graph, params, program, debugContext, options, "gruFwd",
                [&](const auto &layer, Call &call) {
                  return layer.forward(call, {initial}, input, weights, intermediates).front();
                });
}

Tensor gru::gruBwd(Graph &graph, const GruParams &params, program::Sequence &program,
                   const Tensor &, const Tensor &intermediates, const GruWeights &weights,
                   const Tensor &input, const Tensor &, const Tensor &outputGrad, Tensor *inputGrad,
                   Tensor *bwdIntermediates, const DebugContext &debugContext,
                   const OptionFlags &options, linear::PlanningCache *) {
  return append(graph, params, program, debugContext, options, "gruBwd",
                [&](const auto &layer, Call &call) {
                  return layer
                      .backward(call, intermediates, weights, input, outputGrad, {Tensor()},
                                inputGrad, bwdIntermediates)
                      .front();
                });
}

gru::GruWeights gru::gruWU(Graph &graph, const GruParams &params, program::Sequence &program,
                           const Tensor &, const Tensor &intermediates,
                           const Tensor &bwdIntermediates, const GruWeights &weights,
                           const Tensor &input, const Tensor &, const DebugContext &debugContext,
                           const OptionFlags &options, linear::PlanningCache *) {
  return append(graph, params, program, debugContext, options, "gruWU",
                [&](const auto &layer, Call &call) {
                  return layer.update(call, intermediates, bwdIntermediates, weights, input);
                });
}

} // namespace quadrel::nn
