// Values have their channels last here.
#include "lib/ir/gradients/Gradient.hpp"
#include "poplar/library/Call.hpp"
#include "quadrel/graph/Neural.hpp"

namespace quadrel::nn::pooling {

using namespace detail;

namespace {

using enum ir::Pointwise;
using ir::Combine;
using Sizes = std::vector<size_t>;

std::vector<ir::Window> windowsOf(const PoolParams &params) {
  const size_t fields = params.getNumFieldDims();
  if (params.kernelShape.size() != fields || params.stride.size() != fields ||
      params.inputTruncationOrPaddingLower.size() != fields ||
      params.inputTruncationOrPaddingUpper.size() != fields)
    fail<OperationError>("each list of the PoolParams must have {} entries", fields);
  if (std::ranges::count(params.stride, 0U) > 0)
    fail<OperationError>("a stride cannot be 0");
  std::vector<ir::Window> windows;
  windows.reserve(fields);
  for (size_t field = 0; field < fields; ++field)
    windows.push_back({static_cast<int64_t>(params.kernelShape[field]), params.stride[field], 1,
                       params.inputTruncationOrPaddingLower[field],
                       params.inputTruncationOrPaddingUpper[field]});
  return windows;
}

Value read(Call &call, const Tensor &tensor, const PoolParams &params, Sizes field,
           std::string_view what) {
  field.insert(field.begin(), {params.batchSize, params.numChannels});
  requireShape(tensor, field, what);
  return ir::moveAxis(call.read(tensor), 1, -1);
}

Tensor resultOf(Call &call, Value value, const Tensor &like) {
  return call.result(ir::convert(value, viewOf(like).type)).dimRoll(like.rank() - 1, 1);
}

Value sumOrMean(Value x, const PoolParams &params) {
  const std::vector<ir::Window> windows = windowsOf(params);
  const Value sum = ir::pool(Combine::Sum, x, windows);
  if (params.poolingType == PoolingType::SUM)
    return sum;
  Shape field = x.shape();
  field.front() = field.back() = 1;
  const Value one = scalarLike(sum, 1);
  return sum / compute(Max, ir::pool(Combine::Sum, ir::broadcast(one, field), windows), one);
}

/// For each place in a window, the input there for every output. Padding is NaN, and equals
/// nothing.
std::vector<Value> tapsOf(Value x, const Shape &output, const std::vector<ir::Window> &windows) {
  Axes low(x.rank());
  Axes high(x.rank());
  Axes steps(x.rank(), 1);
  int64_t count = 1;
  for (size_t field = 0; field < windows.size(); ++field) {
    low[field + 1] = windows[field].padLow;
    high[field + 1] = windows[field].padHigh;
    steps[field + 1] = windows[field].stride;
    count *= windows[field].size;
  }
  const Value padded = ir::pad(x, low, high, Scalar::ofReal(x.dtype(), std::nan("")));
  std::vector<Value> taps;
  for (int64_t tap = 0; tap < count; ++tap) {
    Axes starts(x.rank());
    for (int64_t field = 0, rest = tap; field < std::ssize(windows); ++field)
      starts[field + 1] = std::exchange(rest, rest / windows[field].size) % windows[field].size;
    taps.push_back(ir::slice(padded, starts, output, steps));
  }
  return taps;
}

} // namespace

Sizes PoolParams::getOutputFieldShape() const {
  Sizes shape;
  for (const ir::Window &window : windowsOf(*this))
    shape.push_back(window.outputSize(static_cast<int64_t>(inputFieldShape[shape.size()])));
  return shape;
}

Tensor pool(Graph &graph, const PoolParams &params, const Tensor &in, program::Sequence &program,
            const DebugContext &debugContext, const OptionFlags &) {
  return Call::append(graph, program, debugContext, "pool", [&](Call &call) {
    const std::vector<ir::Window> windows = windowsOf(params);
    const Value x = read(call, in, params, params.inputFieldShape, "the input");
    return resultOf(call,
                    params.poolingType == PoolingType::MAX ? ir::pool(Combine::Max, x, windows)
                                                           : sumOrMean(widen(x), params),
                    in);
  });
}

Tensor poolInputGradient(Graph &graph, const PoolParams &params, const Tensor &in,
                         const Tensor &pooled, const Tensor &pooledGradient, bool useScaledGradient,
                         program::Sequence &program, const DebugContext &debugContext,
                         const OptionFlags &) {
  if (params.poolingType != PoolingType::MAX)
    return poolInputGradient(graph, params, 1, pooledGradient, program, debugContext);
  return Call::append(graph, program, debugContext, "poolInputGradient", [&](Call &call) {
    const Sizes field = params.getOutputFieldShape();
    const Value x = widen(read(call, in, params, params.inputFieldShape, "the input"));
    const Value y = widen(read(call, pooled, params, field, "the result"));
    Value gradient = widen(read(call, pooledGradient, params, field, "the gradient"));
    const std::vector<Value> taps = tapsOf(x, y.shape(), windowsOf(params));
    if (useScaledGradient) {
      Value ties = scalarLike(gradient, 0);
      for (const Value tap : taps)
        ties = ties + ir::convert(compute(Eq, tap, y), gradient.dtype());
      gradient = gradient / compute(Max, ties, scalarLike(ties, 1));
    }
    std::vector<ir::Seed> seeds;
    seeds.reserve(taps.size());
    for (const Value tap : taps)
      seeds.push_back({tap, ir::select(compute(Eq, tap, y), gradient, scalarLike(gradient, 0))});
    return resultOf(call, ir::pullBack(seeds, {x}).front(), in);
  });
}

Tensor poolInputGradient(Graph &graph, const PoolParams &params, unsigned,
                         const Tensor &pooledGradient, program::Sequence &program,
                         const DebugContext &debugContext, const OptionFlags &) {
  return Call::append(graph, program, debugContext, "poolInputGradient", [&](Call &call) {
    if (params.poolingType == PoolingType::MAX)
      fail("the gradient of a MAX needs the input and the result");
    const Value gradient =
        widen(read(call, pooledGradient, params, params.getOutputFieldShape(), "the gradient"));
    Shape shape = gradient.shape();
    std::ranges::copy(params.inputFieldShape, shape.begin() + 1);
    // The result is linear in the input, so its values do not matter.
    const Value x = ir::iota(call.function(), gradient.dtype(), shape, 0);
    return resultOf(call, ir::pullBack({{sumOrMean(x, params), gradient}}, {x}).front(),
                    pooledGradient);
  });
}

} // namespace quadrel::nn::pooling
