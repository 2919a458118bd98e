// A model's graphs as plain data, so that only file/ sees protobuf.
#pragma once

#include "lib/frontend/FrontEnd.hpp"
#include "lib/ir/Weight.hpp"

#include <unordered_map>
#include <variant>

// NOLINTBEGIN(readability-identifier-naming)
namespace onnx {
class AttributeProto;
class OpSchema;
} // namespace onnx
// NOLINTEND(readability-identifier-naming)

namespace quadrel::importer {

// Rules are written in the builder's own terms.
using namespace ir;

using frontend::Bindings;
using frontend::carrierOf;
using frontend::isPlaceholder;
using frontend::placeholder;
using frontend::Port;
using frontend::Segment;

struct Graph;

/// The type with that number in TensorProto.DataType, if Quadrel has it.
std::optional<DType> findType(int64_t code);
/// Likewise, but it throws.
DType typeFromCode(int64_t code);
int typeCode(DType type);
/// As ONNX spells it: "float", "string".
std::string typeName(int64_t code);

/// Throws unless the shape is within the limits, with no negative size.
void checkShape(const Shape &shape);

struct Literal {
  std::shared_ptr<const ir::Weight> weight;
  /// The logical type. The weight has its carrier.
  DType type = DType::F32;
};

struct Attribute {
  std::string name;
  std::variant<std::monostate, int64_t, double, std::string, Axes, std::vector<double>,
               std::vector<std::string>, Literal, std::shared_ptr<const Graph>>
      value;
  /// In a function, the caller's attribute that this stands for.
  std::string reference;
  const onnx::AttributeProto *proto = nullptr;
};

/// The attribute that marks a PRelu from before opset 7, whose slopes go along the channels. ONNX's
/// converter loses that meaning.
constexpr const char *slopePerChannel = "__slope_per_channel";

/// One version of a standard operator.
struct Schema {
  const onnx::OpSchema *definition = nullptr;
  std::vector<Attribute> defaults;
  bool hasBody = false;
  /// The inputs that the standard gives no gradient, such as a dropout's ratio.
  std::vector<size_t> withoutGradient;
};

struct Node {
  /// "Conv", or with any other domain, "com.microsoft.Gelu".
  std::string op;
  std::string overload;
  /// Never empty.
  std::string name;
  /// The version of the op's domain.
  int64_t opset = 0;
  const Schema *schema = nullptr;
  /// An empty name leaves one out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

/// The main graph, a subgraph, or a function's body.
struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::pair<std::string, Literal>> initializers;
  /// Each comes after those whose outputs it uses.
  std::vector<Node> nodes;
  /// A function's default attributes.
  std::vector<Attribute> defaults;
  /// The names that it uses from enclosing graphs.
  std::vector<std::string> captures;
  /// For each name, the last node that uses it, itself or in a subgraph. An output's is
  /// nodes.size().
  std::unordered_map<std::string, size_t> lastUse;
  /// Keeps each Attribute::proto alive.
  std::shared_ptr<const void> owner;
};

/// Sorts the nodes, and fills in `captures` and `lastUse`. Throws for a cycle, or for a name that
/// is defined twice.
void link(Graph &graph);

/// The nodes of `graph` that compute `output` from `inputs`, as a graph of those.
Graph partOf(const Graph &graph, const std::vector<std::string> &inputs, const std::string &output);

const Attribute *findAttribute(const std::vector<Attribute> &attributes, std::string_view name);

/// The body that the standard gives for a node whose inputs have these logical types, or null. A
/// size of -1 is unknown.
std::shared_ptr<const Graph> standardBody(const Node &node,
                                          const std::vector<std::optional<TensorType>> &inputs);

} // namespace quadrel::importer
