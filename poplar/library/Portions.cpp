#include "poplar/library/Portions.hpp"

#include "lib/ir/Ops.hpp"
#include "poplar/api/Access.hpp"

namespace quadrel::mapped {
namespace {

/// Of a view's row-major indices.
struct Stretch {
  int64_t first = 0;
  int64_t count = 0;
};
using Portion = std::vector<Stretch>;

bool isElementWise(const ir::Node &node) {
  return std::holds_alternative<ir::Parameter>(node.op) ||
         std::holds_alternative<ir::Map>(node.op) ||
         std::holds_alternative<ir::Broadcast>(node.op) ||
         std::holds_alternative<ir::Reshape>(node.op) ||
         (std::holds_alternative<ir::Constant>(node.op) && node.results[0].size() == 1);
}

/// Each has a share of every tile of one chip, so that all of them send and receive at once.
std::vector<Portion> divide(const Graph &graph, const View &output, int64_t mostElements) {
  std::map<Index, Portion> byTile;
  Axes sizes(graph.target.devices);
  detail::forEachPiece(graph, output, [&](Index tile, int64_t first, int64_t count) {
    byTile[tile].push_back({first, count});
    sizes[std::max(tile, 0) / graph.target.tiles] += count;
  });
  if (byTile.contains(noTile))
    return {};
  std::map<std::pair<int64_t, int64_t>, Portion> portions;
  for (const auto &[tile, stretches] : byTile) {
    const int64_t chip = tile / graph.target.tiles;
    int64_t own = 0;
    for (const Stretch &stretch : stretches)
      own += stretch.count;
    const int64_t share = roundUp(ceilDiv(own, ceilDiv(sizes[chip], mostElements)), 8);
    int64_t done = 0;
    for (auto [first, left] : stretches)
      while (left > 0) {
        const int64_t count = std::min(left, share - (done % share));
        portions[{chip, done / share}].push_back({first, count});
        first += count;
        left -= count;
        done += count;
      }
  }
  std::vector<Portion> all;
  all.reserve(portions.size());
  for (auto &[place, portion] : portions)
    all.push_back(std::move(portion));
  return all;
}

View select(const View &view, const Portion &portion) {
  const View flat = reshape(view, {view.size()});
  std::vector<View> parts(portion.size(), flat);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i].offset += portion[i].first * flat.dims[0].stride;
    parts[i].dims[0].size = portion[i].count;
  }
  return concat(parts, 0);
}

/// Writes a call again, for a portion. Broadcasts and reshapes move into the operands' views.
class Rewriter {
public:
  Rewriter(const node::Dataflow &whole, const Portion &portion)
      : whole_(whole), portion_(portion), call_{.function = function_,
                                                .outputs = {select(whole.outputs[0], portion)},
                                                .defines = whole.defines} {
    function_->setSource(whole.function->source());
  }

  node::Dataflow run() {
    function_->addOutput(valueOf(whole_.function->outputs()[0].value));
    return std::move(call_);
  }

private:
  ir::Value valueOf(ir::ValueId id) {
    if (const auto known = values_.find({id.node, way_}); known != values_.end())
      return known->second;
    const ir::Node &node = whole_.function->node(id);
    const Shape shape = call_.outputs[0].shape();
    ir::Value value;
    if (const auto *parameter = std::get_if<ir::Parameter>(&node.op)) {
      value = read(whole_.inputs[parameter->index], node.source);
    } else if (std::holds_alternative<ir::Constant>(node.op)) {
      value = ir::reshape(function_->append(node.op, {}, node.results), {});
    } else if (std::holds_alternative<ir::Map>(node.op)) {
      std::vector<ir::Value> operands(node.operands.size());
      std::ranges::transform(node.operands, operands.begin(),
                             [&](ir::ValueId each) { return valueOf(each); });
      value = function_->append(node.op, operands, {{node.results[0].dtype, shape}});
    } else {
      way_.push_back(node.results[0].shape);
      value = valueOf(node.operands[0]);
      way_.pop_back();
    }
    return values_[{id.node, way_}] = ir::broadcast(value, shape);
  }

  ir::Value read(View view, const std::string &name) {
    const bool isScalar = view.size() == 1;
    for (auto shape = way_.rbegin(); !isScalar && shape != way_.rend(); ++shape) {
      const bool stretches = elementCount(*shape) != view.size();
      for (size_t axis = 0; stretches && axis < shape->size(); ++axis)
        if (view.dims[axis].size == 1)
          view.dims[axis] = {(*shape)[axis], 0};
      view = reshape(view, *shape);
    }
    call_.inputs.push_back(isScalar ? reshape(view, {}) : select(view, portion_));
    return function_->addParameter({view.type, call_.inputs.back().shape()}, name);
  }

  const node::Dataflow &whole_;
  const Portion &portion_;
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  node::Dataflow call_;
  /// The shapes of the broadcasts and reshapes between the output and the node at hand.
  std::vector<Shape> way_;
  std::map<std::pair<int64_t, std::vector<Shape>>, ir::Value> values_;
};

} // namespace

std::vector<node::Dataflow> portionsOf(const Graph &graph, node::Dataflow call, int64_t tiles) {
  const View &output = call.outputs[0];
  int64_t elementBytes = sizeOf(output.type);
  for (const View &input : call.inputs)
    elementBytes += input.size() > 1 ? sizeOf(input.type) : 0;
  const int64_t mostElements =
      std::max<int64_t>(roomForCalls(graph.target, tiles) / elementBytes, 1);
  // A few elements cross a link sooner than each chip takes a turn.
  const bool isSmall =
      output.size() <= (graph.target.devices > 1 ? std::min(tiles, mostElements) : mostElements);
  if (isSmall || call.outputs.size() > 1 ||
      !std::ranges::all_of(call.function->nodes(), isElementWise))
    return {std::move(call)};
  // No portion may read what an earlier one has written.
  ElementSet written;
  written.insert(coverOf(output));
  for (const View &input : call.inputs)
    if (written.intersects(coverOf(input)) && !sameElements(input, output))
      return {std::move(call)};
  const std::vector<Portion> portions = divide(graph, output, mostElements);
  if (portions.size() <= 1)
    return {std::move(call)};
  std::vector<node::Dataflow> calls;
  calls.reserve(portions.size());
  for (const Portion &portion : portions)
    calls.push_back(Rewriter(call, portion).run());
  return calls;
}

} // namespace quadrel::mapped
