#include "compiler/tile/system/LowerSystem.hpp"

#include "compiler/tile/system/ChipMemory.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"

namespace quadrel::compiler {
namespace {

/// Orders the report's ops: a task, then -1 for the hand-over before it, 0 for itself, and more for
/// the ops within a Branch or a Loop.
using OpKey = std::pair<int64_t, int64_t>;

struct Chip {
  Chip(const Scheme &scheme, const Budget &budget, int64_t stage, const TaskTensors &tensors,
       DType partials, Planner &planner, Builder &builder)
      : builder(builder), placements([&tensors](TensorId tensor) { return tensors[tensor].info; },
                                     planner.target(), budget.policy.pinSlack, builder),
        kernels(partials, budget.policy.memoryShare, planner, placements, builder),
        memory(tensors, *scheme.graph->preparation, budget, scheme.staging.weightBytes[stage],
               planner, placements, builder,
               [this, end = std::ssize(scheme.graph->tasks)](bool toHost) {
                 return opFor({toHost ? end : -1, 0}, {toHost ? "copy out" : "copy in"});
               }) {}

  int64_t opFor(OpKey key, const OpReport &op) {
    const auto [entry, isNew] = keys.try_emplace(key, std::ssize(ops));
    if (isNew)
      ops.push_back(op);
    return entry->second;
  }

  Builder &builder;
  Placements placements;
  KernelLowering kernels;
  ChipMemory memory;
  std::vector<OpReport> ops;
  std::map<OpKey, int64_t> keys;
};

class SystemLowering {
public:
  SystemLowering(const Scheme &scheme, const Budget &budget, DType partials, Planner &planner,
                 const std::vector<Builder *> &builders)
      : scheme_(scheme), sharding_(scheme.sharding), budget_(budget), target_(planner.target()),
        tensors_(scheme.graph->tensors) {
    for (int64_t chip = 0; chip < sharding_.chips(); ++chip)
      chips_.emplace_back(scheme, budget, chip / sharding_.ways % sharding_.stages, tensors_,
                          partials, planner, *builders[chip]);
  }

  LoweredSystem run() {
    for (int64_t share = 0; share < sharding_.shares; ++share) {
      firstChip_ = share * sharding_.stages * sharding_.ways;
      const Homes homes = chooseHomes(scheme_, budget_, share, target_);
      for (const auto &[parameter, own] : homes)
        for (const Home &home : own)
          at(home.chip).memory.addHome(parameter, home);
      for (int64_t turn = 0; turn < sharding_.microBatches; ++turn)
        lower(scheduleOf(scheme_, budget_, (share * sharding_.microBatches) + turn, homes, target_,
                         tensors_));
    }
    return collect();
  }

private:
  struct Owner {
    int64_t chip = 0;
    Box box;
  };
  struct Message {
    int64_t from = 0;
    int64_t to = 0;
    ChipMemory::Request request;
  };

  Chip &at(int64_t chip) { return chips_[firstChip_ + chip]; }

  int64_t opOf(int64_t chip, const Round &round) {
    if (round.jobs.front().task == nullptr)
      return at(chip).opFor({round.task, -1},
                            {fmt::format("to stage {}", scheme_.staging.stageOf[round.task])});
    // A fleeting tensor is charged to the task that makes it. A half of a task is not in the graph,
    // and is charged to the round's.
    const std::vector<Task> &tasks = scheme_.graph->tasks;
    const Task *task = round.jobs.front().task;
    const bool isInGraph =
        std::less_equal()(tasks.data(), task) && std::less_equal()(task, &tasks.back());
    const int64_t index = isInGraph ? task - tasks.data() : round.task;
    const std::vector<std::string> &sources = tasks[index].sources;
    const bool named = !sources.empty() && !sources.front().empty();
    return at(chip).opFor({index, 0},
                          {.name = named ? sources.front() : fmt::format("op {}", index),
                           .nodes = sources,
                           .flops = tasks[index].space.flops});
  }

