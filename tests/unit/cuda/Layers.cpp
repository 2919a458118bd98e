#include "tests/unit/cuda/Layers.hpp"

#include "lib/ir/Ops.hpp"
#include "lib/support/Elements.hpp"
#include "tests/support/Attentions.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::test {
namespace {

using enum DType;
using Build = std::function<ir::Value(CaseBuilder &)>;

ir::Value apply(ir::Pointwise kind, ir::Value x) { return ir::map(kind, {x}); }

Build matmul(DType type, int64_t m, int64_t k, int64_t n, bool residual = false) {
  return [=](CaseBuilder &b) {
    const ir::Value y = dense(b, b.input({type, {m, k}}), n);
    return residual ? y + b.input({type, {m, n}}) : apply(ir::Pointwise::Gelu, y);
  };
}

/// Each row chooses one of eight matrices.
Build experts(int64_t rows, int64_t k, int64_t n) {
  return [=](CaseBuilder &b) {
    return ir::gatherMatmul(b.input({DType::F16, {rows, 1, k}}),
                            b.weight({DType::F16, {8, k, n}}, 1 / std::sqrt(k)),
                            b.inputOf(b.random.integers({DType::I64, {rows}}, 0, 7)));
  };
}

Build convolution(DType type, const Shape &image, int64_t outputs, ir::Window along,
                  int64_t groups = 1) {
  return [=](CaseBuilder &b) {
    Shape filter(image.size(), along.size);
    filter.front() = outputs;
    filter.back() = image.back() / groups;
    const double scale = std::sqrt(static_cast<double>(outputs) / elementCount(filter));
    const ir::Value y = ir::convolve(b.input({type, image}), b.weight({type, filter}, scale),
                                     std::vector(image.size() - 2, along), groups);
    return apply(ir::Pointwise::Relu, y + b.weight({type, {outputs}}) + b.input(y.type()));
  };
}

Build attention(DType type, const Shape &queries, int64_t keys, int64_t groups, bool causal,
                bool biased) {
  return [=](CaseBuilder &b) {
    const Shape memory{queries[0], keys, groups, queries[3]};
    const ir::Value q = b.input({type, queries});
    const ir::Value k = b.input({type, memory});
    const ir::Value v = b.input({type, memory});
    std::optional<ir::Value> bias;
    if (biased)
      bias = b.input({type, {queries[0], 1, 1, keys}});
    return ir::attention(q, k, v, bias, {.scale = 1 / std::sqrt(queries[3]), .causal = causal});
  };
}

Build overJunk(size_t which, DType type, const Shape &queries, int64_t keys) {
  return [=](CaseBuilder &b) { return attentionsOverJunk()[which].build(b, type, queries, keys); };
}

/// The queries turn by an angle for each position, as a decoder's do.
Build rotatedAttention(const Shape &queries, int64_t keys) {
  return [=](CaseBuilder &b) {
    const int64_t half = queries[3] / 2;
    const TensorType angles{F16, {queries[1], 1, queries[3]}};
    const TensorType memory{F16, {queries[0], keys, 2, queries[3]}};
    const ir::Value x = b.input({F16, queries});
    const ir::Value turned = ir::concat(
        {apply(ir::Pointwise::Neg, ir::sliceAxis(x, 3, half, half)), ir::sliceAxis(x, 3, 0, half)},
        3);
    const ir::Value cosines = b.weight(angles);
    const ir::Value q = (x * cosines) + (turned * b.weight(angles));
    const ir::Value k = b.input(memory);
    return ir::attention(q, k, b.input(memory), std::nullopt,
                         {.scale = 1 / std::sqrt(queries[3]), .causal = true});
  };
}

ir::Value rolled(ir::Value x, int64_t axis) {
  const int64_t rest = x.shape()[axis] - 3;
  return ir::concat({ir::sliceAxis(x, axis, 3, rest), ir::sliceAxis(x, axis, 0, 3)}, axis);
}

/// Mixes two neighbours along an axis, as a linear resize does.
ir::Value resized(CaseBuilder &b, ir::Value x, int64_t axis, int64_t extent) {
  Shape along(x.shape().size(), 1);
  along[axis] = extent;
  Shape shape = x.shape();
  shape[axis] = extent;
  const auto tap = [&] {
    const ir::Value places = b.inputOf(b.random.integers({I32, along}, 0, x.shape()[axis] - 1));
    return ir::gather(x, ir::broadcast(places, shape), axis) * b.weight({x.dtype(), along});
  };
  const ir::Value first = tap();
  return first + tap();
}

/// Of [images, pixels, channels], as a model with channels first has it: a scale for each channel
/// and an activation follow.
ir::Value groupNorm(CaseBuilder &b, ir::Value x, int64_t groups) {
  const ir::Value first = ir::transpose(x, {0, 2, 1});
  const Shape rows{x.shape()[0], groups, x.shape()[1] * x.shape()[2] / groups};
  const ir::Value normal = ir::norm(ir::reshape(first, rows), -1, {.epsilon = 1e-5});
  const ir::Value y = ir::reshape(normal, first.shape()) * b.weight({x.dtype(), {x.shape()[2], 1}});
  return ir::transpose(apply(ir::Pointwise::Sigmoid, y) * y, {0, 2, 1});
}

ir::Value normalised(CaseBuilder &b, ir::Value x) {
  const TensorType row{x.dtype(), {x.shape().back()}};
  return (ir::norm(x, -1, {.epsilon = 1e-5}) * b.weight(row)) + b.weight(row);
}

/// Two layers of an encoder, with the norm before each half or after it.
Build encoder(int64_t tokens, int64_t width, bool normFirst) {
  return [=](CaseBuilder &b) {
    ir::Value x = b.input({F16, {tokens, width}});
    const auto residual = [&](const std::function<ir::Value(ir::Value)> &half) {
      x = normFirst ? x + half(normalised(b, x)) : normalised(b, x + half(x));
    };
    for (int layer = 0; layer < 2; ++layer) {
      residual([&](ir::Value y) {
        const auto heads = [&] {
          return ir::reshape(dense(b, y, width), {1, tokens, width / 64, 64});
        };
        const ir::Value q = heads();
        const ir::Value k = heads();
        const ir::Value mixed = ir::attention(q, k, heads(), std::nullopt, {.scale = 0.125});
        return dense(b, ir::reshape(mixed, y.shape()), width);
      });
      residual([&](ir::Value y) {
        return dense(b, apply(ir::Pointwise::Gelu, dense(b, y, 2 * width)), width);
      });
    }
    return x;
  };
}

} // namespace

