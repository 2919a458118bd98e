// The backward passes, against the slopes of plain loops on the host.
#include "tests/unit/api/Bench.hpp"

#include <numeric>
#include <random>

namespace quadrel::test {
namespace {

using Doubles = std::vector<double>;

double dot(const Doubles &a, const Doubles &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Of `loss`, with respect to each of the values that it reads from `values`.
Doubles slopes(Doubles &values, const std::function<double()> &loss) {
  constexpr double step = 1e-5;
  Doubles result;
  for (double &value : values) {
    value += step;
    const double above = loss();
    value -= 2 * step;
    result.push_back((above - loss()) / (2 * step));
    value += step;
  }
  return result;
}

class Training : public Bench {
protected:
  /// Gives a tensor random eighths, and returns them.
  Doubles fill(const Tensor &tensor) {
    Doubles values(tensor.numElements());
    std::ranges::generate(values, [&] { return (static_cast<double>(random() % 17) - 8) / 8; });
    graph.setInitialValue(tensor, values);
    return values;
  }

  unsigned below(unsigned end) { return random() % end; }

  std::mt19937 random{22}; // NOLINT(bugprone-random-generator-seed)
};

// A convolution is linear in each operand, so <conv(x, w), g> = <x, dx> = <w, dw>.
TEST_F(Training, ConvolutionGradientsAreTheTransposesOfTheForwardPass) {
  for (int trial = 0; trial < 6; ++trial) {
    graph = Graph(device);
    steps = {};
    linear::ConvParams params(FLOAT, 2, {11, 9}, {3, 4}, 2, 3, 1 + (trial % 2));
    for (const int field : {0, 1}) {
      for (auto *transform : {&params.inputTransform, &params.kernelTransform}) {
        for (auto *list : {&transform->truncationLower, &transform->truncationUpper,
                           &transform->paddingLower, &transform->paddingUpper})
          (*list)[field] = below(3) / 2;
        transform->dilation[field] = 1 + (below(4) / 3);
        transform->flip[field] = below(2) == 1;
      }
      auto &out = params.outputTransform;
      out.stride[field] = 1 + below(3);
      out.truncationLower[field] = below(2);
      out.paddingUpper[field] = below(2);
    }
    const Tensor x = linear::createInput(graph, params);
    const Tensor w = linear::createWeights(graph, params);
    const Tensor g = linear::createConvOutput(graph, params);
    const std::array values{fill(g), fill(x), fill(w)};
    const std::array results{
        linear::convolution(graph, x, w, params, false, steps),
        linear::convolution(graph, g, w, getGradientParams(params), true, steps),
        linear::calculateWeightDeltas(graph, g, x, params, steps)};
    ASSERT_EQ(results[0].shape(), g.shape());
    ASSERT_EQ(results[1].shape(), x.shape());
    for (size_t i = 0; i < results.size(); ++i)
      graph.createHostRead(std::to_string(i), results[i]);
    run();
    const double forward = dot(read("0", results[0]), values[0]);
    EXPECT_NE(forward, 0);
    EXPECT_EQ(dot(read("1", results[1]), values[1]), forward) << trial;
    EXPECT_EQ(dot(read("2", results[2]), values[2]), forward) << trial;
  }
}

TEST_F(Training, ConvolutionUpdates) {
  const linear::ConvParams params(FLOAT, 1, {3}, {2}, 1, 1, 1);
  const Tensor x = tensor(FLOAT, {1, 1, 3}, Floats{1, 2, 3});
  const Tensor g = tensor(FLOAT, {1, 1, 2}, Floats{10, 100});
  const Tensor w = tensor(FLOAT, {1, 1, 1, 2}, Floats{1, 1});
  const Tensor bias = tensor(FLOAT, {1}, Floats{5});
  linear::convolutionWeightUpdate(graph, g, w, x, params, -0.5F, steps);
  linear::convolutionBiasUpdate(graph, g, bias, x[0][0][1], {}, steps);
  expect(w, {-104, -159});
  expect(bias, {225});
  verify();
}

TEST_F(Training, PoolingGradients) {
  using namespace nn::pooling;
  const Tensor x = tensor(FLOAT, {1, 1, 5}, Floats{1, 3, 3, 2, 0});
  const Tensor g = tensor(FLOAT, {1, 1, 3}, Floats{6, 60, 600});
  PoolParams params(nn::PoolingType::MAX, {5}, {3}, {2}, {1}, {1}, 1, 1, FLOAT);
  const Tensor y = pool(graph, params, x, steps);
  expect(poolInputGradient(graph, params, x, y, g, false, steps), {0, 66, 60, 600, 0});
  expect(poolInputGradient(graph, params, x, y, g, true, steps), {0, 36, 30, 600, 0});
  params.poolingType = nn::PoolingType::AVG;
  expect(poolInputGradient(graph, params, 1, g, steps), {3, 23, 20, 320, 300}, 1e-6);
  params.poolingType = nn::PoolingType::SUM;
  expect(poolInputGradient(graph, params, x, y, g, false, steps), {6, 66, 60, 660, 600});
  verify();
}

TEST_F(Training, NormGradients) {
  constexpr size_t channels = 4;
  constexpr size_t field = 3;
  const Tensor x = tensor(FLOAT, {2, channels, field});
  const Tensor g = graph.clone(x);
  const auto [gamma, beta] = nn::createNormParams(graph, x);
  std::array values{fill(x), fill(gamma), fill(beta)};
  const Doubles gradient = fill(g);
  const auto expectSlopes = [&](const std::array<Tensor, 3> &results, const auto &groupOf) {
    const auto loss = [&] {
      std::map<size_t, std::array<double, 3>> sums;
      for (size_t i = 0; i < gradient.size(); ++i)
        for (const int power : {0, 1, 2})
          sums[groupOf(i)][power] += std::pow(values[0][i], power);
      double total = 0;
      for (size_t i = 0; i < gradient.size(); ++i) {
        const auto [count, sum, squares] = sums[groupOf(i)];
        const double white = (values[0][i] - (sum / count)) /
                             std::sqrt((squares / count) - std::pow(sum / count, 2) + 0.125);
        const size_t channel = i / field % channels;
        total += gradient[i] * ((values[1][channel] * white) + values[2][channel]);
      }
      return total;
    };
    for (size_t i = 0; i < results.size(); ++i)
      expect(results[i], slopes(values[i], loss), 1e-5);
  };
  {
    const auto [mean, scale] = nn::bn::batchNormStatistics(graph, x, 0.125, steps, false);
    const auto own = nn::bn::batchNormParamGradients(graph, x, g, mean, scale, steps);
    expectSlopes(
        {nn::bn::batchNormGradients(graph, x, g, mean, scale, gamma, steps), own.first, own.second},
        [](size_t i) { return i / field % channels; });
  }
  const auto [mean, scale] = nn::gn::groupNormStatistics(graph, x, 0.125, steps, 2, false);
  const Tensor white = nn::gn::groupNormWhiten(graph, x, mean, scale, steps);
  const auto own = nn::gn::groupNormParamGradients(graph, white, g, steps);
  expectSlopes(
      {nn::gn::groupNormGradients(graph, white, g, scale, gamma, steps), own.first, own.second},
      [](size_t i) { return (i / field / channels * 2) + (i / field % 2); });
  const auto empty = nn::ln::layerNormStatistics(graph, x.slice(0, 0, 2), 0.125, steps, false);
  expect(concat(empty.first, empty.second), {0, 0, 1, 1});
  verify();
}

/// A layer of 4 steps, a batch of 2, 3 inputs and 2 outputs, whose second sequence may be short.
class Recurrent : public Training, public testing::WithParamInterface<bool> {
protected:
  static constexpr size_t length = 4;
  static constexpr size_t batch = 2;
  static constexpr size_t inputs = 3;
  static constexpr size_t size = 2;

  Tensor lengths() { return GetParam() ? tensor(UNSIGNED_INT, {2}, Ints{4, 2}) : Tensor(); }

  void fillAll(const Tensor &input, const nn::rnn::LayerWeights &weights) {
    x = fill(input);
    inputWeights = fill(weights.inputWeights);
    outputWeights = fill(weights.outputWeights);
    biases = fill(weights.biases);
  }

  /// One output of a unit's product with a row.
  static double times(const double *row, size_t count, const Doubles &weights, size_t place,
                      size_t out) {
    double sum = 0;
    for (size_t i = 0; i < count; ++i)
      sum += row[i] * weights[(((place * count) + i) * size) + out];
    return sum;
  }

  /// The outputs. `cell` updates the state of one sample from a row of the input.
  static Doubles unroll(Doubles &state, const Doubles &input,
                        const std::function<void(size_t, const double *)> &cell) {
    Doubles outputs(length * batch * size);
    for (size_t step = 0; step < length; ++step)
      for (size_t sample = 0; sample < (GetParam() && step >= 2 ? 1 : batch); ++sample) {
        cell(sample, &input[((step * batch) + sample) * inputs]);
        std::copy_n(&state[sample * size], size, &outputs[((step * batch) + sample) * size]);
      }
    return outputs;
  }

  void expectSlopes(const Tensor &ofInput, const nn::rnn::LayerWeights &ofWeights,
                    const std::function<double()> &loss) {
    expect(ofInput, slopes(x, loss), 1e-5);
    expect(ofWeights.inputWeights, slopes(inputWeights, loss), 1e-5);
    expect(ofWeights.outputWeights, slopes(outputWeights, loss), 1e-5);
    expect(ofWeights.biases, slopes(biases, loss), 1e-5);
  }

  Doubles x;
  Doubles inputWeights;
  Doubles outputWeights;
  Doubles biases;
};

TEST_P(Recurrent, Lstm) {
  using namespace nn;
  lstm::LstmParams params(FLOAT, batch, length, lengths(), {inputs, size});
  params.cellOrder = {BASIC_LSTM_CELL_INPUT_GATE, BASIC_LSTM_CELL_CANDIDATE,
                      BASIC_LSTM_CELL_FORGET_GATE, BASIC_LSTM_CELL_OUTPUT_GATE};
  const Tensor input = createInput(graph, params);
  const lstm::LstmWeights weights = createWeights(graph, params);
  const lstm::LstmState initial = createInitialState(graph, params);
  const Tensor g = tensor(FLOAT, {length, batch, size});
  const Tensor cellGrad = tensor(FLOAT, {batch, size});
  fillAll(input, weights);
  std::array first{fill(initial.output), fill(initial.cellState)};
  const std::array gradients{fill(g), fill(cellGrad)};
  const auto forward = [&] {
    auto [h, c] = first;
    const Doubles outputs = unroll(h, x, [&](size_t sample, const double *row) {
      const Doubles old(&h[sample * size], &h[sample * size] + size);
      for (size_t out = 0; out < size; ++out) {
        const auto unit = [&](size_t place) {
          return times(row, inputs, inputWeights, place, out) +
                 times(old.data(), size, outputWeights, place, out) + biases[(place * size) + out];
        };
        double &cell = c[(sample * size) + out];
        cell = (sigmoid(unit(2)) * cell) + (sigmoid(unit(0)) * std::tanh(unit(1)));
        h[(sample * size) + out] = sigmoid(unit(3)) * std::tanh(cell);
      }
    });
    return std::array{outputs, c};
  };
  const auto loss = [&] {
    return dot(forward()[0], gradients[0]) + dot(forward()[1], gradients[1]);
  };

  Tensor kept;
  Tensor inputGrad;
  lstm::LstmWeights weightsGrad;
  const auto [output, cell] = lstmFwd(graph, params, initial, input, weights, &kept, steps);
  const lstm::LstmState stateGrad =
      lstmBwdWithWU(graph, params, steps, initial, kept, weights, input, output, g, &cellGrad,
                    &inputGrad, weightsGrad);
  expect(output, forward()[0], 1e-5);
  expect(cell, forward()[1], 1e-5);
  expect(stateGrad.output, slopes(first[0], loss), 1e-5);
  expect(stateGrad.cellState, slopes(first[1], loss), 1e-5);
  expectSlopes(inputGrad, weightsGrad, loss);
  verify();
}

TEST_P(Recurrent, Gru) {
  using namespace nn;
  gru::GruParams params(FLOAT, batch, length, lengths(), {inputs, size});
  params.resetAfter = GetParam();
  params.outputFullSequence = !GetParam();
  const Tensor input = createInput(graph, params);
  const gru::GruWeights weights = createWeights(graph, params);
  const Tensor initial = createInitialState(graph, params);
  const Tensor g = tensor(FLOAT, GetParam() ? Sizes{batch, size} : Sizes{length, batch, size});
  fillAll(input, weights);
  Doubles first = fill(initial);
  const Doubles gradient = fill(g);
  const auto forward = [&] {
    Doubles h = first;
    const Doubles outputs = unroll(h, x, [&](size_t sample, const double *row) {
      const Doubles old(&h[sample * size], &h[sample * size] + size);
      const auto ofInput = [&](size_t unit, size_t out) {
        return times(row, inputs, inputWeights, unit, out) +
               biases[(unit * size * (GetParam() ? 2 : 1)) + out];
      };
      const auto ofState = [&](const Doubles &state, size_t unit, size_t out) {
        return times(state.data(), size, outputWeights, unit, out) +
               (GetParam() ? biases[(((2 * unit) + 1) * size) + out] : 0);
      };
      const auto gate = [&](size_t unit, size_t out) {
        return sigmoid(ofInput(unit, out) + ofState(old, unit, out));
      };
      const Doubles reset{gate(0, 0) * old[0], gate(0, 1) * old[1]};
      for (size_t out = 0; out < size; ++out) {
        const double recalled =
            GetParam() ? gate(0, out) * ofState(old, 2, out) : ofState(reset, 2, out);
        h[(sample * size) + out] =
            std::lerp(std::tanh(ofInput(2, out) + recalled), old[out], gate(1, out));
      }
    });
    return GetParam() ? h : outputs;
  };
  const auto loss = [&] { return dot(forward(), gradient); };

  Tensor kept;
  Tensor inputGrad;
  gru::GruWeights weightsGrad;
  const Tensor own = std::exchange(params.rnn.varTimeSteps, {});
  const Tensor output = gruFwd(graph, params, initial, input, own, weights, &kept, steps);
  const Tensor stateGrad = gruBwdWithWU(graph, params, steps, initial, kept, weights, input, own,
                                        output, g, &inputGrad, weightsGrad);
  expect(output, forward(), 1e-5);
  expect(stateGrad, slopes(first, loss), 1e-5);
  expectSlopes(inputGrad, weightsGrad, loss);
  verify();
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutOptions, Recurrent, testing::Bool());

} // namespace
} // namespace quadrel::test
