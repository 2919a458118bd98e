#include "onnx-import/rules/ml/Tables.hpp"

#include <cmath>

namespace quadrel::importer {
namespace {

DType integerOfSize(DType type) { return sizeOf(type) == 8 ? DType::I64 : DType::I32; }

} // namespace

Value samplesOf(Value x) {
  if (x.rank() != 1 && x.rank() != 2)
    fail("expected the features of one sample or of a batch, found {}", toString(x.type()));
  return x.rank() == 1 ? unsqueeze(x, 0) : x;
}

Array tensorAttribute(Operation &op, std::string_view name) {
  return op.builder().known(op.literal(name).value);
}

void expectCount(std::string_view name, size_t found, size_t expected) {
  if (found != expected)
    fail("expected {} values in '{}', found {}", expected, name, found);
}

Value realAttribute(Operation &op, std::string_view name, DType type, const Shape &shape) {
  checkShape(shape);
  const std::vector<double> values = op.reals(name);
  expectCount(name, values.size(), elementCount(shape));
  return ir::reshape(realVector(op.function(), type, values), shape);
}

Value orderedKeys(Value x) {
  const DType type = integerOfSize(x.dtype());
  const Value highest = ir::constant(*x.function, Scalar::highest(type));
  const Value lastNumber =
      ir::constant(*x.function, Scalar::ofInteger(type, orderedKey(infinity, x.dtype())));
  const Value bits = ir::bitcast(x, type);
  const Value magnitude = bits & highest;
  return where(less(lastNumber, magnitude), highest, where(less(bits, 0), -magnitude, magnitude));
}

int64_t orderedKey(double value, DType type) {
  if (std::isnan(value))
    return Scalar::highest(integerOfSize(type)).integer();
  const auto magnitude = static_cast<int64_t>(Scalar::ofReal(type, std::abs(value)).bits);
  return value < 0 ? -magnitude : magnitude;
}

Value gatherExactly(Value table, Value indices, int64_t axis) {
  if (table.dtype() != DType::F32)
    return ir::gather(table, indices, axis);
  return ir::bitcast(ir::gather(ir::bitcast(table, DType::I32), indices, axis), DType::F32);
}

void refuseStrings(Operation &op, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    if (!op.texts(name).empty())
      fail<Unsupported>("'{}' holds strings, which are not supported. {}", name, stringsAdvice);
}

} // namespace quadrel::importer
