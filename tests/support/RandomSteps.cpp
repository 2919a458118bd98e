// The steps from which random graphs grow.
#include "tests/support/Grower.hpp"
#include "tests/support/IntegerChain.hpp"

#include <cmath>
#include <numeric>

namespace quadrel::test {
namespace {

using namespace ir;
using enum Combine;

/// Moves `x` to where `kind` is defined and smooth.
Value intoDomain(Pointwise kind, Value x) {
  using enum Pointwise;
  if (kind == Sqrt || kind == Rsqrt || kind == Log || kind == Log1p || kind == Acosh || kind == Pow)
    return map(Abs, {x}) + scalarLike(x, 1.25);
  if (kind == Asin || kind == Acos || kind == Atanh || kind == Tan)
    return map(Sigmoid, {x}) - scalarLike(x, 0.5);
  return x;
}

Value pointwise(Grower &g, Value x) {
  using enum Pointwise;
  const auto kind = g.random.chance(0.45)
                        ? g.random.choose<Pointwise>({Add, Add, Mul, Sub, Relu, Select})
                        : static_cast<Pointwise>(g.random.between(0, static_cast<int>(Select)));
  if (kind == Convert)
    return convert(x, g.typeOf(TypeClass::Computable));
  if (kind == Bitcast) {
    const DType type = g.typeOf(TypeClass::Number);
    // The sign of a float's zero is not fixed, so the bits come from an integer.
    return isInteger(x.dtype()) && sizeOf(type) == sizeOf(x.dtype()) ? bitcast(x, type) : x;
  }
  x = intoDomain(kind, g.as(typeClassOf(kind), x));
  if (arity(kind) == 1)
    return map(kind, {x});
  Value other = g.broadcastOperand(x.type());
  if (kind == Select)
    return select(g.broadcastOperand({DType::Bool, x.shape()}), x, other);
  if (isFloat(x.dtype()) && (kind == Div || kind == Rem))
    other = map(Max, {map(Abs, {other}), scalarLike(x, 0.75)});
  else if (kind != Pow && g.random.chance(0.3))
    std::swap(x, other);
  return map(kind, {x, other});
}

Value converted(Grower &g, Value x) { return convert(x, g.typeOf(TypeClass::Computable)); }

Value counted(Grower &g, Value operand) {
  const auto [x, axis] = g.withAxis(g.as(TypeClass::Number, operand));
  return x + iota(*x.function, x.dtype(), x.shape(), axis);
}

Value noised(Grower &g, Value x) {
  const Value key = g.operand({DType::U64, {}});
  x = g.as(TypeClass::Float, x);
  return x + convert(g.random.chance(0.5) ? randomUniform(key, x.shape())
                                          : randomNormal(key, x.shape()),
                     x.dtype());
}

Value chained(Grower &g, Value x) {
  return integerChain(g.random, x.shape(), [&](const Array &array) { return g.leaf(array, 0.9); });
}

Value reshaped(Grower &g, Value x) { return g.withRank(g.withRank(x, 1), g.random.between(1, 5)); }

Value transposed(Grower &g, Value x) {
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t axis = 1; axis < x.rank(); ++axis)
    std::swap(order[axis], order[g.random.between(0, axis)]);
  return transpose(x, order);
}

Value stretched(Grower &g, Value x) {
  Shape shape = x.shape();
  if (x.rank() < 5 && g.random.chance(0.6))
    shape.insert(shape.begin() + g.random.between(0, x.rank()), 1);
  x = reshape(x, shape);
  for (int64_t &extent : shape)
    extent = extent == 1 ? g.random.between(1, 7) : extent;
  return broadcast(x, shape);
}

Value sliced(Grower &g, Value x) {
  Axes starts(x.rank(), 0);
  Axes steps(x.rank(), 1);
  Shape counts = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = counts[axis];
    if (extent == 0 || g.random.chance(0.4))
      continue;
    const auto step = g.random.choose<int64_t>({1, 1, 1, 2, 3, -1, -2});
    const int64_t skipped = g.random.between(0, extent / 2);
    const int64_t most = ceilDiv(extent - skipped, std::abs(step));
    starts[axis] = step > 0 ? skipped : extent - 1 - skipped;
    steps[axis] = step;
    counts[axis] = g.random.between(ceilDiv(most, 2), most);
  }
  return slice(x, starts, counts, steps);
}

