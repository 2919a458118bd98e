// What compiled programs write. The suite checks the values.

#include "compiler/kernel/InPlace.hpp"
#include "compiler/graph/Frontend.hpp"
#include "compiler/kernel/Steps.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "quadrel/Error.hpp"
#include "tests/unit/devices/Interpreter.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/Cases.hpp"
#include "tests/unit/devices/suite/HostBuffer.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using namespace compiler;
using ir::Value;

KernelProgram lower(const CaseBuilder &b, int64_t longestLine = INT64_MAX) {
  const auto always = [](const ir::Op &, const std::vector<TensorType> &) { return true; };
  return lowerToKernels(b.built().module(), optionsFor(b.built()),
                        {.takesComposite = always, .longestLine = longestLine});
}

int64_t copied(const KernelProgram &program, const Operand &value, TensorId target) {
  const bool stays = ownerOf(program, value.tensor) == ownerOf(program, target);
  return stays ? 0 : program.tensors[target].type.size();
}

/// The most elements that any one kernel or copy of a block writes.
int64_t largestWrite(const KernelProgram &program, const Block &block,
                     const std::vector<TensorId> &targets) {
  int64_t most = 0;
  for (size_t i = 0; i < targets.size(); ++i)
    most = std::max(most, copied(program, block.yields[i], targets[i]));
  for (const Step &step : block.steps)
    if (const auto *kernel = std::get_if<Kernel>(&step)) {
      const bool isSparse = isPlainScatter(*kernel) && program.tensors[kernel->results[0]].reuses;
      most =
          std::max(most, elementCount(isSparse ? kernel->inputs[2].view.shape() : kernel->shape));
    } else if (const auto *loop = std::get_if<Loop>(&step)) {
      most = std::max(most, largestWrite(program, {{}, loop->initial}, loop->carried));
      most = std::max(most, largestWrite(program, loop->body, loop->carried));
    } else {
      const auto &branch = std::get<Branch>(step);
      for (const Block *inner : {&branch.thenBlock, &branch.elseBlock})
        most = std::max(most, largestWrite(program, *inner, branch.results));
    }
  return most;
}

int64_t copiedToParameters(const KernelProgram &program) {
  int64_t elements = 0;
  for (const Port &port : program.outputs)
    if (port.overwrites)
      elements += copied(program, *port.operand, program.inputs[*port.overwrites].operand->tensor);
  return elements;
}

int64_t largestWrite(const KernelProgram &program) {
  return std::max(largestWrite(program, program.main, {}), copiedToParameters(program));
}

KernelProgram lowerCase(std::string_view name) {
  const std::vector<NamedCase> cases = bufferCases();
  const NamedCase &named = *std::ranges::find(cases, name, &NamedCase::name);
  CaseBuilder b(0, named.f32As);
  named.build(b);
  return lower(b);
}

TEST(InPlace, ADecoderWritesNothingAsLargeAsItsCache) {
  for (const char *name : {"Buffers_Decode_f32", "Buffers_Decode_f16", "Buffers_Decode_as_f16"})
    EXPECT_EQ(largestWrite(lowerCase(name)), 2 * 64) << name;
}

TEST(InPlace, ALowerPrecisionStillScattersIntoTheParameter) {
  const KernelProgram program = lowerCase("Buffers_DecodeWithWideCaches_as_f16");
  for (const Step &step : program.main.steps)
    if (const auto &kernel = std::get<Kernel>(step); isPlainScatter(kernel))
      EXPECT_TRUE(program.tensors[kernel.results[0]].reuses);
  EXPECT_EQ(copiedToParameters(program), 0);
}

TEST(InPlace, AnOptimiserWritesItsWeightsDirectly) {
  for (const char *name : {"Buffers_Train_f32", "Buffers_Train_as_f16"})
    EXPECT_EQ(copiedToParameters(lowerCase(name)), 0) << name;
}

TEST(InPlace, ReadersOfTheOldValueGoFirstOrKeepAPart) {
  CaseBuilder b;
  const Value cache = b.buffer({DType::F32, {100, 4}});
  const Value next =
      ir::dynamicUpdate(cache, ir::sliceAxis(cache, 0, 7, 1), b.input({DType::I32, {}}), 0);
  b.update(cache, next);
  b.output(ir::reduce(ir::Combine::Sum, cache, {0}));
  b.output(ir::sliceAxis(cache, 0, 0, 2) - ir::sliceAxis(next, 0, 0, 2));
  EXPECT_EQ(largestWrite(lower(b)), 8);
}

