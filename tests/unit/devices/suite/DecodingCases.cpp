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
  return cases;
}

} // namespace quadrel::test
