#include "compiler/tile/system/Schedule.hpp"

#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/system/Fleeting.hpp"
#include "compiler/tile/system/RunningSums.hpp"
#include "compiler/tile/system/Slices.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

/// By way. One that has no part in a task has none.
using Windows = std::vector<std::optional<Box>>;

/// Each way's slice with this number, if it has so many.
Windows windowsAt(const std::vector<std::vector<Box>> &slices, size_t slice) {
  Windows windows;
  for (const std::vector<Box> &own : slices)
    windows.push_back(slice < own.size() ? std::optional(own[slice]) : std::nullopt);
  return windows;
}

class Scheduler {
public:
  Scheduler(const Scheme &scheme, const Budget &budget, int64_t pass, const Target &target,
            TaskTensors &tensors)
      : scheme_(scheme), tasks_(scheme.graph->tasks), target_(target), tensors_(tensors),
        ways_(scheme.sharding.ways), streams_(budget.streams),
        sliceBytes_(budget.slice * target.tiles), heldBytes_(budget.held * target.tiles),
        fleeting_(scheme, budget, target, scheme.firstSampleOf(pass),
                  scheme.firstSampleOf(pass + 1), tensors) {}

  Schedule run(int64_t pass, const Homes &homes) {
    const int64_t first = scheme_.firstSampleOf(pass);
    const int64_t last = scheme_.firstSampleOf(pass + 1);
    const bool isLastOfShare = (pass + 1) % scheme_.sharding.microBatches == 0;
    for (const auto &[tensor, maker] : fleeting_.makers())
      schedule_.fleeting.insert(tensor);
    findLastReaders();
    for (index_ = 0; index_ < std::ssize(tasks_); ++index_) {
      const Task &task = tasks_[index_];
      if (task.isMarker())
        stagesWith_.clear();
      if (fleeting_.isMadeBy(task))
        continue;
      stage_ = scheme_.staging.stageOf[index_];
      // Nothing is relayed within a loop: every trip would pass on what only waits for its end.
      if (scheme_.isTraining)
        handOver();
      else if (task.nesting.depth == 0 && std::exchange(relayedTo_, stage_) != stage_)
        relay();
      const bool hasSamples = scheme_.batch.size > 1 && scheme_.batch.axes[index_] != Index::none;
      writesOutputs_ = hasSamples || first == 0;
      const Box window = scheme_.batch.windowOf(task.space, index_, first, last);
      // Every micro-batch must see the old value of a parameter that they share.
      if (!task.writesSubject() && !task.isMarker())
        place(task, window, scheme_.divisions[index_]);
      else if (!homes.contains(task.subject))
        continue;
      else if (task.isMarker())
        mark(task, homes.at(task.subject));
      else if (hasSamples || isLastOfShare || tensors_[task.subject].isVariable)
        write(task, window, homes.at(task.subject));
    }
    return std::move(schedule_);
  }

private:
  void findLastReaders() {
    for (int64_t index = std::ssize(tasks_) - 1; index >= 0; --index) {
      const Task &task = tasks_[index];
      const int64_t time = fleeting_.isMadeBy(task) ? lastReader_[task.results.front()] : index;
      for (const TensorId tensor : task.reads)
        lastReader_[tensor] = std::max(lastReader_[tensor], time);
    }
  }

  void addRound(const Task &task, const Windows &windows, bool repeated) {
    Round round{index_};
    std::map<TensorId, Windows> makings;
    for (int64_t way = 0; way < ways_; ++way) {
      if (!windows[way])
        continue;
      const Box &window = windows[way].value();
      const Job &job = round.jobs.emplace_back(
          (stage_ * ways_) + way, &task, window, needsOf(task, window, tensors_),
          resultsOf(task, window, tensors_), writesOutputs_ && (way == 0 || !repeated));
      for (auto &[tensor, making] : fleeting_.makingsFor(job.needs))
        makings.try_emplace(tensor, ways_).first->second[way] = std::move(making);
    }
    for (const auto &[tensor, making] : makings)
      addRound(*fleeting_.makers().at(tensor), making, false);
    schedule_.rounds.push_back(std::move(round));
  }

