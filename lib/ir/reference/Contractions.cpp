// Matrix products and sliding windows.
#include "lib/ir/reference/Arithmetic.hpp"
#include "lib/ir/reference/Primitives.hpp"
#include "lib/support/Elements.hpp"

namespace quadrel::ir::reference {
namespace {

constexpr int64_t inPadding = -1;

/// Calls `visit(output, tap, input)` for each tap of each output's window. They are row-major
/// numbers that leave out the channels, and `input` may be inPadding.
void forEachTap(const std::vector<Window> &window, const Shape &from, const TensorType &result,
                const std::function<void(int64_t, int64_t, int64_t)> &visit) {
  const Shape &to = result.shape;
  const int64_t outputs = result.size() / std::max<int64_t>(to.back(), 1);
  int64_t taps = 1;
  for (const Window &axis : window)
    taps *= axis.size;
  const auto inputOf = [&](int64_t output, int64_t tap) {
    int64_t input = 0;
    int64_t stride = 1;
    for (size_t axis = window.size(); axis > 0; --axis) {
      const Window &own = window[axis - 1];
      const int64_t index =
          (output % to[axis] * own.stride) + (tap % own.size * own.dilation) - own.padLow;
      if (index < 0 || index >= from[axis])
        return inPadding;
      input += index * stride;
      stride *= from[axis];
      output /= to[axis];
      tap /= own.size;
    }
    return input + (output * stride);
  };
  for (int64_t output = 0; output < outputs; ++output)
    for (int64_t tap = 0; tap < taps; ++tap)
      visit(output, tap, inputOf(output, tap));
}

} // namespace

ArrayView compute(const Contract &, const Views &operands, const TensorType &result) {
  const Shape &right = operands[1].shape;
  const int64_t depth = right[right.size() - 2];
  const int64_t columns = right.back();
  const int64_t batches = elementCount({right.begin(), right.end() - 2});
  const int64_t rows = result.size() / std::max<int64_t>(columns, 1);
  return withLane(result.dtype, [&]<typename Lane>(Lane) {
    const auto a = elementsOf<Lane>(operands[0].dense());
    const auto b = elementsOf<Lane>(operands[1].dense());
    std::vector<Lane> sums(result.size());
    for (int64_t row = 0; row < rows; ++row) {
      const Lane *matrix = b.data() + (row / (rows / batches) * depth * columns);
      Lane *sum = sums.data() + (row * columns);
      for (int64_t k = 0; k < depth; ++k) {
        const Lane factor = a[(row * depth) + k];
        for (int64_t column = 0; column < columns; ++column)
          sum[column] = add(sum[column], multiply(factor, matrix[(k * columns) + column]));
      }
    }
    return arrayOf(result, sums);
  });
}

ArrayView compute(const Convolve &op, const Views &operands, const TensorType &result) {
  const Shape &filter = operands[1].shape;
  const int64_t features = filter.front();
  const int64_t depth = filter.back();
  const int64_t taps = elementCount({filter.begin() + 1, filter.end() - 1});
  const int64_t channels = depth * op.groups;
  return withLane(result.dtype, [&]<typename Lane>(Lane) {
    const auto x = elementsOf<Lane>(operands[0].dense());
    const auto weights = elementsOf<Lane>(operands[1].dense());
    const std::vector<Lane> padding(channels);
    std::vector<Lane> sums(result.size());
    forEachTap(
        op.window, operands[0].shape, result, [&](int64_t output, int64_t tap, int64_t input) {
          const Lane *pixel = input == inPadding ? padding.data() : x.data() + (input * channels);
          for (int64_t feature = 0; feature < features; ++feature) {
            const Lane *group = pixel + (feature / (features / op.groups) * depth);
            const Lane *weight = weights.data() + (((feature * taps) + tap) * depth);
            Lane sum = sums[(output * features) + feature];
            for (int64_t channel = 0; channel < depth; ++channel)
              sum = add(sum, multiply(group[channel], weight[channel]));
            sums[(output * features) + feature] = sum;
          }
        });
    return arrayOf(result, sums);
  });
}

ArrayView compute(const Pool &op, const Views &operands, const TensorType &result) {
  const int64_t channels = result.shape.back();
  return withLane(result.dtype, [&]<typename Lane>(Lane) {
    const auto x = elementsOf<Lane>(operands[0].dense());
    std::vector<Lane> totals(result.size(), identity<Lane>(op.combine, result.dtype));
    forEachTap(op.window, operands[0].shape, result, [&](int64_t output, int64_t, int64_t input) {
      for (int64_t channel = 0; input != inPadding && channel < channels; ++channel) {
        Lane &total = totals[(output * channels) + channel];
        total = combine(op.combine, total, x[(input * channels) + channel]);
      }
    });
    return arrayOf(result, totals);
  });
}

} // namespace quadrel::ir::reference
