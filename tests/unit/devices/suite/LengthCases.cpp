// Attention over the first keys of a cache.

#include "lib/ir/Math.hpp"
#include "lib/support/Elements.hpp"
#include "tests/support/Attentions.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

namespace quadrel::test {
namespace {

using enum DType;
using namespace ir;

/// The form that the ONNX importer gives a softmax and a matmul along an open axis.
void spelledOut(CaseBuilder &b, int64_t length) {
  const Value q = b.input({F32, {2, 3, 2, 8}});
  const Value k = b.input({F32, {2, 3, 40, 8}});
  const Value v = b.input({F32, {2, 3, 40, 8}});
  const Value given = b.inputOf(arrayOf({I32, {}}, std::vector{length}));
  const Value valid = less(iota(b.function(), I32, {40}, 0), maximum(given, 1));
  const Value scores = matmul(q, moveAxis(k, 2, 3)) + b.input({F32, {2, 1, 2, 40}});
  b.output(matmul(where(valid, softmax(where(valid, scores, -infinity), 3), 0), v));
}

} // namespace

std::vector<NamedCase> lengthCases() {
  const Attention causal{.causal = true, .zeroMaskedRows = true};
  const Attention filled{.causal = true, .fill = -3};
  const Attention guarded{.zeroNaNRows = true, .fill = Attention::absorbing, .addsFill = true};
  const std::vector<std::pair<std::string, CachedAttention>> attentions{
      {"OneQuery", {F16, {1, 4, 32}, 300, 2, {1, 129, 300}}},
      {"OneQueryF32", {F32, {1, 4, 12}, 300, 2, {33, 290}, causal, true}},
      {"Causal", {F16, {19, 2, 16}, 128, 1, {7, 19, 64, 101}, causal}},
      {"Filled", {BF16, {5, 2, 16}, 70, 2, {3, 41}, filled, true, true}},
      {"Guarded", {F32, {3, 2, 8}, 50, 1, {2, 37}, guarded, false, true}},
      {"OutOfRange", {F16, {2, 2, 16}, 48, 2, {0, -5, 49, INT32_MAX}, causal}},
      {"OfManyQueries", {F32, {70, 4, 8}, 520, 2, {75, 333}, causal, true}},
  };
  std::vector<NamedCase> cases;
  cases.reserve(attentions.size());
  for (const auto &[name, attention] : attentions)
    cases.push_back({"Lengths" + name, [attention](CaseBuilder &b) { b.output(attention(b)); }});
  for (const int64_t length : {0, 17, 50})
    cases.push_back({"LengthsSpelledOut_" + std::to_string(length),
                     [length](CaseBuilder &b) { spelledOut(b, length); }});
  return cases;
}

} // namespace quadrel::test
