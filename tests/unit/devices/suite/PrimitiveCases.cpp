#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/support/Elements.hpp"
#include "tests/support/Attentions.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;
using enum DType;
using enum Combine;

constexpr double inf = INFINITY;
constexpr double nan = NAN;

Value given(CaseBuilder &b, const TensorType &type, const std::vector<double> &values) {
  return b.inputOf(arrayOf(type, values));
}

void passThrough(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {5, 3}});
  b.input({type, {2}});
  for (const Value output : {x, x, b.weight({type, {7}}), b.weight({type, {41, 37}}),
                             b.input({type, {}}), b.input({type, {3, 0}})})
    b.output(output, {});
}

void views(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {5, 37, 23}});
  const Scalar one = Scalar::ofInteger(type, 1);
  for (const Value output :
       {transpose(x, {2, 0, 1}), reshape(transpose(reshape(x, {23, 5, 37}), {1, 0, 2}), {37, 115}),
        slice(x, {4, 1, 22}, {3, 12, 8}, {-2, 3, -3}), pad(x, {1, -2, 3}, {0, 1, 1}, one),
        concat({x, sliceAxis(x, 2, 1, 1), b.weight({type, {5, 37, 3}})}, 2),
        broadcast(sliceAxis(x, 2, 7, 1), {2, 5, 37, 3})})
    b.output(output, {});
}

/// More than one GPU kernel takes, so that they are joined in groups.
void manyPieces(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {2, 1030, 2}});
  std::vector<Value> pieces;
  for (int64_t i = 513; i-- > 0;)
    pieces.push_back(sliceAxis(x, 1, 2 * i, 1 + (i % 3)));
  b.output(concat(pieces, 1), {});
}

void indexing(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {7, 33, 5}});
  const Value at = b.inputOf(b.random.integers({I32, {7, 40, 5}}, -2, 34));
  const Value updates = b.input({type, at.shape()});
  b.output(gather(x, at, 1), {});
  b.output(take(x, given(b, {I64, {5}}, {6, -1, 0x1p32, 7, 0}), 0), {});
  b.output(take(x, b.inputOf(b.random.integers({I64, {2, 9}}, 0, 4)), 2), {});
  for (const Combine combine : {Replace, Sum, Product, Min, Max})
    if (admits(typeClassOf(combine), type))
      b.output(scatter(x, at, updates, 1, combine));
  b.output(dynamicUpdate(x, b.input({type, {7, 4, 5}}), given(b, {I64, {}}, {30}), 1), {});
}

void reductions(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {3, 130, 7}});
  for (const Combine combine : {Sum, Mean, Max})
    if (admits(typeClassOf(combine), type))
      for (const Axes &axes : {Axes{1}, Axes{0, 2}})
        b.output(reduce(combine, x, axes));
  b.output(reduce(Min, x, {0, 1, 2}));
  b.output(scan(type == Bool ? Max : Sum, x, 1));
  if (type != Bool)
    b.output(reduce(Product, x, {2}));
}

void order(CaseBuilder &b, DType type) {
  const Value x = convert(b.inputOf(b.random.integers({I8, {3, 130, 7}}, -4, 4)), type);
  b.output(argReduce(Max, x, 1), {});
  b.output(argReduce(Min, x, 2, true), {});
  b.output(sortIndices(x, 1, true), {});
  b.output(sortIndices(x, 2, false), {});
}

void notFinite(CaseBuilder &b, DType type) {
  const Value x =
      given(b, {type, {4, 5}}, {1,   nan,  inf,  nan, -2,   -inf, -inf, -inf, -inf, -inf,
                                0.0, -0.0, -inf, 0.0, -0.0, inf,  3,    inf,  -inf, 1});
  for (const Combine combine : {Min, Max}) {
    b.output(reduce(combine, x, {1}), {});
    b.output(scan(combine, x, 1), {});
    b.output(argReduce(combine, x, 1, combine == Min), {});
    b.output(sortIndices(x, 1, combine == Min), {});
  }
  b.output(reduce(Sum, x, {1}), {});
  b.output(pool(Max, reshape(x, {4, 5, 1}), {{2, 1, 1, 2, 1}}), {});
  b.output(take(x, given(b, {I32, {2}}, {2, 9}), 0), {});
  b.output(softmax(x, 1));
}

/// In the type itself, these sums would stop growing or overflow.
void longSums(CaseBuilder &b, DType type) {
  const Value x = given(b, {type, {2, 5000}}, std::vector<double>(10000, 1));
  b.output(reduce(Sum, x, {1}));
  b.output(reduce(Mean, x * scalarLike(x, 100), {0, 1}));
  b.output(scan(Sum, x, 1));
  b.output(matmul(x, moveAxis(x, 0, 1)));
  b.output(norm(b.input({type, {3, 768}}, 2000), 1, {1e-12}));
  b.output(softmax(b.input({type, {2, 5000}}, 30), 1));
}

