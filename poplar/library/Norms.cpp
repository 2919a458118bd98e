// Batch and group norms. A layer norm has one group, and an instance norm one for each channel.
#include "quadrel/graph/Neural.hpp"
#include "poplar/library/Call.hpp"

namespace quadrel::nn {

using namespace detail;

namespace {

using ir::Combine;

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
    const bool isStrided = options.get("groupNormStridedChannelGrouping", "true") != "false";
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

TensorPair statistics(Call &call, const Tensor &activations, const Grouping &grouping, float eps,
                      bool isUnbiased) {
  const Value x = grouping.read(call, activations);
  const Value mean = ir::reduce(Combine::Mean, x, grouping.axes);
  const Value centred = x - mean;
  Value variance = ir::reduce(Combine::Mean, centred * centred, grouping.axes);
  if (const int64_t count = x.type().size() / std::max<int64_t>(mean.type().size(), 1);
      isUnbiased && count > 1)
    variance = variance * scalarLike(x, static_cast<double>(count) / (count - 1));
  const auto result = [&](Value value) {
    return call.result(ir::convert(value, viewOf(activations).type)).flatten();
  };
  return {result(mean), result(compute(ir::Pointwise::Rsqrt, variance + scalarLike(x, eps)))};
}

TensorPair normalise(Call &call, const Tensor &activations, const Grouping &grouping,
                     const Tensor &gamma, const Tensor &beta, const Tensor &mean,
                     const Tensor &invStdDev) {
  const Value x = grouping.read(call, activations);
  const Value centred = x - grouping.read(call, mean, grouping.axes);
  const Value whitened = centred * grouping.read(call, invStdDev, grouping.axes);
  const Value scaled = whitened * grouping.read(call, gamma, {0, 3});
  const auto result = [&](Value value) {
    return call.result(ir::convert(value, viewOf(activations).type), {activations})
        .reshape(activations.shape());
  };
  return {result(scaled + grouping.read(call, beta, {0, 3})), result(whitened)};
}

} // namespace

TensorPair bn::batchNormStatistics(Graph &graph, const Tensor &activations, float eps,
                                   program::Sequence &program, bool unbiasedVarEstimate, bool,
                                   const Type &, const DebugContext &debugContext,
                                   const OptionFlags &) {
  return Call::append(graph, program, debugContext, "batchNormStatistics", [&](Call &call) {
    return statistics(call, activations, {activations, std::nullopt, {}}, eps, unbiasedVarEstimate);
  });
}

TensorPair bn::batchNormalise(Graph &graph, const Tensor &activations, const Tensor &gamma,
                              const Tensor &beta, const Tensor &mean, const Tensor &invStdDev,
                              program::Sequence &program, const DebugContext &debugContext,
                              const OptionFlags &) {
  return Call::append(graph, program, debugContext, "batchNormalise", [&](Call &call) {
    return normalise(call, activations, {activations, std::nullopt, {}}, gamma, beta, mean,
                     invStdDev);
  });
}

TensorPair gn::groupNormStatistics(Graph &graph, const Tensor &activations, float eps,
                                   program::Sequence &program, unsigned numGroups,
                                   bool unbiasedVarEstimate, bool, const Type &,
                                   const DebugContext &debugContext, const OptionFlags &options) {
  return Call::append(graph, program, debugContext, "groupNormStatistics", [&](Call &call) {
    return statistics(call, activations, {activations, numGroups, options}, eps,
                      unbiasedVarEstimate);
  });
}

TensorPair gn::groupNormalise(Graph &graph, const Tensor &activations, const Tensor &gamma,
                              const Tensor &beta, const Tensor &mean, const Tensor &invStdDev,
                              program::Sequence &program, const DebugContext &debugContext,
                              const OptionFlags &options) {
  return Call::append(graph, program, debugContext, "groupNormalise", [&](Call &call) {
    const size_t groups = activations.dim(0) > 0 ? mean.numElements() / activations.dim(0) : 1;
    return normalise(call, activations, {activations, groups, options}, gamma, beta, mean,
                     invStdDev);
  });
}

} // namespace quadrel::nn
