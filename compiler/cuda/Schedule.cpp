#include "compiler/cuda/Schedule.hpp"

#include "compiler/kernel/Packing.hpp"
#include "lib/cuda/Background.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

/// The buffers that a step uses, with any of its candidates.
struct Uses {
  std::set<cuda::BufferId> reads;
  std::set<cuda::BufferId> writes;

  void add(const cuda::Task &task) {
    reads.insert(task.inputs.begin(), task.inputs.end());
    writes.insert(task.results.begin(), task.results.end());
    for (const cuda::Candidate &candidate : task.candidates)
      for (const cuda::Launch &launch : candidate.launches)
        for (const cuda::BufferId buffer : buffersOf(launch))
          if (std::ranges::count(task.inputs, buffer) == 0)
            writes.insert(buffer);
  }

  void add(const cuda::Step &step) {
    const auto addBlock = [&](const cuda::Block &block) {
      for (const cuda::Step &inner : block)
        add(inner);
    };
    std::visit(Overloaded{[&](const cuda::Task &task) { add(task); },
                          [&](const cuda::Branch &branch) {
                            reads.insert(branch.condition.buffer);
                            addBlock(branch.thenBlock);
                            addBlock(branch.elseBlock);
                          },
                          [&](const cuda::Loop &loop) {
                            reads.insert(loop.condition.buffer);
                            addBlock(loop.body);
                          },
                          [&](const cuda::Transfer &transfer) {
                            if (transfer.from >= 0)
                              reads.insert(transfer.from);
                            writes.insert(transfer.to);
                          }},
               step.action);
  }
};

void walk(const cuda::Block &block, LivenessAnalysis &liveness) {
  for (const cuda::Step &step : block) {
    liveness.nextStep();
    if (const auto *branch = std::get_if<cuda::Branch>(&step.action)) {
      walk(branch->thenBlock, liveness);
      // The condition is read again before the second block.
      liveness.use(branch->condition.buffer);
      walk(branch->elseBlock, liveness);
    } else if (const auto *loop = std::get_if<cuda::Loop>(&step.action)) {
      liveness.beginLoop();
      walk(loop->body, liveness);
      liveness.use(loop->condition.buffer);
      liveness.endLoop();
    } else {
      Uses uses;
      uses.add(step);
      for (const auto *buffers : {&uses.reads, &uses.writes})
        for (const cuda::BufferId buffer : *buffers)
          liveness.use(buffer);
    }
  }
}

LivenessAnalysis livenessOf(const cuda::Program &program) {
  LivenessAnalysis liveness;
  const auto usePorts = [&](const std::vector<cuda::Port> &ports) {
    for (const cuda::Port &port : ports)
      if (port.address)
        liveness.use(port.address->buffer);
  };
  usePorts(program.inputs);
  walk(program.main, liveness);
  usePorts(program.inputs);
  usePorts(program.outputs);
  return liveness;
}

/// For each range of memory, the step that last wrote it and those that have read it since.
class Hazards {
public:
  explicit Hazards(const cuda::Program &program) : program_(program) {}

  /// Records a step, and gives the earlier ones that it must follow. Any other that it conflicts
  /// with comes before one of these.
  std::set<std::int32_t> add(std::int32_t step, const Uses &uses) {
    std::set<std::int32_t> earlier;
    for (const cuda::BufferId buffer : uses.reads)
      for (auto [range, end] = rangesOf(buffer); range != end; ++range) {
        earlier.insert(range->second.writer);
        range->second.readers.push_back(step);
      }
    for (const cuda::BufferId buffer : uses.writes) {
      const auto [first, end] = rangesOf(buffer);
      for (auto range = first; range != end; ++range) {
        earlier.insert(range->second.writer);
        earlier.insert(range->second.readers.begin(), range->second.readers.end());
      }
      first->second = {step};
      ranges_.erase(std::next(first), end);
    }
    earlier.erase(none);
    earlier.erase(step);
    return earlier;
  }

private:
  static constexpr std::int32_t none = -1;

  struct Range {
    std::int32_t writer = none;
    std::vector<std::int32_t> readers;
  };
  /// By its first byte. Each reaches to the next.
  using Ranges = std::map<int64_t, Range>;

  Ranges::iterator splitAt(int64_t byte) {
    return ranges_.try_emplace(byte, std::prev(ranges_.upper_bound(byte))->second).first;
  }

