#include "quadrel/core/Functions.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/lowerings/Einsum.hpp"
#include "lib/ir/lowerings/Fourier.hpp"
#include "lib/ir/lowerings/LowBit.hpp"
#include "lib/ir/lowerings/Noise.hpp"
#include "lib/ir/lowerings/Resize.hpp"
#include "lib/ir/lowerings/TransposedConvolution.hpp"
#include "lib/support/Suggest.hpp"
#include "quadrel/core/Pointwise.hpp"
#include "session/core/Scope.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::core {
namespace {

using detail::Site;

/// Builds one op from the primitives' values for `first` and `rest`.
template <typename Build, typename... Rest>
Value make(const Build &build, const Value &first, const Rest &...rest) {
  const Site site(first);
  return site.wrap(build(site[first], site[rest]...));
}

/// For the lowerings, whose errors do not name their op.
template <typename Build> ir::Value named(const char *op, const Build &build) {
  return inContext([op] { return op; }, build);
}

ir::Pointwise pointwiseNamed(std::string_view name) {
  std::vector<std::string> names;
  for (int i = 0; i <= static_cast<int>(ir::Pointwise::Select); ++i)
    if (names.emplace_back(toString(static_cast<ir::Pointwise>(i))) == name)
      return static_cast<ir::Pointwise>(i);
  fail("there is no pointwise op '{}'{}", name, suggest(name, names));
}

ir::Combine primitiveOf(Combine combine) {
  static_assert(static_cast<int>(Combine::LogSumExp) == static_cast<int>(ir::Combine::LogSumExp));
  return static_cast<ir::Combine>(combine);
}

std::vector<ir::Window> windowsOf(std::string_view op, const Shape &sizes, const Sliding &sliding) {
  std::vector<ir::Window> windows(sizes.size());
  const auto fill = [&](int64_t ir::Window::*member, const Axes &list, std::string_view what) {
    if (!list.empty() && list.size() != sizes.size())
      fail("{}: expected {} {}, one for each spatial axis, found {}", op, sizes.size(), what,
           list.size());
    for (size_t axis = 0; axis < list.size(); ++axis)
      windows[axis].*member = list[axis];
  };
  fill(&ir::Window::size, sizes, "sizes");
  fill(&ir::Window::stride, sliding.strides, "strides");
  fill(&ir::Window::dilation, sliding.dilations, "dilations");
  fill(&ir::Window::padLow, sliding.padLow, "low paddings");
  fill(&ir::Window::padHigh, sliding.padHigh, "high paddings");
  return windows;
}

std::vector<ir::Window> windowsOf(std::string_view op, const Value &weights,
                                  const Sliding &sliding) {
  if (weights.rank() < 3)
    fail("{}: expected weights of 3 axes or more, found {}", op, toString(weights.shape()));
  return windowsOf(op, Shape(weights.shape().begin() + 1, weights.shape().end() - 1), sliding);
}

} // namespace

Value map(std::string_view name, const std::vector<Operand> &operands) {
  const ir::Pointwise kind = pointwiseNamed(name);
  Values tensors;
  for (size_t i = kind == ir::Pointwise::Select ? 1 : 0; i < operands.size(); ++i)
    if (const auto *tensor = std::get_if<Value>(&operands[i].value))
      tensors.push_back(*tensor);
  if (tensors.empty())
    fail("{}: a number needs a tensor beside it to give it a type; make one with full()", name);
  const Site site(tensors[0]);
  std::vector<ir::Value> values;
  values.reserve(operands.size());
  for (const Operand &operand : operands) {
    const auto *number = std::get_if<Number>(&operand.value);
    values.push_back(number != nullptr ? ir::constant(site.function(),
                                                      detail::scalarOf(tensors[0].dtype(), *number))
                                       : site[std::get<Value>(operand.value)]);
  }
  return site.wrap(ir::map(kind, values));
}

Value convert(const Value &x, DType type) {
  return make([&](ir::Value x) { return ir::convert(x, type); }, x);
}

