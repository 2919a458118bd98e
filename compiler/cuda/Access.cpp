#include "compiler/cuda/Access.hpp"

#include <algorithm>
#include <numeric>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t widestRun = 16;

} // namespace

int64_t powerDividing(int64_t count, int64_t limit) { return std::gcd(count, limit); }

int64_t runOf(const View &view) {
  if (view.axes.empty() || view.axes.back().empty() || view.axes.back().back().stride != 1)
    return 1;
  const Factor &minor = view.axes.back().back();
  int64_t run = powerDividing(view.offset, powerDividing(minor.extent, widestRun));
  for (const auto &axis : view.axes)
    for (const Factor &factor : axis)
      if (&factor != &minor)
        run = powerDividing(factor.stride, run);
  return run;
}

int64_t repeatOf(const View &view) {
  if (view.axes.empty() || view.axes.back().empty() || view.axes.back().back().stride != 0)
    return 1;
  return powerDividing(view.axes.back().back().extent, widestRun);
}

Turn turnOf(const View &view) {
  constexpr int64_t shortest = 16;
  constexpr int64_t smallest = int64_t{1} << 14;
  const int64_t size = elementCount(view.shape());
  const std::vector<Factor> factors = view.reshaped({size})->axes[0];
  const auto isClose = [](Factor factor) {
    return factor.stride != 0 && std::abs(factor.stride) < shortest;
  };
  const auto dense = std::ranges::find(factors, 1, &Factor::stride);
  if (size < smallest || factors.back().stride <= 1)
    return {};
  Turn turn;
  if (dense != factors.end()) {
    turn.rows = dense->extent;
    for (auto minor = dense + 1; minor != factors.end(); ++minor)
      turn.columns *= minor->extent;
  } else if (const auto close = std::ranges::find_if(factors, isClose); close != factors.end()) {
    // Rows that only lie close together, as the flipped taps of a filter do, share sectors too.
    turn.columns = factors.back().extent;
    for (auto major = close; major + 1 != factors.end(); ++major)
      turn.rows *= major->extent;
  }
  return std::min(turn.rows, turn.columns) >= shortest ? turn : Turn();
}

View asRows(const View &view) {
  const Shape shape = view.shape();
  const int64_t columns = shape.empty() ? 1 : shape.back();
  return *view.reshaped({elementCount(shape) / columns, columns});
}

std::optional<cuda::Strided> asStrided(const Operand &operand, const Axes &mayRepeat) {
  const View &view = operand.view;
  cuda::Strided strided{{operand.tensor, view.offset}, view.shape(), Axes(view.rank())};
  int64_t span = 1;
  for (int64_t axis = view.rank() - 1; axis >= 0; --axis) {
    const std::optional<int64_t> stride = strided.shape[axis] == 1 ? span : view.stride(axis);
    if (!stride || *stride < (std::ranges::count(mayRepeat, axis) != 0 ? 0 : 1))
      return std::nullopt;
    strided.strides[axis] = *stride;
    span = std::max(span, *stride * strided.shape[axis]);
  }
  return strided.strides.back() == 1 ? std::optional(strided) : std::nullopt;
}

bool isDepthMajor(const Operand &rhs, DType type) {
  return asStrided(rhs) && runOf(rhs.view) >= chunkOf(type) &&
         rhs.view.extent(1) % chunkOf(type) == 0;
}

bool isTurned(const Operand &operand, DType type) {
  const View turned = operand.view.transposed({0, 2, 1});
  return isHalf(type) && asStrided({operand.tensor, turned}, {0}) &&
         runOf(turned) >= chunkOf(type) && turned.extent(1) >= 64 && turned.extent(2) >= 32;
}

} // namespace quadrel::compiler::gpu
