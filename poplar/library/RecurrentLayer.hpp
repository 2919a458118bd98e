// The passes of a recurrent layer, for any cell. With T steps, a batch of B, U units and a size of
// H:
//
//   forward    The products with the input are taken for all steps at once. A loop then applies the
//              cell, and keeps the state from before each step: [T, states, B, H].
//   backward   A loop from the last step applies the cell again to each of those, and pulls the
//              gradients back through it. It keeps those of the input's products: [T, U, B, H].
//   update     Those, with the kept states, give the weights' gradients for all steps at once.
#pragma once

#include "poplar/library/Call.hpp"
#include "quadrel/graph/Recurrent.hpp"

namespace quadrel::nn::rnn {

using ir::Value;
using Values = std::vector<Value>;

/// The weights that a cell applies to its state, with the units in their default order.
struct StateWeights {
  /// [U, H, H].
  Value matrices;
  /// [U, 1, H], or zeros for a cell that has none.
  Value biases;
};

struct Cell {
  /// The place of each unit, in their default order, in the weights.
  std::vector<size_t> places;
  size_t states = 1;
  bool hasStateBiases = false;
  /// From the input's products with their biases, [U, N, H] in floats, and states of [N, H], to the
  /// next states in floats. The first state is the output.
  std::function<Values(Value products, const Values &states, const StateWeights &weights)> step;
  /// The gradients of the state's weights, given also the first state and the products' gradient.
  std::function<StateWeights(Value products, Value output, const StateWeights &weights,
                             Value gradient)>
      gradients;
};

class Layer {
public:
  Layer(const LayerParams &params, Cell cell);

  // Variables.
  Tensor createInput(Graph &graph, const DebugContext &debugContext) const;
  Tensor createState(Graph &graph, const DebugContext &debugContext) const;
  std::pair<Tensor, Tensor> createKernel(Graph &graph, const DebugContext &debugContext) const;
  Tensor createBiases(Graph &graph, const DebugContext &debugContext) const;

  /// Returns the output, and then the last of each other state.
  std::vector<Tensor> forward(detail::Call &call, const std::vector<Tensor> &initial,
                              const Tensor &input, const LayerWeights &weights,
                              Tensor *intermediates) const;
  /// Returns the gradients of the initial states. One of `lastGradients` that is not valid is zero.
  std::vector<Tensor> backward(detail::Call &call, const Tensor &intermediates,
                               const LayerWeights &weights, const Tensor &input,
                               const Tensor &outputGradient,
                               const std::vector<Tensor> &lastGradients, Tensor *inputGradient,
                               Tensor *kept) const;
  LayerWeights update(detail::Call &call, const Tensor &intermediates, const Tensor &kept,
                      const LayerWeights &weights, const Tensor &input) const;

private:
  /// A layer's weights as values.
  struct Weights {
    Value input;
    Value biases;
    StateWeights state;
  };

  std::vector<size_t> biasShape() const;
  Value read(detail::Call &call, const Tensor &tensor, const std::vector<size_t> &shape,
             std::string_view what) const;
  Weights read(detail::Call &call, const LayerWeights &weights) const;
  /// [B, 1], in I32.
  Value lengthsOf(detail::Call &call) const;
  Value narrow(Value x) const;
  /// Of the cell, with a state that stays as it is where a sequence has ended.
  Values step(Value isActive, Value products, const Values &states,
              const StateWeights &weights) const;

  const LayerParams &params_;
  Cell cell_;
  size_t steps_;
  size_t batch_;
  size_t inputs_ = 0;
  size_t size_ = 0;
  size_t units_;
};

} // namespace quadrel::nn::rnn
