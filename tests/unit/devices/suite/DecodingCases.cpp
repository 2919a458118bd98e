#include "lib/ir/Math.hpp"
#include "lib/ir/lowerings/Packed.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <fmt/core.h>

#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;

/// A matrix of `columns` for x, whose scales and zeros have the shape `varying`.
Value packedLinear(CaseBuilder &b, Value x, int64_t columns, int64_t bits, int64_t block,
                   const std::optional<Shape> &varying = {}) {
  const int64_t depth = x.shape().back();
  const Shape blocks = varying.value_or(Shape{columns, depth / block});
  const auto bytes = [&](const Shape &shape, int64_t most) {
    return constant(b.function(), b.random.integers({DType::U8, shape}, 0, most));
  };
  const Value codes = bytes({columns, depth / block, block * bits / 8}, 255);
  const Value scales = b.weight({x.dtype(), blocks}, 4 / std::sqrt(depth) / (1 << bits));
  return packedMatmul(x, {bits, codes, scales, bytes(blocks, (1 << bits) - 1)});
}

void packedProducts(CaseBuilder &b, DType type, int64_t bits) {
  const Value row = b.input({type, {1, 1, 832}});
  b.output(packedLinear(b, row, 37, bits, 64) + b.weight({type, {37}}));
  b.output(packedLinear(b, b.input({type, {3, 96}}), 50, bits, 32, Shape{50, 1}));
  b.output(packedLinear(b, b.input({type, {2, 20, 48}}), 9, bits, 4, Shape{}));
  b.output(packedLinear(b, moveAxis(b.input({type, {256, 11}}), 0, 1), 16, bits, 128));
}

/// A norm, then a gated layer and a plain one, of rows that are `width` long.
void gatedLayer(CaseBuilder &b, DType type, int64_t rows, int64_t width, int64_t bits) {
  const Value x = b.input({type, {rows, 1, width}});
  const Value normal = (norm(x, -1, {1e-5, rows > 1}) * b.weight({type, {width}})) +
                       (rows > 2 ? x : b.weight({type, {width}}));
  const auto layer = [&](Value from, int64_t columns) {
    if (bits != 0)
      return packedLinear(b, from, columns, bits, 32);
    return matmul(from, moveAxis(b.weight({type, {columns, from.shape().back()}}, 0.05), 0, 1));
  };
  const Value gate = layer(normal, 77);
  b.output(gate * unary(Pointwise::Sigmoid, gate) * (layer(normal, 77) + b.weight({type, {77}})));
  const Value halves = b.input({type, {rows, 1, 2 * width}}, 1);
  const Value gated = sliceAxis(halves, 2, 0, width) * sliceAxis(halves, 2, width, width);
  b.output(layer(gated, 100) + b.input({type, {rows, 1, 100}}));
}

/// Matrices of so many rows that a block takes several tiles, and of rows that outlast its ring.
void largeMatrices(CaseBuilder &b, DType type) {
  const auto layer = [&](int64_t rows, int64_t depth, int64_t columns) {
    const Value weights = b.weight({type, {columns, depth}}, 1.5 / std::sqrt(depth));
    b.output(matmul(b.input({type, {rows, depth}}), moveAxis(weights, 0, 1)));
  };
  layer(1, 48, 4501);
  layer(2, 4112, 21);
  layer(8, 9000, 17);
  b.output(packedLinear(b, b.input({type, {2, 64}}), 4300, 4, 16));
  b.output(packedLinear(b, b.input({type, {1, 64}}), 9000, 4, 32));
}

} // namespace

std::vector<NamedCase> decodingCases() {
  std::vector<NamedCase> cases;
  for (const auto &[type, bits] : {std::pair(DType::F16, 4),
                                   {DType::BF16, 4},
                                   {DType::F32, 4},
                                   {DType::F16, 8},
                                   {DType::F32, 2}})
    cases.push_back({fmt::format("Packed{}_{}", bits, toString(type)),
                     [=](CaseBuilder &b) { packedProducts(b, type, bits); }});
  cases.push_back(
      {"Packed4_as_f16", [](CaseBuilder &b) { packedProducts(b, DType::F32, 4); }, DType::F16});
  for (const auto &[type, rows, width, bits] : {std::tuple(DType::F16, 1, 576, 0),
                                                {DType::BF16, 2, 2064, 0},
                                                {DType::F32, 3, 264, 0},
                                                {DType::F16, 8, 320, 4},
                                                {DType::F16, 1, 2304, 4},
                                                {DType::F16, 1, 4352, 8},
                                                {DType::BF16, 1, 320, 4},
                                                {DType::BF16, 1, 576, 8}})
    cases.push_back({fmt::format("Gated{}x{}_{}_{}", rows, width, bits, toString(type)),
                     [=](CaseBuilder &b) { gatedLayer(b, type, rows, width, bits); }});
  cases.push_back({"LargeMatrices", [](CaseBuilder &b) { largeMatrices(b, DType::F16); }});
  return cases;
}

} // namespace quadrel::test