  /// A buffer outside the arena shares memory with no other, and counts as one byte beyond it.
  std::pair<Ranges::iterator, Ranges::iterator> rangesOf(cuda::BufferId id) {
    const cuda::Buffer &buffer = program_.buffers[id];
    const int64_t start = buffer.isInArena() ? buffer.offset : program_.arenaBytes + id;
    const auto first = splitAt(start);
    return {first,
            splitAt(start + (buffer.isInArena() ? std::max<int64_t>(buffer.byteSize(), 1) : 1))};
  }

  const cuda::Program &program_;
  Ranges ranges_{{0, {}}};
};

/// A set of steps, as bits.
class StepSet {
public:
  bool contains(size_t step) const {
    return step / 64 < words_.size() && (words_[step / 64] >> (step % 64) & 1) != 0;
  }

  /// Adds a step, and a set of steps that come before it.
  void add(size_t step, const StepSet &earlier) {
    words_.resize(std::max(words_.size(), (step / 64) + 1));
    words_[step / 64] |= uint64_t{1} << (step % 64);
    for (size_t i = 0; i < earlier.words_.size(); ++i)
      words_[i] |= earlier.words_[i];
  }

private:
  std::vector<uint64_t> words_;
};

void orderBlock(const cuda::Program &program, cuda::Block &block) {
  Hazards hazards(program);
  // The last upload, and the last of NCCL's calls.
  std::map<bool, std::int32_t> lastTransfers;
  // What each step waits for, directly or not.
  std::vector<StepSet> follows(block.size());
  for (std::int32_t i = 0; i < std::ssize(block); ++i) {
    cuda::Step &step = block[i];
    Uses uses;
    uses.add(step);
    std::set<std::int32_t> earlier = hazards.add(i, uses);
    if (const auto *transfer = std::get_if<cuda::Transfer>(&step.action)) {
      const auto [last, isFirst] =
          lastTransfers.try_emplace(transfer->kind == cuda::Transfer::Kind::Upload, i);
      if (!isFirst)
        earlier.insert(std::exchange(last->second, i));
    }
    step.after.clear();
    for (auto other = earlier.rbegin(); other != earlier.rend(); ++other)
      if (!follows[i].contains(*other)) {
        step.after.push_back(*other);
        follows[i].add(*other, follows[*other]);
      }
    std::ranges::reverse(step.after);
    if (auto *branch = std::get_if<cuda::Branch>(&step.action)) {
      orderBlock(program, branch->thenBlock);
      orderBlock(program, branch->elseBlock);
    } else if (auto *loop = std::get_if<cuda::Loop>(&step.action)) {
      orderBlock(program, loop->body);
    }
  }
}

/// Lifetimes by another clock: each step runs as soon as its data lets it.
std::vector<LiveInterval> soonestLifetimes(const cuda::Program &program) {
  std::vector<LiveInterval> lifetimes(program.buffers.size());
  std::vector<int64_t> writtenAt(program.buffers.size());
  for (const cuda::Step &step : program.main) {
    Uses uses;
    uses.add(step);
    int64_t now = 0;
    for (const cuda::BufferId buffer : uses.reads)
      now = std::max(now, writtenAt[buffer] + 1);
    for (const cuda::BufferId buffer : uses.writes)
      writtenAt[buffer] = now;
    for (const auto &buffers : {uses.reads, uses.writes})
      for (const cuda::BufferId buffer : buffers)
        lifetimes[buffer] = {std::min(lifetimes[buffer].first, now),
                             std::max(lifetimes[buffer].last, now)};
  }
  return lifetimes;
}

int64_t extentOf(const std::vector<Allocation> &allocations, const Axes &offsets) {
  int64_t bytes = 0;
  for (size_t i = 0; i < offsets.size(); ++i)
    bytes = std::max(bytes, offsets[i] + allocations[i].bytes);
  return bytes;
}

