#include "onnx-import/Builder.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/Syntax.hpp"

#include <set>

namespace quadrel::importer {
namespace {

using Kind = Segment::Source::Kind;

/// Shapes, axes, pads and scales are no longer than this.
constexpr int64_t maxBoundSize = 64;

/// SplitMix64's increment: multiples of it lie far apart.
constexpr uint64_t stride = 0x9e3779b97f4a7c15;

/// Whether each element of the node's operand is in its result, with the same integer value.
bool keepsIntegers(const ir::Function &function, const ir::Node &node) {
  if (const auto *map = std::get_if<ir::Map>(&node.op))
    return map->kind == ir::Pointwise::Convert &&
           isInteger(function.type(node.operands[0]).dtype) &&
           isSignedInteger(node.results[0].dtype) && sizeOf(node.results[0].dtype) >= 4;
  return std::holds_alternative<ir::Reshape>(node.op) ||
         std::holds_alternative<ir::Transpose>(node.op) ||
         std::holds_alternative<ir::Broadcast>(node.op);
}

bool isSameStep(const ir::Node &a, const ir::Node &b) {
  if (a.op.index() != b.op.index() || a.operands.size() != 1 || a.results != b.results)
    return false;
  if (const auto *map = std::get_if<ir::Map>(&a.op))
    return map->kind == std::get<ir::Map>(b.op).kind;
  if (const auto *reduce = std::get_if<ir::Reduce>(&a.op))
    return reduce->combine == std::get<ir::Reduce>(b.op).combine &&
           reduce->axes == std::get<ir::Reduce>(b.op).axes;
  return std::holds_alternative<ir::Reshape>(a.op) || std::holds_alternative<ir::Broadcast>(a.op);
}

/// Whether they come from one value by the same steps. Exporters repeat NonZero for each use of a
/// mask, and one count serves them all.
bool areTwins(const ir::Function &function, ir::ValueId a, ir::ValueId b) {
  while (a != b && isSameStep(function.node(a), function.node(b))) {
    a = function.node(a).operands[0];
    b = function.node(b).operands[0];
  }
  return a == b;
}

} // namespace

Builder::Body::Body(Builder &builder)
    : builder(&builder), outer(builder.body_), trace(std::make_unique<Trace>(&builder.trace())) {
  trace->function().setSource(builder.function().source());
  builder.body_ = this;
}

Builder::Body::~Body() {
  if (builder != nullptr)
    builder->body_ = outer;
}

Builder::Builder(const Bindings &bindings, std::function<std::vector<Value>()> liveValues)
    : bindings_(bindings), liveValues_(std::move(liveValues)), lengths_(*this, bindings) {
  for (const Data &input : bindings.inputs) {
    std::vector<Array> types;
    for (const Array &tensor : input.tensors())
      types.push_back(placeholder(tensor.type(), tensor.shape()));
    segment_.key.inputs.emplace_back(input.kind(), std::move(types));
  }
  segment_.key.buffered = bindings.buffered;
  segment_.key.growth = bindings.growth;
  for (const Array &decision : bindings.decisions)
    segment_.key.decisions.push_back(decision.clone());
}

Value Builder::addInput(size_t input, size_t element, const std::string &name) {
  const Array &given = bindings_.inputs[input].tensors()[element];
  const auto bind = [=, this, &given] {
    if (isPlaceholder(given))
      fail("the values of the input '{}' decide a shape, so they must be given", name);
    const Array copy = given.size() > 0 ? given.clone() : Array(given.type(), given.shape());
    std::vector<Array> tensors = segment_.key.inputs[input].tensors();
    tensors[element] = copy;
    segment_.key.inputs[input] = {bindings_.inputs[input].kind(), std::move(tensors)};
    return copy.viewAs(carrierOf(copy.type()), copy.shape());
  };
  const bool bindable = given.shape().size() <= 1 && given.size() <= maxBoundSize &&
                        !bindings_.buffered.contains(input);
  const Value value = trace().addParameter({carrierOf(given.type()), given.shape()}, name,
                                           bindable ? Level::Bindable : Level::Data, bind);
  sources_[value.id] = {Kind::Input, input, element};
  return value;
}

Value Builder::addLength() {
  const Value length = trace().addParameter({DType::I64, {}}, "length");
  sources_[length.id] = {Kind::Length};
  return length;
}

std::optional<Array> Builder::peek(Value value) {
  if (trace().level(value) != Level::Small)
    return {};
  return trace().evaluate(value);
}

Array Builder::known(Value value, std::optional<Array> assumed) {
  if (value.type().size() == 0)
    return {value.dtype(), value.shape()};
  Trace *owner = &trace();
  while (owner->level(value) == Level::Data && owner->captures().contains(value.id)) {
    value = owner->captures().at(value.id);
    owner = owner->outer();
  }
  if (owner->level(value) != Level::Data)
    return owner->evaluate(value);
  if (owner->outer() != nullptr || (lengths_.grows() && isInBody()))
    throw NotStatic{};
  if (lengths_.grows())
    return lengths_.known(value);

  for (size_t i = 0; i < decided_.size(); ++i)
    if (areTwins(owner->function(), value.id, decided_[i]))
      return segment_.key.decisions[i];

  const std::vector<ir::ValueId> handedOn = valuesToHandOn();
  if (decided_.size() == bindings_.decisions.size()) {
    std::vector<ir::Function::Output> outputs{{"decision", value.id}};
    for (const ir::ValueId live : handedOn)
      outputs.push_back({fmt::format("carried {}", carried_ + outputs.size() - 1), live});
    segment_.decision = {node_, std::move(assumed)};
    throw Cut{finish(std::move(outputs))};
  }
  for (const ir::ValueId live : handedOn)
    sources_[live] = {Kind::Carried, carried_++};
  main_.fault.reset();
  segment_.indexChecks.clear();
  owner->settle(value, segment_.key.decisions[decided_.size()]);
  decided_.push_back(value.id);
  return owner->evaluate(value);
}

int64_t Builder::knownInteger(Value value, int64_t assumed) {
  return Scalar::at(known(value, arrayOf(value.type(), std::vector{assumed})), 0).integer();
}

std::vector<ir::ValueId> Builder::valuesToHandOn() {
  Trace &main = *main_.trace;
  std::set<ir::ValueId> values;
  for (const Value value : liveValues_())
    if (value.function == &main.function() && main.level(value) == Level::Data &&
        !sources_.contains(value.id))
      values.insert(value.id);
  return {values.begin(), values.end()};
}

void Builder::faultIf(Value bad, const std::string &message) {
  if (bad.type().size() == 0)
    return;
  const Value any = anyOf(bad);
  if (const auto found = peek(any)) {
    if (Scalar::at(*found, 0).integer() != 0)
      fail("{}", message);
    return;
  }
  segment_.faults.push_back(fmt::format("{}: {}", node_, message));
  addFault(ir::convert(any, DType::I32) * static_cast<double>(segment_.faults.size()));
}

void Builder::addFault(Value fault) {
  // One fault often causes others, so the first is kept.
  body_->fault = body_->fault ? ir::select(equal(*body_->fault, 0), fault, *body_->fault) : fault;
}

bool Builder::checkOnHost(Value indices, int64_t rows) {
  if (isInBody())
    return false;
  ir::ValueId origin = indices.id;
  while (keepsIntegers(function(), function().node(origin)))
    origin = function().node(origin).operands[0];
  const auto source = sources_.find(origin);
  if (source == sources_.end() || source->second.kind != Kind::Input ||
      bindings_.buffered.contains(source->second.index))
    return false;
  segment_.indexChecks.push_back({source->second, rows, function().node(origin).source, node_});
  return true;
}

Value Builder::runKey(Body &body, Kind counter) {
  if (body.outer == nullptr) {
    if (!counters_.contains(counter)) {
      const char *name = counter == Kind::RunCounter ? "run counter" : "seeded run counter";
      const Value parameter = body.trace->addParameter({DType::U64, {}}, name);
      counters_.emplace(counter, parameter);
      sources_[parameter.id] = {counter};
    }
    return counters_.at(counter);
  }
  const Value key = body.trace->adopt(runKey(*body.outer, counter));
  if (!body.trip)
    return key;
  return key * ir::constant(*key.function, Scalar{DType::U64, stride}) +
         ir::convert(*body.trip, DType::U64);
}

Value Builder::randomKey(std::optional<uint64_t> seed) {
  const uint64_t stream = ((++randomCount * stride) ^ seed.value_or(0)) * stride;
  return runKey(*body_, seed ? Kind::RunCounter : Kind::SeededCounter) +
         ir::constant(function(), Scalar{DType::U64, stream});
}

void Builder::updateWeight(Value weight, const std::function<Value(Value)> &change) {
  const auto *constant = std::get_if<ir::Constant>(&function().node(weight.id).op);
  if (!isTraining() || constant == nullptr || constant->weight->isSmall())
    return;
  if (isInBody())
    fail<Unsupported>("its running statistics cannot be trained within a loop or a branch");
  Value &next = nextWeights_.try_emplace(constant->weight->name(), weight).first->second;
  next = change(next);
}

Segment Builder::finish(std::vector<ir::Function::Output> outputs) {
  for (const auto &[name, next] : nextWeights_)
    outputs.push_back({name, next.id});
  if (main_.fault)
    outputs.push_back({"fault", main_.fault->id});
  else
    segment_.faults.clear();

  const ir::Function &whole = main_.trace->function();
  std::vector<ir::ValueId> leaves;
  leaves.reserve(sources_.size());
  for (const auto &[value, source] : sources_)
    leaves.push_back(value);
  const std::vector<bool> needed = neededLeaves(whole, leaves, outputs);
  std::vector<ir::ValueId> parameters;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Segment::Source &source = sources_[leaves[i]];
    if (needed[i] || (decided_.empty() && source.kind == Kind::Input)) {
      parameters.push_back(leaves[i]);
      segment_.parameters.push_back(source);
    }
  }
  if (lengths_.grows()) {
    segment_.leastLength = lengths_.guard().least;
    segment_.mostLength = lengths_.guard().most;
  }
  segment_.module.function = extract(whole, parameters, outputs);
  return std::move(segment_);
}

} // namespace quadrel::importer