void emptyTensors(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {3, 0}});
  const Value image = b.input({type, {1, 2, 0}});
  for (const Value output : {x + x, transpose(x, {1, 0}), reduce(Sum, x, {1}),
                             reduce(Product, x, {1}), reduce(Max, x, {0, 1}), reduce(Min, x, {0}),
                             matmul(x, b.weight({type, {0, 4}})) + b.input({type, {4}}),
                             sortIndices(x, 1, false), take(x, given(b, {I32, {2}}, {0, 1}), 1),
                             take(b.input({type, {4}}), b.input({I64, {0}}), 0),
                             convolve(image, b.weight({type, {3, 1, 0}}), {{}}),
                             pool(Sum, b.input({type, {1, 2, 3}}), {{3}}),
                             pool(Sum, b.input({type, {1, 0, 3}}), {{2, 1, 1, 1, 1}})})
    b.output(output, {});
  if (isFloat(type)) {
    b.output(reduce(Mean, x, {1}), {});
    b.output(softmax(x, 1), {});
  }
}

void products(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {2, 3, 17, 33}});
  b.output(matmul(x, b.weight({type, {33, 19}})));
  b.output(matmul(x, moveAxis(x, 2, 3)));
  b.output(matmul(b.weight({type, {5, 17}}), x));
  b.output(matmul(x, b.input({type, {33}})));
}

void windows(CaseBuilder &b, DType type) {
  const Value x = b.input({type, {2, 13, 11, 6}});
  b.output(convolve(x, b.weight({type, {5, 3, 2, 6}}), {{3, 2, 1, 1, 0}, {2, 1, 3, 4, 5}}));
  b.output(convolve(x, b.weight({type, {12, 3, 3, 1}}), {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}, 6));
  b.output(convolve(reshape(x, {2, 143, 6}), b.input({type, {4, 5, 3}}), {{5, 3, 2, -1, 4}}, 2));
  b.output(convolve(reshape(x, {1, 2, 13, 11, 6}), b.weight({type, {3, 2, 1, 3, 6}}),
                    {{2}, {1, 2}, {3, 1, 1, 1, 1}}));
  b.output(pool(Max, x, {{3, 2, 1, 1, 1}, {2, 3, 2, 0, 2}}));
  b.output(pool(Sum, x, {{2, 2}, {3, 1, 1, 2, 2}}));
}

void attentions(CaseBuilder &b, DType type) {
  const Value q = b.input({type, {2, 9, 4, 16}});
  const Value k = b.input({type, {2, 13, 2, 16}});
  const Value v = b.input({type, {2, 13, 2, 8}});
  const Value kept = b.inputOf(b.random.integers({Bool, {2, 1, 9, 1}}, 0, 1));
  const Value bias = select(kept, b.input({type, {13}}), scalarLike(q, -inf));
  b.output(attention(q, k, v, {}, {0.25, true}));
  b.output(attention(q, k, v, bias, {0.2, false, true}));
  b.output(attention(q, k, v, bias, {0.2}));
  const Value last = sliceAxis(q, 1, 1, 1);
  b.output(attention(last, k, v, sliceAxis(bias, -2, 0, 1), {0.2, true}) *
           sliceAxis(last, 3, 0, 1));
  b.output(attention(q, sliceAxis(k, 1, 0, 4), sliceAxis(v, 1, 0, 4), {}, {0.25, true, true}));
}

void maskedAttentions(CaseBuilder &b, DType type) {
  for (const NamedAttention &named : attentionsOverJunk())
    b.output(named.build(b, type, {2, 9, 4, 16}, 18));
}

/// One infinite pixel reaches the results whose windows cover it, and no others.
void infinitePixel(CaseBuilder &b, DType type) {
  const TensorType image{type, {1, 41, 46, 3}};
  std::vector<double> pixels = elementsOf<double>(b.random.array(image));
  pixels[((20 * 46) + 24) * 3] = inf;
  const Value x = b.inputOf(arrayOf(image, pixels));
  b.output(convolve(x, b.weight({type, {32, 7, 7, 3}}, 0.1), {{7, 2, 1, 3, 3}, {7, 2, 1, 3, 3}}));
  b.output(convolve(x, b.weight({type, {64, 6, 10, 3}}, 0.1), {{6, 3, 1, 1, 0}, {10, 4, 1, 0, 5}}));
  b.output(convolve(x, b.weight({type, {64, 6, 4, 3}}, 0.1), {{6, 2, 1, 2, 1}, {4, 4, 1, 4, 0}}));
}

void randomValues(CaseBuilder &b, DType type) {
  const Value key = given(b, {type, {}}, {0x1p63});
  b.output(randomUniform(key, {37, 11}), {});
  b.output(randomNormal(key, {37, 11}));
}