Value bitcast(const Value &x, DType type) {
  ir::checkType("bitcast", type, ir::TypeClass::Computable);
  return make([&](ir::Value x) { return ir::bitcast(x, type); }, x);
}

Value encode(const Value &x, DType type, bool saturate) {
  if (!isStorageOnly(type))
    fail("encode: expected a type for storage alone, found {}", toString(type));
  return make([&](ir::Value x) { return ir::encode(x, type, {saturate}); }, x);
}

Value decode(const Value &bits, DType type) {
  if (bits.dtype() != DType::U8 || !isStorageOnly(type))
    fail("decode: expected u8 and a type for storage alone, found {} and {}",
         toString(bits.dtype()), toString(type));
  return make([&](ir::Value x) { return ir::decode(x, type); }, bits);
}

Value reshape(const Value &x, Shape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    ir::checkShape("reshape", shape);
    *open = elementCount(x.shape()) / std::max<int64_t>(elementCount(shape), 1);
  }
  return make([&](ir::Value x) { return ir::reshape(x, shape); }, x);
}

Value transpose(const Value &x, const Axes &permutation) {
  return make([&](ir::Value x) { return ir::transpose(x, permutation); }, x);
}

Value broadcast(const Value &x, const Shape &shape) {
  return make([&](ir::Value x) { return ir::broadcast(x, shape); }, x);
}

Value slice(const Value &x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  return make([&](ir::Value x) { return ir::sliceAxis(x, axis, start, count, step); }, x);
}

Value pad(const Value &x, const Axes &low, const Axes &high, Number value) {
  return make(
      [&](ir::Value x) { return ir::pad(x, low, high, detail::scalarOf(x.dtype(), value)); }, x);
}

Value concat(const Values &pieces, int64_t axis) {
  const Site site("concat", pieces);
  return site.wrap(ir::concat(site[pieces], axis));
}

Value take(const Value &data, const Value &indices, int64_t axis) {
  return make([&](auto... in) { return ir::take(in..., axis); }, data, indices);
}

Value gather(const Value &data, const Value &indices, int64_t axis) {
  return make([&](auto... in) { return ir::gather(in..., axis); }, data, indices);
}

Value scatter(const Value &data, const Value &indices, const Value &updates, int64_t axis,
              Combine combine) {
  return make([&](auto... in) { return ir::scatter(in..., axis, primitiveOf(combine)); }, data,
              indices, updates);
}

Value dynamicSlice(const Value &data, const Value &start, int64_t axis, int64_t count) {
  return make([&](auto... in) { return ir::dynamicSlice(in..., axis, count); }, data, start);
}

Value dynamicUpdate(const Value &data, const Value &update, const Value &start, int64_t axis) {
  return make([&](auto... in) { return ir::dynamicUpdate(in..., axis); }, data, update, start);
}

Value reduce(Combine combine, const Value &x, const std::optional<Axes> &axes, bool keepAxes) {
  const Axes all = axes.value_or(ir::axisRange(0, x.rank()));
  return make(
      [&](ir::Value x) {
        const ir::Value kept = ir::reduce(primitiveOf(combine), x, all);
        return keepAxes ? kept : ir::squeeze(kept, all);
      },
      x);
}

Value argReduce(Combine combine, const Value &x, int64_t axis) {
  return make(
      [&](ir::Value x) {
        return ir::squeeze(ir::argReduce(primitiveOf(combine), x, axis), {axis});
      },
      x);
}

Value scan(Combine combine, const Value &x, int64_t axis) {
  return make([&](ir::Value x) { return ir::scan(primitiveOf(combine), x, axis); }, x);
}

Value sortIndices(const Value &x, int64_t axis, bool descending) {
  return make([&](ir::Value x) { return ir::sortIndices(x, axis, descending); }, x);
}

Value matmul(const Value &a, const Value &b) { return make(ir::matmul, a, b); }

Value gatherMatmul(const Value &x, const Value &matrices, const Value &indices) {
  return make(ir::gatherMatmul, x, matrices, indices);
}

Value einsum(const std::string &equation, const Values &operands) {
  const Site site("einsum", operands);
  return site.wrap(named("einsum", [&] { return ir::einsum(equation, site[operands]); }));
}

