#pragma once

#include "quadrel/Session.hpp"
#include "session/Buckets.hpp"
#include "session/RunReport.hpp"
#include "session/StreamCall.hpp"
#include "session/state/Store.hpp"

namespace quadrel::detail {

/// What stands behind a public Session.
class SessionState {
public:
  /// Sees a segment's results, and the bindings that they came from.
  using Observer = std::function<void(const frontend::Segment &, const frontend::Bindings &,
                                      const std::vector<Array> &)>;

  /// A run so far. It is turned into a Report only on demand.
  struct Run {
    Sizes sizes;
    /// Of every segment before `variant`, with what was assumed.
    session::RunReport earlier;
    double earlierCompileSeconds = 0;
    std::shared_ptr<session::Variant> variant;
    /// Whether it may take the time to tune its kernels. The session's first work does anyway.
    bool tunes = false;
    /// Whether a bucket's variant may serve it, if none has its exact sizes.
    bool mayPad = false;
  };

  /// `options` are not resolved. With no `device`, it opens the one that they name.
  SessionState(Model model, const SessionOptions &options,
               std::shared_ptr<session::Device> device = nullptr);

  const Model &model() const { return model_; }
  const SessionOptions &options() const { return options_; }
  const session::StatePlan &plan() const { return plan_; }
  /// Unset on the simulator.
  std::optional<int> gpu() const { return gpu_; }
  session::StreamHistory &streams() { return streams_; }

  /// Runs the model, and advances the session's state.
  std::vector<Data> run(session::Call &call, const Inputs &inputs,
                        const session::GivenBuffers &buffers = {});
  /// Runs the model, with the state of `step`. With none, any state is inputs and outputs like the
  /// others. It leaves in `run`, which is fresh but for its flags, what it used.
  std::vector<Data> run(session::Call &call, const Inputs &inputs, session::StateStore::Step *step,
                        Run &run, const Observer &observe = {});
  /// Compiles the first segment for those sizes, and gives the run that would use it.
  Run prepare(const Sizes &sizes, const Inputs &inputs, bool tunes = true);

  /// A store that starts empty, apart from the session's own.
  std::unique_ptr<session::StateStore> newStore() const;
  /// Calls `use` with the session's own, while no run has it.
  template <typename Use> auto withStore(const Use &use) {
    const std::lock_guard lock(stateMutex_);
    return use(*store_);
  }

  int64_t compileCount() const { return variants_.compileCount(); }
  Report reportOf(Run run) const;
  Report lastReport() const;

private:
  /// Unset if the run should have a variant of its exact sizes.
  std::optional<std::vector<Data>> runPadded(session::Call &call, const Inputs &inputs,
                                             const frontend::Bindings &exact, const Run &start);
  /// An error counts the position of an index in `unpadded`, if that is given.
  std::vector<Data> runSegments(session::Call &call, const Inputs &inputs,
                                frontend::Bindings bindings, session::StateStore::Step *step,
                                Run &run, const Observer &observe,
                                const frontend::Bindings *unpadded = nullptr);
  /// Locks the run's variant, compiled. Throws DoesNotFit.
  std::unique_lock<std::mutex> lockCompiled(const Run &run);
  void remember(Run run);

  Model model_;
  SessionOptions options_;
  session::StatePlan plan_;
  /// The options' sizes, less those that change as the state grows.
  Sizes sizes_;
  std::shared_ptr<session::Device> device_;
  std::optional<int> gpu_;
  session::Variants variants_;
  session::Buckets buckets_;
  std::shared_ptr<const void> attachment_;
  /// Held for the whole of a run that has state, and taken before any variant's lock.
  std::mutex stateMutex_;
  std::unique_ptr<session::StateStore> store_;
  std::optional<uint64_t> seed_;
  std::atomic<uint64_t> runs_ = 0;
  std::atomic<bool> hasStarted_ = false;
  session::StreamHistory streams_;
  mutable std::mutex lastRunMutex_;
  Run lastRun_;
};

} // namespace quadrel::detail
