#include "session/state/Plan.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "session/Dimensions.hpp"

#include <algorithm>
#include <bit>
#include <fnmatch.h>
#include <functional>
#include <utility>

namespace quadrel::session {
namespace {

/// Pairs of ports. A * in the output's name stands for the same text in the input's.
std::vector<StateLink> linksFor(const Model &model, const std::string &output,
                                const std::string &input) {
  const size_t star = output.find('*');
  const size_t slot = input.find('*');
  if (star == std::string::npos || slot == std::string::npos)
    return {{model.outputIndex(output), model.inputIndex(input)}};
  const std::string head = output.substr(0, star);
  const std::string tail = output.substr(star + 1);
  std::vector<StateLink> links;
  for (size_t i = 0; i < model.outputs().size(); ++i) {
    const std::string &name = model.outputs()[i].name;
    if (name.starts_with(head) && name.substr(star).ends_with(tail)) {
      const std::string middle = name.substr(star, name.size() - star - tail.size());
      links.push_back({i, model.inputIndex(std::string(input).replace(slot, 1, middle))});
    }
  }
  if (links.empty())
    fail("state: none of the model's outputs matches '{}'", output);
  return links;
}

/// Inputs that stay as they were last given. The name may be a glob.
std::vector<StateLink> keptInputs(const Model &model, const std::string &name) {
  std::vector<StateLink> links;
  for (size_t i = 0; i < model.inputs().size(); ++i)
    if (const std::string &own = model.inputs()[i].name;
        own == name || fnmatch(name.c_str(), own.c_str(), 0) == 0)
      links.push_back({std::nullopt, i});
  if (links.empty())
    fail("state takes an output and an input, as in present=past, or an input alone; "
         "no input matches '{}'",
         name);
  return links;
}

void checkPorts(const Model &model, const StateLink &link) {
  const Port &input = model.inputs()[link.input];
  if (!input.dtype || !input.typeName.starts_with("tensor"))
    fail<Unsupported>("state must be a tensor, and input '{}' is a {}", input.name, input.typeName);
  if (!link.output)
    return;
  const Port &output = model.outputs()[*link.output];
  const auto agree = [](const Dimension &a, const Dimension &b) {
    return !a.size || !b.size || a.size == b.size;
  };
  if (output.dtype && output.typeName != input.typeName)
    fail("state: output '{}' is a {}, but input '{}' is a {}", output.name, output.typeName,
         input.name, input.typeName);
  if (output.shape && input.shape && !std::ranges::equal(*output.shape, *input.shape, agree))
    fail("state: output '{}' and input '{}' have different shapes", output.name, input.name);
}

/// Those of the front end's own, and then those of the options.
std::vector<StateLink> linksOf(const Model &model, const SessionOptions &options) {
  const frontend::FrontEnd &frontEnd = frontEndOf(model);
  std::map<size_t, size_t> updates;
  for (size_t output = 0; output < frontEnd.outputs().size(); ++output)
    if (const std::optional<size_t> input = frontEnd.outputs()[output].overwrites)
      updates[*input] = output;
  std::vector<StateLink> links;
  for (size_t input = 0; input < frontEnd.inputs().size(); ++input)
    if (frontEnd.inputs()[input].isResident)
      links.push_back(
          {updates.contains(input) ? std::optional(updates[input]) : std::nullopt, input});
  for (const auto &[output, input] : options.state)
    for (const StateLink &link :
         input.empty() ? keptInputs(model, output) : linksFor(model, output, input)) {
      checkPorts(model, link);
      links.push_back(link);
    }
  std::set<size_t> inputs;
  std::set<size_t> outputs;
  for (const StateLink &link : links) {
    if (!inputs.insert(link.input).second)
      fail("state: input '{}' is named twice", model.inputs()[link.input].name);
    if (link.output && !outputs.insert(*link.output).second)
      fail("state: output '{}' is named twice", model.outputs()[*link.output].name);
  }
  return links;
}

/// Exporters name a mask's last dimension loosely, or not at all.
bool isTimeOfMask(const Port &port, size_t axis) {
  return port.name == "attention_mask" && axis > 0 && axis + 1 == port.shape->size();
}

/// Visits each open dimension of the tensor inputs that are not state.
void forEachOtherDimension(
    const Model &model, const std::vector<StateLink> &links,
    const std::function<void(StatePlan::InputAxis, const Dimension &)> &visit) {
  std::vector<bool> isState(model.inputs().size());
  for (const StateLink &link : links)
    isState[link.input] = true;
  for (size_t input = 0; input < isState.size(); ++input)
    if (const Port &port = model.inputs()[input];
        !isState[input] && port.shape && port.typeName.starts_with("tensor"))
      for (size_t axis = 0; axis < port.shape->size(); ++axis)
        if (!(*port.shape)[axis].size)
          visit({input, axis}, (*port.shape)[axis]);
}

/// The one axis that is open on both sides, under two names, and that no other input sizes.
std::optional<size_t> timeAxisOf(const Port &output, const Port &input,
                                 const std::set<std::string> &sizedElsewhere) {
  std::vector<size_t> axes;
  for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
    const Dimension &past = (*input.shape)[axis];
    const Dimension present = output.shape ? (*output.shape)[axis] : Dimension();
    if (!past.size && !present.size &&
        (past.name.empty() || (past.name != present.name && !sizedElsewhere.contains(past.name))))
      axes.push_back(axis);
  }
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

/// Room for a step of one token from the past that `sizes` give, or for their whole present.
int64_t capacityIn(const Model &model, const Sizes &sizes, const StateLink &link) {
  const Dimensions dimensions(model, sizes);
  std::set<std::string> unbound;
  const size_t axis = *link.timeAxis;
  const Port &input = model.inputs()[link.input];
  const Port &output = model.outputs()[*link.output];
  const auto shape = sizes.shapes.find(input.name);
  const int64_t past = shape != sizes.shapes.end() && axis < shape->second.size()
                           ? shape->second[axis]
                           : dimensions.sizeOf((*input.shape)[axis], unbound).value_or(0);
  const int64_t present =
      output.shape ? dimensions.sizeOf((*output.shape)[axis], unbound).value_or(0) : 0;
  return past == 0 ? 0 : std::max(past + 1, present);
}

} // namespace

StatePlan StatePlan::of(const Model &model, const SessionOptions &options) {
  StatePlan plan{linksOf(model, options)};
  std::set<std::string> sizedElsewhere;
  forEachOtherDimension(model, plan.links, [&](InputAxis at, const Dimension &dimension) {
    if (!isTimeOfMask(model.inputs()[at.input], at.axis))
      sizedElsewhere.insert(dimension.name);
  });
  // A decoder's keys from its encoder have a length too, under another name, and do not grow.
  std::optional<std::string> past;
  std::string present;
  for (StateLink &link : plan.links) {
    const Port &input = model.inputs()[link.input];
    const std::optional<size_t> axis =
        link.output ? timeAxisOf(model.outputs()[*link.output], input, sizedElsewhere)
                    : std::nullopt;
    if (!axis || (past && *past != (*input.shape)[*axis].name))
      continue;
    link.timeAxis = axis;
    if (std::exchange(past, (*input.shape)[*axis].name))
      continue;
    if (const auto &shape = model.outputs()[*link.output].shape)
      present = (*shape)[*axis].name;
    plan.fixedCapacity = capacityIn(model, options.sizes, link);
  }
  forEachOtherDimension(model, plan.links, [&](InputAxis at, const Dimension &dimension) {
    if (past && (isTimeOfMask(model.inputs()[at.input], at.axis) ||
                 (!present.empty() && dimension.name == present) ||
                 (!past->empty() && dimension.name.find(*past) != std::string::npos)))
      plan.followers.push_back(at);
  });
  return plan;
}

int64_t StatePlan::capacityFor(int64_t length) const {
  constexpr uint64_t leastCapacity = 256;
  if (fixedCapacity > 0)
    return std::max(fixedCapacity, length);
  return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(length, leastCapacity)));
}

void StatePlan::requireRoomFor(int64_t length) const {
  if (fixedCapacity > 0 && length > fixedCapacity)
    fail("this step would make the state {} long, and its capacity was set to {}; reset it, or "
         "give the past's dimension a greater size",
         length, fixedCapacity);
}

Sizes StatePlan::withoutTime(const Model &model, Sizes sizes) const {
  const auto forget = [&](const Port &port, size_t axis) {
    sizes.shapes.erase(port.name);
    sizes.dims.erase((*port.shape)[axis].name);
  };
  for (const StateLink &link : links)
    if (link.timeAxis)
      forget(model.inputs()[link.input], *link.timeAxis);
  for (const auto &[input, axis] : followers)
    forget(model.inputs()[input], axis);
  return sizes;
}

} // namespace quadrel::session
