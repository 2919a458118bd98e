// Constants, ranges and random numbers.

#include "lib/ir/lowerings/Noise.hpp"
#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <bit>
#include <cmath>

namespace quadrel::importer {
namespace {

Results constant(Operation &op) {
  ir::Function &function = op.function();
  if (op.isSet("value_float"))
    return ir::constant(function, Scalar::ofReal(DType::F32, op.real("value_float")));
  if (op.isSet("value_int"))
    return ir::constant(function, Scalar::ofInteger(DType::I64, op.integer("value_int")));
  if (op.isSet("value_floats"))
    return realVector(function, DType::F32, op.reals("value_floats"));
  if (op.isSet("value_ints"))
    return indexVector(function, op.integers("value_ints"));
  if (op.isSet("value_string") || op.isSet("value_strings"))
    fail<Unsupported>("the type string is not supported");
  return op.literal(op.isSet("sparse_value") ? "sparse_value" : "value");
}

Results constantOfShape(Operation &op) {
  const Shape shape = op.knownIntegers(0);
  checkShape(shape);
  if (!op.isSet("value"))
    return filled(op.function(), DType::F32, shape, 0);
  const Tensor value = op.literal("value");
  return Tensor(ir::broadcast(ir::reshape(value.value, {}), shape), value.type);
}

Results range(Operation &op) {
  const DType type = op.scalar(0).dtype();
  const DType working = accumulatorOf(type);
  const auto known = [&](size_t input) {
    op.scalar(input);
    return Scalar::at(op.builder().known(op.in(input)), 0);
  };
  const Scalar start = known(0);
  const Scalar limit = known(1);
  const Scalar delta = known(2);
  // A long double holds any difference of two i64 values.
  const long double span = isFloat(type)
                               ? Scalar::ofReal(working, limit.real() - start.real()).real()
                               : static_cast<long double>(limit.integer()) - start.integer();
  const long double steps =
      std::ceil(isFloat(type) ? static_cast<double>(span) / delta.real() : span / delta.integer());
  if (delta.real() == 0 || !(steps <= limits::elements))
    fail("cannot count from {} to {} in steps of {}", start.real(), limit.real(), delta.real());
  const auto term = [&](Scalar value) {
    return ir::convert(ir::constant(op.function(), value), working);
  };
  Value values = ir::iota(op.function(), working, {steps > 0 ? static_cast<int64_t>(steps) : 0}, 0);
  if (delta.real() != 1)
    values = values * term(delta);
  return ir::convert(start.real() != 0 ? values + term(start) : values, type);
}

Results eyeLike(Operation &op) {
  const Value x = op.in(0, 2);
  return ir::convert(equal(positions(x, 1) - positions(x, 0), op.integer("k")),
                     op.type("dtype", x.dtype()));
}

Value randomKey(Operation &op) {
  if (!op.isSet("seed"))
    return op.builder().randomKey(std::nullopt);
  return op.builder().randomKey(std::bit_cast<uint64_t>(op.real("seed")));
}

Value uniform(Operation &op, const Shape &shape, DType type) {
  const double low = op.real("low");
  const double high = op.real("high");
  const Value x = ir::convert((ir::randomUniform(randomKey(op), shape) * (high - low)) + low, type);
  // Rounding may reach the upper bound, which is excluded.
  return low < high ? where(less(x, high), x, low) : x;
}

Value normal(Operation &op, const Shape &shape, DType type) {
  return ir::convert((ir::randomNormal(randomKey(op), shape) * op.real("scale")) + op.real("mean"),
                     type);
}

template <Value (*draw)(Operation &, const Shape &, DType)> Results random(Operation &op) {
  if (op.has(0))
    return draw(op, op.in(0).shape(), op.type("dtype", op.in(0).dtype()));
  checkShape(op.integers("shape"));
  return draw(op, op.integers("shape"), op.type("dtype", DType::F32));
}

/// The standard's body draws with the probability 1 - p.
Results bernoulli(Operation &op) {
  const Value p = op.in(0);
  const Value draws = ir::randomUniform(randomKey(op), p.shape());
  return ir::convert(less(draws, ir::convert(p, DType::F32)), op.type("dtype", p.dtype()));
}

Results multinomial(Operation &op) {
  const Value logits = ir::convert(op.in(0, 2), DType::F32);
  const Value bounds = unsqueeze(ir::scan(Combine::Sum, ir::softmax(logits, 1), 1), 1);
  const Value draws =
      ir::randomUniform(randomKey(op), {logits.shape()[0], op.positive("sample_size"), 1});
  const Value passed = atMost(bounds, draws * ir::reduce(Combine::Max, bounds, {2}));
  const Value classes = ir::reduce(Combine::Sum, ir::convert(passed, DType::I32), {2});
  return ir::convert(minimum(squeeze(classes, {2}), logits.shape()[1] - 1),
                     op.type("dtype", DType::I32));
}

Results dropout(Operation &op) {
  const Value x = op.in(0);
  const auto training = op.has(2) ? op.builder().peek(op.scalar(2)) : Array(DType::Bool, {});
  if (training && Scalar::at(*training, 0).integer() == 0)
    return {x, filled(op.function(), op.opset() < 10 ? x.dtype() : DType::Bool, x.shape(), 1)};
  const Value given = op.has(1) ? ir::convert(op.scalar(1), DType::F32)
                                : filled(op.function(), DType::F32, {}, 0.5);
  const Value ratio = where(op.scalar(2), given, 0);
  // Unlike the other operators' seeds, this one is an integer.
  const auto seed = op.isSet("seed") ? std::optional<uint64_t>(op.integer("seed")) : std::nullopt;
  // Outside a step of training, a seed keeps the values that it has always given.
  const auto draw = op.builder().isTraining() ? ir::quickRandomUniform : ir::randomUniform;
  const Value kept = atMost(ratio, draw(op.builder().randomKey(seed), x.shape()));
  return {where(kept, x * ir::convert(1 / (1 - ratio), x.dtype()), 0), kept};
}

} // namespace

Rules generatorRules() {
  return {
      {"Bernoulli", bernoulli},
      {"Constant", constant},
      {"ConstantOfShape", constantOfShape},
      {"Dropout", dropout},
      {"EyeLike", eyeLike},
      {"Multinomial", multinomial},
      {"RandomNormal", random<normal>},
      {"RandomNormalLike", random<normal>},
      {"RandomUniform", random<uniform>},
      {"RandomUniformLike", random<uniform>},
      {"Range", range},
  };
}

} // namespace quadrel::importer
