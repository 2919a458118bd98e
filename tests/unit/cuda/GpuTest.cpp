// What only a GPU can show. QUADREL_TEST_BREADTH is how many tilings of each product are tried.
#include "compiler/cuda/Compile.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "quadrel/Error.hpp"
#include "runtime/cuda/Communicator.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "runtime/cuda/Resources.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using runtime::CudaExecutable;

class Gpu : public testing::Test {
protected:
  void SetUp() override {
    if (runtime::listGpus().empty())
      GTEST_SKIP() << "there is no GPU";
  }

  static std::unique_ptr<CudaExecutable> load(const Case &test, const runtime::CudaOptions &options,
                                              compiler::Precision precision = {},
                                              int64_t breadth = compiler::defaultBreadth,
                                              const Layer &layer = {}) {
    auto device = std::make_unique<CudaExecutable>(
        std::make_shared<const cuda::Program>(compiler::compileForCuda(
            layer.moduleOf(test), runtime::probeGpu(), {.precision = precision}, breadth)),
        options);
    for (size_t i = 0; i < test.inputs.size(); ++i)
      device->write(i, test.inputs[i]);
    return device;
  }

  static double errorOf(CudaExecutable &device, const Case &test) {
    device.execute();
    return relativeError(device.read(0), ir::evaluate(*test.function, test.inputs)[0]);
  }

  static int64_t freeBytes() {
    const runtime::ContextScope scope(runtime::primaryContext(0));
    size_t free = 0;
    size_t total = 0;
    runtime::api::driver().cuMemGetInfo_v2(&free, &total);
    return free;
  }
};

class GpuLayer : public Gpu, public testing::WithParamInterface<std::string> {};

TEST_P(GpuLayer, EveryCandidateIsRight) {
  const Layer &layer = layerNamed(GetParam());
  const Case test = caseOf(layer);
  const char *breadth = std::getenv("QUADREL_TEST_BREADTH");
  const auto observe = [](const runtime::Trial &trial) {
    EXPECT_TRUE(trial.isRight) << trial.task << ", " << trial.candidate << ": " << trial.failure
                               << " error " << trial.error;
  };
  const auto device =
      load(test, {.observe = observe}, layer.precision,
           breadth != nullptr ? std::stoi(breadth) : compiler::defaultBreadth, layer);
  EXPECT_LT(errorOf(*device, test), boundOf(layer, test));
}

INSTANTIATE_TEST_SUITE_P(, GpuLayer, testing::ValuesIn(layerNames()),
                         [](const auto &info) { return info.param; });

TEST_F(Gpu, RunsUntunedAndTunesOnlyOnce) {
  CaseBuilder b;
  b.output(dense(b, b.input({DType::F16, {72, 264}}), 88), {});
  int trials = 0;
  const auto count = [&](const runtime::Trial &) { ++trials; };
  EXPECT_LT(errorOf(*load(b.built(), {.tune = false, .observe = count}), b.built()), 3e-3);
  EXPECT_EQ(trials, 0);
  load(b.built(), {.observe = count});
  const int first = trials;
  EXPECT_GT(first, 1);
  EXPECT_LT(errorOf(*load(b.built(), {.observe = count}), b.built()), 3e-3);
  EXPECT_EQ(trials, first);
}

TEST_F(Gpu, WeighsAllKeysAlikeInHalfPrecisionWhereTheLeastFloatMasksThem) {
  for (const int64_t depth : {64, 5}) {
    CaseBuilder b;
    const TensorType heads{DType::F32, {1, 40, 2, depth}};
    const ir::Value keep = b.input({DType::F32, {1, 1, 40, 1}});
    const ir::Value zero = ir::scalarLike(keep, 0);
    const ir::Value mask = ir::map(ir::Pointwise::Select,
                                   {ir::map(ir::Pointwise::Lt, {keep, zero}), zero,
                                    ir::scalarLike(keep, std::numeric_limits<float>::lowest())});
    b.output(ir::attention(b.input(heads), b.input(heads), b.input(heads), mask, {.scale = 0.3}),
             {});
    EXPECT_LT(errorOf(*load(b.built(), {}, compiler::Precision::F16), b.built()), 3e-3) << depth;
  }
}

TEST_F(Gpu, GoesOnAfterRunningOutOfMemory) {
  CaseBuilder b;
  const ir::Value x = b.input({DType::F32, {1 << 20}});
  b.output(x * ir::reshape(x, {1 << 20, 1}), {});
  EXPECT_THROW(load(b.built(), {}), DeviceError);
  const Case test = caseOf(layerNamed("Norm"));
  EXPECT_LT(errorOf(*load(test, {.tune = false}), test), 3e-3);
}

TEST_F(Gpu, ExchangesArraysInOrderThroughNccl) {
  const Array first = arrayOf({DType::I32, {3}}, std::vector<double>{1, 2, 3});
  const Array second = arrayOf({DType::I32, {2}}, std::vector<double>{4, 5});
  std::vector<runtime::Communicator::Parcel> outgoing;
  std::vector<runtime::Communicator::Parcel> incoming;
  for (const Array &array : {first, Array(DType::I32, {0}), second}) {
    outgoing.push_back({GpuArray(array.type(), array.shape(), 0)});
    outgoing.back().array.write(array);
    incoming.push_back({GpuArray(array.type(), array.shape(), 0)});
  }
  runtime::Communicator(0, nullptr).exchange(outgoing, incoming, runtime::Stream(GpuStream{0}));
  EXPECT_EQ(differences(incoming[0].array.read(), first, {}), "");
  EXPECT_EQ(differences(incoming[2].array.read(), second, {}), "");
}

// These two need the GPU to themselves.

TEST_F(Gpu, AloneGivesOneResultInFlatMemoryOverManyRuns) {
  const auto device = load(caseOf(layerNamed("Encoder")), {.tune = false});
  device->execute();
  const Array first = device->read(0);
  const int64_t before = freeBytes();
  for (int run = 1; run <= 100000; ++run) {
    device->execute();
    if (run % 1000 == 0)
      ASSERT_EQ(differences(device->read(0), first, {}), "");
  }
  EXPECT_EQ(freeBytes(), before);
}

TEST_F(Gpu, AloneSharesWeightsBetweenVariants) {
  const auto weight = std::make_shared<ir::Weight>(Array(DType::F16, {8192, 8192}));
  const runtime::CudaOptions options{.weights = runtime::makeWeightStore(), .tune = false};
  const auto variant = [&](int64_t rows) {
    CaseBuilder b;
    b.output(ir::matmul(b.input({DType::F16, {rows, 8192}}), ir::constant(b.function(), weight)),
             {});
    return load(b.built(), options);
  };
  const auto first = variant(16);
  const int64_t before = freeBytes();
  const auto second = variant(17);
  EXPECT_LT(before - freeBytes(), weight->type().byteSize() / 4);
}

} // namespace
} // namespace quadrel::test
