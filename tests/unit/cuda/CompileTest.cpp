// What can be known with no GPU: that generated kernels compile, and what a program is made of.
#include "compiler/cuda/Compile.hpp"
#include "lib/ir/Math.hpp"
#include "runtime/cuda/Kernels.hpp"
#include "runtime/cuda/Probe.hpp"
#include "tests/unit/cuda/Layers.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

cuda::Program compile(const ir::Module &module, const std::string &arch,
                      compiler::Precision precision = {}) {
  return compiler::compileForCuda(module, cuda::Gpu::ofArchitecture(arch),
                                  {.precision = precision});
}

cuda::Program compile(std::string_view name, const std::string &arch) {
  const Layer &layer = layerNamed(name);
  return compile(layer.moduleOf(caseOf(layer)), arch, layer.precision);
}

/// Compiles the first kernel of each family as one unit, and returns the families.
std::set<std::string> compileFamilies(const cuda::Program &program) {
  runtime::addPackageFolder(QUADREL_PACKAGES);
  std::set<std::string> families;
  std::string text = program.prelude;
  for (const cuda::Source &source : program.sources)
    if (families.insert(source.name.substr(0, source.name.find('_'))).second)
      text += fmt::format("namespace of_{} {{\n{}}}\n", source.name, source.text);
  EXPECT_TRUE(runtime::compileToCubin(text, program.gpu.arch).starts_with("\177ELF"));
  return families;
}

class EachArchitecture : public testing::TestWithParam<std::string> {};

TEST_P(EachArchitecture, CompilesItsTensorCoreKernels) {
  const std::set<std::string> families = compileFamilies(compile("Encoder", GetParam()));
  EXPECT_EQ(families.contains("mma"), GetParam() != "sm_90");
  EXPECT_TRUE(families.contains("flash"));
  EXPECT_EQ(families.contains("wgflash"), GetParam() == "sm_90");
  EXPECT_EQ(families.contains("wgmma"), GetParam() == "sm_90");
}

TEST_P(EachArchitecture, CompilesConvolutionsInBf16) {
  EXPECT_TRUE(compileFamilies(compile("ConvolutionDilated", GetParam())).contains("simt"));
}

TEST_P(EachArchitecture, CompilesProductsByGatheredMatrices) {
  EXPECT_TRUE(compileFamilies(compile("ExpertsForFewRows", GetParam())).contains("dot"));
  EXPECT_TRUE(compileFamilies(compile("ExpertsForManyRows", GetParam())).contains("mma"));
}

TEST_P(EachArchitecture, CompilesDepthwiseConvolutions) {
  EXPECT_TRUE(compileFamilies(compile("ConvolutionDepthwise", GetParam())).contains("depthwise"));
}

TEST_P(EachArchitecture, CompilesAttentionInParts) {
  for (const char *name : {"AttentionOverALongPast", "AttentionOverALongPastF32"})
    EXPECT_TRUE(compileFamilies(compile(name, GetParam())).contains("merge")) << name;
}

TEST_P(EachArchitecture, CompilesTheGradientOfAttention) {
  EXPECT_TRUE(
      compileFamilies(compile("AttentionGradientCausal", GetParam())).contains("keygradient"));
}

TEST_P(EachArchitecture, CompilesProductsOfCodes) {
  const std::set<std::string> families = compileFamilies(compile("Int8Dynamic", GetParam()));
  EXPECT_TRUE(families.contains("range"));
  EXPECT_EQ(families.contains("mma"), GetParam() != "sm_75");
  EXPECT_EQ(families.contains("wgmma"), GetParam() == "sm_90");
}

INSTANTIATE_TEST_SUITE_P(Nvrtc, EachArchitecture,
                         testing::Values("sm_75", "sm_80", "sm_86", "sm_90"));

TEST(Nvrtc, CompilesNormsOfImagesThatNeedNoTranspose) {
  for (const char *name : {"GroupNorms", "InstanceNormFarFromZero"})
    EXPECT_EQ(compileFamilies(compile(name, "sm_90")),
              (std::set<std::string>{"channels", "groups", "map"}))
        << name;
}