Value padded(Grower &g, Value x) {
  Axes low(x.rank());
  Axes high(x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (g.random.chance(0.6)) {
      low[axis] = g.random.between(x.shape()[axis] > 2 ? -1 : 0, 3);
      high[axis] = g.random.between(0, 3);
    }
  return pad(x, low, high, Scalar::ofInteger(x.dtype(), g.random.between(0, 1)));
}

Value joined(Grower &g, Value operand) {
  const auto [x, axis] = g.withAxis(operand);
  std::vector<Value> pieces{x};
  for (int64_t more = g.random.between(1, 3); more > 0; --more) {
    const int64_t extent = g.random.chance(0.5) ? x.shape()[axis] : g.random.between(0, 9);
    const Value piece = g.operand({x.dtype(), withExtent(x.shape(), axis, extent)});
    pieces.insert(g.random.chance(0.5) ? pieces.begin() : pieces.end(), piece);
  }
  return concat(pieces, axis);
}

/// Now and then some are out of range.
Value indicesInto(Grower &g, int64_t extent, const Shape &shape) {
  const DType type = g.random.chance(0.5) ? DType::I32 : DType::I64;
  const int64_t beyond = extent == 0 || g.random.chance(0.3) ? 2 : 0;
  return g.leaf(g.random.integers({type, shape}, -beyond, extent - 1 + beyond), 0.75);
}

Value gathered(Grower &g, Value operand) {
  const auto [x, axis] = g.withAxis(operand);
  const int64_t extent = x.shape()[axis];
  const int64_t count = g.extent();
  switch (g.random.between(0, 3)) {
  case 0:
    return gather(x, indicesInto(g, extent, withExtent(x.shape(), axis, count)), axis);
  case 1:
    return dynamicSlice(x, indicesInto(g, extent, {}), axis, std::min(count, extent));
  case 2:
    return take(x, indicesInto(g, extent, {count}), axis);
  default:
    const Value table = g.leaf(g.random.array({x.dtype(), {extent, count}}), 0.2);
    return take(table, indicesInto(g, extent, {2, g.random.between(1, 9)}), 0);
  }
}

Value scattered(Grower &g, Value operand) {
  const auto combine = g.random.choose<Combine>({Replace, Replace, Sum, Product, Min, Max});
  const auto [x, axis] = g.withAxis(g.as(typeClassOf(combine), operand));
  const int64_t extent = x.shape()[axis];
  const int64_t count = g.random.between(1, extent + 2);
  const Value updates = g.operand({x.dtype(), withExtent(x.shape(), axis, count)});
  if (g.random.chance(0.2))
    return dynamicUpdate(x, updates, indicesInto(g, extent, {}), axis);
  const Shape shape =
      g.random.chance(0.5) ? updates.shape() : withExtent(Shape(x.rank(), 1), axis, count);
  return scatter(x, indicesInto(g, extent, shape), updates, axis, combine);
}

Value reduced(Grower &g, Value x) {
  const auto combine = g.random.choose<Combine>({Sum, Sum, Mean, Mean, Product, Min, Max});
  x = g.as(typeClassOf(combine), x);
  Axes axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (g.random.chance(0.5))
      axes.push_back(axis);
  const Value result = reduce(combine, x, axes);
  return g.random.chance(0.5)
             ? map(x.dtype() == DType::Bool ? Pointwise::Xor : Pointwise::Sub, {x, result})
             : result;
}

Value ordered(Grower &g, Value operand) {
  const auto [x, axis] = g.withAxis(operand);
  const bool backwards = g.random.chance(0.5);
  if (x.shape()[axis] > 0 && g.random.chance(0.5))
    return argReduce(g.random.chance(0.5) ? Min : Max, x, axis, backwards);
  const Value order = sortIndices(x, axis, backwards);
  return g.random.chance(0.5) ? gather(x, order, axis) : order;
}

Value scanned(Grower &g, Value operand) {
  const auto combine = g.random.choose<Combine>({Sum, Sum, Product, Min, Max});
  const auto [x, axis] = g.withAxis(g.as(typeClassOf(combine), operand));
  return scan(combine, x, axis);
}

/// Scaled so that sums of `depth` products stay near 1.
Value weightsFor(Grower &g, const TensorType &type, int64_t depth) {
  return g.leaf(g.random.array(type, 1.5 / std::sqrt(depth + 1)), 0.25);
}

Value multiplied(Grower &g, Value x) {
  x = g.withAxis(g.as(g.random.chance(0.7) ? TypeClass::Float : TypeClass::Number, x)).first;
  if (x.rank() >= 2 && g.random.chance(0.15))
    return matmul(
        weightsFor(g, {x.dtype(), {g.extent(), x.shape()[x.rank() - 2]}}, x.shape()[x.rank() - 2]),
        x);
  if (x.rank() >= 2 && g.random.chance(0.1))
    return matmul(x, moveAxis(x, -1, -2));
  const int64_t depth = x.shape().back();
  const int64_t columns = g.extent();
  Shape shape;
  if (x.rank() > 2 && g.random.chance(0.4))
    for (int64_t axis = 0; axis < x.rank() - 2; ++axis)
      shape.push_back(g.random.chance(0.8) ? x.shape()[axis] : 1);
  const bool flipped = g.random.chance(0.3);
  shape.insert(shape.end(), {flipped ? columns : depth, flipped ? depth : columns});
  const Value weights = weightsFor(g, {x.dtype(), shape}, depth);
  return matmul(x, flipped ? moveAxis(weights, -1, -2) : weights);
}

/// `x` with one to three spatial axes, and a window for it.
std::pair<Value, std::vector<Window>> windowed(Grower &g, Value x) {
  if (x.rank() < 3 || x.rank() > 5)
    x = g.withRank(x, g.random.choose<int64_t>({3, 4, 4, 4, 5}));
  std::vector<Window> window(x.rank() - 2);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    Window &own = window[axis];
    own = {g.random.choose<int64_t>({1, 2, 3, 3, 5}), g.random.choose<int64_t>({1, 1, 2, 3}),
           g.random.choose<int64_t>({1, 1, 1, 2})};
    own.padLow = g.random.between(0, own.size - 1);
    own.padHigh = g.random.chance(0.5) ? own.padLow : g.random.between(0, own.size);
    if (own.outputSize(x.shape()[axis + 1]) == 0 && g.random.chance(0.95))
      own.padLow = own.padHigh = own.span() / 2;
  }
  return {x, window};
}

