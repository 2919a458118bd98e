#pragma once

#include "stablehlo-import/Importer.hpp"

namespace quadrel::stablehlo {

/// An operation as its rule sees it. Each accessor throws an InputError for what is missing or of
/// another kind, and the importer checks what the rule gives against the declared results.
class Site {
public:
  /// `next` is the operation that follows it in its region.
  Site(Importer &importer, const Operation &op, const Operation &next, Values inputs);

  ir::Function &function() const { return importer.function(); }

  /// The operands' tensors, in a row.
  const Values &inputs() const { return inputs_; }
  Values inputs(size_t first, size_t count) const;
  ir::Value in(size_t index) const;
  const Type &declaredOperand(size_t index) const;
  /// The declared element type of an operand that is a tensor.
  DType declaredType(size_t operand) const;

  /// The results' tensors as they are declared. One at least is not empty.
  const std::vector<TensorType> &types() const { return types_; }
  /// The type in which a result is held.
  DType dtype(size_t result = 0) const;
  const Shape &shape(size_t result = 0) const;

  const Region &region(size_t index) const;
  Body body(size_t index) const { return importer.lowerBody(region(index)); }

  const Attribute &attribute(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  std::string_view text(std::string_view name) const;
  /// A tensor's elements, none of which is absurdly large. A missing attribute has none.
  Axes integers(std::string_view name) const;
  /// Exactly `count`. With none given, each is `fallback`.
  Axes integers(std::string_view name, int64_t count, std::optional<int64_t> fallback = {}) const;
  /// In [0, rank). A list has none twice.
  int64_t axis(std::string_view name, int64_t rank) const;
  Axes axes(std::string_view name, int64_t rank) const;

  Importer &importer;
  const Operation &op;
  const Operation &next;

private:
  Values inputs_;
  std::vector<TensorType> types_;
};

/// The elements of a tensor of integers, as Site::integers gives them.
Axes integersOf(const Attribute &attribute, std::string_view name);

} // namespace quadrel::stablehlo
