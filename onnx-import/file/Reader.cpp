#include "onnx-import/file/Reader.hpp"

#include "lib/support/Fail.hpp"
#include "onnx-import/Context.hpp"
#include "onnx-import/ModelFile.hpp"
#include "onnx-import/file/Outline.hpp"

namespace quadrel::importer {
namespace {

/// The rules know each operator's meaning from here on.
constexpr int64_t oldestOpset = 7;

std::vector<Dimension> readShape(const onnx::TensorShapeProto &shape) {
  std::vector<Dimension> dimensions;
  for (const auto &dimension : shape.dim()) {
    // Some exporters write -1 for a size that varies.
    const bool fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
    dimensions.push_back(
        {fixed ? std::optional(dimension.dim_value()) : std::nullopt, dimension.dim_param()});
  }
  return dimensions;
}

/// PyTorch writes a Python list of the modules around a node, outermost first, and then the node:
/// "['', 'encoder', 'encoder.dense', 'linear_3']".
std::string moduleOf(const onnx::NodeProto &node) {
  for (const auto &entry : node.metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.name_scopes")
      continue;
    const std::string &list = entry.value();
    const size_t end = list.rfind("', '");
    if (end == std::string::npos || end == 0)
      return {};
    const size_t start = list.rfind('\'', end - 1) + 1;
    return list.substr(start, end - start);
  }
  return {};
}

frontend::Description describeModel(const onnx::ModelProto &model) {
  frontend::Description description{.irVersion = model.ir_version(),
                                    .producer = model.producer_name(),
                                    .graphName = model.graph().name(),
                                    .domain = model.domain(),
                                    .text = model.doc_string(),
                                    .version = model.model_version()};
  for (const auto &entry : model.metadata_props())
    description.metadata[entry.key()] = entry.value();
  for (const auto &opset : model.opset_import())
    description.opsets[domainName(opset.domain())] = opset.version();
  return description;
}

} // namespace

std::shared_ptr<onnx::ModelProto> parseModel(const Storage &storage) {
  auto model = std::make_shared<onnx::ModelProto>();
  if (!model->ParseFromString(outline(storage.bytes())))
    fail("it is damaged, or is not an ONNX model");
  if (!model->has_graph())
    fail("it has no graph, so it is truncated or is not an ONNX model");
  if (model->opset_import().empty()) {
    if (model->ir_version() >= 3)
      fail("it names no opset, so it is truncated or invalid");
    model->add_opset_import()->set_version(1);
  }
  return model;
}

std::string domainName(const std::string &domain) { return domain.empty() ? "ai.onnx" : domain; }

std::string qualifiedName(const std::string &domain, const std::string &op) {
  return domainName(domain) == "ai.onnx" ? op : domain + "." + op;
}

void Reader::addOpsets(const Opsets &imports) {
  for (const auto &opset : imports)
    opsets[domainName(opset.domain())] = opset.version();
}

bool Reader::has(int64_t type) {
  if (type > 0 && !findType(type))
    missingTypes.insert(typeName(type));
  return type <= 0 || findType(type);
}

std::string Reader::describe(const onnx::TypeProto &type, Port &port) {
  if (type.has_tensor_type()) {
    const auto &tensor = type.tensor_type();
    if (has(tensor.elem_type()))
      port.dtype = findType(tensor.elem_type());
    if (tensor.has_shape())
      port.shape = readShape(tensor.shape());
    return fmt::format("tensor({})", typeName(tensor.elem_type()));
  }
  if (type.has_sequence_type()) {
    if (std::exchange(port.isSequence, true))
      missingTypes.insert("sequence of sequences");
    return fmt::format("seq({})", describe(type.sequence_type().elem_type(), port));
  }
  if (type.has_optional_type()) {
    port.isOptional = true;
    return fmt::format("optional({})", describe(type.optional_type().elem_type(), port));
  }
  if (type.value_case() == onnx::TypeProto::VALUE_NOT_SET)
    return "unknown";
  const char *name = type.has_map_type()      ? "map"
                     : type.has_opaque_type() ? "opaque"
                                              : "sparse_tensor";
  missingTypes.insert(name);
  return name;
}

Port Reader::read(const onnx::ValueInfoProto &proto) {
  Port port{{.name = proto.name()}};
  port.typeName = describe(proto.type(), port);
  return port;
}

Attribute Reader::read(const onnx::AttributeProto &proto) {
  Attribute attribute{.name = proto.name(), .reference = proto.ref_attr_name(), .proto = &proto};
  if (!attribute.reference.empty())
    return attribute;
  switch (proto.type()) {
  case onnx::AttributeProto::INT:
    attribute.value = proto.i();
    break;
  case onnx::AttributeProto::FLOAT:
    attribute.value = double{proto.f()};
    break;
  case onnx::AttributeProto::STRING:
    attribute.value = proto.s();
    break;
  case onnx::AttributeProto::INTS:
    attribute.value = Axes(proto.ints().begin(), proto.ints().end());
    break;
  case onnx::AttributeProto::FLOATS:
    attribute.value = std::vector<double>(proto.floats().begin(), proto.floats().end());
    break;
  case onnx::AttributeProto::STRINGS:
    attribute.value = std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    break;
  case onnx::AttributeProto::TENSOR:
    if (has(proto.t().data_type()))
      attribute.value = readTensor(proto.t(), storage);
    break;
  case onnx::AttributeProto::SPARSE_TENSOR:
    if (has(proto.sparse_tensor().values().data_type()))
      attribute.value = readTensor(proto.sparse_tensor(), storage);
    break;
  case onnx::AttributeProto::GRAPH:
    attribute.value = std::make_shared<const Graph>(read(proto.g()));
    break;
  default:
    break;
  }
  return attribute;
}

Node Reader::read(const onnx::NodeProto &proto) {
  Node node{.op = qualifiedName(proto.domain(), proto.op_type()),
            .overload = proto.overload(),
            .name = proto.name(),
            .inputs = {proto.input().begin(), proto.input().end()},
            .outputs = {proto.output().begin(), proto.output().end()}};
  if (node.name.empty())
    node.name = proto.op_type() + ":" + (node.outputs.empty() ? "" : node.outputs.front());
  if (const auto opset = opsets.find(domainName(proto.domain())); opset != opsets.end())
    node.opset = opset->second;
  if (std::string scope = moduleOf(proto); !scope.empty())
    scopes[node.name] = std::move(scope);
  node.schema = findSchema(node.op, node.opset);
  inContextOf(node, [&] {
    if (node.schema != nullptr && !trusted)
      verify(proto, *node.schema);
    for (const auto &attribute : proto.attribute()) {
      node.attributes.push_back(read(attribute));
      if (node.op == "Cast" && attribute.name() == "to")
        has(attribute.i());
    }
  });
  return node;
}

Graph Reader::read(const onnx::GraphProto &proto) {
  Graph graph{.owner = owner};
  for (const auto &input : proto.input())
    graph.inputs.push_back(read(input));
  for (const auto &output : proto.output())
    graph.outputs.push_back(read(output));
  const auto add = [&](const onnx::TensorProto &values, const auto &tensor) {
    Literal literal;
    if (has(values.data_type()))
      literal = readTensor(tensor, storage);
    graph.initializers.emplace_back(values.name(), std::move(literal));
  };
  for (const auto &tensor : proto.initializer())
    add(tensor, tensor);
  for (const auto &tensor : proto.sparse_initializer())
    add(tensor.values(), tensor);
  for (const auto &node : proto.node())
    graph.nodes.push_back(read(node));
  link(graph);
  return graph;
}

Graph Reader::read(const onnx::FunctionProto &proto) {
  const auto outer = opsets;
  addOpsets(proto.opset_import());
  Graph graph{.owner = owner};
  for (const std::string &name : proto.input())
    graph.inputs.push_back({{.name = name}});
  for (const std::string &name : proto.output())
    graph.outputs.push_back({{.name = name}});
  for (const auto &attribute : proto.attribute_proto())
    graph.defaults.push_back(read(attribute));
  for (const auto &node : proto.node())
    graph.nodes.push_back(read(node));
  link(graph);
  opsets = outer;
  return graph;
}

ModelFile readModel(std::shared_ptr<const Storage> storage) {
  const auto model = parseModel(*storage);
  ModelFile file{.storage = storage, .description = describeModel(*model)};
  std::vector<std::string> &unsupported = file.description.unsupported;
  if (const auto opset = file.description.opsets.find("ai.onnx");
      opset != file.description.opsets.end()) {
    if (opset->second < oldestOpset)
      convertModel(*model, oldestOpset);
    if (opset->second > newestOpset())
      unsupported.push_back(
          fmt::format("opset {} (the newest known is {})", opset->second, newestOpset()));
  }

  Reader reader{.storage = std::move(storage), .owner = model};
  reader.addOpsets(model->opset_import());
  file.graph = reader.read(model->graph());
  for (const auto &function : model->functions())
    file.functions[{qualifiedName(function.domain(), function.name()), function.overload()}] =
        reader.read(function);
  file.description.scopes = std::move(reader.scopes);
  for (const std::string &type : reader.missingTypes)
    unsupported.push_back("the type " + type);
  return file;
}

} // namespace quadrel::importer
