// Matrix products and sliding windows.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/support/Lists.hpp"

#include <algorithm>

namespace quadrel::ir {
namespace {

/// Both operands have two axes or more.
Value multiplyMatrices(Value a, Value b) {
  const Shape left(a.shape().end() - 2, a.shape().end());
  const Shape right(b.shape().end() - 2, b.shape().end());
  Shape rightBatch(b.shape().begin(), b.shape().end() - 2);
  const Shape batch =
      checkBroadcast("matmul", {a.shape().begin(), a.shape().end() - 2}, rightBatch);
  // Trailing batch axes that the right operand lacks are more rows of the left one.
  rightBatch.insert(rightBatch.begin(), batch.size() - rightBatch.size(), 1);
  while (!rightBatch.empty() && rightBatch.back() == 1)
    rightBatch.pop_back();
  const Shape shared(batch.begin(), batch.begin() + std::ssize(rightBatch));
  a = broadcast(a, joined(batch, left));
  b = broadcast(reshape(b, joined(rightBatch, right)), joined(shared, right));
  return emit(Contract{}, {a, b}, {a.dtype(), joined(batch, {left[0], right[1]})});
}

/// Moves negative padding out of the window, and into a slice of `x`.
Value crop(Value x, std::vector<Window> &window, Scalar padding) {
  Axes low(x.rank());
  Axes high(x.rank());
  for (size_t axis = 1; axis <= window.size(); ++axis) {
    Window &own = window[axis - 1];
    low[axis] = std::min<int64_t>(own.padLow, 0);
    high[axis] = std::min<int64_t>(own.padHigh, 0);
    if (x.shape()[axis] + low[axis] + high[axis] < 0) {
      // The crop reaches into the other side's padding.
      low[axis] = own.padLow;
      high[axis] = own.padHigh;
    }
    own.padLow -= low[axis];
    own.padHigh -= high[axis];
  }
  return low == Axes(x.rank()) && high == low ? x : pad(x, low, high, padding);
}

TensorType slidType(Value x, const std::vector<Window> &window, int64_t channels) {
  TensorType type = x.type();
  for (size_t axis = 0; axis < window.size(); ++axis)
    type.shape[axis + 1] = window[axis].outputSize(type.shape[axis + 1]);
  type.shape.back() = channels;
  return type;
}

} // namespace

Value matmul(Value a, Value b) {
  checkSameType("matmul", a, b);
  checkType("matmul", a.dtype(), TypeClass::Number);
  if (a.rank() == 0 || b.rank() == 0 ||
      a.shape().back() != b.shape()[std::max<int64_t>(b.rank() - 2, 0)])
    fail("matmul: cannot multiply {} by {}", toString(a.shape()), toString(b.shape()));
  const int64_t depth = a.shape().back();
  const Value left = a.rank() == 1 ? reshape(a, {1, depth}) : a;
  const Value product = multiplyMatrices(left, b.rank() == 1 ? reshape(b, {depth, 1}) : b);
  Shape shape = product.shape();
  if (a.rank() == 1)
    shape.erase(shape.end() - 2);
  if (b.rank() == 1)
    shape.pop_back();
  return reshape(product, shape);
}

Value convolve(Value x, Value weights, std::vector<Window> window, int64_t groups) {
  checkSameType("convolve", x, weights);
  checkType("convolve", x.dtype(), TypeClass::Number);
  checkWindow("convolve", x, window);
  if (window.size() > 3)
    fail<Unsupported>("convolve: expected one to three spatial axes, found {}", window.size());
  const int64_t channels = x.shape().back();
  const int64_t features = weights.rank() > 0 ? weights.shape()[0] : 0;
  if (groups < 1 || channels % groups != 0 || features % groups != 0)
    fail("convolve: {} input and {} output channels do not divide into {} groups", channels,
         features, groups);
  Shape expected{features};
  for (const Window &axis : window)
    expected.push_back(axis.size);
  expected.push_back(channels / groups);
  if (weights.shape() != expected)
    fail("convolve: expected weights of {} (channels last) for {} input channels, found {}",
         toString(expected), channels, toString(weights.shape()));
  x = crop(x, window, Scalar{x.dtype()});
  return emit(Convolve{window, groups}, {x, weights}, slidType(x, window, features));
}

Value pool(Combine combine, Value x, std::vector<Window> window) {
  if (combine != Combine::Sum && combine != Combine::Max)
    fail("pool: expected sum or max, found {}", toString(combine));
  checkType("pool", x.dtype(), typeClassOf(combine));
  checkWindow("pool", x, window);
  x = crop(x, window, identityOf(combine, x.dtype()));
  if (window == std::vector<Window>(window.size()))
    return x;
  return emit(Pool{combine, window}, {x}, slidType(x, window, x.shape().back()));
}

} // namespace quadrel::ir
