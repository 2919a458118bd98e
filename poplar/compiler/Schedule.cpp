#include "poplar/compiler/Schedule.hpp"

#include "lib/ir/Ops.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"
#include "poplar/compiler/Inline.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

/// Bounds the searches among a merged function's operands.
constexpr size_t mostMergedCalls = 256;

using Leaves = std::span<const NodePtr>;

bool isSame(const View &a, const View &b) { return a.type == b.type && sameElements(a, b); }

/// Library calls that are planned as one function.
class Merger {
public:
  struct Output {
    View view;
    ir::Value value;
    /// Whether a later call took the value.
    bool isForwarded = false;
  };

  explicit Merger(TileRange tiles) : node{.function = function, .tiles = tiles} {}

  /// A call may read or write just what an earlier one wrote, or else none of that.
  bool accepts(const node::Dataflow &call) {
    const auto isClear = [&](const View &view) {
      return !written_.intersects(coverOf(view)) || find(view) != nullptr;
    };
    const bool sumsAlike = !call.partials || !node.partials || call.partials == node.partials;
    return sumsAlike && call.tiles == node.tiles && std::ranges::all_of(call.inputs, isClear) &&
           std::ranges::all_of(call.outputs, isClear);
  }

  /// How many more bytes would be copied in and out with this call.
  int64_t growthBy(const node::Dataflow &call, const Graph &graph) {
    int64_t bytes = 0;
    std::set<const Output *> consumed;
    for (const View &view : call.inputs) {
      const Output *output = find(view);
      if (output == nullptr &&
          std::ranges::none_of(node.inputs, [&](const View &input) { return isSame(input, view); }))
        bytes += view.bytes();
      else if (output != nullptr && !output->isForwarded && !view.joined &&
               graph.variables[view.variable].isResult && consumed.insert(output).second)
        bytes -= view.bytes();
    }
    for (const View &view : call.outputs)
      bytes += find(view) == nullptr || consumed.contains(find(view)) ? view.bytes() : 0;
    return bytes;
  }

  void add(const node::Dataflow &call) {
    if (call.partials)
      node.partials = call.partials;
    node.defines.insert(call.defines.begin(), call.defines.end());
    const Inlined values(*call.function, *function, [&](int64_t index, const ir::Node &parameter) {
      return read(call.inputs[index], parameter);
    });
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const Output output{call.outputs[i], values[call.function->outputs()[i].value]};
      Output *earlier = find(output.view);
      (earlier != nullptr ? *earlier : outputs.emplace_back()) = output;
      written_.insert(coverOf(output.view));
    }
  }

  std::shared_ptr<ir::Function> function = std::make_shared<ir::Function>();
  node::Dataflow node;
  std::vector<Output> outputs;

private:
  Output *find(const View &view) {
    const auto found =
        std::ranges::find_if(outputs, [&](const Output &each) { return isSame(each.view, view); });
    return found == outputs.end() ? nullptr : &*found;
  }

  ir::Value read(const View &view, const ir::Node &parameter) {
    const TensorType &type = parameter.results[0];
    if (Output *output = find(view)) {
      output->isForwarded = true;
      return ir::reshape(output->value, type.shape);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i)
      if (isSame(node.inputs[i], view))
        return ir::reshape({function.get(), function->parameters()[i]}, type.shape);
    node.inputs.push_back(view);
    return function->addParameter(type, parameter.source);
  }

  ElementSet written_;
};

class Scheduler {
public:
  Scheduler(const Graph &graph, bool isForGpu)
      : graph_(graph), isForGpu_(isForGpu), isUsed_(graph.variables.size()),
        isSeen_(graph.computeSets.size()) {}

  Schedule run(const std::vector<NodePtr> &programs) {
    for (const NodePtr &program : programs)
      result_.programs.push_back(blockOf(program));
    for (const auto *handles : {&graph_.hostReads, &graph_.hostWrites})
      for (const auto &[name, view] : *handles)
        use(view);
    result_.isStored = isUsed_;
    for (size_t index = 0; index < isUsed_.size(); ++index)
      if (!graph_.variables[index].isResult)
        result_.isStored[index] = true;
    for (auto &[merger, merged] : mergers_)
      finish(*merger, *merged);
    return std::move(result_);
  }

private:
  void use(const View &view) {
    forEachVariable(view, [&](Index variable) { isUsed_[variable] = true; });
  }

