// Codelets, vertices and their fields.
#include "lib/storage/Digest.hpp"
#include "lib/support/Suggest.hpp"
#include "poplar/api/Access.hpp"
#include "poplar/vertex/Clang.hpp"
#include "poplar/vertex/Codelets.hpp"

#include <algorithm>
#include <istream>

namespace poplar {

using tile::Role;

namespace {

/// Of a list, or of a plain Vector.
constexpr size_t mostEntries = size_t{1} << 30;

void add(SharedGraph &graph, vertex::Codelets codelets, const std::string &origin) {
  for (const tile::VertexClass &type : codelets.classes)
    if (graph.classesByName.contains(type.name))
      fail<CodeletError>("{} defines vertex {}, which the graph already has", origin, type.name);
  for (tile::VertexClass &type : codelets.classes) {
    type.codelet = static_cast<Index>(graph.codelets.size());
    graph.classesByName[type.name] = static_cast<Index>(graph.classes.size());
    graph.classes.push_back(std::move(type));
  }
  graph.codelets.push_back(std::move(codelets.bitcode));
}

template <typename Named> std::vector<std::string> namesOf(const std::vector<Named> &all) {
  std::vector<std::string> names(all.size());
  std::ranges::transform(all, names.begin(), &Named::name);
  return names;
}

Index classNamed(SharedGraph &graph, const std::string &spelling) {
  if (const auto known = graph.classesByName.find(spelling); known != graph.classesByName.end())
    return known->second;
  const std::string name = mapped::canonicalName(spelling);
  if (const auto known = graph.classesByName.find(name); known != graph.classesByName.end())
    return graph.classesByName[spelling] = known->second;
  fail<UnknownVertex>(
      "no codelet defines vertex '{}'{}{}", spelling,
      name.ends_with('>') ? fmt::format(" (a template needs 'template class {};')", spelling) : "",
      suggest(name, namesOf(graph.classes)));
}

/// The field, or the entry of one, that a FieldRef names.
class Place {
public:
  Place(const GraphState &state, const FieldRef &reference)
      : state_(state), graph_(*state.shared),
        vertexIndex_(state.indexOf(std::get<0>(Access::parts(reference)), "vertex")),
        vertex_(graph_.vertices[vertexIndex_]) {
    const auto &[handle, name, indices] = Access::parts(reference);
    const tile::VertexClass &type = graph_.classes[vertex_.vertexClass];
    const auto found = std::ranges::find(type.fields, name, &tile::Field::name);
    if (found == type.fields.end())
      fail<UnknownField>("vertex {} has no field '{}'{}", type.name, name,
                         suggest(name, namesOf(type.fields)));
    field = &*found;
    index_ = static_cast<Index>(found - type.fields.begin());
    if (indices.size() > (field->isList || isPlainList() ? 1 : 0))
      fail<IndexError>("{} takes no index there", describe());
    if (!indices.empty() && indices[0] >= size())
      fail<IndexError>("{} has {} entries, and so no entry {}: setFieldSize gives it more",
                       describe(), size(), indices[0]);
    if (!indices.empty())
      entry_ = static_cast<Index>(indices[0]);
  }

  const tile::Field *field = nullptr;

  bool isWholeList() const { return field->isList && entry_ < 0; }

  size_t size() const {
    if (field->ownElements > 0)
      return field->ownElements;
    if (!isWholeList())
      for (const mapped::Vertex::Connection &connection : vertex_.connections)
        if (connection.field == index_ && connection.entry == entry_)
          return connection.view.size() / field->lanes;
    const mapped::Vertex::Setting *own = entry_ < 0 ? vertex_.find(index_) : nullptr;
    return own != nullptr ? own->size : 0;
  }

  void resize(size_t entries) {
    if (entry_ >= 0 || field->ownElements > 0 || (!field->isList && field->role != Role::State))
      fail<ConnectionError>("{} is neither a list nor a plain Vector: its size cannot be set",
                            describe());
    if (entries > mostEntries)
      fail<IndexError>("{} cannot have {} entries", describe(), entries);
    if (entries < setting().size)
      std::erase_if(vertex_.connections, [&](const mapped::Vertex::Connection &connection) {
        return connection.field == index_ && connection.entry >= entries;
      });
    setting().size = static_cast<int64_t>(entries);
  }

  void connect(const Tensor &tensor) { connect(tensor, entry_); }

