// Element types, and numbers from the host.
#include "lib/ir/Checks.hpp"
#include "lib/support/Elements.hpp"
#include "poplar/api/Access.hpp"

#include <bit>
#include <cstring>
#include <ostream>

namespace quadrel {
namespace {

using enum DType;

/// In the order of Type::Id.
constexpr std::pair<const char *, DType> types[] = {
    {"bool", Bool},         {"char", I8},          {"signed char", I8},
    {"unsigned char", U8},  {"short", I16},        {"unsigned short", U16},
    {"int", I32},           {"unsigned int", U32}, {"long", I64},
    {"unsigned long", U64}, {"long long", I64},    {"unsigned long long", U64},
    {"half", F16},          {"float", F32}};

DType encodingOf(const detail::Numbers &numbers) {
  using Kind = detail::Numbers::Kind;
  if (numbers.bytes > 8)
    fail<TypeError>("values cannot be given as numbers of {} bytes", numbers.bytes);
  const int size = std::countr_zero(numbers.bytes);
  if (numbers.kind == Kind::Signed)
    return std::array{I8, I16, I32, I64}[size];
  return numbers.kind == Kind::Unsigned ? std::array{U8, U16, U32, U64}[size]
                                        : std::array{F16, F16, F32, F64}[size];
}

} // namespace
} // namespace quadrel

namespace poplar {

size_t Type::size() const { return sizeOf(detail::dtypeOf(*this)); }
std::string Type::toString() const { return types[static_cast<int>(id_)].first; }

std::ostream &operator<<(std::ostream &stream, const Type &type) {
  return stream << type.toString();
}

std::ostream &operator<<(std::ostream &stream, const Interval &interval) {
  return stream << '[' << interval.begin() << ',' << interval.end() << ')';
}

void copyFloatToDeviceHalf(const quadrel::Target &, const float *from, void *to, size_t count) {
  std::ranges::copy(detail::bytesOf(detail::numbersOf(from, count), F16),
                    static_cast<std::byte *>(to));
}

void copyDeviceHalfToFloat(const quadrel::Target &, const void *from, float *to, size_t count) {
  std::ranges::copy(detail::bytesOf({from, count, 2, detail::Numbers::Kind::HalfBits}, F32),
                    reinterpret_cast<std::byte *>(to));
}

} // namespace poplar

namespace quadrel::detail {

DType dtypeOf(Type type) { return types[static_cast<int>(type.id())].second; }

Type typeOf(DType type) {
  for (size_t id = 0; id < std::size(types); ++id)
    if (types[id].first == mapped::cppNameOf(type))
      return Type(static_cast<Type::Id>(id));
  fail<TypeError>("no tensor has elements of type {}", mapped::cppNameOf(type));
}

Shape shapeOf(ArrayRef<size_t> shape) {
  double count = 1;
  for (const size_t size : shape) {
    count *= static_cast<double>(std::max<size_t>(size, 1));
    if (count > ir::maxElements)
      fail<TensorError>("a tensor with a dimension of {} has too many elements", size);
  }
  return {shape.begin(), shape.end()};
}

std::vector<std::byte> bytesOf(const Numbers &numbers, DType type) {
  const DType given = encodingOf(numbers);
  const auto *from = static_cast<const std::byte *>(numbers.data);
  const auto count = static_cast<int64_t>(numbers.count);
  if (given == type)
    return {from, from + (count * sizeOf(type))};
  std::vector<std::byte> bytes(count * sizeOf(type));
  withLane(given, [&](auto lane) {
    std::vector<decltype(lane)> lanes(count);
    loadElements(given, from, 1, count, lanes.data());
    storeElements(type, lanes.data(), count, bytes.data());
  });
  return bytes;
}

Scalar scalarOf(const Number &number, DType type) {
  Scalar scalar{type};
  std::memcpy(&scalar.bits, bytesOf(number.numbers(), type).data(), sizeOf(type));
  return scalar;
}

} // namespace quadrel::detail
