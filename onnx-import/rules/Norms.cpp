// Normalisations and the softmax family.

#include "onnx-import/rules/Norms.hpp"

#include "lib/ir/gradients/Gradient.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

constexpr double defaultEpsilon = 1e-5F;

/// Shaped to broadcast from axis 1 of `x`.
Value perChannel(Value parameter, Value x) {
  const int64_t rank = parameter.rank();
  if (rank < 1 || rank >= x.rank() ||
      !std::equal(parameter.shape().begin(), parameter.shape().end(), x.shape().begin() + 1))
    fail("expected a value for each channel of {}, found {}", toString(x.shape()),
         toString(parameter.shape()));
  return ir::reshape(parameter, spliced(Shape(x.rank(), 1), 1, 1 + rank, parameter.shape()));
}

struct Moments {
  Value mean;
  Value variance;
};

Moments momentsOf(Value x, const Axes &axes) {
  const Value wide = widen(x);
  const Value mean = ir::reduce(Combine::Mean, wide, axes);
  const Value deviation = wide - mean;
  return {mean, ir::reduce(Combine::Mean, deviation * deviation, axes)};
}

Results batchNorm(Operation &op) {
  const Value given = op.inOfRankAtLeast(0, 1);
  const Value x = given.rank() == 1 ? unsqueeze(given, 1) : given;
  const auto parameter = [&](size_t input) {
    return perChannel(ir::convert(op.in(input), accumulatorOf(x.dtype())), x);
  };
  const bool training = op.opset() < 14 ? op.wants(1) : op.flag("training_mode");
  // Statistics are not learnt by descent.
  const auto statistic = [&](size_t input) {
    return op.builder().isTraining() ? stopGradient(parameter(input)) : parameter(input);
  };
  const Moments running{statistic(3), statistic(4)};
  const Value wide = widen(x);
  const Axes axes = spliced(axisRange(0, x.rank()), 1, 2, {});
  const Moments used = training ? Moments{ir::reduce(Combine::Mean, wide, axes),
                                          ir::reduce(Combine::Variance, wide, axes)}
                                : running;
  const Value scale = parameter(1) / sqrt(used.variance + op.real("epsilon"));
  // With the mean folded into the shift, the scale's gradient would be a difference of large sums.
  const Value normal = training ? ((wide - used.mean) * scale) + parameter(2)
                                : (wide * scale) + (parameter(2) - (used.mean * scale));
  const Value y = ir::reshape(ir::convert(normal, x.dtype()), given.shape());
  if (!training)
    return y;
  const double momentum = op.real("momentum");
  const auto update = [&](size_t input, Value now) {
    const auto blend = [&](Value old) {
      const Value wide = ir::reshape(ir::convert(old, now.dtype()), now.shape());
      const Value next = (wide * momentum) + (now * (1 - momentum));
      return ir::reshape(ir::convert(next, old.dtype()), old.shape());
    };
    op.builder().updateWeight(op.in(input), blend);
    return flatten(blend(op.in(input)));
  };
  return {y, update(3, used.mean), update(4, used.variance)};
}

Results layerNorm(Operation &op) {
  const Value x = op.in(0);
  const int64_t axis = op.axis(x.rank(), -1);
  const double epsilon = op.real("epsilon", defaultEpsilon);
  const DType stash = op.type("stash_type", DType::F32);
  const Value y = scaledNorm(x, axis, {epsilon}, op.in(1), op.maybe(2));
  if (!op.wants(1) && !op.wants(2))
    return y;
  const Moments moments = momentsOf(x, axisRange(axis, x.rank()));
  return {y, ir::convert(moments.mean, stash),
          ir::convert(unary(Pointwise::Rsqrt, moments.variance + epsilon), stash)};
}

Results rmsNorm(Operation &op) {
  op.ignore("stash_type");
  const Value x = op.in(0);
  return scaledNorm(x, op.axis(x.rank(), -1), {op.real("epsilon", defaultEpsilon), false}, op.in(1),
                    {});
}

Results instanceNorm(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 3);
  return scaledNorm(x, 2, {op.real("epsilon")}, perChannel(op.in(1), x), perChannel(op.in(2), x));
}

Results groupNormalisation(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 2);
  const int64_t groups = op.positive("num_groups");
  const Value y = groupNorm(x, groups, op.real("epsilon"));
  // Before opset 21, the scale and the bias have a value for each group.
  const auto parameter = [&](size_t input) {
    const Value given = op.in(input, 1);
    return perChannel(op.opset() < 21 ? repeatElements(given, 0, x.shape()[1] / groups) : given, x);
  };
  return (y * parameter(1)) + parameter(2);
}

