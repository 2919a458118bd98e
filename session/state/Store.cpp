#include "session/state/Store.hpp"

#include "lib/support/Fail.hpp"
#include "session/Bind.hpp"
#include "session/Dimensions.hpp"
#include "session/state/Capacity.hpp"

#include <utility>

namespace quadrel::session {
namespace {

using frontend::isPlaceholder;
using frontend::placeholder;

/// Between a value's own type and its buffer's, which may be its carrier or a narrower float.
Array withType(const Array &array, DType type) {
  return isStorageOnly(type) || isStorageOnly(array.type()) ? array.viewAs(type, array.shape())
                                                            : converted(array, type);
}

} // namespace

StateStore::StateStore(Model model, StatePlan plan, Sizes sizes, std::shared_ptr<Device> device)
    : model_(std::move(model)), plan_(std::move(plan)), sizes_(std::move(sizes)),
      device_(std::move(device)), slots_(plan_.links.size()) {}

StateStore::~StateStore() { unbind(); }

Array StateStore::fetch(const Slot &slot) {
  const Array &value = *slot.value;
  if (!isPlaceholder(value))
    return value;
  if (!slot.buffer)
    return {value.type(), value.shape()};
  return withType(resized(slot.buffer->read(), value.shape()), value.type());
}

Array StateStore::zerosFor(const StateLink &link, const Inputs &inputs) const {
  const Port &port = model_.inputs()[link.input];
  if (const auto given = sizes_.shapes.find(port.name); given != sizes_.shapes.end())
    return placeholder(*port.dtype, given->second);
  std::optional<Dimensions> dimensions;
  std::set<std::string> unbound;
  Shape shape;
  for (const Dimension &dimension : port.shape.value_or(std::vector<Dimension>(1))) {
    std::optional<int64_t> size = shape.size() == link.timeAxis ? 0 : dimension.size;
    if (!size && !dimensions)
      dimensions.emplace(model_, withShapesOf(inputs, sizes_));
    if (!size)
      size = dimensions->sizeOf(dimension, unbound);
    if (!size)
      fail("nothing gives the shape of the state '{}'; give its first value as an input",
           port.name);
    shape.push_back(*size);
  }
  return placeholder(*port.dtype, shape);
}

void StateStore::unbind() {
  const std::shared_ptr<Variant> variant = std::exchange(bound_, {}).lock();
  if (!variant)
    return;
  const std::lock_guard lock(variant->mutex);
  for (const KeptState::Link &link : variant->kept.links)
    for (const std::optional<int64_t> parameter : {link.before, link.after})
      if (parameter && variant->loaded && variant->loaded->executable)
        variant->loaded->executable->bind(*parameter, nullptr);
}

Data StateStore::read(size_t output) const {
  for (size_t i = 0; i < slots_.size(); ++i)
    if (plan_.links[i].output == output && slots_[i].value)
      return isPlaceholder(*slots_[i].value) ? fetch(slots_[i]) : slots_[i].value->clone();
  return {};
}

void StateStore::reset() {
  for (Slot &slot : slots_)
    slot = {.buffer = slot.buffer};
}

void StateStore::copyFrom(const StateStore &other) {
  const auto ports = [](const StateLink &link) { return std::pair(link.output, link.input); };
  if (!std::ranges::equal(plan_.links, other.plan_.links, {}, ports, ports))
    fail("the two sessions do not keep the same state");
  std::vector<Slot> copies;
  copies.reserve(other.slots_.size());
  for (const Slot &slot : other.slots_)
    copies.push_back({slot.value ? std::optional(fetch(slot)) : std::nullopt, nullptr, slot.loss});
  slots_ = std::move(copies);
}

StateStore::Step::Step(StateStore &store, const Inputs &inputs, const GivenBuffers &buffers)
    : store_(store), inputs_(inputs), slots_(store.slots_), targets_(slots_.size()) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const StateLink &link = store.plan_.links[i];
    const Port &port = store.model_.inputs()[link.input];
    Slot &slot = slots_[i];
    if (const auto buffer = buffers.find(link.input); buffer != buffers.end()) {
      const TensorType &type = buffer->second->type();
      slot = {placeholder(type.dtype, type.shape), buffer->second};
    } else if (const auto given = inputs.find(port.name); given != inputs.end()) {
      slot = {given->second.isTensor() ? std::optional(given->second.tensor()) : std::nullopt};
      continue;
    } else if (!slot.loss.empty()) {
      fail("the state '{}' is lost, as {}; reset it, or give it as an input", port.name, slot.loss);
    } else if (!slot.value && !port.hasDefault) {
      slot = {store.zerosFor(link, inputs)};
    }
    if (slot.value)
      inputs_[port.name] = *slot.value;
  }
}