  void connectEach(ArrayRef<Tensor> tensors) {
    if (!isWholeList())
      fail<ConnectionError>("{} is not a list, and is given a list of tensors", describe());
    resize(tensors.size());
    for (Index entry = 0; entry < std::ssize(tensors); ++entry)
      connect(tensors[entry], entry);
  }

  void connectConstant(const Number &value) {
    connect(detail::addVariable(graph_,
                                {.name = field->name,
                                 .isConstant = true,
                                 .follows = vertexIndex_,
                                 .initial = bytesOf(value.numbers(), field->type)},
                                typeOf(field->type), {}));
  }

  void set(const Numbers &values, bool repeated) {
    if (field->role != Role::State)
      fail<ConnectionError>("{} takes a tensor: connect it, or set that tensor's initial value",
                            describe());
    const int64_t lanes = field->lanes;
    if (field->ownElements == 0 && entry_ < 0 && !repeated)
      resize(values.count / lanes);
    const size_t count = entry_ < 0 ? size() * lanes : lanes;
    if (!repeated && values.count != count)
      fail<ConnectionError>("{} has {} elements, and is given {} values", describe(), count,
                            values.count);
    const std::vector<std::byte> given = bytesOf(values, field->type);
    const size_t element = sizeOf(field->type);
    const size_t first = std::max(entry_, 0) * lanes * element;
    std::string &bytes = setting().bytes;
    if (bytes.empty() && field->ownElements > 0)
      bytes = graph_.classes[vertex_.vertexClass].initial.substr(field->offset, size() * element);
    bytes.resize(std::max(bytes.size(), first + (count * element)));
    for (size_t i = 0; i < count * element; ++i)
      bytes[first + i] = static_cast<char>(given[i % given.size()]);
  }

private:
  bool isPlainList() const { return field->role == Role::State && field->ownElements != 1; }

  std::string describe() const {
    return fmt::format("field '{}' of {}", field->name, graph_.describeVertex(vertexIndex_));
  }

  mapped::Vertex::Setting &setting() {
    const auto found = std::ranges::find(vertex_.settings, index_, &mapped::Vertex::Setting::field);
    return found != vertex_.settings.end()
               ? *found
               : vertex_.settings.emplace_back(mapped::Vertex::Setting{index_});
  }

  void connect(const Tensor &tensor, Index entry) {
    const View &view = state_.viewOf(tensor);
    if (field->role == Role::State)
      fail<ConnectionError>("{} is plain state, and takes no tensor: use setInitialValue",
                            describe());
    if (view.type != field->type)
      fail<TypeError>("{} holds {}, and tensor {} holds {}", describe(),
                      mapped::cppNameOf(field->type), graph_.describe(view),
                      tensor.elementType().toString());
    if (field->isScalar ? view.size() != field->lanes : view.size() % field->lanes != 0)
      fail<ConnectionError>("{} takes {}{} element{}, and is given {} of tensor {}", describe(),
                            field->isScalar ? "" : "a multiple of ", field->lanes,
                            field->lanes == 1 ? "" : "s", view.size(), graph_.describe(view));
    vertex_.connections.push_back({index_, entry, view});
  }

