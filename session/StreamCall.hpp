#pragma once

#include "runtime/cuda/StreamRun.hpp"
#include "session/Call.hpp"

namespace quadrel::session {

/// What a session's runs on streams share.
struct StreamHistory {
  std::shared_ptr<runtime::FaultLog> faults = std::make_shared<runtime::FaultLog>();
  /// Set once a run has had to read an input back from the GPU.
  std::atomic<bool> valuesDecideShapes = false;
};

/// A run on a stream, whose inputs and outputs are in the GPU's memory. The host waits only where
/// data decides a size.
class StreamCall final : public Call {
public:
  /// `outputs` are the caller's own arrays for some of the results.
  StreamCall(const Model &model, std::optional<int> gpu, StreamHistory &history,
             const GpuArrays &inputs, const GpuArrays &outputs, GpuStream stream);

  /// `onHost`, with a placeholder for each input on the GPU. One that sets a state is read back.
  Inputs inputsWith(Inputs onHost, const StatePlan &plan) const;

  bool mayPad() const override { return !isCaptured_; }
  std::shared_ptr<Variant> choose(frontend::Bindings &bindings, const Find &find) override;
  std::vector<Array> execute(Variant &variant, const frontend::Bindings &bindings,
                             std::unique_lock<std::mutex> &lock) override;

  /// After the run, one for each of the model's outputs. That of a state is empty.
  std::vector<GpuArray> takeResults() { return std::move(results_); }

private:
  /// Null unless it is an input that is on the GPU.
  const GpuArray *given(const frontend::Segment::Source &source) const;
  void readSmallInputs(frontend::Bindings &bindings) const;
  void requireCapturable(const Variant &variant) const;
  std::vector<GpuArray> argumentsOf(const Variant &variant,
                                    const frontend::Bindings &bindings) const;
  std::vector<GpuArray> resultsOf(const Variant &variant) const;
  /// The array for one of the model's outputs, in this shape.
  GpuArray outputOf(const frontend::Segment &segment, size_t index, const Shape &shape) const;
  void addChecks(const frontend::Segment &segment, runtime::StreamRun &run) const;
  void closeOpenAxes(const Variant &variant, int64_t length);

  const Model &model_;
  StreamHistory &history_;
  const GpuArrays &inputs_;
  const GpuArrays &outputs_;
  int gpu_;
  GpuStream stream_;
  bool isCaptured_ = false;
  std::vector<GpuArray> results_;
};

} // namespace quadrel::session
