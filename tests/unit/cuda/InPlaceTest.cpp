// What a compiled program does to resident and mutable parameters. It needs no GPU.

#include "compiler/cuda/Compile.hpp"
#include "lib/ir/Math.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using namespace ir;

cuda::Program compile(const CaseBuilder &b, compiler::Precision precision = {}) {
  return compiler::compileForCuda(b.built().module(), cuda::Gpu::ofArchitecture("sm_90"),
                                  {.precision = precision});
}

const cuda::KernelLaunch &onlyLaunchOf(const cuda::Task &task) {
  EXPECT_EQ(task.candidates.size() * task.candidates[0].launches.size(), 1) << task.name;
  return std::get<cuda::KernelLaunch>(task.candidates[0].launches[0]);
}

/// Expects each task that writes a bound buffer to be a scatter with a thread for each of `written`
/// elements, and gives their number.
int64_t countScatters(const cuda::Program &program, int64_t written) {
  int64_t scatters = 0;
  forEachTask(program.main, [&](const cuda::Task &task) {
    if (!program.buffers[task.results[0]].isBound())
      return;
    const cuda::KernelLaunch &launch = onlyLaunchOf(task);
    EXPECT_TRUE(program.sources[launch.source].name.starts_with("scatter")) << task.name;
    EXPECT_EQ(launch.blocks * launch.threads, written);
    ++scatters;
  });
  return scatters;
}

TEST(InPlace, ADecoderStepWritesOnlyTheNewKeysAndValues) {
  constexpr int64_t positions = 4096;
  using enum DType;
  for (const auto &[type, cacheType] : {std::pair{F16, F16}, {F32, F32}, {F32, F16}}) {
    CaseBuilder b;
    const Value x = b.input({type, {1, 1, 256}});
    const Value position = b.inputOf(b.random.integers({I64, {}}, 0, positions - 1));
    const auto heads = [&](int64_t count) {
      return reshape(dense(b, x, count * 64), {1, 1, count, 64});
    };
    const auto remember = [&, type = type, cacheType = cacheType] {
      const Value cache = b.buffer({cacheType, {1, 2, positions, 64}});
      const Value next =
          dynamicUpdate(cache, convert(moveAxis(heads(2), 1, 2), cacheType), position, 2);
      b.update(cache, next);
      return moveAxis(convert(next, type), 2, 1);
    };
    const Value keys = remember();
    const Value values = remember();
    const Value seen = atMost(iota(b.function(), I64, {positions}, 0), position);
    b.output(attention(heads(4), keys, values, std::nullopt, {0.125}, seen), {});
    const cuda::Program program =
        compile(b, type == cacheType ? compiler::Precision::Model : compiler::Precision::F16);

    EXPECT_EQ(countScatters(program, 2 * 64), 2);
    // Everything else that a step writes lies in the arena, where no copy of a cache would fit.
    EXPECT_LT(program.arenaBytes, positions * 2 * 64 * sizeOf(cacheType) / 4);
  }
}

TEST(InPlace, ATripOfAStackingLoopWritesOneRow) {
  const TensorType stack{DType::F32, {5000, 128}};
  const auto body = std::make_shared<Function>();
  body->addParameter({DType::Bool, {}});
  const Value trip = body->addParameter({DType::I32, {}});
  const Value row = unary(Pointwise::Tanh, body->addParameter({DType::F32, {1, 128}}));
  const Value stacked = dynamicUpdate(body->addParameter(stack), row, trip, 0);
  for (const Value &result :
       {less(trip + 1, body->addParameter(trip.type())), trip + 1, row, stacked})
    body->addOutput(result);
  CaseBuilder b;
  const Value zero = filled(b.function(), DType::I32, {}, 0);
  const Value trips = b.input(zero.type());
  b.output(loop({body}, {less(zero, trips), zero, b.input(row.type()),
                         filled(b.function(), stack.dtype, stack.shape, 0), trips})[3],
           {});
  const cuda::Program program = compile(b);

  EXPECT_LT(program.arenaBytes, stack.byteSize() * 5 / 4);
  int64_t threads = 0;
  forEachTask(std::get<cuda::Loop>(program.main.back().action).body, [&](const cuda::Task &task) {
    threads += onlyLaunchOf(task).blocks * onlyLaunchOf(task).threads;
  });
  EXPECT_GE(threads, 128);
  EXPECT_LE(threads, 4 * 128);
}

/// A product by a matrix that lies as products want it, and perhaps then an update of the matrix.
cuda::Program productBy(ParameterRole role) {
  CaseBuilder b;
  const TensorType type{DType::F16, {192, 256}};
  const Value x = b.input({DType::F16, {128, 256}});
  const Value w = role == ParameterRole::Input ? b.weight(type) : b.buffer(type);
  b.output(matmul(x, transpose(w, {1, 0})), {});
  if (role == ParameterRole::Mutable)
    b.update(w, w * 0.5);
  return compile(b);
}

TEST(InPlace, AResidentMatrixHasTheKernelsOfAConstantOne) {
  EXPECT_TRUE(std::ranges::equal(productBy(ParameterRole::Resident).sources,
                                 productBy(ParameterRole::Input).sources, {}, &cuda::Source::text,
                                 &cuda::Source::text));
}

TEST(InPlace, ALibraryReadsADepthMajorMatrixWhereItLies) {
  CaseBuilder b;
  const Value x = b.input({DType::F16, {128, 256}});
  b.output(matmul(x, b.buffer({DType::F16, {256, 192}})), {});
  const cuda::Program program = compile(b);
  ASSERT_EQ(program.main.size(), 1);
  const auto &task = std::get<cuda::Task>(program.main[0].action);
  const auto &call = std::get<cuda::MatmulCall>(task.candidates[0].launches.at(0));
  EXPECT_EQ(call.rhs.address.buffer, program.inputs[1].address->buffer);
}

TEST(InPlace, AMutableMatrixIsNotFetchedEarlyAndItsUpdateWaitsForItsReaders) {
  const cuda::Program program = productBy(ParameterRole::Mutable);
  ASSERT_EQ(program.main.size(), 2);
  EXPECT_EQ(program.main[1].after, std::vector{0});
  int64_t late = 0;
  for (const cuda::Source &source : program.sources) {
    EXPECT_EQ(source.text.find("RHS_IS_WEIGHT = true"), std::string::npos);
    late += source.text.find("RHS_IS_WEIGHT = false") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(late, 0);
}

} // namespace
} // namespace quadrel::test
