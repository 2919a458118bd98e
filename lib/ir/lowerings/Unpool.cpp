#include "lib/ir/lowerings/Unpool.hpp"

#include "lib/ir/Math.hpp"

#include <algorithm>

namespace quadrel::ir {
namespace {

/// What each tap of the windows sees.
std::vector<Value> tapsOf(Value x, int64_t axis, const Window &window) {
  const int64_t count = window.outputSize(x.shape()[axis]);
  const Value padded = padAxis(x, axis, window.padLow, window.padHigh, -infinity);
  std::vector<Value> taps;
  taps.reserve(window.size);
  for (int64_t tap = 0; tap < window.size; ++tap)
    taps.push_back(sliceAxis(padded, axis, tap * window.dilation, count, window.stride));
  return taps;
}

Value greatestOf(const std::vector<Value> &taps) {
  Value greatest = taps.front();
  for (const Value tap : std::span(taps).subspan(1))
    greatest = maximum(greatest, tap);
  return greatest;
}

/// Each tap's share of `g`: all of it for the first that is greatest, or that is NaN.
std::vector<Value> sharesOf(const std::vector<Value> &taps, Value g) {
  const Value greatest = greatestOf(taps);
  std::vector<Value> shares;
  for (const Value tap : std::span(taps).first(taps.size() - 1)) {
    const Value wins = equal(tap, greatest) | isNan(tap);
    shares.push_back(where(wins, g, 0));
    g = where(wins, 0, g);
  }
  shares.push_back(g);
  return shares;
}

/// Adds the taps' shares up where they came from. Places a stride apart form a phase, in which each
/// tap is a shift.
Value spreadBack(const std::vector<Value> &shares, int64_t axis, const Window &window,
                 int64_t extent) {
  Shape shape = shares.front().shape();
  const int64_t count = shape[axis];
  const int64_t length = shape[axis] =
      ceilDiv(window.padLow + extent + window.padHigh, window.stride);
  std::vector<std::optional<Value>> sums(window.stride);
  for (int64_t tap = 0; tap < window.size; ++tap) {
    const int64_t shift = tap * window.dilation / window.stride;
    std::optional<Value> &sum = sums[tap * window.dilation % window.stride];
    sum = plus(padAxis(shares[tap], axis, shift, length - shift - count), sum);
  }
  std::vector<Value> phases;
  phases.reserve(sums.size());
  for (const std::optional<Value> &sum : sums)
    phases.push_back(sum ? *sum
                         : filled(*shares.front().function, shares.front().dtype(), shape, 0));
  shape[axis] *= window.stride;
  return sliceAxis(reshape(stack(phases, axis + 1), shape), axis, window.padLow, extent);
}

} // namespace

// A window's first maximum is in the first of its rows that has it, so the axes can go in turn.
std::optional<Value> unpoolByTaps(const Pool &forward, Value x, Value g) {
  constexpr int64_t mostTaps = 4;
  if (g.type().size() == 0 || x.type().size() == 0 ||
      std::ranges::any_of(forward.window, [](const Window &along) {
        return std::max(along.size, along.stride) > mostTaps;
      }))
    return std::nullopt;
  const bool isMax = forward.combine == Combine::Max;
  const Shape shape = x.shape();
  std::vector<std::vector<Value>> taps(forward.window.size());
  for (size_t i = taps.size(); isMax && i-- > 0;)
    x = greatestOf(taps[i] = tapsOf(x, static_cast<int64_t>(i) + 1, forward.window[i]));
  for (int64_t i = 0; i < std::ssize(taps); ++i) {
    const Window &along = forward.window[i];
    g = spreadBack(isMax ? sharesOf(taps[i], g) : std::vector(along.size, g), i + 1, along,
                   shape[i + 1]);
  }
  return g;
}

} // namespace quadrel::ir
