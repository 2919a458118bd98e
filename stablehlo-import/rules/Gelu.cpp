// JAX's exact GELU is (x / 2) * erfc(-x / √2), and its erfc arrives as a polynomial whose form
// changes from one release to the next. So the factors are matched by their form, and erfc by its
// values: it is whatever depends on that one argument alone, and agrees with erfc everywhere that
// it is tried.
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <cmath>
#include <cstring>
#include <numbers>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

/// The x of `factor` * x, where the factor has been rounded to x's type.
std::optional<Value> scaledBy(Value product, double factor) {
  const std::optional<Values> operands = operandsOf(product, Pointwise::Mul);
  for (size_t side = 0; operands && side < 2; ++side)
    if (splatOf((*operands)[side]) == Scalar::ofReal(product.dtype(), factor))
      return (*operands)[1 - side];
  return std::nullopt;
}

bool isArgumentOfErfc(Value candidate, Value x) {
  const std::optional<Value> negated = scaledBy(candidate, 1 / std::numbers::sqrt2);
  const std::optional<Values> source =
      negated ? operandsOf(*negated, Pointwise::Neg) : std::nullopt;
  return source && source->front().id == x.id;
}

/// Steps of 1/32 over the part that bends, then every power of two, and what is not finite.
std::vector<double> trialPoints() {
  std::vector<double> points{infinity, -infinity, std::nan("")};
  for (int step = -192; step <= 192; ++step)
    points.push_back(step / 32.0);
  for (int exponent = -24; exponent < 128; ++exponent)
    points.insert(points.end(), {std::ldexp(1, exponent), -std::ldexp(1, exponent)});
  return points;
}

/// Evaluates pointwise work on erfc's argument, with the trial points in its place.
class Trial {
public:
  Trial(Value x, Array points) : x_(x), points_(std::move(points)) {}

  std::optional<Array> evaluate(Value value) {
    if (const auto known = values_.find(value.id); known != values_.end())
      return known->second;
    if (const std::optional<Scalar> splat = splatOf(value)) {
      Array copies(splat->type, points_.shape());
      for (int64_t i = 0; i < copies.size(); ++i)
        std::memcpy(copies.data() + (i * sizeOf(splat->type)), &splat->bits, sizeOf(splat->type));
      return copies;
    }
    if (isArgumentOfErfc(value, x_))
      return points_;
    const Node &node = nodeOf(value);
    if (!std::holds_alternative<Map>(node.op) || --room_ < 0)
      return std::nullopt;
    std::vector<Array> operands;
    for (const ValueId operand : node.operands) {
      const std::optional<Array> array = evaluate({value.function, operand});
      if (!array)
        return std::nullopt;
      operands.push_back(*array);
    }
    return values_[value.id] =
               ir::evaluate(Node{node.op, {}, {{value.dtype(), points_.shape()}}}, operands)
                   .front();
  }

private:
  Value x_;
  Array points_;
  std::map<ValueId, Array> values_;
  int room_ = 512;
};

} // namespace

std::optional<Value> inputOfGelu(Value a, Value b) {
  const std::optional<Value> x = isFloat(a.dtype()) ? scaledBy(a, 0.5) : std::nullopt;
  if (!x || a.type() != b.type())
    return std::nullopt;
  static const std::vector<double> wanted = trialPoints();
  const Array points = arrayOf({a.dtype(), {std::ssize(wanted)}}, wanted);
  const std::optional<Array> found = Trial(*x, points).evaluate(b);
  const double tolerance = isHalf(a.dtype()) ? 0x1p-7 : a.dtype() == DType::F32 ? 0x1p-20 : 0x1p-48;
  for (int64_t i = 0; found && i < points.size(); ++i) {
    const double exact = std::erfc(Scalar::at(points, i).real());
    const double value = Scalar::at(*found, i).real();
    if (std::isnan(exact) ? !std::isnan(value) : !(std::abs(value - exact) <= tolerance))
      return std::nullopt;
  }
  return found ? x : std::nullopt;
}

} // namespace quadrel::stablehlo