Value convolved(Grower &g, Value operand) {
  const auto [x, window] =
      windowed(g, g.as(g.random.chance(0.8) ? TypeClass::Float : TypeClass::Number, operand));
  const int64_t channels = x.shape().back();
  int64_t groups = g.random.choose<int64_t>({1, 1, 1, 2, 3, channels});
  groups = groups == 0 || channels % groups != 0 ? 1 : groups;
  Shape shape{groups * (groups > 1 ? g.random.between(1, 3) : std::min<int64_t>(g.extent(), 33))};
  for (const Window &axis : window)
    shape.push_back(axis.size);
  shape.push_back(channels / groups);
  return convolve(x, weightsFor(g, {x.dtype(), shape}, elementCount(withExtent(shape, 0, 1))),
                  window, groups);
}

Value pooled(Grower &g, Value operand) {
  const Combine combine = g.random.chance(0.5) ? Sum : Max;
  const auto [x, window] = windowed(g, g.as(typeClassOf(combine), operand));
  return pool(combine, x, window);
}

Value normalised(Grower &g, Value operand) {
  const auto [x, axis] = g.withAxis(g.as(TypeClass::Float, operand));
  return g.random.chance(0.5) ? softmax(x, axis) : norm(x, axis, {1e-3, g.random.chance(0.6)});
}

