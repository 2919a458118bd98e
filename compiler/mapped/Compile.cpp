#include "compiler/mapped/Compile.hpp"

#include "compiler/cuda/Compile.hpp"
#include "compiler/mapped/Libraries.hpp"
#include "compiler/mapped/Schedule.hpp"
#include "compiler/mapped/Supersteps.hpp"
#include "lib/mapped/Prices.hpp"
#include "lib/support/Fail.hpp"
#include "lib/tile/Clock.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

using Steps = std::vector<Step>;

class Compiler {
public:
  Compiler(const Graph &graph, const std::vector<NodePtr> &programs, const CompileOptions &options)
      : graph_(graph), target_(graph.target), options_(options),
        schedule_(schedule(graph, programs)), memory_(graph, schedule_) {}

  Executable run() {
    result_.report.target = target_;
    result_.replicas = graph_.replicas;
    result_.report.devices = result_.report.target.devices *= graph_.replicas;
    result_.classes = graph_.classes;
    result_.streams = graph_.streams;
    result_.remoteBuffers = graph_.remoteBuffers;
    if (!schedule_.classes.empty())
      code_.emplace(graph_, schedule_.classes);
    // A GPU needs no plan for tiles, unless the program asks what that would take.
    if (!options_.gpu || schedule_.countsCycles)
      for (const NodePtr &calls : schedule_.libraries)
        plans_[calls.get()] =
            planLibrary(graph_, *calls, memory_, options_.generateCode && !options_.gpu);
    for (const NodePtr &program : schedule_.programs)
      result_.programs.push_back(blockOf(program));
    for (const auto &[name, view] : graph_.hostWrites)
      result_.hostWrites[name] = hostExchange(view, false);
    for (const auto &[name, view] : graph_.hostReads)
      result_.hostReads[name] = hostExchange(view, true);
    countCode();
    memory_.describe(result_);
    auto &peaks = result_.report.tilePeakBytes;
    while (std::ssize(peaks) < result_.report.devices)
      peaks.push_back(Axes(peaks[peaks.size() - target_.devices]));
    countRemoteBuffers();
    if (result_.report.fits() && options_.generateCode) {
      addInitialValues();
      if (code_)
        result_.code = options_.gpu ? code_->generateForGpu() : code_->generateForHost();
    }
    return std::move(result_);
  }

private:
  Index addExchange(std::vector<Move> moves, int64_t hostBytes = 0) {
    result_.exchanges.push_back({std::move(moves), hostBytes});
    return static_cast<Index>(result_.exchanges.size() - 1);
  }

  Index hostExchange(const View &view, bool toHost) {
    const std::vector<Span> chip = memory_.locate(view);
    const std::vector<Span> host{denseSpan(hostTile, 0, view)};
    std::vector<Move> moves;
    addMoves(toHost ? chip : host, toHost ? host : chip, sizeOf(view.type), moves);
    return addExchange(std::move(moves), view.bytes());
  }

  Port portOf(const View &view) { return {hostExchange(view, true), {view.type, view.shape()}}; }

  /// A step that is charged to these ops.
  Step charged(decltype(Step::action) action, std::vector<OpReport> ops) {
    std::vector<OpReport> &all = result_.report.ops;
    Step step{std::move(action), static_cast<Index>(all.size()), static_cast<Index>(ops.size())};
    std::ranges::move(ops, std::back_inserter(all));
    return step;
  }

  Step charged(decltype(Step::action) action, const std::string &kind, const Cycles &cycles) {
    const std::string &name = node_->name.empty() ? kind : node_->name;
    return charged(std::move(action), {{.name = name, .nodes = {name}, .cycles = cycles}});
  }

  /// Adds a step that is charged to no op, and its cycles to `sum`.
  void exchange(std::vector<Move> moves, Cycles &sum, Steps &steps) {
    if (moves.empty())
      return;
    tile::addCycles(sum, priceExchange(moves, target_, memory_.exchangeCode));
    steps.push_back({step::Copy{addExchange(std::move(moves))}});
  }

