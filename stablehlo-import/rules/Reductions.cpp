// Reductions over whole axes, of one operand or of several, and the batch norms.
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Overloaded.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

/// Whether each element is its own index along `axis`.
bool countsAlong(Value x, int64_t axis) {
  const Shape line = withExtent(Shape(x.rank(), 1), axis, x.shape()[axis]);
  while (isAnyOf<Broadcast>(nodeOf(x).op))
    x.id = nodeOf(x).operands[0];
  if (x.shape() != line)
    return false;
  while (isAnyOf<Reshape>(nodeOf(x).op))
    x.id = nodeOf(x).operands[0];
  return isAnyOf<Iota>(nodeOf(x).op);
}

/// Whether it only compares its arguments and chooses among them, so that nothing but their order
/// decides its results.
bool onlyChooses(const Body &body) {
  using enum Pointwise;
  return body.captured.empty() && std::ranges::all_of(body.function->nodes(), [](const Node &node) {
           const auto *map = std::get_if<Map>(&node.op);
           const bool isLogic = map != nullptr && node.results[0].dtype == DType::Bool &&
                                (map->kind == And || map->kind == Or || map->kind == Not ||
                                 (map->kind >= Eq && map->kind <= Le));
           return node.results[0].rank() == 0 && (isAnyOf<Parameter>(node.op) || isLogic ||
                                                  (map != nullptr && map->kind == Select));
         });
}

/// Whether a body over (value, index) pairs keeps the one that ArgReduce would. Frameworks spell
/// that in many ways, so it is tried on every order that two values can be in.
bool keepsFirstExtreme(const Body &body, Combine combine, DType valueType, DType indexType) {
  const std::vector<TensorType> pair{{valueType, {}}, {indexType, {}}};
  const Function &function = *body.function;
  if (!onlyChooses(body) || body.argumentCount() != 4 || function.outputs().size() != 2)
    return false;
  for (size_t i = 0; i < 4; ++i)
    if (function.type(function.parameters()[i]) != pair[i % 2])
      return false;
  std::vector<double> values{0, 1};
  if (isFloat(valueType))
    values.push_back(std::nan(""));
  const auto scalar = [&](size_t side, double value) {
    return arrayOf(pair[side], std::vector{value});
  };
  for (const double early : values)
    for (const double late : values) {
      const bool isBetter = combine == Combine::Max ? late > early : late < early;
      const bool takesLate = !std::isnan(early) && (std::isnan(late) || isBetter);
      const std::vector<Array> kept =
          evaluate(function, {scalar(0, early), scalar(1, 2), scalar(0, late), scalar(1, 3)});
      if (Scalar::at(kept[0], 0) != Scalar::at(scalar(0, takesLate ? late : early), 0) ||
          Scalar::at(kept[1], 0).real() != (takesLate ? 3 : 2))
        return false;
    }
  return true;
}

std::optional<Values> asArgReduce(const Body &body, const Values &inputs, const Values &initial,
                                  const Axes &axes) {
  if (inputs.size() != 2 || axes.size() != 1 || !isInteger(inputs[1].dtype()) ||
      !countsAlong(inputs[1], axes[0]) || splatOf(initial[1]) != Scalar{inputs[1].dtype()} ||
      inputs[1].shape()[axes[0]] > Scalar::highest(inputs[1].dtype()).real())
    return std::nullopt;
  const Value x = inputs[0];
  for (const Combine combine : {Combine::Max, Combine::Min})
    if (splatOf(initial[0]) == identityOf(combine, x.dtype()) &&
        keepsFirstExtreme(body, combine, x.dtype(), inputs[1].dtype()))
      return Values{squeeze(reduce(combine, x, axes), axes),
                    squeeze(convert(argReduce(combine, x, axes[0]), inputs[1].dtype()), axes)};
  return std::nullopt;
}

/// Combines neighbours along the last axis until one is left, so the elements keep their order.
Values reduceInPairs(const Body &body, Values rows) {
  const auto part = [&](int64_t start, int64_t count, int64_t step) {
    Values parts;
    for (const Value row : rows)
      parts.push_back(sliceAxis(row, -1, start, count, step));
    return parts;
  };
  while (rows[0].shape().back() > 1) {
    const int64_t length = rows[0].shape().back();
    const Values odd = part(length - 1, length % 2, 1);
    rows = body(joined(part(0, length / 2, 2), part(1, length / 2, 2)));
    if (rows.size() != odd.size())
      fail("expected a region of {} results, found {}", odd.size(), rows.size());
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = concat({rows[i], odd[i]}, -1);
  }
  for (Value &row : rows)
    row = squeeze(row, {-1});
  return rows;
}

