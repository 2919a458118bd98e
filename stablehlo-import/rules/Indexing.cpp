// Ops that move elements to or from places that data decides.
#include "stablehlo-import/rules/Addressing.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

/// What gather and scatter each call the same attributes.
struct Spelling {
  std::string_view startAxes;
  std::string_view operandBatches;
  std::string_view indexBatches;
  std::string_view collapsedAxes;
  std::string_view windowAxes;
};

/// All but the windows' sizes.
Windows windowsOf(const Site &site, const Spelling &names, Value operand, Value indices) {
  const int64_t vectorAxis = site.axis("index_vector_dim", indices.rank() + 1);
  if (vectorAxis == indices.rank())
    indices = unsqueeze(indices, -1);
  Windows windows{operand.shape(), spliced(indices.shape(), vectorAxis, vectorAxis + 1, {})};
  windows.starts.resize(operand.rank());
  const Axes startAxes = site.axes(names.startAxes, operand.rank());
  if (std::ssize(startAxes) != indices.shape()[vectorAxis])
    fail("expected index vectors of {} numbers, found {}", startAxes.size(),
         indices.shape()[vectorAxis]);
  for (int64_t i = 0; i < std::ssize(startAxes); ++i)
    windows.starts[startAxes[i]] = pick(indices, vectorAxis, i);

  const Axes own = site.axes(names.operandBatches, operand.rank());
  const Axes theirs = site.axes(names.indexBatches, indices.rank());
  if (own.size() != theirs.size() || std::ranges::count(theirs, vectorAxis) > 0)
    fail("the batching dimensions of the operand and of the indices do not pair up");
  for (size_t i = 0; i < own.size(); ++i)
    windows.batches[own[i]] = theirs[i] - (theirs[i] > vectorAxis ? 1 : 0);
  return windows;
}

/// The labels of a gather's result or of a scatter's updates, which has that rank.
Axes labelsOf(const Site &site, const Spelling &names, const Windows &windows, int64_t rank) {
  Axes dropped = site.axes(names.collapsedAxes, std::ssize(windows.operand));
  for (const auto &[axis, position] : windows.batches)
    dropped.push_back(axis);
  const Axes kept = otherAxes(dropped, std::ssize(windows.operand));
  const Axes windowAxes = site.axes(names.windowAxes, rank);
  const Axes positionAxes = otherAxes(windowAxes, rank);
  if (windowAxes.size() != kept.size() || positionAxes.size() != windows.positions.size())
    fail("expected {} window dimensions and {} others, found {} and {}", kept.size(),
         windows.positions.size(), windowAxes.size(), positionAxes.size());
  Axes labels(rank);
  for (size_t i = 0; i < kept.size(); ++i)
    labels[windowAxes[i]] = kept[i];
  for (int64_t i = 0; i < std::ssize(positionAxes); ++i)
    labels[positionAxes[i]] = positionLabel(i);
  return labels;
}

