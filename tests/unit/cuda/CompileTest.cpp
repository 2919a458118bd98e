// What can be known with no GPU: that generated kernels compile, and what a program is made of.
#include "compiler/cuda/Compile.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"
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

cuda::Program compileStep(const Case &test, const compiler::Placement &placement = {}) {
  ir::Module module = test.module();
  module.training.emplace();
  return compiler::compileForCuda(module, cuda::Gpu::ofArchitecture("sm_90"),
                                  {.precision = compiler::Precision::BF16},
                                  compiler::defaultBreadth, placement);
}

/// How many tasks start with a kernel of each family.
std::map<std::string, int64_t> familiesOf(const cuda::Program &program) {
  std::map<std::string, int64_t> counts;
  forEachTask(program.main, [&](const cuda::Task &task) {
    const std::string &name =
        program.sources[std::get<cuda::KernelLaunch>(task.candidates[0].launches[0]).source].name;
    ++counts[name.substr(0, name.find('_'))];
  });
  return counts;
}

/// How many reductions read a tensor of halves, rather than the parts that another kernel has left.
int64_t passesOverHalves(const cuda::Program &program) {
  int64_t passes = 0;
  forEachTask(program.main, [&](const cuda::Task &task) {
    const auto isActivation = [&](cuda::BufferId input) {
      return isHalf(program.buffers[input].type) && program.buffers[input].size >= 1 << 14;
    };
    passes += task.name.starts_with("reduce") && std::ranges::any_of(task.inputs, isActivation);
  });
  return passes;
}

TEST(Training, StoresHalvesAndSumsInProducts) {
  const cuda::Program program = compileStep(trainingStep());
  forEachTask(program.main, [&](const cuda::Task &task) {
    for (const cuda::BufferId result : task.results)
      if (program.buffers[result].size >= 2 * 16 * 16 * 32)
        EXPECT_EQ(program.buffers[result].type, DType::BF16) << task.name;
  });
  // Of the two batch norms' four passes, only the first on the way back follows no product.
  EXPECT_EQ(passesOverHalves(program), 1);
  EXPECT_TRUE(compileFamilies(program).contains("wgmmarolled"));
}

TEST(Training, ProjectsQueriesKeysAndValuesAtOnceInBothPasses) {
  const cuda::Program program = compileStep(attentionStep());
  std::map<std::string, int64_t> families = familiesOf(program);
  // Each weight has a gradient of its own.
  EXPECT_EQ(families["wgmma"] + families["wgmmarolled"], 2 + 3);
  // The norm's gradient sums for its scale and for the shift before it. The biases' pass remains.
  EXPECT_EQ(passesOverHalves(program), 1);
  EXPECT_TRUE(compileFamilies(program).contains("normgradient"));
}

TEST(Training, TheLayersForAGpuSumColumnsInTheirProducts) {
  for (const std::string &name : layerNames())
    if (name.starts_with("Summed"))
      EXPECT_GE(familiesOf(compile(name, "sm_90"))["wgmmarolled"], 1) << name;
}

Case tenLayers() {
  CaseBuilder b;
  ir::Value x = b.input({DType::F32, {256, 128}});
  std::vector<ir::Value> weights;
  for (int layer = 0; layer < 10; ++layer)
    x = ir::unary(ir::Pointwise::Tanh,
                  ir::matmul(x, weights.emplace_back(b.buffer({DType::F32, {128, 128}}))));
  const std::vector<ir::Value> slopes = ir::pullBack({{x, x}}, weights);
  for (size_t i = 0; i < weights.size(); ++i)
    b.update(weights[i], ir::map(ir::Pointwise::Sub, {weights[i], slopes[i]}));
  return b.built();
}

TEST(Training, TheBackwardPassRunsLayersAheadOfTheAllReduces) {
  const cuda::Program program =
      compileStep(tenLayers(), {.shard = Shard::Data, .shards = 2, .ranks = 2, .usesNccl = true});
  // By step, how many of the all-reduces it follows. They keep their order.
  std::vector<int64_t> awaited;
  int64_t transfers = 0;
  int64_t laterProducts = 0;
  for (const cuda::Step &step : program.main) {
    const auto *task = std::get_if<cuda::Task>(&step.action);
    int64_t count = task == nullptr ? ++transfers : 0;
    for (const std::int32_t earlier : step.after)
      count = std::max(count, awaited[earlier]);
    awaited.push_back(count);
    if (task != nullptr && task->name.starts_with("contract")) {
      laterProducts += transfers > 0;
      EXPECT_LE(count, std::max<int64_t>(transfers - 4, 0)) << task->name;
    }
  }
  EXPECT_EQ(transfers, 10);
  EXPECT_GE(laterProducts, 16);
}

TEST(Training, TheBackwardPassWaitsForNoUpdateOfAWeight) {
  const cuda::Program program = compileStep(tenLayers());
  const auto isUpdate = [&](const cuda::Step &step) {
    return program.buffers[std::get<cuda::Task>(step.action).results[0]].isBound();
  };
  int64_t inBackground = 0;
  for (const cuda::Step &step : program.main) {
    inBackground += isUpdate(step) && std::get<cuda::Task>(step.action).isBackground;
    for (const std::int32_t earlier : step.after)
      EXPECT_FALSE(isUpdate(program.main[earlier])) << earlier;
  }
  EXPECT_EQ(inBackground, 9);
  // The casts of the weights share a launch.
  EXPECT_EQ(familiesOf(program)["batch"], 1);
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

TEST(Program, RunsTwoProductsInOneKernelOnHopper) {
  for (const char *name : {"Shortcut", "ShortcutFirst", "SumOfMatmuls", "Gate", "GateOfOddSizes"}) {
    const cuda::Program program = compile(name, "sm_90");
    EXPECT_EQ(launchesOf(program), 1) << name;
    EXPECT_EQ(compileFamilies(program), std::set<std::string>{"wgmma"}) << name;
    EXPECT_EQ(launchesOf(compile(name, "sm_80")), 2) << name;
  }
  EXPECT_EQ(launchesOf(compile("GateAfterNorm", "sm_90")), 2);
}

TEST(Program, KeepsAProductWhoseSumsAreNotJustAdded) {
  for (const bool isFirst : {false, true}) {
    CaseBuilder b;
    const auto product = [&](bool isRectified) {
      const ir::Value y = dense(b, b.input({DType::F16, {64, 128}}), 128);
      return isRectified ? ir::unary(ir::Pointwise::Relu, y) : y;
    };
    const ir::Value first = product(isFirst);
    b.output(first + product(!isFirst), {});
    EXPECT_EQ(launchesOf(compile({b.built().function}, "sm_90")), 2);
  }
}

TEST(Program, HasOneKernelForAStemOnHopper) {
  for (const char *name : {"Stem", "StemOfManyTiles", "StemOfOneChannel"}) {
    const cuda::Program program = compile(name, "sm_90");
    EXPECT_EQ(launchesOf(program), 1) << name;
    EXPECT_EQ(compileFamilies(program), std::set<std::string>{"stem"}) << name;
  }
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
