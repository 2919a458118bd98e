#include "lib/ir/gradients/Backward.hpp"

namespace quadrel::ir {

Cotangents::Cotangents(const std::vector<Value> &inputs) {
  for (const Value input : inputs)
    inputs_.insert(input.id);
}

Value Cotangents::ownerOf(Value value) const {
  while (!inputs_.contains(value.id) &&
         std::holds_alternative<Reshape>(value.function->node(value.id).op))
    value.id = value.function->node(value.id).operands[0];
  return value;
}

std::optional<Value> Cotangents::find(Value value) const {
  const auto found = sums_.find(ownerOf(value).id);
  return found != sums_.end() ? std::optional(reshape(found->second, value.shape())) : std::nullopt;
}

Value Cotangents::orZeros(Value value) const {
  const std::optional<Value> found = find(value);
  return found ? *found : zerosLike(value);
}

void Cotangents::set(Value value, Value cotangent) { sums_[ownerOf(value).id] = cotangent; }

void Cotangents::add(Value value, Value cotangent) { set(value, plus(cotangent, find(value))); }

std::vector<Value> Backward::operands() const {
  std::vector<Value> all;
  all.reserve(node_.operands.size());
  for (size_t i = 0; i < node_.operands.size(); ++i)
    all.push_back(in(i));
  return all;
}

void Backward::give(size_t index, Value cotangent) const {
  if (wants(index))
    cotangents_.add(in(index), broadcast(convert(cotangent, in(index).dtype()), in(index).shape()));
}

void Backward::giveAt(size_t index, Value indices, Value updates, int64_t axis) const {
  if (wants(index))
    cotangents_.set(in(index), scatter(cotangents_.orZeros(in(index)), indices,
                                       convert(updates, in(index).dtype()), axis, Combine::Sum));
}

} // namespace quadrel::ir
