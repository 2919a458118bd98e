#include "compiler/tile/pipeline/Prefetch.hpp"

#include "compiler/tile/pipeline/InFlight.hpp"

#include <set>

namespace quadrel::compiler::tiled {
namespace {

/// A start, and the wait that follows it at once.
struct Request {
  StartOp start;
  mlir::Operation *wait = nullptr;
  /// The start's place among the steps, as first written.
  int64_t time = 0;
  bool isStore = false;
  Buffers buffers;
  int64_t bytes = 0;

  Request(StartOp op, int64_t when) : start(op), wait(op->getNextNode()), time(when) {
    for (MoveOp move : op.getBody().getOps<MoveOp>()) {
      isStore = move.getOutgoing();
      buffers.insert(move.getBuffer());
    }
    bytes = bytesOf(buffers);
  }
};

/// Moves the starts and waits of one block. None passes a branch or a loop.
class Requests {
public:
  Requests(mlir::Block &block, int64_t room) : steps_(stepsOf(block)), room_(steps_.size(), room) {
    for (int64_t time = 0; time < std::ssize(steps_); ++time) {
      mlir::Operation *step = steps_[time];
      if (auto start = mlir::dyn_cast<StartOp>(step))
        requests_.emplace_back(start, time);
      else if (mlir::isa<LookupOp, UpdateOp>(step))
        accesses_[step->getAttrOfType<mlir::IntegerAttr>("number").getInt()][time] = time;
      else if (isControl(step))
        controls_.insert(time);
    }
  }

  void run() {
    if (requests_.empty())
      return;
    // Steps that move are no landmarks, so each place gets one that stays.
    mlir::OpBuilder builder(steps_.front()->getContext());
    for (mlir::Operation *step : steps_) {
      builder.setInsertionPoint(step);
      marks_.push_back(ReleaseOp::create(builder, step->getLoc(), mlir::ValueRange()));
    }
    hoistLoads();
    sinkStores();
    for (mlir::Operation *mark : marks_)
      mark->erase();
  }

private:
  bool take(int64_t time, int64_t bytes) {
    if (room_[time] < bytes)
      return false;
    room_[time] -= bytes;
    return true;
  }

  /// Streaming Memory serves requests in turn, so loads keep their order, and none jumps a lookup
  /// or an update.
  void hoistLoads() {
    llvm::DenseMap<uint32_t, int64_t> storedAt;
    int64_t earliest = 0;
    for (Request &request : requests_) {
      auto moves = request.start.getBody().getOps<MoveOp>();
      if (request.isStore) {
        for (MoveOp move : moves) {
          storedAt[move.getRemote()] = request.time + 2;
          accesses_[move.getRemote()][request.time] = request.time;
        }
        continue;
      }
      for (MoveOp move : moves)
        earliest = std::max(earliest, storedAt.lookup(move.getRemote()));
      int64_t time = request.time;
      while (time > earliest && !mlir::isa<LookupOp, UpdateOp>(steps_[time - 1]) &&
             !isControl(steps_[time - 1]) && take(time - 1, request.bytes))
        --time;
      earliest = time;
      for (MoveOp move : moves)
        accesses_[move.getRemote()][request.time] = time;
      for (const mlir::Value buffer : request.buffers)
        buffer.getDefiningOp()->moveBefore(marks_[time]);
      request.start->moveBefore(marks_[time]);
    }
  }

  void sinkStores() {
    for (Request &request : requests_) {
      if (!request.isStore)
        continue;
      // The wait goes just after the mark before step `time`, and so before a load that starts
      // later.
      const auto control = controls_.upper_bound(request.time);
      int64_t latest = control == controls_.end() ? std::ssize(steps_) - 1 : *control;
      for (MoveOp move : request.start.getBody().getOps<MoveOp>()) {
        const auto &accesses = accesses_[move.getRemote()];
        if (const auto next = accesses.upper_bound(request.time); next != accesses.end())
          latest = std::min(latest, next->second - 1);
      }
      int64_t time = request.time + 1;
      while (time < latest && take(time, request.bytes))
        ++time;
      request.wait->moveAfter(marks_[time]);
    }
  }

  std::vector<mlir::Operation *> steps_;
  std::vector<mlir::Operation *> marks_;
  std::vector<Request> requests_;
  Axes room_;
  /// The times of the branches and loops.
  std::set<int64_t> controls_;
  /// For each remote, the steps that read or write it: from the time of each as first written, to
  /// the time at which it now starts.
  std::map<int64_t, std::map<int64_t, int64_t>> accesses_;
};

struct PrefetchPass : mlir::PassWrapper<PrefetchPass, mlir::OperationPass<mlir::ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrefetchPass)

  explicit PrefetchPass(int64_t bytes) : tileBytes(bytes) {}

  llvm::StringRef getArgument() const override { return "tile-prefetch"; }

  void runOnOperation() override {
    forEachBlock(*getOperation().getBody(),
                 [&](mlir::Block &block) { Requests(block, tileBytes).run(); });
  }

  int64_t tileBytes;
};

} // namespace

std::unique_ptr<mlir::Pass> createPrefetchPass(int64_t tileBytes) {
  return std::make_unique<PrefetchPass>(tileBytes);
}

} // namespace quadrel::compiler::tiled
