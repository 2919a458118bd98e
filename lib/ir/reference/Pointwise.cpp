// Map, a cache-sized chunk at a time: load as lanes, compute, store.
#include "lib/ir/reference/Arithmetic.hpp"
#include "lib/ir/reference/Primitives.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Strided.hpp"

#include <algorithm>
#include <array>
#include <numbers>

namespace quadrel::ir::reference {
namespace {

using enum Pointwise;

constexpr int64_t chunkSize = 512;

/// The operands of up to chunkSize elements. The results replace the first.
template <typename Lane> struct Chunk {
  std::array<std::array<Lane, chunkSize>, 3> lanes{};
  int64_t count = 0;

  template <typename F> void each(F f) {
    for (int64_t i = 0, end = count; i < end; ++i)
      lanes[0][i] = f(lanes[0][i], lanes[1][i]);
  }
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Unlike the textbook forms, these two do not cancel for a negative x.
double gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }
double geluTanh(double x) {
  return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)));
}

using RealFunction = double (*)(double);

/// The kinds from Floor to GeluTanh.
RealFunction realFunction(Pointwise kind) {
  constexpr RealFunction rsqrt = [](double x) { return 1 / std::sqrt(x); };
  static constexpr RealFunction functions[] = {
      floor, ceil, nearbyint, sqrt, rsqrt, exp,   expm1, log,   log1p, sin,     cos,  tan,     asin,
      acos,  atan, sinh,      cosh, tanh,  asinh, acosh, atanh, erf,   sigmoid, gelu, geluTanh};
  static_assert(std::size(functions) ==
                static_cast<size_t>(GeluTanh) - static_cast<size_t>(Floor) + 1);
  return functions[static_cast<size_t>(kind) - static_cast<size_t>(Floor)];
}

void mapOwnKinds(Pointwise kind, DType, Chunk<double> &chunk) {
  switch (kind) {
  case Neg:
    return chunk.each([](double a, double) { return -a; });
  case Abs:
    return chunk.each([](double a, double) { return std::abs(a); });
  case Div:
    return chunk.each(std::divides<>());
  case Rem:
    return chunk.each([](double a, double b) { return std::fmod(a, b); });
  case Pow:
    return chunk.each([](double a, double b) { return std::pow(a, b); });
  default:
    return chunk.each([f = realFunction(kind)](double a, double) { return f(a); });
  }
}

template <typename Lane> Lane divide(Lane a, Lane b) {
  if (std::is_signed_v<Lane> && b == Lane(-1))
    return multiply(a, b);
  return b == 0 ? 0 : a / b;
}

template <typename Lane> void mapOwnKinds(Pointwise kind, DType type, Chunk<Lane> &chunk) {
  const uint64_t width = 8 * sizeOf(type);
  switch (kind) {
  case Neg:
    return chunk.each([](Lane a, Lane) { return subtract<Lane>(0, a); });
  case Abs:
    return chunk.each([](Lane a, Lane) { return a > 0 ? a : subtract<Lane>(0, a); });
  case Div:
    return chunk.each(divide<Lane>);
  case Rem:
    return chunk.each(
        [](Lane a, Lane b) { return b == 0 ? 0 : subtract(a, multiply(divide(a, b), b)); });
  case Not:
    return chunk.each([=](Lane a, Lane) { return type == DType::Bool ? a ^ 1 : ~a; });
  case And:
    return chunk.each(std::bit_and<>());
  case Or:
    return chunk.each(std::bit_or<>());
  case Xor:
    return chunk.each(std::bit_xor<>());
  case Shl:
    return chunk.each([=](uint64_t a, uint64_t b) { return b < width ? a << b : 0; });
  default:
    return chunk.each([=](Lane a, uint64_t b) { return b < width ? a >> b : a >> 63 >> 1; });
  }
}

template <typename Lane> void mapChunk(Pointwise kind, DType type, Chunk<Lane> &chunk) {
  switch (kind) {
  case Convert:
    return;
  case Sign:
    return chunk.each([](Lane a, Lane) { return std::isnan(a) ? a : Lane((a > 0) - (a < 0)); });
  case Relu:
    return chunk.each([](Lane a, Lane) { return maximum<Lane>(a, 0); });
  case Add:
    return chunk.each([](Lane a, Lane b) { return add(a, b); });
  case Sub:
    return chunk.each([](Lane a, Lane b) { return subtract(a, b); });
  case Mul:
    return chunk.each([](Lane a, Lane b) { return multiply(a, b); });
  case Min:
    return chunk.each([](Lane a, Lane b) { return minimum(a, b); });
  case Max:
    return chunk.each([](Lane a, Lane b) { return maximum(a, b); });
  case Eq:
    return chunk.each(std::equal_to<>());
  case Ne:
    return chunk.each(std::not_equal_to<>());
  case Lt:
    return chunk.each(std::less<>());
  case Le:
    return chunk.each(std::less_equal<>());
  case Select:
    for (int64_t i = 0; i < chunk.count; ++i)
      chunk.lanes[0][i] = chunk.lanes[chunk.lanes[0][i] != 0 ? 1 : 2][i];
    return;
  default:
    return mapOwnKinds(kind, type, chunk);
  }
}

template <typename Lane>
Array mapAll(Pointwise kind, const Views &operands, const TensorType &result) {
  std::vector<Axes> strides;
  for (const ArrayView &operand : operands)
    strides.push_back(operand.strides);
  Array array(result.dtype, result.shape);
  std::byte *to = array.data();
  Chunk<Lane> chunk;
  forEachRun(result.shape, strides, [&](const StridedRun &run) {
    for (int64_t done = 0; done < run.count; done += chunkSize) {
      chunk.count = std::min(chunkSize, run.count - done);
      for (size_t i = 0; i < operands.size(); ++i)
        loadElements(operands[i].dtype(), operands[i].at(run.offsets[i] + (done * run.strides[i])),
                     run.strides[i], chunk.count, chunk.lanes[i].data());
      mapChunk(kind, operands.back().dtype(), chunk);
      storeElements(result.dtype, chunk.lanes[0].data(), chunk.count, to);
      to += chunk.count * sizeOf(result.dtype);
    }
  });
  return array;
}

/// Whether each step along the last axis lands on another cache line.
bool isScattered(const ArrayView &view) {
  return !view.strides.empty() && view.shape.back() > 1 &&
         std::abs(view.strides.back()) * sizeOf(view.dtype()) >= 64;
}

} // namespace

ArrayView compute(const Map &op, const Views &operands, const TensorType &result) {
  if (op.kind == Barrier)
    return operands[0];
  if (op.kind == Bitcast)
    return operands[0].dense().viewAs(result.dtype, result.shape);
  Views views;
  for (const ArrayView &operand : operands)
    views.push_back(isScattered(operand) ? operand.dense() : operand);
  return withLane(views.back().dtype(),
                  [&]<typename Lane>(Lane) { return mapAll<Lane>(op.kind, views, result); });
}

} // namespace quadrel::ir::reference
