// Buffers on a GPU: streams, captured graphs, tuning and binding. The device suite checks the ops.

#include "compiler/cuda/Compile.hpp"
#include "lib/frontend/Segment.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Elements.hpp"
#include "quadrel/Error.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using namespace ir;
using namespace runtime;

class GpuBuffer : public testing::Test {
protected:
  void SetUp() override {
    if (listGpus().empty())
      GTEST_SKIP() << "there is no GPU";
  }

  static std::unique_ptr<CudaExecutable> load(const Case &test, const CudaOptions &options) {
    return std::make_unique<CudaExecutable>(
        std::make_shared<const cuda::Program>(
            compiler::compileForCuda(test.module(), probeGpu(), {})),
        options);
  }

  static std::shared_ptr<CudaBuffer> bufferOf(const Array &contents) {
    auto buffer = std::make_shared<CudaBuffer>(TensorType{contents.type(), contents.shape()}, 0);
    buffer->write(contents);
    return buffer;
  }

  /// Adds 1 to each element of a buffer, which is large enough that runs would overlap.
  std::unique_ptr<CudaExecutable> counter() const {
    CaseBuilder b;
    const Value count = b.buffer(counts);
    b.update(count, count + 1);
    return load(b.built(), {});
  }

  static StreamRun runOfCounter() {
    const GpuArray none(DType::U8, {0}, 0);
    return {{none}, {none}};
  }

  void expectCount(const CudaBuffer &buffer, int64_t count) const {
    EXPECT_EQ(std::ranges::count(elementsOf<int64_t>(buffer.read()), count), counts.size());
  }

  const TensorType counts{DType::I32, {1 << 22}};
};

/// x, w -> x w, with a step of w in the epilogue of a product that is large enough for cuBLASLt.
Case trainingStep(DType type) {
  CaseBuilder b;
  const Value x = b.input({type, {512, 1024}}, 0.1);
  const Value w = b.buffer({type, {512, 1024}}, 0.1);
  const Value y = matmul(x, transpose(w, {1, 0}));
  b.output(y, {});
  b.update(w, w + matmul(transpose(y, {1, 0}), x));
  return b.built();
}

TEST_F(GpuBuffer, EveryCandidateUpdatesInPlaceAndTrialsLeaveBuffersAlone) {
  for (const DType type : {DType::F32, DType::F16}) {
    const Case test = trainingStep(type);
    int trials = 0;
    const auto observe = [&](const Trial &trial) {
      ++trials;
      EXPECT_TRUE(trial.isRight) << trial.task << ", " << trial.candidate << ": " << trial.failure;
    };
    const auto device = load(test, {.tune = false, .observe = observe});
    const auto weights = bufferOf(test.inputs[1]);
    device->write(0, test.inputs[0]);
    device->bind(1, weights);
    for (int run = 0; run < 2; ++run) {
      const std::vector<Array> expected =
          evaluate(*test.function, {test.inputs[0], weights->read()});
      device->execute();
      const Array after = weights->read();
      EXPECT_LT(relativeError(after, expected[1]), isHalf(type) ? 3e-3 : 1e-5);
      device->tune();
      EXPECT_FALSE(device->profile().empty());
      EXPECT_EQ(bytesOf(weights->read()), bytesOf(after));
      EXPECT_LT(relativeError(device->read(0), expected[0]), isHalf(type) ? 3e-3 : 1e-5);
    }
    EXPECT_GT(trials, 0);
  }
}

TEST_F(GpuBuffer, EveryCandidateReadsDepthMajorMatrices) {
  CaseBuilder b;
  for (const DType type : {DType::F16, DType::F32})
    for (const auto &[left, right] : {std::pair<Shape, Shape>{{3, 520}, {520, 264}},
                                      {{3, 70, 72}, {3, 72, 136}},
                                      {{96, 96}, {96, 96}}}) {
      const Value x = b.input({type, left});
      const Value w = b.buffer({type, right}, 0.1);
      b.output(matmul(x, sliceAxis(w, -1, 8, right.back() - 8)));
    }
  const Case &test = b.built();
  int64_t libraryTrials = 0;
  const auto observe = [&](const Trial &trial) {
    libraryTrials += trial.candidate.starts_with("cuBLASLt") ? 1 : 0;
    EXPECT_TRUE(trial.isRight) << trial.task << ", " << trial.candidate << ": " << trial.failure;
  };
  const auto device = load(test, {.observe = observe});
  for (const int64_t parameter : test.resident)
    device->bind(parameter, bufferOf(test.inputs[parameter]));
  const std::vector<Array> found = device->run(test.inputs);
  const std::vector<Array> expected = evaluate(*test.function, test.inputs);
  for (size_t i = 0; i < found.size(); ++i)
    EXPECT_EQ(differences(found[i], expected[i], test.tolerances[i]), "") << i;
  EXPECT_GE(libraryTrials, std::ssize(found));
}

