// Gathers and scatters.

#include "onnx-import/rules/Indexing.hpp"

#include "lib/support/Elements.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

/// Constant indices, checked and wrapped.
std::optional<Axes> constantIndices(Builder &builder, Value indices, int64_t rows) {
  if (!isInteger(indices.dtype()))
    fail("expected integer indices, found {}", toString(indices.type()));
  std::optional<Axes> values = indicesOnHost(builder, indices);
  if (!values)
    return {};
  for (int64_t &index : *values) {
    if (index < -rows || index >= rows)
      fail("the index {} is out of range for an axis of size {}", index, rows);
    index += index < 0 ? rows : 0;
  }
  return values;
}

/// Whether they come from a search or a sort along no more than `rows`.
bool areInRange(Value indices, int64_t rows) {
  const ir::Function &function = *indices.function;
  for (const ir::Node *node = &function.node(indices.id);;
       node = &function.node(node->operands[0])) {
    if (const auto *search = std::get_if<ir::ArgReduce>(&node->op))
      return function.type(node->operands[0]).shape[search->axis] <= rows;
    if (const auto *sort = std::get_if<ir::Sort>(&node->op))
      return node->results[0].shape[sort->axis] <= rows;
    if (!std::holds_alternative<ir::Reshape>(node->op) &&
        !std::holds_alternative<ir::Broadcast>(node->op) &&
        !std::holds_alternative<ir::Slice>(node->op))
      return false;
  }
}

Value checkedAtRunTime(Builder &builder, Value indices, int64_t rows) {
  if (areInRange(indices, rows) || builder.lengths().arePositionsBelow(indices, rows))
    return indices;
  if (indices.dtype() != DType::I32)
    indices = ir::convert(indices, DType::I64);
  if (!builder.checkOnHost(indices, rows))
    builder.faultIf(less(indices, -rows) | atMost(rows, indices),
                    fmt::format("an index is out of range for an axis of size {}", rows));
  return where(less(indices, 0), indices + rows, indices);
}

Results gather(Operation &op) {
  const Value data = op.moved(0);
  return lookUp(op.builder(), data, op.in(1), op.axis(data.rank()));
}

/// Off `axis`, the indices of GatherElements and ScatterElements may cover only a corner of data.
Shape cornerOf(Value data, Value indices, int64_t axis) {
  Shape corner = indices.shape();
  corner[axis] = data.shape()[axis];
  if (!std::ranges::equal(corner, data.shape(), std::less_equal()))
    fail("expected indices no larger than the data off axis {}, found {} and {}", axis,
         toString(indices.shape()), toString(data.shape()));
  return corner;
}

Results gatherElements(Operation &op) {
  const Value data = op.in(0);
  const int64_t axis = op.axis(data.rank());
  const Value indices = checkedIndices(op.builder(), op.in(1, data.rank()), data.shape()[axis]);
  const Value corner =
      ir::slice(data, Axes(data.rank(), 0), cornerOf(data, indices, axis), Axes(data.rank(), 1));
  return ir::gather(corner, indices, axis);
}

/// The mean of each element and its updates. Integers round down, and are divided before they are
/// summed, so that nothing overflows.
Value scatterMean(Value data, Value indices, Value updates, int64_t axis) {
  const DType type = data.dtype();
  const auto sum = [&](Value own, Value others) {
    return ir::scatter(own, indices, others, axis, Combine::Sum);
  };
  const DType working =
      isFloat(type) ? accumulatorOf(type) : (type == DType::U64 ? type : DType::I64);
  data = ir::convert(data, working);
  updates = ir::convert(updates, working);
  const auto ones = [&](Value like) { return filled(*like.function, working, like.shape(), 1); };
  const Value counts = sum(ones(data), ones(updates));
  if (isFloat(type))
    return ir::convert(sum(data, updates) / counts, type);
  const Value shares = ir::gather(counts, indices, axis);
  const Value rest = sum(data % counts, updates % shares);
  const Value mean = sum(data / counts, updates / shares) + (rest / counts);
  return ir::convert(where(less(rest % counts, 0), mean - 1, mean), type);
}

Combine reductionOf(const std::string &name, DType type) {
  const bool logical = type == DType::Bool;
  if (name == "none")
    return Combine::Replace;
  if (name == "max" || (name == "add" && logical))
    return Combine::Max;
  if (name == "min" || logical)
    return Combine::Min;
  return name == "add" ? Combine::Sum : Combine::Product;
}

Value scatterBy(Operation &op, Value data, Value indices, Value updates, int64_t axis) {
  const std::string name = op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean")
    return scatterMean(data, indices, updates, axis);
  return ir::scatter(data, indices, updates, axis, reductionOf(name, data.dtype()));
}

Results scatterElements(Operation &op) {
  const Value data = op.in(0);
  const int64_t axis = op.axis(data.rank());
  const Value indices = checkedIndices(op.builder(), op.in(1, data.rank()), data.shape()[axis]);
  const Value updates = op.in(2);
  expectShape(updates, indices.shape(), "the updates");
  if (cornerOf(data, indices, axis) == data.shape())
    return scatterBy(op, data, indices, updates, axis);
  const Shape strides = rowMajorStrides(data.shape());
  Value flat = ir::convert(indices, DType::I64) * strides[axis];
  for (int64_t other = 0; other < data.rank(); ++other)
    if (other != axis)
      flat = flat + (positions(indices, other) * strides[other]);
  return ir::reshape(scatterBy(op, flatten(data), flatten(flat), flatten(updates), 0),
                     data.shape());
}

/// How GatherND and ScatterND address data: as [batch, rows, columns], by [batch, count, 1].
struct Addressing {
  Shape data;
  Value indices;
  /// The shape of what is addressed.
  Shape selection;
};

