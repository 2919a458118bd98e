#include "compiler/tile/plan/Transfers.hpp"

#include "lib/support/Fail.hpp"

#include <bit>
#include <numeric>
#include <utility>

namespace quadrel::compiler {
namespace {

using tile::Layout;
using tile::Run;
using tile::Split;
using tile::TransferGroup;

/// Most transfers take a few hundred.
constexpr int64_t mostRuns = 1 << 25;
constexpr int64_t mostRunsInAll = 1 << 29;

/// Axes of the view and of the source that move together.
struct Tie {
  Axes viewAxes;
  Axes sourceAxes;
};

/// Whether the view's addresses never carry past `modulus`, so that what lies below it and what
/// lies above it can be treated apart.
bool separates(const View &view, int64_t modulus) {
  int64_t low = view.offset % modulus;
  int64_t high = low;
  for (const auto &axis : view.axes)
    for (const Factor factor : axis)
      if (factor.stride % modulus != 0)
        (factor.stride < 0 ? low : high) += factor.stride * (factor.extent - 1);
  return low >= 0 && high < modulus;
}

std::vector<Tie> findTies(const View &view, const Shape &sourceStrides) {
  // Labels below the source's rank are its axes, and the view's follow.
  const int64_t sourceRank = std::ssize(sourceStrides);
  Axes label(sourceRank + view.rank());
  std::iota(label.begin(), label.end(), 0);
  const auto join = [&](int64_t a, int64_t b) {
    std::ranges::replace(label, int64_t{label[b]}, int64_t{label[a]});
  };
  for (int64_t axis = 1; axis < sourceRank; ++axis)
    if (!separates(view, sourceStrides[axis - 1]))
      join(axis - 1, axis);
  for (int64_t axis = 0; axis < view.rank(); ++axis)
    for (const Factor factor : view.axes[axis])
      if (factor.stride != 0) {
        const auto moved = std::ranges::find_if(
            sourceStrides, [&](int64_t stride) { return factor.stride % stride == 0; });
        join(moved - sourceStrides.begin(), sourceRank + axis);
      }
  std::vector<Tie> ties(label.size());
  for (int64_t i = 0; i < std::ssize(label); ++i) {
    if (i < sourceRank)
      ties[label[i]].sourceAxes.push_back(i);
    else
      ties[label[i]].viewAxes.push_back(i - sourceRank);
  }
  std::erase_if(ties,
                [](const Tie &tie) { return tie.viewAxes.empty() && tie.sourceAxes.empty(); });
  return ties;
}

/// Extends `last` by `run` if together they are evenly spaced.
bool extend(Run &last, const Run &run) {
  if (last.block != run.block)
    return false;
  const Run gap{.fromStep = run.from - last.from, .toStep = run.to - last.to};
  const Run &steps = last.count > 1 ? last : (run.count > 1 ? run : gap);
  if (run.count > 1 && (run.fromStep != steps.fromStep || run.toStep != steps.toStep))
    return false;
  if (gap.fromStep != last.count * steps.fromStep || gap.toStep != last.count * steps.toStep)
    return false;
  last = {last.block, last.count + run.count, last.from, steps.fromStep, last.to, steps.toStep};
  return true;
}

class GroupBuilder {
public:
  GroupBuilder(const Layout &destination, const View &view, const Layout &source)
      : destination_(destination), view_(view), source_(source),
        sourceStrides_(rowMajorStrides(source.shape())),
        fromStrides_(rowMajorStrides(source.extents())),
        toStrides_(rowMajorStrides(destination.extents())) {}

  const Shape &sourceStrides() const { return sourceStrides_; }
  /// Whether every run so far left its elements in their block, at their offsets.
  bool stayedPut() const { return stayedPut_; }
  int64_t visits() const { return visits_; }

