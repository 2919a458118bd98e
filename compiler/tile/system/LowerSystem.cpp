#include "compiler/tile/system/LowerSystem.hpp"

#include "compiler/tile/system/ChipMemory.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"

namespace quadrel::compiler {
namespace {

/// Orders the report's ops: a task, then -1 for the hand-over before it, or 0 for itself.
using OpKey = std::pair<int64_t, int64_t>;

struct Chip {
  Chip(const Scheme &scheme, const Budget &budget, int64_t stage, const TaskTensors &tensors,
       DType partials, Planner &planner, Builder &builder)
      : builder(builder), placements([&tensors](TensorId tensor) { return tensors[tensor].info; },
                                     planner.target(), budget.policy, builder),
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
      chips_.emplace_back(scheme, budget.ofChip(chip), chip / sharding_.ways % sharding_.stages,
                          tensors_, partials, planner, *builders[chip]);
  }

  LoweredSystem run() {
    for (int64_t share = 0; share < sharding_.shares; ++share) {
      firstChip_ = share * sharding_.stages * sharding_.ways;
      const Homes homes = chooseHomes(scheme_, budget_, share, target_);
      for (const auto &[parameter, own] : homes)
        if (!tensors_[parameter].isVariable)
          for (const Home &home : own)
            at(home.chip).memory.addHome(parameter, home);
      for (int64_t turn = 0; turn < sharding_.microBatches; ++turn) {
        const int64_t pass = (share * sharding_.microBatches) + turn;
        owners_.clear();
        addVariables(homes, pass);
        lower(scheduleOf(scheme_, budget_, pass, homes, target_, tensors_));
      }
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

  void addVariables(const Homes &homes, int64_t pass) {
    for (const auto &[variable, own] : homes) {
      if (!tensors_[variable].isVariable)
        continue;
      const Box part =
          scheme_.batch.partOf(scheme_.graph->tensors, variable, scheme_.firstSampleOf(pass),
                               scheme_.firstSampleOf(pass + 1));
      for (const Home &home : own)
        if (home.box.overlaps(part)) {
          at(home.chip).memory.addHome(variable, home);
          owners_[variable].push_back({home.chip, home.box});
        }
    }
  }

  void lower(const Schedule &schedule) {
    const Uses uses(schedule);
    for (int64_t index = 0; index < std::ssize(schedule.rounds); ++index) {
      checkInterrupt();
      const Round &round = schedule.rounds[index];
      const Task *task = round.jobs.front().task;
      if (task != nullptr && task->isMarker()) {
        mark(schedule, uses, index);
        continue;
      }
      std::vector<Message> messages;
      for (const Job &job : round.jobs)
        for (const auto &request :
             at(job.chip).memory.gather(job, uses, index, opOf(job.chip, round)))
          findSenders(job.chip, request, messages);
      exchange(std::move(messages), round);
      for (const Job &job : round.jobs) {
        perform(job, round);
        if (budget_.streams)
          expectRoomForSteps(at(job.chip).builder.steps(), target_);
        for (const auto &[tensor, box] : job.results)
          owners_[tensor].push_back({job.chip, box});
        for (const TensorBox &need : job.needs)
          if (schedule.fleeting.contains(need.tensor))
            at(job.chip).memory.forget(need.tensor);
      }
      if (task != nullptr && task->writesSubject() && tensors_[task->subject].isVariable)
        for (int64_t chip = 0; chip < sharding_.stages * sharding_.ways; ++chip)
          at(chip).memory.forgetCopies(task->subject);
    }
    for (int64_t chip = 0; chip < sharding_.stages * sharding_.ways; ++chip)
      at(chip).memory.finishPass();
  }

  /// Begins or ends a block, on all the chips of a marker's round.
  void mark(const Schedule &schedule, const Uses &uses, int64_t index) {
    const Round &round = schedule.rounds[index];
    const Task &task = *round.jobs.front().task;
    const bool begins = task.kind == Task::Kind::Loop || task.kind == Task::Kind::Branch;
    if (begins)
      prepareBlock(schedule, uses, index);
    const int64_t number = meetings_++;
    for (const Job &job : round.jobs) {
      Chip &chip = at(job.chip);
      if (!begins)
        chip.memory.leaveBlock();
      if (task.kind != Task::Kind::End)
        chip.memory.enterBlock();
      const tile::BufferId predicate = chip.memory.predicateIn(task.subject);
      if (task.kind == Task::Kind::Loop)
        chip.builder.beginLoop(opOf(job.chip, round), number, predicate, task.assumedTrips);
      else if (task.kind == Task::Kind::Branch)
        chip.builder.beginBranch(opOf(job.chip, round), number, predicate);
      else if (task.kind == Task::Kind::Else)
        chip.builder.beginElse();
      else
        chip.builder.endControl();
    }
    if (task.kind == Task::Kind::End && task.nesting.depth == 1)
      inControl_.clear();
  }

  /// Makes room for a block. What a loop reads and does not change then comes to each
  /// chip once, as far as that room allows, and not in every trip.
  void prepareBlock(const Schedule &schedule, const Uses &uses, int64_t index) {
    const Round &round = schedule.rounds[index];
    const Task &marker = *round.jobs.front().task;
    std::map<int64_t, int64_t> room;
    for (const Job &job : round.jobs) {
      room[job.chip] =
          at(job.chip).memory.makeRoomForBlock(job.chip, uses, index, opOf(job.chip, round));
      inControl_.insert(job.chip);
    }
    if (marker.kind != Task::Kind::Loop)
      return;

    std::map<int64_t, Job> fetches;
    std::set<std::tuple<int64_t, TensorId, Box>> seen;
    for (int64_t inner = index + 1;
         scheme_.graph->tasks[schedule.rounds[inner].task].nesting.depth > marker.nesting.depth;
         ++inner) {
      for (const Job &job : schedule.rounds[inner].jobs)
        for (const TensorBox &need : job.needs) {
          const int64_t bytes = tensors_[need.tensor].bytesOf(need.box);
          if (bytes > room.at(job.chip) || !isWorthFetching(need, at(job.chip).memory) ||
              !seen.emplace(job.chip, need.tensor, need.box).second)
            continue;
          room.at(job.chip) -= bytes;
          fetches.try_emplace(job.chip, job.chip).first->second.needs.push_back(need);
        }
      if (inner + 1 == std::ssize(schedule.rounds))
        break;
    }
    std::vector<Message> messages;
    for (const auto &[chip, job] : fetches)
      for (const auto &request : at(chip).memory.gather(job, uses, index, opOf(chip, round)))
        findSenders(chip, request, messages);
    exchange(std::move(messages), round);
  }

  /// Whether it exists before the loop that is about to begin, and would have to come to the chip
  /// in every trip.
  bool isWorthFetching(const TensorBox &need, const ChipMemory &memory) const {
    using Kind = TaskTensor::Kind;
    const Kind kind = tensors_[need.tensor].kind;
    if (kind == Kind::Mutable || (kind == Kind::Computed && !owners_.contains(need.tensor)))
      return false;
    return !memory.hasOnChip(need) && !(kind == Kind::Weight && memory.wouldKeep(need));
  }

  /// The latest owners have a tensor. Where each way has its own copy, the same way is asked.
  void findSenders(int64_t chip, const ChipMemory::Request &request,
                   std::vector<Message> &messages) {
    const std::vector<Owner> &owners = owners_[request.part.tensor];
    std::vector<Box> wanted{request.part.box};
    for (const bool sameWay : {true, false})
      for (auto owner = owners.rbegin(); owner != owners.rend() && !wanted.empty(); ++owner) {
        if (owner->chip == chip || ((owner->chip - chip) % sharding_.ways == 0) != sameWay ||
            !owner->box.overlaps(request.part.box) ||
            !(inControl_.empty() || inControl_.contains(owner->chip)))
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
        chip.memory.overwrite(job, chip.kernels, op);
        chip.ops[op].plan =
            tensors_[job.task->subject].isVariable ? "assigned" : "kept for the next run";
        break;
      case Task::Kind::Update:
        chip.memory.update(job, chip.kernels, op, chip.ops[op]);
        break;
      case Task::Kind::Select:
        chip.memory.select(job, chip.kernels, op, chip.ops[op]);
        break;
      case Task::Kind::Control:
        meetReplicas(job, chip, op);
        break;
      default:
        break;
      }
    }
    chip.memory.adopt(job);
  }

  void meetReplicas(const Job &job, Chip &chip, int64_t op) {
    const bool gathers = job.task->space.inputs.front().operand.view.extent(1) == 1;
    const char *collective = gathers ? "all-gather" : "reduce-scatter";
    chip.builder.meet(op, meetings_++, collective, chip.memory.meetReplicas(job));
    chip.ops[op].plan = fmt::format("{} among {} replicas, {} apart", collective,
                                    job.task->replicaGroup, job.task->replicaStride);
  }

  static void compute(const Job &job, Chip &chip, int64_t op) {
    const Space &space = job.task->space;
    OpReport report{chip.ops[op].name};
    chip.kernels.lower(
        windowOf(job.task->looksUpMatrices
                     ? chip.memory.lookUpMatrices(job, chip.kernels.surroundings(), op)
                     : space,
                 job.window),
        job.task->results, op, report);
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

  LoweredSystem collect() {
    LoweredSystem system;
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
  /// The chips of the loop or branch in hand, if there is one.
  std::set<int64_t> inControl_;
  /// The next number for a meeting, a loop or a branch.
  int64_t meetings_ = 0;
};

} // namespace

LoweredSystem lowerSystem(const Scheme &scheme, const Budget &budget, DType partials,
                          Planner &planner, const std::vector<Builder *> &builders) {
  return SystemLowering(scheme, budget, partials, planner, builders).run();
}

} // namespace quadrel::compiler
