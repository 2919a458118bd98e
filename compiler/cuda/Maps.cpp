#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Lookup.hpp"
#include "compiler/cuda/training/Passes.hpp"
#include "compiler/kernel/Bodies.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

Turn turnOf(const Kernel &kernel) {
  for (const Operand &extra : kernel.extras)
    if (const Turn turn = gpu::turnOf(extra.view); turn.rows > 1)
      return turn;
  return {};
}

/// A small kernel with a long body takes as long as one thread does, so each gets less to do.
int64_t widthOfMap(const Context &context, const Kernel &kernel, Turn turn) {
  constexpr size_t longBody = 16;
  int64_t width = widthFor(context, kernel, turn.rows > 1 ? turn.columns : kernel.shape.back());
  while (turn.rows == 1 && width > 1 && kernel.body.instructions.size() >= longBody &&
         elementCount(kernel.shape) / width < context.gpu().multiprocessors * 64)
    width /= 2;
  return width;
}

/// Starts a kernel for kernels/map.cuh. The caller defines its `anchor`.
class MapWriter : public Writer {
public:
  MapWriter(Context &context, const Kernel &kernel, Turn turn = {}, int64_t anchors = 1)
      : Writer(context), width(widthOfMap(context, kernel, turn)) {
    const int64_t size = elementCount(kernel.shape);
    threads_ = size / width >= context.gpu().multiprocessors * 512 ? 256 : 64;
    // Narrow packs need company, to keep enough bytes in flight.
    const bool isLarge = turn.rows == 1 && size / width >= context.gpu().multiprocessors * 4096;
    int64_t items = isLarge && width <= 2 ? 4 : 1;
    // A thread's packs then share the statistics of their channels.
    if (isLarge && context.isTraining && std::holds_alternative<Elementwise>(kernel.anchor) &&
        kernel.results.size() == 1)
      items = std::max<int64_t>(items, 2);
    integer("ITEMS", items);
    const int64_t packBytes = width * sizeOf(context.program.buffers[kernel.results[0]].type);
    const int64_t sideBySide = std::clamp<int64_t>(32 / packBytes, 2, 16);
    const int64_t patchRows = std::min<int64_t>(32, threads_ / sideBySide);
    blocks_ = turn.rows == 1 ? ceilDiv(size / width, items * threads_)
                             : size / turn.rows / turn.columns * ceilDiv(turn.rows, patchRows) *
                                   ceilDiv(turn.columns, threads_ / patchRows * width);
    integer("SIDE_BY_SIDE", sideBySide);
    integer("PATCH_ROWS", patchRows);
    integer("THREADS", threads_);
    extent("TURN_ROWS", turn.rows);
    extent("TURN_COLUMNS", turn.columns);
    integer("ANCHORS", anchors);
    epilogue(kernel, width, anchors);
  }

  void anchor(std::string_view statements) {
    code(fmt::format(
        "DEVICE void anchor(const Args &a, Index row, Index column, Value (&values)[WIDTH]) {{\n"
        "{}}}\n",
        statements));
  }

  cuda::KernelLaunch launch() { return finish("map", blocks_, threads_); }

  const int64_t width;

private:
  int64_t blocks_;
  int64_t threads_;
};

int64_t tapsOf(const std::vector<ir::Window> &window) {
  int64_t taps = 1;
  for (const ir::Window &axis : window)
    taps *= axis.size;
  return taps;
}

