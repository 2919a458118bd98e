#include "lib/ir/Math.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

namespace quadrel::test {
namespace {

using namespace ir;

void movement(CaseBuilder &b, DType type) {
  const auto weight = [&](const Shape &shape) { return b.weight({type, shape}); };
  const Value turned = transpose(weight({7, 11, 30}), {2, 0, 1});
  const Value joined = concat({flip(turned, 0), weight({30, 2, 11}), turned}, 1);
  b.output(pad(joined, {1, 0, 2}, {0, 3, 1}, Scalar::ofInteger(type, 1)), {});
  // No view expresses the second reshape, nor the slice that follows it.
  const Value shuffled = reshape(transpose(reshape(turned, {210, 11}), {1, 0}), {35, 66});
  b.output(concat({slice(shuffled, {33, 1}, {17, 64}, {-2, 1}), weight({1, 64})}, 0), {});
  b.output(sliceAxis(weight({90, 40}), 0, 31, 50), {});
  b.output(sliceAxis(weight({90, 40}), 1, 3, 30), {});
  const auto indices = [&](DType index, const Shape &shape) {
    return constant(b.function(), b.random.integers({index, shape}, -2, 31));
  };
  b.output(gather(flip(turned, 0), indices(DType::I64, {20, 7, 11}), 0), {});
  b.output(take(weight({40, 30}), indices(DType::I32, {45}), 1), {});
}

/// Unpacks pairs of 4 bits, and scales them by blocks.
void dequantise(CaseBuilder &b) {
  const Value packed = constant(b.function(), b.random.integers({DType::U8, {48, 32, 1}}, 0, 255));
  const Value codes = reshape(concat({packed & 15, packed >> 4}, 2), {48, 4, 16});
  const Value values = (convert(codes, DType::F32) - 8) * b.weight({DType::F32, {48, 4, 1}});
  const Value matrix = transpose(reshape(convert(values, DType::F16), {48, 64}), {1, 0});
  b.output(matmul(b.input({DType::F16, {90, 64}}), matrix));
}

void arithmetic(CaseBuilder &b) {
  const Value x = b.weight({DType::F32, {33, 70}});
  const Value steps = iota(b.function(), DType::F32, {2310}, 0);
  b.output(where(less(x, 0), exp(x), x / sqrt(abs(x) + 1)) + reshape(steps, x.shape()) * 0.001);
  b.output(bitcast(x, DType::I32) >> 3, {});
  b.output(convert(x, DType::BF16), {});
  b.output(x - reduce(Combine::Sum, x * x, {1}));
}

/// Along inner, outer and neighbouring axes, through views, and with more work on the few results.
void sums(CaseBuilder &b) {
  for (const DType type : {DType::F32, DType::I32}) {
    const Value w = b.weight({type, {6, 50, 4, 3}});
    for (const Value terms : {w, transpose(w, {2, 1, 3, 0})})
      for (const Axes &axes : {Axes{0}, Axes{1, 2}, Axes{1, 2, 3}, Axes{0, 3}})
        b.output(-reduce(Combine::Sum, terms, axes));
  }
}

} // namespace

std::vector<NamedCase> preparationCases() {
  std::vector<NamedCase> cases{{"Prepare_Dequantise", dequantise},
                               {"Prepare_Sums", sums},
                               {"Prepare_Arithmetic", arithmetic}};
  for (const DType type : {DType::Bool, DType::F16, DType::I64})
    cases.push_back({"Prepare_Movement_" + std::string(toString(type)),
                     [type](CaseBuilder &b) { movement(b, type); }});
  return cases;
}

} // namespace quadrel::test
