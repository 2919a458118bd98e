#include "quadrel/core/Device.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/ir/Checks.hpp"
#include "runtime/cuda/CopyCorner.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/Resources.hpp"
#include "session/Options.hpp"
#include "session/core/DeviceState.hpp"

namespace quadrel::core {
namespace detail {

/// An event of a GPU's. On tiles a run is over when its call returns, so there is none.
struct EventState {
  explicit EventState(int gpu) : context(runtime::primaryContext(gpu)) {
    const runtime::ContextScope scope(context);
    event.emplace().record(runtime::Stream(deviceStream));
  }

  runtime::Handle context;
  std::optional<runtime::Event> event;
};

uint64_t newVersion() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

DeviceState::DeviceState(SessionOptions given)
    : options(std::move(given)), device(session::openDevice(session::resolve(options))),
      gpu(session::gpuOrdinal(options)) {}

std::shared_ptr<runtime::Buffer> DeviceState::allocate(const TensorType &type) const {
  return type.size() > 0 ? device->allocate({frontend::carrierOf(type.dtype), type.shape})
                         : nullptr;
}

std::shared_ptr<runtime::Buffer> DeviceState::upload(const Array &array) const {
  if (array.size() == 0)
    return nullptr;
  const Array carried = array.viewAs(frontend::carrierOf(array.type()), array.shape());
  // Pooled memory costs no wait for the GPU when it is let go.
  std::shared_ptr<runtime::Buffer> buffer =
      gpu ? std::make_shared<runtime::CudaBuffer>(
                GpuArray(carried.type(), carried.shape(), *gpu, deviceStream))
          : allocate({array.type(), array.shape()});
  buffer->write(carried);
  return buffer;
}

} // namespace detail

DType Buffer::dtype() const { return state_->type.dtype; }
const Shape &Buffer::shape() const { return state_->type.shape; }

Array Buffer::read() const {
  if (!state_->buffer)
    return {dtype(), shape()};
  const std::lock_guard lock(state_->owner->mutex);
  return state_->buffer->read().viewAs(dtype(), shape());
}

void Buffer::write(const Array &array) const {
  if (const TensorType given{array.type(), array.shape()}; given != state_->type)
    fail("a buffer of {} cannot take an array of {}", toString(state_->type), toString(given));
  const std::lock_guard lock(state_->owner->mutex);
  state_->version = detail::newVersion();
  if (state_->buffer)
    state_->buffer->write(array.viewAs(state_->buffer->type().dtype, shape()));
}

Buffer Buffer::clone() const {
  const auto copy = std::make_shared<detail::BufferState>(state_->owner, state_->type, nullptr);
  if (const auto *onGpu = dynamic_cast<const runtime::CudaBuffer *>(state_->buffer.get())) {
    const GpuArray &from = onGpu->array();
    const GpuArray to(from.type(), from.shape(), from.gpu(), detail::deviceStream);
    const std::lock_guard lock(state_->owner->mutex);
    runtime::copyCorner(from, to, detail::deviceStream);
    copy->buffer = std::make_shared<runtime::CudaBuffer>(to);
  } else {
    copy->buffer = state_->owner->upload(read());
  }
  return Buffer(copy);
}

bool Event::hasHappened() const {
  if (!state_)
    return true;
  const runtime::ContextScope scope(state_->context);
  return state_->event->hasHappened();
}

void Event::wait() const {
  if (!state_)
    return;
  const runtime::ContextScope scope(state_->context);
  state_->event->synchronize();
}

Device::Device(const SessionOptions &options) {
  if (!options.state.empty())
    fail("a Device takes no 'state' option: its buffers are the state");
  state_ = std::make_shared<detail::DeviceState>(options);
}

Buffer Device::allocate(DType type, const Shape &shape) const {
  ir::checkShape("buffer", shape);
  const TensorType tensor{type, shape};
  return Buffer(std::make_shared<detail::BufferState>(state_, tensor, state_->allocate(tensor)));
}

Buffer Device::upload(const Array &array) const {
  return Buffer(std::make_shared<detail::BufferState>(
      state_, TensorType{array.type(), array.shape()}, state_->upload(array)));
}

Executable Device::compile(const Model &model) const {
  return Executable(detail::compile(model, state_));
}

Executable Device::compileOverBuffers(const Model &model, const Donations &donations) const {
  return Executable(detail::compileOverBuffers(model, donations, state_));
}

Event Device::mark() const {
  return Event(state_->gpu ? std::make_shared<detail::EventState>(*state_->gpu) : nullptr);
}

} // namespace quadrel::core
