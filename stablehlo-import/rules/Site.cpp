#include "stablehlo-import/rules/Site.hpp"

#include "lib/ir/Checks.hpp"

namespace quadrel::stablehlo {
namespace {

template <typename Kind>
const Kind &expect(const Attribute &attribute, std::string_view name, std::string_view kind) {
  const auto *value = std::get_if<Kind>(&attribute.value);
  if (value == nullptr)
    fail("expected {} as its attribute '{}'", kind, name);
  return *value;
}

/// Sums of a few such numbers do not overflow.
int64_t sane(int64_t number, std::string_view name) {
  if (number > ir::maxElements || number < -ir::maxElements)
    fail("its attribute '{}' cannot hold {}", name, number);
  return number;
}

} // namespace

Axes integersOf(const Attribute &attribute, std::string_view name) {
  constexpr int64_t mostIntegers = 256;
  const auto &tensor = expect<Attribute::Tensor>(attribute, name, "a tensor");
  const Array array = elementsOf(tensor);
  const int64_t count = tensor.type->tensors[0].size();
  if (isFloat(array.type()) || count > mostIntegers)
    fail("expected a few integers as its attribute '{}'", name);
  Axes integers(count);
  for (int64_t i = 0; i < count; ++i)
    integers[i] = sane(Scalar::at(array, array.size() == 1 ? 0 : i).integer(), name);
  return integers;
}

Site::Site(Importer &importer, const Operation &op, const Operation &next, Values inputs)
    : importer(importer), op(op), next(next), inputs_(std::move(inputs)) {
  for (const ValueNumber result : op.results) {
    const std::vector<TensorType> &tensors = importer.program().valueTypes[result]->tensors;
    types_.insert(types_.end(), tensors.begin(), tensors.end());
    if (std::ssize(types_) > importer.program().bytes.byteSize())
      fail("it has more results than the file could define");
  }
}

Values Site::inputs(size_t first, size_t count) const {
  if (first + count > inputs_.size())
    fail("expected at least {} operands, found {}", first + count, inputs_.size());
  return {inputs_.begin() + first, inputs_.begin() + first + count};
}

ir::Value Site::in(size_t index) const { return inputs(index, 1).front(); }

const Type &Site::declaredOperand(size_t index) const {
  if (index >= op.operands.size())
    fail("expected at least {} operands, found {}", index + 1, op.operands.size());
  return *importer.program().valueTypes[op.operands[index]];
}

DType Site::declaredType(size_t operand) const {
  if (declaredOperand(operand).tensors.size() != 1)
    fail("expected a tensor as operand {}", operand);
  return declaredOperand(operand).tensors[0].dtype;
}

DType Site::dtype(size_t result) const {
  shape(result);
  return heldType(types_[result].dtype);
}

const Shape &Site::shape(size_t result) const {
  if (result >= types_.size())
    fail("expected at least {} results, found {}", result + 1, types_.size());
  return types_[result].shape;
}

const Region &Site::region(size_t index) const {
  if (index >= op.regions.size())
    fail("expected at least {} regions, found {}", index + 1, op.regions.size());
  return op.regions[index];
}

const Attribute &Site::attribute(std::string_view name) const {
  const Attribute *found = op.find(name);
  if (found == nullptr)
    fail("it lacks the attribute '{}'", name);
  return *found;
}

int64_t Site::integer(std::string_view name) const {
  return sane(expect<int64_t>(attribute(name), name, "an integer"), name);
}

double Site::real(std::string_view name) const {
  return expect<double>(attribute(name), name, "a float");
}

std::string_view Site::text(std::string_view name) const {
  return expect<std::string_view>(attribute(name), name, "a string");
}

Axes Site::integers(std::string_view name) const {
  const Attribute *found = op.find(name);
  return found != nullptr ? integersOf(*found, name) : Axes();
}

Axes Site::integers(std::string_view name, int64_t count, std::optional<int64_t> fallback) const {
  Axes list = integers(name);
  if (list.empty() && fallback)
    list.assign(count, *fallback);
  if (std::ssize(list) != count)
    fail("expected {} numbers as its attribute '{}', found {}", count, name, list.size());
  return list;
}

int64_t Site::axis(std::string_view name, int64_t rank) const {
  return ir::checkAxis(name, integer(name), rank);
}

Axes Site::axes(std::string_view name, int64_t rank) const {
  return inContext([&] { return name; }, [&] { return ir::normaliseAxes(integers(name), rank); });
}

} // namespace quadrel::stablehlo
