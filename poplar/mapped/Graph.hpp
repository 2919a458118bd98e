// Poplar's model: variables and vertices that are mapped to tiles by hand, and control programs
// around them. It is plain data. Tiles are numbered through all of the target's chips.
#pragma once

#include "lib/ir/Function.hpp"
#include "lib/tile/ComputeSet.hpp"
#include "poplar/mapped/View.hpp"
#include "quadrel/Target.hpp"
#include "quadrel/graph/Program.hpp"

#include <set>

namespace quadrel::mapped {

using tile::Field;
using tile::Role;
using tile::VertexClass;

constexpr Index noTile = -1;

struct Variable {
  struct Piece {
    int64_t end = 0;
    Index tile = noTile;
  };

  std::string name;
  DType type = DType::F32;
  int64_t size = 0;
  bool isConstant = false;
  /// A library call's result takes no memory if only calls that merge with that one read it, or if
  /// no step uses it.
  bool isResult = false;
  /// Whether it is one word, which holds the number of its replica.
  bool isReplicaIndex = false;
  /// If this is a vertex, the variable is on that one's tile, and has no pieces.
  Index follows = -1;
  /// By their first elements. They do not overlap, and may leave gaps.
  std::map<int64_t, Piece> pieces;
  /// Empty if it starts as zeros.
  std::vector<std::byte> initial;

  void map(int64_t start, int64_t end, Index tile);
  /// The piece that holds an element, or the gap.
  Piece pieceAt(int64_t element) const;
};

/// How many of a run's first elements lie in [start, end), given that the first does.
int64_t countWithin(const Run &run, int64_t start, int64_t end);

struct Vertex {
  /// Entry -1 is a field that is no list.
  struct Connection {
    Index field = 0;
    Index entry = -1;
    View view;
  };
  /// A list's or a plain Vector's length, and a plain field's elements, if they were given.
  struct Setting {
    Index field = 0;
    int64_t size = 0;
    std::string bytes;
  };

  Index vertexClass = 0;
  Index computeSet = 0;
  Index tile = noTile;
  std::optional<int64_t> cycles;
  int64_t flops = 0;
  std::vector<Connection> connections;
  std::vector<Setting> settings;

  const Setting *find(Index field) const;
};

using NodePtr = std::shared_ptr<const Node>;

struct ComputeSet {
  std::string name;
  std::vector<Index> vertices;
  /// Library calls that were added to it, which follow its vertices.
  std::vector<NodePtr> calls;
};

/// A stream, which has one row, or a remote buffer.
struct Channel {
  std::string name;
  DType type = DType::F32;
  int64_t elements = 0;
  int64_t rows = 1;
  /// Whether every replica gets the same elements.
  bool isBroadcast = false;
  bool isToHost = false;

  int64_t rowBytes() const { return elements * sizeOf(type); }
};

/// A PrintTensorFmt, as plain data.
struct PrintFormat {
  unsigned summariseThreshold = 0;
  unsigned edgeItems = 0;
  unsigned maxLineWidth = 0;
  unsigned digits = 0;
  PrintTensorFmt::FloatFormat floatFormat = {};
  char separator = 0;
  char openBracket = 0;
  char closeBracket = 0;
};

/// A stretch of tiles on one chip.
struct TileRange {
  Index first = 0;
  Index count = 0;

  auto operator<=>(const TileRange &) const = default;
};

/// The bytes that the copies of library calls' operands and results should stay within.
inline int64_t roomForCalls(const Target &target, int64_t tiles) {
  return tiles * target.tileBytes / 8;
}

/// The kinds of program. A null NodePtr does nothing.
namespace node {

struct Sequence {
  std::vector<NodePtr> steps;
};
/// From each view to its partner. Every source is read before any destination is written.
struct Copy {
  std::vector<std::pair<View, View>> pairs;
};
struct Fill {
  View view;
  Scalar value;
};
struct StreamCopy {
  Index stream = 0;
  bool toHost = false;
  View view;
};
struct RemoteCopy {
  Index buffer = 0;
  bool stores = false;
  View view;
  /// Without it, the first rows.
  std::optional<View> rows;
};
/// All the replicas take it together, and every source is read before any destination is written.
struct ReplicaCopy {
  struct Route {
    Index sender = 0;
    Index receiver = 0;
    /// Rows of `views`.
    Index from = 0;
    Index to = 0;
  };

