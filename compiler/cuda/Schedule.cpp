#include "compiler/cuda/Schedule.hpp"

#include "compiler/kernel/Packing.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <set>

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

bool overlap(const cuda::Program &program, const std::set<cuda::BufferId> &some,
             const std::set<cuda::BufferId> &others) {
  for (const cuda::BufferId one : some)
    for (const cuda::BufferId other : others) {
      const cuda::Buffer &a = program.buffers[one];
      const cuda::Buffer &b = program.buffers[other];
      if (one == other || (a.isInArena() && b.isInArena() && a.offset < b.offset + b.byteSize() &&
                           b.offset < a.offset + a.byteSize()))
        return true;
    }
  return false;
}

bool shareAQueue(const cuda::Step &one, const cuda::Step &other) {
  constexpr auto upload = cuda::Transfer::Kind::Upload;
  const auto *a = std::get_if<cuda::Transfer>(&one.action);
  const auto *b = std::get_if<cuda::Transfer>(&other.action);
  return a != nullptr && b != nullptr && (a->kind == upload) == (b->kind == upload);
}

void orderBlock(const cuda::Program &program, cuda::Block &block) {
  std::vector<Uses> uses(block.size());
  // follows[i][j]: step i already waits for step j, directly or not.
  std::vector<std::vector<bool>> follows(block.size());
  for (size_t i = 0; i < block.size(); ++i) {
    cuda::Step &step = block[i];
    step.after.clear();
    uses[i].add(step);
    follows[i].resize(i);
    for (size_t j = i; j-- > 0;) {
      if (follows[i][j] ||
          !(shareAQueue(step, block[j]) || overlap(program, uses[i].reads, uses[j].writes) ||
            overlap(program, uses[i].writes, uses[j].writes) ||
            overlap(program, uses[i].writes, uses[j].reads)))
        continue;
      step.after.insert(step.after.begin(), j);
      follows[i][j] = true;
      for (size_t earlier = 0; earlier < j; ++earlier)
        follows[i][earlier] = follows[i][earlier] || follows[j][earlier];
    }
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

} // namespace

void planArena(cuda::Program &program) {
  // Steps that share memory cannot overlap, which matters for small ones: they do not fill the GPU.
  // So a small buffer is left alone for a few steps after its last use. And while that takes little
  // more memory, its reuse makes no step wait for one whose data comes later than its own.
  constexpr int64_t smallBytes = int64_t{2} << 20;
  constexpr int64_t graceSteps = 4;
  constexpr int64_t spareBytes = int64_t{32} << 20;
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
  const Axes tight = packAllocations(all);
  const Axes loose = packAllocations(all, meetOrDelay);
  const Axes &offsets = extentOf(all, loose) <= extentOf(all, tight) + spareBytes ? loose : tight;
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
