#pragma once

#include "compiler/tile/system/Uses.hpp"

namespace quadrel::compiler {

/// The boxes of tensors that one chip has, in its tiles and in Streaming Memory. It adds the steps
/// that move them there and back, and to and from the host.
class ChipMemory {
public:
  /// A box that another chip must send to `buffer`.
  struct Request {
    TensorBox part;
    tile::BufferId buffer = 0;
  };
  /// The entries of the chip's ops that pay for host transfers.
  using HostOp = std::function<int64_t(bool toHost)>;

  /// `weightBytes` is about what the chip will read of weights.
  ChipMemory(const TaskTensors &tensors, const ir::Function &preparation, const Budget &budget,
             int64_t weightBytes, Planner &planner, Placements &placements, Builder &builder,
             HostOp hostOp);

  /// Before the first job; for a variable, before the first of each pass.
  void addHome(TensorId parameter, const Home &home);

  /// Makes room for a job, and brings in what it needs, but for what it returns.
  std::vector<Request> gather(const Job &job, const Uses &uses, int64_t round, int64_t op);
  /// Tells the placements where the job's operands are.
  void bind(const Job &job);
  /// Takes the job's results from the placements.
  void adopt(const Job &job);
  void forget(TensorId tensor);
  /// For when its homes are written.
  void forgetCopies(TensorId tensor) { pieces_.erase(tensor); }

  // A block's steps are lowered once for all its trips, and may not run at all. So what the chip
  // has on entering stays on its tiles, and what it gets within is forgotten on leaving.

  /// Spills until the block will have room. Returns how many bytes more may stay through it.
  int64_t makeRoomForBlock(int64_t chip, const Uses &uses, int64_t round, int64_t op);
  void enterBlock();
  void leaveBlock();
  tile::BufferId predicateIn(TensorId variable) const {
    return staying_.at(variable).front().buffers.front();
  }

  /// Sends the outputs that are due, and forgets all but weights and the homes of parameters.
  void finishPass();

  /// Whether a part of a weight that came now would stay on the tiles.
  bool wouldKeep(const TensorBox &part) const;
  bool hasOnChip(const TensorBox &part) const { return gapsIn(part).empty(); }
  /// The moves at each end of a message. Sending first brings back what has spilled.
  std::vector<RemoteMove> send(const TensorBox &part, int64_t peer, int64_t tag, int64_t op);
  RemoteMove receive(const Request &request, int64_t peer, int64_t tag);
  /// The moves of a meeting of replicas, which also defines its results.
  std::vector<RemoteMove> meetReplicas(const Job &job);
  // The jobs of the kinds that reach a table or a home. They are in ChipTables.cpp.
  void lookUp(const Job &job, int64_t op);
  /// Brings the matrices that a product chooses, and returns the plain product by those.
  Space lookUpMatrices(const Job &job, const Surroundings &around, int64_t op);
  void select(const Job &job, KernelLowering &kernels, int64_t op, OpReport &report);
  void overwrite(const Job &job, KernelLowering &kernels, int64_t op);
  void update(const Job &job, KernelLowering &kernels, int64_t op, OpReport &report);

  std::vector<tile::Remote> takeRemotes() { return std::move(remotes_); }

private:
  struct Piece {
    Box box;
    std::vector<tile::BufferId> buffers;
    /// Other chips may ask for it, so it must spill if it leaves the tiles.
    bool isOwn = false;
    /// It is part of an output that has yet to be sent.
    bool isDue = false;
    /// How many blocks have been entered since it came, and not left.
    int64_t blocks = 0;
  };
  struct Stored {
    Box box;
    std::int32_t remote = 0;
  };

  std::vector<Box> gapsIn(const TensorBox &part) const;
  std::vector<tile::BufferId> buffersIn(const TensorBox &part) const;
  int64_t heldBytes() const;
  tile::Layout spreadOver(const TensorBox &part, const Shape &coarse) const;
  tile::Layout landingLayout(const Box &box, const TensorType &type) const;
  tile::BufferId landing(const TensorBox &part);
  std::int32_t addRemote(tile::Remote::Kind kind, const TensorBox &part);
  std::int32_t addWeightRemote(const TensorBox &part);
  View plainView(TensorId tensor) const { return View::contiguous(tensors_[tensor].frame()); }
  /// Adds the moves that fill the buffer from Streaming Memory, and returns what is not there.
  std::vector<Box> load(const TensorBox &part, tile::BufferId buffer,
                        std::vector<RemoteMove> &moves) const;
  bool keepsResident(const TensorBox &part);
  void bringWeight(const TensorBox &part, bool byPlan, std::vector<RemoteMove> &moves);
  void makeRoom(const Job &job, const Uses &uses, int64_t round, int64_t limit, int64_t op);
  void spill(TensorId tensor, const Piece &piece, int64_t op);
  void sendOutputs();

  /// The home that holds a window of a task which writes it: one of the two.
  std::optional<tile::BufferId> homeInSram(TensorId parameter, const Box &window) const;
  std::int32_t streamedHome(TensorId parameter, const Box &window) const;
  /// The remote that holds a part of a table in which rows are looked up.
  std::int32_t tableOf(const TensorBox &part);
  /// Adds a remote for what a window reads of an operand, and the moves that fill it.
  void sendOut(const Access &access, const Box &window, std::vector<RemoteMove> &moves);
  /// Brings the elements of a table that a window's indices choose into a buffer.
  void fetchRows(std::int32_t table, const Access &indices, const Box &window, int64_t axis,
                 const TensorInfo &rows, tile::BufferId buffer, int64_t op);

  const TaskTensors &tensors_;
  const ir::Function &preparation_;
  Budget budget_;
  Planner &planner_;
  int64_t tiles_;
  Placements &placements_;
  Builder &builder_;
  HostOp hostOp_;
  /// The pieces of one tensor do not overlap, and nor do its stored boxes.
  std::map<TensorId, std::vector<Piece>> pieces_;
  /// Those of resident weights, and homes in SRAM.
  std::map<TensorId, std::vector<Piece>> staying_;
  std::map<TensorId, std::vector<Stored>> stored_;
  /// The parts of weights in which rows are looked up.
  std::map<std::pair<TensorId, Box>, std::int32_t> tables_;
  /// The buffers that each task has copied, by home: a BufferId, or the complement of a remote.
  std::set<std::tuple<const Task *, std::int32_t, tile::BufferId>> copied_;
  /// Resident weights that the job in hand will place by its plan.
  std::vector<TensorBox> unplaced_;
  std::vector<tile::Remote> remotes_;
  int64_t weightBytes_;
  int64_t residentBytes_ = 0;
  int64_t streamedBytes_ = 0;
};

} // namespace quadrel::compiler
