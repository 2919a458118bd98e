#include "onnx-import/growth/ShapeArithmetic.hpp"

#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::importer {
namespace {

bool isFollowed(const TensorType &type) {
  return type.size() <= ir::Weight::smallSize &&
         (type.dtype == DType::I64 || type.dtype == DType::I32 || type.dtype == DType::Bool);
}

/// No sum or product of two such terms overflows.
bool isModest(Affine x) {
  const auto isWithin = [](int64_t value, int64_t bound) {
    return value >= -bound && value <= bound;
  };
  return isWithin(x.offset, INT32_MAX) && isWithin(x.slope, 1 << 20);
}

/// Exact if the divisor divides the slope. Otherwise it is constant between multiples of the
/// divisor.
std::optional<Affine> quotient(Affine a, Affine b, Guard &guard) {
  if (b.varies() || b.offset <= 0)
    return {};
  const int64_t divisor = b.offset;
  // Division truncates.
  const int64_t sign = guard.isAtMost(0, a) ? 1 : -1;
  a = a * sign;
  const int64_t now = a.at(guard.present) / divisor;
  if (const int64_t slope = a.slope / divisor; slope * divisor == a.slope)
    return Affine(now - (slope * guard.present), slope) * sign;
  guard.isAtMost(now * divisor, a);
  guard.isAtMost(a, (now * divisor) + divisor - 1);
  return now * sign;
}

std::optional<Affine> calculate(ir::Pointwise kind, Affine a, Affine b, Guard &guard) {
  using enum ir::Pointwise;
  if (!isModest(a) || !isModest(b))
    return {};
  switch (kind) {
  case Neg:
    return a * -1;
  case Abs:
    return guard.max(a, a * -1);
  case Relu:
    return guard.max(a, 0);
  case Add:
    return a + b;
  case Sub:
    return a - b;
  case Mul:
    if (a.varies() && b.varies())
      return {};
    return a.varies() ? a * b.offset : b * a.offset;
  case Div:
    return quotient(a, b, guard);
  case Rem:
    if (const std::optional<Affine> whole = quotient(a, b, guard))
      return a - (*whole * b.offset);
    return {};
  default:
    return {};
  }
}

/// For one operand, `a` and `b` are both that operand.
std::optional<Affine> apply(ir::Pointwise kind, DType type, Affine a, Affine b, Guard &guard) {
  using enum ir::Pointwise;
  const bool isBool = type == DType::Bool;
  switch (kind) {
  case Convert:
    return isBool ? Affine(!guard.isEqual(a, 0)) : a;
  case Min:
    return guard.min(a, b);
  case Max:
    return guard.max(a, b);
  case Eq:
    return guard.isEqual(a, b);
  case Ne:
    return !guard.isEqual(a, b);
  case Le:
    return guard.isAtMost(a, b);
  case Lt:
    return !guard.isAtMost(b, a);
  default:
    break;
  }
  if (!isBool)
    return calculate(kind, a, b, guard);
  if (kind == Not)
    return 1 - a.offset;
  if (kind == And)
    return a.offset & b.offset;
  return kind == Or ? a.offset | b.offset : a.offset ^ b.offset;
}

/// Unset if it might have wrapped in that type.
std::optional<ShapeArithmetic::Element> checked(Affine value, const Guard &guard, DType type) {
  if (value.varies() && !isModest(value))
    return {};
  for (const int64_t length : {guard.least, guard.most})
    if (type == DType::I32 && !std::in_range<std::int32_t>(value.at(length)))
      return {};
  return {{value, guard}};
}

} // namespace

ShapeArithmetic::ShapeArithmetic(Trace &trace, Value length, const Guard &lengths)
    : trace_(trace), lengths_(lengths), next_(length.id.node + 1) {
  contents_[length.id] = {Element{{0, 1}, lengths}};
}

const ShapeArithmetic::Contents *ShapeArithmetic::contentsOf(Value value) {
  if (value.function != &trace_.function())
    return nullptr;
  while (next_ <= value.id.node)
    follow(next_++);
  const auto found = contents_.find(value.id);
  return found != contents_.end() ? &found->second : nullptr;
}

