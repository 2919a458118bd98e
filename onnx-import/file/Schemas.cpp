// What Quadrel takes from ONNX's library: schemas, function bodies and the version converter.

#include "lib/support/Fail.hpp"
#include "onnx-import/file/Reader.hpp"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/operator_sets.h>
#include <onnx/version_converter/convert.h>

namespace onnx {
class ONNX_PREVIEW_OPERATOR_SET_SCHEMA_CLASS_NAME(1, FlexAttention);
} // namespace onnx

namespace quadrel::importer {
namespace {

struct Listing {
  const char *op;
  int64_t version;
  onnx::OpSchema (*make)();
};

#define QUADREL_SCHEMA(domain, version, name)                                                      \
  {#name, version,                                                                                 \
   &onnx::GetOpSchema<onnx::ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(domain, version, name)>},
constexpr Listing listings[] = {
#include <onnx/schemas.inc>
    {"ai.onnx.preview.FlexAttention", 1, &onnx::GetOpSchema<onnx::FlexAttention_OnnxPreview_ver1>},
};
#undef QUADREL_SCHEMA

/// Registering all the schemas would cost more than loading most models, so each is built when a
/// model first uses it.
class Registry {
public:
  Registry() {
    for (const Listing &listing : listings)
      entries_[listing.op][listing.version].make = listing.make;
  }

  const Schema *find(const std::string &op, int64_t opset) {
    const auto versions = entries_.find(op);
    if (versions == entries_.end() || versions->second.begin()->first > opset)
      return nullptr;
    Entry &entry = std::prev(versions->second.upper_bound(opset))->second;
    std::call_once(entry.once, [&] { build(entry); });
    return &entry.schema;
  }

private:
  struct Entry {
    onnx::OpSchema (*make)() = nullptr;
    std::once_flag once;
    std::unique_ptr<onnx::OpSchema> definition;
    Schema schema;
  };

  static void build(Entry &entry) {
    entry.definition = std::make_unique<onnx::OpSchema>(entry.make());
    onnx::OpSchema &definition = *entry.definition;
    definition.Finalize();
    entry.schema.definition = &definition;
    entry.schema.hasBody = definition.HasFunction() || definition.HasContextDependentFunction();
    for (size_t i = 0; i < definition.inputs().size(); ++i)
      if (definition.inputs()[i].GetDifferentiationCategory() == onnx::OpSchema::NonDifferentiable)
        entry.schema.withoutGradient.push_back(i);
    for (const auto &[name, attribute] : definition.attributes())
      if (attribute.default_value.has_type())
        entry.schema.defaults.push_back(Reader{}.read(attribute.default_value));
  }

  std::unordered_map<std::string, std::map<int64_t, Entry>> entries_;
};

/// Of ascending opsets, the one nearest to `opset` from below, or else the first.
int nearest(const std::vector<int> &opsets, int64_t opset) {
  const auto after = std::ranges::upper_bound(opsets, opset);
  return after == opsets.begin() ? *after : *std::prev(after);
}

/// What a body that depends on its node may ask about it.
class BodyContext : public onnx::FunctionBodyBuildContext {
public:
  BodyContext(const Node &node, const std::vector<std::optional<TensorType>> &inputs)
      : node_(node), types_(inputs.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i])
        continue;
      auto &tensor = *types_[i].mutable_tensor_type();
      tensor.set_elem_type(typeCode(inputs[i]->dtype));
      auto &shape = *tensor.mutable_shape();
      for (const int64_t size : inputs[i]->shape)
        if (auto &dim = *shape.add_dim(); size >= 0)
          dim.set_dim_value(size);
    }
  }

  const onnx::AttributeProto *getAttribute(const std::string &name) const override {
    const Attribute *attribute = findAttribute(node_.attributes, name);
    return attribute != nullptr ? attribute->proto : nullptr;
  }
  bool hasInput(int index) const override { return getInputType(index) != nullptr; }
  bool hasOutput(int index) const override {
    return index < node_.outputs.size() && !node_.outputs[index].empty();
  }
  const onnx::TypeProto *getInputType(int index) const override {
    return index < types_.size() && types_[index].has_tensor_type() ? &types_[index] : nullptr;
  }

private:
  const Node &node_;
  std::vector<onnx::TypeProto> types_;
};

} // namespace

int64_t newestOpset() { return std::ranges::max(listings, {}, &Listing::version).version; }

const Schema *findSchema(const std::string &op, int64_t opset) {
  static Registry registry;
  return registry.find(op, opset);
}

void verify(const onnx::NodeProto &node, const Schema &schema) {
  // Files still use Upsample and Scatter, which the schemas refuse outright.
  if (schema.definition->deprecated())
    return;
  try {
    schema.definition->Verify(node);
  } catch (const std::exception &error) {
    fail("{}", error.what());
  }
}

void convertModel(onnx::ModelProto &model, int64_t opset) {
  static std::once_flag registered;
  std::call_once(registered, [] { onnx::RegisterOnnxOperatorSetSchema(); });
  try {
    model = onnx::version_conversion::ConvertVersion(model, opset);
  } catch (const std::exception &error) {
    fail<Unsupported>("its opset is older than {}, and ONNX's converter cannot raise it: {}", opset,
                      error.what());
  }
  for (onnx::NodeProto &node : *model.mutable_graph()->mutable_node())
    if (node.op_type() == "PRelu")
      *node.add_attribute() = onnx::MakeAttribute(slopePerChannel, int64_t{1});
}

std::shared_ptr<const Graph> standardBody(const Node &node,
                                          const std::vector<std::optional<TensorType>> &inputs) {
  const onnx::OpSchema &definition = *node.schema->definition;
  const auto body = std::make_shared<onnx::FunctionProto>();
  if (definition.HasContextDependentFunction()) {
    const int opset = nearest(definition.context_dependent_function_opset_versions(), node.opset);
    try {
      if (!definition.BuildContextDependentFunction(BodyContext(node, inputs), *body, opset))
        return nullptr;
    } catch (const std::exception &error) {
      fail("{}", error.what());
    }
  } else {
    *body = *definition.GetFunction(nearest(definition.function_opset_versions(), node.opset));
  }
  // A body from another domain may not say which standard opset it is written in.
  Reader reader{.owner = body, .trusted = true, .opsets = {{"ai.onnx", newestOpset()}}};
  return std::make_shared<const Graph>(reader.read(*body));
}

} // namespace quadrel::importer