ir::Value dense(CaseBuilder &builder, ir::Value x, int64_t columns) {
  const int64_t depth = x.shape().back();
  const ir::Value weights = builder.weight({x.dtype(), {depth, columns}}, 1 / std::sqrt(depth));
  return ir::matmul(x, weights) + builder.weight({x.dtype(), {columns}});
}

namespace {

std::vector<Layer> attentionLayers() {
  constexpr ir::Attention causal{.causal = true, .zeroMaskedRows = true};
  return {
      {"Attention", attention(F16, {1, 197, 3, 64}, 197, 3, false, false)},
      {"AttentionMasked", attention(F16, {2, 77, 4, 32}, 131, 2, false, true)},
      {"AttentionCausal", attention(BF16, {1, 150, 2, 72}, 300, 1, true, false)},
      {"AttentionOfManyHeads", attention(F16, {9, 130, 8, 64}, 130, 8, false, false)},
      {"AttentionOfManyCausalHeads", attention(F16, {9, 130, 8, 32}, 130, 8, true, true)},
      {"AttentionOfManyKeys", attention(F16, {1, 300, 2, 64}, 700, 2, false, false)},
      {"AttentionOfOneQuery", attention(F16, {2, 1, 4, 64}, 70, 2, false, true)},
      {"AttentionOverALongPast", attention(F16, {2, 1, 8, 64}, 2101, 2, true, true)},
      {"AttentionOverALongPastF32", attention(F32, {1, 2, 4, 40}, 1100, 2, true, true)},
      {"AttentionOfOneQueryForManyHeads", attention(F16, {17, 1, 24, 64}, 300, 8, false, false)},
      {"AttentionOfOneCausalHead", attention(F16, {1, 600, 1, 128}, 600, 1, true, false)},
      {"AttentionOfDeepHeads", attention(F16, {3, 400, 12, 128}, 530, 4, true, false)},
      {"AttentionF32", attention(F32, {1, 50, 2, 40}, 83, 1, true, true)},
      {"AttentionF32OfManyHeads", attention(F32, {9, 130, 8, 64}, 130, 8, false, false)},
      {"AttentionF32OfDeepHeads", attention(F32, {3, 200, 12, 128}, 230, 4, true, false)},
      {"AttentionF32OfHugeValues",
       [](CaseBuilder &b) {
         const TensorType heads{F32, {1, 37, 2, 20}};
         const ir::Value q = b.input(heads, 1e-36);
         const ir::Value k = b.input(heads, 1e36);
         return ir::attention(q, k, b.input(heads, 1e35), std::nullopt, {});
       }},
      {"AttentionF32OverGuardedJunk", overJunk(2, F32, {1, 40, 2, 32}, 70)},
      {"AttentionOfALongPrompt", attention(F16, {1, 1100, 24, 128}, 1100, 4, true, false)},
      {"AttentionOfManyLongPrompts", attention(BF16, {25, 256, 8, 64}, 520, 8, true, false)},
      {"AttentionOfRotatedQueries", rotatedAttention({1, 300, 48, 72}, 2100)},
      {"AttentionOverHiddenJunk", overJunk(0, F16, {9, 130, 8, 64}, 132)},
      {"AttentionOverFilledJunk", overJunk(1, BF16, {2, 150, 4, 32}, 301)},
      {"AttentionOverGuardedJunk", overJunk(2, F16, {9, 130, 8, 64}, 330)},
      {"AttentionOverALongGuardedPast", overJunk(2, F16, {1, 3, 2, 64}, 2101)},
      {"AttentionOverACache", CachedAttention{F16, {1, 8, 64}, 2048, 2, {1, 700, 2048}}},
      {"AttentionOverACacheF32", CachedAttention{F32, {2, 4, 40}, 1100, 2, {65}, causal, true}},
      {"AttentionOverAMaskedCache",
       CachedAttention{BF16, {3, 2, 64}, 2101, 1, {1030}, causal, true, true}},
      {"AttentionOfAPromptOverACache",
       CachedAttention{F16, {130, 24, 64}, 512, 4, {100, 256, 385}, causal}},
      {"AttentionOfManyQueriesOverACache",
       CachedAttention{F16, {70, 2, 32}, 256, 2, {3, 129}, {}, true}},
  };
}

std::vector<Layer> forwardLayers() {
  constexpr ir::Window padded{.size = 3, .padLow = 1, .padHigh = 1};
  constexpr ir::Window strided{.size = 3, .stride = 2, .padLow = 1};
  constexpr ir::Window dilated{.size = 3, .dilation = 2, .padLow = 2, .padHigh = 3};
  constexpr ir::Window stem{.size = 7, .stride = 2, .padLow = 3, .padHigh = 3};
  std::vector<Layer> all{
      {"Matmul", matmul(F16, 197, 1096, 200, true)},
      {"MatmulOfOddSizes", matmul(F16, 70, 301, 131)},
      {"MatmulOfManyTiles", matmul(F16, 9001, 136, 1000)},
      {"MatmulLarge", matmul(F16, 1024, 520, 768, true)},
      {"MatmulBf16", matmul(BF16, 100, 520, 96)},
      {"MatmulF32", matmul(F32, 100, 300, 96, true)},
      {"MatmulF32OfOddSizes", matmul(F32, 70, 301, 131)},
      {"MatmulF32OfManyTiles", matmul(F32, 9001, 72, 400)},
      {"MatmulF32Large", matmul(F32, 1024, 520, 768, true)},
      {"BatchOfMatmulsF32",
       [](CaseBuilder &b) {
         const ir::Value x = b.input({F32, {5, 70, 200}}, 0.2);
         return ir::matmul(x, b.input({F32, {5, 200, 90}}));
       }},
      {"MatmulTf32", matmul(F32, 100, 300, 96, true), compiler::Precision::TF32},
      {"MatrixVector", matmul(F16, 1, 2048, 1000)},
      {"ExpertsForFewRows", experts(2, 2048, 300)},
      {"ExpertsForManyRows", experts(300, 264, 200)},
      {"BatchOfMatmuls",
       [](CaseBuilder &b) {
         const ir::Value x = b.input({F16, {5, 70, 200}}, 0.2);
         return ir::matmul(x, b.input({F16, {5, 200, 90}}));
       }},
      {"Convolution", convolution(F16, {2, 14, 13, 96}, 72, padded)},
      {"ConvolutionOfManyTiles", convolution(F16, {12, 56, 55, 16}, 72, padded)},
      {"ConvolutionLarge", convolution(F16, {4, 32, 32, 64}, 128, padded)},
      {"ConvolutionOfThreeStridedAxes", convolution(F16, {2, 7, 10, 13, 64}, 64, strided)},
      {"ConvolutionStrided", convolution(F16, {3, 17, 20, 64}, 64, strided)},
      {"ConvolutionDilated", convolution(BF16, {1, 12, 15, 40}, 48, dilated)},
      {"ConvolutionOfOnePixel", convolution(F16, {2, 15, 15, 128}, 64, {.stride = 2})},
      {"ConvolutionOfFewChannels", convolution(F16, {2, 45, 50, 3}, 32, stem)},
      {"ConvolutionOfPatches", convolution(F16, {2, 64, 48, 3}, 96, {.size = 16, .stride = 16})},
      {"ConvolutionGrouped", convolution(F16, {2, 14, 14, 64}, 96, padded, 4)},
      {"ConvolutionDepthwise", convolution(F16, {2, 19, 21, 48}, 48, padded, 48)},
      {"ConvolutionDepthwiseWide", convolution(F16, {2, 45, 50, 20}, 40, stem, 20)},
      {"ConvolutionDepthwiseDilated", convolution(F32, {3, 22, 23, 33}, 33, dilated, 33)},
      {"Transpose",
       [](CaseBuilder &b) {
         return ir::transpose(b.input({F16, {3, 202, 45}}), {0, 2, 1}) +
                b.input({F16, {3, 45, 202}});
       }},
      {"LargeTranspose",
       [](CaseBuilder &b) { return ir::transpose(b.input({F32, {2, 50, 62, 70}}), {0, 3, 1, 2}); }},
      {"ConvolutionOfOneAxis", convolution(F16, {2, 301, 40}, 64, strided)},
      {"ConvolutionOfThreeAxes", convolution(F16, {1, 5, 9, 10, 16}, 32, padded)},
      {"ConvolutionF32", convolution(F32, {2, 14, 13, 32}, 40, padded)},
      {"ConvolutionF32OfManyTiles", convolution(F32, {12, 56, 55, 16}, 72, strided)},
      {"ConvolutionF32OfFewChannels", convolution(F32, {2, 45, 50, 3}, 32, stem)},
      {"ConvolutionTf32", convolution(F32, {2, 14, 13, 32}, 40, padded), compiler::Precision::TF32},
      {"GatherOfManyElements",
       [](CaseBuilder &b) {
         const ir::Value x = b.input({F32, {4301, 127}});
         return ir::gather(x, ir::sortIndices(x, 1, true), 1);
       }},
      {"RolledWindows",
       [](CaseBuilder &b) {
         const ir::Value x = rolled(rolled(b.input({F16, {2, 14, 14, 24}}), 1), 2);
         const ir::Value windows =
             ir::transpose(ir::reshape(x, {2, 2, 7, 2, 7, 24}), {0, 1, 3, 2, 4, 5});
         return dense(b, ir::reshape(windows, {392, 24}), 40);
       }},
      {"ResizeAndConcat",
       [](CaseBuilder &b) {
         const ir::Value x = resized(b, resized(b, b.input({F16, {2, 7, 9, 20}}), 1, 15), 2, 17);
         return ir::concat({b.input({F16, {2, 15, 17, 12}}), x}, 3);
       }},
      {"EmbeddingAndNorm",
       [](CaseBuilder &b) {
         const ir::Value table = b.input({F16, {50, 264}});
         const ir::Value tokens = b.inputOf(b.random.integers({I64, {70, 1}}, 0, 49));
         return normalised(b, ir::gather(table, ir::broadcast(tokens, {70, 264}), 0) +
                                  b.weight({F16, {70, 264}}));
       }},
      {"GroupNorms",
       [](CaseBuilder &b) {
         const ir::Value x = groupNorm(b, b.input({F16, {2, 1101, 120}}), 12);
         return groupNorm(b, ir::pool(ir::Combine::Max, x, {{.size = 2, .padLow = 1}}), 1) + x;
       }},
      {"InstanceNormFarFromZero",
       [](CaseBuilder &b) {
         const ir::Value x = b.input({F32, {3, 2703, 35}});
         const ir::Value y = groupNorm(b, x + ir::scalarLike(x, 20), 35);
         return ir::sliceAxis(ir::sliceAxis(y, 1, 5, 1300, 2), 2, 3, 30);
       }},
      {"NormAcrossColumns",
       [](CaseBuilder &b) {
         return ir::norm(b.input({F16, {2, 1001, 530}}), 1, {.epsilon = 1e-5});
       }},
      {"Norm", [](CaseBuilder &b) { return normalised(b, b.input({F16, {130, 776}})); }},
      {"Softmax", [](CaseBuilder &b) { return ir::softmax(b.input({F32, {9, 50257}}), -1); }},
      {"Encoder", encoder(100, 256, false)},
      {"EncoderWithNormsFirst", encoder(100, 256, true)},
  };
  std::ranges::move(attentionLayers(), std::back_inserter(all));
  return all;
}

} // namespace

