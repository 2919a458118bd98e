#pragma once

#include "lib/ir/Primitives.hpp"

#include <deque>

namespace quadrel::ir {

/// Names one result of one node.
struct ValueId {
  std::int32_t node = -1;
  std::int32_t result = 0;

  auto operator<=>(const ValueId &) const = default;
};

struct Node {
  Op op;
  std::vector<ValueId> operands;
  /// One, except for Call, If and While.
  std::vector<TensorType> results;
  /// The model's node that this came from; for a Parameter, its name.
  std::string source;
};

/// A cheap handle on a value. It is valid while its Function lives.
struct Value {
  Function *function = nullptr;
  ValueId id;

  const TensorType &type() const;
  DType dtype() const { return type().dtype; }
  const Shape &shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }
};

/// The dataflow layer: pure tensor values of static shapes, each defined before it is used.
/// Build one with the functions of Ops.hpp.
class Function {
public:
  struct Output {
    std::string name;
    ValueId value;
  };

  Function() = default;
  // Values point at their function, so it stays where it is.
  Function(const Function &) = delete;
  Function &operator=(const Function &) = delete;

  Value addParameter(TensorType type, std::string name = {});
  void addOutput(Value value, std::string name = {});
  /// Appends a node without checking it, and returns its first result.
  Value append(Op op, const std::vector<Value> &operands, std::vector<TensorType> results);
  /// Sets the source of the nodes appended from now on.
  void setSource(std::string source) { source_ = std::move(source); }
  const std::string &source() const { return source_; }

  const std::deque<Node> &nodes() const { return nodes_; }
  const Node &node(ValueId value) const { return nodes_[value.node]; }
  const TensorType &type(ValueId value) const { return node(value).results[value.result]; }
  const std::vector<ValueId> &parameters() const { return parameters_; }
  const std::vector<Output> &outputs() const { return outputs_; }

private:
  std::deque<Node> nodes_;
  std::vector<ValueId> parameters_;
  std::vector<Output> outputs_;
  std::string source_;
};

inline const TensorType &Value::type() const { return function->type(id); }

} // namespace quadrel::ir
