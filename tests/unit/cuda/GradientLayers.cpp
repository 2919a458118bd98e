#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;
using enum DType;
using Build = std::function<Value(CaseBuilder &)>;

/// For a random cotangent of `y`. Each is scaled to the same norm, so that none hides another.
Value gradients(CaseBuilder &b, Value y, const std::vector<Value> &inputs) {
  std::vector<Value> all;
  for (const Value gradient : pullBack({{y, b.input(y.type(), 1)}}, inputs)) {
    const Value flat = widen(flatten(gradient));
    all.push_back(flat / sqrt(reduce(Combine::Sum, flat * flat, {0})));
  }
  return concat(all, 0);
}

Build product(DType type, int64_t m, int64_t k, int64_t n, bool isTransposed) {
  return [=](CaseBuilder &b) {
    const Value x = b.input({type, {m, k}}, 1);
    const Value w = b.input({type, isTransposed ? Shape{n, k} : Shape{k, n}}, 2 / std::sqrt(k));
    const Value bias = b.input({type, {n}}, 1);
    const Value y = matmul(x, isTransposed ? transpose(w, {1, 0}) : w) + bias;
    return gradients(b, unary(Pointwise::Gelu, y), {x, w, bias});
  };
}

Build convolution(DType type, const Shape &image, int64_t outputs, Window along,
                  int64_t groups = 1) {
  return [=](CaseBuilder &b) {
    Shape filter(image.size(), along.size);
    filter.front() = outputs;
    filter.back() = image.back() / groups;
    const Value x = b.input({type, image});
    const Value w = b.input({type, filter}, 0.1);
    const Value y = convolve(x, w, std::vector(image.size() - 2, along), groups);
    return gradients(b, y * y, {x, w});
  };
}

enum class Adjustment : std::uint8_t { None, Bias, Mask };

Build attention(DType type, const Shape &queries, const Shape &values, Attention options,
                Adjustment adjustment = Adjustment::None) {
  return [=](CaseBuilder &b) mutable {
    const Value q = b.input({type, queries});
    const Value k = b.input({type, {values[0], values[1], values[2], queries[3]}});
    const Value v = b.input({type, values});
    std::optional<Value> bias;
    std::optional<Value> mask;
    if (adjustment == Adjustment::Bias)
      bias = b.input({F32, {queries[0], 1, 1, values[1]}});
    // The first query sees no key.
    if (adjustment == Adjustment::Mask)
      mask = b.input({Bool, {queries[1], values[1]}}) &
             less(0, iota(b.function(), I32, {queries[1], 1}, 0));
    options.scale = 1 / std::sqrt(queries[3]);
    return gradients(b, ir::attention(q, k, v, bias, options, mask), {q, k, v});
  };
}

Build batchNorm(const Shape &image, double mean) {
  return [=](CaseBuilder &b) {
    const Value x = b.input({F32, image});
    const Value scale = b.input({F32, {image.back()}});
    const Value shift = b.input(scale.type());
    const Value far = x + mean;
    const Value factor = scale / sqrt(reduce(Combine::Variance, far, {0, 1, 2}) + 1e-5);
    const Value y = ((far - reduce(Combine::Mean, far, {0, 1, 2})) * factor) + shift;
    return gradients(b, unary(Pointwise::Tanh, y), {x, scale, shift});
  };
}

/// Convolutions with batch norms between them, whose sums the products take over on Hopper.
Build normedConvolutions(DType type, const Shape &image, int64_t inner, int64_t outer) {
  return [=](CaseBuilder &b) {
    std::vector<Value> inputs{b.input({type, image})};
    Value x = inputs[0];
    for (const auto &[channels, size] :
         {std::pair<int64_t, int64_t>(inner, 3), {outer, 1}, {8, 1}}) {
      const Window along{.size = size, .padLow = size / 2, .padHigh = size / 2};
      const Shape filter{channels, size, size, x.shape().back()};
      const double spread = 2 / std::sqrt(elementCount(filter) / channels);
      const Value y =
          widen(convolve(x, inputs.emplace_back(b.input({type, filter}, spread)), {along, along}));
      const Value factor = widen(inputs.emplace_back(b.input({type, {channels}}, 1))) /
                           sqrt(reduce(Combine::Variance, y, {0, 1, 2}) + 1e-5);
      const Value shift = widen(inputs.emplace_back(b.input({type, {channels}}, 1)));
      x = convert(
          unary(Pointwise::Tanh, ((y - reduce(Combine::Mean, y, {0, 1, 2})) * factor) + shift),
          type);
    }
    return gradients(b, x, inputs);
  };
}

