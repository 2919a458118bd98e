#include "session/Variants.hpp"

#include "lib/frontend/ModelState.hpp"
#include "report/FoldedNodes.hpp"
#include "report/GpuProfile.hpp"
#include "runtime/cuda/CudaExecutable.hpp"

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

std::vector<Array> Variant::argumentsFor(const frontend::Bindings &bindings) const {
  const std::vector<ir::ParameterRole> roles = segment.module.roles();
  std::vector<Array> arguments(roles.size());
  for (size_t i = 0; i < roles.size(); ++i)
    if (roles[i] == ir::ParameterRole::Input)
      arguments[i] = segment.argument(i, bindings);
  return arguments;
}

Report Variant::report() {
  Report report = loaded->report();
  report::listFoldedNodes(segment.function(), report.ops);
  if (loaded->profile)
    report.profile = report::profileOnDemand([self = shared_from_this()] {
      const std::lock_guard lock(self->mutex);
      return self->loaded->profile();
    });
  return report;
}

runtime::CudaExecutable *Variant::gpu() const {
  return dynamic_cast<runtime::CudaExecutable *>(loaded->executable.get());
}

Variants::Variants(Model model, StatePlan plan, SessionOptions options,
                   std::shared_ptr<Device> device)
    : model_(std::move(model)), plan_(std::move(plan)), options_(std::move(options)),
      device_(std::move(device)), cache_(cacheOf(model_)) {}

std::shared_ptr<Variant> Variants::findKept(const frontend::Bindings &bindings, bool keepsState) {
  const auto found = std::ranges::find_if(kept_, [&](const auto &variant) {
    return variant->keepsState == keepsState && variant->segment.serves(bindings);
  });
  if (found == kept_.end())
    return nullptr;
  kept_.splice(kept_.begin(), kept_, found);
  return kept_.front();
}

bool Variants::has(const frontend::Bindings &bindings) {
  const std::lock_guard lock(mutex_);
  return findKept(bindings, false) != nullptr;
}

std::shared_ptr<Variant> Variants::find(const frontend::Bindings &bindings, bool keepsState) {
  if (const std::lock_guard lock(mutex_); auto kept = findKept(bindings, keepsState))
    return kept;

  const Stopwatch stopwatch;
  auto variant = std::make_shared<Variant>();
  variant->segment = frontEndOf(model_).import(bindings);
  variant->keepsState = keepsState;
  if (keepsState)
    variant->kept = keepState(variant->segment, plan_, options_);
  variant->compileSeconds = stopwatch.seconds();
  {
    // What a variant serves is known only once it is imported, so two threads may import the same
    // one. Only one of them compiles it.
    const std::lock_guard lock(mutex_);
    if (auto kept = findKept(bindings, keepsState))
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
    ++compileCount_;
    variant.compileSeconds += stopwatch.seconds();
    frontEndOf(model_).releaseWeights();
    variant.hostBytes = variant.loaded->hostBytes;
    variant.gpuShare = variant.loaded->gpuShare;
    trim();
  }
  return lock;
}

Loaded Variants::load(const Variant &variant) {
  try {
    return device_->load(variant.segment.module, cache_);
  } catch (const runtime::OutOfGpuMemory &) {
    if (!dropAllBut(variant))
      throw;
  }
  return device_->load(variant.segment.module, cache_);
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
  for (int64_t count = 0; end != kept_.end() && count - longestChain_ < options_.maxVariants;
       ++count, ++end) {
    room -= (*end)->hostBytes;
    if ((room < 0 && count > 0) || gpuRoom < 0)
      break;
    if (count > longestChain_)
      gpuRoom -= (*end)->gpuShare;
  }
  dropped.splice(dropped.end(), kept_, end, kept_.end());
}

} // namespace quadrel::session
