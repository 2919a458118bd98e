#include "compiler/tile/system/Homes.hpp"

#include "compiler/tile/system/Schedule.hpp"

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
          noteReads(job, turn, tensors);
    }
    for (size_t index = 0; index < graph_.tasks.size(); ++index)
      if (const Task &task = graph_.tasks[index]; task.writesSubject())
        writers_[task.subject] = scheme_.staging.stageOf[index] * scheme_.sharding.ways;

    // A loop or a branch can update only what is in SRAM, and so has the first claim on it. Then
    // comes all else that is written.
    std::set<TensorId> inControl;
    for (const Task &task : graph_.tasks)
      if (task.followsControl)
        inControl.insert(task.subject);
    std::vector<TensorId> order = graph_.parameters;
    std::ranges::stable_sort(order, {}, [&](TensorId id) {
      return std::pair(!inControl.contains(id),
                       graph_.tensors[id].kind != TaskTensor::Kind::Mutable);
    });
    for (const TensorId parameter : order)
      place(parameter, firstPass);
    return std::move(homes_);
  }

private:
  bool hasSamples(TensorId parameter) const {
    return scheme_.batch.parameterAxes.contains(parameter);
  }

  void noteReads(const Job &job, int64_t turn, const TaskTensors &tensors) {
    const auto note = [&](TensorId tensor, const Box &box) {
      if (!tensors[tensor].hasHomes())
        return;
      Boxes &boxes = reads_[{tensor, hasSamples(tensor) ? turn : 0}];
      Box &all = boxes.try_emplace(job.chip, box).first->second;
      all = all.hull(box);
    };
    for (const auto &[tensor, box] : job.needs)
      note(tensor, box);
    if (job.task != nullptr && job.task->kind == Task::Kind::Lookup) {
      note(job.task->subject, Box::whole(tensors[job.task->subject].frame()));
      lookedUp_.emplace(job.task->subject, job.chip);
    }
  }

  void place(TensorId parameter, int64_t firstPass) {
    const int64_t turns = hasSamples(parameter) ? scheme_.sharding.microBatches : 1;
    for (int64_t turn = 0; turn < turns; ++turn) {
      const Box whole =
          scheme_.batch.partOf(graph_.tensors, parameter, scheme_.firstSampleOf(firstPass + turn),
                               scheme_.firstSampleOf(firstPass + turn + 1));
      Boxes &boxes = reads_[{parameter, turn}];
      if (boxes.empty())
        boxes[writers_[parameter]] = whole;
      cover(boxes, whole);
      for (const auto &[chip, box] : boxes)
        homes_[parameter].push_back({chip, box, !takesRoom(parameter, chip, box)});
    }
  }

  /// Whether the box stays in the chip's SRAM.
  bool takesRoom(TensorId parameter, int64_t chip, const Box &box) {
    const int64_t bytes = residentBytes_[chip] + graph_.tensors[parameter].bytesOf(box);
    if (budget_.streams &&
        (bytes > budget_.resident * target_.tiles || lookedUp_.contains({parameter, chip})))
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
  /// Parameters, each with a chip that looks rows up in it.
  std::set<std::pair<TensorId, int64_t>> lookedUp_;
  /// A chip of the stage that writes each parameter.
  std::map<TensorId, int64_t> writers_;
  std::map<int64_t, int64_t> residentBytes_;
  Homes homes_;
};

} // namespace

Homes chooseHomes(const Scheme &scheme, const Budget &budget, int64_t share, const Target &target) {
  return scheme.graph->parameters.empty() ? Homes()
                                          : HomeChooser(scheme, budget, target).choose(share);
}

} // namespace quadrel::compiler