/// A step that takes over a background task's memory would have to wait for it, and the other way
/// round. So the buffers of such a task, and of a transfer, live longer at both ends, wherever the
/// bytes that are live then stay within `spareBytes` of the peak. `all` has an allocation for each
/// of `buffers`.
std::vector<Allocation> withRoomForBackground(const cuda::Program &program,
                                              const std::vector<cuda::BufferId> &buffers,
                                              std::vector<Allocation> all, int64_t spareBytes) {
  // In steps: a layer or two.
  constexpr int64_t slack = 24;
  std::vector<LiveInterval> wanted(program.buffers.size());
  int64_t now = 0;
  for (const cuda::Step &step : program.main) {
    const auto *task = std::get_if<cuda::Task>(&step.action);
    // The steps within a loop or a branch have numbers too.
    if (task == nullptr && !std::holds_alternative<cuda::Transfer>(step.action))
      return all;
    ++now;
    if (task != nullptr && !task->isBackground)
      continue;
    Uses uses;
    uses.add(step);
    for (const auto *used : {&uses.reads, &uses.writes})
      for (const cuda::BufferId buffer : *used)
        wanted[buffer].last = std::min<int64_t>(now + slack, std::ssize(program.main));
    for (const cuda::BufferId buffer : uses.writes)
      wanted[buffer].first = std::min(wanted[buffer].first, std::max<int64_t>(now - slack, 0));
  }
  Axes live(
      std::ranges::max(all, {}, [](const Allocation &each) { return each.live.last; }).live.last +
      now + 2);
  for (const Allocation &each : all) {
    live[each.live.first] += each.bytes;
    live[each.live.last + 1] -= each.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const int64_t most = std::ranges::max(live) + spareBytes;
  for (size_t i = 0; i < all.size(); ++i) {
    auto &[first, last] = all[i].live;
    while (last < wanted[buffers[i]].last && live[last + 1] + all[i].bytes <= most)
      live[++last] += all[i].bytes;
    while (first > wanted[buffers[i]].first && live[first - 1] + all[i].bytes <= most)
      live[--first] += all[i].bytes;
  }
  return all;
}

} // namespace

void planArena(cuda::Program &program) {
  // Steps that share memory cannot overlap, which matters for small ones: they do not fill the GPU.
  // So a small buffer is left alone for a few steps after its last use. And while that takes little
  // more memory, its reuse makes no step wait for one whose data comes later than its own.
  constexpr int64_t smallBytes = int64_t{2} << 20;
  constexpr int64_t graceSteps = 4;
  constexpr int64_t spareBytes = int64_t{32} << 20;
  constexpr size_t mostCompared = 8192;
  const LivenessAnalysis liveness = livenessOf(program);
  std::vector<cuda::BufferId> buffers;
  std::vector<Allocation> all;
  for (cuda::BufferId id = 0; id < std::ssize(program.buffers); ++id)
    if (program.buffers[id].isInArena() && !liveness.intervalOf(id).isEmpty()) {
      buffers.push_back(id);
      all.push_back(
          {liveness.intervalOf(id), roundUp(program.buffers[id].byteSize(), arenaAlignment)});
      all.back().live.last += all.back().bytes <= smallBytes ? graceSteps : 0;
    }

  const std::vector<LiveInterval> soonest = soonestLifetimes(program);
  const auto meetOrDelay = [&](size_t a, size_t b) {
    if (all[a].live.first > all[b].live.first)
      std::swap(a, b);
    return all[a].live.meets(all[b].live) || (std::min(all[a].bytes, all[b].bytes) <= smallBytes &&
                                              soonest[buffers[a]].last > soonest[buffers[b]].first);
  };
  Axes tight = packAllocations(all);
  int64_t mostBytes = extentOf(all, tight) + spareBytes;
  if (hasBackground(program) && !all.empty()) {
    // Longer lives leave gaps, which may cost more than their peak shows.
    const int64_t least = extentOf(all, tight);
    mostBytes = least + std::clamp(least / 64, spareBytes / 2, 2 * spareBytes);
    for (const int64_t spare : {spareBytes / 4, -least / 64, -least / 16, -least / 4}) {
      std::vector<Allocation> roomy = withRoomForBackground(program, buffers, all, spare);
      Axes offsets = packAllocations(roomy);
      if (extentOf(all, offsets) <= mostBytes) {
        all = std::move(roomy);
        tight = std::move(offsets);
        break;
      }
    }
  }
  // Comparing every pair would take too long in a very large program, whose small buffers get
  // memory of their own instead.
  std::vector<Allocation> lasting = all;
  for (Allocation &each : lasting)
    if (each.bytes <= smallBytes)
      each.live = {0, liveness.currentStep()};
  const Axes loose =
      all.size() <= mostCompared ? packAllocations(all, meetOrDelay) : packAllocations(lasting);
  const Axes &offsets = extentOf(all, loose) <= mostBytes ? loose : tight;
  for (size_t i = 0; i < buffers.size(); ++i)
    program.buffers[buffers[i]].offset = offsets[i];
  program.arenaBytes = extentOf(all, offsets);
}

std::set<cuda::BufferId> readsOf(const cuda::Step &step) {
  Uses uses;
  uses.add(step);
  return uses.reads;
}

void orderSteps(cuda::Program &program) { orderBlock(program, program.main); }

} // namespace quadrel::compiler::gpu
