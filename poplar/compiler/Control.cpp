#include "poplar/compiler/Control.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"
#include "poplar/compiler/Waits.hpp"

namespace quadrel::mapped {
namespace {

/// Of a replica.
using Chips = std::set<int64_t>;

const std::vector<NodePtr> &nodesOf(const NodePtr &block) {
  return std::get<node::Sequence>(block->action).steps;
}

void label(std::span<tile::Step> steps, int64_t statement, bool sharesCode) {
  for (tile::Step &step : steps) {
    step.statement = statement;
    step.sharesCode = sharesCode;
    if (auto *branch = std::get_if<tile::Branch>(&step.action)) {
      label(branch->thenSteps, statement, sharesCode);
      label(branch->elseSteps, statement, sharesCode);
    } else if (auto *loop = std::get_if<tile::Loop>(&step.action)) {
      label(loop->body, statement, sharesCode);
    }
  }
}

class Writer {
public:
  Writer(const Graph &graph, Statements &statements, Assembler &assembler)
      : graph_(graph), statements_(statements), assembler_(assembler) {}

  /// Its transfers are over at its end.
  ChipSteps stepsOf(const std::function<void(ChipSteps &)> &fill) {
    ChipSteps steps(assembler_.chips());
    fill(steps);
    for (int64_t chip = 0; chip < assembler_.chips(); ++chip)
      insertWaits(steps[chip], assembler_.programOf(chip));
    return steps;
  }

  ChipSteps stepsOf(const NodePtr &block) {
    return stepsOf([&](ChipSteps &steps) { writeBlock(block, steps); });
  }

private:
  using Cases = std::span<const std::pair<int64_t, NodePtr>>;

  void writeBlock(const NodePtr &block, ChipSteps &steps) {
    for (const NodePtr &node : nodesOf(block))
      std::visit(Overloaded{[&](const node::Repeat &loop) { writeRepeat(loop, steps); },
                            [&](const node::While &loop) { writeWhile(loop, *node, steps); },
                            [&](const node::Switch &choice) { writeSwitch(choice, *node, steps); },
                            [&](const node::Timed &timed) { writeTimed(timed, *node, steps); },
                            [&](const auto &) { writeLeaf(*node, nextStatement(), steps); }},
                 node->action);
  }

  int64_t nextStatement() {
    constexpr int64_t mostStatements = 1 << 21;
    if (++statement_ > mostStatements)
      fail<Unsupported>("with every Call written out, the programs have more than {} steps: use a "
                        "Repeat for calls that follow one another",
                        mostStatements);
    return statement_;
  }

  void writeLeaf(const Node &node, int64_t number, ChipSteps &steps) {
    if (const auto *reduce = std::get_if<node::AllReduce>(&node.action);
        reduce != nullptr && reduce->otherwise) {
      for (const NodePtr &part : nodesOf(reduce->otherwise))
        writeLeaf(*part, number, steps);
    } else {
      write(statements_.of(node), number, steps);
    }
  }

  void write(const Statement &statement, int64_t statementNumber, ChipSteps &steps) {
    const bool sharesCode = !written_.insert(&statement).second;
    for (const Phase &phase : statement) {
      const int64_t number = phase.request ? assembler_.addNumber(phase.request) : -1;
      for (const auto &[chip, original] : phase.steps) {
        tile::Step &step = steps[chip].emplace_back(original);
        step.request = number;
        if (auto *offChip = std::get_if<tile::OffChip>(&step.action))
          offChip->number = number;
        label({&step, 1}, statementNumber, sharesCode);
      }
    }
  }

  void writeRepeat(const node::Repeat &repeat, ChipSteps &steps) {
    if (repeat.count == 1)
      return writeBlock(repeat.body, steps);
    const int64_t statement = nextStatement();
    const int64_t number = assembler_.addNumber();
    ChipSteps bodies = stepsOf(repeat.body);
    for (size_t chip = 0; chip < bodies.size(); ++chip) {
      if (bodies[chip].empty())
        continue;
      const int64_t op = bodies[chip].front().op;
      const bool sharesCode = bodies[chip].front().sharesCode;
      steps[chip].push_back({.action = tile::Loop{.assumedTrips = repeat.count,
                                                  .body = std::move(bodies[chip]),
                                                  .number = number,
                                                  .isCounted = true},
                             .op = op,
                             .statement = statement,
                             .sharesCode = sharesCode});
    }
  }

  void writeWhile(const node::While &loop, const Node &node, ChipSteps &steps) {
    const Predicate &predicate = predicateOf(node, loop.predicate, "while");
    const auto writeTest = [&](ChipSteps &to) {
      writeBlock(loop.test, to);
      write(predicate.delivery, nextStatement(), to);
    };
    writeTest(steps);
    const tile::Step model = decisionOf(predicate);
    const int64_t number = assembler_.addNumber();
    ChipSteps bodies = stepsOf([&](ChipSteps &body) {
      writeBlock(loop.body, body);
      writeTest(body);
    });
    for (const auto &[chip, buffer] : predicate.buffers)
      steps[chip].emplace_back(model).action = tile::Loop{
          buffer, 1, std::move(bodies[chip]), number, {loop.predicate.type, {0}, !loop.goesOnIf}};
  }