/// Defines SLOTS and `windowOf`, which kernels/unpool.cuh explains.
void writeWindowOf(Writer &writer, const Shape &input, const std::vector<ir::Window> &window) {
  std::string steps;
  int64_t pixels = 1;
  int64_t windows = 1;
  int64_t taps = 1;
  int64_t slots = 1;
  for (size_t axis = window.size(); axis-- > 0;) {
    const ir::Window &along = window[axis];
    const int64_t outputs = along.outputSize(input[axis + 1]);
    // With no dilation, only every stride-th tap can fall on the pixel.
    const int64_t gap = along.dilation == 1 ? along.stride : 1;
    const int64_t count = ceilDiv(along.size, gap);
    steps += fmt::format(
        "  {{\n    const Index at = pixel / Index({0}) % Index({1}) + Index({2});\n"
        "    const Index own = at % Index({3}) + slot / Index({4}) % Index({5}) * Index({3});\n"
        "    const Index start = at - own * Index({6});\n"
        "    inside &= own < {7} && start % Index({8}) == 0 && start / Index({8}) < {9};\n"
        "    window += start / Index({8}) * Index({10});\n    tap += own * Index({11});\n  }}\n",
        pixels, input[axis + 1], along.padLow, gap, slots, count, along.dilation, along.size,
        along.stride, outputs, windows, taps);
    pixels *= input[axis + 1];
    windows *= outputs;
    taps *= along.size;
    slots *= count;
  }
  writer.extent("SLOTS", slots);
  writer.code(
      fmt::format("DEVICE bool windowOf(Index pixel, Index slot, Index &window, Index &tap) {{\n"
                  "  bool inside = true;\n  window = pixel / Index({}) * Index({});\n  tap = "
                  "0;\n{}  return inside;\n}}\n",
                  pixels, windows, steps));
}

} // namespace

void writeLocate(Writer &writer, const Shape &input, const std::vector<ir::Window> &window,
                 std::string_view operand) {
  std::string steps;
  std::string coordinates;
  std::string conditions = "true";
  int64_t pixels = 1;
  int64_t taps = 1;
  for (size_t axis = window.size(); axis-- > 0;) {
    const ir::Window &along = window[axis];
    const int64_t outputs = along.outputSize(input[axis + 1]);
    steps += fmt::format("  const Index p{} = pixel / Index({}) % Index({}) * Index({}) + "
                         "tap / Index({}) % Index({}) * Index({}) - Index({});\n",
                         axis, pixels, outputs, along.stride, taps, along.size, along.dilation,
                         along.padLow);
    coordinates.insert(0, fmt::format(", p{}", axis));
    if (along.padLow > 0 || along.padHigh > 0)
      conditions += fmt::format(" && p{} < {}", axis, input[axis + 1]);
    pixels *= outputs;
    taps *= along.size;
  }
  writer.code(
      fmt::format("DEVICE bool locate(const Args &a, Index pixel, Index tap, Index &row) {{\n"
                  "{}  row = a.{}.row(pixel / Index({}){});\n  return {};\n}}\n",
                  steps, operand, pixels, coordinates, conditions));
}

void writeCombine(Writer &writer, ir::Combine combine, DType type) {
  if (combine == ir::Combine::Replace)
    return writer.code("DEVICE Value merge(Value, Value q) { return q; }\n");
  const std::string_view function = combine == ir::Combine::Sum       ? "add"
                                    : combine == ir::Combine::Product ? "mul"
                                    : combine == ir::Combine::Min     ? "min"
                                                                      : "max";
  writer.code(fmt::format("DEVICE Value identity() {{ return {}; }}\n"
                          "DEVICE Value merge(Value p, Value q) {{ return do_{}(p, q); }}\n",
                          literal(ir::identityOf(combine, type)), function));
}

cuda::KernelLaunch elementwiseKernel(Context &context, const Kernel &kernel) {
  // As one row, an odd last axis does not keep dense operands from being read in packs.
  Kernel flat = kernel;
  flat.shape = {elementCount(kernel.shape)};
  for (Operand &extra : flat.extras)
    extra.view = *extra.view.reshaped(flat.shape);
  MapWriter writer(context, flat, turnOf(flat));
  writer.anchor("");
  return writer.launch();
}

