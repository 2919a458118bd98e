#include "session/state/Capacity.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Strided.hpp"

#include <algorithm>

namespace quadrel::session {
namespace {

void setExtent(Data &data, size_t axis, int64_t extent) {
  Shape shape = data.tensor().shape();
  shape[axis] = extent;
  data = resized(data.tensor(), shape);
}

} // namespace

int64_t extentOf(const Data &input, size_t axis) {
  return input.isTensor() && axis < input.tensor().shape().size() ? input.tensor().shape()[axis]
                                                                  : -1;
}

Array resized(const Array &array, const Shape &shape) {
  if (array.shape() == shape)
    return array;
  if (frontend::isPlaceholder(array))
    return frontend::placeholder(array.type(), shape);
  Array result(array.type(), shape);
  Shape common = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    common[axis] = std::min(shape[axis], array.shape()[axis]);
  if (elementCount(common) > 0)
    copyStrided(common, sizeOf(array.type()), array.data(), rowMajorStrides(array.shape()),
                result.data(), rowMajorStrides(shape));
  return result;
}

frontend::Bindings paddedTo(frontend::Bindings bindings, const frontend::Growth &growth,
                            int64_t length) {
  bindings.growth = growth;
  bindings.length = length;
  for (const frontend::OpenAxis &open : growth.inputs)
    setExtent(bindings.inputs[open.port], open.axis, growth.capacity);
  return bindings;
}

void closeOpenAxes(const frontend::Segment &segment, int64_t length, std::vector<Data> &outputs) {
  for (const frontend::OpenAxis &open : segment.openOutputs)
    setExtent(outputs[open.port], open.axis, length + open.offset);
}

StateSizes::StateSizes(const StatePlan &plan, frontend::Bindings exact, int64_t heldCapacity)
    : plan_(plan), exact_(std::move(exact)), heldCapacity_(heldCapacity) {
  frontend::Growth growth;
  std::set<int64_t> lengths;
  for (const StateLink &link : plan.links) {
    Data &input = exact_.inputs[link.input];
    if (input.isTensor() && input.tensor().size() > 0) {
      input = frontend::placeholder(input.tensor().type(), input.tensor().shape());
      exact_.buffered.insert(link.input);
    }
    if (link.timeAxis) {
      growth.inputs.push_back({link.input, *link.timeAxis});
      lengths.insert(extentOf(input, *link.timeAxis));
    }
  }
  if (lengths.size() > 1)
    whyExact_ = "its parts have different lengths";
  // A run with no past attends to its own tokens alone, so a capacity would only slow it.
  if (lengths.size() != 1 || *lengths.begin() <= 0)
    return;
  length_ = *lengths.begin();
  int64_t needed = length_ + 1;
  for (const auto &[input, axis] : plan.followers)
    if (const int64_t extent = extentOf(exact_.inputs[input], axis); extent >= length_) {
      growth.inputs.push_back({input, axis, extent - length_});
      needed = std::max(needed, extent);
    }
  growth_ = std::move(growth);
  reserve(needed);
}

void StateSizes::reserve(int64_t length) {
  if (heldCapacity_ > 0)
    plan_.requireRoomFor(length);
  growth_->capacity = length <= heldCapacity_ ? heldCapacity_ : plan_.capacityFor(length);
}

frontend::Bindings StateSizes::bindings() const {
  return growth_ ? paddedTo(exact_, *growth_, length_) : exact_;
}

std::vector<std::string> StateSizes::assumptions() const {
  if (growth_)
    return {fmt::format("state that grows is kept at a capacity of {}", growth_->capacity)};
  if (!whyExact_.empty())
    return {"each length of the state is compiled for: " + whyExact_};
  return {};
}

} // namespace quadrel::session
