// Operators that read an image at places that data decides.

#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Rules.hpp"
#include "onnx-import/rules/Windows.hpp"

namespace quadrel::importer {
namespace {

/// The elements along one axis that make up each point, as [batch, point..., tap]. An i64 index
/// outside the axis reads 0, and so does a tap of no weight, which must not meet an infinity.
struct Taps {
  Value indices;
  Value weights;
};

Value mergeLast(Value x) {
  const int64_t rank = x.rank();
  return ir::reshape(x,
                     spliced(x.shape(), rank - 2, rank, {sizeOfAxes(x.shape(), rank - 2, rank)}));
}

/// Reads [batch, spatial..., channel] at every combination of the axes' taps. The weighted values
/// are [batch, point..., combination, channel].
Value weightedSamples(Value image, const std::vector<Taps> &axes) {
  const auto pairs = [](Pointwise kind, Value a, Value b) {
    return mergeLast(binary(kind, unsqueeze(a, -1), unsqueeze(b, -2)));
  };
  const Shape &shape = image.shape();
  Value places;
  Value inside;
  Value weights;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto &[indices, own] = axes[i];
    const Value valid = atMost(0, indices) & less(indices, shape[1 + i]) & unequal(own, 0);
    places = i == 0 ? indices : pairs(Pointwise::Add, places * shape[1 + i], indices);
    inside = i == 0 ? valid : pairs(Pointwise::And, inside, valid);
    weights = i == 0 ? own : pairs(Pointwise::Mul, weights, own);
  }
  const int64_t rank = places.rank();
  const Value rows =
      ir::reshape(image, {shape[0], sizeOfAxes(shape, 1, image.rank() - 1), shape.back()});
  const Value line =
      ir::reshape(where(inside, places, -1), {shape[0], sizeOfAxes(places.shape(), 1, rank), 1});
  const Value found =
      ir::reshape(ir::gather(rows, line, 1), spliced(places.shape(), rank, rank, {shape.back()}));
  return ir::convert(found, weights.dtype()) * unsqueeze(weights, -1);
}

Value combineTaps(Combine combine, Value samples) {
  return squeeze(ir::reduce(combine, samples, {-2}), {-2});
}

/// The `count` whole positions around each coordinate, weighted by their distance from it.
Taps tapsAround(Value coordinates, int64_t count, Value (*weigh)(Value)) {
  const Value x = unsqueeze(coordinates, -1);
  const Value whole = floor(x);
  const int64_t below = (count / 2) - 1;
  const Value offsets = ir::iota(*x.function, DType::I64, {count}, 0) - below;
  return {ir::convert(whole, DType::I64) + offsets,
          weigh(abs(ir::convert(offsets, x.dtype()) - (x - whole)))};
}

Taps linearTaps(Value coordinates) {
  return tapsAround(coordinates, 2, [](Value distance) { return 1 - distance; });
}

Taps cubicTaps(Value coordinates) {
  return tapsAround(coordinates, 4, [](Value d) {
    constexpr double a = -0.75;
    return where(atMost(d, 1), (((d * (a + 2)) - (a + 3)) * d * d) + 1,
                 (((((d - 5) * d) + 8) * d) - 4) * a);
  });
}

Taps singleTap(Value indices, DType type) {
  return {unsqueeze(ir::convert(indices, DType::I64), -1), filled(*indices.function, type, {1}, 1)};
}

/// Mirrors about the middles of the end elements if `aligned`, and else about their outer edges.
Value reflected(Value indices, int64_t size, bool aligned) {
  const int64_t period = std::max<int64_t>(2 * (aligned ? size - 1 : size), 1);
  const Value phase = ((indices % period) + period) % period;
  return where(less(phase, size), phase, (aligned ? period : period - 1) - phase);
}

Results gridSample(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 3);
  const Value grid = widen(op.in(1, x.rank()));
  const int64_t count = x.rank() - 2;
  if (grid.shape()[0] != x.shape()[0] || grid.shape().back() != count)
    fail("a grid of {} cannot sample {}", toString(grid.shape()), toString(x.shape()));
  const std::string mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = op.flag("align_corners");
  const DType working = x.dtype() == DType::F64 ? DType::F64 : grid.dtype();
  std::vector<Taps> axes;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size = x.shape()[2 + i];
    const Value unit = ir::convert(pick(grid, -1, count - 1 - i), working) + 1;
    // A projection that divides by nearly 0 gives points at any distance, or at infinity.
    constexpr double farOutside = 0x1p48;
    const Value at =
        clamp(aligned ? unit / 2 * (size - 1) : ((unit * size) - 1) / 2, -farOutside, farOutside);
    Taps taps = mode == "nearest"         ? singleTap(round(at), working)
                : mode.ends_with("cubic") ? cubicTaps(at)
                                          : linearTaps(at);
    if (padding == "border")
      taps.indices = clamp(taps.indices, 0, size - 1);
    if (padding == "reflection")
      taps.indices = reflected(taps.indices, size, aligned);
    axes.push_back(taps);
  }
  if (mode != "nearest")
    return ir::convert(
        channelsFirst(combineTaps(Combine::Sum, weightedSamples(channelsLast(x), axes))),
        x.dtype());
  // Nothing is weighed, so integers stay exact.
  for (Taps &taps : axes)
    taps.weights = ir::convert(taps.weights, x.dtype() == DType::Bool ? DType::U8 : x.dtype());
  return ir::convert(channelsFirst(squeeze(weightedSamples(channelsLast(x), axes), {-2})),
                     x.dtype());
}

