#include "compiler/cuda/Compile.hpp"
#include "compiler/cuda/Schedule.hpp"
#include "lib/ir/Ops.hpp"
#include "quadrel/Error.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

constexpr int64_t kib = 1024;

/// A table of 1 MiB, then layers of 64 to 256 KiB, of which the first is used again at the end.
cuda::Program compile(const compiler::Placement &placement) {
  CaseBuilder b;
  const ir::Value ids = b.inputOf(b.random.integers({DType::I64, {8}}, 0, 1023));
  const ir::Value tied = b.weight({DType::F32, {256, 256}});
  ir::Value x = ir::matmul(ir::take(b.weight({DType::F32, {1024, 256}}), ids, 0), tied);
  for (const int64_t columns : {256, 128, 128, 256, 200, 256, 256})
    x = ir::map(ir::Pointwise::Relu, {dense(b, x, columns)});
  b.output(ir::matmul(x, tied), {});
  return compiler::compileForCuda({b.built().function}, cuda::Gpu::ofArchitecture("sm_80"), {}, 1,
                                  placement);
}

int64_t bytesOnGpu(const cuda::Program &program) {
  std::set<cuda::BufferId> read;
  for (const cuda::Step &step : program.main)
    read.merge(compiler::gpu::readsOf(step));
  int64_t bytes = program.arenaBytes;
  for (const cuda::BufferId id : read)
    if (const cuda::Buffer &buffer = program.buffers[id]; buffer.prepared && !buffer.isOnHost)
      bytes += buffer.byteSize();
  return bytes;
}

/// Runs the steps in an order that `after` allows, with uploads as early or as late as can be, and
/// expects each streamed weight to be intact when it is read.
void expectWeightsAtHand(const cuda::Program &program, bool uploadsEarly) {
  const auto uploadOf = [&](size_t i) {
    return std::get_if<cuda::Transfer>(&program.main[i].action);
  };
  std::map<cuda::BufferId, bool> isIntact;
  for (size_t i = 0; i < program.main.size(); ++i)
    if (uploadOf(i) != nullptr)
      isIntact[uploadOf(i)->to] = false;
  for (std::set<size_t> done; done.size() < program.main.size();) {
    std::multimap<bool, size_t> ready;
    for (size_t i = 0; i < program.main.size(); ++i)
      if (!done.contains(i) &&
          std::ranges::all_of(program.main[i].after, [&](size_t j) { return done.contains(j); }))
        ready.emplace((uploadOf(i) != nullptr) != uploadsEarly, i);
    const size_t next = ready.begin()->second;
    done.insert(next);
    const std::set<cuda::BufferId> reads = compiler::gpu::readsOf(program.main[next]);
    for (auto &[id, intact] : isIntact) {
      EXPECT_TRUE(intact || !reads.contains(id)) << "step " << next;
      if (const cuda::Transfer *upload = uploadOf(next)) {
        const cuda::Buffer &one = program.buffers[id];
        const cuda::Buffer &other = program.buffers[upload->to];
        if (one.offset < other.offset + other.byteSize() &&
            other.offset < one.offset + one.byteSize())
          intact = id == upload->to;
      }
    }
  }
}

TEST(StreamWeights, KeepsAnyBudgetAndUploadsInTime) {
  const cuda::Program resident = compile({});
  EXPECT_EQ(resident.arrangement.hostBytes, 0);
  for (const int64_t budget : {0, 100, 300, 600, 900, 1300, 2000}) {
    SCOPED_TRACE(budget);
    const cuda::Program program = compile({.weightBudget = budget * kib});
    EXPECT_LE(bytesOnGpu(program), roundUp(resident.arenaBytes, 256) + (budget * kib));
    expectWeightsAtHand(program, true);
    expectWeightsAtHand(program, false);
  }
}

TEST(StreamWeights, LeavesATableOnTheHostFirst) {
  const cuda::Program program = compile({.weightBudget = 2000 * kib});
  EXPECT_EQ(program.arrangement.hostBytes, 1024 * kib);
  EXPECT_EQ(program.main.size(), compile({}).main.size());
}

TEST(StreamWeights, UploadsWithoutWaitingForTheKernelBefore) {
  const cuda::Program program = compile({.weightBudget = 900 * kib});
  int64_t uploads = 0;
  for (int64_t i = 0; i < std::ssize(program.main); ++i)
    if (std::holds_alternative<cuda::Transfer>(program.main[i].action)) {
      ++uploads;
      for (const int64_t earlier : program.main[i].after)
        EXPECT_TRUE(earlier + 1 < i ||
                    std::holds_alternative<cuda::Transfer>(program.main[earlier].action));
    }
  EXPECT_GT(uploads, 4);
}

TEST(StreamWeights, DoesNotFitWhenStreamingIsOff) {
  EXPECT_THROW(compile({.mayStream = false, .weightBudget = kib}), DoesNotFit);
}

} // namespace
} // namespace quadrel::test
