#pragma once

#include "session/Device.hpp"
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
  /// If not, the state is inputs and outputs like any others.
  bool keepsState = false;
  KeptState kept;
  /// Guards all that follows, and the executable.
  std::mutex mutex;
  std::optional<Loaded> loaded;
  double compileSeconds = 0;
  /// Copies of Loaded's figures, which need no lock.
  std::atomic<int64_t> hostBytes = 0;
  std::atomic<double> gpuShare = 0;

  /// By parameter, what a run gives it from the host. That of a buffer is empty.
  std::vector<Array> argumentsFor(const frontend::Bindings &bindings) const;
  /// Of its last run. The caller holds its lock.
  Report report();
  /// The executable, if it is on a GPU. That takes care of its own locking.
  runtime::CudaExecutable *gpu() const;
};

/// The variants of a model that were used most recently. Safe from many threads; its lock is never
/// held while one is imported, compiled, run or destroyed.
class Variants {
public:
  Variants(Model model, StatePlan plan, SessionOptions options, std::shared_ptr<Device> device);

  /// The variant that serves `bindings`, imported if need be.
  std::shared_ptr<Variant> find(const frontend::Bindings &bindings, bool keepsState);
  /// Whether find() would import nothing, for a run that keeps no state.
  bool has(const frontend::Bindings &bindings);
  /// Locks a variant, and compiles it if no one has.
  std::unique_lock<std::mutex> lockLoaded(Variant &variant);
  int64_t compileCount() const { return compileCount_; }

private:
  std::shared_ptr<Variant> findKept(const frontend::Bindings &bindings, bool keepsState);
  /// If the GPU runs out of memory, it drops the other variants and tries once more.
  Loaded load(const Variant &variant);
  /// Drops the least recently used, until the rest are within the count and the budgets.
  void trim();
  /// Returns whether there was another.
  bool dropAllBut(const Variant &variant);

  Model model_;
  StatePlan plan_;
  SessionOptions options_;
  std::shared_ptr<Device> device_;
  Cache cache_;
  std::atomic<int64_t> compileCount_ = 0;
  std::mutex mutex_;
  /// The most segments that have come before another in one run. That many more are kept, or a long
  /// run would drop its own first segments.
  int64_t longestChain_ = 0;
  /// The most recently used comes first.
  std::list<std::shared_ptr<Variant>> kept_;
};

} // namespace quadrel::session
