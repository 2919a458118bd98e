#include "poplar/api/Access.hpp"

namespace poplar {

namespace node = mapped::node;

namespace {

unsigned graphOf(const Handle &handle, std::string_view kind) {
  if (Access::graphOf(handle) == 0)
    fail<ProgramError>("a {} is used that no graph made", kind);
  return Access::graphOf(handle);
}

void requireCopyable(const Tensor &tensor, unsigned graph, Type type, size_t elements,
                     const std::string &other) {
  if (viewOf(tensor).graph != graph)
    fail<ProgramError>("Copy: a tensor and {} belong to different graphs", other);
  if (viewOf(tensor).type != dtypeOf(type))
    fail<TypeError>("Copy: a tensor holds {}, and {} holds {}", tensor.elementType().toString(),
                    other, type.toString());
  if (tensor.numElements() != elements)
    fail<ProgramError>("Copy: a tensor of shape {} has {} elements, and {} has {}",
                       tensor.shapeToString(), tensor.numElements(), other, elements);
}

void requireCopyable(const Tensor &from, const Tensor &to) {
  requireCopyable(from, viewOf(to).graph, to.elementType(), to.numElements(), "its destination");
}

const View &wholeNumbers(const Tensor &tensor, std::string_view role) {
  if (tensor.elementType().isFloatingPoint())
    fail<TypeError>("{} must hold integers or bools, not {}", role,
                    tensor.elementType().toString());
  return viewOf(tensor);
}

const View &oneElement(const Tensor &tensor, std::string_view role) {
  if (tensor.numElements() != 1)
    fail<ProgramError>("{} must have one element, not shape {}", role, tensor.shapeToString());
  return viewOf(tensor);
}

mapped::Node streamCopy(const DataStream &stream, const Tensor &tensor, bool toHost,
                        const DebugContext &debugContext) {
  const std::string name = "stream '" + stream.handle() + "'";
  requireCopyable(tensor, graphOf(stream, "stream"), stream.elementType(), stream.numElements(),
                  name);
  if (toHost != (stream.type() == DataStreamType::DeviceToHostFIFO))
    fail<ProgramError>("Copy: {} goes {} the host", name, toHost ? "from" : "to");
  return {node::StreamCopy{static_cast<Index>(stream.getId()), toHost, viewOf(tensor)},
          debugContext.getPathName(), viewOf(tensor).graph};
}

mapped::Node remoteCopy(const RemoteBuffer &buffer, const Tensor &tensor, const Tensor *rows,
                        bool stores, const DebugContext &debugContext) {
  const size_t count =
      rows != nullptr
          ? rows->numElements()
          : std::min(std::max<size_t>(
                         tensor.numElements() / std::max<size_t>(buffer.numElements(), 1), 1),
                     buffer.getRepeats());
  requireCopyable(
      tensor, graphOf(buffer, "remote buffer"), buffer.elementType(), count * buffer.numElements(),
      fmt::format("{} row{} of remote buffer '{}'", count, count == 1 ? "" : "s", buffer.handle()));
  node::RemoteCopy copy{static_cast<Index>(buffer.getId()), stores, viewOf(tensor)};
  if (rows != nullptr &&
      copy.rows.emplace(wholeNumbers(*rows, "Copy: the rows")).graph != copy.view.graph)
    fail<ProgramError>("Copy: the rows and the tensor belong to different graphs");
  return {std::move(copy), debugContext.getPathName(), viewOf(tensor).graph};
}

mapped::Node loop(const program::Program &test, const Tensor &predicate, bool goesOnIf,
                  const program::Program &body, const DebugContext &debugContext) {
  return {node::While{Access::node(test), oneElement(predicate, "a loop's predicate"), goesOnIf,
                      Access::node(body)},
          debugContext.getPathName(), viewOf(predicate).graph};
}

Tensor time(Graph &graph, const mapped::NodePtr &body, program::Sequence &program, unsigned tile,
            const DebugContext &debugContext) {
  Tensor result = graph.addVariable(UNSIGNED_INT, {2}, {debugContext, "cycles"});
  graph.setTileMapping(result, tile);
  if (body)
    program = program::Sequence();
  program.add(programOf(
      {node::Timed{body, viewOf(result)}, debugContext.getPathName(), viewOf(result).graph}));
  return result;
}

} // namespace

Tensor cycleCount(Graph &graph, program::Sequence &program, unsigned tile, SyncType,
                  const DebugContext &debugContext) {
  return time(graph, Access::node(program::Sequence({program}, {})), program, tile, debugContext);
}

Tensor cycleStamp(Graph &graph, program::Sequence &program, unsigned tile, SyncType,
                  const DebugContext &debugContext) {
  return time(graph, nullptr, program, tile, debugContext);
}

void setFloatingPointBehaviour(Graph &graph, program::Sequence &program,
                               const FloatingPointBehaviour &behaviour,
                               const DebugContext &debugContext) {
  setStochasticRounding(graph, program, behaviour.esr);
  SharedGraph &shared = *Access::state(graph).shared;
  if (!behaviour.oflo)
    shared.halfBehaviours.insert(
        fmt::format("setFloatingPointBehaviour with no 'oflo', under which "
                    "a half that overflows becomes {}",
                    behaviour.nanoo ? "a NaN" : "the largest half"));
  shared.traps = shared.traps || behaviour.inv || behaviour.div0 || behaviour.oflo;
  program.add(programOf({node::SetTraps{{behaviour.inv, behaviour.div0, behaviour.oflo}},
                         debugContext.getPathName(), shared.id}));
}

void setStochasticRounding(Graph &graph, program::Sequence &, bool isOn, const DebugContext &) {
  if (isOn)
    Access::state(graph).shared->halfBehaviours.insert("stochastic rounding ('esr')");
}

namespace program {

bool Program::isEmpty() const {
  const auto *sequence = node_ ? std::get_if<node::Sequence>(&node_->action) : nullptr;
  return !node_ || (sequence != nullptr && sequence->steps.empty());
}

Sequence::Sequence(const DebugContext &debugContext) {
  Access::assign(*this, {.name = debugContext.getPathName()});
}

Sequence::Sequence(std::initializer_list<Program> programs, const DebugContext &debugContext)
    : Sequence(debugContext) {
  for (const Program &program : programs)
    add(program);
}

void Sequence::add(const Program &program) {
  if (program.isEmpty())
    return;
  mapped::NodePtr step = Access::node(program);
  std::get<node::Sequence>(Access::edit(*this).action).steps.push_back(std::move(step));
}

Copy::Copy(const Tensor &from, const Tensor &to, bool, const DebugContext &debugContext) {
  requireCopyable(from, to);
  if (to.numElements() > 0)
    Access::assign(*this, {node::Copy{{{viewOf(from), viewOf(to)}}}, debugContext.getPathName(),
                           viewOf(to).graph});
}

Copy::Copy(const DataStream &from, const Tensor &to, bool, const DebugContext &debugContext) {
  Access::assign(*this, streamCopy(from, to, false, debugContext));
}

Copy::Copy(const Tensor &from, const DataStream &to, bool, const DebugContext &debugContext) {
  Access::assign(*this, streamCopy(to, from, true, debugContext));
}

Copy::Copy(const RemoteBuffer &from, const Tensor &to, const DebugContext &debugContext) {
  Access::assign(*this, remoteCopy(from, to, nullptr, false, debugContext));
}

Copy::Copy(const Tensor &from, const RemoteBuffer &to, const DebugContext &debugContext) {
  Access::assign(*this, remoteCopy(to, from, nullptr, true, debugContext));
}

Copy::Copy(const RemoteBuffer &from, const Tensor &to, const Tensor &rows,
           const DebugContext &debugContext) {
  Access::assign(*this, remoteCopy(from, to, &rows, false, debugContext));
}

Copy::Copy(const Tensor &from, const RemoteBuffer &to, const Tensor &rows,
           const DebugContext &debugContext) {
  Access::assign(*this, remoteCopy(to, from, &rows, true, debugContext));
}

CrossReplicaCopy::CrossReplicaCopy(const Tensor &from, const Tensor &to,
                                   const std::map<unsigned, unsigned> &receivers,
                                   const DebugContext &debugContext) {
  requireCopyable(from, to);
  node::ReplicaCopy copy{{viewOf(from), viewOf(to)}};
  std::set<unsigned> taken;
  const auto indexOf = [](unsigned replica) {
    return static_cast<Index>(std::min<unsigned>(replica, std::numeric_limits<Index>::max()));
  };
  for (const auto &[sender, receiver] : receivers) {
    if (!taken.insert(receiver).second)
      fail<ProgramError>("CrossReplicaCopy: replica {} receives from two others", receiver);
    copy.routes.push_back({indexOf(sender), indexOf(receiver), 0, 1});
  }
  Access::assign(*this, {std::move(copy), debugContext.getPathName(), viewOf(to).graph});
}

Execute::Execute(const ComputeSet &computeSet, const DebugContext &debugContext) {
  Access::assign(*this, {node::Execute{static_cast<Index>(computeSet.getId())},
                         debugContext.getPathName(), graphOf(computeSet, "compute set")});
}

Repeat::Repeat(unsigned count, const Program &body, const DebugContext &debugContext) {
  Access::assign(*this, {node::Repeat{count, Access::node(body)}, debugContext.getPathName()});
}

RepeatWhileTrue::RepeatWhileTrue(const Program &test, const Tensor &predicate, const Program &body,
                                 const DebugContext &debugContext) {
  Access::assign(*this, loop(test, predicate, true, body, debugContext));
}

RepeatWhileFalse::RepeatWhileFalse(const Program &test, const Tensor &predicate,
                                   const Program &body, const DebugContext &debugContext) {
  Access::assign(*this, loop(test, predicate, false, body, debugContext));
}

If::If(const Tensor &predicate, const Program &thenBody, const Program &elseBody,
       const DebugContext &debugContext) {
  Access::assign(*this, {node::Switch{oneElement(predicate, "the predicate of an If"),
                                      {{0, Access::node(elseBody)}},
                                      Access::node(thenBody)},
                         debugContext.getPathName(), viewOf(predicate).graph});
}

Switch::Switch(const Tensor &control, const Cases &cases, const Program &defaultBody,
               const DebugContext &debugContext) {
  constexpr std::string_view role = "the control of a Switch";
  wholeNumbers(control, role);
  Access::assign(*this, {node::Switch{oneElement(control, role), {}, Access::node(defaultBody)},
                         debugContext.getPathName(), viewOf(control).graph});
  for (const auto &[value, body] : cases)
    add(value, body);
}

Switch::Switch(const Tensor &control, const Cases &cases, const DebugContext &debugContext)
    : Switch(control, cases, Program(), debugContext) {}

Switch::Switch(const Tensor &control, const DebugContext &debugContext)
    : Switch(control, Cases(), debugContext) {}

Switch::Switch(const Tensor &control, const Program &defaultBody, const DebugContext &debugContext)
    : Switch(control, Cases(), defaultBody, debugContext) {}

Switch Switch::switchWithBoundsChecking(const Tensor &control, const Cases &cases,
                                        const DebugContext &debugContext) {
  return {control, cases, Abort("a Switch has no case for the value of its control"), debugContext};
}

Switch &Switch::add(std::int32_t value, const Program &body) {
  mapped::NodePtr step = Access::node(body);
  auto &choice = std::get<node::Switch>(Access::edit(*this).action);
  const int64_t key =
      choice.control.type == DType::U32 ? int64_t{static_cast<std::uint32_t>(value)} : value;
  if (!choice.cases.emplace(key, std::move(step)).second)
    fail<ProgramError>("a Switch has two cases for {}", value);
  return *this;
}

Call::Call(const Function &function, const DebugContext &debugContext) {
  Access::assign(*this, {node::Call{static_cast<Index>(function.getId())},
                         debugContext.getPathName(), graphOf(function, "function")});
}

PrintTensor::PrintTensor(const Tensor &tensor, const DebugContext &debugContext)
    : PrintTensor("", tensor, debugContext) {}

PrintTensor::PrintTensor(const std::string &title, const Tensor &tensor,
                         const DebugContext &debugContext)
    : PrintTensor(title, tensor, PrintTensorFmt(), debugContext) {}

PrintTensor::PrintTensor(const std::string &title, const Tensor &tensor,
                         const PrintTensorFmt &format, const DebugContext &debugContext) {
  const mapped::PrintFormat plain{
      format.summariseThreshold, format.edgeItems, format.maxLineWidth, format.digits,
      format.floatFormat,        format.separator, format.openBracket,  format.closeBracket};
  Access::assign(*this, {node::Print{title, viewOf(tensor), plain}, debugContext.getPathName(),
                         viewOf(tensor).graph});
}

Abort::Abort(const std::string &message, const DebugContext &debugContext) {
  Access::assign(*this, {node::Abort{message}, debugContext.getPathName()});
}

} // namespace program
} // namespace poplar

namespace quadrel::detail {

mapped::Node &Access::edit(program::Program &program) {
  if (program.node_.use_count() != 1)
    assign(program, program.node_ ? *program.node_ : mapped::Node());
  return *program.node_;
}

program::Program programOf(mapped::Node node) {
  program::Program made;
  Access::assign(made, std::move(node));
  return made;
}

} // namespace quadrel::detail