  void writeSwitch(const node::Switch &choice, const Node &node, ChipSteps &steps) {
    const Predicate &predicate = predicateOf(node, choice.control, "branch on");
    write(predicate.delivery, nextStatement(), steps);
    const std::vector<std::pair<int64_t, NodePtr>> cases(choice.cases.begin(), choice.cases.end());
    writeChoice(predicate, choice.control.type, cases, steps,
                [&](ChipSteps &to) { writeBlock(choice.otherwise, to); });
  }

  /// A branch on whether the value is among some cases, which a binary search then tells apart.
  void writeChoice(const Predicate &predicate, DType type, Cases cases, ChipSteps &steps,
                   const std::function<void(ChipSteps &)> &otherwise) {
    const tile::Step model = decisionOf(predicate);
    const int64_t number = assembler_.addNumber();
    tile::Condition condition{type, {}, true};
    for (const auto &[value, body] : cases)
      condition.values.push_back(value);
    ChipSteps taken = stepsOf([&](ChipSteps &to) { writeSearch(predicate, type, cases, to); });
    ChipSteps other = stepsOf(otherwise);
    for (const auto &[chip, buffer] : predicate.buffers)
      steps[chip].emplace_back(model).action =
          tile::Branch{buffer, std::move(taken[chip]), std::move(other[chip]), number, condition};
  }

  void writeSearch(const Predicate &predicate, DType type, Cases cases, ChipSteps &steps) {
    const size_t half = cases.size() / 2;
    if (cases.size() == 1)
      writeBlock(cases.front().second, steps);
    else if (!cases.empty())
      writeChoice(predicate, type, cases.first(half), steps,
                  [&](ChipSteps &to) { writeSearch(predicate, type, cases.subspan(half), to); });
  }

  void writeTimed(const node::Timed &timed, const Node &node, ChipSteps &steps) {
    if (!timers_.contains(&node))
      timers_[&node] = statements_.timersOf(node);
    const auto &[begin, end] = timers_.at(&node);
    write(begin, nextStatement(), steps);
    if (timed.body)
      writeBlock(timed.body, steps);
    write(end, nextStatement(), steps);
  }

  /// A step with no action yet.
  tile::Step decisionOf(const Predicate &predicate) {
    return {.op = predicate.op, .statement = nextStatement()};
  }

  const Predicate &predicateOf(const Node &node, const View &view, const std::string &kind) {
    if (!predicates_.contains(&node))
      predicates_[&node] = statements_.predicateOf(
          view, chipsOf(node), node.name.empty() ? kind + " " + graph_.describe(view) : node.name);
    return predicates_.at(&node);
  }

  /// Those that have steps for a node.
  const Chips &chipsOf(const Node &node) {
    if (const auto known = chips_.find(&node); known != chips_.end())
      return known->second;
    Chips chips;
    const auto add = [&](const NodePtr &part) {
      const Chips &more = chipsOf(*part);
      chips.insert(more.begin(), more.end());
    };
    const auto addOwn = [&] {
      for (const Phase &phase : statements_.of(node))
        for (const auto &[chip, step] : phase.steps)
          chips.insert(chip % assembler_.chipsPerReplica());
    };
    std::visit(
        Overloaded{[&](const node::Sequence &block) { std::ranges::for_each(block.steps, add); },
                   [&](const node::Repeat &loop) { add(loop.body); },
                   [&](const node::While &loop) {
                     chips = {statements_.chipOf(loop.predicate)};
                     add(loop.test);
                     add(loop.body);
                   },
                   [&](const node::Switch &choice) {
                     chips = {statements_.chipOf(choice.control)};
                     for (const auto &[value, body] : choice.cases)
                       add(body);
                     add(choice.otherwise);
                   },
                   [&](const node::Timed &) {
                     for (int64_t chip = 0; chip < assembler_.chipsPerReplica(); ++chip)
                       chips.insert(chip);
                   },
                   [&](const node::AllReduce &reduce) {
                     reduce.otherwise ? add(reduce.otherwise) : addOwn();
                   },
                   [&](const auto &) { addOwn(); }},
        node.action);
    return chips_[&node] = std::move(chips);
  }

  const Graph &graph_;
  Statements &statements_;
  Assembler &assembler_;
  int64_t statement_ = 0;
  std::set<const Statement *> written_;
  std::map<const Node *, Chips> chips_;
  std::map<const Node *, Predicate> predicates_;
  std::map<const Node *, std::pair<Statement, Statement>> timers_;
};

} // namespace

std::vector<ChipSteps> lowerControl(const Graph &graph, const Schedule &schedule,
                                    Statements &statements, Assembler &assembler) {
  Writer writer(graph, statements, assembler);
  std::vector<ChipSteps> entries;
  entries.reserve(schedule.programs.size());
  for (const NodePtr &program : schedule.programs)
    entries.push_back(writer.stepsOf(program));
  return entries;
}

} // namespace quadrel::mapped