  /// Adds a round for each slice. `slices` is by way.
  void addRounds(const Task &task, const std::vector<std::vector<Box>> &slices, bool repeated) {
    for (size_t slice = 0; slice < slices.front().size(); ++slice)
      addRound(task, windowsAt(slices, slice), repeated);
  }

  /// A slice takes a step to compute, and two to bring its operands or take its results away.
  void expectRoomFor(const Box &window, const Shape &extents) {
    int64_t count = 1;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      count *= ceilDiv(window.high[axis] - window.low[axis], extents[axis]);
    if (count > 1)
      expectRoomForSteps(3 * (slicesOf_[stage_] += count), target_);
  }

  /// Whether a window's partial results would spill if it kept those of so many parts.
  bool wantsChain(const Task &task, const Box &window, int64_t parts) const {
    return parts > 1 && canKeepRunningSums(task) &&
           parts * task.space.resultBox(window).volume() * sizeOf(task.space.partialType) >
               heldBytes_;
  }

  void place(const Task &task, const Box &whole, const Division &division) {
    Windows windows;
    for (int64_t way = 0; way < ways_; ++way)
      windows.push_back(division.windowOf(whole, way));
    const Box &largest = windows.front().value();
    const Shape extents =
        streams_
            ? sliceExtents(task.space, largest, sliceBytes_,
                           [&](const Box &slice) { return fleeting_.bytesToHold(task, slice); })
            : largest.shape();
    expectRoomFor(largest, extents);
    std::vector<std::vector<Box>> slices;
    for (const std::optional<Box> &window : windows)
      slices.push_back(window ? slicesOf(*window, extents) : std::vector<Box>());

    const auto reduced = task.space.reducedAxis();
    const int64_t parts = reduced ? ceilDiv(whole.shape()[*reduced], extents[*reduced]) : 1;
    if (!reduced || parts == 1) {
      addRounds(task, slices, division.repeated);
    } else if (division.axis != *reduced && wantsChain(task, largest, parts)) {
      placeInChain(task, *reduced, parts, slices, division.repeated);
    } else {
      placeInHalves(task, *reduced, whole, division, std::move(slices));
      return;
    }
    for (int64_t way = 0; way < ways_; ++way)
      if (windows[way])
        for (auto &[tensor, box] : resultsOf(task, windows[way].value(), tensors_))
          owned_.try_emplace(tensor, ways_).first->second[way] = std::move(box);
  }

  /// Each way does all the `parts` of the sum for one box of results, and then those of the next.
  void placeInChain(const Task &task, int64_t reduced, int64_t parts,
                    std::vector<std::vector<Box>> slices, bool repeated) {
    std::vector<const Task *> chain;
    for (Task &link : withRunningSums(task, parts, tensors_, target_))
      chain.push_back(&schedule_.halves.emplace_back(std::move(link)));
    for (std::vector<Box> &own : slices)
      std::ranges::stable_sort(own, {}, [&](const Box &slice) {
        Axes corner = slice.low;
        corner[reduced] = 0;
        return corner;
      });
    for (size_t slice = 0; slice < slices.front().size(); ++slice)
      addRound(*chain[slice % parts], windowsAt(slices, slice), repeated);
  }