TEST(Training, StoresHalvesAndSharesPassesAndLaunches) {
  ir::Module module = trainingStep().module();
  module.training.emplace();
  const cuda::Program program = compile(module, "sm_90", compiler::Precision::BF16);
  int64_t sums = 0;
  int64_t batches = 0;
  forEachTask(program.main, [&](const cuda::Task &task) {
    const std::string &name =
        program.sources[std::get<cuda::KernelLaunch>(task.candidates[0].launches[0]).source].name;
    sums += name.starts_with("sums") ? 1 : 0;
    batches += name.starts_with("batch") ? 1 : 0;
    for (const cuda::BufferId result : task.results)
      if (program.buffers[result].size >= 2 * 16 * 16 * 32)
        EXPECT_EQ(program.buffers[result].type, DType::BF16) << task.name;
  });
  // Each batch norm reads its input once on the way forward, and once on the way back.
  EXPECT_EQ(sums, 4);
  EXPECT_GE(batches, 1);
  EXPECT_TRUE(compileFamilies(program).contains("wgmma"));
}

TEST(Training, HopperReadsTransposedOperandsWhereTheyLie) {
  const cuda::Program program = compile("ProductGradientTransposed", "sm_90");
  forEachTask(program.main, [](const cuda::Task &task) {
    EXPECT_FALSE(task.name.starts_with("assemble 1x")) << task.name;
    if (task.name.starts_with("contract"))
      EXPECT_TRUE(task.candidates[0].name.starts_with("wgmma")) << task.name;
  });
}

TEST(Nvrtc, CompilesInlinedLookups) {
  for (const char *name : {"RolledWindows", "ResizeAndConcat", "EmbeddingAndNorm"})
    EXPECT_FALSE(compileFamilies(compile(name, "sm_90")).empty()) << name;
}

TEST(Nvrtc, CompilesTheKernelsOfOtherPrimitives) {
  CaseBuilder b;
  const ir::Value x = b.input({DType::F32, {3, 40, 6}});
  const ir::Value indices = ir::sortIndices(x, 1, true);
  for (const ir::Value y :
       {ir::scatter(x, indices, ir::scan(ir::Combine::Sum, x, 1), 1, ir::Combine::Max),
        ir::gather(x, indices, 1), ir::argReduce(ir::Combine::Min, x, 1),
        ir::matmul(b.input({DType::F32, {1, 40}}), b.weight({DType::F32, {40, 1}}))})
    b.output(y, {});
  const std::set<std::string> families = compileFamilies(compile({b.built().function}, "sm_80"));
  for (const char *family : {"sort", "scan", "scatter", "map", "reduce"})
    EXPECT_TRUE(families.contains(family)) << family;
}

/// Slow, and so only on request: it compiles every candidate of every layer.
TEST(Nvrtc, DISABLED_CompilesEveryCandidate) {
  const char *only = std::getenv("QUADREL_TEST_LAYER");
  for (const Layer &layer : layers())
    if (only == nullptr || layer.name == only) {
      const cuda::Program program = compile(layer.name, "sm_90");
      for (const cuda::Source &source : program.sources)
        EXPECT_NO_THROW(runtime::compileToCubin(program.prelude + source.text, 90)) << layer.name;
    }
}

TEST(Nvrtc, CompilesThePreparationOfWeightsAsOneKernelForAllShapes) {
  const auto compileLayer = [](int64_t depth) {
    CaseBuilder b;
    b.output(ir::matmul(b.input({DType::F32, {64, depth}}), b.weight({DType::F32, {depth, 96}})),
             {});
    return compile({b.built().function}, "sm_90", compiler::Precision::F16);
  };
  const cuda::Program program = compileLayer(128);
  ASSERT_EQ(program.preparations.size(), 1);
  // The stored matrix and its conversion are live together, and then the conversion alone.
  EXPECT_EQ(program.preparations.begin()->second.scratchBytes, 128 * 96 * (4 + 2));
  EXPECT_EQ(program.preparer->text, compileLayer(512).preparer->text);
  runtime::addPackageFolder(QUADREL_PACKAGES);
  EXPECT_TRUE(
      runtime::compileToCubin(program.prelude + program.preparer->text, 90).starts_with("\177ELF"));
}

