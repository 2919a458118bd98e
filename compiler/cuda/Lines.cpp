#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Ranges.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t blockThreads = 128;
constexpr int64_t mostThreads = 1024;

/// Enough threads to keep the whole GPU busy.
int64_t fullLoad(const Context &context) { return context.gpu().multiprocessors * 512; }

cuda::Candidate rowCandidate(Context &context, const Kernel &kernel, int64_t width, int64_t lanes,
                             bool startsNext) {
  const auto *norm = std::get_if<ir::Norm>(&kernel.anchor);
  const int64_t rows = kernel.shape[0];
  const int64_t threads = std::max(lanes, rows * lanes >= fullLoad(context) ? blockThreads : 32);
  Writer writer(context);
  writer.integer("THREADS", threads);
  writer.integer("LANES", lanes);
  writer.flag("STARTS_NEXT_AT_ONCE", startsNext);
  writer.flag("SOFTMAX", norm == nullptr);
  writer.flag("CENTRED", norm != nullptr && norm->centred);
  writer.real("EPSILON", norm != nullptr ? norm->epsilon : 0);
  writer.operand("x", kernel.inputs[0]);
  writer.epilogue(kernel, width);
  writer.include("lanes");
  return {fmt::format("{} threads a row{}", lanes, startsNext ? ", starting the next" : ""),
          {writer.finish("rows", ceilDiv(rows, threads / lanes), threads)}};
}

} // namespace

cuda::KernelLaunch reduceKernel(Context &context, const Kernel &kernel) {
  Operand input = kernel.inputs[0];
  const int64_t length = input.view.extent(1);
  const int64_t columns = kernel.shape[2];
  const int64_t width = std::min<int64_t>(widthFor(context, kernel, columns), 4);
  const int64_t results = kernel.shape[0] * columns / width;
  if (columns == 1)
    input.view.axes.pop_back();
  const int64_t along =
      columns == 1 ? std::min(runOf(input.view), chunkOf(context.typeOf(input))) : 1;
  // Neighbouring results are neighbours in memory, so a block keeps some of them together.
  const int64_t together = columns == 1 ? 1 : std::min<int64_t>(8, powerAbove(columns / width));
  const int64_t wanted =
      std::max<int64_t>(ceilDiv(fullLoad(context), results), columns == 1 ? 32 : 1);
  const int64_t lanes =
      std::min({powerAbove(wanted), powerAbove(ceilDiv(length, 4 * along)), 512 / together});
  const int64_t threads = std::max(blockThreads, lanes * together);

  Writer writer(context);
  writer.integer("THREADS", threads);
  writer.integer("LANES", lanes);
  writer.integer("ALONG", along);
  writer.extent("LENGTH", length);
  writer.operand("x", input);
  writer.epilogue(kernel, width);
  if (const auto *arg = std::get_if<ir::ArgReduce>(&kernel.anchor)) {
    writer.flag("GREATEST", arg->combine == ir::Combine::Max);
    writer.flag("LAST", arg->last);
    writer.include("argreduce");
  } else if (std::get<ir::Reduce>(kernel.anchor).combine == ir::Combine::LogSumExp) {
    writer.include("logsumexp");
  } else {
    writeCombine(writer, std::get<ir::Reduce>(kernel.anchor).combine, kernel.anchorType);
    writer.code("using State = Value;\n"
                "DEVICE State stateOf(Value x, Index) { return x; }\n"
                "DEVICE Value valueOf(State state) { return state; }\n");
  }
  return writer.finish("reduce", ceilDiv(results, threads / lanes), threads);
}