  TransferGroup build(const Tie &tie) {
    tie_ = &tie;
    group_ = {.axes = tie.viewAxes};
    int64_t lastBlock = 0;
    for (const int64_t axis : tie.sourceAxes)
      lastBlock += (source_.axes[axis].parts - 1) * source_.axes[axis].blockStride;
    slots_.assign(lastBlock + 1, -1);
    senders_.clear();
    int64_t address = 0;
    for (const int64_t axis : tie.sourceAxes)
      address += coordinate(view_.offset, axis) * sourceStrides_[axis];
    int64_t parts = 1;
    for (const int64_t axis : tie.viewAxes)
      parts *= destination_.axes[axis].parts;
    part_.resize(tie.viewAxes.size());
    for (int64_t number = 0; number < parts; ++number) {
      int64_t block = 0;
      for (int64_t i = std::ssize(part_) - 1, rest = number; i >= 0; --i) {
        const Split &split = destination_.axes[tie.viewAxes[i]];
        part_[i] = rest % split.parts;
        rest /= split.parts;
        block += part_[i] * split.blockStride;
      }
      walk(0, address, 0);
      closePart(block);
    }
    group_.sent.reserve(senders_.size());
    for (const Sender &sender : senders_)
      group_.sent.push_back(sender.share);
    return std::move(group_);
  }

private:
  struct Sender {
    tile::Share share;
    int64_t lastReceiver = -1;
  };

  int64_t coordinate(int64_t address, int64_t axis) const {
    return address / sourceStrides_[axis] % source_.axes[axis].size;
  }

  /// Adds the runs of the current part, from the tie's view axis `level` on.
  void walk(size_t level, int64_t address, int64_t to) {
    if (tie_->viewAxes.empty()) {
      addRun(address, 0, {});
      return;
    }
    const int64_t axis = tie_->viewAxes[level];
    const Split &split = destination_.axes[axis];
    const int64_t begin = split.begin(part_[level]);
    const int64_t end = begin + split.count(part_[level]);
    const Factor minor = view_.axes[axis].empty() ? Factor() : view_.axes[axis].back();
    for (int64_t i = std::max<int64_t>(begin, 0); i < end;) {
      const int64_t here = address + view_.displacement(axis, i);
      const int64_t place = to + ((i - begin) * toStrides_[axis]);
      if (level + 1 < tie_->viewAxes.size()) {
        walk(level + 1, here, place);
        ++i;
      } else {
        const int64_t count = std::min(end - i, minor.extent - (i % minor.extent));
        i += addRun(here, minor.stride, {.count = count, .to = place, .toStep = toStrides_[axis]});
      }
    }
  }

  /// Takes as many of the run's elements, `stride` apart from `address` on, as lie in one source
  /// block or in none. Returns how many.
  int64_t addRun(int64_t address, int64_t stride, Run run) {
    if (++visits_ > mostRuns)
      fail<DoesNotFit>("an exchange of {} would take over {} separate runs of elements",
                       quadrel::toString(view_.shape()), mostRuns);
    bool held = true;
    bool stepped = stride == 0;
    for (const int64_t axis : tie_->sourceAxes) {
      const Split &split = source_.axes[axis];
      const int64_t at = coordinate(address, axis);
      int64_t low = at < split.origin ? 0 : split.limit;
      int64_t high = at < split.origin ? split.origin : split.size;
      if (at >= split.origin && at < split.limit) {
        const int64_t part = (at - split.origin) / split.step;
        low = split.begin(part);
        high = low + split.count(part);
        run.block += part * split.blockStride;
        run.from += (at - low) * fromStrides_[axis];
      } else {
        held = false;
      }
      if (!stepped && stride % sourceStrides_[axis] == 0) {
        stepped = true;
        const int64_t step = stride / sourceStrides_[axis];
        run.count =
            std::min(run.count, step > 0 ? ceilDiv(high - at, step) : ((at - low) / -step) + 1);
        run.fromStep = step * fromStrides_[axis];
      }
    }
    const bool partHasRuns = std::ssize(group_.runs) > group_.firstRun.back();
    if (held && !(partHasRuns && extend(group_.runs.back(), run)))
      group_.runs.push_back(run);
    return run.count;
  }

  void closePart(int64_t block) {
    tile::Share received{block};
    for (const Run &run : std::span(group_.runs).subspan(group_.firstRun.back())) {
      if (slots_[run.block] < 0) {
        slots_[run.block] = static_cast<std::int32_t>(senders_.size());
        senders_.emplace_back();
      }
      Sender &sender = senders_[slots_[run.block]];
      const bool isNew = std::exchange(sender.lastReceiver, block) != block;
      sender.share = {run.block, sender.share.elements + run.count, sender.share.messages + isNew};
      received.elements += run.count;
      received.messages += isNew;
      stayedPut_ &= run.block == block && run.from == run.to &&
                    (run.count == 1 || run.fromStep == run.toStep);
    }
    if (received.elements > 0)
      group_.received.push_back(received);
    group_.firstRun.push_back(std::ssize(group_.runs));
  }

