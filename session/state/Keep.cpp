#include "session/state/Keep.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::session {
namespace {

using frontend::Segment;
using ir::Value;
using ir::ValueId;

/// Whether these values, and all that is made of them by views and scales, are read by products
/// and by nothing else.
bool feedOnlyProducts(const ir::Function &function, std::set<ValueId> values) {
  bool feedsOne = false;
  for (std::int32_t i = 0; i < std::ssize(function.nodes()); ++i) {
    const ir::Node &node = function.nodes()[i];
    if (std::ranges::none_of(node.operands, [&](ValueId id) { return values.contains(id); }))
      continue;
    const auto *map = std::get_if<ir::Map>(&node.op);
    if (isAnyOf<ir::Contract, ir::Attention>(node.op))
      feedsOne = true;
    else if (isAnyOf<ir::Reshape, ir::Transpose, ir::Broadcast, ir::Slice, ir::Concat, ir::Scatter>(
                 node.op) ||
             (map != nullptr &&
              (map->kind == ir::Pointwise::Mul || map->kind == ir::Pointwise::Select)))
      values.insert({i});
    else
      return false;
  }
  return feedsOne;
}

/// Whether a value is a scatter, or a loop that may hold one, and so may be written in part.
bool isPartialUpdate(const ir::Function &function, ValueId value) {
  while (isAnyOf<ir::Reshape>(function.node(value).op))
    value = function.node(value).operands[0];
  return isAnyOf<ir::Scatter, ir::While>(function.node(value).op);
}

/// One state's parameter and output in the function that the front end made.
struct StatePorts {
  std::optional<int64_t> parameter;
  std::optional<int64_t> output;
};

std::vector<StatePorts> portsOf(const Segment &segment, const StatePlan &plan) {
  const ir::Function &function = segment.function();
  std::map<size_t, int64_t> parameters;
  for (int64_t i = 0; i < std::ssize(segment.parameters); ++i)
    if (const Segment::Source &source = segment.parameters[i];
        source.kind == Segment::Source::Kind::Input && segment.key.buffered.contains(source.index))
      parameters[source.index] = i;
  Axes firstOutputs{0};
  for (const Segment::Output &output : segment.outputs)
    firstOutputs.push_back(firstOutputs.back() + std::ssize(output.types));

  std::vector<StatePorts> all;
  for (const StateLink &link : plan.links) {
    StatePorts &ports = all.emplace_back();
    if (parameters.contains(link.input))
      ports.parameter = parameters[link.input];
    if (link.output && !segment.decision &&
        segment.outputs[*link.output].kind == Data::Kind::Tensor &&
        function.type(function.outputs()[firstOutputs[*link.output]].value).size() > 0)
      ports.output = firstOutputs[*link.output];
  }
  return all;
}

/// Copies a segment's function, with the state's parameters and outputs in their buffers' types.
class StateRewriter {
public:
  StateRewriter(Segment &segment, const StatePlan &plan, const SessionOptions &options)
      : segment_(segment), plan_(plan), old_(segment.function()), ports_(portsOf(segment, plan)),
        copies_(old_.nodes().size()), half_(halfFor(options)) {}

  KeptState run() {
    ir::Module module{.function = function_, .training = segment_.module.training};
    KeptState kept{std::vector<KeptState::Link>(ports_.size())};
    copyParameters();
    copyNodes();
    std::vector<Value> outputs;
    for (const ir::Function::Output &output : old_.outputs())
      outputs.push_back(copyOf(output.value));

    for (size_t i = 0; i < ports_.size(); ++i) {
      KeptState::Link &link = kept.links[i];
      link.before = ports_[i].parameter;
      if (const std::optional<int64_t> output = ports_[i].output) {
        kept.declared[*output] = outputs[*output].type();
        outputs[*output] = update(i, outputs, link);
        module.updates[*output] = *link.after;
      }
      if (link.before && link.before != link.after)
        module.resident.insert(*link.before);
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      function_->addOutput(outputs[i], old_.outputs()[i].name);
    segment_.module = std::move(module);
    return kept;
  }

private:
  /// The type in which the state that grows is stored, if that is lower than f32.
  std::optional<DType> halfFor(const SessionOptions &options) const {
    if (!options.keepF32.empty() ||
        (options.precision != Precision::F16 && options.precision != Precision::BF16))
      return std::nullopt;
    std::set<ValueId> values;
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (plan_.links[i].timeAxis && ports_[i].parameter)
        values.insert(old_.parameters()[*ports_[i].parameter]);
      if (plan_.links[i].timeAxis && ports_[i].output)
        values.insert(old_.outputs()[*ports_[i].output].value);
    }
    if (!feedOnlyProducts(old_, std::move(values)))
      return std::nullopt;
    return options.precision == Precision::F16 ? DType::F16 : DType::BF16;
  }

