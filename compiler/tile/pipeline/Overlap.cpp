// Meetings stay where they are, and so keep the order that the chips agree on.
#include "compiler/tile/pipeline/Overlap.hpp"

#include "compiler/tile/pipeline/InFlight.hpp"

namespace quadrel::compiler::tiled {
namespace {

/// Posts and finishes the transfers of one block. None passes a branch or a loop.
class Transfers {
public:
  Transfers(mlir::Block &block, int64_t room)
      : block_(block), builder_(block.getParentOp()), steps_(stepsOf(block)),
        room_(steps_.size(), room) {}

  void run() {
    for (int64_t time = 0; time < std::ssize(steps_); ++time)
      if (mlir::isa<MeetOp, StreamOp>(steps_[time]))
        overlap(time);
    llvm::DenseMap<mlir::Operation *, int64_t> places;
    for (mlir::Operation *step : stepsOf(block_))
      places.try_emplace(step, places.size());
    for (const auto &[added, transfer] : added_)
      added->setAttr("number",
                     builder_.getI64IntegerAttr(std::abs(places.at(added) - places.at(transfer))));
  }

private:
  void overlap(int64_t time) {
    mlir::Operation *step = steps_[time];
    auto stream = mlir::dyn_cast<StreamOp>(step);
    Buffers all;
    Buffers incoming;
    for (mlir::Operation &part : step->getRegion(0).front()) {
      all.insert(part.getOperand(0));
      if (!(stream ? stream.getToHost() : mlir::cast<MoveOp>(part).getOutgoing()))
        incoming.insert(part.getOperand(0));
    }
    if (const int64_t first = reach(time, -1, incoming); first < time) {
      builder_.setInsertionPoint(steps_[first]);
      mlir::Operation *post = add<PostOp>(step, incoming);
      for (const mlir::Value buffer : incoming)
        if (mlir::Operation *made = buffer.getDefiningOp();
            made->getBlock() == &block_ && post->isBeforeInBlock(made))
          made->moveBefore(post);
    }
    if (const int64_t last = reach(time, 1, all); last > time) {
      builder_.setInsertionPointAfter(steps_[last]);
      add<FinishOp>(step, all);
    }
  }

  /// The farthest superstep in one direction over which the buffers can be held, and are. It is
  /// `time` if there is none.
  int64_t reach(int64_t time, int64_t direction, const Buffers &buffers) {
    const int64_t bytes = bytesOf(buffers);
    const auto touches = [&](mlir::Operation &part) {
      return llvm::any_of(part.getOperands(), [&](mlir::Value x) { return buffers.contains(x); });
    };
    // One transfer each way is in flight, so none passes a second of its kind.
    int others = 0;
    int64_t farthest = time;
    for (int64_t next = time + direction;
         !buffers.empty() && next >= 0 && next < std::ssize(steps_); next += direction) {
      mlir::Operation *step = steps_[next];
      others += step->getName() == steps_[time]->getName() ? 1 : 0;
      if (isControl(step) || others > 1 || room_[next] < bytes ||
          llvm::any_of(step->getRegion(0).front(), touches))
        break;
      if (mlir::isa<SuperstepOp>(step))
        farthest = next;
    }
    for (int64_t next = farthest; next != time; next -= direction)
      room_[next] -= bytes;
    return farthest;
  }

  template <typename Op> mlir::Operation *add(mlir::Operation *transfer, const Buffers &buffers) {
    Op op = Op::create(builder_, transfer->getLoc(), 0,
                       transfer->getAttrOfType<mlir::IntegerAttr>("charge").getInt());
    builder_.createBlock(&op.getBody());
    HoldOp::create(builder_, transfer->getLoc(), buffers.getArrayRef());
    added_.emplace_back(op, transfer);
    return op;
  }

  mlir::Block &block_;
  mlir::OpBuilder builder_;
  /// As first written, with the room that is left during each.
  std::vector<mlir::Operation *> steps_;
  Axes room_;
  /// Each post and finish, with its transfer.
  std::vector<std::pair<mlir::Operation *, mlir::Operation *>> added_;
};

struct OverlapPass : mlir::PassWrapper<OverlapPass, mlir::OperationPass<mlir::ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OverlapPass)

  explicit OverlapPass(int64_t bytes) : tileBytes(bytes) {}

  llvm::StringRef getArgument() const override { return "tile-overlap"; }

  void runOnOperation() override {
    forEachBlock(*getOperation().getBody(),
                 [&](mlir::Block &block) { Transfers(block, tileBytes).run(); });
  }

  int64_t tileBytes;
};

} // namespace

std::unique_ptr<mlir::Pass> createOverlapPass(int64_t tileBytes) {
  return std::make_unique<OverlapPass>(tileBytes);
}

} // namespace quadrel::compiler::tiled
