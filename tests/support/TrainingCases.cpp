#include "tests/support/TrainingCases.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/lowerings/Accumulate.hpp"
#include "lib/ir/lowerings/Noise.hpp"

#include <fmt/core.h>

namespace quadrel::test {
namespace {

using namespace ir;

constexpr int64_t words = 108;
constexpr int64_t tokens = 6;
constexpr int64_t width = 48;
constexpr int64_t side = 6;
constexpr int64_t channels = 24;

Value meanOf(Value x) { return reshape(reduce(Combine::Mean, flatten(x), {0}), {}); }
Value sumOfSquares(Value x) { return reshape(reduce(Combine::Sum, flatten(x * x), {0}), {}); }

std::vector<Shape> weightsOf(Architecture network, int64_t layers) {
  const bool isText = network == Architecture::Transformer;
  std::vector<Shape> shapes{isText ? Shape{words, width} : Shape{channels, 3, 3, 3}};
  for (int64_t layer = 0; layer < layers; ++layer) {
    shapes.push_back(isText ? Shape{3 * width, width} : Shape{channels, 3, 3, channels});
    shapes.push_back({isText ? width : channels});
  }
  return shapes;
}

Value transformerLoss(Value ids, Value key, std::span<const Value> weights) {
  Function &function = *ids.function;
  const int64_t batch = ids.shape()[0];
  Value x = take(weights[0], ids, 0);
  for (size_t i = 1; i < weights.size(); i += 2) {
    function.setSource(fmt::format("layer{}/attention", i / 2));
    const Value all = reshape(matmul(norm(x, -1, {1e-5}), transpose(weights[i], {1, 0})),
                              {batch, tokens, 3, 4, width / 4});
    const Value mixed = attention(pick(all, 2, 0), pick(all, 2, 1), pick(all, 2, 2), std::nullopt,
                                  {.scale = 0.25, .causal = true});
    function.setSource(fmt::format("layer{}/output", i / 2));
    const Value y = unary(Pointwise::Tanh, reshape(mixed, x.shape()) + weights[i + 1]);
    x = x + where(less(quickRandomUniform(key + static_cast<double>(i), y.shape()), 0.9), y, 0);
  }
  function.setSource("head");
  const Value shares = softmax(matmul(x, transpose(weights[0], {1, 0})), -1);
  const Value labels = unsqueeze((ids + 1) % words, 2);
  const Value counts = convert(less(labels, words - 20), DType::F32);
  return -meanOf(log(gather(shares, labels, 2)) * counts) / (meanOf(counts) + 0.01);
}

Value convolutionalLoss(Value images, std::span<const Value> weights) {
  const std::vector<Window> window(2, {.size = 3, .padLow = 1, .padHigh = 1});
  Value x = convolve(images, weights[0], window);
  for (size_t i = 1; i < weights.size(); i += 2) {
    images.function->setSource(fmt::format("layer{}", i / 2));
    Value y = convolve(x, weights[i], window);
    y = y - reduce(Combine::Mean, y, {0, 1, 2});
    y = y / sqrt(reduce(Combine::Mean, y * y, {0, 1, 2}) + 1e-3);
    x = x + unary(Pointwise::Tanh, y + weights[i + 1]);
  }
  return meanOf(x * x);
}

/// From a micro-batch, a key and the weights, to the loss and the gradients.
std::shared_ptr<Function> passOf(Architecture network, const TensorType &input,
                                 const std::vector<Shape> &shapes) {
  auto pass = std::make_shared<Function>();
  pass->setSource("first");
  const Value samples = pass->addParameter(input);
  const Value key = pass->addParameter({DType::U64, {}});
  std::vector<Value> weights;
  weights.reserve(shapes.size());
  for (const Shape &shape : shapes)
    weights.push_back(pass->addParameter({DType::F32, shape}));
  const Value loss = network == Architecture::Transformer ? transformerLoss(samples, key, weights)
                                                          : convolutionalLoss(samples, weights);
  pass->addOutput(loss);
  for (const Value gradient : pullBack({{loss, scalarLike(loss, 1)}}, weights))
    pass->addOutput(gradient);
  return pass;
}

} // namespace

Case trainingCase(Architecture network, uint64_t seed, int64_t samples, int64_t microBatches,
                  int64_t layers) {
  CaseBuilder b(seed);
  Function &function = b.function();
  TrainingStep training;
  const Value input =
      network == Architecture::Transformer
          ? b.inputOf(b.random.integers({DType::I32, {samples, tokens}}, 0, words - 1))
          : b.input({DType::F32, {samples, side, side, 3}});
  const Value key = b.inputOf(b.random.integers({DType::U64, {}}, 0, 1000));
  const std::vector<Shape> shapes = weightsOf(network, layers);
  std::vector<Value> weights;
  weights.reserve(shapes.size());
  for (const Shape &shape : shapes)
    weights.push_back(b.buffer({DType::F32, shape}, 0.2));

  const Shape part = spliced(input.shape(), 0, 1, {samples / microBatches});
  const std::shared_ptr<Function> pass = passOf(network, {input.dtype(), part}, shapes);
  std::vector<Value> results;
  if (microBatches > 1) {
    function.setSource(training.accumulation = "micro-batches");
    const Value keys = (iota(function, DType::U64, {microBatches}, 0) * 100) + key;
    results =
        sumOverRows(*pass, {reshape(input, spliced(part, 0, 0, {microBatches})), keys}, weights);
  } else {
    results = {input, key};
    results.insert(results.end(), weights.begin(), weights.end());
    results = inlined(function, *pass, results);
  }

  function.setSource("update/norm");
  b.output(results[0], {});
  std::map<int64_t, int64_t> updates;
  const auto update = [&](Value parameter, Value next) {
    updates[std::ssize(function.outputs())] =
        std::get<Parameter>(function.node(parameter.id).op).index;
    b.output(next, {});
  };
  Value squares = scalarLike(results[0], 1e-3);
  for (const Value gradient : std::span(results).subspan(1))
    squares = squares + sumOfSquares(gradient);
  for (size_t i = 0; i < weights.size(); ++i) {
    function.setSource(fmt::format("update/{}", i));
    training.optimiserState.push_back(std::ssize(function.parameters()));
    const Value momentum = b.buffer(weights[i].type(), 0.01);
    const Value next = (momentum * 0.9) + (results[i + 1] / sqrt(squares));
    update(momentum, next);
    update(weights[i],
           weights[i] - (next * sqrt(sumOfSquares(weights[i]) / sumOfSquares(next)) * 0.05));
  }
  Case built = b.built();
  std::ranges::fill(built.tolerances, Tolerance{2e-6, 1e-4});
  built.resident.clear();
  built.updates = updates;
  built.training = training;
  return built;
}

} // namespace quadrel::test