/// Before opset 29, the standard's body takes the variance as a difference of squares, which
/// cancels.
Results meanVarianceNorm(Operation &op) {
  const Value x = widen(op.in(0));
  Axes axes = normaliseAxes(op.integers("axes"), x.rank());
  if (axes.empty())
    axes = axisRange(0, x.rank());
  // The epsilon is too small to hide the rounding of a mean. Less the first, equal values are 0.
  Value first = x;
  for (const int64_t axis : axes)
    first = ir::sliceAxis(first, axis, 0, std::min<int64_t>(x.shape()[axis], 1));
  const Value shifted = x - first;
  const Moments moments = momentsOf(shifted, axes);
  const Value spread = sqrt(moments.variance) + op.real("epsilon", 1e-9F);
  return ir::convert((shifted - moments.mean) / spread, op.in(0).dtype());
}

Results lpNorm(Operation &op) {
  const int64_t p = op.integer("p");
  if (p != 1 && p != 2)
    fail("expected p to be 1 or 2, found {}", p);
  return unitLength(op.in(0), op.axis(op.in(0).rank()), p);
}

Results localResponseNorm(Operation &op) {
  const Value x = widen(op.inOfRankAtLeast(0, 2));
  const int64_t size = op.positive("size");
  const Shape &shape = x.shape();
  const Value squares = ir::reshape(x * x, {shape[0], shape[1], sizeOfAxes(shape, 2, x.rank())});
  const Value sums = ir::pool(Combine::Sum, squares,
                              {{.size = size, .padLow = (size - 1) / 2, .padHigh = size / 2}});
  const Value base = (ir::reshape(sums, shape) * (op.real("alpha") / size)) + op.real("bias");
  return ir::convert(x * binary(Pointwise::Pow, base, -op.real("beta")), op.in(0).dtype());
}

Value hardmax(Value x, int64_t axis) {
  if (x.type().size() == 0)
    return x;
  return ir::convert(equal(positions(x, axis), ir::argReduce(Combine::Max, x, axis)), x.dtype());
}

template <Value (*normalise)(Value, int64_t)> Results rowWise(Operation &op) {
  return alongRows(normalise, op.in(0), op.axis(op.in(0).rank()), op.opset());
}

} // namespace

Value groupNorm(Value x, int64_t groups, double epsilon) {
  if (x.shape()[1] % groups != 0)
    fail("{} channels do not divide into {} groups", x.shape()[1], groups);
  const Value grouped = ir::reshape(x, spliced(x.shape(), 1, 2, {groups, x.shape()[1] / groups}));
  return ir::reshape(ir::norm(grouped, 2, {epsilon}), x.shape());
}

Value unitLength(Value x, int64_t axis, int64_t p) {
  // Dividing by the peak first keeps the squares in range.
  const Value wide = widen(x);
  const Value peak = ir::reduce(Combine::Max, abs(wide), {axis});
  const Value y = wide / where(less(0, peak) & less(peak, infinity), peak, 1);
  const Value size = p == 1 ? ir::reduce(Combine::Sum, abs(y), {axis})
                            : sqrt(ir::reduce(Combine::Sum, y * y, {axis}));
  return ir::convert(y / where(equal(size, 0), 1, size), x.dtype());
}

Value logSoftmax(Value x, int64_t axis) {
  const Value wide = widen(x);
  const Value shifted = wide - ir::reduce(Combine::Max, wide, {axis});
  // The peak's own 1 is kept out of the sum, where it would swamp the smallest terms.
  const Value peaks = equal(shifted, 0);
  const Value ties = ir::reduce(Combine::Sum, ir::convert(peaks, wide.dtype()), {axis}) - 1;
  const Value rest = ir::reduce(Combine::Sum, where(peaks, 0, exp(shifted)), {axis});
  return ir::convert(shifted - unary(Pointwise::Log1p, rest + ties), x.dtype());
}

Value alongRows(Value (*normalise)(Value, int64_t), Value x, int64_t axis, int64_t opset) {
  if (opset >= 13)
    return normalise(x, axis);
  const Shape rows = spliced(x.shape(), axis, x.rank(), {sizeOfAxes(x.shape(), axis, x.rank())});
  return ir::reshape(normalise(ir::reshape(x, rows), axis), x.shape());
}

Rules normRules() {
  return {
      {"BatchNormalization", batchNorm},
      {"GroupNormalization", groupNormalisation},
      {"Hardmax", rowWise<hardmax>},
      {"InstanceNormalization", instanceNorm},
      {"LRN", localResponseNorm},
      {"LayerNormalization", layerNorm},
      {"LogSoftmax", rowWise<logSoftmax>},
      {"LpNormalization", lpNorm},
      {"MeanVarianceNormalization", meanVarianceNorm},
      {"RMSNormalization", rmsNorm},
      {"Softmax", rowWise<ir::softmax>},
      {"ort.LayerNormalization", layerNorm},
      {"ort.SimplifiedLayerNormalization", rmsNorm},
  };
}

} // namespace quadrel::importer
