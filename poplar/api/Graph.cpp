// Graphs, their variables, and their ways to the host.
#include "poplar/api/Access.hpp"
#include "quadrel/graph/Utilities.hpp"

#include <atomic>
#include <cstring>
#include <numeric>

namespace poplar {

namespace {

/// Makes the clone of a view that repeats elements, in which they repeat too.
Tensor cloneWithAliases(Graph &graph, const Type &type, const Tensor &tensor,
                        const DebugContext &debugContext) {
  const View &view = viewOf(tensor);
  const auto viewsOf = [](const std::vector<std::pair<Index, int64_t>> &elements, View part) {
    std::vector<View> parts;
    part.joined = nullptr;
    part.dims = {{1, 1}};
    for (const auto &[variable, element] : elements) {
      if (View *last = parts.empty() ? nullptr : &parts.back();
          last != nullptr && last->variable == variable &&
          mapped::extend(last->offset, last->dims[0].size, last->dims[0].stride, element, 1, 1))
        continue;
      part.variable = variable;
      part.offset = element;
      parts.push_back(part);
    }
    return mapped::concat(parts, 0);
  };
  std::vector<std::pair<Index, int64_t>> elements;
  for (const mapped::Run &run : runsOf(view))
    for (int64_t i = 0; i < run.count; ++i)
      elements.emplace_back(run.variable, run.start + (i * run.stride));
  auto distinct = elements;
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const Tensor copy =
      graph.clone(type, Access::tensor(tensor, viewsOf(distinct, view)), debugContext);
  const View &made = viewOf(copy);
  for (auto &element : elements)
    element = {made.variable, std::ranges::lower_bound(distinct, element) - distinct.begin()};
  return Access::tensor(copy, viewsOf(elements, made)).reshape(tensor.shape());
}

mapped::Channel &addChannel(std::vector<mapped::Channel> &channels, std::string_view kind,
                            const std::string &name, Type type, size_t elements, size_t rows) {
  if (std::ranges::count(channels, name, &mapped::Channel::name) != 0)
    fail<StreamError>("there is already a {} named '{}'", kind, name);
  const Shape shape = shapeOf({rows, elements});
  return channels.emplace_back(mapped::Channel{name, dtypeOf(type), shape[1], shape[0]});
}

DataStream addStream(SharedGraph &graph, const std::string &name, Type type, size_t elements,
                     DataStreamType direction) {
  mapped::Channel &channel = addChannel(graph.streams, "stream", name, type, elements, 1);
  channel.isToHost = direction == DataStreamType::DeviceToHostFIFO;
  auto stream = Access::channel<DataStream>(graph.id, graph.streams.size() - 1, channel, type);
  Access::direction(stream) = direction;
  return stream;
}

} // namespace

Graph::Graph(const Target &target, ReplicationFactor replicas) {
  static std::atomic<unsigned> graphs = 0;
  if (replicas.value == 0 || target.devices % replicas.value != 0)
    fail("{} replicas cannot share {} chips evenly", replicas.value, target.devices);
  GraphState state{std::make_shared<SharedGraph>(),
                   target.createVirtualTarget(target.devices / replicas.value, target.tiles)};
  state.shared->id = ++graphs;
  state.shared->target = state.target;
  state.shared->replicas = replicas.value;
  state.shared->targetType = target.getTargetType();
  state.tiles.resize(state.target.getNumTiles());
  std::iota(state.tiles.begin(), state.tiles.end(), 0);
  state_ = std::make_shared<const GraphState>(std::move(state));
}

const Target &Graph::getTarget() const { return state_->target; }
unsigned Graph::getReplicationFactor() const { return state_->shared->replicas; }

Graph Graph::createVirtualGraph(unsigned tilesPerIPU) const {
  std::vector<unsigned> tiles(getTarget().createVirtualTarget(1, tilesPerIPU).tiles);
  std::iota(tiles.begin(), tiles.end(), 0);
  return createVirtualGraph(tiles);
}

Graph Graph::createVirtualGraph(unsigned lowerTile, unsigned upperTile) const {
  const unsigned perChip = getTarget().getTilesPerIPU();
  if (lowerTile >= upperTile || upperTile > state_->tiles.size())
    fail<MappingError>("a virtual graph cannot have tiles [{}, {}) of {}", lowerTile, upperTile,
                       state_->tiles.size());
  const unsigned chips = ((upperTile - 1) / perChip) - (lowerTile / perChip) + 1;
  if (chips > 1 && (lowerTile % perChip != 0 || upperTile % perChip != 0))
    fail<MappingError>("a virtual graph's tiles [{}, {}) must be on one chip, or be whole chips "
                       "of {}",
                       lowerTile, upperTile, perChip);
  return Graph(std::make_shared<const GraphState>(
      GraphState{state_->shared,
                 getTarget().createVirtualTarget(chips, (upperTile - lowerTile) / chips),
                 {state_->tiles.begin() + lowerTile, state_->tiles.begin() + upperTile}}));
}

Graph Graph::createVirtualGraph(const std::vector<unsigned> &tilesOfEachIPU) const {
  const Target &target = getTarget();
  const std::set<unsigned> distinct(tilesOfEachIPU.begin(), tilesOfEachIPU.end());
  if (distinct.empty() || distinct.size() != tilesOfEachIPU.size() ||
      *distinct.rbegin() >= target.tiles)
    fail<MappingError>("a virtual graph needs distinct tiles below {}", target.tiles);
  GraphState state{state_->shared, target.createVirtualTarget(target.devices, distinct.size())};
  for (int64_t chip = 0; chip < target.devices; ++chip)
    for (const unsigned tile : tilesOfEachIPU)
      state.tiles.push_back(state_->tiles[(chip * target.tiles) + tile]);
  return Graph(std::make_shared<const GraphState>(std::move(state)));
}

Graph Graph::getTopLevelGraph() const {
  GraphState state{state_->shared, {state_->shared->target, state_->shared->targetType}};
  state.tiles.resize(state.target.getNumTiles());
  std::iota(state.tiles.begin(), state.tiles.end(), 0);
  return Graph(std::make_shared<const GraphState>(std::move(state)));
}

Tensor Graph::addVariable(const Type &type, ArrayRef<size_t> shape,
                          const DebugContext &debugContext) {
  return detail::addVariable(*state_->shared, {debugContext.getPathName()}, type, shapeOf(shape));
}

Tensor Graph::addVariable(const Type &type, ArrayRef<size_t> shape, VariableMappingMethod method,
                          const DebugContext &debugContext) {
  Tensor tensor = addVariable(type, shape, debugContext);
  if (method == VariableMappingMethod::LINEAR)
    util::mapTensorLinearly(*this, tensor);
  return tensor;
}

Tensor Graph::addNumbers(const Type &type, ArrayRef<size_t> shape, const Numbers &values,
                         bool repeated, const DebugContext &debugContext) {
  const Shape sizes = shapeOf(shape);
  if (!repeated && values.count != elementCount(sizes))
    fail<TensorError>("constant '{}' has {} elements, and is given {} values",
                      debugContext.getPathName(), elementCount(sizes), values.count);
  View view = detail::viewOf(detail::addVariable(*state_->shared,
                                                 {.name = debugContext.getPathName(),
                                                  .isConstant = true,
                                                  .initial = bytesOf(values, dtypeOf(type))},
                                                 type, repeated ? Shape() : sizes));
  for (size_t axis = 0; repeated && axis < sizes.size(); ++axis)
    view.dims.push_back({sizes[axis], 0});
  return Access::tensor({std::move(view), type, state_->shared});
}

Tensor Graph::addReplicationIndexConstant(const DebugContext &debugContext) {
  return detail::addVariable(
      *state_->shared,
      {.name = debugContext.getPathName(), .isConstant = true, .isReplicaIndex = true},
      UNSIGNED_INT, {});
}

Tensor Graph::clone(const Tensor &tensor, const DebugContext &debugContext,
                    TensorCloneMethod method) {
  return clone(tensor.elementType(), tensor, debugContext, method);
}

Tensor Graph::clone(const Type &type, const Tensor &tensor, const DebugContext &debugContext,
                    TensorCloneMethod method) {
  const View &view = state_->viewOf(tensor);
  if (method == TensorCloneMethod::PRESERVE_ORDER_AND_ALIASES && hasAliases(view))
    return cloneWithAliases(*this, type, tensor, debugContext);
  mapped::Variable variable{debugContext.getPathName()};
  forEachPiece(*state_->shared, view, [&](Index tile, int64_t first, int64_t count) {
    if (tile != mapped::noTile)
      variable.map(first, first + count, tile);
  });
  return detail::addVariable(*state_->shared, std::move(variable), type, view.shape());
}

void Graph::setNumbers(const Tensor &tensor, const Numbers &values, bool repeated) {
  SharedGraph &graph = *state_->shared;
  const View &view = state_->viewOf(tensor);
  if (!repeated && values.count != view.size())
    fail<TensorError>("a view of {} has {} elements, and is given {} initial values",
                      graph.describe(view), view.size(), values.count);
  graph.requireWritable(view, "setInitialValue");
  const std::vector<std::byte> bytes = bytesOf(values, view.type);
  const int64_t size = sizeOf(view.type);
  const std::byte *next = bytes.data();
  for (const mapped::Run &run : runsOf(view)) {
    mapped::Variable &variable = graph.variables[run.variable];
    if (variable.size * size > graph.target.devices * graph.target.tiles * graph.target.tileBytes)
      fail<DoesNotFit>("variable '{}' is larger than all the tiles together", variable.name);
    variable.isResult = false;
    variable.initial.resize(variable.size * size);
    for (int64_t i = 0; i < run.count; ++i, next += repeated ? 0 : size)
      std::memcpy(&variable.initial[(run.start + (i * run.stride)) * size], next, size);
  }
}

Function Graph::addFunction(const program::Program &body) {
  std::vector<mapped::NodePtr> &functions = state_->shared->functions;
  functions.push_back(Access::node(body));
  return Access::handle<Function>(state_->shared->id, functions.size() - 1);
}

DataStream Graph::addHostToDeviceFIFO(const std::string &handle, const Type &type, size_t elements,
                                      ReplicatedStreamMode mode, const OptionFlags &) {
  DataStream stream =
      addStream(*state_->shared, handle, type, elements, DataStreamType::HostToDeviceFIFO);
  state_->shared->streams.back().isBroadcast = mode == ReplicatedStreamMode::BROADCAST;
  return stream;
}

DataStream Graph::addDeviceToHostFIFO(const std::string &handle, const Type &type, size_t elements,
                                      const OptionFlags &) {
  return addStream(*state_->shared, handle, type, elements, DataStreamType::DeviceToHostFIFO);
}

RemoteBuffer Graph::addRemoteBuffer(const std::string &handle, const Type &type, size_t elements,
                                    size_t repeats, bool, bool) {
  std::vector<mapped::Channel> &buffers = state_->shared->remoteBuffers;
  const mapped::Channel &channel =
      addChannel(buffers, "remote buffer", handle, type, elements, repeats);
  auto buffer =
      Access::channel<RemoteBuffer>(state_->shared->id, buffers.size() - 1, channel, type);
  Access::rows(buffer) = repeats;
  return buffer;
}

void Graph::createHostWrite(const std::string &handle, const Tensor &tensor, bool) {
  const View &view = state_->viewOf(tensor);
  state_->shared->requireWritable(view, "host write '" + handle + "'");
  if (!state_->shared->hostWrites.emplace(handle, view).second)
    fail<StreamError>("there is already a host write named '{}'", handle);
}

void Graph::createHostRead(const std::string &handle, const Tensor &tensor, bool) {
  if (!state_->shared->hostReads.emplace(handle, state_->viewOf(tensor)).second)
    fail<StreamError>("there is already a host read named '{}'", handle);
}

} // namespace poplar

namespace quadrel::detail {

const View &GraphState::viewOf(const Tensor &tensor) const {
  const View &view = detail::viewOf(tensor);
  if (view.graph != shared->id)
    fail<TensorError>("a tensor of shape {} belongs to another graph", tensor.shapeToString());
  return view;
}

Index GraphState::indexOf(const Handle &handle, std::string_view kind) const {
  if (Access::graphOf(handle) != shared->id)
    fail<ProgramError>("a {} was not made by this graph", kind);
  return static_cast<Index>(handle.getId());
}

Tensor addVariable(SharedGraph &graph, mapped::Variable variable, Type type, const Shape &shape) {
  const auto index = static_cast<Index>(graph.variables.size());
  if (variable.name.empty())
    variable.name = fmt::format("{} {}", variable.isConstant ? "constant" : "variable", index);
  variable.type = dtypeOf(type);
  variable.size = elementCount(shape);
  graph.variables.push_back(std::move(variable));
  View view{
      .graph = graph.id, .type = dtypeOf(type), .variable = index, .dims = mapped::rowMajor(shape)};
  return Access::tensor({std::move(view), type, graph.weak_from_this()});
}

} // namespace quadrel::detail
