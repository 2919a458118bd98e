#include "compiler/cuda/Schedule.hpp"

#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace quadrel::compiler::gpu {
namespace {

/// The buffers in the arena that a step uses, with any of its candidates.
struct Uses {
  std::set<cuda::BufferId> reads;
  std::set<cuda::BufferId> writes;

  void add(const cuda::Task &task) {
    reads.insert(task.inputs.begin(), task.inputs.end());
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

struct Lifetime {
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = -1;

  bool meets(const Lifetime &other) const { return first <= other.last && other.first <= last; }
};

/// Numbers the steps in order, those of nested blocks included, and finds when buffers are live.
class Liveness {
public:
  explicit Liveness(const cuda::Program &program) : lifetimes(program.buffers.size()) {
    touchPorts(program.inputs);
    walk(program.main);
    touchPorts(program.inputs);
    touchPorts(program.outputs);
  }

  std::vector<Lifetime> lifetimes;

private:
  void touch(cuda::BufferId buffer) {
    lifetimes[buffer] = {std::min(lifetimes[buffer].first, now_), now_};
  }

  void touchPorts(const std::vector<cuda::Port> &ports) {
    for (const cuda::Port &port : ports)
      if (port.address)
        touch(port.address->buffer);
  }

  void walk(const cuda::Block &block) {
    for (const cuda::Step &step : block) {
      const int64_t start = ++now_;
      if (const auto *branch = std::get_if<cuda::Branch>(&step.action)) {
        walk(branch->thenBlock);
        walk(branch->elseBlock);
      } else if (const auto *loop = std::get_if<cuda::Loop>(&step.action)) {
        walk(loop->body);
      }
      // What comes from outside a loop must last for every trip.
      Uses uses;
      uses.add(step);
      for (const auto &buffers : {uses.reads, uses.writes})
        for (const cuda::BufferId buffer : buffers)
          if (now_ == start || lifetimes[buffer].first < start)
            touch(buffer);
    }
  }

  int64_t now_ = 0;
};

bool overlap(const cuda::Program &program, const std::set<cuda::BufferId> &some,
             const std::set<cuda::BufferId> &others) {
  for (const cuda::BufferId one : some)
    for (const cuda::BufferId other : others) {
      const cuda::Buffer &a = program.buffers[one];
      const cuda::Buffer &b = program.buffers[other];
      if (!a.prepared && !b.prepared && a.offset < b.offset + b.byteSize() &&
          b.offset < a.offset + a.byteSize())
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
std::vector<Lifetime> soonestLifetimes(const cuda::Program &program) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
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

/// Gives each buffer, in order, the lowest offset that no conflicting one covers.
template <typename Conflict>
void place(cuda::Program &program, const std::vector<cuda::BufferId> &order, Conflict conflict) {
  std::multimap<int64_t, cuda::BufferId> placed;
  program.arenaBytes = 0;
  for (const cuda::BufferId id : order) {
    cuda::Buffer &buffer = program.buffers[id];
    buffer.offset = 0;
    for (const auto &[offset, other] : placed) {
      if (offset >= buffer.offset + buffer.byteSize())
        break;
      if (conflict(id, other))
        buffer.offset = std::max(
            buffer.offset, roundUp(offset + program.buffers[other].byteSize(), arenaAlignment));
    }
    placed.emplace(buffer.offset, id);
    program.arenaBytes = std::max(program.arenaBytes, buffer.offset + buffer.byteSize());
  }
}

} // namespace

void planArena(cuda::Program &program) {
  // Steps that share memory cannot overlap, which matters for small ones: they do not fill the GPU.
  // So a small buffer is left alone for a few steps after its last use. And while that takes little
  // more memory, its reuse makes no step wait for one whose data comes later than its own.
  constexpr int64_t smallBytes = int64_t{2} << 20;
  constexpr int64_t graceSteps = 4;
  constexpr int64_t spareBytes = int64_t{32} << 20;
  const auto isSmall = [&](cuda::BufferId id) {
    return program.buffers[id].byteSize() <= smallBytes;
  };
  std::vector<Lifetime> lifetimes = Liveness(program).lifetimes;
  std::vector<cuda::BufferId> order;
  for (size_t i = 0; i < lifetimes.size(); ++i)
    if (!program.buffers[i].prepared && lifetimes[i].last >= 0) {
      lifetimes[i].last += isSmall(i) ? graceSteps : 0;
      order.push_back(i);
    }
  std::ranges::stable_sort(order, std::greater(),
                           [&](cuda::BufferId id) { return program.buffers[id].byteSize(); });

  const std::vector<Lifetime> soonest = soonestLifetimes(program);
  const auto meet = [&](cuda::BufferId a, cuda::BufferId b) {
    return lifetimes[a].meets(lifetimes[b]);
  };
  const auto meetOrDelay = [&](cuda::BufferId a, cuda::BufferId b) {
    if (lifetimes[a].first > lifetimes[b].first)
      std::swap(a, b);
    return meet(a, b) || ((isSmall(a) || isSmall(b)) && soonest[a].last > soonest[b].first);
  };
  place(program, order, meet);
  const int64_t limit = program.arenaBytes + spareBytes;
  place(program, order, meetOrDelay);
  if (program.arenaBytes > limit)
    place(program, order, meet);
}

std::set<cuda::BufferId> readsOf(const cuda::Step &step) {
  Uses uses;
  uses.add(step);
  return uses.reads;
}

void orderSteps(cuda::Program &program) { orderBlock(program, program.main); }

} // namespace quadrel::compiler::gpu
