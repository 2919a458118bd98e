// Builds the tile::System of a graph. A graph numbers its tiles through a replica, and each chip of
// the system has a program of its own. So an exchange falls into two phases:
//
//   the moves that cross between chips    a meeting, with one message for each pair of chips
//   the moves within each chip            a superstep on each chip that has any
//
// A chip gets no step for work in which it has no part, and so it goes on at its own pace.
#pragma once

#include "poplar/compiler/Moves.hpp"
#include "poplar/mapped/Executable.hpp"

namespace quadrel::mapped {

/// Steps that have one number, and one request or none.
struct Phase {
  /// Each with its chip in the system.
  std::vector<std::pair<int64_t, tile::Step>> steps;
  std::shared_ptr<const Request> request;
};

/// What a node with no body is lowered to. It is made once, however often a function is called.
using Statement = std::vector<Phase>;

/// By chip in the system.
using ChipSteps = std::vector<std::vector<tile::Step>>;

class Assembler {
public:
  Assembler(const Graph &graph, int64_t chipTiles);

  int64_t chipTiles() const { return chipTiles_; }
  int64_t chipsPerReplica() const { return chipsPerReplica_; }
  int64_t chips() const { return std::ssize(system_.chips); }
  tile::Program &programOf(int64_t chip) { return system_.chips[chip]; }
  /// It works out the weights of all the library calls.
  ir::Function &preparation() { return *preparation_; }

  int64_t addOp(OpReport op);
  OpReport &op(int64_t index) { return system_.ops[index]; }
  void assume(const std::string &assumption);
  /// The next in the one order of requests, branches and loops.
  int64_t addNumber(std::shared_ptr<const Request> request = nullptr);

  /// Gives a step to one chip of every replica.
  void replicate(int64_t chip, const tile::Step &step, Phase &phase) const;
  /// For moves to or from a buffer of this type.
  Port portOf(const std::vector<ByteMove> &moves, TensorType type) const;
  /// Every replica does the moves. Then the vertices run, if there are any for each chip.
  void addExchange(std::vector<ByteMove> moves, int64_t op, Statement &statement,
                   std::vector<tile::ComputeSet> vertices = {});
  // In these two, tiles are numbered through all the replicas.
  /// For moves that stay on their chips.
  void addLocalMoves(const std::vector<ByteMove> &moves, int64_t op, Statement &statement) const;
  /// For moves that leave their chips. All the replicas meet, whether or not they have any.
  void addCollective(const std::vector<ByteMove> &moves, int64_t op, Statement &statement);
  /// The chips of each replica wait for one another, and then the host does as requested.
  Phase barrier(Request request, int64_t op) const;

  /// Gives a chip the buffers, the codelets and the remotes of a program for some of its tiles, and
  /// returns that program's steps as the chip is to take them.
  std::vector<tile::Step> adopt(tile::Program part, int64_t chip, int64_t firstTile,
                                int64_t firstOp);

  /// Sets the result's system and requests. `entries` has the steps of each program, and `mappings`
  /// is by the chips of a replica.
  void finish(std::vector<ChipSteps> entries, std::vector<tile::Mapping> mappings,
              DeviceProgram &result);

private:
  /// By the chips that they go from and to. Their tiles are numbered on those.
  using Routes = std::map<std::pair<int64_t, int64_t>, std::vector<ByteMove>>;

  Routes routesOf(std::vector<ByteMove> moves) const;
  /// Each of the routes is taken once for each of `copies` replicas.
  Phase meetingOf(Routes routes, int64_t copies, int64_t op, bool isCollective);

  const Graph &graph_;
  int64_t chipTiles_;
  int64_t chipsPerReplica_;
  std::shared_ptr<ir::Function> preparation_ = std::make_shared<ir::Function>();
  tile::System system_;
  std::vector<std::shared_ptr<const Request>> requests_;
};

} // namespace quadrel::mapped
