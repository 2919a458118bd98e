#include "quadrel/graph/Norms.hpp"

#include "poplar/library/Call.hpp"

namespace quadrel::detail {
namespace {

using ir::Combine;
using nn::TensorPair;

/// How a norm sees activations: [batch, channels, field], with the channels split in two.
struct Grouping {
  Shape shape;
  /// The axes that one mean covers.
  Axes axes;

  /// With no `groups`, that of a batch norm.
  Grouping(const Tensor &activations, std::optional<int64_t> groups, const OptionFlags &options) {
    const Shape given = viewOf(activations).shape();
    if (given.size() < 2)
      fail("expected a batch and channels, found shape {}", activations.shapeToString());
    if (groups && (*groups == 0 || given[1] % *groups != 0))
      fail("{} channels do not divide into {} groups", given[1], *groups);
    const bool isStrided = flagOf(options, "groupNormStridedChannelGrouping", true);
    const int64_t count = groups.value_or(given[1]);
    const int64_t each = groups ? given[1] / count : 1;
    shape = {given[0], isStrided ? each : count, isStrided ? count : each,
             elementCount({given.begin() + 2, given.end()})};
    axes = {isStrided ? 1 : 2, 3};
    if (!groups)
      axes.push_back(0);
  }

  Value read(Call &call, const Tensor &tensor, const Axes &lacking = {}) const {
    Shape own = shape;
    for (const int64_t axis : lacking)
      own[axis] = 1;
    return ir::reshape(widen(call.read(tensor)), own);
  }
};

/// The axes that gamma and beta lack.
const Axes &otherThanChannels() {
  static const Axes axes{0, 3};
  return axes;
}

Grouping groupingOf(const NormCall &norm, const Tensor &activations, size_t groups) {
  // As in PopLibs, a type that is narrower than the activations' counts for nothing.
  if (norm.partialsType == HALF && activations.elementType() == HALF)
    fail<Unsupported>("{}: 'partialsType' cannot be HALF: its sums are carried in floats",
                      norm.kind);
  return {activations, norm.kind == "batchNorm" ? std::nullopt : std::optional<int64_t>(groups),
          norm.options};
}

/// With as many groups as the statistics have.
Grouping groupingOf(const NormCall &norm, const Tensor &activations, const Tensor &statistic) {
  const size_t batch = activations.rank() > 0 ? activations.dim(0) : 0;
  return groupingOf(norm, activations, batch > 0 ? statistic.numElements() / batch : 1);
}

Value whitened(Call &call, const Grouping &grouping, const Tensor &activations, const Tensor &mean,
               const Tensor &invStdDev) {
  const Value x = grouping.read(call, activations);
  const Value centred = x - grouping.read(call, mean, grouping.axes);
  return centred * grouping.read(call, invStdDev, grouping.axes);
}

Tensor resultLike(Call &call, Value value, const Tensor &activations) {
  return call.result(ir::convert(value, viewOf(activations).type), {activations})
      .reshape(activations.shape());
}

Tensor flatResult(Call &call, Value value, const Tensor &activations) {
  return call.result(ir::convert(value, viewOf(activations).type)).flatten();
}

} // namespace

TensorPair NormCall::statistics(const Tensor &activations, size_t groups, float eps,
                                bool isUnbiased) const {
  return Call::append(graph, program, debugContext, kind + "Statistics", [&](Call &call) {
    const Grouping grouping = groupingOf(*this, activations, groups);
    const Value x = grouping.read(call, activations);
    Value mean = ir::reduce(Combine::Mean, x, grouping.axes);
    const Value centred = x - mean;
    Value variance = ir::reduce(Combine::Mean, centred * centred, grouping.axes);
    const int64_t count = x.type().size() / std::max<int64_t>(mean.type().size(), 1);
    if (isUnbiased && count > 1)
      variance = variance * scalarLike(x, static_cast<double>(count) / (count - 1));
    Value invStdDev = compute(ir::Pointwise::Rsqrt, variance + scalarLike(x, eps));
    if (count == 0) {
      invStdDev = ir::broadcast(scalarLike(x, 1), mean.shape());
      mean = ir::broadcast(scalarLike(x, 0), invStdDev.shape());
    }
    return TensorPair{flatResult(call, mean, activations),
                      flatResult(call, invStdDev, activations)};
  });
}

Tensor NormCall::whiten(const Tensor &activations, const Tensor &mean,
                        const Tensor &invStdDev) const {
  return Call::append(graph, program, debugContext, kind + "Whiten", [&](Call &call) {
    const Grouping grouping = groupingOf(*this, activations, mean);
    return resultLike(call, whitened(call, grouping, activations, mean, invStdDev), activations);
  });
}

TensorPair NormCall::normalise(const Tensor &activations, const Tensor &gamma, const Tensor &beta,
                               const Tensor &mean, const Tensor &invStdDev) const {
  return Call::append(graph, program, debugContext, kind + "alise", [&](Call &call) {
    const Grouping grouping = groupingOf(*this, activations, mean);
    const Value white = whitened(call, grouping, activations, mean, invStdDev);
    const Value scaled = white * grouping.read(call, gamma, otherThanChannels());
    const Value shifted = scaled + grouping.read(call, beta, otherThanChannels());
    return TensorPair{resultLike(call, shifted, activations), resultLike(call, white, activations)};
  });
}

TensorPair NormCall::paramGradients(const Tensor &whitened, const Tensor &gradient) const {
  return Call::append(graph, program, debugContext, kind + "ParamGradients", [&](Call &call) {
    requireShape(gradient, whitened.shape(), "the gradient");
    const Grouping grouping = groupingOf(*this, whitened, 1);
    const Value given = grouping.read(call, gradient);
    const auto sum = [&](Value terms) {
      return flatResult(call, ir::reduce(Combine::Sum, terms, otherThanChannels()), gradient);
    };
    return TensorPair{sum(given * grouping.read(call, whitened)), sum(given)};
  });
}

Tensor NormCall::gradients(const Tensor &whitened, const Tensor &gradient, const Tensor &invStdDev,
                           const Tensor &gamma) const {
  return Call::append(graph, program, debugContext, kind + "Gradients", [&](Call &call) {
    requireShape(gradient, whitened.shape(), "the gradient");
    const Grouping grouping = groupingOf(*this, whitened, invStdDev);
    const auto mean = [&](Value x) { return ir::reduce(Combine::Mean, x, grouping.axes); };
    const Value white = grouping.read(call, whitened);
    const Value given = grouping.read(call, gradient);
    const Value scaled = given * grouping.read(call, gamma, otherThanChannels());
    const Value centred = scaled - mean(scaled) - (white * mean(scaled * white));
    return resultLike(call, centred * grouping.read(call, invStdDev, grouping.axes), gradient);
  });
}

} // namespace quadrel::detail
