// What the axes of a kernel claim, against the kernel itself: a part of it, cut along an axis that
// is called parallel, must give that part of its result.

#include "compiler/kernel/KernelAxes.hpp"
#include "compiler/graph/Frontend.hpp"
#include "compiler/kernel/Steps.hpp"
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
  for (const Operand &input : kernel.inputs) {
    arrays.push_back(random.array({program.tensors[input.tensor].type.dtype, input.view.shape()}));
    views.push_back(View::contiguous(input.view.shape()));
  }
  int64_t cuts = 0;
  for (const KernelAxis &axis : axesOf(kernel)) {
    int64_t parts = axis.extent;
    for (size_t i = 0; i < views.size(); ++i)
      if (axis.inInputs[i])
        parts = std::min(parts, views[i].extent(*axis.inInputs[i]));
    if (axis.kind != AxisKind::Parallel || parts == 1)
      continue;
    const auto withoutFirstPart = [&](const View &view, int64_t along) {
      const int64_t part = view.extent(along) / parts;
      return *view.sliced(along, part, view.extent(along) - part, 1);
    };
    std::vector<View> cut = views;
    for (size_t i = 0; i < views.size(); ++i)
      if (axis.inInputs[i])
        cut[i] = withoutFirstPart(views[i], *axis.inInputs[i]);
    const View wanted = withoutFirstPart(View::contiguous(kernel.shape), *axis.inResult);
    Kernel part = kernel;
    part.shape = wanted.shape();
    EXPECT_EQ(differences(run(part, arrays, cut, View::contiguous(part.shape)),
                          run(kernel, arrays, views, wanted), {}),
              "")
        << "anchor " << kernel.anchor.index() << ", axis " << *axis.inResult;
    ++cuts;
  }
  return cuts;
}

TEST(KernelAxes, APartAlongAParallelAxisGivesThatPartOfTheResult) {
  const auto always = [](const ir::Op &, const std::vector<TensorType> &) { return true; };
  std::set<size_t> anchorsCut;
  for (uint64_t seed = 0; seed < 120; ++seed) {
    Random random(seed);
    const KernelProgram program = lowerToKernels({randomGraph(seed, 10).function}, {}, {always});
    for (const Step &step : program.main.steps)
      if (const auto *kernel = std::get_if<Kernel>(&step);
          kernel != nullptr && !kernel->inputs.empty() && checkAxes(program, *kernel, random) > 0)
        anchorsCut.insert(kernel->anchor.index());
  }
  // Elementwise has no anchor to run.
  EXPECT_EQ(anchorsCut.size(), std::variant_size_v<Anchor> - 1);
}

} // namespace
} // namespace quadrel::test
