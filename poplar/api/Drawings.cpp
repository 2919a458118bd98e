// A graph as text for other tools.
#include "poplar/api/Access.hpp"

#include <ostream>

namespace poplar {

namespace {

/// As both JSON and Graphviz read it.
std::string quote(std::string_view name) {
  std::string text = "\"";
  for (const char c : name) {
    if (c == '"' || c == '\\')
      text += '\\';
    text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return text + '"';
}

void draw(std::ostream &stream, const mapped::Graph &graph, bool eachVertex) {
  std::set<std::string> lines;
  for (size_t index = 0; index < graph.vertices.size(); ++index) {
    const mapped::Vertex &vertex = graph.vertices[index];
    const tile::VertexClass &type = graph.classes[vertex.vertexClass];
    const size_t box = eachVertex ? index : vertex.computeSet;
    lines.insert(fmt::format("b{} [shape=box, label={}]", box,
                             quote(eachVertex ? type.name : graph.computeSets[box].name)));
    for (const mapped::Vertex::Connection &connection : vertex.connections)
      for (const mapped::Run &run : coverOf(connection.view)) {
        const tile::Role role = type.fields[connection.field].role;
        lines.insert(
            fmt::format("v{} [label={}]", run.variable, quote(graph.variables[run.variable].name)));
        if (role != tile::Role::Output)
          lines.insert(fmt::format("v{} -> b{}", run.variable, box));
        if (isWritten(role))
          lines.insert(fmt::format("b{} -> v{}", box, run.variable));
      }
  }
  stream << "digraph {\n";
  for (const std::string &line : lines)
    stream << "  " << line << ";\n";
  stream << "}\n";
}

} // namespace

void Graph::serialize(std::ostream &stream, SerializationFormat) const {
  const mapped::Graph &graph = *state_->shared;
  const char *separator = "";
  stream << R"({"variables": [)";
  for (const mapped::Variable &variable : graph.variables)
    stream << std::exchange(separator, ", ")
           << fmt::format(R"({{"name": {}, "type": "{}", "elements": {}}})", quote(variable.name),
                          mapped::cppNameOf(variable.type), variable.size);
  separator = "";
  stream << R"(], "compute_sets": [)";
  for (const mapped::ComputeSet &set : graph.computeSets)
    stream << std::exchange(separator, ", ")
           << fmt::format(R"({{"name": {}, "vertices": {}}})", quote(set.name),
                          set.vertices.size());
  stream << "]}\n";
}

void Graph::outputComputeGraph(std::ostream &stream, ArrayRef<program::Program>) const {
  draw(stream, *state_->shared, false);
}

void Graph::outputVertexGraph(std::ostream &stream, ArrayRef<program::Program>) const {
  draw(stream, *state_->shared, true);
}

} // namespace poplar
