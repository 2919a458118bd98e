#include "tests/support/Attentions.hpp"

#include "lib/ir/Ops.hpp"
#include "lib/support/Elements.hpp"

#include <cmath>

namespace quadrel::test {
namespace {

bool isJunk(int64_t key) { return key % 7 == 3; }

Array keysWithJunk(Random &random, const TensorType &type) {
  std::vector<double> elements = elementsOf<double>(random.array(type));
  const int64_t width = type.shape[2] * type.shape[3];
  for (int64_t row = 0; row * width < std::ssize(elements); ++row)
    if (isJunk(row % type.shape[1]))
      std::fill_n(elements.begin() + (row * width), width, row % 2 == 0 ? NAN : INFINITY);
  return arrayOf(type, elements);
}

/// Query 1 sees nothing. If `leaks`, every third query sees the junk too.
Array maskOf(Random &random, int64_t queries, int64_t keys, bool leaks) {
  std::vector<int64_t> seen;
  for (int64_t query = 0; query < queries; ++query)
    for (int64_t key = 0; key < keys; ++key)
      seen.push_back(isJunk(key) ? leaks && query % 3 == 2 : query != 1 && random.chance(0.8));
  return arrayOf({DType::Bool, {queries, keys}}, seen);
}

NamedAttention overJunk(const std::string &name, ir::Attention options, bool isBiased) {
  return {name, [=](CaseBuilder &b, DType type, const Shape &queries, int64_t keys) {
            const TensorType memory{type, {queries[0], keys, queries[2] / 2, queries[3]}};
            const ir::Value q = b.input({type, queries});
            const ir::Value k = b.inputOf(keysWithJunk(b.random, memory));
            const ir::Value v = b.input(memory);
            const ir::Value mask =
                b.inputOf(maskOf(b.random, queries[1], keys, options.zeroNaNRows));
            std::optional<ir::Value> bias;
            if (isBiased)
              bias = b.input({accumulatorOf(type), {queries[0], 1, 1, keys}});
            ir::Attention scaled = options;
            scaled.scale = 1 / std::sqrt(queries[3]);
            return ir::attention(q, k, v, bias, scaled, mask);
          }};
}

/// Random, but for `padding` past each sample's length on axis 1.
Array paddedWith(double padding, Random &random, const TensorType &type, const Axes &lengths) {
  std::vector<double> elements = elementsOf<double>(random.array(type));
  const int64_t keys = type.shape[1];
  const int64_t width = type.size() / (type.shape[0] * keys);
  for (int64_t row = 0; row * width < std::ssize(elements); ++row)
    if (const int64_t length = lengths[row / keys]; length > 0 && row % keys >= length)
      std::fill_n(elements.begin() + (row * width), width, padding);
  return arrayOf(type, elements);
}

} // namespace

ir::Value CachedAttention::operator()(CaseBuilder &b) const {
  const int64_t batch = std::ssize(lengths);
  const TensorType cache{type, {batch, capacity, groups, queries[2]}};
  const ir::Value q = b.input({type, {batch, queries[0], queries[1], queries[2]}});
  const ir::Value k = b.inputOf(paddedWith(NAN, b.random, cache, lengths));
  const ir::Value v = b.inputOf(paddedWith(1000, b.random, cache, lengths));
  std::optional<ir::Value> bias;
  if (isBiased)
    bias = ir::reshape(b.inputOf(paddedWith(NAN, b.random, {type, {batch, capacity}}, lengths)),
                       {batch, 1, 1, capacity});
  std::optional<ir::Value> mask;
  if (isMasked)
    mask = b.input({DType::Bool, {batch, 1, queries[0], capacity}});
  ir::Attention scaled = options;
  scaled.scale = 1 / std::sqrt(queries[2]);
  return ir::attention(q, k, v, bias, scaled, mask,
                       b.inputOf(arrayOf({DType::I32, {batch}}, lengths)));
}

std::vector<NamedAttention> attentionsOverJunk() {
  return {overJunk("HiddenJunk", {.zeroMaskedRows = true}, false),
          overJunk("FilledJunk", {.causal = true, .fill = -1e4}, true),
          overJunk("GuardedJunk", {.causal = true, .zeroNaNRows = true}, false)};
}

} // namespace quadrel::test