namespace {

/// Into how many equal parts to cut a long reduction with few results, so that it fills the GPU.
int64_t partsOf(const Context &context, const Shape &input) {
  constexpr int64_t leastWork = 16384;
  const int64_t blocks = input[0] * ceilDiv(input[2], 32);
  int64_t parts = std::min(2 * context.gpu().multiprocessors / blocks,
                           input[1] * std::min<int64_t>(input[2], 32) / leastWork);
  while (parts > 1 && input[1] % parts != 0)
    --parts;
  return parts;
}

cuda::KernelLaunch scatterRowsKernel(Context &context, const Kernel &kernel) {
  const int64_t width = powerDividing(kernel.shape[2], 4);
  const int64_t tiles = ceilDiv(kernel.shape[2], 32 * width);
  const int64_t owners =
      std::min(powerAbove(kernel.shape[1]), powerAbove(ceilDiv(fullLoad(context), 32 * tiles)));
  Writer writer(context);
  writer.integer("THREADS", blockThreads);
  writer.integer("WIDTH", width);
  writer.extent("OWNERS", owners);
  writer.extent("VALUES", kernel.shape[1]);
  writer.extent("COLUMNS", kernel.shape[2]);
  writer.extent("INDICES", kernel.inputs[1].view.extent(1));
  writer.operand("indices", kernel.inputs[1]);
  writer.operand("updates", kernel.inputs[2]);
  writer.pointer("data", kernel.results[0]);
  return writer.finish("scatterrows", ceilDiv(32 * tiles * owners, blockThreads), blockThreads);
}

} // namespace

Candidates rowCandidates(Context &context, const Kernel &kernel) {
  const int64_t width = widthFor(context, kernel, kernel.shape[1]);
  const int64_t packs = kernel.shape[1] / width;
  // Few rows finish soonest with a pack for each thread, and many with less to share in a row.
  int64_t first = std::min(powerAbove(packs), mostThreads);
  int64_t second = std::min(powerAbove(ceilDiv(packs, 4)), mostThreads);
  if (kernel.shape[0] * first > fullLoad(context))
    std::swap(first, second);
  // A short kernel does not cover the time in which the next one fetches its weights, so that one
  // may start while the one before still runs. It pays with few rows; with more, only a trial
  // tells.
  const bool mayStartNext = context.gpu().arch >= 90 && kernel.shape[0] * first < fullLoad(context);
  const bool startsNext = mayStartNext && kernel.shape[0] <= 8;
  Candidates candidates{rowCandidate(context, kernel, width, first, startsNext)};
  if (elementCount(kernel.shape) < smallTensor || context.isTraining)
    return candidates;
  if (mayStartNext)
    candidates.push_back(rowCandidate(context, kernel, width, first, !startsNext));
  if (first != second)
    candidates.push_back(rowCandidate(context, kernel, width, second, startsNext));
  return candidates;
}

std::vector<cuda::Launch> reduceKernels(Context &context, const Kernel &kernel) {
  if (isRange(kernel))
    return rangeKernels(context, kernel);
  const Operand &input = kernel.inputs[0];
  const Shape shape = input.view.shape();
  if (const auto *reduce = std::get_if<ir::Reduce>(&kernel.anchor);
      reduce != nullptr && (reduce->combine == ir::Combine::Variance || kernel.inputs.size() > 1 ||
                            (context.isTraining && reduce->combine == ir::Combine::Sum &&
                             isFloat(kernel.anchorType) && shape[1] >= 256 && shape[2] >= 8)))
    return sumKernels(context, kernel);
  const int64_t parts =
      std::holds_alternative<ir::Reduce>(kernel.anchor) ? partsOf(context, shape) : 1;
  const std::optional<View> cut =
      parts < 4 ? std::nullopt
                : input.view.reshaped({shape[0] * parts, shape[1] / parts, shape[2]});
  if (!cut)
    return {reduceKernel(context, kernel)};

  const TensorType type{accumulatorOf(kernel.anchorType), {shape[0] * parts, 1, shape[2]}};
  const cuda::BufferId partials = context.addBuffer(type.dtype, type.size());
  Kernel rest = kernel;
  rest.inputs = {{partials, View::contiguous({shape[0], parts, shape[2]})}};
  return {reduceKernel(context, plainKernel(kernel.anchor, {{input.tensor, *cut}}, type, partials)),
          reduceKernel(context, rest)};
}

