// What the gradient rule of one primitive sees and does.
#pragma once

#include "lib/ir/Math.hpp"

#include <map>
#include <set>

namespace quadrel::ir {

/// The cotangents that have been found so far. A reshape shares its operand's, so that a gather
/// through one still adds only to the elements that it read.
class Cotangents {
public:
  explicit Cotangents(const std::vector<Value> &inputs);

  std::optional<Value> find(Value value) const;
  Value orZeros(Value value) const;
  void set(Value value, Value cotangent);
  void add(Value value, Value cotangent);
  /// Whether the value's cotangent is its own, and not that of a value which it reshapes.
  bool isOwner(Value value) const { return ownerOf(value).id == value.id; }

private:
  Value ownerOf(Value value) const;

  std::set<ValueId> inputs_;
  std::map<ValueId, Value> sums_;
};

class Backward {
public:
  /// `active` holds the float values that depend on an input and are not empty.
  Backward(Value result, const std::set<ValueId> &active, Cotangents &cotangents)
      : result_(result), node_(result.function->node(result.id)), active_(active),
        cotangents_(cotangents) {}

  Function &function() const { return *result_.function; }
  const Node &node() const { return node_; }
  Value in(size_t index) const { return {result_.function, node_.operands[index]}; }
  std::vector<Value> operands() const;
  Value out(size_t index = 0) const {
    return {result_.function, {result_.id.node, static_cast<std::int32_t>(index)}};
  }
  Value cotangent(size_t index = 0) const { return cotangents_.orZeros(out(index)); }

  bool wants(size_t index) const { return active_.contains(node_.operands[index]); }
  /// Whether the operand's cotangent so far is the result of pointwise work.
  bool isPointwiseSoFar(size_t index) const;
  /// Adds to an operand's cotangent, if that is wanted. `cotangent` may have a wider float type.
  void give(size_t index, Value cotangent) const;
  /// Adds `updates` at `indices` to an operand's cotangent, at the cost of those alone.
  void giveAt(size_t index, Value indices, Value updates, int64_t axis) const;

private:
  Value result_;
  const Node &node_;
  const std::set<ValueId> &active_;
  Cotangents &cotangents_;
};

inline Value zerosLike(Value x) { return filled(*x.function, x.dtype(), x.shape(), 0); }

/// A new node with the same elements, so that two operands which are one value can be told apart.
inline Value alias(Value x) { return x.function->append(Reshape{}, {x}, {x.type()}); }

/// Element i + distance along an axis, or `beyond` where there is none.
inline Value ahead(Value x, int64_t axis, int64_t distance, double beyond) {
  return padAxis(x, axis, -distance, distance, beyond);
}

/// Whether `x` is the minimum or the maximum `y` that it was combined into. A NaN wins those.
inline Value attains(Value x, Value y) { return equal(x, y) | isNan(x); }

// The rules. The primitives that have none give no float that depends on an operand.

void differentiate(const Map &op, const Backward &node);

void differentiate(const Reshape &op, const Backward &node);
void differentiate(const Transpose &op, const Backward &node);
void differentiate(const Broadcast &op, const Backward &node);
void differentiate(const Slice &op, const Backward &node);
void differentiate(const Pad &op, const Backward &node);
void differentiate(const Concat &op, const Backward &node);
void differentiate(const Gather &op, const Backward &node);
void differentiate(const Scatter &op, const Backward &node);

void differentiate(const Reduce &op, const Backward &node);
void differentiate(const Scan &op, const Backward &node);

void differentiate(const Contract &op, const Backward &node);
void differentiate(const PackedContract &op, const Backward &node);
void differentiate(const GatherContract &op, const Backward &node);
void differentiate(const Convolve &op, const Backward &node);
void differentiate(const Pool &op, const Backward &node);

void differentiate(const Softmax &op, const Backward &node);
void differentiate(const Norm &op, const Backward &node);
void differentiate(const Attention &op, const Backward &node);

/// By way of the node's decomposition.
void differentiateComposite(const Backward &node);
template <typename Forward>
void differentiate(const GradientOf<Forward> & /*op*/, const Backward &node) {
  differentiateComposite(node);
}

void differentiate(const Call &op, const Backward &node);
void differentiate(const If &op, const Backward &node);
void differentiate(const While &op, const Backward &node);

} // namespace quadrel::ir
