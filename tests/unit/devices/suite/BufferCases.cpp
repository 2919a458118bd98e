#include "lib/ir/Math.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

namespace quadrel::test {
namespace {

using namespace ir;

Value counter(CaseBuilder &b) {
  const Value count = b.buffer({DType::I32, {}});
  b.update(count, count + 1);
  return abs(count);
}

/// A decoder's step. With caches of another type than the work, it converts what it stores.
void decode(CaseBuilder &b, DType type, DType cacheType) {
  const Value x = b.input({type, {2, 1, 64}}, 1);
  const Value position = counter(b);
  const auto heads = [&] { return reshape(linear(b, x, 64), {2, 1, 2, 32}); };
  const auto remember = [&] {
    const Value cache = b.buffer({cacheType, {2, 2, 40, 32}});
    const Value next =
        dynamicUpdate(moveAxis(cache, 1, 2), convert(heads(), cacheType), position, 1);
    b.update(cache, moveAxis(next, 1, 2));
    return convert(next, type);
  };
  const Value keys = remember();
  const Value values = remember();
  const Value seen = atMost(iota(b.function(), DType::I32, {40}, 0), position);
  b.output(attention(heads(), keys, values, std::nullopt, {0.18}, seen));
}

/// Rotates a query and a key, appends to the caches of two samples, and attends over their lengths.
/// With a `window`, a query sees no more than that many keys.
void appendAndAttend(CaseBuilder &b, DType type, const Shape &cache, int64_t heads,
                     int64_t window) {
  const int64_t groups = cache[1];
  const int64_t keys = cache[2];
  const int64_t depth = cache[3];
  const Value places =
      (counter(b) + b.inputOf(b.random.integers({DType::I32, {2, 1, 1, 1}}, keys / 2, keys))) %
      keys;
  const Value all = b.input({type, {2, heads + (2 * groups), 1, depth}}, 1);
  const Value sines = b.input({type, {2, 1, 1, depth}}, 1);
  const auto rotated = [&](Value x) {
    const auto half = [&](int64_t which) { return sliceAxis(x, 3, which * depth / 2, depth / 2); };
    return x + (concat({-half(1), half(0)}, 3) * sines);
  };
  const auto appended = [&](Value fresh) {
    const Value old = b.buffer({type, cache});
    const Value next = scatter(old, places, fresh, 2, Combine::Replace);
    b.update(old, next);
    return moveAxis(next, 1, 2);
  };
  // A key like its first query weighs much, so that a stale one would show.
  const Value k = appended(rotated(sliceAxis(all, 1, 0, groups, heads / groups)));
  const Value v = appended(sliceAxis(all, 1, heads + groups, groups));
  std::optional<Value> mask;
  if (window > 0)
    mask = less(places - window, iota(b.function(), DType::I32, {keys}, 0));
  b.output(attention(moveAxis(rotated(sliceAxis(all, 1, 0, heads)), 1, 2), k, v, std::nullopt,
                     {.scale = 8.0 / depth}, mask, flatten(places) + 1));
}

/// Two layers, one with momentum. The second's weights are updated before the backward pass reads
/// their old value.
void train(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {64, 72}}, 1);
  const Value w1 = b.buffer({type, {72, 128}}, 0.1);
  const Value w2 = b.buffer({type, {128, 64}}, 0.1);
  const Value velocity = b.buffer({type, w1.shape()}, 0.1);
  const Value hidden = matmul(x, w1);
  const Value error = matmul(hidden, w2) - b.input({type, {64, 64}}, 1);
  b.update(w2, w2 - matmul(transpose(hidden, {1, 0}), error) * 0.001);
  const Value back = matmul(error, transpose(w2, {1, 0}));
  const Value next = velocity * 0.5 + matmul(transpose(x, {1, 0}), back) * 0.01;
  b.update(velocity, next);
  b.update(w1, w1 - next * 0.1);
  b.output(error);
}