cuda::KernelLaunch scanKernel(Context &context, const Kernel &kernel, const ir::Scan &scan) {
  const int64_t lines = kernel.shape[0] * kernel.shape[2];
  const bool isSerial = kernel.shape[1] < 8 || (kernel.shape[2] >= 8 && lines >= 4096);
  const int64_t lanes = isSerial ? 1 : 32;
  Writer writer(context);
  writer.integer("THREADS", blockThreads);
  writer.integer("LANES", lanes);
  writer.extent("LENGTH", kernel.shape[1]);
  writer.operand("x", kernel.inputs[0]);
  writer.epilogue(kernel, 1);
  writeCombine(writer, scan.combine, kernel.anchorType);
  return writer.finish("scan", ceilDiv(lines * lanes, blockThreads), blockThreads);
}

std::vector<cuda::Launch> sortKernels(Context &context, const Kernel &kernel,
                                      const ir::Sort &sort) {
  constexpr int64_t firstRun = 512;
  const int64_t size = elementCount(kernel.shape);
  std::vector<cuda::Launch> passes;
  std::optional<cuda::BufferId> order;
  for (int64_t run = firstRun; run == firstRun || run / 2 < kernel.shape[1]; run *= 2) {
    Writer writer(context);
    writer.integer("THREADS", blockThreads);
    writer.extent("LENGTH", kernel.shape[1]);
    writer.extent("RUN", run);
    writer.flag("FIRST", !order);
    writer.flag("DESCENDING", sort.descending);
    writer.operand("x", kernel.inputs[0]);
    if (order)
      writer.pointer("order", *order);
    writer.code(fmt::format("DEVICE Index indexAt(const Args &a, Index first, Index at, "
                            "Index column) {{\n  return {};\n}}\n",
                            order ? "a.order[(first + at) * COLUMNS + column]" : "at"));
    if (run >= kernel.shape[1]) {
      writer.epilogue(kernel, 1);
    } else {
      order = context.addBuffer(DType::I64, size);
      writer.epilogue(plainKernel(sort, {}, {DType::I64, kernel.shape}, *order), 1);
    }
    passes.emplace_back(writer.finish("sort", ceilDiv(size, blockThreads), blockThreads));
  }
  return passes;
}

cuda::KernelLaunch scatterKernel(Context &context, const Kernel &kernel,
                                 const ir::Scatter &scatter) {
  const int64_t lines = kernel.shape[0] * kernel.shape[2];
  const int64_t updates = kernel.inputs[1].view.extent(1);
  if (scatter.combine == ir::Combine::Sum && kernel.anchorType == DType::F32 &&
      kernel.shape[0] == 1 && kernel.shape[2] >= 32 && kernel.inputs[1].view.stride(2) == 0 &&
      updates >= 64)
    return scatterRowsKernel(context, kernel);
  const int64_t owners =
      std::min({kernel.shape[1], updates, powerAbove(ceilDiv(fullLoad(context), lines))});
  const bool widens =
      isHalf(kernel.anchorType) && updates > 1 &&
      (scatter.combine == ir::Combine::Sum || scatter.combine == ir::Combine::Product);
  Writer writer(context);
  writer.integer("THREADS", blockThreads);
  writer.extent("OWNERS", owners);
  writer.extent("OUTERS", kernel.shape[0]);
  writer.extent("VALUES", kernel.shape[1]);
  writer.extent("COLUMNS", kernel.shape[2]);
  writer.extent("INDICES", updates);
  writer.flag("WIDENS", widens);
  writer.alias("Value", accumulatorOf(kernel.anchorType));
  writer.operand("indices", kernel.inputs[1]);
  writer.operand("updates", kernel.inputs[2]);
  writer.pointer("data", kernel.results[0]);
  writer.pointer("totals", widens ? context.addBuffer(DType::F32, elementCount(kernel.shape))
                                  : kernel.results[0]);
  writeCombine(writer, scatter.combine, kernel.anchorType);
  return writer.finish("scatter", ceilDiv(lines * owners, blockThreads), blockThreads);
}

} // namespace quadrel::compiler::gpu
