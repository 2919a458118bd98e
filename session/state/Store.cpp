#include "session/state/Store.hpp"

#include "lib/support/Fail.hpp"
#include "session/Bind.hpp"
#include "session/Dimensions.hpp"
#include "session/state/Padding.hpp"

#include <bit>
#include <utility>

namespace quadrel::session {
namespace {

using frontend::isPlaceholder;

/// One less than a power of two, so that a step of one token attends to a round number of them.
int64_t capacityFor(int64_t length) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(length + 1, 256))) - 1;
}

} // namespace

StateStore::StateStore(Model model, StatePlan plan, const Sizes &sizes)
    : model_(std::move(model)), plan_(std::move(plan)), sizes_(plan_.withoutTime(model_, sizes)),
      slots_(plan_.links.size()), fixedCapacity_(plan_.capacityIn(model_, sizes)),
      mayPad_(plan_.mask.has_value()) {}

const std::string &StateStore::nameOf(size_t link) const {
  return model_.inputs()[plan_.links[link].input].name;
}

Array StateStore::initialValue(const StateLink &link, const Inputs &inputs) const {
  const Port &port = model_.inputs()[link.input];
  if (const auto given = sizes_.shapes.find(port.name); given != sizes_.shapes.end())
    return {*port.dtype, given->second};
  const Dimensions dimensions(model_, withShapesOf(inputs, sizes_));
  std::set<std::string> unbound;
  Shape shape;
  for (const Dimension &dimension : port.shape.value_or(std::vector<Dimension>(1))) {
    const auto size = shape.size() == link.timeAxis ? 0 : dimensions.sizeOf(dimension, unbound);
    if (!size)
      fail("nothing gives the shape of the state '{}'; give its first value as an input",
           port.name);
    shape.push_back(*size);
  }
  return {*port.dtype, shape};
}

Inputs StateStore::withState(Inputs inputs) const {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const StateLink &link = plan_.links[i];
    if (inputs.contains(nameOf(i)))
      continue;
    if (!slots_[i].loss.empty())
      fail("the state '{}' is lost, as {}; reset it, or give it as an input", nameOf(i),
           slots_[i].loss);
    if (slots_[i].value)
      inputs.emplace(nameOf(i), *slots_[i].value);
    else if (!model_.inputs()[link.input].hasDefault)
      inputs.emplace(nameOf(i), initialValue(link, inputs));
  }
  return inputs;
}

Array StateStore::valueOf(size_t link) const {
  const Array &value = *slots_[link].value;
  if (!isPlaceholder(value))
    return value;
  const auto update = std::ranges::find_if(holder_->segment.module.updates, [&](const auto &entry) {
    return holder_->segment.parameters[entry.second].index == plan_.links[link].input;
  });
  const std::lock_guard lock(holder_->mutex);
  const Array whole = holder_->loaded->device->read(update->first);
  const std::optional<size_t> axis = plan_.links[link].timeAxis;
  return axis ? lastPlaces(whole, *axis, value.shape()[*axis]) : whole;
}

void StateStore::fetchAll() {
  for (size_t i = 0; i < slots_.size(); ++i)
    if (slots_[i].value && slots_[i].loss.empty())
      slots_[i].value = valueOf(i);
  holder_.reset();
}

std::optional<int64_t> StateStore::pastOf(const Inputs &inputs) const {
  std::set<int64_t> lengths;
  const auto lengthOf = [&](size_t input, size_t axis) -> int64_t {
    const Port &port = model_.inputs()[input];
    const auto found = inputs.find(port.name);
    const bool isWhole = found != inputs.end() && found->second.isTensor() &&
                         found->second.tensor().shape().size() == port.shape->size();
    return isWhole ? found->second.tensor().shape()[axis] : -1;
  };
  for (const StateLink &link : plan_.links)
    if (link.timeAxis)
      lengths.insert(lengthOf(link.input, *link.timeAxis));
  const int64_t past = *lengths.begin();
  if (lengths.size() != 1 || past < 0 || lengthOf(*plan_.mask, 1) <= past)
    return std::nullopt;
  return past;
}

void StateStore::choosePadding(const Inputs &inputs, Feed &feed) {
  const std::optional<int64_t> past = pastOf(feed.inputs);
  if (!past)
    return;
  feed.length = feed.inputs.at(model_.inputs()[*plan_.mask].name).tensor().shape().back();
  if (fixedCapacity_ > 0 && *past > fixedCapacity_)
    fail("the state has a length of {}, and its capacity was set to {}", *past, fixedCapacity_);
  if (*past == 0)
    capacity_ = 0;
  else if (feed.length > capacity_)
    capacity_ = fixedCapacity_ > 0 ? fixedCapacity_ : capacityFor(feed.length);
  const int64_t padding = capacity_ - *past;
  if (padding > 0 && !provenCapacities_.contains(capacity_)) {
    fetchAll();
    mayPad_ = hidesPadding(model_, plan_, withState(inputs), padding);
    if (!mayPad_)
      return;
    provenCapacities_.insert(capacity_);
  }
  feed.mode = StateMode::Padded;
  feed.padding = padding;
}

StateStore::Feed StateStore::feed(const Inputs &inputs, Variants &variants) {
  Feed feed{.inputs = withState(inputs)};
  if (mayPad_)
    choosePadding(inputs, feed);
  const auto fill = [&] {
    feed.inputs = withState(inputs);
    if (feed.padding > 0)
      feed.inputs = padded(model_, plan_, std::move(feed.inputs), feed.padding);
  };
  fill();
  feed.variant = variants.find(session::bind(model_, feed.inputs), feed.mode);
  if (holder_ && feed.variant != holder_) {
    fetchAll();
    fill();
  }
  return feed;
}

void StateStore::surrender() {
  for (Slot &slot : slots_)
    if (slot.value && isPlaceholder(*slot.value))
      slot.loss = "a run failed";
}

void StateStore::take(const Feed &feed, std::vector<Data> &outputs) {
  holder_ = feed.variant;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const StateLink &link = plan_.links[i];
    const Data output = std::exchange(outputs[link.output], Data());
    Slot &slot = slots_[i] = {};
    if (!output.isTensor()) {
      slot.loss = "its output was not a tensor";
      continue;
    }
    const Array &value = output.tensor();
    slot.value = value;
    if (!link.timeAxis || feed.mode != StateMode::Padded ||
        (feed.padding == 0 && !isPlaceholder(value)))
      continue;
    const size_t axis = *link.timeAxis;
    const int64_t held = axis < value.shape().size() ? value.shape()[axis] : -1;
    if (isPlaceholder(value) && held < feed.length)
      slot.loss = fmt::format("it outgrew its capacity of {}", held);
    else if (!isPlaceholder(value) && held != feed.length + feed.padding)
      slot.loss = "it did not grow with the mask";
    else
      slot.value = lastPlaces(value, axis, feed.length);
  }
}

Inputs StateStore::spelledOut(Inputs inputs) {
  fetchAll();
  return withState(std::move(inputs));
}

Data StateStore::read(size_t output) const {
  for (size_t i = 0; i < slots_.size(); ++i)
    if (plan_.links[i].output == output && slots_[i].value && slots_[i].loss.empty())
      return valueOf(i).clone();
  return {};
}

void StateStore::reset() {
  std::ranges::fill(slots_, Slot());
  holder_.reset();
}

} // namespace quadrel::session
