#include "session/Bind.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Text.hpp"
#include "session/Dimensions.hpp"

namespace quadrel::session {
namespace {

bool isRequired(const frontend::Port &port) { return !port.hasDefault && !port.isOptional; }

/// Works out the shapes of inputs that were not given, and gathers what stands in the way.
class OpenSizes {
public:
  OpenSizes(const Model &model, const Sizes &sizes)
      : sizes_(sizes), saved_(detail::ModelState::of(model).saved.sizes),
        dimensions_(model, sizes) {}

  /// Meaningless if requireNone() throws afterwards.
  Shape shapeOf(const Port &port) {
    if (const auto given = sizes_.shapes.find(port.name); given != sizes_.shapes.end())
      return given->second;
    const auto found = saved_.shapes.find(port.name);
    const Shape *saved = found != saved_.shapes.end() ? &found->second : nullptr;
    if (!port.shape && saved != nullptr)
      return *saved;
    if (!port.shape) {
      shapeFlags_.push_back(fmt::format("--shape {}=NxN...", port.name));
      return {};
    }
    Shape shape;
    std::vector<std::string> pattern;
    std::set<std::string> names;
    bool hasUnnamed = false;
    for (const Dimension &dimension : *port.shape) {
      std::set<std::string> wanting;
      std::optional<int64_t> size = dimensions_.sizeOf(dimension, wanting);
      if (!size && saved != nullptr && shape.size() < saved->size())
        size = (*saved)[shape.size()];
      else
        names.merge(wanting);
      hasUnnamed |= !size && dimension.name.empty();
      shape.push_back(size.value_or(0));
      pattern.push_back(size ? std::to_string(*size) : "N");
    }
    if (hasUnnamed)
      shapeFlags_.push_back(fmt::format("--shape {}={}", port.name, join(pattern, "x")));
    else
      names_.merge(names);
    return shape;
  }

  void requireNone() const {
    std::vector<std::string> flags = shapeFlags_;
    for (const std::string &name : names_)
      flags.push_back(fmt::format("--dim {}=N", name));
    if (!flags.empty())
      fail("nothing gives some of the inputs' sizes; add {} with a size for each N (in Python, "
           "dims= and shapes=)",
           join(flags, " "));
  }

private:
  const Sizes &sizes_;
  const Sizes &saved_;
  Dimensions dimensions_;
  std::set<std::string> names_;
  std::vector<std::string> shapeFlags_;
};

} // namespace

Sizes withShapesOf(const Inputs &inputs, Sizes sizes) {
  for (const auto &[name, data] : inputs) {
    if (!data.isTensor())
      continue;
    const Shape &shape = data.tensor().shape();
    if (const Shape &set = sizes.shapes.try_emplace(name, shape).first->second; set != shape)
      fail("the shape of input '{}' was set to {}, but it is {}", name, toString(set),
           toString(shape));
  }
  return sizes;
}

Inputs withPlaceholders(const Model &model, const Sizes &sizes, Inputs inputs) {
  const Sizes known = withShapesOf(inputs, sizes);
  OpenSizes open(model, known);
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    const frontend::Port &port = frontEndOf(model).inputs()[i];
    if (inputs.contains(port.name) || (!isRequired(port) && !known.shapes.contains(port.name)))
      continue;
    if (port.isSequence || !port.dtype)
      fail("input '{}' is of type {}, which cannot be made up; give it", port.name, port.typeName);
    inputs[port.name] = frontend::placeholder(*port.dtype, open.shapeOf(model.inputs()[i]));
  }
  open.requireNone();
  return inputs;
}

frontend::Bindings bind(const Model &model, const Inputs &inputs) {
  const std::vector<frontend::Port> &ports = frontEndOf(model).inputs();
  frontend::Bindings bindings;
  bindings.inputs.resize(ports.size());
  for (const auto &[name, data] : inputs)
    bindings.inputs[model.inputIndex(name)] = data;

  std::vector<std::string> missing;
  for (size_t i = 0; i < ports.size(); ++i)
    if (isRequired(ports[i]) && bindings.inputs[i].kind() == Data::Kind::None)
      missing.push_back(fmt::format("'{}'", ports[i].name));
  if (!missing.empty())
    fail("missing input{}: {}", missing.size() > 1 ? "s" : "", join(missing));
  return bindings;
}

} // namespace quadrel::session
