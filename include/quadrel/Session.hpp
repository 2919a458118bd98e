#pragma once

#include "quadrel/GpuArray.hpp"
#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/SessionOptions.hpp"
#include "quadrel/Timing.hpp"

namespace quadrel {

namespace detail {
class SessionState;
}

/// Where a run first goes wrong.
struct Departure {
  /// The name of one of the model's nodes.
  std::string node;
  /// What is wrong with its value, for people to read.
  std::string how;
};

/// A model on a device. Each new set of input shapes compiles a variant, which shares the model's
/// weights and is kept for later runs.
///
/// A session is safe from many threads. Runs of one variant take turns; compiling a variant holds
/// up only the runs that need it. On a GPU, the first run, prepare() and bench() tune kernels; a
/// variant that a later run needs is compiled quickly instead.
class QUADREL_API Session {
public:
  /// Throws Unsupported if the model holds an operator that Quadrel lacks, and a DeviceError if
  /// the device is missing.
  Session(const Model &model, const SessionOptions &options);
  explicit Session(const Model &model) : Session(model, model.options()) {}

  const Model &model() const;

  /// The outputs, in the order of Model::outputs(). No later run overwrites them.
  /// An output that is state is None. An input that is state needs no value, and is set by one.
  std::vector<Data> run(const Inputs &inputs) const;
  bool isState(std::size_t output) const;
  /// Fetches the state that an output last became. None if it is no state, or has no value.
  Data readState(std::size_t output) const;
  /// Starts again from zeros, and from nothing where the state grows.
  void resetState() const;
  /// Takes a copy of the state of another session, on any device, that keeps the same state.
  void copyStateFrom(const Session &other) const;
  /// Adds a run to a stream of the session's GPU, and does not wait for it. The outputs are ready
  /// on that stream, in `outputs` where it names them. An array with no owner must stay valid until
  /// the stream has passed the run. The stream may be capturing a CUDA graph. An index that is out
  /// of range on the GPU is an InputError at the next wait for an output, or from a later run.
  /// An output that is state is empty.
  std::vector<GpuArray> enqueue(const GpuArrays &inputs, GpuStream stream = 0,
                                const Inputs &hostInputs = {}, const GpuArrays &outputs = {}) const;
  /// Compiles ahead the variant for these sizes. Inputs are needed only where their values decide
  /// a shape.
  void prepare(const Sizes &sizes = {}, const Inputs &inputs = {}) const;
  /// Times runs. Inputs that are not given are seeded. It leaves the state alone.
  Timing bench(const Inputs &inputs = {}, const BenchOptions &options = {}) const;
  /// Runs the model, and compares its outputs with the reference evaluator's. If they depart, or
  /// hold a NaN, it finds the node at which that starts. `tolerance` bounds the norm of a tensor's
  /// error over its own norm; by default it allows half the digits of the narrowest float in use.
  std::optional<Departure> verify(const Inputs &inputs, std::optional<double> tolerance = {}) const;
  /// How many variants it has compiled, or loaded from the cache.
  std::int64_t compileCount() const;
  /// The report of the last run, or of the last DoesNotFit. Throws an Error before either.
  Report report() const;

private:
  std::shared_ptr<detail::SessionState> state_;
};

/// Whether a model fits the target, and what a run costs there. It reads no weights, and needs
/// inputs only where their values decide a shape.
QUADREL_API Report check(const Model &model, const SessionOptions &options,
                         const Inputs &inputs = {});
/// With the model's own options, but on tiles whatever device those name.
QUADREL_API Report check(const Model &model);
/// The report on the fewest chips that the model fits, or on one if it fits on none.
QUADREL_API Report checkOnFewestDevices(const Model &model, const SessionOptions &options,
                                        const Inputs &inputs = {});

/// Saves the model, its weights, the options and the code compiled for them as a .qdx file, which
/// takes the place of `path` atomically. It needs no device. `arch`, such as "sm_90", compiles for
/// that GPU. Throws DoesNotFit.
QUADREL_API void compile(const Model &model, const std::filesystem::path &path,
                         const SessionOptions &options = {}, const Inputs &inputs = {},
                         const std::string &arch = {});

/// The compiler's text after a phase: "graph", "fused", "tile", "codelets" or "cuda". It needs no
/// device. `arch`, such as "sm_90", names the GPU to compile for; by default it is the one present.
QUADREL_API std::string emit(const Model &model, const std::string &phase,
                             const SessionOptions &options = {}, const Inputs &inputs = {},
                             const std::string &arch = {});

/// `inputs`, with repeatable values for those that a run needs and that are missing: indices within
/// their table, masks of ones, and floats in [0, 1].
QUADREL_API Inputs seedInputs(const Model &model, const Sizes &sizes = {},
                              const Inputs &inputs = {});

} // namespace quadrel