  /// The first half leaves a partial result for each part of the reduced axis, and the second
  /// combines them.
  void placeInHalves(const Task &task, int64_t reduced, const Box &whole, Division division,
                     std::vector<std::vector<Box>> slices) {
    std::map<int64_t, int64_t> partOf;
    for (const std::vector<Box> &own : slices)
      for (const Box &slice : own)
        partOf.try_emplace(slice.low[reduced], std::ssize(partOf));
    // Ways that divide the sum in equal numbers of parts can each keep a running sum of their own.
    const int64_t links = std::ssize(partOf) / ways_;
    const bool isChained = division.axis == reduced && wantsChain(task, whole, links) &&
                           std::ranges::all_of(slices, [&](const auto &own) {
                             return own.size() == slices[0].size();
                           });
    for (std::vector<Box> &own : slices)
      for (Box &slice : own) {
        slice.low.push_back(partOf.at(slice.low[reduced]) / (isChained ? links : 1));
        slice.high.push_back(slice.low.back() + 1);
      }
    const int64_t parts = isChained ? ways_ : std::ssize(partOf);
    const DType type = task.space.heldType.value();
    const auto partials = static_cast<TensorId>(tensors_.size());

    Task &first = schedule_.halves.emplace_back(task);
    first.space.resultAxes.insert(first.space.resultAxes.begin(), std::ssize(first.space.axes));
    first.space.axes.push_back({"part", parts});
    first.space.extras.clear();
    first.space.epilogue = {.body = {{{.type = type}}, {0}}, .resultTypes = {type}};
    first.reads = first.space.reads();
    first.results = {partials};
    tensors_.push_back({.info = {{type, first.space.resultShape()},
                                 tensors_[task.results.front()].info.name + " (partials)"},
                        .isPartial = true});
    if (isChained)
      placeInChain(first, reduced, links, std::move(slices), false);
    else
      addRounds(first, slices, division.repeated);

    Task &second = schedule_.halves.emplace_back(task);
    second.space = describeCombining(task.space, partials, parts, target_);
    second.looksUpMatrices = false;
    second.reads = second.space.reads();
    Box window = resultsOf(task, whole, tensors_).front().box;
    if (division.axis == reduced)
      division = divideCombining(task.space, window, ways_);
    else if (division.axis != Index::none)
      division.axis =
          std::ranges::find(task.space.resultAxes, division.axis) - task.space.resultAxes.begin();
    division.axis += int64_t{division.axis != Index::none};
    window.low.insert(window.low.begin(), 0);
    window.high.insert(window.high.begin(), parts);
    place(second, window, division);
  }

  /// Each way of a new stage takes over what its counterpart in the last has for later tasks.
  void relay() {
    std::erase_if(owned_, [&](const auto &entry) {
      const auto last = lastReader_.find(entry.first);
      return last == lastReader_.end() || last->second < index_;
    });
    const size_t firstRound = schedule_.rounds.size();
    for (int64_t way = 0; way < ways_; ++way) {
      std::vector<Job> jobs;
      for (const auto &[tensor, boxes] : owned_)
        for (const Box &box :
             boxes[way] ? partsToRelay(tensor, boxes[way].value()) : std::vector<Box>()) {
          if (jobs.empty() ||
              (streams_ &&
               bytesOf(jobs.back().needs, tensors_) + tensors_[tensor].bytesOf(box) > sliceBytes_))
            jobs.push_back({(stage_ * ways_) + way});
          jobs.back().needs.push_back({tensor, box});
          jobs.back().results.push_back({tensor, box});
        }
      addInTurn(firstRound, std::move(jobs));
    }
  }

  /// If the task needs a tensor from another stage, all the stages meet once, and each takes what
  /// the others have ready for it. Meetings of two at a time would each wait for the one before.
  void handOver() {
    std::map<int64_t, Job> jobs;
    for (int64_t index = index_; index < std::ssize(tasks_) && !tasks_[index].isMarker(); ++index) {
      const int64_t stage = scheme_.staging.stageOf[index];
      for (const TensorId tensor : tasks_[index].reads) {
        const auto made = stagesWith_.find(tensor);
        const Box box = Box::whole(tensors_[tensor].frame());
        // Outside a loop, a large tensor would wait long, and take room.
        if (made != stagesWith_.end() &&
            (index == index_ || tasks_[index].nesting.depth > 0 || box.volume() == 1) &&
            made->second.insert(stage).second)
          jobs.try_emplace(stage, stage).first->second.needs.push_back({tensor, box});
      }
      if (jobs.empty())
        break;
    }
    for (const TensorId result : tasks_[index_].results)
      stagesWith_[result] = {stage_};
    if (jobs.size() < 2)
      return;
    Round &round = schedule_.rounds.emplace_back(index_);
    for (auto &[stage, job] : jobs)
      round.jobs.push_back(std::move(job));
  }

  std::vector<Box> partsToRelay(TensorId tensor, const Box &box) const {
    if (!streams_)
      return {box};
    const Space plain{parallelSpace(box.shape())};
    return slicesOf(box, sliceExtents(plain, box, sliceBytes_, [&](const Box &part) {
                      return tensors_[tensor].bytesOf(part);
                    }));
  }

