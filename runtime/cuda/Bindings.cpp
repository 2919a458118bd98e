#include "runtime/cuda/Bindings.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/GpuStorage.hpp"

#include <algorithm>

namespace quadrel::runtime {

void BoundBuffers::orderRun(const Stream &stream) const {
  std::set<GpuStorage::Run> earlier;
  for (const Entry &entry : entries)
    GpuStorage::of(entry.array).addEarlierRuns(earlier, entry.isWritten);
  for (const GpuStorage::Run &run : earlier)
    run->holdBack(stream);
}

void BoundBuffers::noteRun(const std::shared_ptr<const QueuedRun> &run,
                           const Stream &stream) const {
  // A run's faults go with its outputs, so that each is reported once.
  for (const Entry &entry : entries)
    if (entry.isWritten)
      GpuStorage::of(entry.array).noteWrite(run, stream, {}, nullptr);
    else
      GpuStorage::of(entry.array).noteRead(run);
}

void Bindings::bind(size_t parameter, const std::shared_ptr<Buffer> &buffer) {
  const cuda::Port &port = program_.inputs.at(parameter);
  if (!port.isBound())
    fail("cannot bind a buffer to '{}', which is neither resident nor mutable", port.name);
  std::shared_ptr<CudaBuffer> onGpu = std::dynamic_pointer_cast<CudaBuffer>(buffer);
  if (buffer && (!onGpu || onGpu->array().gpu() != gpu_))
    fail("the buffer for '{}' is not on cuda:{}", port.name, gpu_);
  if (buffer && buffer->type() != port.type)
    fail("the buffer for '{}': expected {}, found {}", port.name, toString(port.type),
         toString(buffer->type()));
  if (onGpu != buffers_[parameter])
    current_.reset();
  buffers_[parameter] = std::move(onGpu);
}

std::shared_ptr<const BoundBuffers> Bindings::current() {
  if (current_)
    return current_;
  const auto bound = std::make_shared<BoundBuffers>();
  std::map<const CudaBuffer *, const cuda::Port *> users;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const cuda::Port &port = program_.inputs[i];
    if (!port.isBound() || !port.address)
      continue;
    if (!buffers_[i])
      fail("the parameter '{}' has no buffer", port.name);
    const bool isWritten = port.role == ir::ParameterRole::Mutable;
    if (const auto [first, isNew] = users.emplace(buffers_[i].get(), &port);
        !isNew && (isWritten || first->second->role == ir::ParameterRole::Mutable))
      fail("the parameters '{}' and '{}' have one buffer, and a run would overwrite it",
           first->second->name, port.name);
    bound->entries.push_back({port.address->buffer, buffers_[i]->array(), isWritten});
  }
  return current_ = bound;
}

ScratchParameters::ScratchParameters(Site &site, std::initializer_list<ir::ParameterRole> roles)
    : site_(site) {
  for (const cuda::Port &port : site.program.inputs)
    if (port.address && std::ranges::count(roles, port.role) > 0)
      standIns_.push_back({port.address->buffer,
                           site.addresses.of(*port.address),
                           {port.type.byteSize(), "a trial run's parameters"}});
  for (const StandIn &standIn : standIns_)
    site.addresses.buffers[standIn.buffer] = standIn.memory.address();
}

ScratchParameters::~ScratchParameters() {
  for (const StandIn &standIn : standIns_)
    site_.addresses.buffers[standIn.buffer] = standIn.original;
}

void ScratchParameters::copyValues() const {
  for (const StandIn &standIn : standIns_)
    site_.stream.copy(standIn.memory.address(), standIn.original,
                      site_.program.buffers[standIn.buffer].byteSize());
}

void ScratchParameters::clear() const {
  for (const StandIn &standIn : standIns_)
    site_.stream.fill(standIn.memory.address(), 0,
                      site_.program.buffers[standIn.buffer].byteSize());
}

} // namespace quadrel::runtime
