#pragma once

#include "compiler/kernel/View.hpp"
#include "lib/tile/Program.hpp"

namespace quadrel::compiler {

/// Brings `view` of the tensor that `from` holds into `to`, with its first element at `origin`, or
/// at the start if that is empty.
struct Exchange {
  tile::BufferId from = 0;
  tile::BufferId to = 0;
  View view;
  Axes origin;
};

/// An output, or a part of one: `view` of the tensor that the buffer holds.
struct HostPort {
  int64_t port = 0;
  tile::BufferId buffer = 0;
  View view;
};

/// A tile::Move, in which the destination gets `view` of the tensor that the source holds.
struct RemoteMove {
  std::int32_t remote = 0;
  tile::BufferId buffer = 0;
  bool outgoing = false;
  View view;
};

/// Receives the planned program step by step, so that planning needs no MLIR header. `op` is the
/// entry of tile::Program::ops that a step is charged to.
class Builder {
public:
  struct Superstep {
    std::vector<tile::Fill> fills;
    std::vector<Exchange> exchanges;
    tile::Layout grid;
    std::vector<tile::Vertex> vertices;
  };

  virtual ~Builder() = default;

  /// Buffers are numbered from 0 in the order of these calls.
  virtual tile::BufferId temporary(const std::string &name, int64_t elementBytes,
                                   const tile::Layout &layout) = 0;
  /// Holds `view` of a value of the preparation function.
  virtual tile::BufferId weight(const std::string &name, int64_t elementBytes,
                                const tile::Layout &layout, ir::ValueId prepared, const View &view,
                                bool pinned) = 0;
  /// Holds a box of a resident or mutable parameter.
  virtual tile::BufferId home(const std::string &name, int64_t elementBytes,
                              const tile::Layout &layout, int64_t parameter) = 0;
  /// Holds `view` of an input, and joins the stream that streamIn() began.
  virtual tile::BufferId input(const std::string &name, int64_t elementBytes,
                               const tile::Layout &layout, int64_t port, const View &view) = 0;
  /// Codelets are numbered likewise.
  virtual void declareCodelet(const std::string &name) = 0;
  virtual void superstep(int64_t op, const Superstep &step) = 0;
  virtual void streamIn(int64_t op) = 0;
  virtual void streamOut(int64_t op, const std::vector<HostPort> &ports) = 0;
  /// Starts the moves to or from Streaming Memory, and waits for them. A later pass parts the two.
  virtual void stream(int64_t op, const std::vector<RemoteMove> &moves) = 0;
  /// These two are as in tile::OffChip.
  virtual void lookup(int64_t op, std::int32_t table, int64_t axis,
                      const std::vector<RemoteMove> &moves) = 0;
  virtual void update(int64_t op, std::int32_t table, int64_t axis,
                      const std::vector<RemoteMove> &moves) = 0;
  virtual void meet(int64_t op, int64_t number, const std::string &collective,
                    const std::vector<RemoteMove> &moves) = 0;

  /// The steps up to the matching endControl() are those of a tile::Branch or a tile::Loop.
  virtual void beginBranch(int64_t op, int64_t number, tile::BufferId predicate) = 0;
  virtual void beginElse() = 0;
  virtual void beginLoop(int64_t op, int64_t number, tile::BufferId predicate,
                         int64_t assumedTrips) = 0;
  virtual void endControl() = 0;

  /// The supersteps and the transfers so far.
  virtual int64_t steps() const = 0;
};

} // namespace quadrel::compiler