Addressing address(Operation &op, const Shape &shape, int64_t batchAxes) {
  const Value tuples = op.inOfRankAtLeast(1, 1);
  const int64_t rank = std::ssize(shape);
  const int64_t last = tuples.rank() - 1;
  if (batchAxes < 0 || batchAxes > last || batchAxes + tuples.shape().back() > rank ||
      !std::equal(shape.begin(), shape.begin() + batchAxes, tuples.shape().begin()))
    fail("indices of {} cannot address data of {} with {} batch axes", toString(tuples.shape()),
         toString(shape), batchAxes);
  const int64_t end = batchAxes + tuples.shape().back();
  const Shape outer = spliced(tuples.shape(), last, last + 1, {});
  Value flat = filled(op.function(), DType::I64, outer, 0);
  for (int64_t axis = batchAxes; axis < end; ++axis) {
    const Value index =
        ir::convert(checkedIndices(op.builder(), pick(tuples, last, axis - batchAxes), shape[axis]),
                    DType::I64);
    flat = axis == batchAxes ? index : (flat * shape[axis]) + index;
  }
  const int64_t batch = sizeOfAxes(shape, 0, batchAxes);
  return {{batch, sizeOfAxes(shape, batchAxes, end), sizeOfAxes(shape, end, rank)},
          ir::reshape(flat, {batch, sizeOfAxes(outer, batchAxes, last), 1}),
          spliced(shape, 0, end, outer)};
}

Results gatherNd(Operation &op) {
  const Value data = op.moved(0);
  const Addressing at = address(op, data.shape(), op.integer("batch_dims", 0));
  return ir::reshape(ir::gather(ir::reshape(data, at.data), at.indices, 1), at.selection);
}

Results scatterNd(Operation &op) {
  const Value data = op.in(0);
  const Addressing at = address(op, data.shape(), 0);
  expectShape(op.in(2), at.selection, "the updates");
  const Value updates = ir::reshape(op.in(2), {1, at.indices.shape()[1], at.data[2]});
  return ir::reshape(scatterBy(op, ir::reshape(data, at.data), at.indices, updates, 1),
                     data.shape());
}

Results tensorScatter(Operation &op) {
  const Value cache = op.moved(0);
  const Value update = op.moved(1);
  const int64_t axis = op.axis(cache.rank());
  const int64_t room = cache.shape()[axis];
  Value indices = positions(update, axis);
  if (op.has(2))
    indices = indices + alongAxis(op.in(2, 1), 0, update.rank());
  if (op.choice("mode", {"linear", "circular"}) == "circular")
    indices = ((indices % room) + room) % room;
  else
    op.builder().faultIf(less(indices, 0) | atMost(room, indices),
                         fmt::format("the update does not fit in a cache of {} positions", room));
  return ir::scatter(cache, indices, update, axis, Combine::Replace);
}

Results oneHot(Operation &op) {
  const int64_t depth = op.knownInteger(1);
  const int64_t axis = op.axis(op.in(0).rank() + 1);
  const Value values = ir::reshape(op.in(2), {2});
  const Value indices = unsqueeze(ir::convert(op.in(0), DType::I64), axis);
  const Value classes =
      alongAxis(ir::iota(op.function(), DType::I64, {depth}, 0), axis, indices.rank());
  const Value hot = equal(where(less(indices, 0), indices + depth, indices), classes);
  return where(hot, pick(values, 0, 1), pick(values, 0, 0));
}

Results reverseSequence(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 2);
  const Axes axes = normaliseAxes({op.integer("batch_axis"), op.integer("time_axis")}, x.rank());
  expectShape(op.in(1), {x.shape()[axes[0]]}, "the lengths");
  const Value lengths = alongAxis(op.in(1), axes[0], x.rank());
  op.builder().faultIf(less(lengths, 0) | less(x.shape()[axes[1]], lengths),
                       "a sequence length is out of range");
  const Value time = positions(x, axes[1]);
  return ir::gather(x, where(less(time, lengths), lengths - 1 - time, time), axes[1]);
}

} // namespace

std::optional<Axes> indicesOnHost(Builder &builder, Value indices) {
  if (indices.type().size() == 0)
    return Axes();
  if (builder.trace().level(indices) > Level::Constant || indices.type().size() > mostTableEntries)
    return {};
  try {
    return elementsOf<int64_t>(builder.trace().evaluate(indices));
  } catch (const Error &) {
    // They need too large a constant, or a file that `check` may lack.
    return {};
  }
}

Value checkedIndices(Builder &builder, Value indices, int64_t rows) {
  if (const auto known = constantIndices(builder, indices, rows))
    return ir::reshape(indexVector(builder.function(), *known), indices.shape());
  return checkedAtRunTime(builder, indices, rows);
}

Value lookUp(Builder &builder, Value table, Value indices, int64_t axis) {
  const int64_t rows = table.shape()[axis];
  if (const auto known = constantIndices(builder, indices, rows))
    return ir::reshape(takeKnown(table, *known, axis),
                       spliced(table.shape(), axis, axis + 1, indices.shape()));
  return ir::take(table, checkedAtRunTime(builder, indices, rows), axis);
}

Rules indexingRules() {
  return {
      {"Gather", gather},
      {"GatherElements", gatherElements},
      {"GatherND", gatherNd},
      {"OneHot", oneHot},
      {"ReverseSequence", reverseSequence},
      {"Scatter", scatterElements},
      {"ScatterElements", scatterElements},
      {"ScatterND", scatterNd},
      {"TensorScatter", tensorScatter},
  };
}

} // namespace quadrel::importer
