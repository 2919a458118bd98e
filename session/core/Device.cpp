#include "quadrel/core/Device.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/ir/Checks.hpp"
#include "session/Options.hpp"
#include "session/SessionState.hpp"

namespace quadrel::core {
namespace detail {

struct DeviceState {
  SessionOptions options;
  std::shared_ptr<session::Device> device = session::openDevice(session::resolve(options));
  /// Held while any buffer is in use.
  std::mutex mutex;
};

struct BufferState {
  std::shared_ptr<DeviceState> owner;
  std::shared_ptr<runtime::Buffer> buffer;
};

struct ExecutableState {
  ExecutableState(const Model &model, std::shared_ptr<DeviceState> device)
      : owner(std::move(device)), session(model, owner->options, owner->device) {}

  std::shared_ptr<DeviceState> owner;
  quadrel::detail::SessionState session;
};

} // namespace detail

namespace {

/// Each resident parameter has a buffer, and one that is written is no other parameter's.
void checkBuffers(const Model &model, const session::StatePlan &plan,
                  const session::GivenBuffers &buffers) {
  std::map<const runtime::Buffer *, int64_t> uses;
  for (const auto &[input, buffer] : buffers) {
    if (!frontEndOf(model).inputs()[input].isResident)
      fail("input '{}' is not resident, so it takes an array and no buffer",
           model.inputs()[input].name);
    ++uses[buffer.get()];
  }
  for (const session::StateLink &link : plan.links) {
    const std::string &name = model.inputs()[link.input].name;
    if (!buffers.contains(link.input))
      fail("the resident parameter '{}' needs a buffer", name);
    if (link.output && uses[buffers.at(link.input).get()] > 1)
      fail("the run updates '{}', so its buffer cannot serve another parameter too", name);
  }
}

} // namespace

DType Buffer::dtype() const { return state_->buffer->type().dtype; }
const Shape &Buffer::shape() const { return state_->buffer->type().shape; }

Array Buffer::read() const {
  const std::lock_guard lock(state_->owner->mutex);
  return state_->buffer->read();
}

void Buffer::write(const Array &array) const {
  if (const TensorType given{array.type(), array.shape()}; given != state_->buffer->type())
    fail("a buffer of {} cannot take an array of {}", toString(state_->buffer->type()),
         toString(given));
  const std::lock_guard lock(state_->owner->mutex);
  state_->buffer->write(array);
}

std::vector<Array> Executable::run(const Inputs &inputs, const Buffers &buffers) const {
  session::GivenBuffers given;
  for (const auto &[name, buffer] : buffers) {
    if (buffer.state_->owner != state_->owner)
      fail("the buffer for '{}' is of another Device", name);
    if (inputs.contains(name))
      fail("'{}' is given both an array and a buffer", name);
    given[model().inputIndex(name)] = buffer.state_->buffer;
  }
  checkBuffers(model(), state_->session.plan(), given);

  const std::lock_guard lock(state_->owner->mutex);
  session::HostCall call;
  const std::vector<Data> outputs = state_->session.run(call, inputs, given);
  std::vector<Array> arrays;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (!frontEndOf(model()).outputs()[i].overwrites)
      arrays.push_back(outputs[i].tensor());
  return arrays;
}

const Model &Executable::model() const { return state_->session.model(); }
int64_t Executable::compileCount() const { return state_->session.compileCount(); }
Report Executable::report() const { return state_->session.lastReport(); }

Device::Device(const SessionOptions &options) {
  if (!options.state.empty())
    fail("a Device takes no 'state' option: its buffers are the state");
  state_ = std::make_shared<detail::DeviceState>(options);
}

Buffer Device::allocate(DType type, const Shape &shape) const {
  ir::checkType("buffer", type, ir::TypeClass::Computable);
  ir::checkShape("buffer", shape);
  if (elementCount(shape) == 0)
    fail("a buffer cannot be empty, as {} is", toString(shape));
  return Buffer(
      std::make_shared<detail::BufferState>(state_, state_->device->allocate({type, shape})));
}

Buffer Device::upload(const Array &array) const {
  Buffer buffer = allocate(array.type(), array.shape());
  buffer.write(array);
  return buffer;
}

Executable Device::compile(const Model &model) const {
  for (const frontend::Port &output : frontEndOf(model).outputs())
    if (output.isSequence || output.isOptional)
      fail<Unsupported>("an Executable gives tensors alone, and output '{}' is a {}; use a Session",
                        output.name, output.typeName);
  auto executable = std::make_shared<detail::ExecutableState>(model, state_);
  executable->session.prepare({}, {});
  return Executable(std::move(executable));
}

} // namespace quadrel::core
