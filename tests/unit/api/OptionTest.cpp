// An option that changes a result is heeded, or refused by name.
#include "tests/unit/api/Bench.hpp"

namespace quadrel::test {
namespace {

class Options : public Bench {
protected:
  Tensor table() { return tensor(FLOAT, {3, 1}, Floats{7, 8, 9}, "table"); }
  Tensor offsets(const Ints &values) { return tensor(UNSIGNED_INT, {values.size(), 1}, values); }
  Tensor slice(const Ints &rows, const OptionFlags &options) {
    return ops::multiSlice(graph, table(), offsets(rows), {0}, {1}, steps, {}, options);
  }

  const OptionFlags remap{{"remapOutOfBoundIndices", "true"}, {"validateIndices", "true"}};
  const OptionFlags padding{{"paddingIndexUsed", "true"}, {"validateIndices", "true"}};
};

TEST_F(Options, SayWhatAnOffsetOutOfRangeMeans) {
  expect(slice({1, 5, -1}, {}), {8, 0, 0});
  expect(slice({1, 5, -1}, remap), {8, 7, 7});
  expect(slice({3, 2}, padding), {0, 9});
  expect(ops::multiSlice(graph, table(), {2U, 4U}, 0, steps, {}, remap), {9, 7});
  expect(ops::dynamicSlice(graph, table(), offsets({4}), {0}, {2}, steps, {}, remap), {7, 8});
  expect(ops::dynamicSlice(graph, table(), offsets({3}), {0}, {2}, steps, {}, padding), {0, 0});
  const Tensor updated = table();
  const Tensor one = tensor(FLOAT, {1, 1, 1}, Floats{1});
  ops::multiUpdateAdd(graph, updated, one, offsets({5}), one, {0}, {1}, steps, {}, remap);
  ops::dynamicUpdate(graph, updated, one[0], offsets({3}), {0}, {1}, steps, {}, padding);
  ops::dynamicUpdate(graph, updated.reverse(0), one[0], offsets({4}), {0}, {1}, steps, {}, remap);
  ops::dynamicUpdate(graph, updated, one[0], offsets({4}), {0}, {1}, steps);
  ops::dynamicUpdate(graph, updated, one[0], offsets({-3}), {0}, {1}, steps);
  expect(updated, {8, 8, 1});
  verify();
  EXPECT_FAILS(OperationError, ops::multiSlice(graph, table(), {3U}, 0, steps), "offset 3");
  EXPECT_FAILS(OperationError, slice({0}, {{"validateIndices", "yes"}}), "'validateIndices'",
               "yes");
}

TEST_F(Options, ValidateIndices) {
  slice({0, 3}, {{"validateIndices", "true"}});
  EXPECT_FAILS(RunError, run(), "validateIndices", "3 indices of 'table'");
  steps = {};
  ops::multiUpdate(graph, table(), tensor(FLOAT, {1, 1, 1}), offsets({4}), {0}, {1}, steps, {},
                   padding);
  EXPECT_FAILS(RunError, run(), "validateIndices", "multiUpdate");
}

TEST_F(Options, PartialsOfHalves) {
  // Beyond 2048, a half that has 1 added to it stays as it is.
  Floats values(64, 1.0F / 16);
  values[0] = 4096;
  const Tensor row = tensor(HALF, {1, 64}, values);
  const Tensor ones = tensor(HALF, {64, 1}, Floats(64, 1));
  expect(linear::matMul(graph, row, ones, steps), {4100});
  const Tensor rounded = linear::matMul(graph, row, ones, steps, "", {{"partialsType", "half"}});
  expect(rounded, {isOnGpu() ? 4100.0 : 4096.0});
  verify();
  EXPECT_FAILS(OperationError, linear::matMul(graph, row, ones, steps, "", {{"partialsType", "x"}}),
               "'partialsType'");
}

TEST_F(Options, OtherAccumulatorsOfHalvesAreRefused) {
  const Tensor x = tensor(HALF, {2, 2}, Floats{1, 2, 3, 4});
  const OptionFlags halves{{"accumType.inVertex", "half"}};
  const OptionFlags floats{{"accumType.inVertex", "float"}};
  const OptionFlags mixed{{"partialsType.interTile", "half"}};
  EXPECT_FAILS(Unsupported, ops::reduce(graph, x, {0}, ops::Operation::ADD, steps, "", halves),
               "'accumType.inVertex'");
  EXPECT_FAILS(Unsupported, linear::matMul(graph, x, x, steps, "", mixed),
               "'partialsType.interTile'");
  EXPECT_FAILS(Unsupported, nn::bn::batchNormStatistics(graph, x, 0, steps, false, false, HALF),
               "'partialsType'");
  expect(ops::reduce(graph, x, {0}, ops::Operation::ADD, steps, "", floats), {4, 6});
  expect(ops::reduce(graph, x, {0}, ops::Operation::MAX, steps, "", halves), {3, 4});
  const Tensor wide = tensor(FLOAT, {2, 2}, Floats{1, 2, 3, 4});
  expect(nn::bn::batchNormStatistics(graph, wide, 0, steps, false, false, HALF).first, {2, 3});
  verify();
}

TEST_F(Options, LibraryCallsRaiseTrappedExceptions) {
  if (isOnGpu())
    GTEST_SKIP() << "a GPU has no traps";
  const Tensor x = tensor(FLOAT, {2}, Floats{4, -1});
  ops::sqrtInPlace(graph, x, steps, "root");
  run();
  EXPECT_FAILS(RunError,
               Engine(graph, steps, {{"debug.floatPointOpException", "true"}}).loadAndRun(device),
               "'root'", "NaN");
  // A NaN that was there already raises nothing.
  setFloatingPointBehaviour(graph, steps, {});
  ops::negInPlace(graph, x, steps);
  run();
}

TEST_F(Options, RoundingThatHalvesLackIsRefused) {
  setStochasticRounding(graph, steps, false);
  setFloatingPointBehaviour(graph, steps, {true, true, true, false, true});
  const OptionFlags stochastic{{"prng.enableStochasticRounding", "true"}};
  checkGraph(graph, {steps}, stochastic);
  tensor(HALF, {1}, Floats{}, "activations");
  run();
  EXPECT_FAILS(Unsupported, Engine(graph, steps, stochastic), "prng.enableStochasticRounding");
  setenv("POPLAR_ENGINE_OPTIONS", R"({"debug.nanOverflowMode": true})", 1);
  EXPECT_FAILS(Unsupported, run(), "debug.nanOverflowMode");
  unsetenv("POPLAR_ENGINE_OPTIONS");
  setStochasticRounding(graph, steps, true);
  EXPECT_FAILS(Unsupported, run(), "stochastic rounding", "'activations'");
  setFloatingPointBehaviour(graph, steps, {true, true, false, false, false});
  EXPECT_FAILS(Unsupported, run(), "'oflo'", "largest half");
}

TEST_F(Options, TheSeedStartsTheGenerator) {
  const Tensor drawn = rng::normal(graph, nullptr, 0, tensor(FLOAT, {4}), FLOAT, 0, 1, steps);
  graph.createHostRead("drawn", drawn);
  const auto draw = [&](const char *seed) {
    engine.emplace(graph, steps, OptionFlags{{"prng.seed", seed}}).loadAndRun(device);
    return read("drawn", drawn);
  };
  EXPECT_EQ(draw("16"), draw("0x10"));
  EXPECT_NE(draw("16"), draw("17"));
  EXPECT_FAILS(InputError, draw("many"), "'prng.seed'");
}

} // namespace
} // namespace quadrel::test