  void write(const View &view, const Node &writer) {
    graph_.requireWritable(view, writer.name.empty() ? "a program" : "'" + writer.name + "'");
    use(view);
  }

  /// Leaves out each result that only the merged calls themselves read.
  void finish(Merger &merger, Node &merged) {
    for (const Merger::Output &output : merger.outputs) {
      bool isNeeded = !output.isForwarded;
      forEachVariable(output.view, [&](Index variable) {
        isNeeded = isNeeded || isUsed_[variable] || !graph_.variables[variable].isResult;
      });
      if (!isNeeded)
        continue;
      forEachVariable(output.view, [&](Index variable) { result_.isStored[variable] = true; });
      merger.function->addOutput(output.value, graph_.describe(output.view));
      merger.node.outputs.push_back(output.view);
    }
    merged.action = std::move(merger.node);
  }

  void flatten(const NodePtr &node, std::vector<NodePtr> &leaves) const {
    if (!node)
      return;
    if (node->graph != 0 && node->graph != graph_.id)
      fail<ProgramError>("a program{} uses a tensor or a handle of another graph",
                         node->name.empty() ? "" : ", '" + node->name + "',");
    const auto *execute = std::get_if<node::Execute>(&node->action);
    if (const auto *sequence = std::get_if<node::Sequence>(&node->action)) {
      for (const NodePtr &step : sequence->steps)
        flatten(step, leaves);
    } else if (execute != nullptr) {
      const ComputeSet &set = graph_.computeSets[execute->computeSet];
      if (!set.vertices.empty())
        leaves.push_back(node);
      for (const NodePtr &call : set.calls)
        flatten(call, leaves);
    } else {
      leaves.push_back(node);
    }
  }

  NodePtr blockOf(const NodePtr &body) {
    if (const auto known = blocks_.find(body.get()); known != blocks_.end()) {
      if (!known->second)
        fail<ProgramError>("a compute set or a function runs itself");
      return known->second;
    }
    blocks_[body.get()] = nullptr;
    std::vector<NodePtr> leaves;
    flatten(body, leaves);
    node::Sequence block;
    for (Leaves rest = leaves; !rest.empty();) {
      std::unique_ptr<Merger> merger;
      const size_t count = std::holds_alternative<node::Dataflow>(rest[0]->action)
                               ? mergeCalls(rest, merger)
                               : independentCopies(rest);
      const std::vector<NodePtr> group(rest.begin(), rest.begin() + count);
      if (!steps_.contains(group)) {
        NodePtr step = merger ? keep(std::move(merger), *group[0]) : stepOf(group);
        steps_[group] = std::move(step);
      }
      block.steps.push_back(steps_[group]);
      rest = rest.subspan(count);
    }
    return blocks_[body.get()] = std::make_shared<const Node>(Node{std::move(block)});
  }

  size_t mergeCalls(Leaves leaves, std::unique_ptr<Merger> &merger) const {
    merger = std::make_unique<Merger>(std::get<node::Dataflow>(leaves[0]->action).tiles);
    size_t count = 0;
    int64_t room = roomForCalls(graph_.target, merger->node.tiles.count);
    for (; count < std::min(leaves.size(), mostMergedCalls); ++count) {
      const auto *call = std::get_if<node::Dataflow>(&leaves[count]->action);
      if (call == nullptr || !merger->accepts(*call))
        break;
      const int64_t growth = merger->growthBy(*call, graph_);
      if (count > 0 && growth > std::max<int64_t>(room, 0))
        break;
      room -= growth;
      merger->add(*call);
    }
    return count;
  }

  NodePtr keep(std::unique_ptr<Merger> merger, const Node &first) {
    for (const View &input : merger->node.inputs)
      use(input);
    const auto merged = std::make_shared<Node>(Node{.name = first.name});
    mergers_.emplace_back(std::move(merger), merged);
    result_.libraries.push_back(merged);
    return merged;
  }

