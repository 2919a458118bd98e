// What the axes of a kernel claim, against the kernel itself: a part of it, cut along an axis that
// is called parallel, must give that part of its result.

#include "compiler/shard/Cut.hpp"
#include "compiler/graph/Frontend.hpp"
#include "compiler/kernel/Steps.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/lowerings/Packed.hpp"
#include "tests/support/RandomGraph.hpp"
#include "tests/unit/devices/Interpreter.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using namespace compiler;

/// Runs an anchor on the given views of dense arrays, and gives a view of its result.
Array run(Kernel kernel, const std::vector<Array> &arrays, const std::vector<View> &views,
          const View &wanted) {
  KernelProgram program;
  std::vector<Operand> inputs;
  for (const Array &array : arrays) {
    const TensorType type{array.type(), array.shape()};
    const TensorId tensor = addTensor(program, {type});
    program.inputs.push_back({"", type, Operand{tensor, View::contiguous(type.shape)}});
    inputs.push_back({tensor, views[tensor]});
  }
  const TensorType type{kernel.anchorType, kernel.shape};
  const TensorId result = addTensor(program, {type});
  program.main.steps = {plainKernel(std::move(kernel.anchor), inputs, type, result)};
  program.outputs = {{"", {type.dtype, wanted.shape()}, Operand{result, wanted}}};
  const auto device = interpret(program);
  for (size_t i = 0; i < arrays.size(); ++i)
    device->write(i, arrays[i]);
  device->execute();
  return device->read(0);
}

/// Returns how many axes it cut.
int64_t checkAxes(const KernelProgram &program, const Kernel &kernel, Random &random) {
  std::vector<Array> arrays;
  std::vector<View> views;
  std::vector<Operand> inputs;
  for (const Operand &input : kernel.inputs) {
    arrays.push_back(random.array({program.tensors[input.tensor].type.dtype, input.view.shape()}));
    views.push_back(View::contiguous(input.view.shape()));
    inputs.push_back({static_cast<TensorId>(inputs.size()), views.back()});
  }
  const Kernel dense = plainKernel(kernel.anchor, inputs, {kernel.anchorType, kernel.shape}, 0);
  const IterationSpace space = iterationSpaceOf(
      dense, [&](TensorId input) { return arrays[input].type(); },
      [](const Operand &operand, const Shape &shape) {
        return Operand{operand.tensor, View::contiguous(shape)};
      });
  int64_t cuts = 0;
  for (const int64_t axis : space.resultAxes) {
    const int64_t extent = space.axes[axis].extent;
    if (extent == 1)
      continue;
    const int64_t period = extent % 2 == 0 && extent > 2 ? extent / 2 : extent;
    const std::optional<KernelCut> cut = cutOf(dense, space, {axis, {{0, 1, period}}});
    if (!cut)
      continue;
    std::vector<View> parts;
    parts.reserve(views.size());
    for (const CutOperand &operand : cut->operands)
      parts.push_back(operand.views[1]);
    const auto &[dim, split] = cut->result.value();
    const View wanted = compiler::cut(View::contiguous(kernel.shape), dim, split, 1).value();
    Kernel part = dense;
    part.shape = cut->shapeOf(kernel.shape, 1);
    EXPECT_EQ(differences(run(part, arrays, parts, View::contiguous(part.shape)),
                          run(dense, arrays, views, wanted), {}),
              "")
        << "anchor " << kernel.anchor.index() << ", axis " << axis;
    ++cuts;
  }
  return cuts;
}

/// What no random graph has: the gradients' composites, and packed and gathered products.
std::shared_ptr<ir::Function> rareOps() {
  auto function = std::make_shared<ir::Function>();
  const auto input = [&](const Shape &shape) {
    return function->addParameter({DType::F32, shape});
  };
  const ir::Value x = input({4, 6, 6, 8});
  const ir::Value dy = input(x.shape());
  const std::vector<ir::Window> windows(2, {.size = 3, .padLow = 1, .padHigh = 1});
  const ir::Value w = input({8, 3, 3, 8});
  const ir::Value y = ir::convolve(
      ir::pool(ir::Combine::Max, ir::norm(x, -1, {1e-5, true}), windows), w, windows, 1);
  const ir::Value z = ir::attention(y, y, x, std::nullopt, {.scale = 0.3});
  for (const ir::Value gradient : ir::pullBack({{z, dy}}, {x, w}))
    function->addOutput(gradient);
  const ir::Value codes = function->addParameter({DType::U8, {6, 2, 8}});
  const ir::Value zeros = function->addParameter({DType::U8, {6, 2}});
  function->addOutput(ir::packedMatmul(input({4, 32}), {4, codes, input({6, 2}), zeros}));
  const ir::Value indices = function->addParameter({DType::I32, {4}});
  function->addOutput(ir::gatherMatmul(input({4, 2, 5}), input({3, 5, 6}), indices));
  return function;
}

TEST(Cut, APartAlongAParallelAxisGivesThatPartOfTheResult) {
  const auto always = [](const ir::Op &, const std::vector<TensorType> &) { return true; };
  std::set<size_t> anchorsCut;
  for (uint64_t seed = 0; seed < 120; ++seed) {
    Random random(seed);
    const KernelProgram program =
        lowerToKernels({seed == 0 ? rareOps() : randomGraph(seed, 10).function}, {}, {always});
    for (const Step &step : program.main.steps)
      if (const auto *kernel = std::get_if<Kernel>(&step);
          kernel != nullptr && !kernel->inputs.empty() && checkAxes(program, *kernel, random) > 0)
        anchorsCut.insert(kernel->anchor.index());
  }
  // Elementwise has no anchor to run, and no module gives a Communicate.
  EXPECT_EQ(anchorsCut.size(), std::variant_size_v<Anchor> - 2)
      << testing::PrintToString(anchorsCut);
}

} // namespace
} // namespace quadrel::test
