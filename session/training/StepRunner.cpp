#include "session/training/StepRunner.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"
#include "lib/train/Step.hpp"
#include "runtime/Transport.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "session/Options.hpp"

namespace quadrel::session {

StepRunner::StepRunner(StepModel model, std::shared_ptr<Device> device)
    : model_(std::move(model)), device_(std::move(device)),
      session_(model_.model, model_.options, device_) {
  for (const frontend::Port &port : frontEndOf(model_.model).inputs())
    if (port.isResident)
      variables_.insert(port.name);
}

void StepRunner::prepare(Variables &variables, bool tunes) {
  if (prepared_)
    return;
  detail::SessionState::Run run = session_.prepare({}, {}, tunes);
  const ir::Function &function = run.variant->segment.function();
  const std::vector<frontend::Port> &ports = frontEndOf(model_.model).inputs();
  std::map<std::string, TensorType> types;
  for (size_t i = 0; i < ports.size(); ++i)
    if (ports[i].isResident)
      types[ports[i].name] = function.type(function.parameters()[i]);
  variables.moveTo(*device_, types);
  for (size_t i = 0; i < ports.size(); ++i)
    if (ports[i].isResident)
      buffers_[i] = variables.buffer(ports[i].name);
  const std::optional<int> gpu = gpuOrdinal(session_.options());
  if (gpu && runtime::jobTransport() == nullptr)
    prepareLauncher(*run.variant, *gpu);
  prepared_ = std::move(run);
}

void StepRunner::prepareLauncher(Variant &variant, int gpu) {
  launcher_ = std::make_unique<core::detail::GpuLauncher>(variant, gpu);
  for (const auto &[input, buffer] : buffers_) {
    launcher_->set(input, static_cast<const runtime::CudaBuffer &>(*buffer).array());
    // A profile reads what is bound.
    variant.loaded->executable->bind(input, buffer);
  }
  rate_ = runtime::CudaBuffer({rateOf({}).type(), {}}, gpu).array();
  launcher_->set(model_.model.inputIndex(train::rateName), *rate_);
}

Array StepRunner::rateOf(const Batch &batch) const {
  const Port &port = model_.model.inputs()[model_.model.inputIndex(train::rateName)];
  return arrayOf({*port.dtype, {}}, std::vector{batch.learningRate});
}

Loss StepRunner::run(const Batch &batch) {
  if (launcher_)
    return enqueue(batch);
  Inputs inputs = batch.inputs;
  for (const auto &[name, array] : batch.onGpu)
    inputs[name] = array.read();
  inputs[train::rateName] = rateOf(batch);
  HostCall call;
  return Loss(session_.run(call, inputs, buffers_)[0].tensor());
}

Loss StepRunner::enqueue(const Batch &batch) {
  const int gpu = rate_->gpu();
  {
    const runtime::ContextScope scope(runtime::primaryContext(gpu));
    if (runtime::Stream(batch.stream).captureId())
      fail<Unsupported>("a step is one CUDA graph already, and cannot be captured in another");
  }
  for (const auto &[name, data] : batch.inputs) {
    const auto given = batch.onGpu.find(name);
    const Array &array = data.tensor();
    const bool isThere = given != batch.onGpu.end();
    if (isThere && given->second.gpu() != gpu)
      fail("'{}' is on cuda:{}, but the session is on cuda:{}", name, given->second.gpu(), gpu);
    const GpuArray input =
        isThere ? given->second : GpuArray(array.type(), array.shape(), gpu, batch.stream);
    if (!isThere)
      input.write(array);
    launcher_->set(model_.model.inputIndex(name), input);
  }
  if (lastRate_ != batch.learningRate)
    runtime::GpuStorage::of(*rate_).queueWrite(rateOf(batch), batch.stream);
  lastRate_ = batch.learningRate;
  const std::lock_guard lock(prepared_->variant->mutex);
  const GpuArray loss = launcher_->enqueue(batch.stream)[0];
  for (const auto &[name, data] : batch.inputs)
    launcher_->unset(model_.model.inputIndex(name));
  return Loss(loss);
}

Report StepRunner::report() const {
  return model_.describe(launcher_ ? session_.reportOf(*prepared_) : session_.lastReport());
}

} // namespace quadrel::session
