#pragma once

#include "quadrel/GpuArray.hpp"
#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/TrainingOptions.hpp"

#include <functional>
#include <variant>

namespace quadrel {

namespace detail {
class TrainingState;
}

/// By a model's own names, and in its own types and layouts.
using NamedArrays = std::map<std::string, Array>;

/// A model for training: its first output is the loss. Its weights are an ONNX file's float
/// initializers, or what core::Builder::weight declared. A builder's model may also have:
///
/// - an output with a weight's name, which is its next value, as of a running mean;
/// - an i64 scalar input "random key", which differs in each step and each micro-batch;
/// - gradients of its own, as outputs "NAME.grad". They are of the loss times the f32 scalar input
///   "loss scale".
struct QUADREL_API Trainable {
  using Trace = std::function<Model(const Inputs &)>;

  Trainable(const Model &model);
  /// `trace` gives the model for inputs of some types and shapes, and must not read their
  /// elements. Its weights take their values from `weights`, by name.
  Trainable(NamedArrays weights, Trace trace)
      : weights(std::move(weights)), trace(std::move(trace)) {}

  std::variant<Model, NamedArrays> weights;
  Trace trace;
};

/// The loss of a step that may still be running.
class QUADREL_API Loss {
public:
  explicit Loss(std::variant<Array, GpuArray> value) : value_(std::move(value)) {}

  /// Waits for the step. Throws an InputError if that met an index out of range.
  double value() const;

private:
  std::variant<Array, GpuArray> value_;
};

/// Trains a model on a device, where its weights and the optimiser's state stay. Each new set of
/// input shapes compiles one program: the forward pass, the backward pass and the update. It is
/// safe from many threads, whose calls take turns. A step that fails changes nothing.
class QUADREL_API TrainingSession {
public:
  TrainingSession(const Trainable &model, const TrainingOptions &training,
                  const SessionOptions &options = {});

  /// `inputs` are the whole batch. A `learningRate` holds for this step, and costs no compile.
  Loss step(const Inputs &inputs, std::optional<double> learningRate = {}) const;
  /// Adds a step to a stream of the session's GPU, as Session::enqueue does.
  Loss enqueue(const GpuArrays &inputs, GpuStream stream = 0, const Inputs &hostInputs = {},
               std::optional<double> learningRate = {}) const;

  /// Copies of all the weights, trained or not.
  NamedArrays weights() const;
  /// How many steps it has taken, those of a restored checkpoint included.
  std::int64_t stepCount() const;
  /// What the loss is multiplied by, if the step works in f16.
  double lossScale() const;

  /// Writes the weights, the optimiser's state, the step and the random state as safetensors. The
  /// file takes the place of `path` atomically. In a job, every rank calls this and rank 0 writes.
  void save(const std::filesystem::path &path) const;
  /// Throws an InputError, and changes nothing, if the file is damaged or is of another model or
  /// another kind of optimiser.
  void restore(const std::filesystem::path &path) const;

  /// How many programs it has compiled, or loaded from the cache.
  std::int64_t compileCount() const;
  /// Of the last step, or of the last DoesNotFit.
  Report report() const;

private:
  std::shared_ptr<detail::TrainingState> state_;
};

/// Whether a step fits the target, and what it costs there. It reads no weights.
QUADREL_API Report check(const Trainable &model, const TrainingOptions &training,
                         const SessionOptions &options, const Inputs &inputs = {});

/// As emit() for inference, of a step.
QUADREL_API std::string emit(const Trainable &model, const TrainingOptions &training,
                             const std::string &phase, const SessionOptions &options = {},
                             const Inputs &inputs = {}, const std::string &arch = {});

} // namespace quadrel
