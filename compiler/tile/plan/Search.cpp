#include "compiler/tile/plan/Search.hpp"

#include <fmt/core.h>

#include <utility>

namespace quadrel::compiler {
namespace {

constexpr int64_t mostSerialSteps = 64;

int64_t blockFor(int64_t extent, int64_t parts, int64_t grain) {
  return std::min(extent, roundUp(ceilDiv(extent, parts), grain));
}

class Search {
public:
  Search(const Space &space, const Constraints &constraints, const Target &target, int64_t count)
      : space_(space), count_(count), budget_(constraints.budgetBytes), tiles_(target.tiles),
        reduced_(space.reducedAxis().value_or(Index::none)), estimator_(space, constraints, target),
        spans_(space.extents()) {
    for (size_t axis = 0; axis < space.axes.size(); ++axis)
      if (space.axes[axis].role != Role::Indivisible &&
          space.axes[axis].extent > space.axes[axis].grain)
        divisible_.push_back(axis);
    std::ranges::stable_sort(divisible_, {},
                             [&](int64_t axis) { return spans_[axis] / space.axes[axis].grain; });
    constexpr int64_t mostAxes = 7;
    divisible_.erase(divisible_.begin(),
                     divisible_.end() - std::min<int64_t>(std::ssize(divisible_), mostAxes));
  }

  std::vector<Candidate> run() {
    sweep(1);
    // A parallel axis is split serially only while that fits better or runs faster.
    const bool isTight = best_.empty() || tightCycles_ < best_.front().estimate.cycles();
    const auto serial = std::find_if(divisible_.rbegin(), divisible_.rend(),
                                     [&](int64_t axis) { return axis != reduced_; });
    for (int64_t pieces = 2; isTight && serial != divisible_.rend() && pieces <= mostSerialSteps;
         pieces *= 2) {
      const Axis &axis = space_.axes[*serial];
      const double before = best_.empty() ? 0 : best_.front().estimate.cycles();
      spans_[*serial] = blockFor(axis.extent, pieces, axis.grain);
      sweep(ceilDiv(axis.extent, spans_[*serial]));
      if (before > 0 && best_.front().estimate.cycles() >= before)
        break;
    }
    if (best_.empty())
      best_ = {*leanest_};
    best_.front().forgoneCycles = std::max(best_.front().estimate.cycles() - tightCycles_, 0.0);
    return best_;
  }

private:
  /// The numbers of parts worth trying. With many axes, the steps between them widen.
  Axes partsFor(int64_t axis) const {
    constexpr std::array growth{1.0, 1.02, 1.04, 1.08, 1.15, 1.3, 1.9, 1.9};
    const int64_t extent = spans_[axis];
    // Each stage of a reduction must leave fewer partial results than it took.
    const int64_t most =
        axis != reduced_ ? extent : (cut_.pieces > 1 || space_.scratchBytes ? 1 : extent / 2);
    Axes all{1};
    for (int64_t parts = 2; parts <= std::min(most, tiles_); ++parts) {
      const int64_t block = blockFor(extent, parts, space_.axes[axis].grain);
      const bool isExact = block * parts == extent && divisible_.size() <= 5;
      if (ceilDiv(extent, block) == parts &&
          (isExact || parts >= all.back() * growth[divisible_.size()]))
        all.push_back(parts);
    }
    if (all.back() < most)
      all.push_back(most);
    return all;
  }

  void sweep(int64_t pieces) {
    cut_ = {spans_, Shape(spans_.size(), 1), 1, 1, pieces};
    options_.clear();
    for (const int64_t axis : divisible_)
      options_.push_back(partsFor(axis));
    descend(0);
  }

  void descend(size_t level) {
    if (level == divisible_.size()) {
      consider();
      return;
    }
    const int64_t axis = divisible_[level];
    const int64_t outer = cut_.tiles;
    int64_t previous = 0;
    for (const int64_t parts : options_[level]) {
      // The first that is too many gives way to the most that the tiles allow.
      const int64_t block =
          blockFor(spans_[axis], std::min(parts, tiles_ / outer), space_.axes[axis].grain);
      if (std::exchange(previous, block) == block)
        break;
      cut_.block[axis] = block;
      cut_.parts[axis] = ceilDiv(spans_[axis], block);
      cut_.tiles = outer * cut_.parts[axis];
      descend(level + 1);
    }
    cut_.tiles = outer;
  }

