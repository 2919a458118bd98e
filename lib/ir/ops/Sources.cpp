// Values made from nothing: constants, counts and random numbers.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"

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

/// 64 random bits an element. The key is mixed first, so that nearby keys give unrelated streams.
Value randomBits(Value key, const Shape &shape) {
  if (key.type() != TensorType{DType::U64, {}})
    fail("random: expected a key of u64[scalar], found {}", toString(key.type()));
  checkShape("random", shape);
  const Value gamma = word(key, 0x9e3779b97f4a7c15);
  const Value start = mix(key) + gamma;
  // An element's index is a sum of two short counts, so no constant is as large as the result.
  const int64_t rank = std::ssize(shape);
  Shape major(rank, 1);
  Shape minor = shape;
  for (int64_t axis = 0; axis + 1 < rank && elementCount(major) < elementCount(minor) / 4; ++axis)
    std::swap(major[axis], minor[axis]);
  const auto count = [&](const Shape &part) {
    return reshape(iota(*key.function, DType::U64, {elementCount(part)}, 0), part) * gamma;
  };
  return mix(((count(major) * word(key, elementCount(minor))) + start) + count(minor));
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
