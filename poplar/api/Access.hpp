// What lies behind the graph API's handles.
#pragma once

#include "lib/support/Fail.hpp"
#include "poplar/mapped/Graph.hpp"
#include "quadrel/graph/Engine.hpp"

#include <set>

namespace quadrel::detail {

using mapped::Index;
using mapped::View;

struct TensorState {
  View view;
  Type type;
  /// A tensor may outlive it.
  std::weak_ptr<const mapped::Graph> graph;
};

/// What a graph shares with its copies and its virtual graphs.
struct SharedGraph : mapped::Graph, std::enable_shared_from_this<SharedGraph> {
  TargetType targetType = TargetType::IPU;
  /// By each spelling that has been used.
  std::map<std::string, Index> classesByName;
  /// The path of each source that was added, or the digest of its text, with its flags.
  std::set<std::string> sources;
  /// The key of the next random numbers that are given no seed.
  Tensor randomState;
};

struct GraphState {
  std::shared_ptr<SharedGraph> shared;
  DeviceTarget target;
  /// The top-level graph's number for each of this one's tiles.
  std::vector<Index> tiles;

  /// Throws a MappingError that begins with what `subject` returns, if there is no such tile.
  template <typename Subject> Index tileOf(size_t tile, const Subject &subject) const {
    if (tile >= tiles.size())
      fail<MappingError>("{} cannot go on tile {}: the graph has {} tiles", subject(), tile,
                         tiles.size());
    return tiles[tile];
  }
  /// Throws a TensorError for a tensor of another graph.
  const View &viewOf(const Tensor &tensor) const;
  /// Throws a ProgramError for a handle of another graph.
  Index indexOf(const Handle &handle, std::string_view kind) const;
};

struct Access {
  static const GraphState &state(const Graph &graph) { return *graph.state_; }

  /// Throws a TensorError for a tensor that refers to nothing.
  static const TensorState &state(const Tensor &tensor);
  static Tensor tensor(TensorState state);
  /// Another view in the graph of `like`.
  static Tensor tensor(const Tensor &like, View view) {
    return tensor({std::move(view), state(like).type, state(like).graph});
  }

  static mapped::NodePtr node(const program::Program &program) { return program.node_; }
  static void assign(program::Program &program, mapped::Node node) {
    program.node_ = std::make_shared<mapped::Node>(std::move(node));
  }
  /// The program's own node, which nothing else refers to.
  static mapped::Node &edit(program::Program &program);

  template <typename T> static T handle(unsigned graph, size_t index) {
    T made;
    made.graph_ = graph;
    made.index_ = index;
    return made;
  }
  static unsigned graphOf(const Handle &handle) { return handle.graph_; }
  template <typename T>
  static T channel(unsigned graph, size_t index, const mapped::Channel &channel, Type type) {
    T made = handle<T>(graph, index);
    made.name_ = channel.name;
    made.type_ = type;
    made.elements_ = channel.elements;
    return made;
  }
  static DataStreamType &direction(DataStream &stream) { return stream.direction_; }
  static size_t &rows(RemoteBuffer &buffer) { return buffer.rows_; }

  static auto parts(const FieldRef &field) {
    return std::tie(field.vertex_, field.name_, field.indices_);
  }
  // Templates, so that only the library's files need its headers.
  template <typename Expr> static const auto &term(const Expr &expression) {
    return *expression.term_;
  }
  template <typename Steps> static auto destination(const Steps &steps) {
    return std::pair(steps.program_, steps.computeSets_);
  }
  static auto &compiled(Executable &executable) { return executable.compiled_; }
  static const auto &compiled(const Executable &executable) { return executable.compiled_; }
};

inline const View &viewOf(const Tensor &tensor) { return Access::state(tensor).view; }
program::Program programOf(mapped::Node node);

DType dtypeOf(Type type);
/// Throws a TypeError for a type that no tensor has.
Type typeOf(DType type);
/// Throws a TensorError for a shape of more elements than any device has.
Shape shapeOf(ArrayRef<size_t> shape);
std::vector<std::byte> bytesOf(const Numbers &numbers, DType type);
Scalar scalarOf(const Number &number, DType type);
/// Throws an InputError for a value that is neither "true" nor "false".
bool flagOf(const OptionFlags &options, const std::string &key, bool otherwise = false);

/// Adds a variable, which has its name and its flags, and gives all of it this shape.
Tensor addVariable(SharedGraph &graph, mapped::Variable variable, Type type, const Shape &shape);
/// Visits, in order, each stretch of a view's indices that is on one tile or on none.
void forEachPiece(const mapped::Graph &graph, const View &view,
                  const std::function<void(Index tile, int64_t first, int64_t count)> &visit);

} // namespace quadrel::detail

// For the definitions of the classes that are in Poplar's namespace.
namespace poplar {
using namespace quadrel;
using namespace quadrel::detail;
using quadrel::toString;
} // namespace poplar
