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

} // namespace

std::vector<NamedAttention> attentionsOverJunk() {
  return {overJunk("HiddenJunk", {.zeroMaskedRows = true}, false),
          overJunk("FilledJunk", {.causal = true, .fill = -1e4}, true),
          overJunk("GuardedJunk", {.causal = true, .zeroNaNRows = true}, false)};
}

} // namespace quadrel::test