  /// How many of the first leaves can be one exchange; at least one.
  static size_t independentCopies(Leaves leaves) {
    const auto copyAt = [&](size_t index) {
      return index < leaves.size() ? std::get_if<node::Copy>(&leaves[index]->action) : nullptr;
    };
    if (copyAt(0) == nullptr || copyAt(1) == nullptr)
      return 1;
    ElementSet read;
    ElementSet written;
    size_t count = 0;
    for (; copyAt(count) != nullptr; ++count) {
      const auto &[from, to] = copyAt(count)->pairs.front();
      const std::vector<Run> source = coverOf(from);
      const std::vector<Run> destination = coverOf(to);
      if (written.intersects(source) || written.intersects(destination) ||
          read.intersects(destination))
        break;
      read.insert(source);
      written.insert(destination);
    }
    return count;
  }

  void useComputeSet(Index index) {
    if (isSeen_[index])
      return;
    isSeen_[index] = true;
    for (const Index vertex : graph_.computeSets[index].vertices) {
      result_.classes.insert(graph_.vertices[vertex].vertexClass);
      for (const Vertex::Connection &connection : graph_.vertices[vertex].connections)
        use(connection.view);
    }
  }

  void useRoutes(const node::ReplicaCopy &copy, const Node &step) {
    for (const node::ReplicaCopy::Route &route : copy.routes) {
      if (const Index last = std::max(route.sender, route.receiver); last >= graph_.replicas)
        fail<ProgramError>("a copy between replicas names replica {}, and the graph has {}", last,
                           graph_.replicas);
      use(copy.views[route.from]);
      write(copy.views[route.to], step);
    }
  }

  void chooseRing(node::AllReduce &reduce, const Node &step) {
    write(reduce.view, step);
    const Home home = ringHomeOf(reduce.size, reduce.members, reduce.tiles);
    const bool isOnRing = !isForGpu_ && claim(graph_, reduce.view, home, result_.homes);
    reduce.otherwise = isOnRing ? nullptr : blockOf(reduce.otherwise);
  }

  NodePtr stepOf(const std::vector<NodePtr> &group) {
    Node step = *group[0];
    if (const auto *call = std::get_if<node::Call>(&step.action))
      step.action = node::Repeat{1, graph_.functions[call->function]};
    std::visit(Overloaded{[&](node::Copy &copy) {
                            copy.pairs.clear();
                            for (const NodePtr &each : group) {
                              copy.pairs.push_back(std::get<node::Copy>(each->action).pairs[0]);
                              use(copy.pairs.back().first);
                              write(copy.pairs.back().second, *each);
                            }
                          },
                          [&](node::Fill &fill) { write(fill.view, step); },
                          [&](node::StreamCopy &copy) {
                            copy.toHost ? use(copy.view) : write(copy.view, step);
                          },
                          [&](node::RemoteCopy &copy) {
                            copy.stores ? use(copy.view) : write(copy.view, step);
                            if (copy.rows)
                              use(*copy.rows);
                          },
                          [&](node::ReplicaCopy &copy) { useRoutes(copy, step); },
                          [&](node::AllReduce &reduce) { chooseRing(reduce, step); },
                          [&](node::Execute &execute) { useComputeSet(execute.computeSet); },
                          [&](node::Repeat &loop) { loop.body = blockOf(loop.body); },
                          [&](node::While &loop) {
                            use(loop.predicate);
                            loop.test = blockOf(loop.test);
                            loop.body = blockOf(loop.body);
                          },
                          [&](node::Switch &choice) {
                            use(choice.control);
                            for (auto &[value, body] : choice.cases)
                              body = blockOf(body);
                            choice.otherwise = blockOf(choice.otherwise);
                          },
                          [&](node::Print &print) { use(print.view); },
                          [&](node::Timed &timed) {
                            result_.countsCycles = true;
                            if (timed.body)
                              timed.body = blockOf(timed.body);
                          },
                          [](auto &) {}},
               step.action);
    return std::make_shared<const Node>(std::move(step));
  }

  const Graph &graph_;
  bool isForGpu_;
  Schedule result_;
  /// For each variable, whether anything but a merged function's own calls touches it.
  std::vector<bool> isUsed_;
  std::vector<bool> isSeen_;
  /// What is written once and run in several places has one copy of its code.
  std::map<const Node *, NodePtr> blocks_;
  std::map<std::vector<NodePtr>, NodePtr> steps_;
  std::vector<std::pair<std::unique_ptr<Merger>, std::shared_ptr<Node>>> mergers_;
};

} // namespace

Schedule schedule(const Graph &graph, const std::vector<NodePtr> &programs, bool isForGpu) {
  return Scheduler(graph, isForGpu).run(programs);
}

} // namespace quadrel::mapped
