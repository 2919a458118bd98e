// LSTM and GRU layers. A sequence is [steps, batch, size], and a state is [batch, size]. Weights
// are [units, size in, size out] and biases [units, size out], with the units in `cellOrder`. Each
// pass is one loop, whose code does not grow with the steps.
//
// A forward pass fills `intermediates` unless that is null, and the later passes need them. Their
// layout is Quadrel's own. Past the end of a sequence of variable length the outputs are zero, and
// the state stays as it was. Of the options, only "partialsType" changes anything.
#pragma once

#include "quadrel/graph/Linear.hpp"
#include "quadrel/graph/Neural.hpp"

namespace quadrel {
namespace nn {

enum BasicLstmCellUnit : std::uint8_t {
  BASIC_LSTM_CELL_FORGET_GATE,
  BASIC_LSTM_CELL_INPUT_GATE,
  BASIC_LSTM_CELL_CANDIDATE,
  BASIC_LSTM_CELL_OUTPUT_GATE,
  BASIC_LSTM_CELL_NUM_UNITS,
};

enum BasicGruCellUnit : std::uint8_t {
  BASIC_GRU_CELL_RESET_GATE,
  BASIC_GRU_CELL_UPDATE_GATE,
  BASIC_GRU_CELL_CANDIDATE,
  BASIC_GRU_CELL_NUM_UNITS,
};

namespace rnn {

struct RnnParams {
  RnnParams(Type dataType, std::size_t batchSize, std::size_t maxTimeSteps, Tensor varTimeSteps,
            std::vector<std::size_t> layerSizes)
      : dataType(dataType), batchSize(batchSize), maxTimeSteps(maxTimeSteps),
        timeSteps(maxTimeSteps), varTimeSteps(std::move(varTimeSteps)),
        layerSizes(std::move(layerSizes)) {}
  RnnParams(Type dataType, std::size_t batchSize, std::size_t timeSteps,
            std::vector<std::size_t> layerSizes)
      : RnnParams(dataType, batchSize, timeSteps, Tensor(), std::move(layerSizes)) {}

  bool variableTimeSteps() const { return varTimeSteps.valid(); }
  bool batchVariableTimeSteps() const {
    return variableTimeSteps() && varTimeSteps.numElements() > 1;
  }

  Type dataType;
  std::size_t batchSize;
  std::size_t maxTimeSteps;
  std::size_t timeSteps;
  /// If it is valid: the length of all the sequences, or of each.
  Tensor varTimeSteps;
  /// Of the input and of the output.
  std::vector<std::size_t> layerSizes;
};

/// What the two kinds of layer have in common. The four after `rnn` only repeat its fields.
struct LayerParams {
  LayerParams(Type dataType, std::size_t batchSize, std::size_t maxTimeSteps,
              const Tensor &timeSteps, const std::vector<std::size_t> &layerSizes,
              NonLinearityType activation = NonLinearityType::TANH,
              NonLinearityType recurrentActivation = NonLinearityType::SIGMOID)
      : rnn(dataType, batchSize, maxTimeSteps, timeSteps, layerSizes), dataType(dataType),
        batchSize(batchSize), timeSteps(maxTimeSteps), layerSizes(layerSizes),
        activation(activation), recurrentActivation(recurrentActivation) {}
  LayerParams(Type dataType, std::size_t batchSize, std::size_t timeSteps,
              const std::vector<std::size_t> &layerSizes,
              NonLinearityType activation = NonLinearityType::TANH,
              NonLinearityType recurrentActivation = NonLinearityType::SIGMOID)
      : LayerParams(dataType, batchSize, timeSteps, Tensor(), layerSizes, activation,
                    recurrentActivation) {}

