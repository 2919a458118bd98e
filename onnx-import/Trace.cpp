#include "onnx-import/Trace.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <set>

namespace quadrel::importer {
namespace {

/// The largest constant that is computed on the host to find a shape.
constexpr int64_t maxEvaluated = int64_t{1} << 28;

bool isSmall(const TensorType &type) { return type.size() <= ir::Weight::smallSize; }

/// Sums, searches and float arithmetic take many inputs to one size. Binding such an input would
/// compile a variant for each of its values, so those are left to the device.
bool isShapeArithmetic(const ir::Function &function, const ir::Node &node) {
  using namespace ir;
  if (const auto *map = std::get_if<Map>(&node.op))
    return map->kind == Pointwise::Convert || !isFloat(function.type(node.operands.back()).dtype);
  return isAnyOf<Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather, Scatter>(node.op);
}

} // namespace

Value Trace::addParameter(TensorType type, std::string name, Level level,
                          std::function<Array()> read) {
  const Value parameter = function_.addParameter(std::move(type), std::move(name));
  if (level != Level::Data) {
    settled_[parameter.id] = level;
    readers_[parameter.id] = std::move(read);
  }
  return parameter;
}

Value Trace::adopt(Value value) {
  if (value.function == &function_)
    return value;
  const Value outside = outer_->adopt(value);
  const auto [entry, isNew] = adopted_.try_emplace(outside.id);
  if (!isNew)
    return entry->second;
  const Level level = outer_->level(outside);
  if (const auto *constant = std::get_if<ir::Constant>(&outside.function->node(outside.id).op))
    return entry->second = ir::constant(function_, constant->weight);
  if (level == Level::Small)
    return entry->second = ir::constant(function_, outer_->evaluate(outside));
  entry->second = addParameter(outside.type(), outside.function->node(outside.id).source, level,
                               [this, outside] { return outer_->evaluate(outside); });
  captures_[entry->second.id] = outside;
  return entry->second;
}

Level Trace::recordedLevel(ir::ValueId value) const {
  const auto settled = settled_.find(value);
  return settled != settled_.end() ? settled->second : levels_[value.node];
}

Level Trace::levelOf(const ir::Node &node) const {
  if (std::holds_alternative<ir::Parameter>(node.op))
    return Level::Data;
  if (const auto *constant = std::get_if<ir::Constant>(&node.op))
    return constant->weight->isSmall() ? Level::Small : Level::Constant;
  const bool cheap = std::ranges::all_of(node.results, isSmall) &&
                     !isAnyOf<ir::Call, ir::If, ir::While, ir::Pool>(node.op);
  Level level = cheap ? Level::Small : Level::Constant;
  for (const ir::ValueId operand : node.operands)
    level = std::max(level, recordedLevel(operand));
  if (level == Level::Bindable && !(cheap && isShapeArithmetic(function_, node)))
    return Level::Data;
  return level;
}

Level Trace::level(Value value) {
  while (std::ssize(levels_) <= value.id.node)
    levels_.push_back(levelOf(function_.nodes()[levels_.size()]));
  return recordedLevel(value.id);
}

Array Trace::evaluate(Value value) {
  std::set<std::int32_t> needed;
  for (std::vector<ir::ValueId> pending{value.id}; !pending.empty();) {
    const ir::ValueId next = pending.back();
    pending.pop_back();
    if (!known_.contains(next) && needed.insert(next.node).second)
      std::ranges::copy(function_.node(next).operands, std::back_inserter(pending));
  }

  std::map<ir::ValueId, Array> large;
  const auto get = [&](ir::ValueId id) { return known_.contains(id) ? known_[id] : large[id]; };
  for (const std::int32_t index : needed) {
    const ir::Node &node = function_.nodes()[index];
    if (node.results.front().size() > maxEvaluated)
      fail<Unsupported>("a shape depends on a constant of {}, which is too large to compute",
                        toString(node.results.front()));
    std::vector<Array> operands;
    std::ranges::transform(node.operands, std::back_inserter(operands), get);
    const std::vector<Array> results = std::holds_alternative<ir::Parameter>(node.op)
                                           ? std::vector{readers_.at({index, 0})()}
                                           : ir::evaluate(node, operands);
    for (std::int32_t i = 0; i < std::ssize(results); ++i)
      (isSmall(node.results[i]) ? known_ : large)[{index, i}] = results[i];
  }
  return get(value.id);
}

void Trace::settle(Value value, Array array) {
  settled_[value.id] = isSmall(value.type()) ? Level::Small : Level::Constant;
  known_[value.id] = std::move(array);
}

Value Trace::opaque(Value value) {
  const Value copy = function_.append(ir::Broadcast{}, {value}, {value.type()});
  settled_[copy.id] = std::max(level(value), Level::Constant);
  return copy;
}

Value Trace::fold(Value value) {
  // The compiler does better with a broadcast or an iota than with its elements.
  if (level(value) != Level::Small ||
      isAnyOf<ir::Constant, ir::Broadcast, ir::Iota>(function_.node(value.id).op))
    return value;
  return ir::constant(function_, evaluate(value));
}

} // namespace quadrel::importer