  void chargeLast(Steps &steps, const std::string &kind, const Cycles &cycles) {
    if (!steps.empty())
      steps.back() = charged(steps.back().action, kind, cycles);
  }

  void assume(const std::string &assumption) {
    if (std::ranges::count(result_.report.assumptions, assumption) == 0)
      result_.report.assumptions.push_back(assumption);
  }

  Index blockOf(const NodePtr &body) {
    if (const auto known = blocks_.find(body.get()); known != blocks_.end())
      return known->second;
    const Node *outer = node_;
    Steps block;
    for (const NodePtr &node : std::get<node::Sequence>(body->action).steps) {
      if (!steps_.contains(node.get())) {
        node_ = node.get();
        Steps own = std::visit([&](const auto &action) { return lower(action); }, node->action);
        steps_[node.get()] = std::move(own);
      }
      std::ranges::copy(steps_[node.get()], std::back_inserter(block));
    }
    node_ = outer;
    result_.blocks.push_back(std::move(block));
    return blocks_[body.get()] = static_cast<Index>(result_.blocks.size() - 1);
  }

  /// The schedule has none of these among a block's steps.
  static Steps lower(const node::Sequence &) { return {}; }
  static Steps lower(const node::Call &) { return {}; }

  Steps lower(const node::Copy &copy) {
    const std::string kind = "copy to " + graph_.describe(copy.pairs[0].second);
    Memory::Scratch scratch(memory_, kind);
    std::vector<Move> first;
    std::vector<Move> second;
    for (const auto &[from, to] : copy.pairs) {
      const std::vector<Span> source = memory_.locate(from);
      const std::vector<Span> destination = memory_.locate(to);
      const int64_t bytes = sizeOf(to.type);
      ElementSet read;
      read.insert(coverOf(from));
      if (!read.intersects(coverOf(to))) {
        addMoves(source, destination, bytes, first);
      } else if (!sameElements(from, to)) {
        std::vector<Span> held = destination;
        for (Span &span : held)
          span = {span.tile, scratch.take(span.tile, span.count * bytes, bytes), span.count, bytes};
        addMoves(source, held, bytes, first);
        addMoves(held, destination, bytes, second);
      }
    }
    Steps steps;
    Cycles cycles;
    exchange(std::move(first), cycles, steps);
    exchange(std::move(second), cycles, steps);
    chargeLast(steps, kind, cycles);
    return steps;
  }

  Steps lower(const node::Fill &fill) {
    const int64_t bytes = sizeOf(fill.view.type);
    std::vector<Span> spans;
    memory_.locate(coverOf(fill.view), spans);
    std::vector<Move> moves;
    moves.reserve(spans.size());
    for (const Span &span : spans)
      moves.push_back({immediateTile, span.tile, static_cast<int64_t>(fill.value.bits),
                       span.address, bytes, span.count, 0, span.step});
    Steps steps;
    Cycles cycles;
    exchange(std::move(moves), cycles, steps);
    chargeLast(steps, "fill", cycles);
    return steps;
  }

  Steps lower(const node::StreamCopy &copy) {
    return {
        charged(step::StreamCopy{copy.stream, copy.toHost, hostExchange(copy.view, copy.toHost)},
                "stream '" + graph_.streams[copy.stream].name + "'",
                priceHostCopy(copy.view.bytes(), target_))};
  }

  Steps lower(const node::RemoteCopy &copy) {
    step::RemoteCopy action{copy.buffer, copy.stores, hostExchange(copy.view, copy.stores)};
    if (copy.rows)
      action.rows = portOf(*copy.rows);
    return {charged(action, "remote buffer '" + graph_.remoteBuffers[copy.buffer].name + "'",
                    priceRemoteCopy(copy.view.bytes(), target_))};
  }

