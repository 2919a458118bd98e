#include "onnx-import/Model.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "onnx-import/Importer.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <fmt/ranges.h>

#include <set>

namespace quadrel::importer {
namespace {

/// Counts the operators and weights of a graph and its subgraphs.
void survey(const Graph &graph, ModelFile &file, std::set<std::string> &missing) {
  const auto count = [&](const Literal &literal) {
    if (literal.weight) {
      file.weights.push_back(literal.weight);
      file.description.weightElements += literal.weight->type().size();
      file.description.weightBytes += literal.weight->type().byteSize();
    }
  };
  for (const auto &[name, literal] : graph.initializers)
    count(literal);
  for (const Node &node : graph.nodes) {
    ++file.description.operators[node.op];
    if (file.findFunction(node) == nullptr && findRule(node) == nullptr &&
        (node.schema == nullptr || !node.schema->hasBody))
      missing.insert(node.op);
    for (const Attribute &attribute : node.attributes) {
      if (const auto *body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
        survey(**body, file, missing);
      if (const auto *literal = std::get_if<Literal>(&attribute.value))
        count(*literal);
    }
  }
}

void listUnsupported(ModelFile &file) {
  std::set<std::string> missing;
  survey(file.graph, file, missing);
  for (const auto &[name, body] : file.functions)
    survey(body, file, missing);
  for (const std::string &op : missing)
    file.description.unsupported.push_back("the operator " + op);
}

/// Follows each input through ops that keep its values, to the tables that it indexes.
void findTables(Graph &graph) {
  std::unordered_map<std::string_view, Port *> origins;
  std::unordered_map<std::string_view, const ir::Weight *> tables;
  for (Port &input : graph.inputs)
    origins[input.name] = &input;
  for (const auto &[name, literal] : graph.initializers)
    tables[name] = literal.weight.get();
  const auto lookUp = [&](const Node &node, size_t indices, size_t table) {
    if (std::max(indices, table) >= node.inputs.size())
      return;
    Port *input = origins[node.inputs[indices]];
    const ir::Weight *weight = tables[node.inputs[table]];
    if (input != nullptr && weight != nullptr && weight->type().rank() > 0)
      input->tableRows = std::min(input->tableRows.value_or(INT64_MAX), weight->type().shape[0]);
  };
  static const std::set<std::string_view> keepers = {"Cast",     "Expand",    "Flatten",
                                                     "Identity", "Reshape",   "Slice",
                                                     "Squeeze",  "Transpose", "Unsqueeze"};
  for (const Node &node : graph.nodes) {
    if (node.inputs.empty() || node.outputs.empty())
      continue;
    if (keepers.contains(node.op))
      origins[node.outputs[0]] = origins[node.inputs[0]];
    if (node.op == "Identity" || node.op == "Cast" || node.op == "DequantizeLinear")
      tables[node.outputs[0]] = tables[node.inputs[0]];
    if (node.op == "Gather" || node.op == "com.microsoft.GatherBlockQuantized")
      lookUp(node, 1, 0);
    if (node.op == "com.microsoft.EmbedLayerNormalization") {
      lookUp(node, 0, 2);
      lookUp(node, 1, 4);
    }
  }
}

void describeInputs(ModelFile &file) {
  Graph &graph = file.graph;
  std::set<std::string_view> initialized;
  for (const auto &[name, literal] : graph.initializers)
    initialized.insert(name);
  // Before IR version 4, every initializer had to be listed as an input.
  if (file.description.irVersion < 4)
    std::erase_if(graph.inputs, [&](const Port &port) { return initialized.contains(port.name); });
  findTables(graph);
  for (Port &input : graph.inputs) {
    input.hasDefault = initialized.contains(input.name);
    input.isMask = lowerCase(input.name).find("mask") != std::string::npos && !input.tableRows;
  }
}

class OnnxModel final : public frontend::FrontEnd {
public:
  explicit OnnxModel(Storage::Place place)
      : file_(readModel(std::make_shared<const Storage>(std::move(place)))) {
    if (!file_.graph.captures.empty())
      fail("it uses '{}', which no node, input or initializer defines",
           file_.graph.captures.front());
    if (file_.graph.outputs.empty())
      fail("its graph has no outputs");
    file_.description.format = fmt::format("ONNX IR {}", file_.description.irVersion);
    describeInputs(file_);
    listUnsupported(file_);
  }

  const std::vector<Port> &inputs() const override { return file_.graph.inputs; }
  const std::vector<Port> &outputs() const override { return file_.graph.outputs; }
  const frontend::Description &description() const override { return file_.description; }

  void requireSupported() const override {
    const std::vector<std::string> &unsupported = description().unsupported;
    if (unsupported.empty())
      return;
    std::string advice;
    if (description().operators.contains("ai.onnx.ml.ZipMap"))
      advice += fmt::format(". {}", zipMapAdvice);
    if (description().opsets.contains("ai.onnx.ml") &&
        std::ranges::count(unsupported, "the type string") > 0)
      advice += fmt::format(". {}", stringsAdvice);
    fail<Unsupported>("the model uses what Quadrel does not support: {}{}",
                      fmt::join(unsupported, ", "), advice);
  }

  Segment import(const Bindings &bindings) const override {
    requireSupported();
    return importSegment(file_, bindings);
  }

  std::vector<std::shared_ptr<const ir::Weight>> weights() const override {
    std::vector<std::shared_ptr<const ir::Weight>> floats;
    for (const auto &[name, literal] : file_.graph.initializers)
      if (isFloat(literal.type))
        floats.push_back(literal.weight);
    return floats;
  }

  std::vector<std::filesystem::path> files() const override { return file_.storage->paths(); }

  void releaseWeights() const override {
    for (const auto &weight : file_.weights)
      weight->release();
  }

  frontend::Packed pack(const std::string &location, int64_t alignment) const override {
    return packModel(*file_.storage, location, alignment);
  }

private:
  ModelFile file_;
};

} // namespace

Model openFile(ByteRange bytes, const std::filesystem::path &path) {
  return std::make_shared<OnnxModel>(Storage::Place{std::move(bytes), path});
}

Model openBytes(ByteRange bytes, const std::filesystem::path &folder) {
  return std::make_shared<OnnxModel>(Storage::Place{.bytes = std::move(bytes), .folder = folder});
}

Model openPacked(ByteRange model, const std::string &location, ByteRange data,
                 const std::filesystem::path &path) {
  return std::make_shared<OnnxModel>(Storage::Place{
      .bytes = std::move(model), .path = path, .enclosed = {{location, std::move(data)}}});
}

} // namespace quadrel::importer