/// The loop swaps two of its values, and holds a branch, which holds a call.
void control(CaseBuilder &b, DType type) {
  const TensorType square{type, {9, 9}};
  const auto layer = std::make_shared<Function>();
  const Value weights = constant(*layer, b.random.array(square, 0.2));
  layer->addOutput(matmul(layer->addParameter(square), weights));
  const auto even = std::make_shared<Function>();
  even->addOutput(call(*even, layer, {even->addParameter(square)})[0]);
  const auto odd = std::make_shared<Function>();
  odd->addOutput(transpose(odd->addParameter(square), {1, 0}));

  const auto body = std::make_shared<Function>();
  body->addParameter({Bool, {}});
  const Value count = body->addParameter({I64, {}});
  const Value first = body->addParameter(square);
  const Value second = body->addParameter(square);
  const Value trips = body->addParameter({I64, {}});
  const Value next = count + scalarLike(count, 1);
  const Value isOdd = convert(map(Pointwise::And, {count, scalarLike(count, 1)}), Bool);
  for (const Value result : {map(Pointwise::Lt, {next, trips}), next, second,
                             first + branch(isOdd, {odd, even}, {first})[0]})
    body->addOutput(result);

  const Value x = b.input(square);
  for (const double tripCount : {0, 5}) {
    const Value limit = given(b, {I64, {}}, {tripCount});
    const Value zero = scalarLike(limit, 0);
    for (const Value result :
         loop({body}, {map(Pointwise::Lt, {zero, limit}), zero, x, b.weight(square), limit}))
      b.output(result);
  }
  const Value sum = reshape(reduce(Combine::Sum, b.weight({type, {2000}}), {0}), {});
  b.output(branch(map(Pointwise::Lt, {sum, scalarLike(sum, 0)}), {odd, even}, {x})[0]);
}

/// A recurrent layer, whose stack is filled by the trips, and one whose stack is not.
void countedLoop(CaseBuilder &b, DType type) {
  constexpr int64_t trips = 35;
  const TensorType row{type, {1, 3, 8}};
  const TensorType rows{type, {trips, 3, 8}};
  const TensorType moreRows{type, {trips + 1, 3, 8}};
  const auto body = std::make_shared<Function>();
  body->addParameter({Bool, {}});
  const Value trip = body->addParameter({I64, {}});
  const Value product =
      matmul(body->addParameter(row), constant(*body, b.random.array({type, {8, 8}}, 0.2)));
  const Value filled = body->addParameter(rows);
  const Value unfilled = body->addParameter(moreRows);
  const Value state = product + dynamicSlice(body->addParameter(rows), trip, 0, 1);
  const Value next = trip + scalarLike(trip, 1);
  for (const Value result :
       {map(Pointwise::Lt, {next, scalarLike(next, trips)}), next, state,
        dynamicUpdate(filled, state, trip, 0), dynamicUpdate(unfilled, state, next, 0)})
    body->addOutput(result);

  const Value zero = constant(b.function(), Scalar::ofInteger(I64, 0));
  for (const Value result :
       loop({body, trips}, {map(Pointwise::Eq, {zero, zero}), zero, b.input(row), b.input(rows),
                            b.input(moreRows), b.input(rows)}))
    b.output(result);
}

} // namespace

std::vector<NamedCase> primitiveCases() {
  std::vector<NamedCase> cases;
  const auto add = [&](const std::string &name, void (*build)(CaseBuilder &, DType),
                       const std::vector<DType> &types) {
    for (const DType type : types)
      cases.push_back(
          {name + "_" + std::string(toString(type)), [=](CaseBuilder &b) { build(b, type); }});
  };
  add("PassThrough", passThrough, {Bool, F32});
  add("Views", views, {Bool, F16, F32, I64});
  add("ManyPieces", manyPieces, {F32});
  add("Indexing", indexing, {Bool, I8, F16, F32, I64});
  add("Reductions", reductions, {Bool, I8, U64, F16, BF16, F32, F64});
  add("Order", order, {Bool, U8, I64, F16, F32});
  add("NotFinite", notFinite, {F16, F32});
  add("LongSums", longSums, {F16, BF16});
  add("Empty", emptyTensors, {I32, F32});
  add("Products", products, {U8, I32, I64, F16, BF16, F32, F64});
  add("Windows", windows, {I32, F16, BF16, F32, F64});
  add("Attention", attentions, {F16, BF16, F32});
  add("MaskedAttention", maskedAttentions, {F16, F32});
  add("InfinitePixel", infinitePixel, {F16, F32});
  add("RandomValues", randomValues, {U64});
  add("Control", control, {I32, F32});
  add("CountedLoop", countedLoop, {F32});
  return cases;
}

} // namespace quadrel::test