  const GraphState &state_;
  SharedGraph &graph_;
  Index vertexIndex_;
  mapped::Vertex &vertex_;
  Index index_ = 0;
  Index entry_ = -1;
};

} // namespace

bool Graph::addCodelets(const std::string &path, CodeletFileType type, const std::string &flags) {
  if (type == CodeletFileType::IpuAsmSource)
    fail<Unsupported>("{}: IPU assembly is not supported: write the vertex in C++", path);
  SharedGraph &graph = *state_->shared;
  std::error_code ignored;
  const std::string key =
      std::filesystem::absolute(path, ignored).lexically_normal().string() + flags;
  if (graph.sources.contains(key))
    return false;
  for (vertex::Codelets &codelets :
       vertex::loadCodelets(path, vertex::splitFlags(flags), graph.target.workers))
    add(graph, std::move(codelets), "'" + path + "'");
  graph.sources.insert(key);
  return true;
}

void Graph::addCodelets(std::istream &source, const std::string &flags) {
  SharedGraph &graph = *state_->shared;
  const std::string text(std::istreambuf_iterator<char>(source), {});
  const std::string key = digest(text) + flags;
  if (!graph.sources.contains(key))
    add(graph, vertex::compileCodeletText(text, vertex::splitFlags(flags), graph.target.workers),
        "the source");
  graph.sources.insert(key);
}

bool Graph::hasCodelet(const std::string &vertexType) const {
  return state_->shared->classesByName.contains(mapped::canonicalName(vertexType));
}

void precompileCodelets(const std::vector<std::string> &sources,
                        const std::vector<std::string> &flags, const std::string &output) {
  for (const std::string &source : sources)
    if (std::error_code ignored; std::filesystem::equivalent(source, output, ignored))
      fail<CodeletError>("{} is a source, which the compiled codelets would replace", output);
  std::vector<vertex::Codelets> all;
  for (const std::string &source : sources)
    std::ranges::move(vertex::loadCodelets(source, flags, Target().workers),
                      std::back_inserter(all));
  vertex::saveCodelets(all, output);
}

ComputeSet Graph::addComputeSet(const DebugContext &debugContext) {
  std::vector<mapped::ComputeSet> &sets = state_->shared->computeSets;
  const std::string &name = debugContext.getPathName();
  sets.push_back({name.empty() ? fmt::format("compute set {}", sets.size()) : name});
  return Access::handle<ComputeSet>(state_->shared->id, sets.size() - 1);
}

VertexRef Graph::addVertex(const ComputeSet &computeSet, const std::string &vertexType,
                           ArrayRef<ConnectionDesc> connections) {
  SharedGraph &graph = *state_->shared;
  const Index set = state_->indexOf(computeSet, "compute set");
  const Index type = classNamed(graph, vertexType);
  const auto vertex = Access::handle<VertexRef>(graph.id, graph.vertices.size());
  graph.computeSets[set].vertices.push_back(static_cast<Index>(vertex.getId()));
  graph.vertices.push_back({type, set});
  graph.vertices.back().connections.reserve(graph.classes[type].fields.size());
  for (const ConnectionDesc &connection : connections) {
    const FieldRef field = vertex[connection.field_];
    if (connection.isList_)
      connect(field, ArrayRef<Tensor>(connection.list_));
    else if (connection.value_.empty())
      connect(field, connection.tensor_);
    else
      connect(field, connection.value_[0]);
  }
  return vertex;
}

void Graph::connect(const FieldRef &field, const Tensor &tensor) {
  Place place(*state_, field);
  if (!place.isWholeList())
    return place.connect(tensor);
  const auto lanes = static_cast<size_t>(place.field->lanes);
  const bool isOneEach = place.field->isScalar && tensor.numElements() % lanes == 0;
  const Tensor rows = isOneEach ? tensor.reshape({tensor.numElements() / lanes, lanes}) : tensor;
  if (rows.rank() < 2)
    fail<ConnectionError>("field '{}' is a list of vectors, and takes a matrix, not shape {}",
                          place.field->name, tensor.shapeToString());
  std::vector<Tensor> entries(rows.dim(0));
  for (size_t row = 0; row < entries.size(); ++row)
    entries[row] = rows[row];
  place.connectEach(entries);
}

void Graph::connect(const FieldRef &field, ArrayRef<Tensor> tensors) {
  Place(*state_, field).connectEach(tensors);
}

void Graph::connect(const FieldRef &field, const Number &value) {
  Place place(*state_, field);
  if (place.field->role == Role::State)
    place.set(value.numbers(), true);
  else if (place.isWholeList())
    fail<ConnectionError>("field '{}' is a list, and is given one number", place.field->name);
  else
    place.connectConstant(value);
}

void Graph::setNumbers(const FieldRef &field, const Numbers &values, bool repeated) {
  Place(*state_, field).set(values, repeated);
}

void Graph::setFieldSize(const FieldRef &field, size_t size) { Place(*state_, field).resize(size); }
size_t Graph::getFieldSize(const FieldRef &field) const { return Place(*state_, field).size(); }

void Graph::setTileMapping(const VertexRef &vertex, unsigned tile) {
  const Index index = state_->indexOf(vertex, "vertex");
  state_->shared->vertices[index].tile =
      state_->tileOf(tile, [&] { return state_->shared->describeVertex(index); });
}

void Graph::setPerfEstimate(const VertexRef &vertex, uint64_t cycles, uint64_t flops) {
  // Sums over a million vertices must not overflow.
  constexpr uint64_t most = uint64_t{1} << 40;
  mapped::Vertex &own = state_->shared->vertices[state_->indexOf(vertex, "vertex")];
  own.cycles = std::min(cycles, most);
  own.flops = static_cast<int64_t>(std::min(flops, most));
}

} // namespace poplar
