// Runs whose inputs and outputs are in the GPU's memory.
#include "lib/support/Fail.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "session/Bind.hpp"
#include "session/ModelState.hpp"
#include "session/Options.hpp"
#include "session/SessionState.hpp"

namespace quadrel {
namespace {

using namespace session;
using detail::GpuStorage;

int gpuOf(const SessionOptions &options) {
  const std::optional<int> gpu = gpuOrdinal(options);
  if (!gpu)
    fail("tensors in GPU memory need a session on a GPU, and this one is on the simulator");
  return *gpu;
}

bool isCapturing(int gpu, GpuStream stream) {
  const runtime::ContextScope scope(runtime::primaryContext(gpu));
  return runtime::Stream(stream).captureId().has_value();
}

void requireOn(int gpu, const GpuArrays &arrays) {
  for (const auto &[name, array] : arrays) {
    if (array.gpu() != gpu)
      fail("'{}' is on cuda:{}, but the session is on cuda:{}", name, array.gpu(), gpu);
    if (GpuStorage::of(array).address() == 0 && array.byteSize() > 0)
      fail("the address of '{}' is null", name);
  }
}

/// One run, from segment to segment.
class GpuRun {
public:
  GpuRun(const Model &model, const GpuArrays &inputs, const GpuArrays &outputs, int gpu,
         GpuStream stream)
      : model_(model), inputs_(inputs), outputs_(outputs), gpu_(gpu), stream_(stream) {
    for (const auto &[name, array] : outputs)
      model.outputIndex(name);
  }

  /// The inputs that can decide a shape are short lists: sizes, axes, pads and scales.
  void readSmallInputs(frontend::Bindings &bindings) const {
    constexpr int64_t longest = 64;
    for (const auto &[name, array] : inputs_)
      if (array.shape().size() <= 1 && elementCount(array.shape()) <= longest)
        bindings.inputs[model_.inputIndex(name)] = Data(array.read());
  }

  runtime::StreamRun runOf(const frontend::Segment &segment,
                           const frontend::Bindings &bindings) const {
    runtime::StreamRun run;
    run.outputs = resultsOf(segment);
    run.inputs = argumentsOf(segment, bindings);
    for (const frontend::Segment::IndexCheck &check : segment.indexChecks)
      if (const GpuArray *indices = given(check.source))
        run.checksBefore.push_back({*indices, check.rows, [check](int64_t position, int64_t index) {
                                      return check.fault(position, index);
                                    }});
    if (!segment.faults.empty())
      run.checksAfter.push_back(
          {run.outputs.back(), 1,
           [faults = segment.faults](int64_t, int64_t fault) { return faults.at(fault - 1); }});
    for (size_t i = 0; i < segment.parameters.size(); ++i)
      if (const auto kind = segment.parameters[i].kind;
          kind == decltype(kind)::RunCounter || kind == decltype(kind)::SeededCounter)
        run.runCounters.push_back(i);
    return run;
  }

private:
  /// Null unless it is an input that is on the GPU.
  const GpuArray *given(const frontend::Segment::Source &source) const {
    const auto found = source.kind == frontend::Segment::Source::Kind::Input
                           ? inputs_.find(model_.inputs()[source.index].name)
                           : inputs_.end();
    return found != inputs_.end() ? &found->second : nullptr;
  }

  std::vector<GpuArray> argumentsOf(const frontend::Segment &segment,
                                    const frontend::Bindings &bindings) const {
    std::vector<GpuArray> arguments;
    for (size_t i = 0; i < segment.parameters.size(); ++i) {
      if (const GpuArray *input = given(segment.parameters[i])) {
        arguments.push_back(*input);
      } else {
        const Array array = segment.argument(i, bindings);
        arguments.emplace_back(array.type(), array.shape(), gpu_, stream_).write(array);
      }
    }
    return arguments;
  }

