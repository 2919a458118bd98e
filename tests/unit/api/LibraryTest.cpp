// Library operations, against values worked by hand or by plain loops.
#include "tests/unit/api/Bench.hpp"

#include <numeric>

namespace quadrel::test {
namespace {

using namespace expr;
using Library = Bench;
using Doubles = std::vector<double>;

Doubles ramp(size_t count) {
  Doubles values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = static_cast<double>(i * 7 % 11) - 5;
  return values;
}

TEST_F(Library, EachFloatFunctionAgreesWithTheHosts) {
  const Doubles values{-2.5, -0.75, 0, 0.5, 1.25, 3.5};
  const Tensor x = tensor(FLOAT, {6}, values);
  const Tensor y = x.reverse(0);
  const auto compare = [&](const Expr &expression, double (*function)(double, double),
                           int line = __builtin_LINE()) {
    Doubles expected(values.size());
    std::transform(values.begin(), values.end(), values.rbegin(), expected.begin(), function);
    expect(ops::map(graph, expression, {x, y}, steps), expected, 1e-6, line);
  };
  compare(Round(_1), [](double a, double) { return std::round(a); });
  compare(Trunc(_1), [](double a, double) { return std::trunc(a); });
  compare(Cbrt(_1), [](double a, double) { return std::cbrt(a); });
  compare(Atan2(_1, _2), [](double a, double b) { return std::atan2(a, b); });
  compare(Atan2(_1, _1), [](double a, double) { return std::atan2(a, a); });
  compare(Rem(_1, 2), [](double a, double) { return std::fmod(a, 2); });
  compare(-Neg(Square(_1)) + 1 / Exp(_2),
          [](double a, double b) { return (a * a) + std::exp(-b); });
  compare(Select(_1, 9, _1 > _2 || _1 == 0),
          [](double a, double b) { return a > b || a == 0 ? a : 9; });
  compare(Clamp(_1, -1, Const(1)), [](double a, double) { return std::clamp(a, -1.0, 1.0); });
  compare(IsInf(Inv(_1)), [](double a, double) { return a == 0 ? 1.0 : 0; });
  compare(IsNaN(Sqrt(_1)), [](double a, double) { return a < 0 ? 1.0 : 0; });
  compare(Cast(_1, INT), [](double a, double) { return std::trunc(a); });
  verify();
}

TEST_F(Library, IntegersShiftAndCount) {
  const Tensor x = tensor(INT, {3}, Ints{-8, 7, 0x10101});
  expect(ops::shiftRight(graph, x, 28, steps), {15, 0, 0});
  expect(ops::shiftRightSignExtend(graph, x, 1, steps), {-4, 3, 0x8080});
  expect(ops::popcount(graph, x, steps), {29, 3, 3});
  expect(ops::div(graph, 100, x, steps), {-12, 14, 0});
  expect(ops::allTrue(graph, ops::neq(graph, x, 0, steps), steps), {1});
  expect(ops::allTrue(graph, ops::gt(graph, x, 0, steps), steps), {0});
  EXPECT_FAILS(OperationError, ops::mul(graph, x, 0.5, steps), "mul", "0.5", "not whole");
  EXPECT_FAILS(OperationError, ops::add(graph, x, x.reinterpret(FLOAT), steps, "sum"), "add 'sum'",
               "int and float");
  EXPECT_FAILS(OperationError, ops::add(graph, x, x.slice(0, 2), steps), "add", "3", "2");
  EXPECT_FAILS(OperationError, ops::negInPlace(graph, x.broadcast(2, 0), steps), "'x'", "twice");
  verify();
}

TEST_F(Library, NeighbouringCallsSeeEachOthersWrites) {
  const Tensor x = tensor(FLOAT, {2, 2}, Floats{1, 2, 3, 4});
  const Tensor before = ops::mul(graph, x, 10, steps);
  ops::addInPlace(graph, x, x.transpose(), steps);
  ops::addInPlace(graph, x[0], x[1], steps);
  ops::scaledAddTo(graph, x, before, -0.5, steps);
  const Tensor halves = ops::cast(graph, x, HALF, steps);
  ops::scaledAddTo(graph, halves, 2, x[0], x[1][1], steps);
  ops::fill(graph, before.transpose()[1], steps, 7);
  expect(x, {2, 3, -10, -12});
  expect(halves, {-20, -30, -44, -60});
  expect(before, {10, 7, 30, 7});
  verify();
}

TEST_F(Library, AResultThatOnlyTheNextCallReadsTakesNoMemory) {
  const Tensor x = graph.addVariable(FLOAT, {8000}, VariableMappingMethod::LINEAR);
  const Tensor first = ops::exp(graph, x, steps);
  ops::addInPlace(graph, x, first, steps);
  const int64_t fused = checkGraph(graph, {steps}).fullestTile.at(0).bytes;
  graph.createHostRead("first", first);
  EXPECT_EQ(checkGraph(graph, {steps}).fullestTile.at(0).bytes, fused + 4000);
  EXPECT_EQ(graph.getTileMapping(first), graph.getTileMapping(x));
}

TEST_F(Library, Reductions) {
  using ops::Operation;
  const Tensor x = tensor(FLOAT, {2, 3}, Floats{1, 2, 3, -4, 5, 6});
  expect(ops::reduce(graph, x, {0}, Operation::ADD, steps), {-3, 7, 9});
  expect(ops::reduce(graph, x, {1}, Operation::MUL, steps), {6, -120});
  expect(ops::reduce(graph, x, INT, {0, 1}, Operation::MIN, steps), {-4});
  expect(ops::reduce(graph, x[0], {0}, Operation::LOG_ADD, steps), {3.4076059}, 1e-6);
  const Tensor total = tensor(FLOAT, {2}, Floats{100, 200});
  std::vector<ComputeSet> sets;
  ops::reduceWithOutput(graph, x, total, {1}, {Operation::SQUARE_ADD, true, x[0][1]}, sets);
  for (const ComputeSet &set : sets)
    steps.add(Execute(set));
  expect(total, {128, 354});
  EXPECT_FAILS(OperationError, ops::reduce(graph, x, {2}, Operation::ADD, steps), "no dimension 2");
  verify();
}

TEST_F(Library, OperandsAreNotConvertedToTheResultsTypeEarly) {
  using ops::Operation;
  const Tensor x = tensor(INT, {2}, Ints{-1, 5});
  const Tensor fractions = tensor(FLOAT, {1, 2}, Floats{0.5, 1.5});
  expect(ops::reduce(graph, x, UNSIGNED_INT, {0}, Operation::MAX, steps), {5});
  expect(ops::reduce(graph, x.reinterpret(UNSIGNED_INT), INT, {0}, Operation::MIN, steps), {5});
  expect(ops::reduce(graph, ops::gt(graph, x, 0, steps), INT, {0}, Operation::LOGICAL_OR, steps),
         {1});
  const Tensor halves = tensor(HALF, {1, 2}, Floats{1.5, 1.5});
  expect(linear::matMul(graph, halves, halves.transpose(), steps, INT), {4});
  const Tensor large = tensor(INT, {1, 1}, Ints{1 << 20});
  expect(linear::matMul(graph, large, large, steps, FLOAT), {0x1p40});

  const Tensor sums = tensor(INT, {3, 1}, Ints{1, 1, 1});
  const Tensor ten = tensor(INT, {1, 1, 1}, Ints{10});
  ops::scaledAddTo(graph, sums[0], ten, fractions[0][0], steps);
  ops::scaledAddTo(graph, sums[1], fractions[0][1], 2, steps);
  ops::multiUpdateAdd(graph, sums, ten, tensor(UNSIGNED_INT, {1, 1}, Ints{2}), fractions[0][1], {0},
                      {1}, steps);
  expect(sums, {6, 4, 16});
  expect(rng::dropout(graph, nullptr, 0, ten, ten, 1, 1.5, steps), {15});

  const Tensor counted = graph.addVariable(HALF, {2050}, VariableMappingMethod::LINEAR);
  ops::iota(graph, counted, 1, steps);
  expect(counted[2049], {2050});
  EXPECT_FAILS(OperationError,
               nn::nonLinearity(graph, nn::NonLinearityType::HARD_SIGMOID, x, steps),
               "hard sigmoid", "i32");
  verify();
}

TEST_F(Library, NumbersThatMeetNoTensorKeepTheirValues) {
  const Tensor flags = tensor(BOOL, {2}, Ints{1, 0});
  expect(ops::map(graph, Select(1, 0.5, _1), {flags}, steps), {1, 0.5});
  expect(ops::map(graph, _1 && Const(2) < Const(3), {flags}, steps), {1, 0});
  expect(ops::map(graph, Cast(Const(int64_t{1} << 40), FLOAT), {}, steps), {0x1p40});
  verify();
}

TEST_F(Library, AnOperandThatIsUsedTwiceIsWorkedOutOnce) {
  Expr root = _1;
  for (int step = 0; step < 40; ++step)
    root = (root + _1 / root) / 2;
  expect(ops::map(graph, root, {tensor(FLOAT, {2}, Floats{9, 1e6})}, steps), {3, 1000}, 1e-6);
  verify();
}

TEST_F(Library, SlicesAndUpdatesAtOffsetsFromData) {
  const Tensor x = tensor(INT, {3, 3}, Ints{0, 1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor at = tensor(UNSIGNED_INT, {2}, Ints{2, 1});
  const Tensor corner = ops::dynamicSlice(graph, x, at, {0, 1}, {2, 2}, steps);
  expect(corner, {7, 8, 1, 2});
  expect(ops::dynamicSlice(graph, x[0], tensor(INT, {1}, Ints{-4}), {0}, {2}, steps), {2, 0});
  const Tensor far = tensor(LONGLONG, {1}, std::vector{(int64_t{1} << 32) + 1});
  expect(ops::dynamicSlice(graph, x[0], far, {0}, {1}, steps), {2});
  const Tensor columns = ops::multiSlice(graph, x, at.expand({1}), {1}, {1}, steps);
  EXPECT_EQ(columns.shape(), (Sizes{2, 3, 1}));
  expect(columns, {2, 5, 8, 1, 4, 7});
  const Tensor y = util::duplicate(graph, x, steps);
  ops::multiUpdateAdd(graph, y, columns, at.slice(0, 1).broadcast(2, 0), x[0][2], {1}, {1}, steps);
  expect(y, {0, 1, 8, 3, 4, 23, 6, 7, 38});
  ops::dynamicUpdate(graph, x, ops::neg(graph, corner, steps), at, {0, 1}, {2, 2}, steps);
  expect(x, {0, -1, -2, 3, 4, 5, 6, -7, -8});
  const Tensor hot = tensor(HALF, {2, 3});
  ops::encodeOneHot(graph, at, hot, steps);
  expect(hot, {0, 0, 1, 0, 1, 0});
  const Tensor counted = tensor(INT, {3});
  ops::iota(graph, counted, -1, steps);
  steps.add(ops::countedLoop(graph, 4, [&](const Tensor &index) {
    Sequence trip;
    ops::addInPlace(graph, counted, index.reinterpret(INT), trip);
    return trip;
  }));
  expect(counted, {5, 6, 7});
  verify();
}

TEST_F(Library, PaddingSortingAndTopK) {
  const Tensor x = tensor(FLOAT, {5}, Floats{3, 9, 1, 9, 4});
  expect(ops::pad(graph, x, 2, -3, 0, 7), {7, 7, 3, 9});
  expect(ops::pad(x, {2}, {1}, ops::padding::Type::REFLECT), {1, 9, 3, 9, 1, 9, 4, 9});
  expect(ops::pad(x, {1}, {2}, ops::padding::Type::EDGE), {3, 3, 9, 1, 9, 4, 4, 4});
  const auto [values, indices] =
      ops::topKWithPermutation(graph, steps, x, {3, true, ops::SortOrder::ASCENDING});
  expect(values, {4, 9, 9});
  expect(indices, {4, 1, 3});
  expect(ops::topK(graph, steps, x, {2, false, ops::SortOrder::ASCENDING}), {1, 3});
  expect(ops::sort(graph, x, 0, steps), {1, 3, 4, 9, 9});
  expect(nn::argMax(graph, x, steps), {1});
  verify();
}

TEST_F(Library, MatrixProducts) {
  const Doubles a = ramp(2 * 5 * 19);
  const Doubles b = ramp(2 * 19 * 7);
  Doubles c(2 * 5 * 7);
  for (size_t i = 0; i < c.size(); ++i)
    for (size_t k = 0; k < 19; ++k)
      c[i] += a[(i / 7 * 19) + k] * b[(((i / 35 * 19) + k) * 7) + (i % 7)];
  const Tensor left = tensor(HALF, {2, 5, 19}, a);
  const Tensor right = tensor(HALF, {2, 19, 7}, b);
  expect(linear::matMulGrouped(graph, left, right, steps, FLOAT), c);
  expect(linear::matMul(graph, right[0].transpose(), left[0].transpose(), steps).transpose(),
         {c.begin(), c.begin() + 35});
  EXPECT_FAILS(OperationError, linear::matMul(graph, left[0], left[0], steps),
               "{5,19} by shape {5,19}");
  verify();
}

TEST_F(Library, ConvolutionsApplyEveryTransform) {
  linear::ConvParams params(FLOAT, 1, {6}, {3}, 2, 1, 2);
  params.inputTransform = {{1}, {0}, {2}, {2}, {1}, {true}};
  params.kernelTransform = {{0}, {1}, {3}, {1}, {0}, {true}};
  params.outputTransform = {{1}, {0}, {2}, {0}, {1}};
  const Doubles x = ramp(4 * 6);
  const Doubles w = ramp(4 * 3);
  Doubles y;
  for (size_t group = 0; group < 2; ++group) {
    Doubles sums(5);
    for (size_t channel = 2 * group; channel < (2 * group) + 2; ++channel) {
      const double *i = &x[channel * 6];
      const double *k = &w[channel * 3];
      const Doubles input{0, i[5], 0, i[4], 0, i[3], 0, i[2], 0, i[1], 0, 0};
      const Doubles kernel{k[1], 0, 0, k[0], 0};
      for (size_t out = 0; out < 4; ++out)
        sums[out] =
            std::inner_product(kernel.begin(), kernel.end(), &input[1 + (2 * out)], sums[out]);
    }
    y.insert(y.end(), sums.begin(), sums.end());
  }
  expect(linear::convolution(graph, tensor(FLOAT, {1, 4, 6}, x), tensor(FLOAT, {2, 1, 2, 3}, w),
                             params, false, steps),
         y);

  const Tensor image = tensor(FLOAT, {1, 1, 2, 3}, Floats{1, 2, 3, 4, 5, 6});
  const Tensor out =
      linear::convolution(graph, image, tensor(FLOAT, {1, 1, 2, 2, 1}, Floats{1, 10, 0, -1}),
                          {FLOAT, 1, {2, 3}, {2, 1}, 1, 2, 1}, true, steps);
  linear::addBias(graph, out, image[0][0][0].slice(0, 2), steps);
  expect(out, {15, 26, 37, 1, 0, -1});
  const auto pool = [&](nn::PoolingType type) {
    return nn::pooling::pool(graph, {type, {2, 3}, {2, 2}, {1, 2}, {0, 0}, {0, 1}, 1, 1, FLOAT},
                             image, steps);
  };
  expect(pool(nn::PoolingType::MAX), {5, 6});
  expect(pool(nn::PoolingType::AVG), {3, 4.5});
  verify();
}

TEST_F(Library, GradientsAreTheSlopesOfTheirNonLinearities) {
  using enum nn::NonLinearityType;
  const Tensor x = tensor(FLOAT, {4}, Floats{-3, -0.5, 0.25, 2});
  const Tensor one = tensor(FLOAT, {4}, Floats{1, 1, 1, 1});
  for (const auto type : {SIGMOID, HARD_SIGMOID, RELU, TANH, GELU, GELU_ERF, SWISH}) {
    const auto at = [&](float shift) {
      return nn::nonLinearity(graph, type, ops::add(graph, x, shift, steps), steps);
    };
    const bool takesOutput = type == SIGMOID || type == RELU || type == TANH;
    const Tensor slope =
        nn::nonLinearityInputGradient(graph, type, takesOutput ? at(0) : x, one, steps);
    expect(ops::map(graph, _1 - (_2 - _3) / 0.02, {slope, at(0.01), at(-0.01)}, steps), Doubles(4),
           1e-4);
  }
  verify();
}

TEST_F(Library, SoftmaxAndLoss) {
  const Tensor x = ops::log(graph, tensor(FLOAT, {3, 2}, Floats{1, 3, 4, 1, 1, 1}), steps);
  const Tensor p = nn::softmax(graph, x, steps);
  expect(nn::logSoftmax(graph, x[0], steps), {std::log(0.25), std::log(0.75)}, 1e-6);
  const Tensor loss = tensor(FLOAT, {3});
  const Tensor deltas = tensor(FLOAT, {3, 2});
  const Tensor correct = tensor(UNSIGNED_INT, {1}, Ints{10});
  steps.add(nn::calcLoss(graph, p, tensor(INT, {3}, Ints{1, 1, -1}), loss, deltas, correct,
                         nn::CROSS_ENTROPY_LOSS));
  expect(loss, {-std::log(0.75), -std::log(0.2), 0}, 1e-6);
  expect(deltas, {0.25, -0.25, 0.8, -0.8, 0, 0}, 1e-6);
  expect(correct, {11});
  verify();
}

TEST_F(Library, Norms) {
  const Tensor x = tensor(FLOAT, {2, 4}, Floats{1, 2, 5, 10, 3, 6, 1, 2});
  const Tensor gamma = tensor(FLOAT, {4}, Floats{1, 2, 3, 4});
  const auto [mean, scale] = nn::bn::batchNormStatistics(graph, x, 0, steps, false);
  expect(mean, {2, 4, 3, 6}, 1e-6);
  expect(nn::bn::batchNormalise(graph, x, gamma, gamma, mean, scale, steps).first,
         {0, 0, 6, 8, 2, 4, 0, 0}, 1e-5);
  const auto strided = nn::gn::groupNormStatistics(graph, x, 0, steps, 2, false);
  expect(strided.first, {3, 6, 2, 4}, 1e-6);
  expect(
      nn::gn::groupNormalise(graph, x, gamma, gamma, strided.first, strided.second, steps).second,
      {-1, -1, 1, 1, 1, 1, -1, -1}, 1e-5);
  expect(nn::gn::groupNormStatistics(graph, x, 0, steps, 2, false, false, FLOAT, {},
                                     {{"groupNormStridedChannelGrouping", "false"}})
             .first,
         {1.5, 7.5, 4.5, 1.5}, 1e-6);
  expect(nn::ln::layerNormStatistics(graph, x, 0, steps, true).second,
         {std::sqrt(3.0 / 49), std::sqrt(3.0 / 14)}, 1e-6);
  verify();
}

TEST_F(Library, RandomNumbersHaveTheirDistributionsAndHeedSeeds) {
  const Tensor like = graph.addVariable(FLOAT, {20000}, VariableMappingMethod::LINEAR);
  const Tensor seed = tensor(UNSIGNED_INT, {2}, Ints{1, 2});
  const auto meanOf = [&](const Expr &expression, const std::vector<Tensor> &tensors) {
    const Tensor terms = ops::map(graph, Cast(expression, FLOAT) / 20000, tensors, steps);
    return ops::reduce(graph, terms, {0}, ops::Operation::ADD, steps);
  };
  const auto die = [&](const Tensor *given, unsigned modifier) {
    return rng::uniform(graph, given, modifier, like, INT, 1, 6, steps);
  };
  const Tensor first = die(&seed, 0);
  expect(meanOf(_1, {first}), {3.5}, 0.01);
  expect(meanOf(_1 == _2, {first, die(&seed, 0)}), {1}, 1e-3);
  expect(meanOf(_1 == _2, {first, die(&seed, 1)}), {1.0 / 6}, 0.01);
  expect(meanOf(_1 == _2, {die(nullptr, 0), die(nullptr, 0)}), {1.0 / 6}, 0.01);
  rng::setSeed(graph, seed, 0, steps);
  expect(meanOf(_1 == _2, {first, die(nullptr, 0)}), {1}, 1e-3);
  expect(meanOf(Square(_1 - 3), {rng::normal(graph, &seed, 0, like, FLOAT, 3, 2, steps)}), {4},
         0.03);
  // A normal that is cut at one standard deviation has a variance of 0.2911.
  expect(meanOf(Square(_1), {rng::truncatedNormal(graph, &seed, 0, like, FLOAT, 0, 1, 1, steps)}),
         {0.2911}, 0.005);
  const Tensor kept = rng::bernoulli(graph, &seed, 0, like, FLOAT, 0.8, steps);
  expect(meanOf(_1, {rng::dropout(graph, &seed, 1, kept, like, 0.25, 4, steps)}), {0.8}, 0.02);
  verify();
}

/// Two chips of 8 tiles, 10 MB in all.
class FullChips : public Bench {
protected:
  FullChips() : Bench(2) {}

  Tensor counting(const Sizes &shape) {
    Tensor made = graph.addVariable(INT, shape, VariableMappingMethod::LINEAR);
    Ints values(made.numElements());
    std::iota(values.begin(), values.end(), 0);
    graph.setInitialValue(made, values);
    return made;
  }
};

TEST_F(FullChips, ElementWiseCallsAndReductionsGoInPortions) {
  const size_t rows = 1999;
  const size_t columns = 901;
  const Tensor x = counting({rows, columns});
  const Tensor bias = counting({columns});
  ops::mapInPlace(graph, (_1 + _2 * _3) % 7, {x, bias, bias[2]}, steps);
  Doubles values(rows * columns);
  Doubles squares(columns);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<double>((i + (i % columns * 2)) % 7);
    squares[i % columns] += values[i] * values[i];
  }
  expect(x, values);
  expect(ops::reduce(graph, x, {0}, ops::Operation::SQUARE_ADD, steps), squares);
  expect(ops::reduce(graph, x, {0, 1}, ops::Operation::ADD, steps),
         {std::accumulate(values.begin(), values.end(), 0.0)});
  verify();
}

TEST_F(FullChips, ACallThatReadsOtherPartsOfItsOutputStaysWhole) {
  const Tensor x = counting({200000});
  ops::addInPlace(graph, x, x.reverse(0), steps);
  expect(x, Doubles(200000, 199999));
  verify();
}

TEST_F(FullChips, ResultsShareMemoryOnceTheyAreDead) {
  Tensor x = counting({200000});
  const Tensor early = ops::neg(graph, x, steps);
  const Tensor sums = tensor(INT, {2});
  Sequence body;
  ops::addInPlace(graph, sums[0], early[199999], body);
  for (int i = 0; i < 30; ++i) {
    x = ops::add(graph, x, 1, body);
    body.add(Copy(x[5], sums[1]));
  }
  steps.add(Repeat(2, body));
  expect(sums, {-2 * 199999, 35});
  verify();
}

TEST_F(Library, AResultLastsIfAnEarlierStepOrAnotherProgramReadsIt) {
  const Tensor x = tensor(INT, {4}, Ints{1, 2, 3, 4});
  const Tensor seen = tensor(INT, {3, 4});
  Sequence first;
  Sequence second;
  const Tensor carried = ops::mul(graph, x, 10, first);
  const Tensor kept = ops::mul(graph, x, 100, second);
  Sequence body{Copy(carried, seen[0]), first, Copy(x[0], seen[2][0])};
  const Tensor brief = ops::neg(graph, x, body);
  body.add(Copy(brief, seen[2]));
  expect(seen, {10, 20, 30, 40, 100, 200, 300, 400, -1, -2, -3, -4});
  engine.emplace(graph,
                 std::vector<Program>{second, Sequence{Repeat(2, body), Copy(kept, seen[1])}});
  engine->loadAndRun(device, 0);
  engine->run(1);
  verify();
}

TEST(VirtualGraphs, KeepLibraryCallsToTheirOwnTiles) {
  Graph graph(smallDevice(2));
  const std::vector<int64_t> idle = checkGraph(graph, {}).tilePeakBytes[0];
  Graph part = graph.createVirtualGraph(10, 14);
  const Tensor x = part.addVariable(FLOAT, {64, 64}, VariableMappingMethod::LINEAR);
  Sequence steps;
  linear::matMul(part, x, x, steps);
  const auto peaks = checkGraph(graph, {steps}).tilePeakBytes;
  for (size_t tile = 0; tile < 16; ++tile)
    EXPECT_EQ(peaks[tile / 8][tile % 8] > idle[0] + 1000, tile >= 10 && tile < 14) << tile;
}

} // namespace
} // namespace quadrel::test