/// A norm between products, whose gradient sums those of its scale, its shift and a bias.
Build normedProducts(DType type, int64_t rows, int64_t columns, int64_t hidden) {
  return [=](CaseBuilder &b) {
    std::vector<Value> inputs;
    const auto input = [&](const Shape &shape, double spread) {
      return inputs.emplace_back(b.input({type, shape}, spread));
    };
    const auto layer = [&](Value x, int64_t width) {
      const Value product = matmul(x, input({x.shape()[1], width}, 2 / std::sqrt(x.shape()[1])));
      return product + input({width}, 1);
    };
    const Value wide = unary(Pointwise::Gelu, layer(input({rows, 16}, 1), hidden));
    const Value scaled = norm(layer(wide, columns), -1, {1e-5, true}) * input({columns}, 1);
    return gradients(b, layer(scaled + input({columns}, 1), 16), inputs);
  };
}

Value pools(CaseBuilder &b) {
  const Value x = b.input({F16, {2, 13, 11, 24}});
  const Window strided{.size = 3, .stride = 2, .padLow = 1, .padHigh = 1};
  const Window dilated{.size = 2, .stride = 3, .dilation = 2, .padLow = 1};
  const Value y =
      concat({flatten(pool(Combine::Max, round(x) + (x - stopGradient(x)), {strided, dilated})),
              flatten(pool(Combine::Sum, x, {dilated, strided}))},
             0);
  return gradients(b, y, {x});
}

Build layerNorm(DType type, int64_t rows, int64_t columns, bool centred) {
  return [=](CaseBuilder &b) {
    const Value x = b.input({type, {rows, columns}});
    const Value scale = b.input({type, {columns}});
    const Value shift = b.input({type, {columns}});
    return gradients(b, (norm(x, -1, {1e-5, centred}) * scale) + shift + x, {x, scale, shift});
  };
}

Value loss(CaseBuilder &b) {
  const Value logits = b.input({F16, {9, 5003}}, 8);
  const Value wide = widen(logits);
  const Value picked = gather(wide, b.inputOf(b.random.integers({I64, {9, 1}}, -1, 5002)), 1);
  return gradients(b, reduce(Combine::LogSumExp, wide, {1}) - picked, {logits});
}

Value embedding(CaseBuilder &b) {
  const Value table = b.input({F32, {37, 136}});
  return gradients(b, take(table, b.inputOf(b.random.integers({I64, {333}}, -1, 37)), 0), {table});
}

Case descend(CaseBuilder &b, Value x, const std::vector<Value> &weights) {
  const Value loss = reduce(Combine::Sum, flatten(x * x), {0});
  const std::vector<Value> slopes = pullBack({{loss, filled(b.function(), F32, {1}, 1)}}, weights);
  for (size_t i = 0; i < weights.size(); ++i)
    b.update(weights[i], weights[i] - (slopes[i] * 0.25));
  return b.built();
}

} // namespace

Case trainingStep() {
  constexpr Window padded{.size = 3, .padLow = 1, .padHigh = 1};
  CaseBuilder b;
  Value x = b.input({F32, {2, 16, 16, 8}});
  std::vector<Value> weights;
  const auto weight = [&](const Shape &shape) {
    return weights.emplace_back(b.buffer({F32, shape}));
  };
  for (const Window along : {padded, Window()}) {
    x = convolve(x, weight({32, along.size, along.size, x.shape().back()}), {along, along});
    const Value factor = weight({32}) / sqrt(reduce(Combine::Variance, x, {0, 1, 2}) + 1e-5);
    x = (x - reduce(Combine::Mean, x, {0, 1, 2})) * factor;
    x = unary(Pointwise::Tanh, x + weight({32}));
  }
  return descend(b, x, weights);
}

