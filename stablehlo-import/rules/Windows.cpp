// Reductions over sliding windows, and their gradients.
#include "lib/ir/gradients/Gradient.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

using Sliding = std::vector<Window>;
/// Takes the tensors of an earlier element, and then those of a later one.
using Combiner = std::function<Values(const Values &)>;

/// The axes from the first along which the window does anything to the last.
std::pair<int64_t, int64_t> activeRange(const Sliding &sliding) {
  int64_t first = 0;
  int64_t last = std::ssize(sliding);
  while (first < last && sliding[first] == Window())
    ++first;
  while (last > first && sliding[last - 1] == Window())
    --last;
  return {first, last};
}

/// A tensor as [before, the range's axes..., after].
Shape imageOf(const Shape &shape, int64_t first, int64_t last) {
  const int64_t rank = std::ssize(shape);
  return spliced(spliced(shape, last, rank, {sizeOfAxes(shape, last, rank)}), 0, first,
                 {sizeOfAxes(shape, 0, first)});
}

/// By Sum or Max.
Value pooled(Combine combine, Value x, Sliding sliding) {
  constexpr int64_t mostAxes = 3;
  const auto [first, last] = activeRange(sliding);
  if (first == last)
    return x;
  if (last - first > mostAxes) {
    Sliding one(sliding.size());
    std::swap(one[first], sliding[first]);
    return pooled(combine, pooled(combine, x, one), sliding);
  }
  // With the channels first, a transpose lets the pool join those of the convolutions around it.
  if (last == x.rank() && first >= 2) {
    std::rotate(sliding.begin() + first - 1, sliding.begin() + first, sliding.end());
    return moveAxis(pooled(combine, moveAxis(x, first - 1, -1), sliding), -1, first - 1);
  }
  const Value y = pool(combine, reshape(x, imageOf(x.shape(), first, last)),
                       {sliding.begin() + first, sliding.begin() + last});
  return reshape(y, spliced(x.shape(), first, last, {y.shape().begin() + 1, y.shape().end() - 1}));
}

/// Its least element becomes its greatest.
Value mirrored(Value x) { return isFloat(x.dtype()) ? -x : ~x; }

/// A running total is spelled as a window as long as its axis, which is padded on one side.
std::optional<Value> asScan(Combine combine, Value x, const Sliding &sliding) {
  const auto [axis, last] = activeRange(sliding);
  if (last != axis + 1)
    return std::nullopt;
  const int64_t length = x.shape()[axis];
  if (sliding[axis] == Window{.size = length, .padLow = length - 1})
    return scan(combine, x, axis);
  if (sliding[axis] == Window{.size = length, .padHigh = length - 1})
    return flip(scan(combine, flip(x, axis), axis), axis);
  return std::nullopt;
}

/// Over tensors that are padded already. Runs of 1, 2, 4 and more taps are each combined from two
/// of the size before, and a window is the runs that the bits of its size name.
Values slideAlong(const Combiner &combiner, Values runs, int64_t axis, const Window &window) {
  const int64_t count =
      Window{window.size, window.stride, window.dilation}.outputSize(runs[0].shape()[axis]);
  const auto part = [&](int64_t start, int64_t length, int64_t step) {
    Values parts;
    for (const Value run : runs)
      parts.push_back(sliceAxis(run, axis, start, length, step));
    return parts;
  };
  Values total;
  for (int64_t taps = 1;; taps *= 2) {
    if ((window.size & taps) != 0) {
      const Values next = part((window.size & (taps - 1)) * window.dilation, count, window.stride);
      total = total.empty() ? next : combiner(joined(total, next));
    }
    if (2 * taps > window.size)
      return total;
    const int64_t reach = taps * window.dilation;
    const int64_t length = runs[0].shape()[axis] - reach;
    runs = combiner(joined(part(0, length, 1), part(reach, length, 1)));
  }
}

