#include "lib/frontend/ModelState.hpp"
#include "lib/frontend/ModuleModel.hpp"
#include "lib/ir/Checks.hpp"
#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "session/core/Scope.hpp"

#include <algorithm>

namespace quadrel::core {
namespace {

using detail::Site;
using detail::ValueState;

void requireOutermost(const detail::BuilderState &state, std::string_view what) {
  if (state.current != state.root)
    fail("{}: it cannot be called inside a loop or a branch", what);
}

} // namespace

DType Value::dtype() const { return state_->value.dtype(); }
const Shape &Value::shape() const { return state_->value.shape(); }

struct detail::WeightState {
  std::shared_ptr<const ir::Weight> weight;
};

Weight::Weight(const std::string &name, DType type, const Shape &shape,
               std::function<Array()> load) {
  ir::checkType(name, type, ir::TypeClass::Computable);
  const TensorType declared{type, shape};
  const auto checked = [name, declared, load = std::move(load)] {
    Array array = load();
    if (const TensorType found{array.type(), array.shape()}; found != declared)
      fail("the weight '{}' is {}, but it loads as {}", name, toString(declared), toString(found));
    return array;
  };
  state_ =
      std::make_shared<detail::WeightState>(std::make_shared<ir::Weight>(declared, name, checked));
}

Builder::Builder(std::string name) : state_(std::make_shared<detail::BuilderState>()) {
  state_->name = std::move(name);
}

Value Builder::input(const std::string &name, DType type, const Shape &shape) const {
  ir::checkType(name, type, ir::TypeClass::Computable);
  ir::checkShape(name, shape);
  if (!state_->parameterNames.insert(name).second)
    fail("there is a parameter named '{}' already", name);
  return ValueState::wrap(
      {state_, state_->root, state_->root->function.addParameter({type, shape}, name)});
}

Value Builder::resident(const std::string &name, DType type, const Shape &shape) const {
  if (std::ranges::count(shape, 0) > 0)
    fail("the resident parameter '{}' cannot be empty, as {} is", name, toString(shape));
  Value value = input(name, type, shape);
  state_->resident.insert(std::ssize(state_->root->function.parameters()) - 1);
  return value;
}

Value Builder::constant(const Array &array) const {
  ir::checkType("constant", array.type(), ir::TypeClass::Computable);
  const Site site(state_);
  return site.wrap(ir::constant(site.function(), array.clone()));
}

Value Builder::constant(const Weight &weight) const {
  const Site site(state_);
  return site.wrap(ir::constant(site.function(), weight.state_->weight));
}

Value Builder::full(DType type, const Shape &shape, Number value) const {
  ir::checkShape("full", shape);
  const Site site(state_);
  return site.wrap(ir::full(site.function(), detail::scalarOf(type, value), shape));
}

Value Builder::iota(DType type, const Shape &shape, int64_t axis) const {
  const Site site(state_);
  return site.wrap(ir::iota(site.function(), type, shape, axis));
}

void Builder::setSource(const std::string &name) const {
  state_->current->function.setSource(name);
}

void Builder::output(const std::string &name, const Value &value) const {
  requireOutermost(*state_, "output");
  state_->outputs.push_back({name, Site(state_)[value].id});
}

void Builder::update(const Value &parameter, const Value &next) const {
  requireOutermost(*state_, "update");
  const Site site(state_);
  const ir::Node &node = site.function().node(site[parameter].id);
  const auto *target = std::get_if<ir::Parameter>(&node.op);
  if (target == nullptr || !state_->resident.contains(target->index))
    fail("update: expected a value that resident() gave");
  if (site[next].type() != node.results[0])
    fail("update: '{}' is {}, but its next value is {}", node.source, toString(node.results[0]),
         toString(site[next].type()));
  if (!state_->updates.try_emplace(target->index, site[next].id).second)
    fail("update: '{}' has an update already", node.source);
}

void Builder::require(const Value &condition, const std::string &message) const {
  requireOutermost(*state_, "require");
  ir::checkType("require", condition.dtype(), ir::TypeClass::Bool);
  const Site site(state_);
  const ir::Value failed = ir::anyOf(~site[condition]);
  state_->faults.push_back(message);
  const ir::Value earlier = state_->fault.value_or(ir::filled(site.function(), DType::I32, {}, 0));
  state_->fault = ir::where(failed & ir::equal(earlier, 0),
                            static_cast<double>(state_->faults.size()), earlier);
}

Model Builder::build() const {
  requireOutermost(*state_, "build");
  const ir::Function &whole = state_->root->function;
  ir::Module module{.resident = state_->resident};
  std::vector<ir::Function::Output> outputs = state_->outputs;
  for (const auto &[parameter, next] : state_->updates) {
    module.resident.erase(parameter);
    module.updates[std::ssize(outputs)] = parameter;
    outputs.push_back({whole.node(whole.parameters()[parameter]).source, next});
  }
  if (state_->fault)
    outputs.push_back({"fault", state_->fault->id});
  module.function = ir::extract(whole, whole.parameters(), outputs);
  return quadrel::detail::ModelState::wrap(
      frontend::modelOf({state_->name, std::move(module), state_->faults}), {});
}

} // namespace quadrel::core