Case attentionStep() {
  CaseBuilder b;
  Value x = b.input({F32, {288, 64}});
  std::vector<Value> weights;
  const auto weight = [&](const Shape &shape, double spread) {
    return weights.emplace_back(b.buffer({F32, shape}, spread));
  };
  x = norm(x + weight({64}, 1), -1, {1e-5, true});
  x = x * weight({64}, 1);
  std::vector<Value> heads;
  for (const bool isBiased : {true, false, true}) {
    const Value y = matmul(x, transpose(weight({64, 64}, 0.3), {1, 0}));
    heads.push_back(reshape(isBiased ? y + weight({64}, 1) : y, {9, 32, 2, 32}));
  }
  const Value mixed = ir::attention(heads[0], heads[1], heads[2], std::nullopt, {.scale = 0.2});
  return descend(b, reshape(mixed, x.shape()) + x, weights);
}

std::vector<Layer> gradientLayers() {
  constexpr Attention causal{.causal = true, .zeroMaskedRows = true};
  constexpr Window padded{.size = 3, .padLow = 1, .padHigh = 1};
  constexpr Window strided{.size = 3, .stride = 2, .padLow = 1};
  constexpr Window dilated{.size = 3, .dilation = 2, .padLow = 2, .padHigh = 3};
  constexpr Window stem{.size = 7, .stride = 2, .padLow = 3, .padHigh = 3};
  std::vector<Layer> all{
      {"ProductGradient", product(F16, 1000, 264, 328, false)},
      {"ProductGradientTransposed", product(BF16, 4099, 72, 136, true)},
      {"ProductGradientWide", product(F16, 256, 1536, 1536, true)},
      {"WeightGradient", convolution(F16, {5, 27, 23, 64}, 72, padded)},
      {"WeightGradientDeep", convolution(BF16, {2, 7, 7, 256}, 256, padded)},
      {"WeightGradientStrided", convolution(F16, {3, 29, 26, 100}, 64, strided)},
      {"WeightGradientDilated", convolution(F16, {2, 9, 11, 10, 16}, 24, dilated)},
      {"WeightGradientOfAStem", convolution(F16, {3, 61, 58, 3}, 64, stem)},
      {"WeightGradientPointwise", convolution(F16, {4, 28, 28, 64}, 128, {})},
      {"WeightGradientSubsampled", convolution(F16, {4, 27, 28, 64}, 128, {.stride = 2})},
      {"WeightGradientOfALine", convolution(F32, {3, 301, 12}, 20, strided)},
      {"WeightGradientGrouped", convolution(F16, {3, 15, 14, 12}, 18, padded, 3)},
      {"PoolGradients", pools},
      {"AttentionGradientCausal", attention(F16, {1, 150, 2, 24}, {1, 150, 1, 24}, causal)},
      {"AttentionGradientMasked",
       attention(F16, {2, 21, 1, 16}, {2, 70, 1, 72}, {.zeroMaskedRows = true}, Adjustment::Mask)},
      {"AttentionGradientFilled", attention(F16, {2, 70, 2, 32}, {2, 45, 2, 32},
                                            {.causal = true, .fill = -1e30}, Adjustment::Mask)},
      {"AttentionGradientBiased",
       attention(BF16, {2, 197, 3, 64}, {2, 197, 3, 64}, {}, Adjustment::Bias)},
      {"AttentionGradientLong", attention(BF16, {1, 512, 4, 64}, {1, 512, 4, 64}, causal)},
      {"AttentionGradientDeep", attention(F16, {1, 200, 4, 128}, {1, 333, 2, 128}, causal)},
      {"NormGradient", layerNorm(F16, 260, 136, true)},
      {"NormGradientOfLongRows", layerNorm(F32, 5, 40002, false)},
      {"BatchNormGradient", batchNorm({3, 29, 31, 12}, 20)},
      {"BatchNormGradientOfFewPixels", batchNorm({5, 7, 7, 200}, 0)},
      {"SummedConvolutions", normedConvolutions(F16, {3, 29, 31, 16}, 72, 200)},
      {"SummedConvolutionsInRounds", normedConvolutions(F16, {9, 61, 63, 8}, 32, 160)},
      {"SummedProducts", normedProducts(F16, 300, 136, 72)},
      {"SummedProductsInRounds", normedProducts(F16, 3001, 264, 1600)},
      {"SummedProductsOfLongRows", normedProducts(F16, 1100, 2056, 64)},
      {"LossGradient", loss},
      {"EmbeddingGradient", embedding},
  };
  for (Layer &layer : all)
    layer.isTraining = true;
  return all;
}

} // namespace quadrel::test
