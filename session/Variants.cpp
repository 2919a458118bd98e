#include "session/Variants.hpp"

#include "runtime/cuda/CudaExecutable.hpp"
#include "session/report/FoldedNodes.hpp"
#include "session/report/GpuProfile.hpp"

#include <algorithm>
#include <unistd.h>

namespace quadrel::session {
namespace {

/// A simulated chip holds its own copy of the weights, so a count alone would not bound memory.
int64_t hostByteBudget() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 8; }

/// Variants of earlier runs are kept until they hold this part of a GPU's memory. The one that
/// passes the mark is kept too, so that two large variants can take turns with no compile.
constexpr double gpuBudget = 0.25;

} // namespace

Report Variant::report() {
  Report report = loaded->report(lastRunSeconds);
  listFoldedNodes(segment.function(), report.ops);
  std::ranges::copy(kept.assumptions, std::back_inserter(report.assumptions));
  if (loaded->profile)
    report.profile = profileOnDemand([self = shared_from_this()] {
      const std::lock_guard lock(self->mutex);
      return self->loaded->profile();
    });
  return report;
}

runtime::CudaExecutable *Variant::gpu() const {
  return dynamic_cast<runtime::CudaExecutable *>(loaded->device.get());
}

Variants::Variants(std::shared_ptr<const frontend::FrontEnd> model, StatePlan plan, Backend backend,
                   int64_t maxCount)
    : model_(std::move(model)), plan_(std::move(plan)), backend_(std::move(backend)),
      maxCount_(maxCount) {}

std::shared_ptr<Variant> Variants::findKept(const frontend::Bindings &bindings, StateMode mode) {
  const auto found = std::ranges::find_if(kept_, [&](const auto &variant) {
    return variant->mode == mode && variant->segment.serves(bindings);
  });
  if (found == kept_.end())
    return nullptr;
  kept_.splice(kept_.begin(), kept_, found);
  return kept_.front();
}

std::shared_ptr<Variant> Variants::find(const frontend::Bindings &bindings, StateMode mode) {
  if (const std::lock_guard lock(mutex_); auto kept = findKept(bindings, mode))
    return kept;

  const Stopwatch stopwatch;
  auto variant = std::make_shared<Variant>();
  variant->segment = model_->import(bindings);
  variant->mode = mode;
  variant->kept = keepState(variant->segment, plan_, mode);
  variant->compileSeconds = stopwatch.seconds();
  {
    // What a variant serves is known only once it is imported, so two threads may import the same
    // one. Only one of them compiles it.
    const std::lock_guard lock(mutex_);
    if (auto kept = findKept(bindings, mode))
      return kept;
    kept_.push_front(variant);
    longestChain_ = std::max<int64_t>(longestChain_, std::ssize(bindings.decisions));
  }
  trim();
  return variant;
}

std::unique_lock<std::mutex> Variants::lockLoaded(Variant &variant) {
  std::unique_lock lock(variant.mutex);
  if (!variant.loaded) {
    const Stopwatch stopwatch;
    variant.loaded = load(variant);
    variant.compileSeconds += stopwatch.seconds();
    model_->releaseWeights();
    variant.hostBytes = variant.loaded->hostBytes;
    variant.gpuShare = variant.loaded->gpuShare;
    trim();
  }
  return lock;
}

Loaded Variants::load(const Variant &variant) {
  try {
    return backend_(variant.segment);
  } catch (const runtime::OutOfGpuMemory &) {
    if (!dropAllBut(variant))
      throw;
  }
  return backend_(variant.segment);
}

bool Variants::dropAllBut(const Variant &variant) {
  std::list<std::shared_ptr<Variant>> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(kept_);
  const auto spared =
      std::ranges::find_if(dropped, [&](const auto &other) { return other.get() == &variant; });
  if (spared != dropped.end())
    kept_.splice(kept_.end(), dropped, spared);
  return !dropped.empty();
}

void Variants::trim() {
  std::list<std::shared_ptr<Variant>> dropped;
  const std::lock_guard lock(mutex_);
  auto end = kept_.begin();
  int64_t room = hostByteBudget();
  double gpuRoom = gpuBudget;
  for (int64_t count = 0; end != kept_.end() && count - longestChain_ < maxCount_; ++count, ++end) {
    room -= (*end)->hostBytes;
    if ((room < 0 && count > 0) || gpuRoom < 0)
      break;
    if (count > longestChain_)
      gpuRoom -= (*end)->gpuShare;
  }
  dropped.splice(dropped.end(), kept_, end, kept_.end());
}

} // namespace quadrel::session