Inputs StateStore::Step::fetchInputs() const {
  Inputs all = inputs_;
  for (size_t i = 0; i < slots_.size(); ++i)
    if (slots_[i].value)
      all[store_.model_.inputs()[store_.plan_.links[i].input].name] = fetch(slots_[i]);
  return all;
}

int64_t StateStore::Step::heldCapacity() const {
  for (size_t i = 0; i < slots_.size(); ++i)
    if (const std::optional<size_t> axis = store_.plan_.links[i].timeAxis;
        axis && slots_[i].value && slots_[i].buffer && *axis < slots_[i].value->shape().size())
      return slots_[i].buffer->type().shape[*axis];
  return 0;
}

void StateStore::Step::switchTo(const std::shared_ptr<Variant> &variant) {
  if (store_.bound_.lock() != variant)
    store_.unbind();
  store_.bound_ = variant;
}

void StateStore::Step::bind(Variant &variant) {
  const ir::Function &function = variant.segment.function();
  const auto typeOf = [&](int64_t parameter) -> const TensorType & {
    return function.type(function.parameters()[parameter]);
  };
  runtime::Executable &executable = *variant.loaded->executable;
  std::vector<Target> targets(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    const KeptState::Link &link = variant.kept.links[i];
    Slot &slot = slots_[i];
    if (link.before && (!slot.buffer || slot.buffer->type() != typeOf(*link.before))) {
      const TensorType &type = typeOf(*link.before);
      std::shared_ptr<runtime::Buffer> buffer = store_.device_->allocate(type);
      if (slot.buffer || !isPlaceholder(*slot.value))
        buffer->write(resized(withType(fetch(slot), type.dtype), type.shape));
      slot = {placeholder(slot.value->type(), slot.value->shape()), std::move(buffer)};
    }
    if (link.before)
      executable.bind(*link.before, slot.buffer);
    if (!link.after)
      continue;
    if (link.after == link.before) {
      targets[i] = {slot.buffer, link.survivesFault};
      continue;
    }
    const Slot &stored = store_.slots_[i];
    const bool isSpare =
        !stored.value && stored.buffer && stored.buffer->type() == typeOf(*link.after);
    targets[i] = {isSpare ? stored.buffer : store_.device_->allocate(typeOf(*link.after))};
    executable.bind(*link.after, targets[i].buffer);
  }
  targets_ = std::move(targets);
}

void StateStore::Step::finish(std::vector<Data> &outputs) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot &slot = slots_[i];
    if (const std::optional<size_t> port = store_.plan_.links[i].output) {
      const Data output = std::exchange(outputs[*port], Data());
      slot = output.isTensor() ? Slot{output.tensor(), targets_[i].buffer}
                               : Slot{.loss = "its output was not a tensor"};
    } else if (slot.value && !isPlaceholder(*slot.value)) {
      // The caller may change the array.
      slot.value = slot.value->clone();
    }
  }
  store_.slots_ = std::move(slots_);
}

void StateStore::Step::abandon(bool isFault) {
  for (size_t i = 0; i < targets_.size(); ++i)
    if (Slot &stored = store_.slots_[i]; stored.value && stored.buffer &&
                                         stored.buffer == targets_[i].buffer &&
                                         !(isFault && targets_[i].survivesFault))
      stored = {.buffer = stored.buffer, .loss = "a run failed"};
}

} // namespace quadrel::session
