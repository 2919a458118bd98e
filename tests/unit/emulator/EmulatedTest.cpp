#include "compiler/cuda/Compile.hpp"
#include "compiler/cuda/PlanPreparation.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "tests/unit/cuda/Layers.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/HostBuffer.hpp"
#include "tests/unit/emulator/Emulator.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

class EmulatedLayer : public testing::TestWithParam<std::string> {};

TEST_P(EmulatedLayer, EveryCandidateIsRight) {
  const Layer &layer = layerNamed(GetParam());
  const Case test = caseOf(layer);
  const Array expected = ir::evaluate(*test.function, test.inputs)[0];
  const cuda::Program program = compiler::compileForCuda(layer.moduleOf(test), emulator::gpu(),
                                                         {.precision = layer.precision});
  for (size_t candidate = 0; candidate < emulator::mostCandidates(program); ++candidate) {
    const ExecutablePointer device = emulator::load(program, candidate);
    for (size_t i = 0; i < test.inputs.size(); ++i)
      device->write(i, test.inputs[i]);
    device->execute();
    EXPECT_LT(relativeError(device->read(0), expected), boundOf(layer, test)) << candidate;
  }
}

void expectUpdates(const Case &test) {
  ir::Module module = test.module();
  module.training.emplace();
  const std::vector<Array> expected = ir::evaluate(*test.function, test.inputs);
  for (const auto &[precision, bound] :
       {std::pair(compiler::Precision::Model, 1e-5), {compiler::Precision::F16, 5e-3}}) {
    const ExecutablePointer device =
        emulator::load(compiler::compileForCuda(module, emulator::gpu(), {.precision = precision}));
    device->write(0, test.inputs[0]);
    std::vector<std::shared_ptr<runtime::Buffer>> buffers;
    for (size_t i = 1; i < test.inputs.size(); ++i) {
      buffers.push_back(HostBuffer::allocate({test.inputs[i].type(), test.inputs[i].shape()}));
      buffers.back()->write(test.inputs[i]);
      device->bind(i, buffers.back());
    }
    device->execute();
    for (size_t i = 0; i < buffers.size(); ++i)
      EXPECT_LT(relativeError(buffers[i]->read(), expected[i]), bound) << i;
  }
}

TEST(EmulatedTraining, UpdatesEveryWeightInPlace) { expectUpdates(trainingStep()); }
TEST(EmulatedTraining, MergesProjectionsAndSumsInANormsGradient) { expectUpdates(attentionStep()); }

std::string nameOf(const testing::TestParamInfo<std::string> &info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(
    Small, EmulatedLayer,
    testing::Values("MatmulOfOddSizes", "MatmulTf32", "ExpertsForManyRows", "ConvolutionDepthwise",
                    "AttentionMasked", "AttentionF32", "AttentionF32OfHugeValues",
                    "AttentionF32OverGuardedJunk", "AttentionOverALongPast",
                    "AttentionOverALongPastF32", "AttentionOverALongGuardedPast",
                    "AttentionOverACacheF32", "AttentionOverAMaskedCache", "RolledWindows",
                    "ResizeAndConcat", "EmbeddingAndNorm", "GroupNorms", "InstanceNormFarFromZero",
                    "AttentionGradientCausal", "AttentionGradientMasked", "WeightGradientGrouped",
                    "PoolGradients", "NormGradient", "BatchNormGradient", "LossGradient",
                    "EmbeddingGradient", "Int8", "Int8OfFewRows", "Int8Dynamic"),
    nameOf);
// These take up to minutes each, and so run only on request.
INSTANTIATE_TEST_SUITE_P(DISABLED_All, EmulatedLayer, testing::ValuesIn(layerNames()), nameOf);

} // namespace

std::vector<Backend> backends() {
  return {{.name = "Emulated",
           .load =
               [](const ir::Module &module, const compiler::Options &options) {
                 cuda::Program program = compiler::compileForCuda(module, emulator::gpu(), options);
                 // The suite's weights are small, and should take the path of large ones.
                 compiler::gpu::planPreparation(program, 0);
                 return emulator::load(std::move(program));
               },
           .allocate = HostBuffer::allocate}};
}

} // namespace quadrel::test
