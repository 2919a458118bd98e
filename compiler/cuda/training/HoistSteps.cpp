#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/training/Passes.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

class Hoister {
public:
  Hoister(const KernelProgram &program, Block &block)
      : program_(program), bound_(boundTensorsOf(program)), steps_(std::exchange(block.steps, {})),
        placed_(block.steps), awaited_(steps_.size()), followers_(steps_.size()),
        isPlaced_(steps_.size()) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      forEachOperand(steps_[step], [&](const Operand &read) {
        if (const auto maker = makers_.find(read.tensor); maker != makers_.end()) {
          followers_[maker->second].push_back(step);
          ++awaited_[step];
        }
      });
      for (const TensorId result : resultsOf(steps_[step]))
        makers_[result] = step;
    }
    orderUpdates();
  }

  void run() {
    std::multimap<size_t, size_t> castsByFirstReader;
    for (size_t step = 0; step < steps_.size(); ++step)
      if (awaited_[step] == 0 && !followers_[step].empty() && isCastOfWeight(steps_[step]))
        castsByFirstReader.emplace(followers_[step].front(), step);
    for (const auto &[reader, cast] : castsByFirstReader)
      place(cast);
    for (size_t step = 0; step < steps_.size(); ++step)
      offer(step);
    for (size_t step = 0; step < steps_.size(); ++step) {
      while (!ready_.empty()) {
        const size_t first = ready_.top();
        ready_.pop();
        place(first);
      }
      place(step);
    }
  }

private:
  /// An update waits for the earlier steps that read the old value, and for those that may take in
  /// a pointwise one among them.
  void orderUpdates() {
    std::unordered_map<TensorId, std::vector<size_t>> readers;
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const TensorId result : resultsOf(steps_[step]))
        for (const size_t reader : readers[program_.tensors[result].reuses.value_or(-1)])
          if (reader < step) {
            followers_[reader].push_back(step);
            ++awaited_[step];
          }
      const auto *kernel = std::get_if<Kernel>(&steps_[step]);
      forEachOperand(steps_[step], [&](const Operand &read) {
        if (!bound_.contains(read.tensor) || program_.tensors[read.tensor].type.size() == 1)
          return;
        std::vector<size_t> &all = readers[read.tensor];
        all.push_back(step);
        if (kernel != nullptr && std::holds_alternative<Elementwise>(kernel->anchor) &&
            !isConversion(*kernel))
          all.insert(all.end(), followers_[step].begin(), followers_[step].end());
      });
    }
  }

  void offer(size_t step) {
    if (!isPlaced_[step] && awaited_[step] == 0 && isUrgent(steps_[step]))
      ready_.push(step);
  }

  void place(size_t step) {
    if (isPlaced_[step])
      return;
    isPlaced_[step] = true;
    placed_.push_back(std::move(steps_[step]));
    for (const size_t follower : followers_[step]) {
      --awaited_[follower];
      offer(follower);
    }
  }

  /// Of one weight, or of several side by side.
  bool isCastOfWeight(const Step &step) const {
    const auto *kernel = std::get_if<Kernel>(&step);
    if (kernel != nullptr && std::holds_alternative<Assemble>(kernel->anchor))
      return kernel->extras.empty() && !program_.tensors[kernel->results[0]].reuses &&
             std::ranges::all_of(kernel->inputs, [&](const Operand &piece) {
               return bound_.contains(piece.tensor);
             });
    return kernel != nullptr && isConversion(*kernel) && bound_.contains(kernel->extras[0].tensor);
  }

  bool isUrgent(const Step &step) const {
    const auto *kernel = std::get_if<Kernel>(&step);
    if (kernel == nullptr || communicationOf(step) != nullptr ||
        std::holds_alternative<ir::Scatter>(kernel->anchor))
      return false;
    if (elementCount(kernel->shape) == 1 || isCastOfWeight(step))
      return true;
    int64_t read = 0;
    int64_t made = 0;
    forEachOperand(step, [&](const Operand &operand) {
      const TensorType &type = program_.tensors[operand.tensor].type;
      read += makers_.contains(operand.tensor) && type.size() >= smallTensor ? type.byteSize() : 0;
    });
    for (const TensorId result : kernel->results)
      made += program_.tensors[result].reuses ? 0 : program_.tensors[result].type.byteSize();
    return read > 4 * made;
  }

  const KernelProgram &program_;
  std::set<TensorId> bound_;
  std::vector<Step> steps_;
  std::vector<Step> &placed_;
  std::unordered_map<TensorId, size_t> makers_;
  /// By step, how many of its reads are of results that are yet to be placed.
  std::vector<size_t> awaited_;
  std::vector<std::vector<size_t>> followers_;
  std::vector<bool> isPlaced_;
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready_;
};

} // namespace

void hoistSteps(const KernelProgram &program, Block &block) { Hoister(program, block).run(); }

} // namespace quadrel::compiler::gpu
