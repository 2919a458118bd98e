#include "runtime/cuda/Faults.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "runtime/cuda/IdleList.hpp"
#include "runtime/cuda/Site.hpp"

#include <algorithm>
#include <array>

namespace quadrel::runtime {

using namespace api;

/// The kernel writes both members with one store.
struct alignas(16) FaultRecord::Slot {
  /// 0 for no fault. Otherwise the check's number, counted from 1, above the element's position.
  std::atomic<uint64_t> place;
  std::atomic<int64_t> value;
};

namespace {

constexpr int positionBits = 40;
constexpr size_t checksPerLaunch = 8;

struct KernelCheck {
  DevicePointer values = 0;
  int64_t count = 0;
  int64_t bound = 0;
  std::int32_t elementBytes = 0;
  std::int32_t isSigned = 0;
};

const cuda::Source &checkKernel() {
  static const cuda::Source source{
      "checkRanges",
      fmt::format("constexpr int POSITION_BITS = {}, CHECKS = {};", positionBits, checksPerLaunch) +
          R"(
struct Check {
  const void *values;
  i64 count, bound;
  int elementBytes, isSigned;

  template <class Signed, class Unsigned> DEVICE i64 as(i64 i) const {
    const Signed value = static_cast<const Signed *>(values)[i];
    return isSigned ? i64(value) : i64(Unsigned(value));
  }
  DEVICE i64 operator[](i64 i) const {
    return elementBytes == 8   ? as<i64, u64>(i)
           : elementBytes == 4 ? as<i32, u32>(i)
           : elementBytes == 2 ? as<i16, u16>(i)
                               : as<i8, u8>(i);
  }
};
struct Checks {
  Check at[CHECKS];
};

extern "C" __global__ void checkRanges(const Checks checks, u64 firstNumber, ulonglong2 *slot) {
  const Check check = checks.at[blockIdx.y];
  const i64 step = i64(gridDim.x) * blockDim.x;
  i64 found = check.count;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < check.count; i += step)
    if (const i64 value = check[i]; value < -check.bound || value >= check.bound)
      found = min(found, i);
  __shared__ i64 first;
  if (threadIdx.x == 0)
    first = check.count;
  if (!__syncthreads_or(found < check.count))
    return;
  atomicMin(&first, found);
  __syncthreads();
  if (threadIdx.x == 0 && slot->x == 0)
    *slot = {(firstNumber + blockIdx.y) << POSITION_BITS | first, u64(check[first])};
}
)"};
  return source;
}

/// Slots come in pages of pinned memory, which every GPU can write. Pages are never freed.
std::shared_ptr<FaultRecord::Slot> newSlot() {
  using Slot = FaultRecord::Slot;
  constexpr size_t slotsPerPage = 4096;
  static auto *const idle = new IdleList<Slot>();
  std::shared_ptr<Slot> slot = idle->borrow(nullptr, [] {
    void *page = nullptr;
    check(driver().cuMemAllocHost_v2(&page, slotsPerPage * sizeof(Slot)), "pin host memory");
    for (size_t i = 1; i < slotsPerPage; ++i)
      idle->add(nullptr, static_cast<Slot *>(page) + i);
    return static_cast<Slot *>(page);
  });
  std::construct_at(slot.get());
  return slot;
}

} // namespace

FaultRecord::FaultRecord() : slot_(newSlot()) {}

void FaultRecord::enqueue(Site &site, std::span<const RangeCheck> checks, const Stream &stream) {
  constexpr int64_t threads = 512;
  constexpr int64_t elementsPerThread = 8;
  for (size_t first = 0; first < checks.size(); first += checksPerLaunch) {
    const size_t count = std::min(checksPerLaunch, checks.size() - first);
    uint64_t firstNumber = explanations_.size() + 1;
    std::array<KernelCheck, checksPerLaunch> batch;
    int64_t longest = 1;
    for (size_t i = 0; i < count; ++i) {
      const auto &[values, bound, explain] = checks[first + i];
      batch[i] = {.values = GpuStorage::of(values).address(),
                  .count = elementCount(values.shape()),
                  .bound = bound,
                  .elementBytes = static_cast<std::int32_t>(sizeOf(values.type())),
                  .isSigned = isSignedInteger(values.type()) ? 1 : 0};
      longest = std::max(longest, batch[i].count);
      explanations_.push_back(explain);
    }
    const int64_t blocks = std::min<int64_t>(ceilDiv(longest, threads * elementsPerThread),
                                             int64_t{4} * site.program.gpu.multiprocessors);
    DevicePointer slot = addressOf(slot_.get());
    std::array<void *, 3> parameters{&batch, &firstNumber, &slot};
    check(driver().cuLaunchKernel(site.kernels.function(checkKernel()), blocks, count, 1, threads,
                                  1, 1, 0, stream.handle(), parameters.data(), nullptr),
          "check a run's indices");
  }
}

void FaultRecord::setRun(const std::shared_ptr<const QueuedRun> &run) {
  run_ = run;
  isCaptured_ = run->isCaptured();
}

std::optional<std::string> FaultRecord::report() {
  const uint64_t place = slot_->place;
  if (place == 0)
    return std::nullopt;
  const auto position = static_cast<int64_t>(place % (uint64_t{1} << positionBits));
  std::string message = explanations_.at((place >> positionBits) - 1)(position, slot_->value);
  if (isCaptured_)
    slot_->place = 0;
  else
    isReported_ = true;
  return message;
}

bool FaultRecord::hasUnreportedFault() const { return slot_->place != 0 && !isReported_; }

bool FaultRecord::isSettled() const {
  return isReported_ || (run_.expired() && !hasUnreportedFault());
}

void FaultLog::add(std::shared_ptr<FaultRecord> record) {
  const std::scoped_lock lock(mutex_);
  records_.push_back(std::move(record));
}

void FaultLog::raise() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(records_, [](const auto &record) { return record->isSettled(); });
  for (const std::shared_ptr<FaultRecord> &record : records_)
    if (record->hasUnreportedFault() && (record->isExported || record.use_count() == 1))
      if (const std::optional<std::string> message = record->report())
        fail("an earlier run on a stream failed: {}", *message);
}

} // namespace quadrel::runtime
