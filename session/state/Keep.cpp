#include "session/state/Keep.hpp"

#include "lib/ir/Ops.hpp"

#include <fmt/core.h>
#include <utility>

namespace quadrel::session {
namespace {

using frontend::Segment;

struct Ports {
  int64_t input = 0;
  int64_t output = 0;
};

std::optional<Ports> portsOf(const Segment &segment, const StateLink &link) {
  const auto parameter = std::ranges::find_if(segment.parameters, [&](const auto &source) {
    return source.kind == Segment::Source::Kind::Input && source.index == link.input;
  });
  if (parameter == segment.parameters.end() ||
      segment.outputs[link.output].kind != Data::Kind::Tensor)
    return std::nullopt;
  Ports state{.input = parameter - segment.parameters.begin()};
  for (size_t i = 0; i < link.output; ++i)
    state.output += std::ssize(segment.outputs[i].types);
  return state;
}

/// A state that grows, and the type that it has on the device.
struct Window {
  Ports ports;
  size_t axis = 0;
  TensorType type;
};

std::shared_ptr<ir::Function> withWindows(const ir::Function &whole,
                                          const std::vector<Window> &windows) {
  auto function = std::make_shared<ir::Function>();
  std::map<int32_t, ir::Value> copies;
  for (int64_t i = 0; i < std::ssize(whole.parameters()); ++i) {
    const ir::ValueId id = whole.parameters()[i];
    const auto window =
        std::ranges::find(windows, i, [](const Window &w) { return w.ports.input; });
    const bool grows = window != windows.end();
    const ir::Value parameter =
        function->addParameter(grows ? window->type : whole.type(id), whole.node(id).source);
    copies[id.node] = parameter.type() == whole.type(id)
                          ? parameter
                          : ir::constant(*function, Array(parameter.dtype(), whole.type(id).shape));
  }
  const auto copyOf = [&](ir::ValueId id) {
    return ir::Value{function.get(), {copies.at(id.node).id.node, id.result}};
  };
  for (int32_t i = 0; i < std::ssize(whole.nodes()); ++i) {
    if (copies.contains(i))
      continue;
    const ir::Node &node = whole.nodes()[i];
    std::vector<ir::Value> operands;
    std::ranges::transform(node.operands, std::back_inserter(operands), copyOf);
    function->setSource(node.source);
    copies[i] = function->append(node.op, operands, node.results);
  }
  for (int64_t i = 0; i < std::ssize(whole.outputs()); ++i) {
    ir::Value value = copyOf(whole.outputs()[i].value);
    const auto window =
        std::ranges::find(windows, i, [](const Window &w) { return w.ports.output; });
    if (window != windows.end() && window->type != value.type()) {
      const int64_t capacity = window->type.shape[window->axis];
      function->setSource(function->node(value.id).source);
      value = ir::sliceAxis(value, window->axis, value.shape()[window->axis] - capacity, capacity);
    }
    function->addOutput(value, whole.outputs()[i].name);
  }
  return function;
}

/// Whether `present` is `past`, grown along an axis to `length`.
bool growsTo(TensorType past, const TensorType &present, size_t axis, int64_t length) {
  return std::exchange(past.shape[axis], length) < length && past == present;
}

} // namespace

KeptState keepState(Segment &segment, const StatePlan &plan, StateMode mode) {
  if (mode == StateMode::None || plan.links.empty() || segment.decision)
    return {};
  if (!segment.key.decisions.empty())
    return {.assumptions = {"state passes through the host, as the run is several programs"}};

  const ir::Function &function = segment.function();
  const bool pads =
      mode == StateMode::Padded && plan.mask && segment.key.inputs[*plan.mask].isTensor();
  KeptState kept;
  std::vector<Window> windows;
  for (const StateLink &link : plan.links) {
    const std::optional<Ports> ports = portsOf(segment, link);
    if (!ports)
      continue;
    const TensorType &past = function.type(function.parameters()[ports->input]);
    const TensorType &present = function.type(function.outputs()[ports->output].value);
    // The host must see an integer, which may be an index or decide a shape.
    if (!isFloat(past.dtype) || present.size() == 0)
      continue;
    if (pads && link.timeAxis) {
      const int64_t length = segment.key.inputs[*plan.mask].tensor().shape().back();
      if (!growsTo(past, present, *link.timeAxis, length))
        continue;
      windows.push_back({*ports, *link.timeAxis, past.size() == 0 ? present : past});
    } else if (past != present) {
      continue;
    }
    segment.module.updates[ports->output] = ports->input;
  }
  if (const size_t others = plan.links.size() - segment.module.updates.size(); others > 0)
    kept.assumptions.push_back(
        fmt::format("{} of {} states pass through the host: only floats stay on the device, and "
                    "those that grow only under a mask that hides padding",
                    others, plan.links.size()));
  if (windows.empty())
    return kept;
  kept.assumptions.push_back(fmt::format("state that grows is kept at a capacity of {}",
                                         windows[0].type.shape[windows[0].axis]));
  segment.module.function = withWindows(function, windows);
  return kept;
}

} // namespace quadrel::session
