#include "tests/support/Case.hpp"

#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "tests/support/Print.hpp"

#include <fmt/core.h>

#include <cmath>

namespace quadrel::test {
namespace {

bool agree(Scalar found, Scalar expected, Tolerance tolerance) {
  if (found == expected || !isFloat(expected.type))
    return found == expected;
  const double a = found.real();
  const double b = expected.real();
  if (!std::isfinite(a) || !std::isfinite(b))
    return std::isnan(a) && std::isnan(b);
  return std::abs(a - b) <= tolerance.absolute + (tolerance.relative * std::abs(b));
}

} // namespace

double roundingOf(DType type) {
  switch (type) {
  case DType::F16:
    return 0x1p-10;
  case DType::BF16:
    return 0x1p-7;
  case DType::F32:
    return 0x1p-20;
  case DType::F64:
    return 0x1p-48;
  default:
    return 0;
  }
}

double magnitudeOf(const Array &array) {
  double largest = 0;
  for (const double value : elementsOf<double>(array))
    if (std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  return largest;
}

std::string differences(const Array &found, const Array &expected, Tolerance tolerance) {
  const TensorType type{expected.type(), expected.shape()};
  if (const TensorType other{found.type(), found.shape()}; other != type)
    return fmt::format("expected {}, found {}", toString(type), toString(other));
  std::string first;
  int64_t count = 0;
  for (int64_t i = 0, size = type.size(); i < size; ++i) {
    const Scalar a = Scalar::at(found, i);
    const Scalar b = Scalar::at(expected, i);
    if (!agree(a, b, tolerance) && ++count <= 4)
      first += fmt::format("\n  [{}] expected {}, found {}", i, print(b), print(a));
  }
  if (count == 0)
    return {};
  return fmt::format("{} elements of {} differ by more than {:.2g} + {:.2g} of their size:{}",
                     count, toString(type), tolerance.absolute, tolerance.relative, first);
}

Array Random::array(const TensorType &type, double scale) {
  if (type.dtype == DType::Bool)
    return integers(type, 0, 1);
  if (!isFloat(type.dtype))
    return integers(type, isSignedInteger(type.dtype) ? -9 : 0, 9);
  const bool coarse = chance(0.3);
  std::vector<double> values(type.size());
  for (double &value : values)
    value = scale * (coarse ? static_cast<double>(between(-8, 8)) / 8 : real(-1, 1));
  return arrayOf(type, values);
}

Array Random::integers(const TensorType &type, int64_t low, int64_t high) {
  std::vector<int64_t> values(type.size());
  for (int64_t &value : values)
    value = between(low, high);
  return arrayOf(type, values);
}

ir::Value CaseBuilder::inputOf(const Array &array) {
  case_.inputs.push_back(array);
  return function_->addParameter({array.type(), array.shape()},
                                 fmt::format("in{}", case_.inputs.size() - 1));
}

ir::Value CaseBuilder::weight(const TensorType &type, double scale) {
  return ir::constant(*function_, random.array(type, scale));
}

void CaseBuilder::output(ir::Value value, Tolerance tolerance) {
  function_->addOutput(value, fmt::format("out{}", case_.tolerances.size()));
  case_.tolerances.push_back(tolerance);
}

void CaseBuilder::output(ir::Value value) {
  output(value, {});
  const Array expected = ir::evaluate(*function_, case_.inputs).back();
  const DType type = value.dtype() == DType::F32 ? case_.f32As : value.dtype();
  case_.tolerances.back().absolute = 4 * roundingOf(type) * magnitudeOf(expected);
}

ir::Value CaseBuilder::buffer(const TensorType &type, double scale) {
  case_.resident.insert(std::ssize(case_.inputs));
  return input(type, scale);
}

void CaseBuilder::update(ir::Value parameter, ir::Value value) {
  const int64_t index = std::get<ir::Parameter>(function_->node(parameter.id).op).index;
  case_.resident.erase(index);
  case_.updates[std::ssize(case_.tolerances)] = index;
  output(value);
}

} // namespace quadrel::test
