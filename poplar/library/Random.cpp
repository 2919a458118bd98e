#include "quadrel/graph/Random.hpp"

#include "poplar/library/Call.hpp"

#include <numbers>

namespace quadrel::rng {

using namespace detail;

namespace {

using enum ir::Pointwise;

// Odd, and far from small multiples of each other, so that nearby seeds share no key.
constexpr uint64_t modifierStride = 0xd1342543de82ef95;
constexpr uint64_t stepStride = 0xda942042e4dd58b5;

Value word(Call &call, uint64_t bits) {
  return ir::constant(call.function(), Scalar{DType::U64, bits});
}

const Tensor &generatorOf(Graph &graph) {
  Tensor &state = Access::state(graph).shared->randomState;
  if (!state.valid()) {
    state = graph.addVariable(UNSIGNED_LONGLONG, {}, "random state");
    graph.setTileMapping(state, 0);
  }
  return state;
}

Value keyOf(Call &call, const Tensor &seed, std::uint32_t modifier) {
  if (seed.numElements() != 2 || seed.elementType() != UNSIGNED_INT)
    fail("expected a seed of two unsigned ints, found {} of {}", seed.numElements(),
         seed.elementType().toString());
  const auto half = [&](size_t index) {
    return ir::convert(call.read(seed.flatten()[index]), DType::U64);
  };
  const Value low = half(0);
  return low + compute(Shl, half(1), word(call, 32)) + word(call, modifier * modifierStride);
}

/// `draw` takes the call, the key and the shape.
template <typename Draw>
Tensor generate(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &reference,
                const Type &type, program::Sequence &program, const DebugContext &debugContext,
                const char *name, const Draw &draw) {
  return Call::append(graph, program, debugContext, name, [&](Call &call) {
    const Value key =
        seed != nullptr ? keyOf(call, *seed, modifier) : call.read(generatorOf(graph));
    if (seed == nullptr)
      call.write(generatorOf(graph), key + word(call, stepStride));
    return call.result(ir::convert(draw(call, key, viewOf(reference).shape()), dtypeOf(type)),
                       {reference});
  });
}

Value chance(Value key, const Shape &shape, double probability) {
  if (!(probability >= 0 && probability <= 1))
    fail("a probability cannot be {}", probability);
  const Value unit = ir::randomUniform(key, shape);
  return compute(Lt, unit, scalarLike(unit, probability));
}

Value stretch(Value x, double offset, double scale) {
  return x * scalarLike(x, scale) + scalarLike(x, offset);
}

/// Winitzki's approximation, then two of Newton's steps.
Value inverseErf(Value y) {
  const auto n = [&](double value) { return scalarLike(y, value); };
  constexpr double a = 0.147;
  const Value logarithm = compute(Log1p, -y * y);
  const Value middle = stretch(logarithm, 2 / (std::numbers::pi * a), 0.5);
  const Value square = compute(Sqrt, middle * middle - logarithm / n(a)) - middle;
  Value x = compute(Sign, y) * compute(Sqrt, compute(Relu, square));
  for (int step = 0; step < 2; ++step)
    x = x - (compute(Erf, x) - y) * compute(Exp, x * x) / n(2 * std::numbers::inv_sqrtpi);
  return x;
}

} // namespace

void setSeed(Graph &graph, const Tensor &seed, std::uint32_t modifier, program::Sequence &program,
             const DebugContext &debugContext) {
  Call::append(graph, program, debugContext, "setSeed",
               [&](Call &call) { call.write(generatorOf(graph), keyOf(call, seed, modifier)); });
}

Tensor uniform(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &reference,
               const Type &type, double low, double high, program::Sequence &program,
               const DebugContext &debugContext) {
  const auto draw = [&](Call &call, Value key, const Shape &shape) {
    if (!(low <= high) || !std::isfinite(high - low))
      fail("there is no range from {} to {}", low, high);
    const Value unit = ir::randomUniform(key, shape);
    if (type.isFloatingPoint()) {
      const Value middle = stretch(stretch(unit, -1, 2), (low + high) / 2, (high - low) / 2);
      return compute(Min, compute(Max, middle, scalarLike(unit, low)), scalarLike(unit, high));
    }
    // One draw has too few bits for a wide range of integers.
    const Value finer = ir::randomUniform(compute(Xor, key, word(call, modifierStride)), shape);
    const Value fine =
        ir::convert(unit, DType::F64) + stretch(ir::convert(finer, DType::F64), 0, 0x1p-24);
    const Value steps = compute(Floor, stretch(fine, 0, std::floor(high) - std::ceil(low) + 1));
    return stretch(steps, std::ceil(low), 1);
  };
  return generate(graph, seed, modifier, reference, type, program, debugContext, "uniform", draw);
}

Tensor bernoulli(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &reference,
                 const Type &type, double probability, program::Sequence &program,
                 const DebugContext &debugContext) {
  return generate(
      graph, seed, modifier, reference, type, program, debugContext, "bernoulli",
      [&](Call &, Value key, const Shape &shape) { return chance(key, shape, probability); });
}

Tensor normal(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &reference,
              const Type &type, double mean, double stdDev, program::Sequence &program,
              const DebugContext &debugContext) {
  return generate(graph, seed, modifier, reference, type, program, debugContext, "normal",
                  [&](Call &, Value key, const Shape &shape) {
                    return stretch(ir::randomNormal(key, shape), mean, stdDev);
                  });
}

Tensor truncatedNormal(Graph &graph, const Tensor *seed, std::uint32_t modifier,
                       const Tensor &reference, const Type &type, double mean, double stdDev,
                       double alpha, program::Sequence &program, const DebugContext &debugContext) {
  const auto draw = [&](Call &, Value key, const Shape &shape) {
    if (!(alpha > 0))
      fail("alpha must be above 0, not {}", alpha);
    const double mass = std::min(std::erf(alpha / std::numbers::sqrt2), 1 - 0x1p-22);
    const Value y = stretch(ir::randomUniform(key, shape), -mass, 2 * mass);
    const Value x = stretch(inverseErf(y), 0, std::numbers::sqrt2);
    return stretch(compute(Min, compute(Max, x, scalarLike(x, -alpha)), scalarLike(x, alpha)), mean,
                   stdDev);
  };
  return generate(graph, seed, modifier, reference, type, program, debugContext, "truncatedNormal",
                  draw);
}

Tensor dropout(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &in,
               const Tensor &reference, double keepProbability, double scale,
               program::Sequence &program, const DebugContext &debugContext) {
  return generate(graph, seed, modifier, reference, in.elementType(), program, debugContext,
                  "dropout", [&](Call &call, Value key, const Shape &shape) {
                    requireShape(in, reference.shape(), "the input");
                    const Value x =
                        ir::convert(call.read(in), workingType(viewOf(in).type, DType::F32));
                    return ir::select(chance(key, shape, keepProbability), x * scalarLike(x, scale),
                                      scalarLike(x, 0));
                  });
}

} // namespace quadrel::rng