void ShapeArithmetic::follow(std::int32_t index) {
  const ir::Function &function = trace_.function();
  const ir::Node &node = function.nodes()[index];
  if (node.results.size() != 1 || !isFollowed(node.results[0]) ||
      !std::ranges::all_of(node.operands, [&](auto x) { return isFollowed(function.type(x)); }) ||
      std::ranges::none_of(node.operands, [&](auto x) { return contents_.contains(x); }))
    return;
  if (isAnyOf<ir::Map>(node.op))
    contents_[{index}] = mapped(node);
  else if (isAnyOf<ir::Reduce>(node.op))
    contents_[{index}] = reduced(node);
  else if (isAnyOf<ir::Reshape, ir::Transpose, ir::Broadcast, ir::Slice, ir::Concat>(node.op) ||
           (isAnyOf<ir::Gather>(node.op) &&
            trace_.level({&trace_.function(), node.operands[1]}) == Level::Small))
    contents_[{index}] = moved(node);
}

ShapeArithmetic::Contents ShapeArithmetic::contentsOrConstant(ir::ValueId value) {
  if (const auto found = contents_.find(value); found != contents_.end())
    return found->second;
  const Value operand{&trace_.function(), value};
  if (trace_.level(operand) != Level::Small)
    return Contents(operand.type().size());
  Contents contents;
  for (const int64_t element : elementsOf<int64_t>(trace_.evaluate(operand)))
    contents.emplace_back(Element{element, lengths_});
  return contents;
}

/// Numbers the operands' elements, and lets the node move the numbers.
ShapeArithmetic::Contents ShapeArithmetic::moved(const ir::Node &node) {
  // A Gather gives 0 for an index that is out of range.
  Contents all{Element{0, lengths_}};
  std::vector<Array> numbers;
  for (const ir::ValueId operand : node.operands) {
    const int64_t first = std::ssize(all);
    std::ranges::copy(contentsOrConstant(operand), std::back_inserter(all));
    numbers.push_back(arrayOf({DType::I64, trace_.function().type(operand).shape},
                              ir::axisRange(first, std::ssize(all))));
  }
  if (std::holds_alternative<ir::Gather>(node.op))
    numbers[1] = trace_.evaluate({&trace_.function(), node.operands[1]});
  const ir::Node twin{node.op, {}, {{DType::I64, node.results[0].shape}}};
  Contents contents;
  for (const int64_t number : elementsOf<int64_t>(ir::evaluate(twin, numbers).front()))
    contents.push_back(all[number]);
  return contents;
}

ShapeArithmetic::Contents ShapeArithmetic::mapped(const ir::Node &node) {
  const ir::Pointwise kind = std::get<ir::Map>(node.op).kind;
  const DType type = node.results[0].dtype;
  std::vector<Contents> operands;
  operands.reserve(node.operands.size());
  for (const ir::ValueId operand : node.operands)
    operands.push_back(contentsOrConstant(operand));
  Contents contents(operands[0].size());
  for (size_t i = 0; i < contents.size(); ++i) {
    const std::optional<Element> &a = operands[0][i];
    if (!a)
      continue;
    const bool selects = kind == ir::Pointwise::Select;
    const std::optional<Element> &b = (selects && a->value == 1 ? operands[1] : operands.back())[i];
    if (!b)
      continue;
    Guard guard = a->guard;
    guard.narrow(b->guard);
    if (const auto value = selects ? b->value : apply(kind, type, a->value, b->value, guard))
      contents[i] = checked(*value, guard, type);
  }
  return contents;
}

/// Only a reduction to one element is followed.
ShapeArithmetic::Contents ShapeArithmetic::reduced(const ir::Node &node) {
  using enum ir::Pointwise;
  const ir::Combine combine = std::get<ir::Reduce>(node.op).combine;
  const ir::Pointwise kind = combine == ir::Combine::Sum       ? Add
                             : combine == ir::Combine::Product ? Mul
                             : combine == ir::Combine::Min     ? Min
                                                               : Max;
  const auto &[type, shape] = node.results[0];
  const Contents terms = contentsOrConstant(node.operands[0]);
  if (elementCount(shape) != 1 || terms.empty() || std::ranges::any_of(terms, std::logical_not()))
    return Contents(elementCount(shape));
  std::optional<Element> total = terms.front();
  for (size_t i = 1; i < terms.size() && total; ++i) {
    Guard guard = total->guard;
    guard.narrow(terms[i]->guard);
    const std::optional<Affine> value = apply(kind, type, total->value, terms[i]->value, guard);
    total = value ? checked(*value, guard, type) : std::nullopt;
  }
  return {total};
}

} // namespace quadrel::importer
