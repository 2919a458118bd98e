#include "compiler/cuda/Lookup.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Writer.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// Reads the piece from input `index`, if it lies there; or only points `from` at it.
std::string placement(size_t index, const Shape &shape, const Shape &part, const Axes &origin,
                      bool points) {
  const Shape strides = rowMajorStrides(shape);
  std::string conditions = "true";
  std::string coordinates;
  std::string last;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool isLast = axis + 1 == shape.size();
    const std::string whole = isLast ? "column"
                                     : fmt::format("row / Index({}) % Index({})",
                                                   strides[axis] / shape.back(), shape[axis]);
    last = fmt::format("Index({} - {})", whole, origin[axis]);
    if (part[axis] != shape[axis])
      conditions += fmt::format(" && {} < {}", last, part[axis]);
    if (!isLast)
      coordinates += (axis == 0 ? "" : ", ") + last;
  }
  if (points)
    return fmt::format(
        "    if ({1})\n      from = a.x{0}.data + Index(a.x{0}.row({2}) + a.x{0}.step({3}));\n",
        index, conditions, coordinates, last);
  return fmt::format("    if ({1}) {{\n"
                     "      const auto found = read<PIECE>(a.x{0}, a.x{0}.row({2}), {3});\n"
                     "      UNROLL for (int i = 0; i < PIECE; ++i) values[first + i] = found[i];\n"
                     "    }}\n",
                     index, conditions, coordinates, last);
}

std::string assembleStatements(const Context &context, const Kernel &kernel,
                               const Assemble &assemble, int64_t piece) {
  std::string text;
  if (assemble.fill)
    text += fmt::format("    UNROLL for (int i = 0; i < PIECE; ++i) values[first + i] = {};\n",
                        literal(*assemble.fill));
  // With one load for all the inputs, a warp that spans several waits for memory only once.
  const bool points =
      !kernel.inputs.empty() && std::ranges::all_of(kernel.inputs, [&](const Operand &input) {
        return !context.inlined.contains(input.tensor) && runOf(input.view) >= piece;
      });
  if (points)
    text += "    decltype(a.x0.data) from = nullptr;\n";
  for (size_t i = 0; i < kernel.inputs.size(); ++i)
    text += placement(i, kernel.shape, kernel.inputs[i].view.shape(), assemble.origins[i], points);
  if (points)
    text += "    const auto found = loadPack<PIECE>(from ? from : a.x0.data);\n"
            "    UNROLL for (int i = 0; i < PIECE; ++i)\n"
            "      values[first + i] = from ? found[i] : values[first + i];\n";
  return text;
}

} // namespace

bool isLookup(const Anchor &anchor) {
  return std::holds_alternative<Elementwise>(anchor) || std::holds_alternative<Assemble>(anchor) ||
         std::holds_alternative<ir::Gather>(anchor);
}

int64_t pieceOf(const Kernel &kernel) {
  int64_t piece = powerDividing(kernel.shape.back(), chunkOf(kernel.anchorType));
  if (const auto *assemble = std::get_if<Assemble>(&kernel.anchor))
    for (size_t i = 0; i < kernel.inputs.size(); ++i) {
      piece = powerDividing(assemble->origins[i].back(), piece);
      piece = powerDividing(kernel.inputs[i].view.shape().back(), piece);
    }
  return piece;
}

std::string lookupStatements(const Context &context, const Kernel &kernel, int64_t piece) {
  if (const auto *assemble = std::get_if<Assemble>(&kernel.anchor))
    return assembleStatements(context, kernel, *assemble, piece);
  if (std::holds_alternative<ir::Gather>(kernel.anchor))
    return fmt::format("    gather<PIECE, {0}>(a.x0, a.x1, Index(row / {1}), Index(row % {1}), "
                       "column, values + first);\n",
                       kernel.inputs[0].view.extent(1), kernel.shape[1]);
  return "";
}

} // namespace quadrel::compiler::gpu