const std::vector<Layer> &layers() {
  static const std::vector<Layer> all = [] {
    std::vector<Layer> both = forwardLayers();
    std::ranges::move(gradientLayers(), std::back_inserter(both));
    std::ranges::move(productLayers(), std::back_inserter(both));
    return both;
  }();
  return all;
}

const Layer &layerNamed(std::string_view name) {
  return layers().at(std::ranges::find(layers(), name, &Layer::name) - layers().begin());
}

std::vector<std::string> layerNames() {
  std::vector<std::string> names;
  for (const Layer &layer : layers())
    names.push_back(layer.name);
  return names;
}

double boundOf(const Layer &layer, const Case &test) {
  const DType type = test.inputs[0].type();
  const bool isExact = type == F32 && layer.precision == compiler::Precision::Model;
  return layer.bound.value_or(isExact ? 1e-5 : type == BF16 ? 1e-2 : 3e-3);
}

double relativeError(const Array &result, const Array &reference) {
  const std::vector<double> found = elementsOf<double>(result);
  const std::vector<double> expected = elementsOf<double>(reference);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += (found[i] - expected[i]) * (found[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  return std::sqrt(error / size);
}

Case caseOf(const Layer &layer) {
  CaseBuilder builder;
  builder.output(layer.build(builder), {});
  return builder.built();
}

} // namespace quadrel::test