cuda::KernelLaunch lookupKernel(Context &context, const Kernel &kernel) {
  MapWriter writer(context, kernel);
  for (size_t i = 0; i < kernel.inputs.size(); ++i)
    writer.operand(fmt::format("x{}", i), kernel.inputs[i]);
  const int64_t piece = std::min(writer.width, pieceOf(kernel));
  writer.anchor(fmt::format(
      "  constexpr int PIECE = {};\n"
      "  UNROLL for (int first = 0; first < WIDTH; first += PIECE, column += PIECE) {{\n{}  }}\n",
      piece, lookupStatements(context, kernel, piece)));
  return writer.launch();
}

cuda::KernelLaunch poolKernel(Context &context, const Kernel &kernel, const ir::Pool &pool) {
  const bool findsWinners =
      std::ranges::any_of(kernel.body.instructions, [](const Instruction &each) {
        return each.kind == Instruction::Kind::Anchor && anchorIndexOf(each) == 1;
      });
  MapWriter writer(context, kernel, {}, findsWinners ? 2 : 1);
  writer.extent("TAPS", tapsOf(pool.window));
  writer.operand("x", kernel.inputs[0]);
  writeLocate(writer, kernel.inputs[0].view.shape(), pool.window);
  writeCombine(writer, pool.combine, kernel.anchorType);
  writer.code("DEVICE int weightsOf(const Args &, Index, Index) { return 0; }\n"
              "DEVICE Value include(Value p, Value x, int, int) { return merge(p, x); }\n");
  writer.include("window");
  return writer.launch();
}

std::vector<cuda::Launch> poolGradientKernels(Context &context, const Kernel &kernel,
                                              const ir::Pool &pool) {
  const Operand g{kernel.inputs[1].tensor, asRows(kernel.inputs[1].view)};
  std::vector<cuda::Launch> launches;
  MapWriter writer(context, kernel);
  writer.flag("HAS_WINNERS", pool.combine == ir::Combine::Max);
  writer.operand("g", g);
  if (pool.combine == ir::Combine::Max) {
    Operand winners = kernel.inputs[0];
    if (isFloat(context.typeOf(winners))) {
      Kernel first{pool, {winners}, kernel.inputs[1].view.shape(), kernel.anchorType};
      winners = addWinners(first, [&](const TensorType &type) {
        return context.addBuffer(type.dtype, type.size());
      });
      launches.emplace_back(poolKernel(context, first, pool));
    }
    writer.operand("winners", {winners.tensor, asRows(winners.view)});
  }
  writeWindowOf(writer, kernel.shape, pool.window);
  writer.include("unpool");
  launches.emplace_back(writer.launch());
  return launches;
}

void writeDepthwiseOperands(Writer &writer, const Kernel &kernel, const ir::Convolve &convolve) {
  const int64_t channels = kernel.shape.back();
  Operand input = kernel.inputs[0];
  if (channels > convolve.groups)
    input.view.axes.back().push_back({channels / convolve.groups, 0});
  const Operand &weights = kernel.inputs[1];
  writer.operand("x", input);
  writer.operand("w",
                 {weights.tensor,
                  weights.view.reshaped({channels, tapsOf(convolve.window)})->transposed({1, 0})});
}

cuda::KernelLaunch depthwiseKernel(Context &context, const Kernel &kernel,
                                   const ir::Convolve &convolve) {
  MapWriter writer(context, kernel);
  writer.extent("TAPS", tapsOf(convolve.window));
  writeDepthwiseOperands(writer, kernel, convolve);
  writeLocate(writer, kernel.inputs[0].view.shape(), convolve.window);
  writer.code(
      "DEVICE Value identity() { return 0; }\n"
      "DEVICE auto weightsOf(const Args &a, Index tap, Index channel) {\n"
      "  return read<WIDTH>(a.w, a.w.row(tap), channel);\n}\n"
      "DEVICE Value include(Value p, Value x, const Pack<View_w::Type, WIDTH> &w, int i) {\n"
      "  return multiplyAdd(x, w[i], p);\n}\n");
  writer.include("window");
  return writer.launch();
}

} // namespace quadrel::compiler::gpu
