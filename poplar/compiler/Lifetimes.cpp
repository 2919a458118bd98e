#include "poplar/compiler/Lifetimes.hpp"

#include "lib/support/Overloaded.hpp"

namespace quadrel::mapped {
namespace {

class Walk {
public:
  explicit Walk(const Graph &graph) : graph_(graph) {}

  std::map<Index, Lifetime> run(const Schedule &schedule) {
    for (const NodePtr &program : schedule.programs)
      walk(program);
    for (const auto *handles : {&graph_.hostReads, &graph_.hostWrites})
      for (const auto &[name, view] : *handles)
        use(view);
    std::map<Index, Lifetime> lifetimes;
    for (const auto &[variable, result] : results_)
      if (!result.lasts && !schedule.homes.contains(variable))
        lifetimes[variable] = result.lifetime;
    return lifetimes;
  }

private:
  /// A block that the walk is in.
  struct Level {
    int64_t start = 0;
    /// Its own results that its current step uses, however deep within.
    std::vector<Index> used;
  };
  struct Result {
    bool lasts = true;
    /// Which Level its call was in.
    size_t depth = 0;
    int64_t blockStart = 0;
    Lifetime lifetime;
  };

  void touch(Index variable, bool isDefinition) {
    if (!graph_.variables[variable].isResult)
      return;
    const auto [entry, isNew] = results_.try_emplace(variable);
    Result &result = entry->second;
    if (isNew && isDefinition)
      result = {false, levels_.size() - 1, levels_.back().start, {now_}};
    result.lasts |= repeats_ > 0 || result.depth >= levels_.size() ||
                    levels_[result.depth].start != result.blockStart;
    if (!result.lasts)
      levels_[result.depth].used.push_back(variable);
  }

  void use(const View &view) {
    forEachVariable(view, [&](Index variable) { touch(variable, false); });
  }

  void useComputeSet(Index index) {
    const auto [entry, isNew] = computeSets_.try_emplace(index);
    for (size_t i = 0; isNew && i < graph_.computeSets[index].vertices.size(); ++i)
      for (const auto &connection :
           graph_.vertices[graph_.computeSets[index].vertices[i]].connections)
        forEachVariable(connection.view, [&](Index variable) {
          if (graph_.variables[variable].isResult)
            entry->second.insert(variable);
        });
    for (const Index variable : entry->second)
      touch(variable, false);
  }

  /// A block that is entered from several places is walked twice, and all that it uses lasts.
  void walk(const NodePtr &block) {
    const int visits = ++visits_[block.get()];
    if (!block || visits > 2)
      return;
    repeats_ += visits - 1;
    levels_.push_back({++now_});
    for (const NodePtr &step : std::get<node::Sequence>(block->action).steps) {
      ++now_;
      take(*step);
      for (const Index variable : std::exchange(levels_.back().used, {}))
        results_[variable].lifetime.last = now_;
    }
    levels_.pop_back();
    repeats_ -= visits - 1;
  }

  void take(const Node &step) {
    std::visit(Overloaded{[&](const node::Copy &copy) {
                            for (const auto &[from, to] : copy.pairs) {
                              use(from);
                              use(to);
                            }
                          },
                          [&](const node::RemoteCopy &copy) {
                            use(copy.view);
                            if (copy.rows)
                              use(*copy.rows);
                          },
                          [&](const node::ReplicaCopy &copy) {
                            for (const View &view : copy.views)
                              use(view);
                          },
                          [&](const node::AllReduce &reduce) {
                            use(reduce.view);
                            walk(reduce.otherwise);
                          },
                          [&](const node::Execute &execute) { useComputeSet(execute.computeSet); },
                          [&](const node::Dataflow &calls) {
                            for (const View &view : calls.inputs)
                              use(view);
                            for (const View &view : calls.outputs)
                              forEachVariable(view, [&](Index variable) {
                                touch(variable, calls.defines.contains(variable));
                              });
                          },
                          [&](const node::Repeat &loop) { walk(loop.body); },
                          [&](const node::While &loop) {
                            walk(loop.test);
                            use(loop.predicate);
                            walk(loop.body);
                          },
                          [&](const node::Switch &choice) {
                            use(choice.control);
                            for (const auto &[value, body] : choice.cases)
                              walk(body);
                            walk(choice.otherwise);
                          },
                          [&](const node::Timed &timed) { walk(timed.body); },
                          [&](const auto &other) {
                            if constexpr (requires { other.view; })
                              use(other.view);
                          }},
               step.action);
  }

  const Graph &graph_;
  int64_t now_ = 0;
  std::vector<Level> levels_;
  std::map<const Node *, int> visits_;
  /// How many of the levels are on their second walk.
  int repeats_ = 0;
  std::map<Index, Result> results_;
  std::map<Index, std::set<Index>> computeSets_;
};

} // namespace

std::map<Index, Lifetime> lifetimesOf(const Graph &graph, const Schedule &schedule) {
  return Walk(graph).run(schedule);
}

} // namespace quadrel::mapped
