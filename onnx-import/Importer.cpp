#include "onnx-import/Importer.hpp"

#include "lib/ir/gradients/Gradient.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "onnx-import/Context.hpp"
#include "onnx-import/Limits.hpp"
#include "onnx-import/growth/OpenRules.hpp"

namespace quadrel::importer {

/// One graph being walked. It is the importer's innermost scope while it lives.
struct Importer::Scope {
  Scope(Importer &importer, const Graph &graph)
      : importer(importer), graph(graph), outer(importer.scope_) {
    if (outer != nullptr) {
      caller = outer->caller;
      function = outer->function;
      prefix = outer->prefix;
      isStandard = outer->isStandard;
      depth = outer->depth + 1;
    }
    if (depth > limits::nesting)
      fail<Unsupported>("subgraphs and functions nest past the limit of {}", limits::nesting);
    importer.scope_ = this;
  }
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;
  ~Scope() { importer.scope_ = outer; }

  Importer &importer;
  const Graph &graph;
  Scope *outer;
  /// The enclosing function, and the node that called it.
  const Graph *function = nullptr;
  const Node *caller = nullptr;
  /// Goes before the names of the nodes.
  std::string prefix;
  /// In a body from the standard, whose nodes mean nothing to users.
  bool isStandard = false;
  int64_t depth = 0;
  size_t position = 0;
  std::unordered_map<std::string_view, Item> items;
};

namespace {

std::string toString(const std::vector<Dimension> &shape) {
  std::string text;
  for (const Dimension &dimension : shape) {
    text += text.empty() ? "" : "x";
    text += dimension.size ? std::to_string(*dimension.size)
                           : (dimension.name.empty() ? "?" : dimension.name);
  }
  return shape.empty() ? "scalar" : text;
}

void checkInput(const Port &port, const Array &array) {
  if (port.dtype && array.type() != *port.dtype)
    fail("expected {}, found {}", toString(*port.dtype), toString(array.type()));
  const auto fits = [](const Dimension &declared, int64_t size) {
    return declared.size.value_or(size) == size;
  };
  // As in ONNX Runtime, a sequence's elements may differ from the shape declared for them.
  if (port.shape && !port.isSequence && !std::ranges::equal(*port.shape, array.shape(), fits))
    fail("expected the shape {}, found {}", toString(*port.shape),
         quadrel::toString(array.shape()));
  checkShape(array.shape());
}

void checkInput(const Port &port, const Data &data) {
  if (data.kind() == Data::Kind::None) {
    if (!port.isOptional && !port.hasDefault)
      fail("it is missing");
    return;
  }
  if (port.isSequence != (data.kind() == Data::Kind::Sequence))
    fail("expected {}, found a {}", port.typeName, port.isSequence ? "tensor" : "sequence");
  for (const Array &array : data.tensors())
    checkInput(port, array);
}

std::string elementName(const Port &port, Data::Kind kind, size_t element) {
  return kind == Data::Kind::Sequence ? fmt::format("{}[{}]", port.name, element) : port.name;
}

} // namespace

Item Item::map(const std::function<Tensor(const Tensor &)> &change) const {
  Item changed(kind, {});
  for (const Tensor &tensor : tensors.all())
    changed.tensors.append(change(tensor));
  return changed;
}

Importer::Importer(const ModelFile &file, const Bindings &bindings)
    : file_(file), bindings_(bindings), builder_(bindings, [this] { return liveValues(); }) {}

std::vector<Value> Importer::liveValues() const {
  std::vector<Value> values;
  const auto add = [&](const Item &item) {
    for (const Tensor &tensor : item.tensors.all())
      values.push_back(tensor.value);
  };
  for (const Scope *scope = scope_; scope != nullptr; scope = scope->outer)
    for (const auto &[name, item] : scope->items)
      add(item);
  for (const std::vector<Item> *items : kept_)
    std::ranges::for_each(*items, add);
  return values;
}

const Graph &Importer::graph() const { return scope_->graph; }

void Importer::countNode() {
  checkInterrupt();
  if (++nodes_ > limits::nodes)
    fail<Unsupported>("with its functions inlined and its loops unrolled, the model is past the "
                      "limit of {} nodes",
                      limits::nodes);
}

Item Importer::lookUp(const std::string &name) {
  if (name.empty())
    return {};
  for (const Scope *scope = scope_; scope != nullptr; scope = scope->outer)
    if (const auto found = scope->items.find(name); found != scope->items.end()) {
      const Item &item = found->second;
      if (item.tensors.empty() || item.tensors[0].value.function == &builder_.function())
        return item;
      // The bodies of If and While know nothing of open axes, so this one is inlined.
      if (item.isOpen())
        throw NotStatic{};
      return item.map(
          [&](const Tensor &x) { return Tensor(builder_.trace().adopt(x.value), x.type); });
    }
  fail("it uses '{}', which nothing defines", name);
}

Node Importer::resolveAttributes(const Node &node) const {
  Node resolved = node;
  resolved.attributes.clear();
  for (const Attribute &attribute : node.attributes) {
    const Attribute *actual = &attribute;
    if (!attribute.reference.empty()) {
      const Node *caller = scope_->caller;
      if (caller == nullptr)
        fail("its attribute '{}' is a reference, but it is not in a function", attribute.name);
      actual = findAttribute(caller->attributes, attribute.reference);
      if (actual == nullptr)
        actual = findAttribute(caller->schema != nullptr ? caller->schema->defaults
                                                         : scope_->function->defaults,
                               attribute.reference);
    }
    if (actual != nullptr)
      resolved.attributes.emplace_back(*actual).name = attribute.name;
  }
  return resolved;
}

std::vector<Item> Importer::call(const Graph &function, const Node &caller,
                                 std::vector<Item> arguments) {
  if (arguments.size() > function.inputs.size() && caller.schema == nullptr)
    fail("expected at most {} inputs, found {}", function.inputs.size(), arguments.size());
  arguments.resize(function.inputs.size());
  Scope scope(*this, function);
  scope.function = &function;
  scope.caller = &caller;
  scope.isStandard = caller.schema != nullptr;
  scope.prefix += caller.name + "/";
  return walk(scope, std::move(arguments));
}

std::vector<Item> Importer::apply(const Node &node, std::vector<Item> inputs) {
  if (const Graph *function = file_.findFunction(node))
    return call(*function, node, std::move(inputs));
  if (const Rule rule = findRule(node)) {
    Operation op(*this, node, std::move(inputs));
    return builder_.lengths().grows() ? applyWithGrowth(op, rule) : op.apply(rule);
  }
  std::vector<std::optional<TensorType>> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    if (inputs[i].kind == Data::Kind::Tensor) {
      types[i] = TensorType{inputs[i].tensors[0].type};
      for (const Dim &dim : dimsOf(inputs[i].tensors[0]))
        types[i]->shape.push_back(dim.isOpen() ? -1 : dim.size.offset);
    }
  const bool hasBody = node.schema != nullptr && node.schema->hasBody;
  const auto body = hasBody ? standardBody(node, types) : nullptr;
  if (!body)
    fail<Unsupported>("this form of {} is not supported", node.op);
  return call(*body, node, std::move(inputs));
}

void Importer::visit(const Node &written) {
  countNode();
  const Node node = resolveAttributes(written);
  std::vector<Item> inputs;
  inputs.reserve(node.inputs.size());
  for (const std::string &name : node.inputs)
    inputs.push_back(lookUp(name));
  if (bindings_.isTraining && node.schema != nullptr)
    for (const size_t i : node.schema->withoutGradient)
      if (i < inputs.size())
        inputs[i] =
            inputs[i].map([](const Tensor &x) { return Tensor(stopGradient(x.value), x.type); });
  std::vector<Item> results = apply(node, std::move(inputs));

  for (size_t i = 0; i < written.outputs.size(); ++i) {
    if (!scope_->graph.lastUse.contains(written.outputs[i]))
      continue;
    if (i >= results.size())
      fail<Unsupported>("its output {}, '{}', is not supported", i, written.outputs[i]);
    // The elements of a sequence were checked as tensors, or are parts of one.
    if (results[i].kind == Data::Kind::Tensor) {
      Tensor tensor = results[i].tensors[0];
      checkShape(tensor.value.shape());
      tensor.value = builder_.trace().fold(builder_.lengths().fold(tensor.value));
      results[i] = tensor;
    }
    scope_->items[written.outputs[i]] = std::move(results[i]);
  }
  for (const std::string &name : written.inputs)
    if (!name.empty() && scope_->graph.lastUse.at(name) == scope_->position)
      scope_->items.erase(name);
}

std::vector<Item> Importer::walk(Scope &scope, std::vector<Item> arguments) {
  const Graph &graph = scope.graph;
  countNode();
  for (const auto &[name, literal] : graph.initializers) {
    std::shared_ptr<const ir::Weight> weight = literal.weight;
    // A weight that has to be loaded is never folded.
    if (bindings_.isTraining && &graph == &file_.graph && isFloat(literal.type))
      weight =
          std::make_shared<ir::Weight>(weight->type(), name, [weight] { return weight->array(); });
    scope.items[name] = Tensor(ir::constant(builder_.function(), weight), literal.type);
  }
  for (size_t i = 0; i < arguments.size(); ++i)
    if (arguments[i].kind != Data::Kind::None || !scope.items.contains(graph.inputs[i].name))
      scope.items[graph.inputs[i].name] = std::move(arguments[i]);

  for (; scope.position < graph.nodes.size(); ++scope.position) {
    const Node &node = graph.nodes[scope.position];
    if (scope.isStandard) {
      visit(node);
      continue;
    }
    builder_.function().setSource(scope.prefix + node.name);
    builder_.setNode(describe(node));
    inContextOf(node, [&] { visit(node); });
  }

  std::vector<Item> results;
  results.reserve(graph.outputs.size());
  for (const Port &output : graph.outputs) {
    // A standard body leaves out the outputs that its node does not ask for.
    const bool omitted =
        scope.isStandard && scope.function == &graph && !scope.items.contains(output.name);
    results.push_back(omitted ? Item() : lookUp(output.name));
  }
  return results;
}

std::vector<Item> Importer::inlineGraph(const Graph &graph, std::vector<Item> arguments) {
  // In old files, a subgraph's initializers follow its true inputs.
  if (arguments.size() > graph.inputs.size() ||
      arguments.size() + graph.initializers.size() < graph.inputs.size())
    fail("expected a subgraph of {} inputs, found one of {}", arguments.size(),
         graph.inputs.size());
  const std::string source = builder_.function().source();
  Scope scope(*this, graph);
  std::vector<Item> results = walk(scope, std::move(arguments));
  builder_.function().setSource(source);
  const Node &owner = scope.outer->graph.nodes[scope.outer->position];
  if (!scope.outer->isStandard)
    builder_.setNode(describe(owner));
  if (owner.op != "If" && std::ranges::any_of(results, &Item::isOpen))
    builder_.lengths().refuse("its body gives a tensor whose size varies with the length");
  return results;
}

Item Importer::bindInput(size_t index) {
  const Port &port = file_.graph.inputs[index];
  const Data &data = bindings_.inputs[index];
  inContext([&] { return fmt::format("input '{}'", port.name); }, [&] { checkInput(port, data); });
  Item item(data.kind(), {});
  for (size_t i = 0; i < data.tensors().size(); ++i)
    item.tensors.append(
        {builder_.addInput(index, i, elementName(port, data.kind(), i)), data.tensors()[i].type()});
  return bindings_.growth && item.kind == Data::Kind::Tensor ? openInput(index, item.tensors[0])
                                                             : item;
}

Tensor Importer::openInput(size_t index, const Tensor &x) {
  const std::string &name = file_.graph.inputs[index].name;
  builder_.setNode(fmt::format("input '{}'", name));
  Dims dims = dimsOf(x);
  for (const auto &[port, axis, offset] : bindings_.growth->inputs) {
    if (port != index)
      continue;
    if (axis >= dims.size() || x.value.shape()[axis] != builder_.lengths().extentOf({offset, 1}))
      fail("input '{}': expected axis {} to have the capacity of {}, found the shape {}", name,
           axis, bindings_.growth->capacity, quadrel::toString(x.value.shape()));
    dims[axis] = {{offset, 1}, true};
  }
  return withDims(x, dims);
}

/// Zeroes an output's padding, and lists its open axes.
Tensor Importer::closeOutput(size_t index, Tensor x, std::vector<frontend::OpenAxis> &axes) {
  for (size_t axis = 0; axis < x.dims.size(); ++axis) {
    const Affine size = x.dims[axis].size;
    if (!size.varies())
      continue;
    builder_.setNode(fmt::format("output '{}'", file_.graph.outputs[index].name));
    if (size.slope != 1)
      builder_.lengths().refuse("it grows faster than the length");
    x = fillPadding(builder_.lengths(), x, axis);
    axes.push_back({index, axis, size.offset});
  }
  return x;
}

Segment Importer::importMain() {
  const Graph &graph = file_.graph;
  if (bindings_.inputs.size() != graph.inputs.size())
    fail("expected {} inputs, found {}", graph.inputs.size(), bindings_.inputs.size());
  std::vector<Item> arguments(graph.inputs.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = bindInput(i);
  Scope scope(*this, graph);
  const std::vector<Item> results = walk(scope, std::move(arguments));

  std::vector<ir::Function::Output> values;
  std::vector<Segment::Output> outputs;
  std::vector<frontend::OpenAxis> openOutputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const Port &port = graph.outputs[i];
    Segment::Output &output = outputs.emplace_back(Segment::Output{results[i].kind});
    for (const Tensor &tensor : results[i].tensors.all()) {
      if (port.dtype && tensor.type != *port.dtype)
        fail("the output '{}' is declared as {}, but the model computes {}", port.name,
             toString(*port.dtype), toString(tensor.type));
      values.push_back({elementName(port, output.kind, output.types.size()),
                        closeOutput(i, tensor, openOutputs).value.id});
      output.types.push_back(tensor.type);
    }
  }
  Segment segment = builder_.finish(std::move(values));
  segment.outputs = std::move(outputs);
  segment.openOutputs = std::move(openOutputs);
  return segment;
}

Segment importSegment(const ModelFile &file, const Bindings &bindings) {
  try {
    return Importer(file, bindings).importMain();
  } catch (Cut &cut) {
    return std::move(cut.segment);
  }
}

} // namespace quadrel::importer
