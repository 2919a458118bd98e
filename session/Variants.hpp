#pragma once

#include "lib/frontend/FrontEnd.hpp"
#include "session/Backend.hpp"
#include "session/state/Keep.hpp"

#include <atomic>
#include <chrono>
#include <list>
#include <mutex>

namespace quadrel::runtime {
class CudaExecutable;
}

namespace quadrel::session {

class Stopwatch {
public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// One segment, imported for one set of shapes.
struct Variant : std::enable_shared_from_this<Variant> {
  frontend::Segment segment;
  StateMode mode = StateMode::None;
  KeptState kept;
  /// Guards all that follows, and the device.
  std::mutex mutex;
  std::optional<Loaded> loaded;
  double compileSeconds = 0;
  double lastRunSeconds = 0;
  /// Copies of Loaded's figures, which need no lock.
  std::atomic<int64_t> hostBytes = 0;
  std::atomic<double> gpuShare = 0;

  /// Of its last run. The caller holds its lock.
  Report report();
  /// The loaded device, if it is a GPU. That takes care of its own locking.
  runtime::CudaExecutable *gpu() const;
};

/// The variants of a model that were used most recently. Safe from many threads; its lock is never
/// held while one is imported, compiled, run or destroyed.
class Variants {
public:
  Variants(std::shared_ptr<const frontend::FrontEnd> model, StatePlan plan, Backend backend,
           int64_t maxCount);

  /// The variant that serves `bindings`, imported if need be.
  std::shared_ptr<Variant> find(const frontend::Bindings &bindings, StateMode mode);
  /// Locks a variant, and compiles it if no one has.
  std::unique_lock<std::mutex> lockLoaded(Variant &variant);

private:
  std::shared_ptr<Variant> findKept(const frontend::Bindings &bindings, StateMode mode);
  /// If the GPU runs out of memory, it drops the other variants and tries once more.
  Loaded load(const Variant &variant);
  /// Drops the least recently used, until the rest are within the count and the budgets.
  void trim();
  /// Returns whether there was another.
  bool dropAllBut(const Variant &variant);

  std::shared_ptr<const frontend::FrontEnd> model_;
  StatePlan plan_;
  Backend backend_;
  int64_t maxCount_;
  std::mutex mutex_;
  /// The most segments that have come before another in one run. That many more are kept, or a long
  /// run would drop its own first segments.
  int64_t longestChain_ = 0;
  /// The most recently used comes first.
  std::list<std::shared_ptr<Variant>> kept_;
};

} // namespace quadrel::session