int64_t launchesOf(const cuda::Program &program) {
  int64_t count = 0;
  forEachTask(program.main,
              [&](const cuda::Task &task) { count += std::ssize(task.candidates[0].launches); });
  return count;
}

TEST(Program, HasAtMostSevenKernelsInAnEncoderLayer) {
  EXPECT_LE(launchesOf(compile("Encoder", "sm_90")), 14);
  EXPECT_LE(launchesOf(compile("EncoderWithNormsFirst", "sm_80")), 14);
}

TEST(Program, FoldsANormIntoTheProductsAroundItOnHopper) {
  for (const char *name : {"FoldedNorm", "FoldedRmsNorm"}) {
    EXPECT_EQ(launchesOf(compile(name, "sm_90")), 3) << name;
    EXPECT_EQ(launchesOf(compile(name, "sm_80")), 4) << name;
  }
  EXPECT_FALSE(compileFamilies(compile("FoldedNormFarFromZero", "sm_90")).contains("rows"));
}

TEST(Program, KeepsANormWhoseGainsWouldMakeWeightsUnderflow) {
  CaseBuilder b;
  const ir::Value x = dense(b, b.input({DType::F16, {64, 128}}), 128);
  std::vector<double> gains(128, 0.01);
  gains[5] = 30;
  const ir::Value gain = ir::realVector(b.function(), DType::F16, gains);
  b.output(dense(b, ir::norm(x, -1, {.epsilon = 1e-5}) * gain, 128), {});
  EXPECT_EQ(launchesOf(compile({b.built().function}, "sm_90")), 3);
}

TEST(Program, QuantisesDynamicallyInThreeKernelsBeforeItsProduct) {
  EXPECT_EQ(launchesOf(compile("Int8Dynamic", "sm_90")), 4);
}

TEST(Nvrtc, CompilesProductsOf8BitFloats) {
  EXPECT_TRUE(compileFamilies(compile("Float8Deep", "sm_90")).contains("wgmma"));
}

TEST(Program, HasOneKernelForAConvolutionWithItsBiasResidualAndActivation) {
  for (const char *name : {"Convolution", "ConvolutionStrided", "ConvolutionDepthwise"})
    EXPECT_EQ(launchesOf(compile(name, "sm_90")), 1) << name;
}

TEST(Program, MovesElementsInTheKernelThatReadsThem) {
  EXPECT_EQ(launchesOf(compile("RolledWindows", "sm_90")), 2);
  EXPECT_EQ(launchesOf(compile("ResizeAndConcat", "sm_90")), 2);
  EXPECT_EQ(launchesOf(compile("EmbeddingAndNorm", "sm_90")), 1);
}

/// A kernel's parameters have 4 KiB.
void expectPointersToFit(const cuda::Program &program) {
  forEachTask(program.main, [](const cuda::Task &task) {
    for (const cuda::Launch &launch : task.candidates[0].launches)
      EXPECT_LE(buffersOf(launch).size() * sizeof(void *), 4096) << task.name;
  });
}

TEST(Program, JoinsThousandsOfPiecesInKernelsWhoseParametersFit) {
  CaseBuilder b;
  std::vector<ir::Value> pieces(4200);
  std::ranges::generate(pieces, [&] { return b.input({DType::F32, {2, 3}}); });
  b.output(ir::concat(pieces, 1), {});
  const cuda::Program program = compile({b.built().function}, "sm_90");
  expectPointersToFit(program);
  EXPECT_LT(launchesOf(program), 20);
}

TEST(Program, SumsHundredsOfShardsInKernelsWhoseParametersFit) {
  expectPointersToFit(
      compiler::compileAllReduce(8, cuda::Gpu::ofArchitecture("sm_90"), {.shards = 600}));
}

