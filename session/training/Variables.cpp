#include "session/training/Variables.hpp"

#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"
#include "lib/train/Optimizers.hpp"
#include "lib/train/Step.hpp"

namespace quadrel::session {
namespace {

using HostValue = std::shared_ptr<const ir::Weight>;
using DeviceValue = std::shared_ptr<runtime::Buffer>;

TensorType typeOf(const Array &array) { return {array.type(), array.shape()}; }

TensorType masterOf(const TensorType &type) { return {accumulatorOf(type.dtype), type.shape}; }

} // namespace

Variables::Variables(const train::WeightTable &weights, const Optimizer &optimizer, uint64_t seed)
    : slots_(train::slotsOf(optimizer)) {
  for (const auto &[name, value] : train::firstScalars(seed))
    places_[name] = std::make_shared<const ir::Weight>(value);
  for (const auto &[name, weight] : weights) {
    types_[name] = weight->type();
    if (!places_.emplace(name, weight).second)
      fail("a weight cannot be named '{}', as training has its own use for that name", name);
  }
}

Array Variables::read(const Place &place) {
  return std::visit(Overloaded{[](const HostValue &weight) { return weight->array(); },
                               [](const DeviceValue &buffer) { return buffer->read(); }},
                    place);
}

Array Variables::read(const std::string &name) const { return read(places_.at(name)); }

NamedArrays Variables::readAll() const {
  NamedArrays values;
  for (const auto &[name, place] : places_)
    values[name] = read(place);
  return values;
}

train::WeightTable Variables::weights() const {
  train::WeightTable table;
  for (const auto &[name, type] : types_) {
    const Place &place = places_.at(name);
    const auto *weight = std::get_if<HostValue>(&place);
    table[name] = weight != nullptr && (*weight)->type() == type
                      ? *weight
                      : std::make_shared<ir::Weight>(type, name, [place, dtype = type.dtype] {
                          return converted(read(place), dtype);
                        });
  }
  return table;
}

void Variables::moveTo(Device &device, const std::map<std::string, TensorType> &types) {
  std::vector<std::string> names;
  std::vector<TensorType> missing;
  for (const auto &[name, type] : types) {
    const auto *buffer =
        places_.contains(name) ? std::get_if<DeviceValue>(&places_.at(name)) : nullptr;
    if (buffer == nullptr || (*buffer)->type() != type) {
      names.push_back(name);
      missing.push_back(type);
    }
  }
  if (missing.empty())
    return;
  const std::vector<DeviceValue> buffers = device.allocateTogether(missing);
  for (size_t i = 0; i < names.size(); ++i) {
    if (places_.contains(names[i]))
      buffers[i]->write(converted(read(names[i]), missing[i].dtype));
    places_[names[i]] = buffers[i];
  }
}

std::shared_ptr<runtime::Buffer> Variables::buffer(const std::string &name) const {
  return std::get<DeviceValue>(places_.at(name));
}

std::optional<std::string> Variables::mismatch(const NamedArrays &values) const {
  std::map<std::string, TensorType> expected = types_;
  for (const auto &[name, value] : train::firstScalars(0))
    expected[name] = typeOf(value);
  for (const auto &[name, type] : expected)
    if (!values.contains(name))
      return fmt::format("it lacks '{}'", name);
  for (const auto &[name, type] : types_)
    for (const std::string &slot : slots_)
      expected[train::slotName(slot, name)] = type;
  for (const auto &[name, value] : values) {
    if (!expected.contains(name))
      return fmt::format("it has '{}', which this session does not", name);
    if (masterOf(typeOf(value)) != masterOf(expected[name]))
      return fmt::format("its '{}' is {}, and this session's is {}", name, toString(typeOf(value)),
                         toString(expected[name]));
  }
  return std::nullopt;
}

bool Variables::holds(const std::string &name, const Array &value) const {
  const Array own = read(name);
  return typeOf(own) == typeOf(value) && bytesOf(own) == bytesOf(value);
}

void Variables::writeAll(const NamedArrays &values) {
  std::erase_if(places_, [&](const auto &entry) {
    return !values.contains(entry.first) && std::holds_alternative<HostValue>(entry.second);
  });
  for (const auto &[name, place] : places_)
    if (const auto *buffer = std::get_if<DeviceValue>(&place)) {
      const TensorType &type = (*buffer)->type();
      (*buffer)->write(values.contains(name) ? converted(values.at(name), type.dtype)
                                             : Array(type.dtype, type.shape));
    }
  for (const auto &[name, value] : values)
    if (Place &place = places_[name]; std::holds_alternative<HostValue>(place))
      place = std::make_shared<const ir::Weight>(value, name);
}

} // namespace quadrel::session
