#include "lib/ir/gradients/Backward.hpp"

#include "lib/ir/Checks.hpp"

namespace quadrel::ir {
namespace {

/// The sum of two tensors that are padded with zeros, as one padded concat, if the pieces are
/// neighbours along an axis. The gradients of the slices that split a tensor are such pieces.
std::optional<Value> joinPadded(Value first, Value second) {
  const Node &firstNode = first.function->node(first.id);
  const Node &secondNode = first.function->node(second.id);
  const auto *a = std::get_if<Pad>(&firstNode.op);
  const auto *b = std::get_if<Pad>(&secondNode.op);
  if (a == nullptr || b == nullptr || a->value.bits != 0 || b->value.bits != 0)
    return std::nullopt;
  for (int64_t axis = 0; axis < first.rank(); ++axis)
    if (first.shape()[axis] - a->high[axis] == b->low[axis] &&
        withExtent(a->low, axis, b->low[axis]) == b->low &&
        withExtent(b->high, axis, a->high[axis]) == a->high)
      return pad(concat({{first.function, firstNode.operands[0]},
                         {first.function, secondNode.operands[0]}},
                        axis),
                 a->low, b->high, a->value);
  return std::nullopt;
}

} // namespace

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

void Cotangents::add(Value value, Value cotangent) {
  const std::optional<Value> earlier = find(value);
  std::optional<Value> joined = earlier ? joinPadded(cotangent, *earlier) : std::nullopt;
  if (earlier && !joined)
    joined = joinPadded(*earlier, cotangent);
  set(value, joined ? *joined : plus(cotangent, earlier));
}

std::vector<Value> Backward::operands() const {
  std::vector<Value> all;
  all.reserve(node_.operands.size());
  for (size_t i = 0; i < node_.operands.size(); ++i)
    all.push_back(in(i));
  return all;
}

bool Backward::isPointwiseSoFar(size_t index) const {
  const std::optional<Value> found = cotangents_.find(in(index));
  return found && std::holds_alternative<Map>(function().node(found->id).op);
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