  RnnParams rnn;
  Type dataType;
  std::size_t batchSize;
  std::size_t timeSteps;
  std::vector<std::size_t> layerSizes;
  /// If false, the output and its gradient are those of the last step alone.
  bool outputFullSequence = true;
  /// The gradient of the input is worked out whenever a place for it is given.
  bool calcInputGradients = true;
  NonLinearityType activation;
  /// That of the gates.
  NonLinearityType recurrentActivation;
};

struct LayerWeights {
  Tensor inputWeights;
  Tensor outputWeights;
  Tensor biases;
};

} // namespace rnn

#define QUADREL_TAIL                                                                               \
  const DebugContext &debugContext = {}, const OptionFlags &options = {},                          \
                     linear::PlanningCache *cache = nullptr

// NOLINTBEGIN(bugprone-macro-parentheses)
/// The variables that both kinds of layer have.
#define QUADREL_CREATE(Params, Weights)                                                            \
  QUADREL_API Tensor createInput(Graph &graph, const Params &params, QUADREL_TAIL);                \
  QUADREL_API std::pair<Tensor, Tensor> createWeightsKernel(Graph &graph, const Params &params,    \
                                                            QUADREL_TAIL);                         \
  QUADREL_API Tensor createWeightsBiases(Graph &graph, const Params &params, QUADREL_TAIL);        \
  inline Weights createWeights(Graph &graph, const Params &params, QUADREL_TAIL) {                 \
    const auto kernel = createWeightsKernel(graph, params, debugContext, options, cache);          \
    return {kernel.first, kernel.second,                                                           \
            createWeightsBiases(graph, params, debugContext, options, cache)};                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace lstm {

inline std::vector<BasicLstmCellUnit> getDefaultBasicLstmCellOrder() {
  return {BASIC_LSTM_CELL_FORGET_GATE, BASIC_LSTM_CELL_INPUT_GATE, BASIC_LSTM_CELL_CANDIDATE,
          BASIC_LSTM_CELL_OUTPUT_GATE};
}

struct LstmParams : rnn::LayerParams {
  using LayerParams::LayerParams;

  /// False is refused.
  bool doInputWeightCalc = true;
  /// It always is.
  bool preserveFinalState = false;
  std::vector<BasicLstmCellUnit> cellOrder = getDefaultBasicLstmCellOrder();
};

using LstmWeights = rnn::LayerWeights;

struct LstmState {
  Tensor output;
  Tensor cellState;

  Tensor getAsTensor() const { return concat(output.expand({0}), cellState.expand({0})); }
};

QUADREL_CREATE(LstmParams, LstmWeights)
QUADREL_API Tensor createInitialOutput(Graph &graph, const LstmParams &params, QUADREL_TAIL);
inline Tensor createInitialCellState(Graph &graph, const LstmParams &params, QUADREL_TAIL) {
  return createInitialOutput(graph, params, debugContext, options, cache);
}
inline LstmState createInitialState(Graph &graph, const LstmParams &params, QUADREL_TAIL) {
  return {createInitialOutput(graph, params, {debugContext, "output"}, options, cache),
          createInitialCellState(graph, params, {debugContext, "cellState"}, options, cache)};
}
inline void zeroInitialState(Graph &graph, const LstmState &state, program::Sequence &program,
                             const DebugContext &debugContext = {}) {
  ops::zero(graph, state.getAsTensor(), program, debugContext);
}

/// The output, and the last cell state.
QUADREL_API std::pair<Tensor, Tensor> lstmFwd(Graph &graph, const LstmParams &params,
                                              const LstmState &initial, const Tensor &input,
                                              const LstmWeights &weights, Tensor *intermediates,
                                              program::Sequence &program, QUADREL_TAIL);

/// The gradient of the last state: of both its parts, of the cell state alone, or none.
class LastGradient {
public:
  LastGradient(std::nullptr_t) {}
  LastGradient(const LstmState *state) : state(state != nullptr ? *state : LstmState()) {}
  LastGradient(const Tensor *cell) : state{Tensor(), cell != nullptr ? *cell : Tensor()} {}

  LstmState state;
};

#define QUADREL_BACKWARD                                                                           \
  Graph &graph, const LstmParams &params, program::Sequence &program, const LstmState &initial,    \
      const Tensor &intermediates, const LstmWeights &weights, const Tensor &input,                \
      const Tensor &output, const Tensor &outputGrad, const LastGradient &lastGrad,                \
      Tensor *inputGrad

/// Returns the gradient of the initial state. `bwdIntermediates` are for lstmWU().
QUADREL_API LstmState lstmBwd(QUADREL_BACKWARD, Tensor *bwdIntermediates, QUADREL_TAIL);
/// The gradients of the weights.
QUADREL_API LstmWeights lstmWU(Graph &graph, const LstmParams &params, program::Sequence &program,
                               const LstmState &initial, const Tensor &intermediates,
                               const Tensor &bwdIntermediates, const LstmWeights &weights,
                               const Tensor &input, const Tensor &output, QUADREL_TAIL);
inline LstmState lstmBwdWithWU(QUADREL_BACKWARD, LstmWeights &weightsGrad, QUADREL_TAIL) {
  Tensor gates;
  LstmState gradient =
      lstmBwd(graph, params, program, initial, intermediates, weights, input, output, outputGrad,
              lastGrad, inputGrad, &gates, debugContext, options, cache);
  weightsGrad = lstmWU(graph, params, program, initial, intermediates, gates, weights, input,
                       output, debugContext, options, cache);
  return gradient;
}

#undef QUADREL_BACKWARD

} // namespace lstm

namespace gru {

inline std::vector<BasicGruCellUnit> getDefaultBasicGruCellOrder() {
  return {BASIC_GRU_CELL_RESET_GATE, BASIC_GRU_CELL_UPDATE_GATE, BASIC_GRU_CELL_CANDIDATE};
}

struct GruParams : rnn::LayerParams {
  using LayerParams::LayerParams;

  std::vector<BasicGruCellUnit> cellOrder = getDefaultBasicGruCellOrder();
  /// Whether the reset gate acts after the product with the state. The biases are then
  /// [units, 2, size out]: those of the input's product, and of the state's.
  bool resetAfter = false;
};

using GruWeights = rnn::LayerWeights;

QUADREL_CREATE(GruParams, GruWeights)
QUADREL_API Tensor createInitialState(Graph &graph, const GruParams &params, QUADREL_TAIL);

QUADREL_API Tensor gruFwd(Graph &graph, const GruParams &params, const Tensor &initial,
                          const Tensor &input, const GruWeights &weights, Tensor *intermediates,
                          program::Sequence &program, QUADREL_TAIL);

#define QUADREL_BACKWARD                                                                           \
  Graph &graph, const GruParams &params, program::Sequence &program, const Tensor &initial,        \
      const Tensor &intermediates, const GruWeights &weights, const Tensor &input,                 \
      const Tensor &output, const Tensor &outputGrad, Tensor *inputGrad

/// Returns the gradient of the initial state. `bwdIntermediates` are for gruWU().
QUADREL_API Tensor gruBwd(QUADREL_BACKWARD, Tensor *bwdIntermediates, QUADREL_TAIL);
/// The gradients of the weights.
QUADREL_API GruWeights gruWU(Graph &graph, const GruParams &params, program::Sequence &program,
                             const Tensor &initial, const Tensor &intermediates,
                             const Tensor &bwdIntermediates, const GruWeights &weights,
                             const Tensor &input, const Tensor &output, QUADREL_TAIL);
inline Tensor gruBwdWithWU(QUADREL_BACKWARD, GruWeights &weightsGrad, QUADREL_TAIL) {
  Tensor gates;
  Tensor gradient = gruBwd(graph, params, program, initial, intermediates, weights, input, output,
                           outputGrad, inputGrad, &gates, debugContext, options, cache);
  weightsGrad = gruWU(graph, params, program, initial, intermediates, gates, weights, input, output,
                      debugContext, options, cache);
  return gradient;
}

#undef QUADREL_BACKWARD

// These take the lengths of the sequences apart from the parameters.

inline GruParams withLengths(GruParams params, const Tensor &lengths) {
  params.rnn.varTimeSteps = lengths;
  return params;
}
inline Tensor gruFwd(Graph &graph, const GruParams &params, const Tensor &initial,
                     const Tensor &input, const Tensor &lengths, const GruWeights &weights,
                     Tensor *intermediates, program::Sequence &program, QUADREL_TAIL) {
  return gruFwd(graph, withLengths(params, lengths), initial, input, weights, intermediates,
                program, debugContext, options, cache);
}

#define QUADREL_BACKWARD_WITH_LENGTHS(function, Last)                                              \
  inline Tensor function(Graph &graph, const GruParams &params, program::Sequence &program,        \
                         const Tensor &initial, const Tensor &intermediates,                       \
                         const GruWeights &weights, const Tensor &input, const Tensor &lengths,    \
                         const Tensor &output, const Tensor &outputGrad, Tensor *inputGrad,        \
                         Last last, QUADREL_TAIL) {                                                \
    return function(graph, withLengths(params, lengths), program, initial, intermediates, weights, \
                    input, output, outputGrad, inputGrad, last, debugContext, options, cache);     \
  }
QUADREL_BACKWARD_WITH_LENGTHS(gruBwd, Tensor *)
QUADREL_BACKWARD_WITH_LENGTHS(gruBwdWithWU, GruWeights &)
#undef QUADREL_BACKWARD_WITH_LENGTHS

} // namespace gru

#undef QUADREL_CREATE
#undef QUADREL_TAIL

} // namespace nn
} // namespace quadrel
