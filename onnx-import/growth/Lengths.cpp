#include "onnx-import/growth/Lengths.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/Builder.hpp"
#include "onnx-import/Limits.hpp"

namespace quadrel::importer {

Lengths::Lengths(Builder &builder, const Bindings &bindings) : builder_(builder) {
  if (!bindings.growth)
    return;
  capacity_ = bindings.growth->capacity;
  if (bindings.length < 1 || *capacity_ < 1 || *capacity_ > INT32_MAX)
    fail("expected a positive length and a capacity from 1 to {}, found {} and {}", INT32_MAX,
         bindings.length, *capacity_);
  if (bindings.length > *capacity_)
    throw frontend::NeedsCapacity{bindings.length};
  guard_ = {.present = bindings.length, .least = 1, .most = *capacity_};
}

void Lengths::refuse(std::string_view why) const {
  throw frontend::NeedsExactSizes{fmt::format("{}: {}", builder_.node(), why)};
}

int64_t Lengths::extentOf(Affine size) {
  if (!size.varies())
    return size.offset;
  if (size.slope < 0)
    refuse("a size shrinks as the length grows");
  if (!guard_.isAtMost(1, size))
    refuse("a size that varies with the length is not positive");
  // Positions on an open axis are counted in i32.
  if (size.slope > INT32_MAX / *capacity_)
    refuse("an axis would be too long at the capacity");
  const int64_t extent = size.slope * *capacity_;
  if (!guard_.isAtMost(size, extent))
    throw frontend::NeedsCapacity{ceilDiv(size.at(guard_.present), size.slope)};
  return extent;
}

Value Lengths::valueOf(Affine size) {
  const auto integer = [&](int64_t value) {
    return ir::constant(builder_.function(), Scalar::ofInteger(DType::I64, value));
  };
  if (!size.varies())
    return integer(size.offset);
  if (!length_) {
    length_ = builder_.addLength();
    arithmetic_.emplace(builder_.trace(), *length_, guard_);
  }
  const Value multiple = size.slope == 1 ? *length_ : *length_ * integer(size.slope);
  return size.offset == 0 ? multiple : multiple + integer(size.offset);
}

bool Lengths::reaches(Value value) {
  return arithmetic_ && arithmetic_->contentsOf(value) != nullptr;
}

std::vector<Affine> Lengths::sizesIn(Value value) {
  if (!reaches(value)) {
    if (!isInteger(value.dtype()) || value.type().size() > limits::tensors)
      fail("expected a short list of integers, found {}", toString(value.type()));
    const Axes sizes = elementsOf<int64_t>(builder_.known(value));
    return {sizes.begin(), sizes.end()};
  }
  std::vector<Affine> sizes;
  for (const auto &element : *arithmetic_->contentsOf(value)) {
    if (!element)
      refuse("a size depends on data, or is not affine in the length");
    guard_.narrow(element->guard);
    sizes.push_back(element->value);
  }
  return sizes;
}

Array Lengths::known(Value value) {
  if (!reaches(value))
    refuse("a size depends on data, or is not affine in the length");
  Axes elements;
  for (const Affine size : sizesIn(value)) {
    if (size.varies())
      refuse("it needs a constant, and gets one that depends on the length");
    elements.push_back(size.offset);
  }
  return arrayOf(value.type(), elements);
}

std::optional<std::vector<Affine>> Lengths::unguarded(Value value) {
  const auto holds = [&](const std::optional<ShapeArithmetic::Element> &element) {
    return element && element->guard.least <= guard_.least && element->guard.most >= guard_.most;
  };
  if (!reaches(value) || !std::ranges::all_of(*arithmetic_->contentsOf(value), holds))
    return {};
  return sizesIn(value);
}

Value Lengths::fold(Value value) {
  const std::optional<std::vector<Affine>> elements = unguarded(value);
  if (!elements || std::ranges::any_of(*elements, &Affine::varies))
    return value;
  return ir::constant(*value.function, known(value));
}

bool Lengths::arePositionsBelow(Value indices, Affine rows) {
  const std::optional<std::vector<Affine>> positions = unguarded(indices);
  const auto isNeverNegative = [&](Affine x) { return x.slope >= 0 && x.at(guard_.least) >= 0; };
  if (!positions || !std::ranges::all_of(*positions, isNeverNegative))
    return false;
  for (const Affine position : *positions)
    if (guard_.isAtMost(rows, position))
      fail("the index {} is out of range for an axis of size {}", position.at(guard_.present),
           rows.at(guard_.present));
  return true;
}

} // namespace quadrel::importer