  Steps lower(const node::ReplicaCopy &copy) {
    step::ReplicaCopy action;
    std::vector<Move> moves;
    const auto tiles = static_cast<Index>(memory_.code.size());
    const auto spansOf = [&](Index view, Index replica) {
      std::vector<Span> spans = memory_.locate(copy.views[view]);
      for (Span &span : spans)
        span.tile += replica * tiles;
      return spans;
    };
    std::map<std::pair<Index, bool>, Index> exchanges;
    const auto exchangeOf = [&](Index view, bool sends) {
      if (!exchanges.contains({view, sends}))
        exchanges[{view, sends}] = hostExchange(copy.views[view], sends);
      return exchanges[{view, sends}];
    };
    for (const auto &[sender, receiver, from, to] : copy.routes) {
      action.routes.push_back({sender, receiver, exchangeOf(from, true), exchangeOf(to, false)});
      addMoves(spansOf(from, sender), spansOf(to, receiver), sizeOf(copy.views[to].type), moves);
    }
    Target whole = target_;
    whole.devices *= graph_.replicas;
    Axes code(tiles * graph_.replicas);
    const Cycles cycles = priceExchange(moves, whole, code);
    for (Index tile = 0; tile < tiles; ++tile) {
      int64_t most = 0;
      for (int64_t replica = 0; replica < graph_.replicas; ++replica)
        most = std::max(most, code[(replica * tiles) + tile]);
      memory_.exchangeCode[tile] += most;
    }
    return {charged(std::move(action), "copy between replicas", cycles)};
  }

  Steps lower(const node::Execute &execute) {
    Steps &steps = computeSets_[execute.computeSet];
    if (!steps.empty())
      return steps;
    LoweredComputeSet set = lowerComputeSet(graph_, execute.computeSet, memory_, *code_);
    for (const Index type : set.assumed)
      assume(fmt::format("data decides a trip count in vertex {}: taken as the length of its "
                         "longest field",
                         graph_.classes[type].name));
    for (const Sharing &sharing : set.step.shared)
      assume(fmt::format("the vertices of '{}' that share '{}' write different parts of it",
                         set.step.name, sharing.tensor));
    set.cost.nodes = {set.cost.name};
    exchange(std::move(set.before), set.cost.cycles, steps);
    steps.push_back({step::Compute{static_cast<Index>(result_.supersteps.size())}});
    result_.supersteps.push_back(std::move(set.step));
    exchange(std::move(set.after), set.cost.cycles, steps);
    steps.back() = charged(steps.back().action, {set.cost});
    return steps;
  }

  Steps lower(const node::Dataflow &calls) {
    PlannedLibrary &plan = plans_[node_];
    std::ranges::for_each(plan.assumptions, [&](const std::string &each) { assume(each); });
    const auto price = [&](const std::vector<Move> &moves, const char *what) {
      return OpReport{.name = node_->name + what,
                      .nodes = {node_->name},
                      .cycles = priceExchange(moves, target_, memory_.exchangeCode)};
    };
    if (!plan.before.empty())
      plan.ops.insert(plan.ops.begin(), price(plan.before, "/operands"));
    if (!plan.after.empty())
      plan.ops.push_back(price(plan.after, "/results"));
    const Step call =
        charged(step::Library{static_cast<Index>(result_.libraries.size())}, std::move(plan.ops));
    Library &library = result_.libraries.emplace_back();
    if (!options_.gpu) {
      library = {plan.program, calls.tiles.first};
      return {{step::Copy{addExchange(std::move(plan.before))}},
              call,
              {step::Copy{addExchange(std::move(plan.after))}}};
    }
    for (const View &view : calls.inputs)
      library.inputs.push_back(hostExchange(view, true));
    for (const View &view : calls.outputs)
      library.outputs.push_back(hostExchange(view, false));
    library.onGpu = std::make_shared<const cuda::Program>(
        compiler::compileForCuda({calls.function}, *options_.gpu, {}));
    return {call};
  }

  Steps lower(const node::Repeat &loop) { return {{step::Repeat{loop.count, blockOf(loop.body)}}}; }

