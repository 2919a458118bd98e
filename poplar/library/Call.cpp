#include "poplar/library/Call.hpp"

#include "poplar/library/Portions.hpp"

#include <algorithm>

namespace quadrel::detail {
namespace {

/// A constant is often all on one tile, and a broadcast on few.
bool isWorthCopying(const mapped::Graph &graph, const View &view) {
  bool isMapped = !hasAliases(view);
  if (isMapped)
    forEachPiece(graph, view, [&](Index tile, int64_t, int64_t) { isMapped &= tile >= 0; });
  return isMapped && std::ranges::none_of(coverOf(view), [&](const mapped::Run &run) {
           return graph.variables[run.variable].isConstant;
         });
}

/// Less is better: the most elements on a tile, then fewer tiles, then more pieces.
std::array<int64_t, 3> crowdingOf(const mapped::Graph &graph, const View &view) {
  std::map<Index, int64_t> elements;
  int64_t most = 0;
  int64_t pieces = 0;
  forEachPiece(graph, view, [&](Index tile, int64_t, int64_t count) {
    most = std::max(most, elements[tile] += count);
    ++pieces;
  });
  return {most, -std::ssize(elements), pieces};
}

} // namespace

Tensor createLike(Graph &graph, Type type, const Shape &shape, const std::vector<Tensor> &like,
                  const std::string &name) {
  const GraphState &state = Access::state(graph);
  const std::vector<size_t> sizes(shape.begin(), shape.end());
  std::vector<Tensor> models;
  std::ranges::copy_if(like, std::back_inserter(models), [&](const Tensor &tensor) {
    return tensor.numElements() == elementCount(shape) &&
           isWorthCopying(*state.shared, state.viewOf(tensor));
  });
  if (models.empty())
    return graph.addVariable(type, sizes, VariableMappingMethod::LINEAR, name);
  const auto best = std::ranges::min_element(
      models, {}, [&](const Tensor &tensor) { return crowdingOf(*state.shared, viewOf(tensor)); });
  return graph.clone(type, *best, name).reshape(sizes);
}

mapped::TileRange longestStretchOf(const GraphState &state, Axes elements) {
  const Target &target = state.shared->target;
  elements.resize(target.devices);
  std::vector<Index> tiles = state.tiles;
  std::ranges::sort(tiles);
  const auto merit = [&](const mapped::TileRange &range) {
    return std::pair(elements[range.first / target.tiles], range.count);
  };
  mapped::TileRange best{tiles[0], 0};
  mapped::TileRange range = best;
  for (const Index tile : tiles) {
    if (tile != range.first + range.count || tile % target.tiles == 0)
      range = {tile, 0};
    ++range.count;
    if (merit(range) > merit(best))
      best = range;
  }
  return best;
}

Value oneHot(Call &call, const Tensor &indices, size_t classes) {
  const Value given = call.read(indices.flatten().expand({1}));
  if (!isInteger(given.dtype()))
    fail("expected classes to be integers, found {}", toString(given.dtype()));
  const DType type = sizeOf(given.dtype()) < 4 ? DType::I32 : given.dtype();
  return compute(ir::Pointwise::Eq, ir::convert(given, type),
                 ir::iota(call.function(), type, {1, static_cast<int64_t>(classes)}, 1));
}

void requireShape(const Tensor &tensor, const std::vector<size_t> &shape, std::string_view what) {
  if (tensor.shape() != shape)
    fail("expected {} to be {}, found {}", what, toString(Shape(shape.begin(), shape.end())),
         toString(viewOf(tensor).shape()));
}

Call::Call(Graph &graph, const DebugContext &debugContext, std::string_view operation)
    : graph_(graph), state_(Access::state(graph)), operation_(operation),
      name_(debugContext.getPathName().empty() ? operation_ : debugContext.getPathName()) {
  function_->setSource(name_);
}

Value Call::read(const Tensor &tensor) {
  View view = state_.viewOf(tensor);
  const Shape shape = view.shape();
  if (view.size() == 0)
    return ir::full(*function_, Scalar{view.type}, shape);
  for (mapped::Dim &dim : view.dims)
    if (dim.stride == 0)
      dim.size = 1;
  node_.inputs.push_back(view);
  return ir::broadcast(
      function_->addParameter({view.type, view.shape()}, state_.shared->describe(view)), shape);
}

void Call::heedPartials(const OptionFlags &options) {
  const std::string type = options.get("partialsType", "float");
  if (type != "half" && type != "float")
    fail("the option 'partialsType' must be 'half' or 'float', not '{}'", type);
  for (const char *key : {"partialsType.interTile", "partialsType.interIPU"})
    if (options.get(key, type) != type)
      fail<Unsupported>("{}: the option '{}' is not supported unless it equals 'partialsType', "
                        "which is '{}'",
                        operation_, key, type);
  node_.partials = type == "half" ? DType::F16 : DType::F32;
}

void Call::write(const Tensor &tensor, Value value) {
  const View &view = state_.viewOf(tensor);
  if (view.type != value.dtype() || view.size() != value.type().size())
    fail("the result is {}, and cannot be written to {}, which is {}", toString(value.type()),
         state_.shared->describe(view), toString(TensorType{view.type, view.shape()}));
  state_.shared->requireWritable(view, "it");
  if (view.size() == 0)
    return;
  function_->addOutput(value);
  node_.outputs.push_back(view);
}

Tensor Call::result(Value value, const std::vector<Tensor> &like) {
  const auto same = std::ranges::find(like, value.dtype(),
                                      [](const Tensor &tensor) { return viewOf(tensor).type; });
  Tensor tensor =
      createLike(graph_, same != like.end() ? same->elementType() : typeOf(value.dtype()),
                 value.shape(), like, name_);
  state_.shared->variables.back().isResult = true;
  node_.defines.insert(viewOf(tensor).variable);
  write(tensor, value);
  return tensor;
}

// The longest stretch of the graph's tiles, on the chip that has most of the operands' elements.
mapped::TileRange Call::chooseTiles(const mapped::node::Dataflow &call) const {
  const Target &target = state_.shared->target;
  Axes elements(target.devices);
  for (const auto *views : {&call.inputs, &call.outputs})
    for (size_t i = 0; state_.target.devices > 1 && i < views->size(); ++i)
      forEachPiece(*state_.shared, (*views)[i], [&](Index tile, int64_t, int64_t count) {
        elements[std::max(tile, 0) / target.tiles] += views == &call.inputs ? 2 * count : count;
      });
  return longestStretchOf(state_, elements);
}

void Call::finish(program::Sequence &program) {
  if (node_.outputs.empty())
    return;
  node_.function = function_;
  for (auto &call : portionsOf(*state_.shared, std::move(node_), state_.target.tiles)) {
    call.tiles = chooseTiles(call);
    program.add(programOf({std::move(call), name_, state_.shared->id}));
  }
}

void Call::refuse(const InputError &error) const {
  std::string_view message = error.what();
  if (message.starts_with(operation_ + ": "))
    message.remove_prefix(operation_.size() + 2);
  fail<OperationError>("{}{}: {}", operation_, name_ == operation_ ? "" : " '" + name_ + "'",
                       message);
}

} // namespace quadrel::detail
