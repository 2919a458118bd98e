#include "compiler/tile/system/Homes.hpp"

#include "compiler/tile/system/Schedule.hpp"

#include <set>
#include <utility>

namespace quadrel::compiler {
namespace {

/// By chip.
using Boxes = std::map<int64_t, Box>;

/// Grows the boxes until they cover `whole`. Those at the edges of their hull grow outwards, and
/// the first takes whatever is still left.
void cover(Boxes &boxes, const Box &whole) {
  Box hull = boxes.begin()->second;
  for (const auto &[chip, box] : boxes)
    hull = hull.hull(box);
  std::vector<Box> left{whole};
  for (auto &[chip, box] : boxes) {
    for (size_t axis = 0; axis < whole.low.size(); ++axis) {
      if (box.low[axis] == hull.low[axis])
        box.low[axis] = whole.low[axis];
      if (box.high[axis] == hull.high[axis])
        box.high[axis] = whole.high[axis];
    }
    subtract(left, box);
  }
  for (const Box &box : left)
    boxes.begin()->second = boxes.begin()->second.hull(box);
}

class HomeChooser {
public:
  HomeChooser(const Scheme &scheme, const Budget &budget, const Target &target)
      : scheme_(scheme), graph_(*scheme.graph), budget_(budget), target_(target) {}

  Homes choose(int64_t share) {
    const int64_t firstPass = share * scheme_.sharding.microBatches;
    TaskTensors tensors = graph_.tensors;
    for (int64_t turn = 0; turn < scheme_.sharding.microBatches; ++turn) {
      const Schedule schedule =
          scheduleOf(scheme_, budget_, firstPass + turn, {}, target_, tensors);
      for (const Round &round : schedule.rounds)
        for (const Job &job : round.jobs)
          noteReads(job, turn, graph_.tasks[round.task].nesting.depth > 0, tensors);
    }
    for (size_t index = 0; index < graph_.tasks.size(); ++index)
      if (const Task &task = graph_.tasks[index]; task.writesSubject())
        writers_[task.subject] = index;
      else if (task.isMarker())
        predicates_.insert(task.subject);
    for (size_t index = 0; index < graph_.tasks.size(); ++index)
      if (graph_.tasks[index].kind == Task::Kind::Update && graph_.tasks[index].nesting.depth > 0)
        scatters_[graph_.tasks[index].subject] = index;

    // Variables have the first claim on SRAM, from the smallest up. Then comes what loops
    // read, and then all else that is written.
    std::vector<TensorId> order = graph_.parameters;
    std::ranges::stable_sort(order, {}, [&](TensorId id) {
      const TaskTensor &tensor = graph_.tensors[id];
      return std::tuple(!tensor.isVariable, !readInControl_.contains(id) && !tensor.isVariable,
                        tensor.kind != TaskTensor::Kind::Mutable,
                        tensor.isVariable ? tensor.info.type.byteSize() : 0);
    });
    for (const TensorId parameter : order)
      if (!predicates_.contains(parameter))
        place(parameter, firstPass);
    placePredicates();
    return std::move(homes_);
  }

private:
  bool hasSamples(TensorId parameter) const {
    return scheme_.batch.parameterAxes.contains(parameter);
  }

  void noteReads(const Job &job, int64_t turn, bool isInControl, const TaskTensors &tensors) {
    const auto note = [&](TensorId tensor, const Box &box, bool mustBeLocal) {
      Boxes &boxes = (mustBeLocal ? reads_ : laterReads_)[{tensor, hasSamples(tensor) ? turn : 0}];
      Box &all = boxes.try_emplace(job.chip, box).first->second;
      all = all.hull(box);
    };
    for (const auto &[tensor, box] : job.needs) {
      if (!tensors[tensor].hasHomes())
        continue;
      note(tensor, box, isInControl || !tensors[tensor].isVariable);
      if (isInControl)
        readInControl_.insert(tensor);
    }
    if (job.task != nullptr && job.task->looksUpMatrices) {
      const auto [table, box] = matricesOf(*job.task, job.window, tensors);
      note(table, box, true);
      lookedUp_.emplace(table, job.chip);
    }
    if (job.task == nullptr || !tensors[job.task->subject].hasHomes())
      return;
    const TensorId table = job.task->subject;
    if (job.task->kind == Task::Kind::Lookup) {
      note(table, Box::whole(tensors[table].frame()), true);
      lookedUp_.emplace(table, job.chip);
    } else if (job.task->kind == Task::Kind::Select) {
      note(table, tableBoxOf(*job.task, job.window, tensors), true);
    }
  }

  void place(TensorId parameter, int64_t firstPass) {
    const int64_t turns = hasSamples(parameter) ? scheme_.sharding.microBatches : 1;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Box whole =
          scheme_.batch.partOf(graph_.tensors, parameter, scheme_.firstSampleOf(firstPass + turn),
                               scheme_.firstSampleOf(firstPass + turn + 1));
      Boxes &boxes = reads_[{parameter, turn}];
      if (boxes.empty() && scatters_.contains(parameter))
        boxes = acrossRows(scatters_.at(parameter), whole);
      if (boxes.empty())
        boxes = laterReads_[{parameter, turn}];
      if (const auto writer = writers_.find(parameter); boxes.empty() && writer != writers_.end())
        boxes = amongWays(writer->second, scheme_.divisions[writer->second], whole);
      if (boxes.empty())
        boxes[0] = whole;
      cover(boxes, whole);
      for (const auto &[chip, box] : boxes)
        homes_[parameter].push_back({chip, box, !takesRoom(parameter, chip, box)});
    }
  }

