// Values made from nothing: constants, counts and random numbers.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/lowerings/Noise.hpp"

#include <cstring>
#include <numbers>

namespace quadrel::ir {
namespace {

Value word(Value like, uint64_t bits) { return constant(*like.function, Scalar{DType::U64, bits}); }
Value shiftRight(Value x, uint64_t count) { return map(Pointwise::Shr, {x, word(x, count)}); }

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014), with Stafford's constants.
Value mix(Value x) {
  const auto fold = [](Value value, uint64_t count) {
    return map(Pointwise::Xor, {value, shiftRight(value, count)});
  };
  const Value first = fold(x, 30);
  const Value second = fold(first * word(x, 0xbf58476d1ce4e5b9), 27);
  return fold(second * word(x, 0x94d049bb133111eb), 31);
}

void checkDraw(Value key, const Shape &shape) {
  if (key.type() != TensorType{DType::U64, {}})
    fail("random: expected a key of u64[scalar], found {}", toString(key.type()));
  checkShape("random", shape);
}

/// start + step * i at row-major index i. It is a sum of two short counts, so that no constant is
/// as large as the result.
Value countFrom(Value start, Value step, const Shape &shape) {
  Function &function = *start.function;
  const int64_t rank = std::ssize(shape);
  Shape major(rank, 1);
  Shape minor = shape;
  for (int64_t axis = 0; axis + 1 < rank && elementCount(major) < elementCount(minor) / 4; ++axis)
    std::swap(major[axis], minor[axis]);
  const auto count = [&](const Shape &part) {
    return reshape(iota(function, start.dtype(), {elementCount(part)}, 0), part) * step;
  };
  const Value length = constant(function, Scalar::ofInteger(start.dtype(), elementCount(minor)));
  return ((count(major) * length) + start) + count(minor);
}

/// 64 random bits an element. The key is mixed first, so that nearby keys give unrelated streams.
Value randomBits(Value key, const Shape &shape) {
  checkDraw(key, shape);
  const Value gamma = word(key, 0x9e3779b97f4a7c15);
  return mix(countFrom(mix(key) + gamma, gamma, shape));
}

/// The top 24 bits as an f32 in [0, 1).
Value unitInterval(Value bits) {
  const Value whole = convert(convert(shiftRight(bits, 40), DType::I32), DType::F32);
  return whole * scalarLike(whole, 0x1p-24);
}

} // namespace

Value constant(Function &function, std::shared_ptr<const Weight> weight) {
  TensorType type = weight->type();
  checkShape("constant", type.shape);
  return function.append(Constant{std::move(weight)}, {}, {std::move(type)});
}

Value constant(Function &function, Array array) {
  return constant(function, std::make_shared<const Weight>(std::move(array)));
}

Value constant(Function &function, Scalar scalar) {
  Array array(scalar.type, {});
  std::memcpy(array.data(), &scalar.bits, sizeOf(scalar.type));
  return constant(function, std::move(array));
}

Value scalarLike(Value like, double value) {
  return constant(*like.function, Scalar::ofReal(like.dtype(), value));
}

Value full(Function &function, Scalar scalar, const Shape &shape) {
  return broadcast(constant(function, scalar), shape);
}

Value iota(Function &function, DType type, const Shape &shape, int64_t axis) {
  checkType("iota", type, TypeClass::Number);
  checkShape("iota", shape);
  axis = checkAxis("iota", axis, std::ssize(shape));
  const Value counts = function.append(Iota{}, {}, {TensorType{type, {shape[axis]}}});
  return broadcast(reshape(counts, withExtent(Shape(shape.size(), 1), axis, shape[axis])), shape);
}

Value randomUniform(Value key, const Shape &shape) { return unitInterval(randomBits(key, shape)); }

// Two rounds of xorshift and multiply, with the constants of Wellons's lowbias32. Half of the mixed
// key enters each. The last xorshift of that hash only improves low bits, which are dropped here.
Value quickRandomUniform(Value key, const Shape &shape) {
  checkDraw(key, shape);
  if (elementCount(shape) > int64_t{1} << 32)
    return randomUniform(key, shape);
  const auto half = [&](uint64_t bits) {
    return constant(*key.function, Scalar{DType::U32, bits});
  };
  const auto fold = [&](Value x, uint64_t count) {
    return map(Pointwise::Xor, {x, map(Pointwise::Shr, {x, half(count)})});
  };
  const Value mixed = mix(key + word(key, 0x9e3779b97f4a7c15));
  Value x = countFrom(convert(mixed, DType::U32), half(0x9e3779b9), shape);
  x = map(Pointwise::Xor,
          {fold(x, 16) * half(0x7feb352d), convert(shiftRight(mixed, 32), DType::U32)});
  x = fold(x, 15) * half(0x846ca68b);
  const Value whole = convert(bitcast(map(Pointwise::Shr, {x, half(8)}), DType::I32), DType::F32);
  return whole * scalarLike(whole, 0x1p-24);
}

Value randomNormal(Value key, const Shape &shape) {
  // Box and Muller's transform, on two separate fields of the bits.
  const Value bits = randomBits(key, shape);
  const Value first = unitInterval(bits);
  const Value second = unitInterval(map(Pointwise::Shl, {bits, word(key, 24)}));
  const Value logarithm = map(Pointwise::Log, {scalarLike(first, 1) - first});
  const Value radius = map(Pointwise::Sqrt, {logarithm * scalarLike(first, -2)});
  return radius * map(Pointwise::Cos, {second * scalarLike(second, 2 * std::numbers::pi)});
}

} // namespace quadrel::ir
