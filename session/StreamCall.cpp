#include "session/StreamCall.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/CopyCorner.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/GpuStorage.hpp"

#include <algorithm>

namespace quadrel::session {
namespace {

using detail::GpuStorage;
using frontend::Segment;

int requireGpu(std::optional<int> gpu) {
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

} // namespace

StreamCall::StreamCall(const Model &model, std::optional<int> gpu, StreamHistory &history,
                       const GpuArrays &inputs, const GpuArrays &outputs, GpuStream stream)
    : model_(model), history_(history), inputs_(inputs), outputs_(outputs), gpu_(requireGpu(gpu)),
      stream_(stream) {
  for (const auto &[name, array] : outputs)
    model.outputIndex(name);
  requireOn(gpu_, inputs);
  requireOn(gpu_, outputs);
  isCaptured_ = isCapturing(gpu_, stream);
}

Inputs StreamCall::inputsWith(Inputs onHost, const StatePlan &plan) const {
  for (const auto &[name, array] : inputs_)
    if (!onHost.emplace(name, frontend::placeholder(array.type(), array.shape())).second)
      fail("input '{}' is given both on the host and on the GPU", name);
  for (const StateLink &link : plan.links) {
    if (const auto state = inputs_.find(model_.inputs()[link.input].name); state != inputs_.end())
      onHost[state->first] = state->second.read();
    if (link.output && outputs_.contains(model_.outputs()[*link.output].name))
      fail("output '{}' is state, which stays in the session's own buffer",
           model_.outputs()[*link.output].name);
  }
  return onHost;
}

const GpuArray *StreamCall::given(const Segment::Source &source) const {
  const auto found = source.kind == Segment::Source::Kind::Input
                         ? inputs_.find(model_.inputs()[source.index].name)
                         : inputs_.end();
  return found != inputs_.end() ? &found->second : nullptr;
}

void StreamCall::readSmallInputs(frontend::Bindings &bindings) const {
  // Only these can decide a shape.
  constexpr int64_t mostElements = 64;
  for (const auto &[name, array] : inputs_)
    if (const size_t input = model_.inputIndex(name);
        array.shape().size() <= 1 && elementCount(array.shape()) <= mostElements &&
        !bindings.buffered.contains(input) &&
        bindings.inputs[input].tensor().shape() == array.shape())
      bindings.inputs[input] = array.read();
}

void StreamCall::requireCapturable(const Variant &variant) const {
  if (const auto &decision = variant.segment.decision)
    fail<Unsupported>("{}: data decides a size there, so the run must wait for the GPU, and cannot "
                      "be captured in a CUDA graph",
                      decision->node);
  const auto moves = [](const KeptState::Link &link) {
    return link.after && link.after != link.before;
  };
  if (variant.segment.key.growth || std::ranges::any_of(variant.kept.links, moves))
    fail<Unsupported>("the state changes its shape in this run, so the run cannot be captured in a "
                      "CUDA graph");
}

std::shared_ptr<Variant> StreamCall::choose(frontend::Bindings &bindings, const Find &find) {
  if (history_.valuesDecideShapes && !isCaptured_ && bindings.decisions.empty())
    readSmallInputs(bindings);
  std::shared_ptr<Variant> variant;
  try {
    variant = find();
  } catch (const InputError &error) {
    if (isCaptured_)
      fail("{}; in a captured run, values that decide a shape must come from the host",
           error.what());
    readSmallInputs(bindings);
    variant = find();
    history_.valuesDecideShapes = true;
  }
  if (isCaptured_)
    requireCapturable(*variant);
  // Whatever is wrong with the caller's arrays must be found before the state is bound.
  results_ = resultsOf(*variant);
  return variant;
}

std::vector<GpuArray> StreamCall::argumentsOf(const Variant &variant,
                                              const frontend::Bindings &bindings) const {
  // The driver takes so few bytes with no wait for the stream.
  constexpr int64_t mostQueuedBytes = 64 << 10;
  const std::vector<Array> onHost = variant.argumentsFor(bindings);
  std::vector<GpuArray> arguments;
  for (size_t i = 0; i < onHost.size(); ++i) {
    const Array &array = onHost[i];
    const GpuArray *input = array.size() > 0 ? given(variant.segment.parameters[i]) : nullptr;
    if (input != nullptr && input->shape() == array.shape()) {
      arguments.push_back(*input);
      continue;
    }
    arguments.emplace_back(array.type(), array.shape(), gpu_, stream_);
    if (input != nullptr)
      runtime::copyCorner(*input, arguments.back(), stream_);
    else if (array.size() > 0 && array.byteSize() <= mostQueuedBytes && !isCaptured_)
      GpuStorage::of(arguments.back()).queueWrite(array, stream_);
    else if (array.size() > 0)
      arguments.back().write(array);
  }
  return arguments;
}

GpuArray StreamCall::outputOf(const Segment &segment, size_t index, const Shape &shape) const {
  const std::string &name = model_.outputs()[index].name;
  const TensorType type{segment.outputs[index].types.front(), shape};
  const auto given = outputs_.find(name);
  if (given == outputs_.end())
    return GpuStorage::newResult(type.dtype, shape, gpu_, stream_);
  if (const TensorType found{given->second.type(), given->second.shape()}; found != type)
    fail("output '{}' is {}, but its buffer is {}", name, toString(type), toString(found));
  return given->second;
}

std::vector<GpuArray> StreamCall::resultsOf(const Variant &variant) const {
  const Segment &segment = variant.segment;
  for (size_t i = 0; i < segment.outputs.size(); ++i)
    if (segment.outputs[i].kind != Data::Kind::Tensor)
      fail<Unsupported>("output '{}' is not a tensor, so it cannot stay on the GPU",
                        model_.outputs()[i].name);
  std::vector<GpuArray> results;
  for (const ir::Function::Output &output : segment.function().outputs()) {
    const TensorType &type = segment.function().type(output.value);
    const size_t index = results.size();
    const bool isOpen =
        std::ranges::count(segment.openOutputs, index, &frontend::OpenAxis::port) > 0;
    if (variant.kept.declared.contains(index))
      results.emplace_back(type.dtype, Shape{0}, gpu_, stream_);
    else if (index < segment.outputs.size() && !isOpen)
      results.push_back(outputOf(segment, index, type.shape));
    else
      results.emplace_back(type.dtype, type.shape, gpu_, stream_);
  }
  return results;
}

void StreamCall::addChecks(const Segment &segment, runtime::StreamRun &run) const {
  for (const Segment::IndexCheck &check : segment.indexChecks)
    if (const GpuArray *indices = given(check.source))
      run.checksBefore.push_back({*indices, check.rows, [check](int64_t position, int64_t index) {
                                    return check.fault(position, index);
                                  }});
  if (!segment.faults.empty())
    run.checksAfter.push_back(
        {run.outputs.back(), 1,
         [faults = segment.faults](int64_t, int64_t fault) { return faults.at(fault - 1); }});
}

void StreamCall::closeOpenAxes(const Variant &variant, int64_t length) {
  std::map<size_t, Shape> shapes;
  for (const frontend::OpenAxis &open : variant.segment.openOutputs)
    if (!variant.kept.declared.contains(open.port))
      shapes.try_emplace(open.port, results_[open.port].shape()).first->second[open.axis] =
          length + open.offset;
  for (const auto &[index, shape] : shapes) {
    const GpuArray closed = outputOf(variant.segment, index, shape);
    runtime::copyCorner(results_[index], closed, stream_);
    results_[index] = closed;
  }
}

std::vector<Array> StreamCall::execute(Variant &variant, const frontend::Bindings &bindings,
                                       std::unique_lock<std::mutex> &lock) {
  const Segment &segment = variant.segment;
  if (!variant.keepsState)
    lock.unlock();
  runtime::StreamRun run{
      .inputs = argumentsOf(variant, bindings), .outputs = results_, .log = history_.faults};
  addChecks(segment, run);
  for (size_t i = 0; i < segment.parameters.size(); ++i)
    if (const auto kind = segment.parameters[i].kind;
        kind == Segment::Source::Kind::RunCounter || kind == Segment::Source::Kind::SeededCounter)
      run.runCounters.push_back(i);
  variant.gpu()->enqueue(run, stream_);

  // The host waits only for sizes, and what goes with them. A fault comes from a wait.
  std::vector<Array> seen;
  seen.reserve(results_.size());
  for (const GpuArray &result : results_)
    seen.push_back(segment.decision ? result.read()
                                    : frontend::placeholder(result.type(), result.shape()));
  for (const auto &[output, type] : variant.kept.declared)
    seen[output] = frontend::placeholder(type.dtype, type.shape);
  if (!segment.faults.empty())
    seen.back() = Array(DType::I32, {});
  results_.erase(results_.begin() + std::ssize(segment.outputs), results_.end());
  closeOpenAxes(variant, bindings.length);
  if (!variant.keepsState)
    lock.lock();
  return seen;
}

} // namespace quadrel::session