  Steps lower(const node::While &loop) {
    return {charged(
        step::While{blockOf(loop.test), portOf(loop.predicate), loop.goesOnIf, blockOf(loop.body)},
        "while " + graph_.describe(loop.predicate), priceDecision(target_))};
  }

  Steps lower(const node::Switch &choice) {
    step::Switch action{portOf(choice.control), {}, blockOf(choice.otherwise)};
    for (const auto &[value, body] : choice.cases)
      action.cases[value] = blockOf(body);
    return {
        charged(action, "branch on " + graph_.describe(choice.control), priceDecision(target_))};
  }

  Steps lower(const node::Print &print) {
    return {charged(step::Print{print.title, portOf(print.view), print.format},
                    "print " + graph_.describe(print.view),
                    priceHostCopy(print.view.bytes(), target_))};
  }

  Steps lower(const node::Timed &timed) {
    step::Timed action{.exchange = hostExchange(timed.result, false)};
    if (timed.body)
      action.body = blockOf(timed.body);
    return {charged(action, "cycle count", {.sync = target_.syncCycles})};
  }

  static Steps lower(const node::Abort &abort) { return {{abort}}; }

  void countCode() {
    int64_t steps = 0;
    for (const Steps &block : result_.blocks)
      steps += std::ssize(block);
    for (int64_t &bytes : memory_.code)
      bytes += steps * target_.stepCodeBytes;
    std::set<std::pair<Index, Index>> present;
    for (const Superstep &step : result_.supersteps)
      for (const VertexCall &call : step.calls)
        present.emplace(call.tile, call.vertexClass);
    for (const auto &[tile, type] : present) {
      const auto size = code_->sizeOf(type);
      memory_.code[tile] += size.codeBytes;
      memory_.stacks[tile] =
          std::max(memory_.stacks[tile], target_.stackBytes + (size.stackBytes * target_.workers));
    }
  }

  void countRemoteBuffers() {
    int64_t &bytes = result_.report.streamingBytes;
    const int64_t room =
        target_.streamingBytes * ceilDiv(result_.report.devices, target_.machineChips);
    for (const Channel &buffer : graph_.remoteBuffers) {
      bytes += graph_.replicas * buffer.rows * buffer.rowBytes();
      if (bytes > room)
        fail<DoesNotFit>("remote buffer '{}' does not fit: with it they take {} bytes, and {} has "
                         "{} of Streaming Memory",
                         buffer.name, bytes, target_.name, room);
    }
  }

  /// All in one exchange.
  void addInitialValues() {
    std::vector<Move> moves;
    std::vector<std::byte> &bytes = result_.initialBytes;
    for (Index index = 0; index < std::ssize(graph_.variables); ++index) {
      const std::vector<std::byte> &initial = graph_.variables[index].initial;
      if (graph_.variables[index].isReplicaIndex)
        result_.replicaIndices.push_back(addExchange(memory_.load(index), sizeof(std::uint32_t)));
      if (initial.empty())
        continue;
      bytes.resize(roundUp(std::ssize(bytes), 8));
      for (Move move : memory_.load(index)) {
        move.from += std::ssize(bytes);
        moves.push_back(move);
      }
      bytes.insert(bytes.end(), initial.begin(), initial.end());
    }
    result_.initialExchange = addExchange(std::move(moves), std::ssize(bytes));
  }

  const Graph &graph_;
  const Target &target_;
  const CompileOptions &options_;
  Schedule schedule_;
  Memory memory_;
  std::optional<vertex::VertexProgram> code_;
  Executable result_;

  std::map<const Node *, PlannedLibrary> plans_;
  std::map<const Node *, Index> blocks_;
  std::map<const Node *, Steps> steps_;
  std::map<Index, Steps> computeSets_;
  /// The node being lowered.
  const Node *node_ = nullptr;
};

} // namespace

Executable compile(const Graph &graph, const std::vector<NodePtr> &programs,
                   const CompileOptions &options) {
  return Compiler(graph, programs, options).run();
}

} // namespace quadrel::mapped
