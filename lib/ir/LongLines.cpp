#include "lib/ir/LongLines.hpp"

#include "lib/ir/Math.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace quadrel::ir {
namespace {

DType indexTypeFor(int64_t length) { return length <= INT32_MAX / 2 ? DType::I32 : DType::I64; }

/// Applies `change` to the lines along `axis`, as the rows of a matrix.
Value alongRows(Value x, int64_t axis, const std::function<Value(Value)> &change) {
  const Value moved = moveAxis(x, axis, -1);
  Shape shape = moved.shape();
  const Value rows = change(reshape(moved, {x.type().size() / shape.back(), shape.back()}));
  shape.back() = rows.shape()[1];
  return moveAxis(reshape(rows, shape), -1, axis);
}

Value padRows(Value rows, int64_t length, Scalar value) {
  return pad(rows, {0, 0}, {0, length - rows.shape()[1]}, value);
}

Value withRowsOf(Value x, int64_t length) { return reshape(x, {x.type().size() / length, length}); }

Pointwise pointwiseOf(Combine combine) {
  switch (combine) {
  case Combine::Sum:
    return Pointwise::Add;
  case Combine::Product:
    return Pointwise::Mul;
  case Combine::Min:
    return Pointwise::Min;
  default:
    return Pointwise::Max;
  }
}

/// Scans each block, and then combines it with the scan of the totals before it.
Value scanRows(Combine combine, Value x, int64_t longest) {
  const int64_t rows = x.shape()[0];
  const int64_t length = x.shape()[1];
  if (length <= longest)
    return scan(combine, x, 1);
  const int64_t block = std::min<int64_t>(longest, 1024);
  const int64_t blocks = ceilDiv(length, block);
  const Scalar identity = identityOf(combine, x.dtype());
  const Value inner = scan(combine, withRowsOf(padRows(x, blocks * block, identity), block), 1);
  const Value totals = reshape(sliceAxis(inner, 1, block - 1, 1), {rows, blocks});
  const Value before = scanRows(combine, pad(totals, {0, 1}, {0, -1}, identity), longest);
  const Value whole = map(pointwiseOf(combine), {withRowsOf(before, 1), inner});
  return sliceAxis(reshape(whole, {rows, blocks * block}), 1, 0, length);
}

/// Keys, and the places that they came from.
struct Entries {
  Value keys;
  Value places;

  Entries changed(const std::function<Value(Value)> &change) const {
    return {change(keys), change(places)};
  }
};

class Sorter {
public:
  Sorter(bool descending, int64_t longest) : descending_(descending), longest_(longest) {}

  /// The places of the first `count` keys of each row.
  Value first(Value keys, int64_t count) const {
    const Shape shape = keys.shape();
    Entries entries{keys, iota(*keys.function, indexTypeFor(shape[1]), shape, 1)};
    if (count <= longest_ / 4)
      while (entries.keys.shape()[1] > longest_)
        entries = bestOfEachBlock(entries, count);
    entries = entries.keys.shape()[1] > longest_ ? bitonic(entries) : byKey(entries);
    return convert(sliceAxis(entries.places, 1, 0, count), DType::I64);
  }

private:
  /// With entries that come after all others.
  Entries padded(const Entries &entries, int64_t length) const {
    const DType type = entries.keys.dtype();
    Scalar last = descending_ ? Scalar::lowest(type) : Scalar::highest(type);
    if (isFloat(type))
      last =
          Scalar::ofReal(type, descending_ ? -infinity : std::numeric_limits<double>::quiet_NaN());
    return {padRows(entries.keys, length, last),
            padRows(entries.places, length, Scalar::highest(entries.places.dtype()))};
  }

  static Entries ordered(const Entries &entries, Value order) {
    return entries.changed([&](Value x) { return gather(x, order, 1); });
  }

  Entries byKey(const Entries &entries) const {
    return ordered(entries, sortIndices(entries.keys, 1, descending_));
  }

  /// Equal keys stay in the order of their places.
  Entries bestOfEachBlock(const Entries &entries, int64_t count) const {
    const int64_t block = std::min(longest_, std::max<int64_t>(8 * count, 512));
    const int64_t blocks = ceilDiv(entries.keys.shape()[1], block);
    const Entries cut =
        padded(entries, blocks * block).changed([&](Value x) { return withRowsOf(x, block); });
    return ordered(cut, sliceAxis(sortIndices(cut.keys, 1, descending_), 1, 0, count))
        .changed([&](Value x) { return withRowsOf(x, blocks * count); });
  }

  /// Batcher's network over blocks, whose comparator sorts two blocks together. It does not keep
  /// equal keys in order, so each comparator sorts by place first.
  Entries bitonic(Entries entries) const {
    const int64_t length = entries.keys.shape()[1];
    const auto blocks =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(ceilDiv(length, longest_ / 2)));
    const int64_t block = ceilDiv(length, blocks);
    entries = padded(entries, blocks * block);
    const int64_t pairs = entries.keys.type().size() / (2 * block);
    entries = byKey(entries.changed([&](Value x) { return withRowsOf(x, 2 * block); }));
    for (int64_t run = 2; run < blocks; run *= 2) {
      // Two sorted runs make a bitonic one, once the blocks of the second are reversed.
      entries = entries.changed([&](Value x) {
        x = reshape(x, {pairs / run, 2, run, block});
        const Value reversed = sliceAxis(sliceAxis(x, 1, 1, 1), 2, run - 1, run, -1);
        return concat({sliceAxis(x, 1, 0, 1), reversed}, 1);
      });
      for (int64_t distance = run; distance >= 1; distance /= 2) {
        const auto swapped = [&](Value x, int64_t a, int64_t b) {
          return transpose(reshape(x, {pairs / distance, a, b, block}), {0, 2, 1, 3});
        };
        entries = entries.changed(
            [&](Value x) { return withRowsOf(swapped(x, 2, distance), 2 * block); });
        entries = byKey(ordered(entries, sortIndices(entries.places, 1, false)));
        entries = entries.changed([&](Value x) { return swapped(x, distance, 2); });
      }
    }
    return entries.changed([&](Value x) { return withRowsOf(x, blocks * block); });
  }