TEST(Program, KeepsNoLargeTensorForTheSakeOfOneRow) {
  CaseBuilder b;
  ir::Value x = b.input({DType::F16, {2048, 512}});
  std::vector<ir::Value> rows;
  for (int layer = 0; layer < 12; ++layer) {
    x = dense(b, x, 512);
    rows.push_back(ir::map(ir::Pointwise::Tanh, {ir::sliceAxis(x, 0, layer, 1)}));
  }
  b.output(ir::concat(rows, 0), {});
  EXPECT_LT(compile({b.built().function}, "sm_90").arenaBytes, 8 * x.type().byteSize());
}

TEST(Program, KeepsEveryTransferBetweenRanks) {
  const Case test = caseOf(layerNamed("Encoder"));
  const cuda::Program program =
      compiler::compileForCuda({test.function}, cuda::Gpu::ofArchitecture("sm_90"), {}, 1,
                               {.shard = Shard::Tensor, .shards = 2, .usesNccl = true});
  std::set<cuda::BufferId> written;
  int64_t transfers = 0;
  for (const cuda::Step &step : program.main)
    if (const auto *transfer = std::get_if<cuda::Transfer>(&step.action)) {
      EXPECT_TRUE(written.contains(transfer->from));
      ++transfers;
    } else {
      written.insert(std::get<cuda::Task>(step.action).results.front());
    }
  EXPECT_EQ(transfers, 4);
}

TEST(Program, SpreadsALongPastOverTheGpu) {
  for (const char *name : {"AttentionOverALongPast", "AttentionOverALongPastF32"}) {
    const cuda::Program program = compile(name, "sm_90");
    const cuda::Candidate &guess = std::get<cuda::Task>(program.main[0].action).candidates[0];
    EXPECT_GE(std::get<cuda::KernelLaunch>(guess.launches[0]).blocks, 32) << name;
  }
  EXPECT_EQ(launchesOf(compile("AttentionOfOneQuery", "sm_90")), 1);
}

TEST(Program, SharesOneKernelAmongSlicesOfATensor) {
  CaseBuilder b;
  const ir::Value x = b.input({DType::F32, {5, 64}});
  for (int64_t row = 0; row < 5; ++row)
    b.output(ir::softmax(ir::sliceAxis(x, 0, row, 1), -1), {});
  const cuda::Program program = compile({b.built().function}, "sm_90");
  EXPECT_EQ(launchesOf(program), 5);
  EXPECT_EQ(program.sources.size(), 1);
}

TEST(Program, RoundsF32ToTf32OnlyIfAsked) {
  const auto firstOf = [](std::string_view name, const std::string &arch) {
    return std::get<cuda::Task>(compile(name, arch).main.back().action).candidates[0];
  };
  for (const auto &[name, keepsF32] : {std::pair("MatmulF32", true), {"MatmulTf32", false}}) {
    const cuda::Candidate first = firstOf(name, "sm_90");
    EXPECT_TRUE(first.name.starts_with(keepsF32 ? "bf16x6" : "wgmma")) << first.name;
    for (const cuda::TensorMap &map : std::get<cuda::KernelLaunch>(first.launches[0]).maps)
      EXPECT_EQ(map.keepsF32, keepsF32);
  }
  EXPECT_EQ(firstOf("MatmulF32", "sm_80").name, "cuBLASLt");
}

TEST(Nvrtc, CompilesF32ForTheTensorCores) {
  EXPECT_TRUE(compileFamilies(compile("ConvolutionF32", "sm_90")).contains("bf16x6"));
  const cuda::Program program = compile("AttentionF32OfManyHeads", "sm_90");
  EXPECT_EQ(launchesOf(program), 1);
  EXPECT_TRUE(compileFamilies(program).contains("flash"));
}

