// The reference evaluator is every other test's oracle, so its values here are worked by hand.
#include "tests/unit/graph/Fixture.hpp"

#include <cmath>

namespace quadrel::ir {
namespace {

using enum DType;
using Evaluate = Fixture;

constexpr double inf = INFINITY;
constexpr double nan = NAN;

TEST_F(Evaluate, FloatEdges) {
  using enum Pointwise;
  const Value x = list(F32, {-2.5, -0.5, 1.5, nan, inf});
  EXPECT_TRUE(isList(map(Round, {x}), {-2, 0, 2, nan, inf}));
  EXPECT_TRUE(isList(map(Sign, {x}), {-1, -1, 1, nan, 1}));
  EXPECT_TRUE(isList(map(Relu, {x}), {0, 0, 1.5, nan, inf}));
  EXPECT_TRUE(isList(map(Min, {scalarLike(x, 0), x}), {-2.5, -0.5, 0, nan, 0}));
  EXPECT_TRUE(isList(map(Max, {x, scalarLike(x, 0)}), {0, 0, 1.5, nan, inf}));
  EXPECT_TRUE(isList(map(Rem, {x, scalarLike(x, 2)}), {-0.5, -0.5, 1.5, nan, nan}));
  EXPECT_TRUE(isList(map(Ne, {x, x}), {0, 0, 0, 1, 0}));
  EXPECT_TRUE(isList(map(Le, {x, x}), {1, 1, 1, 0, 1}));
  EXPECT_TRUE(isList(convert(x, I8), {-2, 0, 1, 0, 127}));
  EXPECT_TRUE(isList(bitcast(list(F16, {1, -2}), U16), {0x3c00, 0xc000}));
}

TEST_F(Evaluate, FunctionsOfAHalf) {
  using enum Pointwise;
  const std::vector<std::pair<Pointwise, double>> table{
      {Floor, 0},       {Ceil, 1},           {Sqrt, 0.707107}, {Rsqrt, 1.414214},
      {Exp, 1.648721},  {Expm1, 0.648721},   {Log, -0.693147}, {Log1p, 0.405465},
      {Sin, 0.479426},  {Cos, 0.877583},     {Tan, 0.546302},  {Asin, 0.523599},
      {Acos, 1.047198}, {Atan, 0.463648},    {Sinh, 0.521095}, {Cosh, 1.127626},
      {Tanh, 0.462117}, {Asinh, 0.481212},   {Acosh, nan},     {Atanh, 0.549306},
      {Erf, 0.520500},  {Sigmoid, 0.622459}, {Gelu, 0.345731}, {GeluTanh, 0.345714}};
  for (const auto &[kind, expected] : table)
    EXPECT_TRUE(isList(map(kind, {list(F64, {0.5})}), {expected}, 1e-6)) << toString(kind);
}

TEST_F(Evaluate, IntegerEdges) {
  using enum Pointwise;
  const Value a = list(I8, {-128, -7, 7, 100});
  const Value b = list(I8, {-1, 2, 0, 8});
  EXPECT_TRUE(isList(a / b, {-128, -3, 0, 12}));
  EXPECT_TRUE(isList(map(Rem, {a, b}), {0, -1, 0, 4}));
  EXPECT_TRUE(isList(a * b, {-128, -14, 0, 32}));
  EXPECT_TRUE(isList(map(Abs, {a}), {-128, 7, 7, 100}));
  EXPECT_TRUE(isList(map(Shl, {a, b}), {0, -28, 7, 0}));
  EXPECT_TRUE(isList(map(Shr, {a, b}), {-1, -2, 7, 0}));
  EXPECT_TRUE(isList(map(Not, {a}), {127, 6, -8, -101}));
  EXPECT_TRUE(isList(map(Not, {list(Bool, {0, 1})}), {1, 0}));
  EXPECT_TRUE(isList(convert(a, U8), {128, 249, 7, 100}));
  EXPECT_TRUE(isList(list(I64, {-0x1p63}) / list(I64, {-1}), {-0x1p63}));
  const Value big = list(U64, {0x1p63});
  EXPECT_TRUE(isList(map(Lt, {list(U64, {1}), big}), {1}));
  EXPECT_TRUE(isList(map(Shr, {big, list(U64, {63, 64})}), {1, 0}));
  EXPECT_TRUE(isList(big + list(U64, {1}) - big, {1}));
}

TEST_F(Evaluate, Views) {
  const Value x = counting({2, 3});
  EXPECT_TRUE(is(transpose(x, {1, 0}), {3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(isList(reshape(transpose(x, {1, 0}), {6}), {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(is(moveAxis(counting({2, 1, 3}), -1, 0), {3, 2, 1}, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(is(slice(x, {1, 2}, {2, 2}, {-1, -2}), {2, 2}, {6, 4, 3, 1}));
  EXPECT_TRUE(is(x + list(F32, {10, 20, 30}), {2, 3}, {11, 22, 33, 14, 25, 36}));
  EXPECT_TRUE(is(pad(x, {1, -1}, {-1, 1}, Scalar::ofReal(F32, 9)), {2, 3}, {9, 9, 9, 2, 3, 9}));
  EXPECT_TRUE(isList(pad(counting({2}), {-3}, {3}, Scalar::ofReal(F32, 9)), {9, 9}));
  EXPECT_TRUE(
      is(concat({x, counting({2, 0}), counting({2, 1})}, -1), {2, 4}, {1, 2, 3, 1, 4, 5, 6, 2}));
  EXPECT_TRUE(is(iota(function_, I32, {2, 2, 2}, 1), {2, 2, 2}, {0, 0, 1, 1, 0, 0, 1, 1}));
}

TEST_F(Evaluate, AReshapeSharesBytes) {
  const Value x = counting({2, 3});
  EXPECT_EQ(valueOf(reshape(x, {3, 1, 2})).data(), valueOf(x).data());
}

TEST_F(Evaluate, Indexing) {
  const Value x = counting({2, 3});
  EXPECT_TRUE(is(gather(x, of(I32, {2, 2}, {2, -1, 3, 0}), 1), {2, 2}, {3, 0, 0, 4}));
  EXPECT_TRUE(is(take(x, of(U8, {2, 1}, {1, 0}), 0), {2, 1, 3}, {4, 5, 6, 1, 2, 3}));
  EXPECT_TRUE(isList(take(x, of(I64, {}, {1}), 1), {2, 5}));
  const Value at = of(I64, {1, 3}, {0, 5, 0});
  const Value updates = x * scalarLike(x, 10);
  EXPECT_TRUE(is(scatter(x, at, updates, 1, Combine::Replace), {2, 3}, {30, 2, 3, 60, 5, 6}));
  EXPECT_TRUE(is(scatter(x, at, updates, 1, Combine::Sum), {2, 3}, {41, 2, 3, 104, 5, 6}));
  const Value two = of(I32, {}, {2});
  EXPECT_TRUE(is(dynamicSlice(x, two, 1, 2), {2, 2}, {3, 0, 6, 0}));
  EXPECT_TRUE(
      is(dynamicUpdate(x, floats({2, 2}, {7, 8, 9, 10}), two, 1), {2, 3}, {1, 2, 7, 4, 5, 9}));
}

TEST_F(Evaluate, Reductions) {
  using enum Combine;
  const Value x = counting({2, 2, 2});
  EXPECT_TRUE(is(reduce(Sum, x, {-1, 0}), {1, 2, 1}, {14, 22}));
  EXPECT_TRUE(is(reduce(Product, x, {1}), {2, 1, 2}, {3, 8, 35, 48}));
  EXPECT_TRUE(is(reduce(Mean, x, {0, 1, 2}), {1, 1, 1}, {4.5}));
  EXPECT_TRUE(isList(reduce(Min, list(F32, {1, nan, 0}), {0}), {nan}));
  EXPECT_TRUE(isList(reduce(Max, list(F32, {}), {0}), {-inf}));
  EXPECT_TRUE(isList(reduce(Min, list(I8, {}), {0}), {127}));
  EXPECT_TRUE(isList(reduce(Mean, list(F32, {}), {0}), {nan}));
  EXPECT_TRUE(isList(reduce(Sum, list(F16, {2048, 1, 1}), {0}), {2050}));
  EXPECT_TRUE(is(scan(Sum, x, 1), {2, 2, 2}, {1, 2, 4, 6, 5, 6, 12, 14}));
}

TEST_F(Evaluate, Order) {
  using enum Combine;
  const Value x = floats({2, 4}, {3, 1, 3, 1, 0, nan, inf, nan});
  EXPECT_TRUE(is(argReduce(Max, x, 1), {2, 1}, {0, 1}));
  EXPECT_TRUE(is(argReduce(Min, x, 1, true), {2, 1}, {3, 3}));
  EXPECT_TRUE(is(argReduce(Min, x, 0), {1, 4}, {1, 1, 0, 1}));
  EXPECT_TRUE(is(sortIndices(x, 1, false), {2, 4}, {1, 3, 0, 2, 0, 2, 1, 3}));
  EXPECT_TRUE(is(sortIndices(x, 1, true), {2, 4}, {0, 2, 1, 3, 1, 3, 2, 0}));
}

TEST_F(Evaluate, MatrixProducts) {
  EXPECT_TRUE(is(matmul(counting({2, 3}), counting({3, 2})), {2, 2}, {22, 28, 49, 64}));
  EXPECT_TRUE(is(matmul(counting({3}), counting({3})), {}, {14}));
  EXPECT_TRUE(is(matmul(counting({2}), counting({2, 2, 1})), {2, 1}, {5, 11}));
  EXPECT_TRUE(
      is(matmul(counting({2, 1, 1, 2}), counting({2, 2, 1})), {2, 2, 1, 1}, {5, 11, 11, 25}));
  EXPECT_TRUE(
      is(matmul(counting({2, 2, 1, 2}), counting({2, 1, 2, 1})), {2, 2, 1, 1}, {5, 11, 39, 53}));
  EXPECT_TRUE(is(matmul(counting({2, 0}), counting({0, 1})), {2, 1}, {0, 0}));
}

TEST_F(Evaluate, Windows) {
  const Value image = counting({1, 3, 3, 1});
  EXPECT_TRUE(
      is(convolve(image, counting({1, 2, 2, 1}), {{2}, {2}}), {1, 2, 2, 1}, {37, 47, 67, 77}));
  const Value line = counting({1, 5, 1});
  const Value taps = floats({1, 2, 1}, {1, 10});
  EXPECT_TRUE(is(convolve(line, taps, {{2, 2, 2, 1, 1}}), {1, 3, 1}, {20, 42, 4}));
  EXPECT_TRUE(is(convolve(line, taps, {{2, 1, 1, -3, 1}}), {1, 2, 1}, {54, 5}));
  EXPECT_TRUE(
      is(convolve(counting({1, 1, 4}), counting({4, 1, 2}), {{}}, 2), {1, 1, 4}, {5, 11, 39, 53}));
  EXPECT_TRUE(is(pool(Combine::Max, -image, {{2, 2, 1, 1, 0}, {2, 2, 1, 0, 1}}), {1, 2, 2, 1},
                 {-1, -3, -4, -6}));
  EXPECT_TRUE(is(pool(Combine::Sum, counting({2, 2, 2}), {{2}}), {2, 1, 2}, {4, 6, 12, 14}));
}

TEST_F(Evaluate, SoftmaxAndNorms) {
  EXPECT_TRUE(is(softmax(floats({2, 2}, {0, 1000, std::log(3), -inf}), 0), {2, 2},
                 {0.25, 1, 0.75, 0}, 1e-7));
  EXPECT_TRUE(is(norm(floats({1, 2, 1}, {1, 7}), 1, {16}), {1, 2, 1}, {-0.6, 0.6}, 1e-7));
  EXPECT_TRUE(isList(norm(list(F32, {1, 7}), 0, {0, false}), {0.2, 1.4}, 1e-6));
  // The squares overflow f16.
  EXPECT_TRUE(isList(norm(list(F16, {-1000, 3000}), 0, {1e-12}), {-1, 1}));
}

TEST_F(Evaluate, Attention) {
  const Value k = floats({1, 2, 1, 1}, {0, std::log(3)});
  const Value v = floats({1, 2, 1, 1}, {4, 8});
  const Value q = floats({1, 3, 1, 1}, {2, 0, 2});
  EXPECT_TRUE(is(attention(q, k, v, {}, {0.5}), {1, 3, 1, 1}, {7, 6, 7}, 1e-6));
  EXPECT_TRUE(is(attention(q, k, v, {}, {0.5, true}), {1, 3, 1, 1}, {nan, 4, 7}, 1e-6));
  EXPECT_TRUE(
      is(attention(q, k, v, list(F32, {-inf, 0}), {1, true, true}), {1, 3, 1, 1}, {0, 0, 8}));
  const Value groups = counting({1, 1, 2, 1});
  EXPECT_TRUE(is(attention(counting({1, 2, 4, 1}), groups, groups, {}, {}), {1, 2, 4, 1},
                 {1, 1, 2, 2, 1, 1, 2, 2}));
}

TEST_F(Evaluate, AttentionWithLengths) {
  const Value k = floats({1, 3, 1, 1}, {0, std::log(3), nan});
  const Value v = floats({1, 3, 1, 1}, {4, 8, 100});
  const Value q = floats({1, 3, 1, 1}, {2, 0, 2});
  const auto over = [&](double length, Attention options) {
    return attention(q, k, v, {}, options, {}, list(I32, {length}));
  };
  EXPECT_TRUE(is(over(1, {0.5}), {1, 3, 1, 1}, {4, 4, 4}, 1e-6));
  EXPECT_TRUE(is(over(2, {0.5}), {1, 3, 1, 1}, {7, 6, 7}, 1e-6));
  EXPECT_TRUE(is(over(2, {0.5, true}), {1, 3, 1, 1}, {nan, 4, 7}, 1e-6));
  EXPECT_TRUE(
      is(over(2, {.scale = 0.5, .causal = true, .fill = 0}), {1, 3, 1, 1}, {6, 6, 7}, 1e-6));
  EXPECT_TRUE(is(over(0, {0.5}), {1, 3, 1, 1}, {nan, nan, nan}));
}

TEST_F(Evaluate, ControlFlow) {
  const auto body = std::make_shared<Function>();
  body->addParameter({Bool, {}});
  const Value x = body->addParameter({I32, {}});
  const Value limit = body->addParameter({I32, {}});
  body->addOutput(map(Pointwise::Lt, {x + x, limit}));
  body->addOutput(x + x);
  const auto other = std::make_shared<Function>();
  other->addOutput(other->addParameter({Bool, {}}));
  other->addParameter({I32, {}});
  other->addOutput(other->addParameter({I32, {}}));

  const Value yes = of(Bool, {}, {1});
  const Value no = of(Bool, {}, {0});
  const std::vector<Value> arguments{yes, of(I32, {}, {3}), of(I32, {}, {20})};
  EXPECT_TRUE(is(call(function_, body, arguments)[1], {}, {6}));
  EXPECT_TRUE(is(loop({body}, arguments)[1], {}, {24}));
  EXPECT_TRUE(is(loop({body}, {no, arguments[1], arguments[2]})[1], {}, {3}));
  EXPECT_TRUE(is(branch(yes, {body, other}, arguments)[1], {}, {6}));
  EXPECT_TRUE(is(branch(no, {body, other}, arguments)[1], {}, {20}));
}

TEST_F(Evaluate, RandomValuesFollowSplitMix64) {
  // Key 0 mixes to 0, for which the generator's first outputs are e220a8..., 6e789e... and
  // 06c45d...
  EXPECT_TRUE(
      isList(randomUniform(of(U64, {}, {0}), {3}), {0xe220a8p-24, 0x6e789ep-24, 0x06c45dp-24}));
}

TEST_F(Evaluate, NormalValuesHaveTheRightMoments) {
  const Value x = randomNormal(of(U64, {}, {7}), {40000});
  const Value square = x * x;
  EXPECT_TRUE(isList(reduce(Combine::Mean, x, {0}), {0}, 0.02));
  EXPECT_TRUE(isList(reduce(Combine::Mean, square, {0}), {1}, 0.03));
  EXPECT_TRUE(isList(reduce(Combine::Mean, square * square, {0}), {3}, 0.2));
}

TEST_F(Evaluate, LoadsOnlyTheWeightsThatItNeeds) {
  int loads = 0;
  const auto lazy = [&] {
    return constant(function_, std::make_shared<Weight>(TensorType{F32, {2}}, "w", [&] {
                      ++loads;
                      return Array(F32, {2});
                    }));
  };
  lazy();
  function_.addOutput(-lazy());
  evaluate(function_, {});
  EXPECT_EQ(loads, 1);
  // A weight that is read again is kept.
  for (int run = 0; run < 3; ++run)
    evaluate(function_, {});
  EXPECT_EQ(loads, 2);
}

} // namespace
} // namespace quadrel::ir