  std::vector<View> views;
  std::vector<Route> routes;
};
/// The first `size` elements of a variable become those of a group of replicas, combined. The
/// members are `stride` apart. If the variable lies as the tile compiler's ring wants, that does
/// the work on tiles. If not, and on a GPU, `otherwise` does.
struct AllReduce {
  View view;
  int64_t size = 0;
  ir::Combine combine = ir::Combine::Sum;
  Index members = 0;
  Index stride = 1;
  TileRange tiles;
  NodePtr otherwise;
};
struct Execute {
  Index computeSet = 0;
};
/// Library calls. They read every input, and only then write the outputs.
struct Dataflow {
  std::shared_ptr<const ir::Function> function;
  std::vector<View> inputs;
  std::vector<View> outputs;
  TileRange tiles;
  /// The variables that were made to hold its results.
  std::set<Index> defines;
  /// The type of the partial sums of products of halves. Unset if it has no product.
  std::optional<DType> partials;
};
struct Repeat {
  int64_t count = 0;
  NodePtr body;
};
struct While {
  NodePtr test;
  View predicate;
  bool goesOnIf = true;
  NodePtr body;
};
struct Switch {
  View control;
  std::map<int64_t, NodePtr> cases;
  NodePtr otherwise;
};
struct Call {
  Index function = 0;
};
struct Print {
  std::string title;
  View view;
  PrintFormat format;
};
/// Writes two words of cycles: the body's, or with no body, those since loading.
struct Timed {
  NodePtr body;
  View result;
};
struct SetTraps {
  tile::Traps traps;
};
struct Abort {
  std::string message;
};

} // namespace node

struct Node {
  std::variant<node::Sequence, node::Copy, node::Fill, node::StreamCopy, node::RemoteCopy,
               node::ReplicaCopy, node::AllReduce, node::Execute, node::Dataflow, node::Repeat,
               node::While, node::Switch, node::Call, node::Print, node::Timed, node::SetTraps,
               node::Abort>
      action;
  std::string name;
  /// The Graph::id of its own tensors and handles, or 0 if it has none.
  unsigned graph = 0;
};

struct Graph {
  /// Unique in the process.
  unsigned id = 0;
  /// The chips of one replica.
  Target target;
  int64_t replicas = 1;
  std::vector<Variable> variables;

  /// LLVM bitcode: one module for each source file that was added.
  std::vector<std::string> codelets;
  std::vector<VertexClass> classes;
  std::vector<ComputeSet> computeSets;
  std::vector<Vertex> vertices;
  std::vector<NodePtr> functions;

  std::vector<Channel> streams;
  std::vector<Channel> remoteBuffers;
  std::map<std::string, View> hostWrites;
  std::map<std::string, View> hostReads;

  /// Whether a node::SetTraps turns any on.
  bool traps = false;
  /// The ways of rounding halves that were asked for, and that no device here has.
  std::set<std::string> halfBehaviours;

  /// "vertex 3 (Sum) of compute set 'step'".
  std::string describeVertex(Index vertex) const;
  /// That of the first of its variables.
  const std::string &nameOf(const View &view) const;
  std::string describe(const View &view) const { return "'" + nameOf(view) + "'"; }
  /// Throws a ProgramError that begins with `writer` if the view has constants or aliases.
  void requireWritable(const View &view, std::string_view writer) const;
};

/// One spelling for each class: "Sum<unsigned,4>" for "::Sum<unsigned int, 4U>".
std::string canonicalName(std::string_view name);
/// As a codelet spells it: "float".
std::string_view cppNameOf(DType type);

} // namespace quadrel::mapped