/// The standard's body fails for a batch of one. As in PyTorch, an axis of one point is at 0.
Results affineGrid(Operation &op) {
  const Shape image = op.knownIntegers(1);
  checkShape(image);
  if (image.size() != 4 && image.size() != 5)
    fail("expected the size of a batch of 2-D or 3-D images, found {}", toString(image));
  const int64_t count = std::ssize(image) - 2;
  expectShape(op.in(0), {image[0], count, count + 1}, "theta");
  const Value theta =
      ir::reshape(widen(op.in(0)), spliced(op.in(0).shape(), 1, 1, Shape(count, 1)));
  Value grid = pick(theta, -1, count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size = image[2 + i];
    const Value unit = ((ir::iota(op.function(), theta.dtype(), {size}, 0) * 2) - (size - 1)) /
                       (op.flag("align_corners") ? std::max<int64_t>(size - 1, 1) : size);
    grid = grid + (pick(theta, -1, count - 1 - i) * alongAxis(unit, 1 + i, count + 2));
  }
  return ir::convert(grid, op.in(0).dtype());
}

/// For image axis 0 or 1 of RoiAlign, [1, region, bin, sample * 2].
Taps binTaps(Operation &op, int64_t axis, bool averages) {
  const int64_t size = op.in(0).shape()[2 + axis];
  const int64_t bins = op.positive(axis == 0 ? "output_height" : "output_width");
  const bool centred =
      op.opset() >= 16 && op.choice("coordinate_transformation_mode",
                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int64_t column) {
    return (alongAxis(widen(pick(op.in(1), 1, column)), 1, 4) * op.real("spatial_scale")) -
           (centred ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value extent = edge(3 - axis) - start;
  const Value width = (centred ? extent : maximum(extent, 1)) / bins;

  int64_t most = op.integer("sampling_ratio");
  Value samples = ir::scalarLike(width, most);
  if (most <= 0) {
    samples = unary(Pointwise::Ceil, width);
    const Value peak = ir::reduce(Combine::Max, ir::convert(flatten(samples), DType::I64), {0});
    most = std::max<int64_t>(op.builder().knownInteger(squeeze(peak, {0}), ceilDiv(size, bins)), 1);
  }
  const auto count = [&](int64_t length, int64_t along) {
    return alongAxis(ir::iota(op.function(), width.dtype(), {length}, 0), along, 4);
  };
  // A region with fewer samples than `most` repeats its last, which changes no maximum.
  const Value sample = count(most, 3);
  const Value at =
      start + (count(bins, 2) * width) + ((minimum(sample, samples - 1) + 0.5) * width / samples);
  const Value counts = unsqueeze(atMost(-1, at) & atMost(at, size) &
                                     less(averages ? sample : ir::scalarLike(sample, 0), samples),
                                 -1);
  const Taps taps = linearTaps(clamp(at, 0, size - 1));
  const Value weights = averages ? taps.weights / unsqueeze(samples, -1) : taps.weights;
  return {mergeLast(where(counts, taps.indices, -1)), mergeLast(where(counts, weights, 0))};
}

Results roiAlign(Operation &op) {
  const Value x = op.in(0, 4);
  const int64_t regions = op.in(2, 1).shape()[0];
  expectShape(op.in(1), {regions, 4}, "the regions");
  const bool averages = op.choice("mode", {"avg", "max"}) == "avg";
  const Taps rows = binTaps(op, 0, averages);
  const Taps columns = binTaps(op, 1, averages);
  const Value images = alongAxis(checkedIndices(op.builder(), op.in(2), x.shape()[0]), 1, 4);
  const Value samples =
      weightedSamples(unsqueeze(channelsLast(x), 0),
                      {singleTap(images, rows.weights.dtype()),
                       {unsqueeze(rows.indices, 3), unsqueeze(rows.weights, 3)},
                       {unsqueeze(columns.indices, 2), unsqueeze(columns.weights, 2)}});
  const Value pooled = combineTaps(averages ? Combine::Sum : Combine::Max, samples);
  return ir::convert(channelsFirst(squeeze(pooled, {0})), x.dtype());
}

Results maxRoiPool(Operation &op) {
  const Value x = op.in(0, 4);
  const Value regions = widen(op.in(1, 2));
  const Shape bins = op.integers("pooled_shape");
  if (bins.size() != 2 || regions.shape()[1] != 5)
    fail("expected two pooled sizes and regions of five values");
  const auto edge = [&](int64_t column) {
    const Value at = alongAxis(pick(regions, 1, column), 0, 3) * op.real("spatial_scale");
    return unary(Pointwise::Sign, at) * floor(abs(at) + 0.5);
  };
  // [region, bin, position]: whether the bin covers the position.
  const auto covers = [&](int64_t axis) {
    const Value start = edge(2 - axis);
    const Value width = maximum(edge(4 - axis) - start + 1, 1) / bins[axis];
    const Value bin = ir::iota(op.function(), start.dtype(), {bins[axis], 1}, 0);
    // Positions are compared as integers, which no lower precision rounds.
    const auto whole = [](Value place) { return ir::convert(place, DType::I32); };
    const Value at = ir::iota(op.function(), DType::I32, {x.shape()[2 + axis]}, 0);
    return atMost(whole(start + floor(bin * width)), at) &
           less(at, whole(start + unary(Pointwise::Ceil, (bin + 1) * width)));
  };
  Value y = lookUp(op.builder(), x, ir::convert(pick(regions, 1, 0), DType::I64), 0);
  std::vector<Value> filledBins;
  // Each pass pools the last axis, and puts its bins first among the spatial axes.
  for (const int64_t axis : {1, 0}) {
    const Value mask = unsqueeze(unsqueeze(covers(axis), 2), 1);
    y = squeeze(ir::reduce(Combine::Max, where(mask, unsqueeze(y, 2), -infinity), {4}), {4});
    filledBins.push_back(squeeze(ir::reduce(Combine::Max, mask, {4}), {4}));
  }
  return where(ir::moveAxis(filledBins[0], 2, 3) & filledBins[1], y, 0);
}

/// Samples every window's elements where the offsets put them, and multiplies by the weights.
Results deformConv(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 3);
  const Value weights = op.in(1, x.rank());
  const Windows windows = readWindows(op, spatialShape(weights), spatialShape(x));
  const int64_t count = std::ssize(windows);
  const int64_t batch = x.shape()[0];
  const int64_t channels = x.shape()[1];
  const int64_t features = weights.shape()[0];
  const int64_t groups = op.positive("group");
  const int64_t shifts = op.positive("offset_group");
  if (channels != groups * weights.shape()[1] || channels % shifts != 0 || features % groups != 0)
    fail("weights of {} do not suit {} channels in {} groups and {} offset groups",
         toString(weights.shape()), channels, groups, shifts);
  const Shape kernel = spatialShape(weights);
  Shape outputs;
  for (int64_t i = 0; i < count; ++i)
    outputs.push_back(windows[i].outputSize(x.shape()[2 + i]));
  const int64_t taps = elementCount(kernel);
  expectShape(op.in(2), spliced(outputs, 0, 0, {batch, shifts * taps * count}), "the offsets");

  // The points are [batch * offset group, kernel..., output...].
  const Shape points = spliced(spliced(outputs, 0, 0, kernel), 0, 0, {batch * shifts});
  const Value offsets =
      ir::reshape(widen(op.in(2)), spliced(points, 1 + count, 1 + count, {count}));
  std::vector<Taps> axes;
  for (int64_t i = 0; i < count; ++i) {
    const Value offset = pick(offsets, 1 + count, i);
    const Value regular = (positions(offset, 1 + i) * windows[i].dilation) +
                          (positions(offset, 1 + count + i) * windows[i].stride) -
                          windows[i].padLow;
    axes.push_back(linearTaps(offset + ir::convert(regular, offset.dtype())));
  }
  const Value images =
      ir::reshape(x, spliced(x.shape(), 0, 2, {batch * shifts, channels / shifts}));
  Value patches =
      channelsFirst(combineTaps(Combine::Sum, weightedSamples(channelsLast(images), axes)));
  if (op.has(4))
    patches = patches * widen(ir::reshape(op.in(4), spliced(points, 1, 1, {1})));
  const int64_t depth = channels / groups * taps;
  const Value product = ir::matmul(
      ir::reshape(weights, {groups, features / groups, depth}),
      ir::reshape(ir::convert(patches, x.dtype()), {batch, groups, depth, elementCount(outputs)}));
  const Value y = ir::reshape(product, spliced(outputs, 0, 0, {batch, features}));
  return op.has(3) ? y + alongAxis(op.in(3, 1), 1, y.rank()) : y;
}

} // namespace

Rules samplingRules() {
  return {{"AffineGrid", affineGrid}, {"DeformConv", deformConv},
          {"GridSample", gridSample}, {"MaxRoiPool", maxRoiPool},
          {"RoiAlign", roiAlign},     {"com.microsoft.GridSample", gridSample}};
}

} // namespace quadrel::importer
