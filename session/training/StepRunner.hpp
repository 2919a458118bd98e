#pragma once

#include "session/SessionState.hpp"
#include "session/core/GpuLauncher.hpp"
#include "session/training/StepModel.hpp"
#include "session/training/Variables.hpp"

namespace quadrel::session {

/// The inputs of one step.
struct Batch {
  /// With a placeholder for each of those on the GPU.
  Inputs inputs;
  GpuArrays onGpu;
  GpuStream stream = 0;
  double learningRate = 0;
};

/// Runs the step for one set of input shapes. One thread uses it at a time.
class StepRunner {
public:
  StepRunner(StepModel model, std::shared_ptr<Device> device);

  /// Those of the variables that it reads from buffers.
  const std::set<std::string> &variables() const { return variables_; }
  /// Compiles it, and moves its variables to the device, unless that is done. Throws DoesNotFit.
  void prepare(Variables &variables, bool tunes);
  Loss run(const Batch &batch);

  int64_t compileCount() const { return session_.compileCount(); }
  Report report() const;

private:
  void prepareLauncher(Variant &variant, int gpu);
  Loss enqueue(const Batch &batch);
  Array rateOf(const Batch &batch) const;

  StepModel model_;
  std::shared_ptr<Device> device_;
  detail::SessionState session_;
  std::set<std::string> variables_;
  GivenBuffers buffers_;
  std::optional<detail::SessionState::Run> prepared_;
  /// Set on a GPU that works alone, where the host does not wait for a step.
  std::unique_ptr<core::detail::GpuLauncher> launcher_;
  std::optional<GpuArray> rate_;
  std::optional<double> lastRate_;
};

} // namespace quadrel::session
