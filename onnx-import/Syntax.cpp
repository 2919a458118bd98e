#include "onnx-import/Syntax.hpp"

#include "lib/support/Fail.hpp"
#include "onnx-import/Limits.hpp"

#include <algorithm>
#include <queue>
#include <unordered_set>

namespace quadrel::importer {
namespace {

struct TypeEntry {
  const char *name;
  std::optional<DType> type;
};

// Indexed by TensorProto.DataType.
constexpr TypeEntry types[] = {
    {"undefined", {}},
    {"float", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string", {}},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64", {}},
    {"complex128", {}},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn", DType::F8E4M3FN},
    {"float8e4m3fnuz", DType::F8E4M3FNUZ},
    {"float8e5m2", DType::F8E5M2},
    {"float8e5m2fnuz", DType::F8E5M2FNUZ},
    {"uint4", DType::U4},
    {"int4", DType::I4},
    {"float4e2m1", DType::F4E2M1},
    {"float8e8m0", DType::F8E8M0},
    {"uint2", DType::U2},
    {"int2", DType::I2},
    {"float6e2m3", {}},
    {"float6e3m2", {}},
};

bool isListed(int64_t code) { return code >= 0 && code < std::ssize(types); }

/// The node's inputs, and what its subgraphs capture.
std::vector<std::string_view> namesUsedBy(const Node &node) {
  std::vector<std::string_view> names;
  for (const std::string &name : node.inputs)
    if (!name.empty())
      names.emplace_back(name);
  for (const Attribute &attribute : node.attributes)
    if (const auto *body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
      names.insert(names.end(), (*body)->captures.begin(), (*body)->captures.end());
  return names;
}

/// The standard asks for sorted nodes, but tools that edit graphs often leave them otherwise. Nodes
/// that are in order stay so.
void sortNodes(std::vector<Node> &nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i)
    for (const std::string &name : nodes[i].outputs)
      if (!name.empty() && !producers.emplace(name, i).second)
        fail("node '{}' defines '{}', as does node '{}'", nodes[i].name, name,
             nodes[producers[name]].name);

  std::vector<std::vector<size_t>> users(nodes.size());
  std::vector<size_t> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : namesUsedBy(nodes[i]))
      if (const auto producer = producers.find(name); producer != producers.end()) {
        users[producer->second].push_back(i);
        ++waiting[i];
      }
    if (waiting[i] == 0)
      ready.push(i);
  }

  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const size_t user : users[next])
      if (--waiting[user] == 0)
        ready.push(user);
  }
  for (size_t i = 0; i < nodes.size(); ++i)
    if (waiting[i] > 0)
      fail("the graph has a cycle, on which node '{}' waits", nodes[i].name);
  nodes = std::move(sorted);
}

} // namespace

std::optional<DType> findType(int64_t code) {
  return isListed(code) ? types[code].type : std::nullopt;
}

DType typeFromCode(int64_t code) {
  if (const auto type = findType(code))
    return *type;
  if (code <= 0)
    fail("expected an element type, found the number {}", code);
  fail<Unsupported>("the type {} is not supported", typeName(code));
}

int typeCode(DType type) {
  return std::ranges::find(types, std::optional(type), &TypeEntry::type) - std::begin(types);
}

std::string typeName(int64_t code) {
  return isListed(code) ? types[code].name : fmt::format("number {}", code);
}

void checkShape(const Shape &shape) {
  if (std::ssize(shape) > limits::rank)
    fail<Unsupported>("a tensor of rank {} is past the limit of {}", shape.size(), limits::rank);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0)
      fail("the shape {} has a negative size", toString(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > limits::elements)
      fail<Unsupported>("the shape {} is past the limit of {} elements", toString(shape),
                        limits::elements);
  }
}

void link(Graph &graph) {
  sortNodes(graph.nodes);
  std::unordered_set<std::string_view> defined;
  for (const Port &input : graph.inputs)
    if (!defined.insert(input.name).second)
      fail("the input '{}' is declared twice", input.name);
  for (const auto &[name, literal] : graph.initializers)
    defined.insert(name);
  const auto use = [&](std::string_view name, size_t position) {
    const bool first = graph.lastUse.insert_or_assign(std::string(name), position).second;
    if (first && !defined.contains(name))
      graph.captures.emplace_back(name);
  };
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view name : namesUsedBy(graph.nodes[i]))
      use(name, i);
    for (const std::string &name : graph.nodes[i].outputs)
      if (!name.empty() && !defined.insert(name).second)
        fail("node '{}' defines '{}', which is an input or an initializer", graph.nodes[i].name,
             name);
  }
  for (const Port &output : graph.outputs)
    use(output.name, graph.nodes.size());
}

Graph partOf(const Graph &graph, const std::vector<std::string> &inputs,
             const std::string &output) {
  Graph part{.outputs = {{{output}}}};
  for (const std::string &name : inputs)
    part.inputs.push_back({{name}});
  std::unordered_set<std::string_view> needed{output};
  const auto isWanted = [&](const std::string &name) {
    return needed.contains(name) && std::ranges::count(inputs, name) == 0;
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node)
    if (std::ranges::any_of(node->outputs, isWanted)) {
      part.nodes.push_back(*node);
      for (const std::string_view name : namesUsedBy(*node))
        needed.insert(name);
    }
  for (const auto &initializer : graph.initializers)
    if (isWanted(initializer.first))
      part.initializers.push_back(initializer);
  link(part);
  return part;
}

const Attribute *findAttribute(const std::vector<Attribute> &attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

} // namespace quadrel::importer