TEST_F(GpuBuffer, AHostRunUsesWhicheverBufferIsBound) {
  const Case test = trainingStep(DType::F32);
  const std::vector<Array> expected = evaluate(*test.function, test.inputs);
  const auto device = load(test, {.tune = false});
  const std::vector buffers{bufferOf(test.inputs[1]), bufferOf(test.inputs[1])};
  for (const auto &buffer : buffers) {
    device->bind(1, buffer);
    const std::vector<Array> outputs = device->run({test.inputs[0], Array()});
    EXPECT_LT(relativeError(outputs[0], expected[0]), 1e-5);
    EXPECT_TRUE(frontend::isPlaceholder(outputs[1]));
  }
  for (const auto &buffer : buffers)
    EXPECT_LT(relativeError(buffer->read(), expected[1]), 1e-5);
}

TEST_F(GpuBuffer, RunsOnAnyStreamsTakeTurnsOnABuffer) {
  const auto buffer = std::make_shared<CudaBuffer>(counts, 0);
  const std::array devices{counter(), counter()};
  const ContextScope scope(primaryContext(0));
  const std::array<Stream, 2> streams;
  const StreamRun run = runOfCounter();
  for (int i = 0; i < 200; ++i) {
    devices[i % 2]->bind(0, buffer);
    devices[i % 2]->enqueue(run, addressOf(streams[i % 2].handle()));
  }
  devices[0]->execute();
  devices[1]->enqueue(run, addressOf(streams[1].handle()));
  expectCount(*buffer, 202);
}

TEST_F(GpuBuffer, EachLaunchOfACapturedRunUpdatesTheBuffer) {
  const auto buffer = std::make_shared<CudaBuffer>(counts, 0);
  const auto device = counter();
  device->bind(0, buffer);
  const ContextScope scope(primaryContext(0));
  const api::Driver &driver = api::driver();
  const Stream stream;
  Handle graph = nullptr;
  Handle executable = nullptr;
  ASSERT_EQ(driver.cuGraphCreate(&graph, 0), 0);
  ASSERT_EQ(driver.cuStreamBeginCaptureToGraph(stream.handle(), graph, nullptr, nullptr, 0, 0), 0);
  device->enqueue(runOfCounter(), addressOf(stream.handle()));
  device->enqueue(runOfCounter(), addressOf(stream.handle()));
  ASSERT_EQ(driver.cuStreamEndCapture(stream.handle(), &graph), 0);
  ASSERT_EQ(driver.cuGraphInstantiateWithFlags(&executable, graph, 0), 0);
  expectCount(*buffer, 0);
  for (int round = 1; round <= 2; ++round) {
    for (int launch = 0; launch < 50; ++launch)
      ASSERT_EQ(driver.cuGraphLaunch(executable, stream.handle()), 0);
    device->enqueue(runOfCounter(), 0);
    expectCount(*buffer, round * 101);
  }
  driver.cuGraphExecDestroy(executable);
  driver.cuGraphDestroy(graph);
}

TEST_F(GpuBuffer, RefusesAMissingOrUnfitOrSharedBuffer) {
  CaseBuilder b;
  const TensorType type{DType::F32, {4}};
  const Value state = b.buffer(type);
  b.update(state, state + b.buffer(type));
  const auto device = load(b.built(), {});
  const auto buffer = std::make_shared<CudaBuffer>(type, 0);
  EXPECT_THROW(device->bind(0, std::make_shared<CudaBuffer>(counts, 0)), InputError);
  device->bind(0, buffer);
  EXPECT_THROW(device->execute(), InputError);
  device->bind(1, buffer);
  EXPECT_THROW(device->execute(), InputError);
  device->bind(1, bufferOf(b.inputs()[1]));
  device->execute();
  EXPECT_EQ(differences(buffer->read(), b.inputs()[1], {}), "");
}

} // namespace
} // namespace quadrel::test