Values gatherWindows(Site &site) {
  constexpr Spelling names{"start_index_map", "operand_batching_dims",
                           "start_indices_batching_dims", "collapsed_slice_dims", "offset_dims"};
  Value x = site.in(0);
  if (x.type().size() == 0)
    return {filled(site.function(), site.dtype(), site.shape(), 0)};
  // Flax casts an embedding's whole table before it reads a few rows.
  if (const std::optional<Values> uncast = operandsOf(x, Pointwise::Convert);
      uncast && elementCount(site.shape()) < x.type().size())
    x = uncast->front();
  Windows windows = windowsOf(site, names, x, site.in(1));
  windows.sizes = site.integers("slice_sizes", x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (!windows.starts[axis] && !windows.batches.contains(axis))
      x = sliceAxis(x, axis, 0, windows.sizes[axis]);
  windows.operand = x.shape();
  const Axes labels = labelsOf(site, names, windows, std::ssize(site.shape()));
  const Addressing addressing(site.function(), std::move(windows), true);
  const Value rows = gather(addressing.view(x), addressing.indices(), addressing.axis());
  return {convert(addressing.toLabelled(rows, labels), site.in(0).dtype())};
}

/// Reads what the indices name, applies the body, and writes it back. No index may repeat.
Values updateOnce(const Body &body, const Values &data, Value indices, const Values &updates,
                  int64_t axis) {
  Values values;
  for (const Value x : data)
    values.push_back(gather(x, indices, axis));
  values = body(joined(values, updates));
  if (values.size() != data.size())
    fail("expected a region of {} results, found {}", data.size(), values.size());
  for (size_t i = 0; i < data.size(); ++i)
    values[i] =
        scatter(data[i], indices, convert(values[i], data[i].dtype()), axis, Combine::Replace);
  return values;
}

Values update(Site &site, const Values &data, Value indices, const Values &updates, int64_t axis) {
  const Body body = site.body(0);
  if (const std::optional<Combine> combine = body.combine(); combine && data.size() == 1)
    return {scatter(data[0], indices, updates[0], axis, *combine)};
  if (body.applies(Pointwise::Sub) == std::pair<int64_t, int64_t>(0, 1) && data.size() == 1)
    return {scatter(data[0], indices, -updates[0], axis, Combine::Sum)};
  if (site.integer("unique_indices") != 0 || indices.shape()[axis] == 1)
    return updateOnce(body, data, indices, updates, axis);
  Importer &importer = site.importer;
  return importer.repeat(indices.shape()[axis], data, [&](Value trip, const Values &current) {
    const auto one = [&](Value x) { return dynamicSlice(importer.reach(x), trip, axis, 1); };
    Values some;
    std::ranges::transform(updates, std::back_inserter(some), one);
    return updateOnce({body.function, importer.reach(body.captured)}, current, one(indices), some,
                      axis);
  });
}

Values scatterWindows(Site &site) {
  constexpr Spelling names{"scatter_dims_to_operand_dims", "input_batching_dims",
                           "scatter_indices_batching_dims", "inserted_window_dims",
                           "update_window_dims"};
  const size_t count = site.types().size();
  Values data = site.inputs(0, count);
  Values updates = site.inputs(count + 1, count);
  if (updates[0].type().size() == 0)
    return data;
  Windows windows = windowsOf(site, names, data[0], site.in(count));
  const Axes labels = labelsOf(site, names, windows, updates[0].rank());
  windows.sizes.assign(data[0].rank(), 1);
  for (size_t axis = 0; axis < labels.size(); ++axis)
    if (labels[axis] >= 0)
      windows.sizes[labels[axis]] = updates[0].shape()[axis];
  const Addressing addressing(site.function(), std::move(windows), false);
  for (size_t i = 0; i < count; ++i) {
    data[i] = addressing.view(convert(data[i], site.dtype(i)));
    updates[i] = addressing.fromLabelled(convert(updates[i], site.dtype(i)), labels);
  }
  data = update(site, data, addressing.indices(), updates, addressing.axis());
  for (size_t i = 0; i < count; ++i)
    data[i] = reshape(data[i], site.shape(i));
  return data;
}

/// Where a window of `size` starts along an axis of `x`.
Value startOf(Value x, int64_t axis, int64_t size, Value start) {
  if (size > x.shape()[axis])
    fail("axis {} of {} does not have {} elements", axis, toString(x.shape()), size);
  return clampedIndex(start, 0, x.shape()[axis] - size, x.shape()[axis] > INT32_MAX);
}

Value sliceAt(Value x, int64_t axis, int64_t size, Value start) {
  const int64_t most = x.shape()[axis] - size;
  if (most == 0)
    return x;
  if (const std::optional<Scalar> known = most > 0 ? splatOf(start) : std::nullopt;
      known && isInteger(known->type))
    return sliceAxis(x, axis, static_cast<int64_t>(std::clamp<double>(known->real(), 0, most)),
                     size);
  return dynamicSlice(x, startOf(x, axis, size, start), axis, size);
}

Values sliceAtStarts(Site &site) {
  Value x = site.in(0);
  checkOnePerAxis("dynamic_slice", x, site.shape(), "sizes");
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    x = sliceAt(x, axis, site.shape()[axis], site.in(1 + axis));
  return {x};
}

Value updateAt(Value x, Value update, const Values &starts) {
  constexpr int64_t mostIndices = 4096;
  Axes partial;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (update.shape()[axis] != x.shape()[axis])
      partial.push_back(axis);
  if (partial.empty())
    return update;
  // A large block has too many elements to give each an index, so its rows are written whole.
  if (const int64_t axis = partial.front();
      partial.size() > 1 && sizeOfAxes(update.shape(), axis, partial.back() + 1) > mostIndices) {
    const int64_t size = update.shape()[axis];
    const Value rows = updateAt(sliceAt(x, axis, size, starts[axis]), update, starts);
    return dynamicUpdate(x, rows, startOf(x, axis, size, starts[axis]), axis);
  }
  const Addressing addressing(
      *x.function, {x.shape(), {}, update.shape(), {starts.begin(), starts.end()}}, true);
  return reshape(scatter(addressing.view(x), addressing.indices(),
                         addressing.fromLabelled(update, axisRange(0, x.rank())), addressing.axis(),
                         Combine::Replace),
                 x.shape());
}

Values updateAtStarts(Site &site) {
  const Value x = site.in(0);
  const Value update = site.in(1);
  checkOnePerAxis("dynamic_update_slice", x, update.shape(), "sizes");
  return {update.type().size() == 0 ? x : updateAt(x, update, site.inputs(2, x.rank()))};
}

} // namespace

Rules indexingRules() {
  return {
      {"dynamic_slice", {sliceAtStarts, false}},
      {"dynamic_update_slice", {updateAtStarts, false}},
      {"gather", {gatherWindows, false}},
      {"scatter", {scatterWindows, false}},
  };
}

} // namespace quadrel::stablehlo