  const Layout &destination_;
  const View &view_;
  const Layout &source_;
  Shape sourceStrides_;
  Shape fromStrides_;
  Shape toStrides_;
  const Tie *tie_ = nullptr;
  Axes part_;
  TransferGroup group_;
  std::vector<Sender> senders_;
  /// For each source block, its place among those.
  std::vector<std::int32_t> slots_;
  bool stayedPut_ = true;
  int64_t visits_ = 0;
};

/// A group that is one element for every block is only an offset, which another group can carry.
void foldOffsets(std::vector<TransferGroup> &groups) {
  for (size_t i = groups.size(); i-- > 0 && groups.size() > 1;) {
    if (groups[i].firstRun.size() != 2 || groups[i].runs.size() != 1 ||
        groups[i].runs[0].count != 1)
      continue;
    const Run offset = groups[i].runs[0];
    groups.erase(groups.begin() + i);
    for (Run &run : groups.front().runs) {
      run.block += offset.block;
      run.from += offset.from;
      run.to += offset.to;
    }
    for (tile::Share &share : groups.front().sent)
      share.block += offset.block;
  }
}

tile::Shuffle shuffleOf(const TransferGroup &minor, int64_t elementBytes, int64_t wordBytes) {
  tile::Shuffle shuffle = tile::Shuffle::None;
  for (const Run &run : minor.runs) {
    if (run.count > 1 && (run.fromStep != 1 || run.toStep != 1))
      shuffle = tile::Shuffle::Words;
    else if ((run.from | run.to | run.count) * elementBytes % wordBytes != 0)
      return tile::Shuffle::Elements;
  }
  return shuffle;
}

uint64_t patternOf(const tile::Transfer &transfer) {
  uint64_t hash = transfer.elementBytes;
  for (const tile::Replica &replica : transfer.destination.replicas)
    mix(hash, {replica.count, replica.blockStride});
  for (const TransferGroup &group : transfer.groups) {
    for (const tile::Share &share : group.received)
      mix(hash, {share.block, share.elements});
    const Run base = group.runs.empty() ? Run() : group.runs.front();
    for (const Run &run : group.runs)
      mix(hash,
          {run.block, run.count, run.from - base.from, run.fromStep, run.to - base.to, run.toStep});
  }
  return hash;
}

} // namespace

void mix(uint64_t &hash, std::initializer_list<int64_t> words) {
  for (const int64_t word : words)
    hash = std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 29);
}

tile::Transfer buildTransfer(const Layout &destination, const View &view, const Layout &source,
                             int64_t elementBytes, int64_t wordBytes, int64_t *runs) {
  if (runs != nullptr && *runs > mostRunsInAll)
    fail<DoesNotFit>("its exchanges would take over {} separate runs of elements", mostRunsInAll);
  GroupBuilder builder(destination, view, source);
  std::vector<Tie> ties = findTies(view, builder.sourceStrides());
  if (ties.empty())
    ties.emplace_back();
  // Runs lie along a tie's last view axis, and the transfer's last group is its most minor.
  const auto minorness = [&](int64_t axis) {
    return destination.axes[axis].extent > 1 ? axis : -1;
  };
  for (Tie &tie : ties)
    std::ranges::stable_sort(tie.viewAxes, {}, minorness);
  std::ranges::stable_sort(ties, {}, [&](const Tie &tie) {
    return tie.viewAxes.empty() ? -1 : minorness(tie.viewAxes.back());
  });

  tile::Transfer transfer{destination, elementBytes};
  for (const Tie &tie : ties)
    transfer.groups.push_back(builder.build(tie));
  if (runs != nullptr)
    *runs += builder.visits();
  foldOffsets(transfer.groups);
  transfer.shuffle = shuffleOf(transfer.groups.back(), elementBytes, wordBytes);
  transfer.pattern = patternOf(transfer);
  transfer.isIdentity = builder.stayedPut() && destination.replicas.empty() &&
                        destination.blocks() == source.blocks() &&
                        destination.blockElements() == source.blockElements();
  return transfer;
}

} // namespace quadrel::compiler
