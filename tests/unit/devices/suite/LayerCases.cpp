#include "lib/ir/Ops.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;

Value layerNorm(CaseBuilder &b, Value x) {
  const TensorType row{x.dtype(), {x.shape().back()}};
  const Value scaled = norm(x, -1, {1e-5}) * b.weight(row);
  return scaled + b.weight(row);
}

/// Channels first, with a batch norm's scale and shift, as an ONNX model has it.
Value convolution(CaseBuilder &b, Value x, int64_t features, int64_t size, int64_t stride) {
  const int64_t channels = x.shape()[1];
  const Value weights = b.weight({x.dtype(), {features, channels, size, size}},
                                 2 / std::sqrt(channels * size * size));
  const Window window{size, stride, 1, size / 2, size / 2};
  const Value y =
      moveAxis(convolve(moveAxis(x, 1, 3), moveAxis(weights, 1, 3), {window, window}), 3, 1);
  const Value scaled = y * b.weight({x.dtype(), {features, 1, 1}});
  return scaled + b.weight({x.dtype(), {features, 1, 1}});
}

Value relu(Value x) { return map(Pointwise::Relu, {x}); }

void encoder(CaseBuilder &b, DType type) {
  const Value ids = b.inputOf(b.random.integers({DType::I64, {2, 37}}, 0, 2999));
  const Value x = layerNorm(b, take(b.weight({type, {3000, 96}}), ids, 0));
  const Value kept = b.input({DType::Bool, {2, 1, 1, 37}});
  const Value mask = select(kept, scalarLike(x, 0), scalarLike(x, -10000));
  std::vector<Value> heads;
  while (heads.size() < 3)
    heads.push_back(reshape(linear(b, x, 96), {2, 37, 3, 32}));
  const Value mixed =
      reshape(attention(heads[0], heads[1], heads[2], mask, {std::sqrt(1.0 / 32)}), x.shape());
  const Value y = layerNorm(b, x + linear(b, mixed, 96));
  b.output(layerNorm(b, y + linear(b, map(Pointwise::Gelu, {linear(b, y, 384)}), 96)));
}

void residualBlock(CaseBuilder &b, DType type) {
  const Value stem = relu(convolution(b, b.input({type, {2, 3, 61, 57}}), 32, 7, 2));
  const Window window{3, 2, 1, 1, 1};
  const Value x = moveAxis(pool(Combine::Max, moveAxis(stem, 1, 3), {window, window}), 3, 1);
  const Value narrow = relu(convolution(b, relu(convolution(b, x, 16, 1, 1)), 16, 3, 2));
  const Value shortcut = convolution(b, x, 64, 1, 2);
  const Value y = relu(convolution(b, narrow, 64, 1, 1) + shortcut);
  b.output(y);
  b.output(linear(b, reshape(reduce(Combine::Mean, y, {2, 3}), {2, 64}), 10));
}

/// Few results from many terms, so that tiles must share each sum.
void deepSums(CaseBuilder &b, DType type) {
  b.output(relu(linear(b, b.input({type, {1, 4099}}), 37)));
  b.output(relu(convolution(b, b.input({type, {1, 520, 3, 3}}), 9, 3, 1)));
  const Value x = b.input({type, {3, 30011}});
  b.output(reduce(Combine::Mean, x * x, {1}));
  b.output(argReduce(Combine::Max, x, 1, true));
  b.output(norm(x, 1, {1e-5}));
}

/// A group norm of an image whose channels are last, which is too large to transpose.
void groupNorm(CaseBuilder &b, DType type) {
  const Value image = transpose(b.input({type, {2, 37, 38, 24}}), {0, 3, 1, 2});
  const Value normal =
      reshape(norm(reshape(image, {2, 4, 6 * 37 * 38}), -1, {1e-5}), image.shape());
  b.output(transpose(normal * b.weight({type, {24, 1, 1}}), {0, 2, 3, 1}));
}

} // namespace

Value linear(CaseBuilder &b, Value x, int64_t features) {
  const int64_t depth = x.shape().back();
  const Value product = matmul(x, b.weight({x.dtype(), {depth, features}}, 1.5 / std::sqrt(depth)));
  return product + b.weight({x.dtype(), {features}});
}

std::vector<NamedCase> layerCases() {
  std::vector<NamedCase> cases;
  for (const DType type : {DType::F16, DType::F32}) {
    const std::string name(toString(type));
    cases.push_back({"Encoder_" + name, [type](CaseBuilder &b) { encoder(b, type); }});
    cases.push_back({"ResidualBlock_" + name, [type](CaseBuilder &b) { residualBlock(b, type); }});
    cases.push_back({"GroupNorm_" + name, [type](CaseBuilder &b) { groupNorm(b, type); }});
    cases.push_back({"DeepSums_" + name, [type](CaseBuilder &b) { deepSums(b, type); }});
  }
  cases.push_back({"Encoder_as_f16", [](CaseBuilder &b) { encoder(b, DType::F32); }, DType::F16});
  cases.push_back(
      {"ResidualBlock_as_f16", [](CaseBuilder &b) { residualBlock(b, DType::F32); }, DType::F16});
  return cases;
}

} // namespace quadrel::test