  /// Adds one chip's jobs to the rounds from `round` on, one to each.
  void addInTurn(size_t round, std::vector<Job> jobs) {
    schedule_.rounds.resize(std::max(schedule_.rounds.size(), round + jobs.size()), {index_});
    for (Job &job : jobs)
      schedule_.rounds[round++].jobs.push_back(std::move(job));
  }

  /// Each home within the task's window is written on its own chip.
  void write(const Task &task, const Box &whole, const std::vector<Home> &homes) {
    const size_t firstRound = schedule_.rounds.size();
    for (const Home &home : homes) {
      if (!home.box.overlaps(whole))
        continue;
      Box window = whole;
      std::ranges::copy(home.box.low, window.low.begin());
      std::ranges::copy(home.box.high, window.high.begin());
      std::vector<Job> jobs;
      for (const Box &slice : slicesOf(window, extentsToWrite(task, window, home)))
        jobs.push_back({home.chip, &task, slice, needsOf(task, slice, tensors_)});
      if (fleeting_.makers().contains(task.reads.front()))
        addAfterMakers(std::move(jobs));
      else
        addInTurn(firstRound, std::move(jobs));
    }
  }

  /// Adds jobs that read fleeting tensors, each just after its chip has made them.
  void addAfterMakers(std::vector<Job> jobs) {
    for (Job &job : jobs) {
      stage_ = job.chip / ways_;
      for (auto &[tensor, making] : fleeting_.makingsFor(job.needs)) {
        Windows windows(ways_);
        windows[job.chip % ways_] = std::move(making);
        addRound(*fleeting_.makers().at(tensor), windows, false);
      }
      schedule_.rounds.push_back({index_, {std::move(job)}});
    }
  }

  /// A marker has a job on each chip that has its predicate.
  void mark(const Task &task, const std::vector<Home> &homes) {
    Round &round = schedule_.rounds.emplace_back(index_);
    for (const Home &home : homes)
      round.jobs.push_back({home.chip, &task});
  }

  Shape extentsToWrite(const Task &task, const Box &window, const Home &home) const {
    const bool scatters = task.kind == Task::Kind::Update;
    // A scatter in SRAM runs on all the tiles of its home at once.
    if (!streams_ || (scatters && !home.isStreamed))
      return window.shape();
    // A scatter that combines also holds the old elements, and the merged ones.
    const bool merges = scatters && task.space.combine != ir::Combine::Replace;
    Shape extents = sliceExtents(task.space, window, sliceBytes_, [&](const Box &slice) {
      const int64_t values = tensors_[task.subject].bytesOf(task.space.resultBox(slice));
      return fleeting_.bytesToHold(task, slice) + (merges ? 2 * values : 0);
    });
    if (merges) {
      // Merging compares each index of a slice with all the others.
      constexpr int64_t mostMerged = 256;
      int64_t &indices = extents[indexAxisOf(task.space)];
      indices = std::min(indices, mostMerged);
    }
    return extents;
  }

  const Scheme &scheme_;
  const std::vector<Task> &tasks_;
  const Target &target_;
  TaskTensors &tensors_;
  int64_t ways_;
  bool streams_;
  int64_t sliceBytes_;
  int64_t heldBytes_;
  Fleeting fleeting_;
  Schedule schedule_;
  std::map<TensorId, int64_t> lastReader_;
  /// What each way of the present stage answers for.
  std::map<TensorId, Windows> owned_;
  /// In a step of training: the stages that have each tensor made since the last marker.
  std::map<TensorId, std::set<int64_t>> stagesWith_;
  /// By stage.
  std::map<int64_t, int64_t> slicesOf_;
  int64_t index_ = 0;
  int64_t stage_ = 0;
  /// The stage that answers for `owned_`.
  int64_t relayedTo_ = 0;
  bool writesOutputs_ = false;
};

} // namespace

Schedule scheduleOf(const Scheme &scheme, const Budget &budget, int64_t pass, const Homes &homes,
                    const Target &target, TaskTensors &tensors) {
  return Scheduler(scheme, budget, pass, target, tensors).run(pass, homes);
}

} // namespace quadrel::compiler