Value convolve(const Value &x, const Value &weights, const Sliding &sliding, int64_t groups) {
  const std::vector<ir::Window> windows = windowsOf("convolve", weights, sliding);
  return make([&](auto... in) { return ir::convolve(in..., windows, groups); }, x, weights);
}

Value convolveTransposed(const Value &x, const Value &weights, const Sliding &sliding,
                         int64_t groups) {
  constexpr const char *op = "convolve_transposed";
  const std::vector<ir::Window> windows = windowsOf(op, weights, sliding);
  const Site site(x);
  ir::checkWindow(op, site[x], windows);
  if (groups < 1 || elementCount(x.shape()) == 0)
    fail("{}: expected one group or more and an input that is not empty, found {} and {}", op,
         groups, toString(x.shape()));
  Shape extents;
  for (const ir::Window &window : windows)
    extents.push_back(((x.shape()[1 + extents.size()] - 1) * window.stride) + window.span() -
                      window.padLow - window.padHigh);
  return site.wrap(named(
      op, [&] { return ir::convolveBack(site[x], site[weights], windows, groups, extents); }));
}

Value pool(Combine combine, const Value &x, const Shape &window, const Sliding &sliding) {
  return make(
      [&](ir::Value x) {
        return ir::pool(primitiveOf(combine), x, windowsOf("pool", window, sliding));
      },
      x);
}

Value resize(const Value &x, const Shape &shape, Interpolation mode, bool alignCorners) {
  using Resampling = ir::Resampling;
  const Site site(x);
  ir::checkOnePerAxis("resize", site[x], shape, "extents");
  ir::checkShape("resize", shape);
  Resampling how{.mode = static_cast<Resampling::Mode>(mode),
                 .rounding = Resampling::Rounding::Down};
  if (mode == Interpolation::Nearest && alignCorners)
    fail("resize: corners can be aligned only for linear and cubic interpolation");
  if (mode == Interpolation::Nearest)
    how.mapping = Resampling::Mapping::Asymmetric;
  else if (alignCorners)
    how.mapping = Resampling::Mapping::AlignCorners;
  std::vector<ir::Stretch> stretches;
  stretches.reserve(shape.size());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    stretches.push_back({axis, x.shape()[axis], shape[axis], static_cast<double>(shape[axis]),
                         static_cast<double>(x.shape()[axis])});
  return site.wrap(named("resize", [&] { return ir::resize(site[x], stretches, how); }));
}

Value fourier(const Value &x, int64_t axis, bool inverse) {
  ir::checkType("fourier", x.dtype(), ir::TypeClass::Float);
  const ir::Fourier options{x.shape()[ir::checkAxis("fourier", axis, x.rank())], inverse};
  return make(
      [&](ir::Value x) { return named("fourier", [&] { return ir::fourier(x, axis, options); }); },
      x);
}

Value softmax(const Value &x, int64_t axis) {
  return make([&](ir::Value x) { return ir::softmax(x, axis); }, x);
}

Value norm(const Value &x, int64_t firstAxis, double epsilon, bool centred) {
  return make([&](ir::Value x) { return ir::norm(x, firstAxis, {epsilon, centred}); }, x);
}

Value attention(const Value &q, const Value &k, const Value &v, const AttentionOptions &options) {
  const double depth =
      q.rank() > 0 ? static_cast<double>(std::max<int64_t>(q.shape().back(), 1)) : 1;
  const ir::Attention how{.scale = options.scale.value_or(1 / std::sqrt(depth)),
                          .causal = options.causal,
                          .zeroMaskedRows = true};
  const Site site(q);
  return site.wrap(ir::attention(site[q], site[k], site[v], site[options.bias], how,
                                 site[options.mask], site[options.lengths]));
}

Value randomUniform(const Value &key, const Shape &shape) {
  return make([&](ir::Value key) { return ir::quickRandomUniform(key, shape); }, key);
}

Value randomNormal(const Value &key, const Shape &shape) {
  return make([&](ir::Value key) { return ir::randomNormal(key, shape); }, key);
}

} // namespace quadrel::core