  void lower(const Schedule &schedule) {
    const Uses uses(schedule);
    owners_.clear();
    for (int64_t index = 0; index < std::ssize(schedule.rounds); ++index) {
      checkInterrupt();
      const Round &round = schedule.rounds[index];
      std::vector<Message> messages;
      for (const Job &job : round.jobs)
        for (const auto &request :
             at(job.chip).memory.gather(job, uses, index, opOf(job.chip, round)))
          findSenders(job.chip, request, messages);
      exchange(std::move(messages), round);
      for (const Job &job : round.jobs) {
        perform(job, round);
        for (const auto &[tensor, box] : job.results)
          owners_[tensor].push_back({job.chip, box});
        for (const TensorBox &need : job.needs)
          if (schedule.fleeting.contains(need.tensor))
            at(job.chip).memory.forget(need.tensor);
      }
    }
    for (int64_t chip = 0; chip < sharding_.stages * sharding_.ways; ++chip)
      at(chip).memory.finishPass();
  }

  /// The latest owners have a tensor. Where each way has its own copy, the same way is asked.
  void findSenders(int64_t chip, const ChipMemory::Request &request,
                   std::vector<Message> &messages) {
    const std::vector<Owner> &owners = owners_[request.part.tensor];
    std::vector<Box> wanted{request.part.box};
    for (const bool sameWay : {true, false})
      for (auto owner = owners.rbegin(); owner != owners.rend() && !wanted.empty(); ++owner) {
        if (owner->chip == chip || ((owner->chip - chip) % sharding_.ways == 0) != sameWay ||
            !owner->box.overlaps(request.part.box))
          continue;
        for (const Box &box : wanted)
          if (box.overlaps(owner->box))
            messages.push_back(
                {owner->chip,
                 chip,
                 {{request.part.tensor, box.intersection(owner->box)}, request.buffer}});
        subtract(wanted, owner->box);
      }
    if (!wanted.empty())
      fail<Error>("internal compiler error: no chip has a part of '{}'",
                  tensors_[request.part.tensor].info.name);
  }

  std::string collectiveOf(std::span<const Message> messages) const {
    std::set<int64_t> senders;
    std::set<int64_t> receivers;
    std::map<std::pair<TensorId, Box>, int64_t> copies;
    for (const auto &[from, to, request] : messages) {
      senders.insert(from);
      receivers.insert(to);
      ++copies[{request.part.tensor, request.part.box}];
    }
    if (messages.front().from / sharding_.ways != messages.front().to / sharding_.ways)
      return "send";
    if (tensors_[messages.front().request.part.tensor].isPartial)
      return receivers.size() == 1 ? "reduce" : "reduce-scatter";
    if (receivers.size() == 1)
      return senders.size() == 1 ? "send" : "gather";
    const bool isShared = copies.size() < messages.size() || sharding_.ways == 2;
    if (senders.size() == 1)
      return isShared ? "broadcast" : "scatter";
    return isShared ? "all-gather" : "all-to-all";
  }

  void meet(std::span<const Message> messages, const Round &round) {
    std::map<int64_t, std::vector<RemoteMove>> moves;
    for (int64_t tag = 0; tag < std::ssize(messages); ++tag) {
      const auto &[from, to, request] = messages[tag];
      std::ranges::move(at(from).memory.send(request.part, firstChip_ + to, tag, opOf(from, round)),
                        std::back_inserter(moves[from]));
      moves[to].push_back(at(to).memory.receive(request, firstChip_ + from, tag));
    }
    const std::string collective = collectiveOf(messages);
    for (const auto &[chip, own] : moves)
      at(chip).builder.meet(opOf(chip, round), meetings_, collective, own);
    ++meetings_;
  }

  /// What has spilled comes back and goes on one message at a time, so that it takes little room.
  void exchange(std::vector<Message> messages, const Round &round) {
    const auto spilled = std::ranges::stable_partition(messages, [&](const Message &message) {
      return at(message.from).memory.hasOnChip(message.request.part);
    });
    if (spilled.begin() != messages.begin())
      meet({messages.begin(), spilled.begin()}, round);
    for (const Message &message : spilled)
      meet({&message, 1}, round);
  }

