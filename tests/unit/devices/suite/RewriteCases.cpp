// Each pattern is spelled as an exporter spells it. Beside it are the look-alikes that must be left
// alone.

#include "lib/ir/Ops.hpp"
#include "lib/support/Elements.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <cmath>
#include <numbers>

namespace quadrel::test {
namespace {

using namespace ir;
using enum DType;
using enum Pointwise;

constexpr double lowest = std::numeric_limits<float>::lowest();

Value operator*(Value x, double factor) { return x * scalarLike(x, factor); }
Value operator+(Value x, double term) { return x + scalarLike(x, term); }
Value operator/(Value x, double divisor) { return x / scalarLike(x, divisor); }
Value power(Value x, double exponent) { return map(Pow, {x, scalarLike(x, exponent)}); }
Value mean(Value x, int64_t axis) { return reduce(Combine::Mean, x, {axis}); }

Value spelledNorm(Value x, int64_t axis, int64_t varianceAxis) {
  const Value centred = x - mean(x, axis);
  return centred / map(Sqrt, {mean(power(centred, 2), varianceAxis) + 1e-5});
}

Value spelledGelu(Value x, double divisor = std::numbers::sqrt2) {
  return x * (map(Erf, {x / divisor}) + 1) * 0.5;
}

Value spelledSoftmax(Value x, int64_t axis) {
  const Value powers = map(Exp, {x - reduce(Combine::Max, x, {axis})});
  return powers / reduce(Combine::Sum, powers, {axis});
}

Value affine(CaseBuilder &b, Value x) {
  const TensorType row{x.dtype(), {x.shape().back()}};
  const Value scaled = x * b.weight(row);
  return scaled + b.weight(row);
}

/// [B, S, H * D] -> [B, H, S, D].
Value splitHeads(Value x, int64_t heads) {
  const Shape &shape = x.shape();
  return transpose(reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

Value scoresOf(Value q, Value k) { return matmul(q, transpose(k, {0, 1, 3, 2})); }

/// True where a query sees a key: up to `ahead` places after its own.
Value seen(CaseBuilder &b, int64_t tokens, int64_t ahead) {
  const Value query = iota(b.function(), I64, {tokens, 1}, 0);
  return map(Le, {iota(b.function(), I64, {1, tokens}, 1), query + ahead});
}

Value additive(Value kept, Value like, double fill) {
  return select(kept, scalarLike(like, 0), scalarLike(like, fill));
}

void encoderLayers(CaseBuilder &b) {
  Value x = b.input({F32, {2, 19, 48}});
  const Value kept = convert(b.inputOf(b.random.integers({I64, {2, 19}}, 0, 1)), F32);
  const Value mask = (scalarLike(x, 1) - reshape(kept, {2, 1, 1, 19})) * lowest;
  for (int layer = 0; layer < 2; ++layer) {
    std::vector<Value> heads;
    while (heads.size() < 3)
      heads.push_back(splitHeads(linear(b, x, 48), 3));
    const Value weights = softmax((scoresOf(heads[0], heads[1]) / 4) + mask, -1);
    const Value mixed = reshape(transpose(matmul(weights, heads[2]), {0, 2, 1, 3}), x.shape());
    x = affine(b, spelledNorm(linear(b, mixed, 48) + x, 2, 2));
    x = affine(b, spelledNorm(linear(b, spelledGelu(linear(b, x, 96)), 48) + x, 2, 2));
  }
  b.output(x);
}

/// As PyTorch's scaled_dot_product_attention is exported, with shared heads.
void maskedAttention(CaseBuilder &b, int64_t ahead) {
  const auto repeated = [&] {
    return reshape(broadcast(b.input({F32, {2, 2, 1, 11, 16}}), {2, 2, 3, 11, 16}), {2, 6, 11, 16});
  };
  const Value q = b.input({F32, {2, 6, 11, 16}});
  const Value k = repeated();
  const Value weights =
      softmax(scoresOf(q * 0.5, k * 0.5) + additive(seen(b, 11, ahead), q, -INFINITY), -1);
  b.output(matmul(select(map(Ne, {weights, weights}), scalarLike(q, 0), weights), repeated()));
}

/// The first sequence has no key at all, so it attends to every key alike.
void selectedScores(CaseBuilder &b) {
  const Value q = b.input({F32, {2, 3, 5, 8}});
  const Value kept =
      b.inputOf(arrayOf({Bool, {2, 1, 1, 5}}, std::vector<int64_t>{0, 0, 0, 0, 0, 1, 1, 0, 1, 0}));
  const Value scores = select(kept, scoresOf(q, q) * 0.25, scalarLike(q, -1e9));
  b.output(matmul(softmax(scores, -1), b.input(q.type())));
}

void weightsAsOutput(CaseBuilder &b) {
  const Value q = b.input({F32, {2, 3, 5, 8}});
  const Value weights = softmax(scoresOf(q, q), -1);
  b.output(weights);
  b.output(matmul(weights, q));
}

void norms(CaseBuilder &b) {
  const Value x = b.input({F32, {3, 17, 17}});
  b.output(spelledNorm(x, 1, 1));
  b.output(x * map(Rsqrt, {mean(x * x, 2) + 1e-6}));
  b.output(spelledSoftmax(x, 0));
}

/// A model of halves that asks for f32 here gets its accuracy.
void widenedNorms(CaseBuilder &b) {
  const Value x = convert(b.input({F16, {3, 17}}), F32);
  b.output(spelledNorm(x, 1, 1));
  b.output(softmax(x, 1));
}

void gelus(CaseBuilder &b) {
  const Value x = b.input({F32, {5, 33}}, 4);
  const Value cubic = (x + (power(x, 3) * 0.044715)) * std::sqrt(2 / std::numbers::pi);
  b.output(spelledGelu(x));
  b.output(x * 0.5 * (map(Tanh, {cubic}) + 1));
  b.output(spelledGelu(x, 1.41));
}

Value batchNorm(CaseBuilder &b, Value x) {
  const TensorType channels{F32, {x.shape()[1], 1, 1}};
  const Value deviation = map(Sqrt, {map(Abs, {b.weight(channels)}) + 0.5});
  const Value standard = (x - b.weight(channels)) / deviation;
  const Value scaled = standard * b.weight(channels);
  return scaled + b.weight(channels);
}

Value convolution(CaseBuilder &b, Value x, int64_t size, int64_t padding) {
  const Value weights = b.weight({F32, {8, x.shape()[1], size, size}}, 0.3);
  const Window window{size, 1, 1, padding, padding};
  return moveAxis(convolve(moveAxis(x, 1, 3), moveAxis(weights, 1, 3), {window, window}), 3, 1);
}

void bottleneck(CaseBuilder &b) {
  const Value image = pad(b.input({F32, {2, 3, 9, 8}}), {0, 0, 1, 1}, {0, 0, 1, 1}, {F32});
  const Value x = map(Relu, {batchNorm(b, convolution(b, image, 3, 0))});
  const Value y = map(Relu, {batchNorm(b, convolution(b, x, 3, 1))});
  const Value shortcut = batchNorm(b, convolution(b, x, 1, 0));
  b.output(map(Relu, {batchNorm(b, convolution(b, y, 1, 0)) + shortcut}));
}

/// The width equals the number of channels, and the constants vary along the width.
void scaleByColumn(CaseBuilder &b) {
  b.output(affine(b, convolution(b, b.input({F32, {2, 3, 8, 8}}), 3, 1)));
}

/// The mask is a weight, too large for a back end that plans with no weights.
void storedMask(CaseBuilder &b) {
  constexpr int64_t tokens = 40;
  std::vector<double> mask(tokens * tokens);
  for (int64_t i = 0; i < tokens * tokens; ++i)
    mask[i] = i % tokens <= i / tokens ? 0 : lowest;
  const Value q = b.input({F32, {1, tokens, 2, 16}});
  b.output(
      attention(q, q, q, constant(b.function(), arrayOf({F32, {tokens, tokens}}, mask)), {0.25}));
}

void rotary(CaseBuilder &b) {
  const Value x = splitHeads(linear(b, b.input({F32, {2, 5, 9}}), 24), 3);
  const Value turned = concat({-sliceAxis(x, 3, 4, 4), sliceAxis(x, 3, 0, 4)}, 3);
  const Value straight = x * b.weight({F32, {5, 8}});
  b.output(straight + (turned * b.weight({F32, {5, 8}})));
}

/// Each pixel's channels become a square of pixels.
void pixelShuffle(CaseBuilder &b) {
  const Value x = reshape(convolution(b, b.input({F32, {2, 3, 5, 4}}), 1, 0), {2, 2, 2, 2, 5, 4});
  const Value image = reshape(transpose(x, {0, 1, 4, 2, 5, 3}), {2, 2, 10, 8});
  b.output(map(Relu, {image + b.weight({F32, {2, 1, 1}})}));
}

/// One token is read, after layers that flatten the batch and restore it.
void oneToken(CaseBuilder &b) {
  Value x = b.input({F32, {3, 7, 16}});
  for (int layer = 0; layer < 2; ++layer) {
    const Value rows = reshape(affine(b, norm(x, 2, {1e-5})), {21, 16});
    x = x + reshape(linear(b, map(Gelu, {linear(b, rows, 32)}), 16), x.shape());
  }
  b.output(sliceAxis(x, 1, 5, 1));
}

/// Adding and taking away 1.5 * 2^23 rounds an f32 to an integer.
void roundedProduct(CaseBuilder &b) {
  const Value x = convert(b.input({I8, {3, 5}}), F32) * 0.25;
  const Value weights = convert(b.weight({I8, {5, 4}}), F32);
  b.output(matmul(x, weights) + 0x1.8p23 + -0x1.8p23, {});
}

} // namespace

std::vector<NamedCase> rewriteCases() {
  const std::string layer = " contract attention+bias contract norm contract contract norm";
  const std::string convolutions = "convolve convolve convolve convolve";
  const auto masked = [](int64_t ahead) {
    return [ahead](CaseBuilder &b) { maskedAttention(b, ahead); };
  };
  return {
      {"SpelledEncoder", encoderLayers, F32, "map" + layer + layer},
      {"SpelledEncoder_as_f16", encoderLayers, F16, "map map" + layer + layer},
      {"SpelledEncoder_as_bf16", encoderLayers, BF16, "map map" + layer + layer},
      {"CausalMask", masked(0), F32, "attention+causal"},
      {"NearlyCausalMask", masked(1), F32, "attention+mask"},
      {"MaskOfNothing", masked(11), F32, "attention"},
      {"MaskOfWholeRows", masked(-2), F32, "attention+mask"},
      {"SelectedScores", selectedScores, F32, "attention+mask"},
      {"WeightsAsOutput", weightsAsOutput, F32, "contract softmax contract"},
      {"SpelledNorms", norms, F32, "norm norm softmax"},
      {"NormOfTwoAxes",
       [](CaseBuilder &b) { b.output(spelledNorm(b.input({F32, {3, 17, 17}}), 1, 2)); }, F32,
       "reduce map norm"},
      {"WidenedNorms", widenedNorms, F32, "norm softmax"},
      {"SpelledGelus", gelus},
      {"Bottleneck", bottleneck, F32, convolutions},
      {"Bottleneck_as_f16", bottleneck, F16, "map " + convolutions + " map"},
      {"StoredMask", storedMask, F32, "attention+causal"},
      {"Rotary", rotary, F32, "contract assemble"},
      {"PixelShuffle", pixelShuffle, F32, "convolve"},
      {"OneToken", oneToken, F32, "norm contract contract norm contract contract"},
      {"RoundedProduct", roundedProduct},
      {"ScaleByColumn", scaleByColumn, F32, "convolve"},
  };
}

} // namespace quadrel::test