void residentLayers(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {70, 128}}, 1);
  const Value y = matmul(x, b.buffer({type, {128, 96}}, 0.1)) + b.buffer({type, {96}});
  b.output(matmul(y, transpose(b.buffer({type, {40, 96}}, 0.1), {1, 0})));
  b.output(take(b.buffer({type, {300, 24}}),
                b.inputOf(b.random.integers({DType::I64, {5}}, 0, 299)), 0));
  const Window window{3, 1, 1, 1, 1};
  b.output(convolve(b.input({type, {2, 9, 9, 16}}), b.buffer({type, {24, 3, 3, 16}}, 0.1),
                    {window, window}));
}

void repeatedIndices(CaseBuilder &b, DType type, Combine combine) {
  const Value table = b.buffer({type, {50, 6}});
  const Value indices = b.inputOf(b.random.integers({DType::I64, {40, 1}}, -1, 12));
  b.update(table, scatter(table, indices, b.input({type, {40, 6}}, 1), 0, combine));
}

void oldValues(CaseBuilder &b) {
  const Value cache = b.buffer({DType::I32, {9, 5}});
  const Value next = dynamicUpdate(cache, sliceAxis(cache, 0, 0, 2) + 1, counter(b) % 7, 0);
  b.update(cache, dynamicUpdate(next, sliceAxis(next, 1, 3, 2), scalarLike(cache, 0), 1));
  b.output(reduce(Combine::Sum, cache, {0}));
  b.output(sliceAxis(cache, 0, 4, 3) - sliceAxis(next, 0, 4, 3));
  b.output(cache);
  b.output(next);
}

void permutations(CaseBuilder &b) {
  const TensorType type{DType::F32, {7, 7}};
  const std::vector ring{b.buffer(type), b.buffer(type), b.buffer(type)};
  for (size_t i = 0; i < ring.size(); ++i)
    b.update(ring[i], ring[(i + 1) % ring.size()]);
  const Value turned = b.buffer(type);
  b.update(turned, transpose(turned, {1, 0}) + ring[0]);
  const Value kept = b.buffer(type);
  b.update(kept, kept);
  b.update(b.buffer(type), kept);
  b.update(b.buffer(type), b.input(type));
  b.update(b.buffer(type), filled(b.function(), type.dtype, type.shape, 2));
}

} // namespace

std::vector<NamedCase> bufferCases() {
  using enum DType;
  std::vector<NamedCase> cases{
      {"OldValues", oldValues},
      {"Permutations", permutations},
      {"Decode_as_f16", [](CaseBuilder &b) { decode(b, F32, F16); }, F16},
      {"DecodeWithWideCaches_as_f16", [](CaseBuilder &b) { decode(b, F32, F32); }, F16},
      {"AppendToGroups", [](CaseBuilder &b) { appendAndAttend(b, F16, {2, 3, 1300, 64}, 9, 0); }},
      {"AppendToHeads", [](CaseBuilder &b) { appendAndAttend(b, BF16, {2, 2, 90, 80}, 2, 20); }},
      {"AppendToOneGroup",
       [](CaseBuilder &b) { appendAndAttend(b, F16, {2, 1, 700, 128}, 12, 99); }},
      {"Train_as_f16", [](CaseBuilder &b) { train(b, F32); }, F16}};
  for (const DType type : {F16, F32}) {
    const std::string name(toString(type));
    cases.push_back({"Decode_" + name, [type](CaseBuilder &b) { decode(b, type, type); }});
    cases.push_back({"Train_" + name, [type](CaseBuilder &b) { train(b, type); }});
    cases.push_back({"Resident_" + name, [type](CaseBuilder &b) { residentLayers(b, type); }});
    for (const Combine combine : {Combine::Replace, Combine::Sum, Combine::Min})
      cases.push_back({"RepeatedIndices_" + std::string(toString(combine)) + "_" + name,
                       [=](CaseBuilder &b) { repeatedIndices(b, type, combine); }});
  }
  for (NamedCase &named : cases)
    named.name.insert(0, "Buffers_");
  return cases;
}

} // namespace quadrel::test