  /// Divides what an Update writes among the ways of its stage, so that each has a part of every
  /// row.
  Boxes acrossRows(size_t update, const Box &whole) const {
    return amongWays(update, divideTable(graph_.tasks[update].space, whole, scheme_.sharding.ways),
                     whole);
  }

  /// The parts of a box that a division gives to the ways of a task's stage.
  Boxes amongWays(size_t task, const Division &division, const Box &whole) const {
    const int64_t ways = scheme_.sharding.ways;
    Boxes boxes;
    for (int64_t way = 0; way < ways; ++way)
      if (std::optional<Box> box = division.windowOf(whole, way))
        boxes[(scheme_.staging.stageOf[task] * ways) + way] = std::move(*box);
    return boxes;
  }

  /// The chips that take part in an outermost loop or branch, and in all within it, are those of
  /// its stages and those with homes that it writes.
  void placePredicates() {
    std::set<int64_t> chips;
    std::set<TensorId> predicates;
    const int64_t ways = scheme_.sharding.ways;
    for (size_t index = 0; index < graph_.tasks.size(); ++index) {
      const Task &task = graph_.tasks[index];
      if (task.nesting.depth == 0 && !task.isMarker())
        continue;
      for (int64_t way = 0; way < ways; ++way)
        chips.insert((scheme_.staging.stageOf[index] * ways) + way);
      // No stage of a step of training hands on what the others made, so any may be asked for it.
      for (int64_t stage = 0; scheme_.isTraining && stage < scheme_.sharding.stages; ++stage)
        chips.insert(stage);
      if (task.isMarker())
        predicates.insert(task.subject);
      else if (task.writesSubject())
        for (const Home &home : homes_[task.subject])
          chips.insert(home.chip);
      if (task.kind != Task::Kind::End || task.nesting.depth > 1)
        continue;
      for (const TensorId predicate : std::exchange(predicates, {}))
        for (const int64_t chip : chips)
          homes_[predicate].push_back({chip, Box::whole({1})});
      chips.clear();
    }
  }

  /// Whether the box stays in the chip's SRAM.
  bool takesRoom(TensorId parameter, int64_t chip, const Box &box) {
    const Budget &budget = budget_.ofChip(chip);
    if (const TaskTensor &tensor = graph_.tensors[parameter];
        tensor.isVariable && budget.streams && !lookedUp_.contains({parameter, chip})) {
      // Small variables take some of the room for temporaries, even where no weight may stay.
      if (const int64_t bytes = variableBytes_[chip] + tensor.bytesOf(box);
          bytes * 4 <= budget.held * target_.tiles &&
          !(scheme_.isTraining && budget.resident > 0)) {
        variableBytes_[chip] = bytes;
        return true;
      }
      // A large one of which a trip moves only some rows leaves the room to weights.
      if (!readInControl_.contains(parameter) && !scheme_.isTraining &&
          tensor.bytesOf(box) * 32 > target_.tiles * target_.tileBytes)
        return false;
    }
    // A step of training has hundreds of small parameters. The code to stream one would take more
    // of a tile than it does.
    if (scheme_.isTraining && budget.resident > 0 && !lookedUp_.contains({parameter, chip}) &&
        graph_.tensors[parameter].bytesOf(box) <= target_.tiles * 2 * target_.stepCodeBytes)
      return true;
    const int64_t bytes = residentBytes_[chip] + graph_.tensors[parameter].bytesOf(box);
    if (budget.streams &&
        (bytes > budget.resident * target_.tiles || lookedUp_.contains({parameter, chip})))
      return false;
    residentBytes_[chip] = bytes;
    return true;
  }

  const Scheme &scheme_;
  const TaskGraph &graph_;
  const Budget &budget_;
  const Target &target_;
  /// By parameter and micro-batch.
  std::map<std::pair<TensorId, int64_t>, Boxes> reads_;
  /// The same for what is read of variables after their loops and branches. Messages can serve
  /// that.
  std::map<std::pair<TensorId, int64_t>, Boxes> laterReads_;
  /// What a loop or a branch reads other than by rows.
  std::set<TensorId> readInControl_;
  std::set<TensorId> predicates_;
  /// For each tensor that a loop or a branch scatters into, a task that does so.
  std::map<TensorId, size_t> scatters_;
  /// Parameters, each with a chip that looks rows up in it.
  std::set<std::pair<TensorId, int64_t>> lookedUp_;
  /// The last task that writes each parameter.
  std::map<TensorId, size_t> writers_;
  std::map<int64_t, int64_t> residentBytes_;
  std::map<int64_t, int64_t> variableBytes_;
  Homes homes_;
};

} // namespace

Homes chooseHomes(const Scheme &scheme, const Budget &budget, int64_t share, const Target &target) {
  return scheme.graph->parameters.empty() ? Homes()
                                          : HomeChooser(scheme, budget, target).choose(share);
}

} // namespace quadrel::compiler
