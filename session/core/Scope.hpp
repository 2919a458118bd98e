// What stands behind the public builder. The primitives' bodies are closed, and a user's callbacks
// are not. So each callback gets a scope with a function of its own, and a value from around it
// becomes one more parameter of that function when it is first used.
#pragma once

#include "lib/ir/Module.hpp"
#include "quadrel/core/Builder.hpp"

#include <functional>

namespace quadrel::core::detail {

struct Scope {
  ir::Function function;
  /// Null for the outermost.
  std::shared_ptr<Scope> outer;
  int64_t depth = 0;
  /// From a value of the outer scope to the parameter that stands for it here.
  std::map<ir::ValueId, ir::Value> captures;
};

struct BuilderState {
  std::string name;
  std::shared_ptr<Scope> root = std::make_shared<Scope>();
  /// Where new ops go.
  std::shared_ptr<Scope> current = root;
  std::set<std::string> parameterNames;
  std::set<int64_t> resident;
  std::vector<ir::Function::Output> outputs;
  /// By parameter.
  std::map<int64_t, ir::ValueId> updates;
  /// As frontend::Segment has them: the messages, and the value that says which applies.
  std::vector<std::string> faults;
  std::optional<ir::Value> fault;
};

struct ValueState {
  std::shared_ptr<BuilderState> builder;
  std::shared_ptr<Scope> scope;
  ir::Value value;

  static const ValueState &of(const Value &value) { return *value.state_; }
  static Value wrap(ValueState state) {
    return Value(std::make_shared<ValueState>(std::move(state)));
  }
};

/// Moves values between the public interface and the function that new ops go to.
class Site {
public:
  explicit Site(std::shared_ptr<BuilderState> builder) : builder_(std::move(builder)) {}
  explicit Site(const Value &any) : Site(ValueState::of(any).builder) {}
  /// Throws an InputError that names the op if there are no values.
  Site(std::string_view op, const Values &values);

  ir::Function &function() const { return builder_->current->function; }

  /// Throws an InputError for a value of another builder, or of a body that has ended.
  ir::Value operator[](const Value &value) const;
  std::optional<ir::Value> operator[](const std::optional<Value> &value) const;
  std::vector<ir::Value> operator[](const Values &values) const;

  Value wrap(ir::Value value) const;
  Values wrap(const std::vector<ir::Value> &values) const;

  /// Calls `build` with new ops going to a new scope, and gives that scope.
  std::shared_ptr<Scope> nest(const std::function<void()> &build) const;

private:
  std::shared_ptr<BuilderState> builder_;
};

Scalar scalarOf(DType type, Number number);

} // namespace quadrel::core::detail
