#pragma once

#include "quadrel/Array.hpp"

#include <compare>
#include <string>

namespace quadrel {

using std::int64_t;
using std::size_t;
using std::uint64_t;

/// Axis numbers, or any other short list of integers.
using Axes = std::vector<int64_t>;

// These classify the types that a Module computes on: Bool to F64.
constexpr bool isFloat(DType type) { return type >= DType::F16 && type <= DType::F64; }
constexpr bool isHalf(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool isInteger(DType type) { return type >= DType::I8 && type <= DType::U64; }
constexpr bool isSignedInteger(DType type) {
  return type == DType::I8 || type == DType::I16 || type == DType::I32 || type == DType::I64;
}
constexpr bool isStorageOnly(DType type) { return type > DType::F64; }

/// The type in which arithmetic on `type` is carried out.
constexpr DType accumulatorOf(DType type) { return isHalf(type) ? DType::F32 : type; }

constexpr int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

int64_t elementCount(const Shape &shape);
Shape rowMajorStrides(const Shape &shape);
/// "1x3x224x224", or "scalar".
std::string toString(const Shape &shape);

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return elementCount(shape); }
  int64_t byteSize() const { return size() * sizeOf(dtype); }
  auto operator<=>(const TensorType &) const = default;
};

/// "f32[1x3x224x224]".
std::string toString(const TensorType &type);

/// One element, held in the low bits in its type's own encoding.
struct Scalar {
  DType type = DType::F32;
  uint64_t bits = 0;

  /// These convert as Pointwise::Convert does.
  static Scalar ofReal(DType type, double value);
  static Scalar ofInteger(DType type, int64_t value);
  /// The least and the greatest value: the infinities, for a float.
  static Scalar lowest(DType type);
  static Scalar highest(DType type);
  static Scalar at(const Array &array, int64_t index);

  double real() const;
  int64_t integer() const;
  auto operator<=>(const Scalar &) const = default;
};

} // namespace quadrel
