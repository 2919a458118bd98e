#include "compiler/cuda/StreamWeights.hpp"

#include "compiler/cuda/Schedule.hpp"
#include "compiler/cuda/Steps.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>
#include <map>

namespace quadrel::compiler::gpu {
namespace {

using cuda::BufferId;
using Buffers = std::vector<BufferId>;

/// An upload of less than this costs more in latency than in bandwidth.
constexpr int64_t smallBytes = int64_t{64} << 10;
/// With room for this many steps' weights, uploads go on while a step computes.
constexpr int64_t ringSteps = 3;

class Streamer {
public:
  explicit Streamer(cuda::Program &program) : program_(program) {
    std::set<BufferId> seen;
    for (const cuda::Step &step : program.main) {
      Buffers &own = reads_.emplace_back();
      for (const BufferId buffer : readsOf(step))
        if (program.buffers[buffer].prepared) {
          own.push_back(buffer);
          if (seen.insert(buffer).second)
            weights_.push_back(buffer);
        }
    }
  }

  int64_t weightBytes() const { return bytesOf(weights_); }

  void run(int64_t budget, const std::set<TensorId> &tables) {
    for (const BufferId table : Buffers(weights_))
      if (tables.contains(table) && bytesOf(table) > smallBytes && weightBytes() > budget)
        leaveOnHost(table);
    if (weightBytes() <= budget)
      return;
    int64_t widestStep = 0;
    for (const Buffers &own : reads_)
      widestStep = std::max(widestStep, bytesOf(own));
    // What the ring leaves of the budget holds the small weights first.
    ringBytes_ =
        std::min(budget - std::min(budget / 8, smallWeightBytes()), ringSteps * widestStep);
    keepResident(budget - ringBytes_);
    for (const BufferId weight : Buffers(weights_))
      if (!placeInRing(weight))
        leaveOnHost(weight);
    addUploads();
  }

private:
  int64_t bytesOf(BufferId buffer) const {
    return roundUp(program_.buffers[buffer].byteSize(), arenaAlignment);
  }

  int64_t bytesOf(const Buffers &buffers) const {
    int64_t bytes = 0;
    for (const BufferId buffer : buffers)
      bytes += bytesOf(buffer);
    return bytes;
  }

  int64_t smallWeightBytes() const {
    Buffers small = weights_;
    std::erase_if(small, [&](BufferId weight) { return bytesOf(weight) > smallBytes; });
    return bytesOf(small);
  }

  void forget(BufferId weight) {
    std::erase(weights_, weight);
    for (Buffers &own : reads_)
      std::erase(own, weight);
  }

  void leaveOnHost(BufferId weight) {
    program_.buffers[weight].isOnHost = true;
    program_.arrangement.hostBytes += program_.buffers[weight].byteSize();
    forget(weight);
  }

  /// Small weights, then others spread evenly over the run, so that compute hides the uploads.
  void keepResident(int64_t room) {
    for (const BufferId weight : Buffers(weights_))
      if (bytesOf(weight) <= std::min(smallBytes, room)) {
        room -= bytesOf(weight);
        forget(weight);
      }
    const double share = static_cast<double>(room) / std::max<int64_t>(weightBytes(), 1);
    double credit = 0;
    for (const BufferId weight : Buffers(weights_)) {
      credit += share * bytesOf(weight);
      if (bytesOf(weight) <= std::min<double>(credit, room)) {
        credit -= bytesOf(weight);
        room -= bytesOf(weight);
        forget(weight);
      }
    }
  }

  bool overlaps(BufferId placed, int64_t offset, int64_t bytes) const {
    return offsets_.at(placed) < offset + bytes && offset < offsets_.at(placed) + bytesOf(placed);
  }

  /// Next in the ring, and clear of every weight that a step reads with it.
  bool placeInRing(BufferId weight) {
    Buffers partners;
    Axes offsets{next_, 0};
    for (const Buffers &own : reads_)
      if (std::ranges::count(own, weight) > 0)
        for (const BufferId partner : own)
          if (offsets_.contains(partner)) {
            partners.push_back(partner);
            offsets.push_back(offsets_[partner] + bytesOf(partner));
          }
    const int64_t bytes = bytesOf(weight);
    for (const int64_t offset : offsets)
      if (offset + bytes <= ringBytes_ && std::ranges::none_of(partners, [&](BufferId partner) {
            return overlaps(partner, offset, bytes);
          })) {
        offsets_[weight] = offset;
        next_ = offset + bytes;
        return true;
      }
    return false;
  }

  /// Each weight's buffer becomes its place in the ring, and a new one its home on the host.
  void addUploads() {
    const int64_t ringStart = roundUp(program_.arenaBytes, arenaAlignment);
    std::map<BufferId, BufferId> homes;
    for (const auto &[weight, offset] : offsets_) {
      cuda::Buffer home = program_.buffers[weight];
      home.isOnHost = true;
      homes[weight] = static_cast<BufferId>(program_.buffers.size());
      program_.buffers.push_back(home);
      program_.buffers[weight].prepared.reset();
      program_.buffers[weight].offset = ringStart + offset;
      program_.arenaBytes = std::max(program_.arenaBytes, ringStart + offset + bytesOf(weight));
      program_.arrangement.hostBytes += home.byteSize();
    }
    cuda::Block steps;
    Buffers present;
    for (size_t i = 0; i < reads_.size(); ++i) {
      for (const BufferId weight : reads_[i])
        if (std::ranges::count(present, weight) == 0) {
          std::erase_if(present, [&](BufferId other) {
            return overlaps(other, offsets_[weight], bytesOf(weight));
          });
          present.push_back(weight);
          steps.push_back({cuda::Transfer{cuda::Transfer::Kind::Upload, homes[weight], weight}});
        }
      steps.push_back(std::move(program_.main[i]));
    }
    program_.main = std::move(steps);
  }

  cuda::Program &program_;
  /// Those that are still to be settled, in the order of their first use, and by step.
  Buffers weights_;
  std::vector<Buffers> reads_;
  int64_t ringBytes_ = 0;
  std::map<BufferId, int64_t> offsets_;
  int64_t next_ = 0;
};

} // namespace

std::set<TensorId> tablesOf(const KernelProgram &program) {
  std::set<TensorId> tables;
  std::set<TensorId> others;
  for (const Step &step : program.main.steps) {
    const auto *kernel = std::get_if<Kernel>(&step);
    const bool isLookup = kernel != nullptr && std::holds_alternative<ir::Gather>(kernel->anchor);
    forEachOperand(step, [&](const Operand &read) {
      (isLookup && &read == kernel->inputs.data() ? tables : others).insert(read.tensor);
    });
  }
  std::erase_if(tables, [&](TensorId table) { return others.contains(table); });
  return tables;
}

void streamWeights(cuda::Program &program, const std::set<TensorId> &tables,
                   const Placement &placement) {
  // The driver, the libraries and tuning need the rest.
  int64_t room = (program.gpu.memoryBytes / 8 * 7) - program.arenaBytes;
  for (const cuda::Buffer &buffer : program.buffers)
    room -= buffer.isBound() ? buffer.byteSize() : 0;
  if (!placement.weightBudget && (room <= 0 || !placement.mayStream))
    return;
  const int64_t budget = placement.weightBudget.value_or(room);
  Streamer streamer(program);
  if (streamer.weightBytes() <= budget)
    return;
  if (!placement.mayStream)
    fail<DoesNotFit>("the weights take {} bytes, the budget is {}, and streaming is off",
                     streamer.weightBytes(), budget);
  streamer.run(budget, tables);
}

} // namespace quadrel::compiler::gpu