  bool descending_;
  int64_t longest_;
};

using Windows = std::vector<Window>;

double tapsOf(const Windows &window) {
  double taps = 1;
  for (const Window &axis : window)
    taps *= axis.size;
  return taps;
}

/// Halves a window until its parts are narrow, and combines their results.
class WindowSplitter {
public:
  /// Applies a part of the window, whose first tap is `first`, to the input that it covers.
  using Apply = std::function<Value(Value x, const Windows &part, const Axes &first)>;

  WindowSplitter(Combine combine, int64_t longest, Apply apply)
      : combine_(combine), longest_(longest), apply_(std::move(apply)) {}

  Value run(Value x, Windows windows) const {
    Axes low(x.rank());
    Axes high(x.rank());
    for (size_t i = 0; i < windows.size(); ++i) {
      low[1 + i] = std::exchange(windows[i].padLow, 0);
      high[1 + i] = std::exchange(windows[i].padHigh, 0);
    }
    const Value padded = pad(x, low, high, identityOf(combine_, x.dtype()));
    return convert(split(padded, windows, Axes(windows.size())), x.dtype());
  }

private:
  Value split(Value x, const Windows &windows, const Axes &first) const {
    if (!isTooWide(windows, longest_))
      return convert(apply_(x, windows, first), accumulatorOf(x.dtype()));
    const int64_t axis = std::ranges::max_element(windows, {}, &Window::span) - windows.begin();
    const Window whole = windows[axis];
    const auto half = [&](int64_t start, int64_t size) {
      Windows part = windows;
      Axes tap = first;
      part[axis].size = size;
      tap[axis] += start;
      const int64_t covered = x.shape()[1 + axis] - ((whole.size - size) * whole.dilation);
      return split(sliceAxis(x, 1 + axis, start * whole.dilation, covered), part, tap);
    };
    const int64_t middle = whole.size / 2;
    return map(pointwiseOf(combine_), {half(0, middle), half(middle, whole.size - middle)});
  }

  Combine combine_;
  int64_t longest_;
  Apply apply_;
};

} // namespace

Value inShortLines(const ArgReduce &op, Value x) {
  const int64_t length = x.shape()[op.axis];
  Value wins = map(Pointwise::Eq, {x, reduce(op.combine, x, {op.axis})});
  if (isFloat(x.dtype()))
    wins = map(Pointwise::Or, {wins, map(Pointwise::Ne, {x, x})});
  const Value places = iota(*x.function, indexTypeFor(length), x.shape(), op.axis);
  const Value winners = select(wins, places, scalarLike(places, op.last ? 0 : length - 1));
  return convert(reduce(op.last ? Combine::Max : Combine::Min, winners, {op.axis}), DType::I64);
}

Value inShortLines(const Scan &op, Value x, int64_t longest) {
  const Value wide = convert(x, x.dtype() == DType::Bool ? DType::U8 : accumulatorOf(x.dtype()));
  const auto change = [&](Value rows) { return scanRows(op.combine, rows, longest); };
  return convert(alongRows(wide, op.axis, change), x.dtype());
}

Value inShortLines(const Sort &op, Value x, int64_t count, int64_t longest) {
  const Sorter sorter(op.descending, longest);
  return alongRows(x, op.axis, [&](Value rows) { return sorter.first(rows, count); });
}

Value inShortLines(const Scatter &op, Value data, Value indices, Value updates, int64_t longest) {
  const DType type = data.dtype();
  const bool rounds = op.combine == Combine::Sum || op.combine == Combine::Product;
  const DType working = rounds ? accumulatorOf(type) : type;
  const int64_t length = updates.shape()[op.axis];
  data = convert(data, working);
  for (int64_t start = 0; start < length; start += longest) {
    const auto part = [&](Value x) {
      return sliceAxis(x, op.axis, start, std::min(longest, length - start));
    };
    data = scatter(data, part(indices), convert(part(updates), working), op.axis, op.combine);
  }
  return convert(data, type);
}

bool isTooWide(const Windows &window, int64_t longest) {
  double spanned = 1;
  for (const Window &axis : window)
    spanned *= axis.span();
  // Each tap has a weight for several pairs of channels.
  return spanned > longest || 4 * tapsOf(window) > longest;
}

bool hasManyTaps(const Windows &window) { return tapsOf(window) > 64; }

Value inShortLines(const Convolve &op, Value x, Value weights, int64_t longest) {
  const auto apply = [&](Value covered, const Windows &part, const Axes &first) {
    Value taps = weights;
    for (size_t i = 0; i < part.size(); ++i)
      taps = sliceAxis(taps, 1 + i, first[i], part[i].size);
    return convolve(covered, taps, part, op.groups);
  };
  return WindowSplitter(Combine::Sum, longest, apply).run(x, op.window);
}

Value inShortLines(const Pool &op, Value x, int64_t longest) {
  const auto apply = [&](Value covered, const Windows &part, const Axes &) {
    return pool(op.combine, covered, part);
  };
  return WindowSplitter(op.combine, longest, apply).run(x, op.window);
}

} // namespace quadrel::ir
