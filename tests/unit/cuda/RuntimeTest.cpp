// The parts of the runtime that need no GPU.
#include "lib/ir/Ops.hpp"
#include "quadrel/Error.hpp"
#include "runtime/cuda/Probe.hpp"
#include "runtime/cuda/Weights.hpp"

#include <gtest/gtest.h>

namespace quadrel::runtime {
namespace {

TEST(Probe, SaysThatThereIsNoSuchGpu) {
  try {
    probeGpu(static_cast<int>(listGpus().size()));
    FAIL();
  } catch (const DeviceError &error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("there is no")) << error.what();
  }
}

TEST(Recipe, IsEqualOnlyForTheSameWorkOnTheSameWeight) {
  const auto newWeight = [] { return std::make_shared<ir::Weight>(Array(DType::F32, {64, 64})); };
  const auto keyOf = [](const std::shared_ptr<ir::Weight> &weight, int64_t start, double scale) {
    ir::Function function;
    const ir::Value rows = ir::sliceAxis(ir::constant(function, weight), 0, start, 8);
    return recipeOf(function, (rows * ir::scalarLike(rows, scale)).id).key;
  };
  const auto weight = newWeight();
  EXPECT_NE(keyOf(weight, 0, 2), "");
  EXPECT_EQ(keyOf(weight, 0, 2), keyOf(weight, 0, 2));
  EXPECT_NE(keyOf(weight, 0, 2), keyOf(weight, 8, 2));
  EXPECT_NE(keyOf(weight, 0, 2), keyOf(weight, 0, 3));
  EXPECT_NE(keyOf(weight, 0, 2), keyOf(newWeight(), 0, 2));
}

} // namespace
} // namespace quadrel::runtime