Value attended(Grower &g, Value x) {
  const Value q = g.withRank(g.as(TypeClass::Float, x), 4);
  const Shape &shape = q.shape();
  int64_t groups = g.random.choose<int64_t>({shape[2], shape[2], 1, 2});
  groups = groups == 0 || shape[2] % groups != 0 ? 1 : groups;
  const int64_t keys = g.random.chance(0.5) ? shape[1] : g.extent();
  if (shape[0] * shape[1] * shape[2] * keys > 30000)
    return x;
  const Value k = g.operand({q.dtype(), {shape[0], keys, groups, shape[3]}});
  const Value v = g.operand(
      {q.dtype(), withExtent(k.shape(), 3, g.random.chance(0.7) ? shape[3] : g.extent())});
  std::optional<Value> bias;
  if (g.random.chance(0.4))
    bias = g.broadcastOperand({q.dtype(), {shape[0], shape[2], shape[1], keys}});
  std::optional<Value> mask;
  if (g.random.chance(0.3))
    mask = g.broadcastOperand({DType::Bool, {shape[0], shape[2], shape[1], keys}});
  return attention(q, k, v, bias,
                   {.scale = 0.5 / std::sqrt(shape[3] + 1),
                    .causal = g.random.chance(0.4),
                    .zeroMaskedRows = g.random.chance(0.3),
                    .zeroNaNRows = g.random.chance(0.3),
                    .fill = g.random.choose<double>({Attention().fill, Attention::absorbing, -2}),
                    .addsFill = g.random.chance(0.5)},
                   mask);
}

/// Adds parameters for `arguments`, and returns what grew from the last of them.
Value growBody(Grower &g, Function &body, const std::vector<Value> &arguments) {
  Grower inner(g, body, arguments);
  inner.grow(static_cast<int>(g.random.between(0, 3)));
  return inner.values().back();
}

Value looped(Grower &g, Value x, Value invariant) {
  const Value trips = g.leaf(g.random.integers({DType::I32, {}}, 0, 3), 0.7);
  const Value zero = scalarLike(trips, 0);
  const std::vector<Value> operands{map(Pointwise::Lt, {zero, trips}), trips, invariant, x};
  const auto body = std::make_shared<Function>();
  const Value next = fit(growBody(g, *body, operands), x.type());
  const Value count{body.get(), body->parameters()[1]};
  const Value left = count - scalarLike(count, 1);
  const Value second{body.get(), body->parameters()[2]};
  const Value previous{body.get(), body->parameters()[3]};
  // A loop that swaps what it carries catches a device that writes one value before it reads
  // another.
  const bool swaps = invariant.type() == x.type() && g.random.chance(0.5);
  for (const Value &result :
       {map(Pointwise::Lt, {scalarLike(count, 0), left}), left, swaps ? previous : second, next})
    body->addOutput(result);
  return loop({body}, operands)[swaps && g.random.chance(0.5) ? 2 : 3];
}

Value controlled(Grower &g, Value x) {
  const std::vector<Value> arguments{g.random.choose(g.values()), x};
  if (g.depth() >= 2)
    return x;
  if (g.random.chance(0.35))
    return looped(g, x, arguments[0]);
  const auto body = std::make_shared<Function>();
  const Value result = growBody(g, *body, arguments);
  body->addOutput(result);
  if (g.random.chance(0.4)) {
    const Value once = call(*x.function, body, arguments)[0];
    return call(*x.function, body, {arguments[0], fit(once, x.type())})[0];
  }
  const auto other = std::make_shared<Function>();
  other->addOutput(fit(growBody(g, *other, arguments), result.type()));
  return branch(g.operand({DType::Bool, {}}), {body, other}, arguments)[0];
}

} // namespace

Value randomStep(Grower &grower, Value x) {
  struct Step {
    int64_t weight;
    Value (*apply)(Grower &, Value);
  };
  static constexpr Step steps[] = {
      {30, pointwise}, {3, converted}, {1, counted}, {1, noised},     {6, reshaped},
      {8, transposed}, {3, stretched}, {5, sliced},  {3, padded},     {4, joined},
      {4, gathered},   {3, scattered}, {7, reduced}, {4, ordered},    {2, scanned},
      {9, multiplied}, {6, convolved}, {3, pooled},  {5, normalised}, {3, attended},
      {4, controlled}, {5, chained}};
  int64_t total = 0;
  for (const Step &step : steps)
    total += step.weight;
  const Step *step = steps;
  for (int64_t ticket = grower.random.between(0, total - 1); ticket >= step->weight; ++step)
    ticket -= step->weight;
  return step->apply(grower, x);
}

} // namespace quadrel::test