TEST(Program, LeavesLongAttentionInF32ToMatmulsUnlessItHidesMuch) {
  const auto isFused = [](int64_t length, bool causal, compiler::Precision precision) {
    CaseBuilder b;
    const ir::Value x = b.input({DType::F32, {1, length, 4, 64}});
    b.output(ir::attention(x, x, x, std::nullopt, {.causal = causal}), {});
    return std::get<cuda::Task>(compile({b.built().function}, "sm_90", precision).main[0].action)
        .name.starts_with("attention");
  };
  EXPECT_TRUE(isFused(300, false, {}));
  EXPECT_FALSE(isFused(600, false, {}));
  EXPECT_TRUE(isFused(600, true, {}));
  EXPECT_FALSE(isFused(600, true, compiler::Precision::TF32));
}

TEST(Nvrtc, CompilesALongAttentionThatRotatesItsQueries) {
  const cuda::Program program = compile("AttentionOfRotatedQueries", "sm_90");
  EXPECT_EQ(launchesOf(program), 1);
  EXPECT_TRUE(compileFamilies(program).contains("pingpong"));
}

bool waitsFor(const cuda::Block &block, size_t step, size_t earlier) {
  return std::ranges::any_of(block[step].after, [&](size_t other) {
    return other == earlier || (other > earlier && waitsFor(block, other, earlier));
  });
}

TEST(Program, HasNoEdgeThatFollowsFromOthers) {
  const cuda::Program program = compile("Encoder", "sm_90");
  for (int32_t i = 1; i < std::ssize(program.main); ++i)
    EXPECT_EQ(program.main[i].after, std::vector{i - 1});
}

TEST(Program, LetsLongIndependentChainsRunSideBySide) {
  constexpr int64_t length = 30;
  CaseBuilder b;
  const auto chain = [&] {
    ir::Value x = b.input({DType::F16, {1, 64}});
    for (int64_t i = 0; i < length; ++i)
      x = ir::norm(dense(b, x, 64), -1, {.epsilon = 1e-5});
    return x;
  };
  const ir::Value first = chain();
  b.output(ir::concat({first, chain()}, 0), {});
  const cuda::Program program = compile({b.built().function}, "sm_90");
  std::vector<int64_t> depths;
  for (const cuda::Step &step : program.main) {
    depths.push_back(1);
    for (const std::int32_t earlier : step.after)
      depths.back() = std::max(depths.back(), depths[earlier] + 1);
  }
  EXPECT_EQ(std::ssize(depths), (4 * length) + 1);
  EXPECT_LE(depths.back(), (2 * length) + 2);
  EXPECT_LT(program.arenaBytes, length * 256);
}

TEST(Program, OrdersEveryPairOfStepsThatShareMemory) {
  const cuda::Program program = compile("EncoderWithNormsFirst", "sm_90");
  const auto overlap = [&](const std::vector<cuda::BufferId> &some,
                           const std::vector<cuda::BufferId> &others) {
    for (const cuda::BufferId one : some)
      for (const cuda::BufferId other : others) {
        const cuda::Buffer &a = program.buffers[one];
        const cuda::Buffer &b = program.buffers[other];
        if (a.isInArena() && b.isInArena() &&
            std::max(a.offset, b.offset) <
                std::min(a.offset + a.byteSize(), b.offset + b.byteSize()))
          return true;
      }
    return false;
  };
  int64_t unshared = 0;
  for (size_t i = 0; i < program.main.size(); ++i) {
    const auto &task = std::get<cuda::Task>(program.main[i].action);
    EXPECT_FALSE(overlap(task.inputs, task.results)) << task.name;
    for (size_t j = 0; j < i; ++j) {
      const auto &earlier = std::get<cuda::Task>(program.main[j].action);
      if (overlap(task.inputs, earlier.results) || overlap(task.results, earlier.results) ||
          overlap(task.results, earlier.inputs))
        EXPECT_TRUE(waitsFor(program.main, i, j)) << task.name << " and " << earlier.name;
    }
  }
  for (const cuda::Buffer &buffer : program.buffers)
    unshared += buffer.prepared ? 0 : buffer.byteSize();
  EXPECT_LT(program.arenaBytes, unshared);
}

} // namespace
} // namespace quadrel::test
