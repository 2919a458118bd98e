#include "runtime/cuda/PrepareWeights.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Parallel.hpp"
#include "runtime/cuda/StagingStream.hpp"

#include <atomic>
#include <cstring>

namespace quadrel::runtime {
namespace {

const cuda::Preparation *preparationOf(const cuda::Program &program, const cuda::Buffer &buffer) {
  const auto found = program.preparations.find(*buffer.prepared);
  return found == program.preparations.end() ? nullptr : &found->second;
}

/// Prepares one weight after another, on a stream and in scratch memory of its own.
class Worker {
public:
  Worker(const cuda::Program &program, Handle kernel, Handle context)
      : program_(program), kernel_(kernel), staging_(StagingStream::acquire(context)) {}

  void load(const cuda::Buffer &buffer, DeviceWeight &weight) {
    const std::scoped_lock lock(weight.mutex);
    if (weight.memory.address() != 0)
      return;
    Memory memory =
        buffer.isOnHost ? Memory::pinned(buffer.byteSize()) : Memory(buffer.byteSize(), "a weight");
    const cuda::Preparation *preparation = preparationOf(program_, buffer);
    if (preparation != nullptr && reserveScratch(preparation->scratchBytes)) {
      for (const auto &step : preparation->steps)
        std::visit([&](const auto &each) { run(each, memory.address()); }, step);
    } else if (const Array array = onHost(*buffer.prepared); buffer.isOnHost) {
      std::memcpy(asPointer(memory.address()), array.data(), array.byteSize());
    } else {
      staging_->upload(memory.address(), bytesOf(array));
    }
    staging_->stream.synchronize();
    weight.memory = std::move(memory);
  }

private:
  Array onHost(ir::ValueId value) const {
    return ir::evaluateConstant(*program_.preparation, value);
  }

  bool reserveScratch(int64_t bytes) {
    if (bytes <= scratchBytes_)
      return true;
    scratch_ = {};
    scratchBytes_ = 0;
    try {
      scratch_ = Memory(bytes, "preparing a weight");
    } catch (const OutOfGpuMemory &) {
      return false;
    }
    scratchBytes_ = bytes;
    return true;
  }

  void run(const cuda::Upload &upload, DevicePointer /*weight*/) {
    const Array array = onHost(upload.value);
    staging_->upload(scratch_.address() + upload.offset,
                     bytesOf(array).substr(upload.firstByte, upload.bytes));
  }

  void run(const cuda::Job &job, DevicePointer weight) {
    std::vector<uint64_t> arguments = job.arguments(scratch_.address(), weight);
    void *parameter = arguments.data();
    api::check(api::driver().cuLaunchKernel(kernel_, job.blocks(), 1, 1, cuda::Job::threads, 1, 1,
                                            0, staging_->stream.handle(), &parameter, nullptr),
               "prepare a weight");
  }

  const cuda::Program &program_;
  Handle kernel_;
  std::shared_ptr<StagingStream> staging_;
  Memory scratch_;
  int64_t scratchBytes_ = 0;
};

} // namespace

void prepareWeights(const cuda::Program &program, const std::vector<WeightToLoad> &weights,
                    Kernels &kernels, Handle context) {
  constexpr int64_t mostWorkers = 8;
  // A worker has to earn the pinned memory that it starts with.
  constexpr int64_t bytesPerWorker = int64_t{8} << 20;
  const int64_t budget = std::min(program.gpu.memoryBytes / 16, int64_t{2} << 30);
  const auto scratchOf = [&](const WeightToLoad &each) {
    const cuda::Preparation *preparation = preparationOf(program, *each.buffer);
    return preparation != nullptr ? preparation->scratchBytes : 0;
  };
  // By how many can be prepared at once.
  std::map<int64_t, std::vector<WeightToLoad>> groups;
  Handle kernel = nullptr;
  for (const WeightToLoad &each : weights) {
    groups[std::clamp<int64_t>(budget / (scratchOf(each) + 1), 1, mostWorkers)].push_back(each);
    if (kernel == nullptr && preparationOf(program, *each.buffer) != nullptr)
      kernel = kernels.function(*program.preparer);
  }

  for (auto &[room, all] : groups) {
    std::vector<WeightToLoad> &group = all;
    // With the largest first, a worker allocates its scratch memory once.
    std::ranges::stable_sort(group, std::greater(), scratchOf);
    int64_t bytes = 0;
    for (const WeightToLoad &each : group)
      bytes += each.buffer->byteSize();
    std::atomic<size_t> next = 0;
    inParallel(std::min({room, std::ssize(group), ceilDiv(bytes, bytesPerWorker)}), [&](size_t) {
      const ContextScope scope(context);
      Worker worker(program, kernel, context);
      for (size_t i = next++; i < group.size(); i = next++)
        worker.load(*group[i].buffer, *group[i].weight);
    });
  }
}

} // namespace quadrel::runtime
