// Products of 8-bit codes, and products that take in a norm, a pool or another product.
#include "lib/ir/Math.hpp"
#include "lib/ir/lowerings/LowBit.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <cmath>

namespace quadrel::test {
namespace {

using enum DType;
using Build = std::function<ir::Value(CaseBuilder &)>;

/// Codes over the type's whole range, as i32, less a zero point.
ir::Value centredCodes(CaseBuilder &b, DType type, const Shape &shape, bool isWeight, int zero) {
  const auto [least, greatest] = *ir::integerRange(type);
  const Array codes = b.random.integers({type, shape}, least, greatest);
  return ir::convert(isWeight ? ir::constant(b.function(), codes) : b.inputOf(codes), I32) - zero;
}

Build integerMatmul(DType left, DType right, int64_t m, int64_t k, int64_t n) {
  return [=](CaseBuilder &b) {
    const ir::Value x = centredCodes(b, left, {m, k}, false, 7);
    return ir::matmul(x, centredCodes(b, right, {k, n}, true, right == U8 ? 130 : 0));
  };
}

/// With a scale for each channel, a bias and a quantiser.
ir::Value integerConvolution(CaseBuilder &b) {
  const ir::Value x = centredCodes(b, U8, {2, 13, 14, 48}, false, 100);
  const ir::Value w = centredCodes(b, I8, {64, 3, 3, 48}, true, 0);
  const ir::Value sums = ir::convolve(x, w, {2, {.size = 3, .padLow = 1, .padHigh = 1}});
  const ir::Value y = ir::convert(sums, F32) * b.weight({F32, {64}}, 1e-5) + b.weight({F32, {64}});
  return ir::convert(ir::clamp(ir::round(y / 0.013), -128, 127), I8);
}

Build floatMatmul(DType left, DType right, int64_t m, int64_t k, int64_t n) {
  return [=](CaseBuilder &b) {
    const ir::Value x = ir::decode(ir::encode(b.input({F32, {m, k}}) / 0.013, left), left);
    const ir::Value w = ir::decode(ir::encode(b.weight({F32, {k, n}}, 100), right), right);
    return ir::matmul(x * 0.013, w * b.weight({F32, {n}}, 1e-3));
  };
}

ir::Value dynamicallyQuantised(CaseBuilder &b) {
  const ir::Value x = b.input({F32, {301, 264}});
  const ir::Value least = ir::reduce(ir::Combine::Min, x, {0, 1});
  const ir::Value scale = (ir::reduce(ir::Combine::Max, x, {0, 1}) - least) / 255;
  const ir::Value zero = ir::convert(ir::round(-least / scale), U8);
  const ir::Value codes =
      ir::convert(ir::clamp(ir::round(x / scale) + ir::convert(zero, F32), 0, 255), U8);
  const ir::Value w = centredCodes(b, I8, {264, 40}, true, 0);
  const ir::Value sums = ir::matmul(ir::convert(codes, I32) - ir::convert(zero, I32), w);
  return ir::convert(sums, F32) * (scale * b.weight({F32, {40}}));
}

/// A product, a norm, and a perceptron that reads the norm's result twice.
ir::Value aroundNorm(CaseBuilder &b, ir::Value x, const ir::Norm &norm) {
  const TensorType row{x.dtype(), {x.shape().back()}};
  const ir::Value gain = b.weight(row) + 2;
  ir::Value y = ir::norm(x, -1, norm) * gain;
  y = norm.centred ? y + b.weight(row) : y;
  const ir::Value hidden = ir::unary(ir::Pointwise::Gelu, dense(b, y, 3 * row.shape[0]));
  return dense(b, hidden, row.shape[0]) + y;
}

Build foldedNorm(DType type, int64_t rows, int64_t width, bool centred) {
  return [=](CaseBuilder &b) {
    const ir::Value x = dense(b, b.input({type, {rows, 520}}), width) + 1;
    return aroundNorm(b, x, {.epsilon = 1e-5, .centred = centred});
  };
}

/// Each row is whole numbers near an offset of up to 1500, and some are constant. All are exact in
/// f16, so any error is that of the fold.
ir::Value foldedNormFarFromZero(CaseBuilder &b) {
  const auto integers = [&](const Shape &shape, int64_t most) {
    return ir::convert(b.inputOf(b.random.integers({I32, shape}, -most, most)), F16);
  };
  const ir::Value signs = ir::constant(b.function(), b.random.integers({I32, {64, 256}}, -1, 1));
  const ir::Value first = integers({70, 64}, 1);
  const ir::Value sums = ir::matmul(first * integers({70, 1}, 1), ir::convert(signs, F16));
  return aroundNorm(b, sums + integers({70, 1}, 1500), {.epsilon = 1e-12});
}

ir::Value convolved(CaseBuilder &b, ir::Value x, int64_t outputs, const ir::Window &along) {
  const Shape filter{outputs, along.size, along.size, x.shape().back()};
  const double scale = std::sqrt(static_cast<double>(outputs) / elementCount(filter));
  const ir::Value sums = ir::convolve(x, b.weight({x.dtype(), filter}, scale), {along, along});
  return sums + b.weight({x.dtype(), {outputs}});
}

/// The end of a residual block with a projection on its shortcut, and either of the two first.
Build projectedShortcut(int64_t images, int64_t size, bool projectsFirst) {
  return [=](CaseBuilder &b) {
    const ir::Value x = b.input({F16, {images, 13, 17, 136}});
    const ir::Value hidden = b.input({F16, {images, 7, 9, 64}});
    const auto shortcut = [&] { return convolved(b, x, 160, {.stride = 2}); };
    const auto branch = [&] {
      return convolved(b, hidden, 160, {.size = size, .padLow = size / 2, .padHigh = size / 2});
    };
    const ir::Value first = projectsFirst ? shortcut() : branch();
    return ir::unary(ir::Pointwise::Relu, first + (projectsFirst ? branch() : shortcut()));
  };
}

ir::Value sumOfMatmuls(CaseBuilder &b) {
  const ir::Value first = dense(b, b.input({BF16, {70, 1096}}), 131);
  return first + dense(b, b.input({BF16, {70, 200}}), 131);
}

ir::Value gated(CaseBuilder &b, ir::Value x, int64_t columns) {
  const ir::Value gate = dense(b, x, columns);
  const ir::Value open = gate * ir::unary(ir::Pointwise::Sigmoid, gate);
  return open * dense(b, x, columns);
}

Build gate(int64_t rows, int64_t depth, int64_t columns) {
  return [=](CaseBuilder &b) { return gated(b, b.input({F16, {rows, depth}}), columns); };
}

ir::Value gateAfterNorm(CaseBuilder &b) {
  const ir::Value x = dense(b, b.input({F16, {130, 520}}), 256);
  const ir::Value normal = ir::norm(x, -1, {.epsilon = 1e-5, .centred = false});
  return gated(b, normal * (b.weight({F16, {256}}) + 2), 672);
}

/// The image has its channels first, and is f32.
Build stem(DType type, const Shape &image, int64_t outputs, ir::Window along, ir::Window pooling) {
  return [=](CaseBuilder &b) {
    const ir::Value x = ir::transpose(ir::convert(b.input({F32, image}), type), {0, 2, 3, 1});
    return ir::pool(ir::Combine::Max, convolved(b, x, outputs, along) - 1, {pooling, pooling});
  };
}

/// Large enough for the products to overwrite their residuals, and for some to run backwards.
ir::Value largeResiduals(CaseBuilder &b) {
  ir::Value x = dense(b, b.input({F16, {33001, 16}}), 256);
  for (int block = 0; block < 2; ++block)
    x = x + dense(b, ir::unary(ir::Pointwise::Relu, dense(b, x, 16)), 256);
  return dense(b, x, 8);
}

} // namespace

std::vector<Layer> productLayers() {
  const auto exact = [](std::string name, Build build) {
    return Layer{.name = std::move(name), .build = std::move(build), .bound = 1e-12};
  };
  return {
      exact("Int8", integerMatmul(I8, I8, 70, 264, 88)),
      exact("Int8OfFewRows", integerMatmul(U8, I8, 3, 1040, 200)),
      exact("Int8Deep", integerMatmul(U8, U8, 100, 4100, 96)),
      exact("Int8Large", integerMatmul(I8, U8, 2500, 800, 640)),
      exact("Int8Convolution", integerConvolution),
      {"Int8Dynamic", dynamicallyQuantised},
      {.name = "Float8Deep", .build = floatMatmul(F8E4M3FN, F8E5M2, 100, 4100, 96), .bound = 3e-4},
      {.name = "Float8Large",
       .build = floatMatmul(F8E4M3FN, F8E4M3FN, 2500, 800, 640),
       .bound = 3e-4},
      {"FoldedNorm", foldedNorm(F16, 197, 352, true)},
      {"FoldedNormLarge", foldedNorm(F16, 2000, 256, true)},
      {"FoldedRmsNorm", foldedNorm(BF16, 130, 768, false)},
      {"FoldedNormFarFromZero", foldedNormFarFromZero},
      {"Shortcut", projectedShortcut(2, 1, false)},
      {"ShortcutFirst", projectedShortcut(3, 3, true)},
      {"ShortcutOfManyTiles", projectedShortcut(280, 3, false)},
      {"SumOfMatmuls", sumOfMatmuls},
      {"Gate", gate(197, 264, 352)},
      {"GateOfOddSizes", gate(70, 136, 301)},
      {"GateOfManyTiles", gate(2040, 392, 1504)},
      {"GateAfterNorm", gateAfterNorm},
      {.name = "Stem",
       .build = stem(F16, {2, 3, 45, 70}, 64, {7, 2, 1, 3, 3}, {3, 2, 1, 1, 1}),
       .bound = 3e-3},
      {.name = "StemOfManyTiles",
       .build = stem(F16, {9, 3, 150, 131}, 24, {3, 1, 1, 1, 0}, {3, 2, 1, 0, 1}),
       .bound = 3e-3},
      {.name = "StemOfOneChannel",
       .build = stem(BF16, {5, 1, 28, 28}, 104, {5, 1, 1, 2, 2}, {2, 2}),
       .bound = 1e-2},
      {"LargeResiduals", largeResiduals}};
}

} // namespace quadrel::test