  /// Tries the cut, with as few serial steps along the reduced axis as fit.
  void consider() {
    Estimate estimate = estimator_(cut_);
    if (std::ssize(best_) == count_ && estimate.cycles() >= best_.back().estimate.cycles())
      return;
    if (estimate.bytes > budget_)
      tightCycles_ = std::min(tightCycles_, estimate.cycles());
    const int64_t whole = reduced_ == Index::none ? 1 : cut_.block[reduced_];
    for (int64_t steps = 2; estimate.bytes > budget_ && steps <= std::min(whole, mostSerialSteps);
         steps += ceilDiv(steps, 4)) {
      cut_.block[reduced_] = blockFor(whole, steps, space_.axes[reduced_].grain);
      cut_.reducedSteps = ceilDiv(spans_[reduced_], cut_.block[reduced_] * cut_.parts[reduced_]);
      estimate = estimator_(cut_);
    }
    if (estimate.bytes <= budget_)
      keep(estimate);
    else if (best_.empty() && (!leanest_ || estimate.bytes < leanest_->estimate.bytes))
      leanest_ = {planOf(estimate), estimate};
    if (reduced_ != Index::none)
      cut_.block[reduced_] = whole;
    cut_.reducedSteps = 1;
  }

  void keep(const Estimate &estimate) {
    const auto place = std::ranges::upper_bound(
        best_, estimate.cycles(), {}, [](const Candidate &c) { return c.estimate.cycles(); });
    if (place - best_.begin() >= count_)
      return;
    Plan plan = planOf(estimate);
    if (std::ranges::find(best_, plan, &Candidate::plan) != best_.end())
      return;
    best_.insert(place, {std::move(plan), estimate});
    best_.resize(std::min(std::ssize(best_), count_));
  }

  Plan planOf(const Estimate &estimate) const {
    Plan plan;
    for (size_t axis = 0; axis < spans_.size(); ++axis) {
      const int64_t block = cut_.block[axis];
      plan.axes.push_back({space_.axes[axis].extent, 0,
                           std::min(spans_[axis], block * cut_.parts[axis]), block, block,
                           cut_.parts[axis]});
    }
    int64_t stride = estimate.pairedAxis == Index::none ? 1 : cut_.parts[estimate.pairedAxis];
    for (int64_t axis = std::ssize(spans_) - 1; axis >= 0; --axis)
      if (axis != estimate.pairedAxis)
        plan.axes[axis].blockStride = std::exchange(stride, stride * cut_.parts[axis]);
    return plan;
  }

  const Space &space_;
  int64_t count_;
  int64_t budget_;
  int64_t tiles_;
  int64_t reduced_;
  Estimator estimator_;
  /// How much of each axis one piece covers.
  Shape spans_;
  /// From the shortest to the longest.
  Axes divisible_;
  std::vector<Axes> options_;
  Cut cut_;
  std::vector<Candidate> best_;
  std::optional<Candidate> leanest_;
  /// The cycles of the best cut that memory ruled out.
  double tightCycles_ = std::numeric_limits<double>::infinity();
};

} // namespace

bool isSerial(const Plan &plan) {
  return std::ranges::any_of(plan.axes,
                             [](const tile::Split &split) { return split.limit < split.size; });
}

std::string toString(const Plan &plan, const Space &space) {
  std::string text;
  for (size_t axis = 0; axis < plan.axes.size(); ++axis) {
    const int64_t steps = ceilDiv(plan.axes[axis].size, plan.axes[axis].limit);
    if (plan.axes[axis].parts > 1 || steps > 1)
      text += fmt::format("{}{} {}{}", text.empty() ? "" : ", ", space.axes[axis].name,
                          plan.axes[axis].parts, steps > 1 ? fmt::format(" x{}", steps) : "");
  }
  return text.empty() ? "one tile" : text;
}

std::vector<Candidate> searchPlans(const Space &space, const Constraints &constraints,
                                   const Target &target, int64_t count) {
  return Search(space, constraints, target, count).run();
}

} // namespace quadrel::compiler