TEST(InPlace, AScatterThatNeedsACopyIsRefused) {
  CaseBuilder b;
  const Value cache = b.buffer({DType::F32, {100}});
  b.function().setSource("append");
  const Value next =
      ir::dynamicUpdate(cache, b.input({DType::F32, {1}}), b.input({DType::I32, {}}), 0);
  b.update(cache, next);
  b.function().setSource("change");
  b.output(next - cache);
  try {
    lower(b);
    FAIL();
  } catch (const InputError &error) {
    EXPECT_STREQ(error.what(), "cannot update the parameter 'in0' in place at 'append': 'change' "
                               "reads all of its old value, and cannot run before the update");
  }
}

TEST(InPlace, AConditionalScatterInALoopWritesOneRow) {
  const TensorType type{DType::F32, {100, 4}};
  const TensorType index{DType::I32, {}};
  const auto arm = [&](bool writes) {
    const auto body = std::make_shared<ir::Function>();
    const Value data = body->addParameter(type);
    const Value at = body->addParameter(index);
    body->addOutput(writes ? ir::dynamicUpdate(data, ir::dynamicSlice(data, at, 0, 1) * 2, at, 0)
                           : data);
    return body;
  };
  const auto body = std::make_shared<ir::Function>();
  body->addParameter({DType::Bool, {}});
  const Value trip = body->addParameter(index);
  const Value data = body->addParameter(type);
  body->addOutput(ir::less(trip, 50));
  body->addOutput(trip + 1);
  body->addOutput(ir::branch(ir::equal(trip % 2, 0), {arm(true), arm(false)}, {data, trip})[0]);
  CaseBuilder b;
  const Value cache = b.buffer(type);
  const Value start = b.input(index);
  b.update(cache, ir::loop({body}, {ir::less(start, 50), start, cache})[2]);
  EXPECT_EQ(largestWrite(lower(b)), 4);
}

TEST(InPlace, ALongSumOfHalvesIsSplitWithoutACopy) {
  CaseBuilder b;
  const Value table = b.buffer({DType::F16, {3000, 2}});
  const Value indices = b.inputOf(b.random.integers({DType::I64, {70, 2}}, -1, 9));
  b.update(table, ir::scatter(table, indices, b.input({DType::F16, {70, 2}}), 0, ir::Combine::Sum));
  const KernelProgram program = lower(b, 16);
  EXPECT_LT(largestWrite(program), 1000);

  const Case &test = b.built();
  const ExecutablePointer device = interpret(program);
  const auto buffer = HostBuffer::allocate(table.type());
  buffer->write(test.inputs[0]);
  device->bind(0, buffer);
  device->write(1, test.inputs[1]);
  device->write(2, test.inputs[2]);
  device->execute();
  EXPECT_EQ(differences(buffer->read(), ir::evaluate(*test.function, test.inputs)[0], {}), "");
}

TEST(InPlace, ASecondRunOfTheAnalysisChangesNothing) {
  const KernelProgram once = lowerCase("Buffers_OldValues");
  KernelProgram twice = once;
  updateInPlace(twice);
  EXPECT_TRUE(std::ranges::equal(once.tensors, twice.tensors, {}, &TensorInfo::reuses,
                                 &TensorInfo::reuses));
}

TEST(InPlace, TheInterpreterRefusesToReadWhatIsOverwritten) {
  CaseBuilder b;
  const Value x = b.input({DType::F32, {8}}) * 2;
  b.output(ir::scan(ir::Combine::Sum, x, 0));
  b.output(ir::dynamicUpdate(x, b.input({DType::F32, {1}}), b.input({DType::I32, {}}), 0));
  KernelProgram program = lower(b);
  std::vector<Step> &steps = program.main.steps;
  std::rotate(steps.begin() + 1, steps.begin() + 2, steps.end());
  const ExecutablePointer device = interpret(program);
  for (size_t i = 0; i < b.inputs().size(); ++i)
    device->write(i, b.inputs()[i]);
  EXPECT_THROW(device->execute(), Error);
}

} // namespace
} // namespace quadrel::test