  DType storedType(size_t link, DType type) const {
    return type == DType::F32 && plan_.links[link].timeAxis ? half_.value_or(type) : type;
  }

  Value copyOf(ValueId id) const { return {function_.get(), {copies_[id.node], id.result}}; }

  /// Makes `stored`, widened, the copy of a node.
  void setStored(std::int32_t node, Value stored) {
    stored_[node] = stored;
    copies_[node] = ir::convert(stored, DType::F32).id.node;
  }

  void copyParameters() {
    std::map<int64_t, size_t> links;
    for (size_t i = 0; i < ports_.size(); ++i)
      if (ports_[i].parameter)
        links[*ports_[i].parameter] = i;
    for (int64_t i = 0; i < std::ssize(old_.parameters()); ++i) {
      const ValueId id = old_.parameters()[i];
      TensorType type = old_.type(id);
      if (links.contains(i))
        type.dtype = storedType(links[i], type.dtype);
      const Value parameter = function_->addParameter(type, old_.node(id).source);
      copies_[id.node] = parameter.id.node;
      if (type != old_.type(id))
        setStored(id.node, parameter);
    }
  }

  /// An append to a state is done in the stored type, so that it stays a scatter into the buffer.
  void copyNodes() {
    for (std::int32_t i = 0; i < std::ssize(old_.nodes()); ++i) {
      const ir::Node &node = old_.nodes()[i];
      if (isAnyOf<ir::Parameter>(node.op))
        continue;
      std::vector<Value> operands;
      operands.reserve(node.operands.size());
      for (const ValueId operand : node.operands)
        operands.push_back(copyOf(operand));
      function_->setSource(node.source);
      const auto *scatter = std::get_if<ir::Scatter>(&node.op);
      if (scatter != nullptr && stored_.contains(node.operands[0].node))
        setStored(i,
                  ir::scatter(stored_[node.operands[0].node], operands[1],
                              ir::convert(operands[2], *half_), scatter->axis, scatter->combine));
      else if (isAnyOf<ir::Reshape>(node.op) && stored_.contains(node.operands[0].node))
        setStored(i, ir::reshape(stored_[node.operands[0].node], node.results[0].shape));
      else
        copies_[i] = function_->append(node.op, operands, node.results).id.node;
    }
  }

  /// The next value of a state, as its buffer takes it.
  Value update(size_t index, const std::vector<Value> &outputs, KeptState::Link &link) {
    const StateLink &state = plan_.links[index];
    const ir::Function::Output &output = old_.outputs()[*ports_[index].output];
    function_->setSource(old_.node(output.value).source);
    Value next =
        stored_.contains(output.value.node) ? stored_[output.value.node] : copyOf(output.value);
    next = ir::convert(next, storedType(index, old_.type(output.value).dtype));
    if (state.timeAxis && !segment_.key.buffered.contains(state.input) &&
        std::cmp_less(*state.timeAxis, next.rank())) {
      const int64_t length = next.shape()[*state.timeAxis];
      plan_.requireRoomFor(length);
      // Room for one more, or the first step would have to move it all.
      const int64_t capacity = plan_.capacityFor(length + (plan_.fixedCapacity > 0 ? 0 : 1));
      Axes room(next.rank());
      room[*state.timeAxis] = capacity - length;
      next = ir::pad(next, Axes(next.rank()), room, {next.dtype()});
    }

    if (!link.before || function_->type(function_->parameters()[*link.before]) != next.type()) {
      link.after = std::ssize(function_->parameters());
      function_->addParameter(next.type(), output.name);
      segment_.parameters.push_back({Segment::Source::Kind::Input, state.input});
      return next;
    }
    link.after = link.before;
    link.survivesFault = !isPartialUpdate(old_, output.value);
    if (segment_.faults.empty() || !link.survivesFault)
      return next;
    const Value before{function_.get(), function_->parameters()[*link.before]};
    return ir::select(ir::equal(outputs.back(), 0), next, before);
  }

  Segment &segment_;
  const StatePlan &plan_;
  const ir::Function &old_;
  std::vector<StatePorts> ports_;
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  /// By the old function's nodes: each one's copy, and for some, that in the stored type.
  std::vector<std::int32_t> copies_;
  std::map<std::int32_t, Value> stored_;
  std::optional<DType> half_;
};

} // namespace

KeptState keepState(Segment &segment, const StatePlan &plan, const SessionOptions &options) {
  return plan.links.empty() ? KeptState() : StateRewriter(segment, plan, options).run();
}

} // namespace quadrel::session
