#include "compiler/shard/Stages.hpp"

namespace quadrel::compiler {
namespace {

struct Load {
  double cycles = 0;
  int64_t weightBytes = 0;
  double spilledBytes = 0;
  /// The part of `weightBytes` that loops read, and the bytes that they read of it after the first
  /// trip.
  int64_t loopedBytes = 0;
  double rereadBytes = 0;

  void add(const DividedTask &task, const StageLimits &limits) {
    cycles += task.cycles;
    weightBytes += task.weightBytes;
    const auto times = static_cast<double>(task.times);
    spilledBytes +=
        times *
        static_cast<double>(
            task.lookedUpBytes +
            std::max<int64_t>(task.activeBytes - task.lookedUpBytes - limits.activeBytes, 0));
    loopedBytes += task.times > 1 ? task.weightBytes : 0;
    rereadBytes += (times - 1) * static_cast<double>(task.weightBytes);
  }

  /// Streaming and computing overlap.
  double price(int64_t sentBytes, const StageLimits &limits) const {
    double streamed =
        static_cast<double>(std::max<int64_t>(weightBytes - limits.weightBytes, 0)) + spilledBytes;
    if (const int64_t excess = loopedBytes - limits.weightBytes; excess > 0)
      streamed += rereadBytes * static_cast<double>(excess) / static_cast<double>(loopedBytes);
    return std::max(cycles, streamed * limits.overflowCycles) +
           (static_cast<double>(sentBytes) * limits.linkCycles);
  }
};

/// A place before a task, where a stage may begin.
struct Border {
  int64_t task = 0;
  int64_t bytes = 0;
  /// Of all the tasks before it.
  Load before;
};

/// In a long program, only the narrowest of each few neighbouring places is tried.
std::vector<Border> cutsOf(const std::vector<DividedTask> &tasks, int64_t stages,
                           const StageLimits &limits) {
  const int64_t few = ceilDiv(std::ssize(tasks), std::max<int64_t>(512, 8 * stages));
  std::vector<Border> cuts{{}};
  Load load;
  for (int64_t task = 1; task <= std::ssize(tasks); ++task) {
    load.add(tasks[task - 1], limits);
    const bool isEnd = task == std::ssize(tasks);
    const Border cut{task, isEnd ? 0 : tasks[task].earlierBytes, load};
    if (isEnd || (task - 1) % few == 0)
      cuts.push_back(cut);
    else if (cut.bytes < cuts.back().bytes)
      cuts.back() = cut;
  }
  return cuts;
}

double priceBetween(const Border &from, const Border &to, int64_t sentBytes,
                    const StageLimits &limits) {
  return Load{to.before.cycles - from.before.cycles,
              to.before.weightBytes - from.before.weightBytes,
              to.before.spilledBytes - from.before.spilledBytes,
              to.before.loopedBytes - from.before.loopedBytes,
              to.before.rereadBytes - from.before.rereadBytes}
      .price(sentBytes, limits);
}

/// The ends of the fewest stages that each take at most `most` cycles; none if that cannot be.
Axes fewestStages(const std::vector<Border> &cuts, double most, const StageLimits &limits) {
  const int64_t count = std::ssize(cuts);
  Axes stages(count, count);
  Axes previous(count);
  stages[0] = 0;
  for (int64_t to = 1; to < count; ++to)
    for (int64_t from = to - 1; from >= 0 && priceBetween(cuts[from], cuts[to], 0, limits) <= most;
         --from)
      if (stages[from] + 1 < stages[to] &&
          priceBetween(cuts[from], cuts[to], cuts[from].bytes + cuts[to].bytes, limits) <= most) {
        stages[to] = stages[from] + 1;
        previous[to] = from;
      }
  Axes chosen;
  if (stages.back() < count)
    for (int64_t cut = count - 1; cut > 0; cut = previous[cut])
      chosen.insert(chosen.begin(), cuts[cut].task);
  return chosen;
}

} // namespace

Axes balanceStages(const std::vector<DividedTask> &tasks, int64_t stages,
                   const StageLimits &limits) {
  const std::vector<Border> cuts = cutsOf(tasks, stages, limits);
  Axes ends{std::ssize(tasks)};
  double low = 0;
  double high = priceBetween(cuts.front(), cuts.back(), 0, limits);
  while (stages > 1 && high - low > std::max(high / 256, 1.0)) {
    const double middle = (low + high) / 2;
    if (Axes found = fewestStages(cuts, middle, limits);
        !found.empty() && std::ssize(found) <= stages) {
      ends = std::move(found);
      high = middle;
    } else {
      low = middle;
    }
  }
  Axes stageOf;
  for (int64_t stage = 0; stage < std::ssize(ends); ++stage)
    stageOf.resize(ends[stage], stage);
  return stageOf;
}

Staging priceStages(const std::vector<DividedTask> &tasks, Axes stageOf,
                    const StageLimits &limits) {
  std::vector<Load> loads(stageOf.empty() ? 1 : std::ranges::max(stageOf) + 1);
  Axes sent(loads.size());
  for (size_t task = 0; task < tasks.size(); ++task) {
    loads[stageOf[task]].add(tasks[task], limits);
    if (task > 0 && stageOf[task] != stageOf[task - 1]) {
      sent[stageOf[task]] += tasks[task].earlierBytes;
      sent[stageOf[task - 1]] += tasks[task].earlierBytes;
    }
  }
  Staging staging{std::move(stageOf)};
  for (size_t stage = 0; stage < loads.size(); ++stage) {
    staging.cycles.push_back(loads[stage].price(sent[stage], limits));
    staging.workCycles.push_back(loads[stage].cycles);
    staging.weightBytes.push_back(loads[stage].weightBytes);
  }
  return staging;
}

} // namespace quadrel::compiler