/// The last axis goes first, so that a window's elements combine in row-major order.
Values slide(const Combiner &combiner, Values inputs, const Values &padding, const Sliding &sliding,
             const Axes &gaps) {
  Axes low;
  Axes high;
  for (const Window &window : sliding) {
    low.push_back(window.padLow);
    high.push_back(window.padHigh);
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = padWith(inputs[i], padding[i], low, high, gaps);
  for (int64_t axis = std::ssize(sliding); axis-- > 0;)
    inputs = slideAlong(combiner, inputs, axis, sliding[axis]);
  return inputs;
}

std::optional<Value> slideByPrimitive(Combine combine, Value x, const Sliding &sliding) {
  if (const std::optional<Value> running = asScan(combine, x, sliding))
    return running;
  if (combine == Combine::Min)
    return mirrored(pooled(Combine::Max, mirrored(x), sliding));
  return combine == Combine::Product ? std::nullopt : std::optional(pooled(combine, x, sliding));
}

Values reduceWindow(Site &site) {
  const size_t count = site.types().size();
  Values inputs = site.inputs(0, count);
  Values initial = site.inputs(count, count);
  const int64_t rank = inputs[0].rank();
  for (size_t i = 0; i < count; ++i) {
    expectShape(inputs[i], inputs[0].shape(), "each input");
    inputs[i] = convert(inputs[i], site.dtype(i));
    initial[i] = convert(initial[i], site.dtype(i));
  }
  const Sliding sliding =
      slidingOf(site, site.integers("window_dimensions", rank), "window_dilations");
  Axes gaps = site.integers("base_dilations", rank, 1);
  for (int64_t &gap : gaps)
    --gap;

  const Body body = site.body(0);
  if (const std::optional<Combine> combine = body.combine();
      combine && combine != Combine::Replace && count == 1) {
    const Value identity = constant(site.function(), identityOf(*combine, site.dtype()));
    const Value spread = padWith(inputs[0], identity, Axes(rank), Axes(rank), gaps);
    const std::optional<Value> quick = slideByPrimitive(*combine, spread, sliding);
    const Values total = quick ? Values{*quick} : slide(body, inputs, {identity}, sliding, gaps);
    return isIdentity(initial[0], *combine) ? total : body(joined(initial, total));
  }
  if (body.function->outputs().size() != count)
    fail("expected a region of {} results, found {}", count, body.function->outputs().size());
  return body(joined(initial, slide(body, inputs, initial, sliding, gaps)));
}

/// Sends each element of `source` to the place that `chooses` picks in its window of `x`.
Value scatterToChosen(const Body &chooses, Value x, Value source, Value initial, Combine combine,
                      const Sliding &sliding) {
  Function &function = *x.function;
  const auto [first, last] = activeRange(sliding);
  const auto asLines = [&, first = first, last = last](Value y) {
    return reshape(y, {sizeOfAxes(y.shape(), 0, first), sizeOfAxes(y.shape(), first, last),
                       sizeOfAxes(y.shape(), last, y.rank())});
  };
  const Shape lines = asLines(x).shape();
  const Value places =
      reshape(iota(function, lines[1] > INT32_MAX ? DType::I64 : DType::I32, lines, 1), x.shape());
  // Padding has the place -1, and is never chosen.
  const Combiner choose = [&](const Values &pairs) -> Values {
    const Values preferred = chooses({pairs[0], pairs[2]});
    if (preferred.size() != 1)
      fail("expected one result of its first region, found {}", preferred.size());
    const Value keeps = less(pairs[3], 0) | (atMost(0, pairs[1]) & preferred[0]);
    return {select(keeps, pairs[0], pairs[2]), select(keeps, pairs[1], pairs[3])};
  };
  const Value chosen = slide(choose, {x, places}, {scalarLike(x, 0), scalarLike(places, -1)},
                             sliding, Axes(x.rank()))[1];
  expectShape(source, chosen.shape(), "the source");
  return reshape(scatter(broadcast(initial, lines), asLines(chosen), asLines(source), 1, combine),
                 x.shape());
}

Values selectAndScatter(Site &site) {
  const Value x = site.in(0);
  const Value source = convert(site.in(1), site.dtype());
  const Value initial = convert(site.in(2), site.dtype());
  const Sliding sliding = slidingOf(site, site.integers("window_dimensions", x.rank()), "");
  const Body chooses = site.body(0);
  const std::optional<Combine> combine = site.body(1).combine();
  if (!combine)
    fail<Unsupported>("Quadrel scatters only by a sum, a product, a minimum or a maximum");
  if (source.type().size() == 0)
    return {broadcast(initial, site.shape())};

  // To add each at its window's first maximum is the gradient of a pool.
  const auto [first, last] = activeRange(sliding);
  if (const auto order = chooses.applies(Pointwise::Le);
      order && combine == Combine::Sum && isFloat(x.dtype()) && x.dtype() == source.dtype() &&
      last > first && last - first <= 3) {
    const Value input = order->first == 1 ? x : -x;
    const Value output = pooled(Combine::Max, input, sliding);
    expectShape(source, output.shape(), "the source");
    const Value gradient = pullBack({{output, source}}, {input}).front();
    return {isIdentity(initial, Combine::Sum) ? gradient : gradient + initial};
  }
  return {scatterToChosen(chooses, x, source, initial, *combine, sliding)};
}

} // namespace

std::vector<Window> slidingOf(const Site &site, const Shape &sizes, std::string_view dilations) {
  const int64_t rank = std::ssize(sizes);
  const Axes strides = site.integers("window_strides", rank, 1);
  const Axes spacings = site.integers(dilations, rank, 1);
  const Axes padding = site.integers("padding", 2 * rank, 0);
  std::vector<Window> sliding;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::min({sizes[axis], strides[axis], spacings[axis]}) < 1 ||
        std::max({sizes[axis], strides[axis], spacings[axis]}) > INT32_MAX)
      fail("a window cannot have size {}, stride {} and dilation {}", sizes[axis], strides[axis],
           spacings[axis]);
    sliding.push_back(
        {sizes[axis], strides[axis], spacings[axis], padding[2 * axis], padding[(2 * axis) + 1]});
  }
  return sliding;
}

Rules windowRules() {
  return {{"reduce_window", {reduceWindow, false}}, {"select_and_scatter", {selectAndScatter}}};
}

} // namespace quadrel::stablehlo
