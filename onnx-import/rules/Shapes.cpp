// Operators that read a shape, or give the same elements another.

#include "onnx-import/rules/Rules.hpp"

#include <fmt/ranges.h>

namespace quadrel::importer {
namespace {

Results shapeOf(Operation &op) {
  Axes sizes = axesOfShape(op);
  for (int64_t &size : sizes)
    size = op.tensor(0).value.shape()[size];
  return indexVector(op.function(), sizes);
}

Results sizeOfInput(Operation &op) {
  return ir::constant(op.function(),
                      Scalar::ofInteger(DType::I64, op.tensor(0).value.type().size()));
}

Results reshape(Operation &op) {
  const Value x = op.moved(0);
  const Shape given = op.knownIntegers(1);
  const auto refuse = [&] {
    fail("cannot give {} the shape [{}]", toString(x.type()), fmt::join(given, ", "));
  };
  Shape shape = given;
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1 && !inferred) {
      inferred = axis;
      shape[axis] = 1;
    } else if (shape[axis] == 0 && !op.flag("allowzero") && axis < x.shape().size()) {
      shape[axis] = x.shape()[axis];
    } else if (shape[axis] < 0 || (shape[axis] == 0 && !op.flag("allowzero"))) {
      refuse();
    }
  }
  checkShape(shape);
  if (inferred) {
    // Exporters infer a size beside an empty axis, which the axes that are not empty then decide.
    const auto filledCount = [](Shape sizes) {
      std::erase(sizes, 0);
      return elementCount(sizes);
    };
    const int64_t count = elementCount(shape) == 0 ? filledCount(x.shape()) : x.type().size();
    shape[*inferred] = count / filledCount(shape);
  }
  if (elementCount(shape) != x.type().size())
    refuse();
  return ir::reshape(x, shape);
}

Results flattenAt(Operation &op) {
  const Value x = op.moved(0);
  const int64_t axis = op.integer("axis") == x.rank() ? x.rank() : op.axis(x.rank());
  return ir::reshape(x, {sizeOfAxes(x.shape(), 0, axis), sizeOfAxes(x.shape(), axis, x.rank())});
}

Results squeezeAxes(Operation &op) {
  const Value x = op.moved(0);
  if (auto axes = op.attributeOrInput("axes", 1); axes && !axes->empty())
    return squeeze(x, *axes);
  Shape shape = x.shape();
  std::erase(shape, 1);
  return ir::reshape(x, shape);
}

Results unsqueezeAxes(Operation &op) {
  const Value x = op.moved(0);
  Axes axes = op.attributeOrInput("axes", 1).value_or(Axes());
  axes = normaliseAxes(axes, x.rank() + std::ssize(axes));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return ir::reshape(x, shape);
}

Results transpose(Operation &op) {
  const Value x = op.moved(0);
  Axes reversed = axisRange(0, x.rank());
  std::ranges::reverse(reversed);
  return ir::transpose(x, op.integers("perm", reversed));
}

Results expand(Operation &op) {
  const Value x = op.moved(0);
  const Shape shape = op.knownIntegers(1);
  checkShape(shape);
  return ir::broadcast(x, ir::broadcastShapes(x.shape(), shape));
}

Results tile(Operation &op) {
  Value x = op.moved(0);
  const Axes repeats = op.knownIntegers(1);
  if (std::ssize(repeats) != x.rank())
    fail("expected {} repeats, found {}", x.rank(), repeats.size());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1)
      continue;
    const Shape &shape = x.shape();
    const Shape copies = spliced(shape, axis, axis, {repeats[axis]});
    checkShape(copies);
    x = ir::reshape(ir::broadcast(unsqueeze(x, axis), copies),
                    spliced(shape, axis, axis + 1, {repeats[axis] * shape[axis]}));
  }
  return x;
}

Results depthToSpace(Operation &op) {
  const Value x = op.in(0, 4);
  const int64_t block = op.positive("blocksize");
  const Shape &s = x.shape();
  const int64_t channels = s[1] / (block * block);
  const Value blocks =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? ir::transpose(ir::reshape(x, {s[0], block, block, channels, s[2], s[3]}),
                          {0, 3, 4, 1, 5, 2})
          : ir::transpose(ir::reshape(x, {s[0], channels, block, block, s[2], s[3]}),
                          {0, 1, 4, 2, 5, 3});
  return ir::reshape(blocks, {s[0], channels, s[2] * block, s[3] * block});
}

Results spaceToDepth(Operation &op) {
  const Value x = op.in(0, 4);
  const int64_t block = op.positive("blocksize");
  const Shape &s = x.shape();
  const Value blocks = ir::reshape(x, {s[0], s[1], s[2] / block, block, s[3] / block, block});
  const bool depthFirst = op.choice("mode", {"DCR", "CRD"}) == "DCR";
  return ir::reshape(
      ir::transpose(blocks, depthFirst ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
      {s[0], s[1] * block * block, s[2] / block, s[3] / block});
}

} // namespace

Axes axesOfShape(Operation &op) {
  const int64_t rank = op.tensor(0).value.rank();
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return axisRange(bound(op.integer("start", 0)), bound(op.integer("end", rank)));
}

Rules shapeRules() {
  return {
      {"DepthToSpace", depthToSpace},
      {"Expand", expand},
      {"Flatten", flattenAt},
      {"Identity", [](Operation &op) -> Results { return op.item(0); }},
      {"Reshape", reshape},
      {"Shape", shapeOf},
      {"Size", sizeOfInput},
      {"SpaceToDepth", spaceToDepth},
      {"Squeeze", squeezeAxes},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueezeAxes},
  };
}

} // namespace quadrel::importer
