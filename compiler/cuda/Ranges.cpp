#include "compiler/cuda/Ranges.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/kernel/Bodies.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t blockThreads = 512;

/// Which end of all of its input the kernel takes, if it takes one.
std::optional<ir::Combine> endOf(const Kernel &kernel) {
  const auto *reduce = std::get_if<ir::Reduce>(&kernel.anchor);
  if (reduce == nullptr || elementCount(kernel.shape) != 1 ||
      accumulatorOf(kernel.anchorType) != DType::F32 ||
      (reduce->combine != ir::Combine::Min && reduce->combine != ir::Combine::Max))
    return std::nullopt;
  return reduce->combine;
}

bool areBothEnds(const KernelProgram &program, const Kernel &first, const Kernel &second) {
  const auto isInPlace = [&](TensorId tensor) {
    return program.tensors[tensor].reuses.has_value();
  };
  return endOf(first) && endOf(second) && endOf(first) != endOf(second) && !isRange(first) &&
         first.inputs[0].tensor == second.inputs[0].tensor &&
         first.inputs[0].view == second.inputs[0].view &&
         std::ranges::none_of(first.results, isInPlace) &&
         std::ranges::none_of(second.results, isInPlace);
}

Kernel joined(const Kernel &first, const Kernel &second) {
  Kernel kernel = anchorOnly(first);
  BodyWriter body(kernel);
  for (const Kernel *part : {&first, &second}) {
    const auto substitute = [&](std::int32_t value) -> std::optional<std::int32_t> {
      if (part->body.instructions[value].kind == Instruction::Kind::Anchor)
        return body.add(
            {.type = kernel.anchorType, .operands = {endOf(*part) == ir::Combine::Max ? 1 : 0}});
      const Operand *extra = extraAt(*part, value);
      const auto made = extra != nullptr ? std::ranges::find(kernel.results, extra->tensor)
                                         : kernel.results.end();
      if (made == kernel.results.end())
        return std::nullopt;
      return kernel.body.results[made - kernel.results.begin()];
    };
    std::ranges::copy(body.copy(*part, part->body.results, substitute),
                      std::back_inserter(kernel.body.results));
    std::ranges::copy(part->results, std::back_inserter(kernel.results));
  }
  std::ranges::copy(second.sources, std::back_inserter(kernel.sources));
  return kernel;
}

/// Starts a kernel for kernels/range.cuh. The caller defines its `finishRange`.
void writeRange(Writer &writer, const Context &context, const Operand &x, int64_t parts) {
  const int64_t length = x.view.extent(0);
  writer.integer("THREADS", blockThreads);
  writer.integer("LANES", blockThreads);
  writer.integer("ALONG", std::min(runOf(x.view), chunkOf(context.typeOf(x))));
  writer.extent("PARTS", parts);
  writer.extent("LENGTH", length);
  writer.operand("x", x);
  writer.include("lanes");
}

} // namespace

void mergeRanges(KernelProgram &program) {
  std::vector<Step> steps;
  for (Step &step : program.main.steps) {
    const auto *first = steps.empty() ? nullptr : std::get_if<Kernel>(&steps.back());
    const auto *second = std::get_if<Kernel>(&step);
    if (first != nullptr && second != nullptr && areBothEnds(program, *first, *second))
      steps.back() = joined(*first, *second);
    else
      steps.push_back(std::move(step));
  }
  program.main.steps = std::move(steps);
}

bool isRange(const Kernel &kernel) {
  return endOf(kernel) &&
         std::ranges::any_of(kernel.body.instructions, [](const Instruction &each) {
           return each.kind == Instruction::Kind::Anchor && anchorIndexOf(each) == 1;
         });
}

std::vector<cuda::Launch> rangeKernels(Context &context, const Kernel &kernel) {
  const int64_t length = kernel.inputs[0].view.extent(1);
  Operand x{kernel.inputs[0].tensor, *kernel.inputs[0].view.reshaped({length})};
  std::vector<cuda::Launch> launches;
  if (length > 4 * smallTensor) {
    const int64_t parts =
        std::min<int64_t>(length / smallTensor, 2 * context.gpu().multiprocessors);
    const cuda::BufferId ranges = context.addBuffer(DType::F32, 2 * parts);
    Writer writer(context);
    writer.alias("Value", DType::F32);
    writeRange(writer, context, x, parts);
    writer.pointer("ranges", ranges);
    writer.code("DEVICE void finishRange(const Args &a, const f32 (&range)[2]) {\n"
                "  write(a.ranges + 2 * blockIdx.x, range);\n}\n");
    launches.emplace_back(writer.finish("range", parts, blockThreads));
    x = {ranges, View::contiguous({2 * parts})};
  }
  Writer writer(context);
  writer.epilogue(kernel, 1, 2);
  writeRange(writer, context, x, 1);
  writer.code("DEVICE void finishRange(const Args &a, const f32 (&range)[2]) {\n"
              "  finish(a, 0, 0, range, fetch(a, 0, 0));\n}\n");
  launches.emplace_back(writer.finish("range", 1, blockThreads));
  return launches;
}

} // namespace quadrel::compiler::gpu
