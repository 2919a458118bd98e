#pragma once

#include "quadrel/Session.hpp"
#include "runtime/cuda/Faults.hpp"
#include "session/Variants.hpp"
#include "session/report/Reports.hpp"
#include "session/state/Store.hpp"

namespace quadrel::detail {

/// What stands behind a public Session.
class SessionState {
public:
  /// A run so far. It is turned into a Report only on demand.
  struct Run {
    Sizes sizes;
    /// Of every segment before `variant`.
    session::RunReport earlier;
    double earlierCompileSeconds = 0;
    std::shared_ptr<session::Variant> variant;
    /// Whether it may take the time to tune its kernels.
    bool tunes = false;
  };

  SessionState(Model model, const SessionOptions &options);

  const Model &model() const { return model_; }
  const SessionOptions &options() const { return options_; }

  /// Sees a segment's results, and the bindings that they came from.
  using Observer = std::function<void(const frontend::Segment &, const frontend::Bindings &,
                                      const std::vector<Array> &)>;

  /// Leaves in `run` what it used. A run that is observed reads the state, and does not advance it.
  /// It tunes if `run` says so, or if it is the session's first work.
  std::vector<Data> run(const Inputs &inputs, Run &run, const Observer &observe = {});
  std::vector<GpuArray> enqueue(const GpuArrays &inputs, GpuStream stream, Inputs all,
                                const GpuArrays &outputs);
  void prepare(const Sizes &sizes, const Inputs &inputs);
  Data readState(size_t output);
  void resetState();
  Report reportOf(Run run) const;
  Report lastReport() const;

private:
  /// Goes through the segments, from `run.variant` if that is set.
  std::vector<Data> runSegments(const Inputs &inputs, session::StateMode mode, Run &run,
                                const Observer &observe);
  frontend::Bindings begin(const Inputs &inputs, Run &run);
  /// Locks the run's variant, compiled. Throws DoesNotFit.
  std::unique_lock<std::mutex> lockDevice(const Run &run);
  void remember(Run run);

  Model model_;
  SessionOptions options_;
  session::StatePlan plan_;
  session::Variants variants_;
  std::shared_ptr<const void> attachment_;
  /// Held for the whole of a run that has state, and taken before any variant's lock.
  std::mutex stateMutex_;
  session::StateStore store_;
  std::optional<uint64_t> seed_;
  std::atomic<uint64_t> runs_ = 0;
  std::atomic<bool> hasStarted_ = false;
  /// Set once a run has had to read an input back from the GPU.
  std::atomic<bool> valuesDecideShapes_ = false;
  std::shared_ptr<runtime::FaultLog> faults_ = std::make_shared<runtime::FaultLog>();
  mutable std::mutex lastRunMutex_;
  Run lastRun_;
};

} // namespace quadrel::detail

namespace quadrel::session {

/// Sets the inputs of a variant that the caller has locked.
void writeArguments(Variant &variant, const frontend::Bindings &bindings);

} // namespace quadrel::session
