#pragma once

#include "lib/cuda/Gpu.hpp"
#include "poplar/compiler/Libraries.hpp"
#include "poplar/vertex/VertexProgram.hpp"

namespace quadrel::mapped {

/// How the chips of a replica get a predicate.
struct Predicate {
  /// It sends the value to those that do not hold it.
  Statement delivery;
  /// By chip in the system, for those that decide.
  std::map<int64_t, tile::BufferId> buffers;
  int64_t op = 0;
};

/// Lowers the nodes of a schedule that have no body, each once.
class Statements {
public:
  struct Options {
    /// If it is set, library calls are for that.
    const cuda::Gpu *gpu = nullptr;
    bool generateCode = true;
    /// Whether library calls come between request::CheckFloats.
    bool checksFloats = false;
  };

  /// `code` is null if there are no vertices.
  Statements(const Graph &graph, const Schedule &schedule, Memory &memory, Assembler &assembler,
             vertex::VertexProgram *code, const Options &options);

  const Statement &of(const Node &node);
  /// The barriers before and after the body of a node::Timed. With no body, the first is empty.
  std::pair<Statement, Statement> timersOf(const Node &node);
  /// `chips` are those of a replica that decide. They include the one that holds the predicate.
  Predicate predicateOf(const View &view, const std::set<int64_t> &chips, const std::string &name);
  int64_t chipOf(const View &view) const;
  Port portOf(const View &view, bool toHost) const;

private:
  int64_t addOp(const Node &node, const std::string &kind);
  /// Adds the moves of a copy to the first tile of a chip, and returns where it is.
  Span copyTo(int64_t chip, const View &view, Memory::Scratch &scratch,
              std::vector<ByteMove> &moves) const;
  Phase hostPhaseOf(const Port &port, bool toHost, Request request, int64_t op) const;
  /// Steps that cost nothing, on the chips of a replica that `isAsked` says.
  Phase pauseFor(Request request, int64_t op, const std::vector<bool> &isAsked) const;
  void addFloatChecks(const node::Dataflow &calls, const std::string &name, Statement &statement);

  Statement lower(const node::Copy &copy, const Node &node);
  Statement lower(const node::Fill &fill, const Node &node);
  Statement lower(const node::StreamCopy &copy, const Node &node);
  Statement lower(const node::RemoteCopy &copy, const Node &node);
  Statement lower(const node::ReplicaCopy &copy, const Node &node);
  Statement lower(const node::AllReduce &reduce, const Node &node);
  Statement lower(const node::Execute &execute, const Node &node);
  Statement lower(const node::Dataflow &calls, const Node &node);
  Statement lower(const node::Print &print, const Node &node);
  Statement lower(const node::SetTraps &set, const Node &node);
  Statement lower(const node::Abort &abort, const Node &node);

  const Graph &graph_;
  Memory &memory_;
  Assembler &assembler_;
  Libraries libraries_;
  vertex::VertexProgram *code_;
  Options options_;
  std::map<const Node *, Statement> statements_;
  /// A compute set may be in several nodes.
  std::map<Index, Statement> computeSets_;
};

} // namespace quadrel::mapped