Values reduceAxes(Site &site) {
  const size_t count = site.types().size();
  Values inputs = site.inputs(0, count);
  Values initial = site.inputs(count, count);
  const Shape shape = inputs[0].shape();
  Axes axes = site.axes("dimensions", std::ssize(shape));
  std::ranges::sort(axes);
  for (size_t i = 0; i < count; ++i) {
    expectShape(inputs[i], shape, "each input");
    inputs[i] = convert(inputs[i], site.dtype(i));
    initial[i] = convert(initial[i], site.dtype(i));
  }
  if (elementCount(shape) == 0) {
    for (Value &value : initial)
      value = broadcast(value, site.shape());
    return initial;
  }

  const Body body = site.body(0);
  if (const std::optional<Combine> combine = body.combine();
      combine && combine != Combine::Replace && count == 1) {
    const Value total = squeeze(reduce(*combine, inputs[0], axes), axes);
    return isIdentity(initial[0], *combine) ? Values{total} : body({initial[0], total});
  }
  if (std::optional<Values> extremes = asArgReduce(body, inputs, initial, axes))
    return *extremes;
  const Axes kept = otherAxes(axes, std::ssize(shape));
  Shape rows = pickedFrom(shape, kept);
  rows.push_back(elementCount(pickedFrom(shape, axes)));
  for (Value &input : inputs)
    input = reshape(transpose(input, spliced(axes, 0, 0, kept)), rows);
  return body(joined(initial, reduceInPairs(body, inputs)));
}

/// A batch norm's input, with its statistics over all axes but the features'. It works in f32.
class Features {
public:
  explicit Features(const Site &site)
      : x(widen(site.in(0))), site_(site), axis_(site.axis("feature_index", x.rank())) {}

  Value vector(size_t operand) const {
    return alongAxis(convert(site_.in(operand), x.dtype()), axis_, x.rank());
  }
  Value over(Combine combine, Value y) const {
    expectShape(y, x.shape(), "the gradient");
    return reduce(combine, y, otherAxes({axis_}, x.rank()));
  }
  Value inverseDeviation(Value variance) const {
    return unary(Pointwise::Rsqrt, variance + site_.real("epsilon"));
  }
  /// In their declared types and shapes.
  Values results(Values values) const {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = reshape(convert(values[i], site_.dtype(i)), site_.shape(i));
    return values;
  }

  const Value x;

private:
  const Site &site_;
  int64_t axis_;
};

Values batchNormInference(Site &site) {
  const Features features(site);
  const Value factor = features.vector(1) * features.inverseDeviation(features.vector(4));
  return features.results({((features.x - features.vector(3)) * factor) + features.vector(2)});
}

Values batchNormTraining(Site &site) {
  const Features features(site);
  const Value mean = features.over(Combine::Mean, features.x);
  const Value centred = features.x - mean;
  const Value variance = features.over(Combine::Mean, centred * centred);
  const Value factor = features.vector(1) * features.inverseDeviation(variance);
  return features.results({(centred * factor) + features.vector(2), mean, variance});
}

Values batchNormGradient(Site &site) {
  const Features features(site);
  const Value inverse = features.inverseDeviation(features.vector(3));
  const Value normed = (features.x - features.vector(2)) * inverse;
  const Value g = widen(site.in(4));
  const Value ofOffset = features.over(Combine::Sum, g);
  const Value ofScale = features.over(Combine::Sum, g * normed);
  const double share = static_cast<double>(ofOffset.type().size()) / g.type().size();
  const Value ofInput =
      (g - ((ofOffset + (normed * ofScale)) * share)) * (features.vector(1) * inverse);
  return features.results({ofInput, ofScale, ofOffset});
}

} // namespace

bool isIdentity(Value x, Combine combine) {
  const std::optional<Scalar> known = splatOf(x);
  return known && (*known == identityOf(combine, x.dtype()) ||
                   (combine == Combine::Sum && known->real() == 0));
}

Rules reductionRules() {
  return {
      {"batch_norm_grad", {batchNormGradient}},
      {"batch_norm_inference", {batchNormInference}},
      {"batch_norm_training", {batchNormTraining}},
      {"reduce", {reduceAxes, false}},
  };
}

} // namespace quadrel::stablehlo