  void perform(const Job &job, const Round &round) {
    Chip &chip = at(job.chip);
    if (job.task != nullptr) {
      const int64_t op = opOf(job.chip, round);
      chip.memory.bind(job);
      switch (job.task->kind) {
      case Task::Kind::Compute:
        compute(job, chip, op);
        break;
      case Task::Kind::Lookup:
        chip.memory.lookUp(job, op);
        chip.ops[op].plan = "rows from Streaming Memory";
        break;
      case Task::Kind::Overwrite:
        if (chip.memory.overwrite(job, chip.kernels, op) && job.task->followsControl)
          copiedWhole_.insert(job.task->subject);
        chip.ops[op].plan = "kept for the next run";
        break;
      case Task::Kind::Update:
        chip.memory.update(job, chip.kernels, op, chip.ops[op]);
        break;
      case Task::Kind::Control:
        control(job, chip, round.task);
        break;
      }
    }
    chip.memory.adopt(job);
  }

  static void compute(const Job &job, Chip &chip, int64_t op) {
    const Space &space = job.task->space;
    OpReport report{chip.ops[op].name};
    chip.kernels.lower(windowOf(space, job.window), job.task->results, op, report);
    if (!chip.ops[op].plan.empty())
      return;
    std::string window;
    for (size_t axis = 0; axis < space.axes.size(); ++axis)
      if (const int64_t extent = job.window.shape()[axis]; extent < space.axes[axis].extent)
        window += fmt::format("{}{} {} of {}", window.empty() ? "" : ", ", space.axes[axis].name,
                              extent, space.axes[axis].extent);
    chip.ops[op].plan =
        window.empty() ? report.plan : fmt::format("in parts ({}): {}", window, report.plan);
    chip.ops[op].tiles = report.tiles;
  }

  static void control(const Job &job, Chip &chip, int64_t task) {
    const int64_t first = std::ssize(chip.ops);
    lowerStep(*job.task->control, chip.placements, chip.kernels, chip.builder, chip.ops);
    for (int64_t op = first; op < std::ssize(chip.ops); ++op)
      chip.keys[{task, op - first + 1}] = op;
  }

  LoweredSystem collect() {
    LoweredSystem system;
    for (const TensorId parameter : copiedWhole_)
      system.assumptions.push_back(
          fmt::format("'{}' is copied whole after a loop or a branch updates it, as it lies in "
                      "Streaming Memory or on several chips",
                      tensors_[parameter].info.name));
    std::map<OpKey, OpReport> all;
    for (const Chip &chip : chips_)
      for (const auto &[key, op] : chip.keys)
        if (OpReport &report = all[key]; report.plan.empty())
          report = chip.ops[op];
    std::map<OpKey, int64_t> numbers;
    for (auto &[key, report] : all) {
      numbers[key] = std::ssize(system.ops);
      system.ops.push_back(std::move(report));
    }
    for (Chip &chip : chips_) {
      Axes &ops = system.opsOfChips.emplace_back(chip.ops.size());
      for (const auto &[key, op] : chip.keys)
        ops[op] = numbers.at(key);
      system.chips.push_back({.ops = std::move(chip.ops),
                              .codelets = chip.kernels.codelets(),
                              .remotes = chip.memory.takeRemotes()});
    }
    return system;
  }

  const Scheme &scheme_;
  const Sharding &sharding_;
  const Budget &budget_;
  const Target &target_;
  TaskTensors tensors_;
  std::deque<Chip> chips_;
  /// Of the share in hand.
  int64_t firstChip_ = 0;
  std::map<TensorId, std::vector<Owner>> owners_;
  int64_t meetings_ = 0;
  std::set<TensorId> copiedWhole_;
};

} // namespace

LoweredSystem lowerSystem(const Scheme &scheme, const Budget &budget, DType partials,
                          Planner &planner, const std::vector<Builder *> &builders) {
  return SystemLowering(scheme, budget, partials, planner, builders).run();
}

} // namespace quadrel::compiler