  std::vector<GpuArray> resultsOf(const frontend::Segment &segment) const {
    std::vector<GpuArray> results;
    for (const ir::Function::Output &output : segment.function().outputs()) {
      const TensorType &type = segment.function().type(output.value);
      if (results.size() < segment.outputs.size())
        results.push_back(outputOf(segment, results.size(), type.shape));
      else
        results.emplace_back(type.dtype, type.shape, gpu_, stream_);
    }
    return results;
  }

  GpuArray outputOf(const frontend::Segment &segment, size_t index, const Shape &shape) const {
    const std::string &name = model_.outputs()[index].name;
    if (segment.outputs[index].kind != Data::Kind::Tensor)
      fail<Unsupported>("output '{}' is not a tensor, so it cannot stay on the GPU", name);
    const TensorType type{segment.outputs[index].types.front(), shape};
    const auto given = outputs_.find(name);
    if (given == outputs_.end())
      return GpuStorage::newResult(type.dtype, shape, gpu_, stream_);
    if (const TensorType found{given->second.type(), given->second.shape()}; found != type)
      fail("output '{}' is {}, but its buffer is {}", name, toString(type), toString(found));
    return given->second;
  }

  const Model &model_;
  const GpuArrays &inputs_;
  const GpuArrays &outputs_;
  int gpu_;
  GpuStream stream_;
};

} // namespace

std::vector<GpuArray> detail::SessionState::enqueue(const GpuArrays &inputs, GpuStream stream,
                                                    Inputs all, const GpuArrays &outputs) {
  const int gpu = gpuOf(options_);
  if (!plan_.links.empty())
    fail<Unsupported>("a session that keeps state takes its other inputs from the host, and cannot "
                      "run on a stream");
  requireOn(gpu, inputs);
  requireOn(gpu, outputs);
  runtime::releaseFinishedRuns();
  const bool isCaptured = isCapturing(gpu, stream);
  for (const auto &[name, array] : inputs)
    if (!all.emplace(name, frontend::placeholder(array.type(), array.shape())).second)
      fail("input '{}' is given both on the host and on the GPU", name);
  const GpuRun gpuRun(model_, inputs, outputs, gpu, stream);
  Run run;
  frontend::Bindings bindings = begin(all, run);
  if (valuesDecideShapes_ && !isCaptured)
    gpuRun.readSmallInputs(bindings);

  for (;;) {
    try {
      run.variant = variants_.find(bindings, StateMode::None);
    } catch (const InputError &error) {
      if (isCaptured)
        fail("{}; in a captured run, values that decide a shape must come from the host",
             error.what());
      gpuRun.readSmallInputs(bindings);
      run.variant = variants_.find(bindings, StateMode::None);
      valuesDecideShapes_ = true;
    }
    const frontend::Segment &segment = run.variant->segment;
    if (isCaptured && segment.decision)
      fail<Unsupported>(
          "{}: data decides a size there, so the run must wait for the GPU, and cannot "
          "be captured in a CUDA graph",
          segment.decision->node);
    segment.checkIndices(bindings);
    lockDevice(run).unlock();
    runtime::StreamRun queued = gpuRun.runOf(segment, bindings);
    queued.log = faults_;
    run.variant->gpu()->enqueue(queued, stream);

    // The host waits only for sizes, and what goes with them. A fault comes from a wait.
    std::vector<GpuArray> &results = queued.outputs;
    std::vector<Array> seen;
    seen.reserve(results.size());
    for (const GpuArray &result : results)
      seen.push_back(segment.decision ? result.read()
                                      : frontend::placeholder(result.type(), result.shape()));
    if (!segment.faults.empty())
      seen.back() = Array(DType::I32, {});
    if (segment.finish(std::move(seen), bindings)) {
      results.erase(results.begin() + std::ssize(segment.outputs), results.end());
      remember(std::move(run));
      return std::move(results);
    }
    const std::lock_guard lock(run.variant->mutex);
    run.earlier.append(run.variant->report());
  }
}

std::vector<GpuArray> Session::enqueue(const GpuArrays &inputs, GpuStream stream,
                                       const Inputs &hostInputs, const GpuArrays &outputs) const {
  return state_->enqueue(inputs, stream, hostInputs, outputs);
}

} // namespace quadrel
