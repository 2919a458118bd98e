#include "compiler/tile/pipeline/Allocate.hpp"

#include "compiler/kernel/Packing.hpp"
#include "compiler/tile/dialect/Dialect.hpp"
#include "lib/tile/Program.hpp"

#include <llvm/ADT/MapVector.h>
#include <mlir/IR/Builders.h>

namespace quadrel::compiler::tiled {
namespace {

/// Reports a module's steps and temporaries to the liveness analysis.
class Temporaries {
public:
  explicit Temporaries(mlir::Block &block) { visit(block); }

  /// In the order of their first uses, each with its number in the analysis.
  const llvm::MapVector<mlir::Operation *, size_t> &all() const { return numbers_; }
  LiveInterval intervalOf(size_t temporary) const { return liveness_.intervalOf(temporary); }
  mlir::Operation *stepAt(int64_t number) const { return steps_[number - 1]; }

private:
  void visit(mlir::Block &block) {
    for (mlir::Operation &step : block) {
      if (step.getNumRegions() == 0)
        continue;
      begin(step);
      if (mlir::isa<IfOp, WhileOp>(step)) {
        visitControl(step);
        continue;
      }
      for (mlir::Operation &part : step.getRegion(0).front())
        for (const mlir::Value buffer : part.getOperands())
          use(buffer);
    }
  }

  /// It counts as a step again after its blocks, so that what lasts to its end is released after
  /// it.
  void visitControl(mlir::Operation &step) {
    const bool loops = mlir::isa<WhileOp>(step);
    use(step.getOperand(0));
    if (loops)
      liveness_.beginLoop();
    for (mlir::Region &region : step.getRegions())
      visit(region.front());
    begin(step);
    use(step.getOperand(0));
    if (loops)
      liveness_.endLoop();
  }

  void begin(mlir::Operation &step) {
    liveness_.nextStep();
    steps_.push_back(&step);
  }

  void use(mlir::Value buffer) {
    if (const auto temporary = buffer.getDefiningOp<AllocOp>())
      liveness_.use(numbers_.try_emplace(temporary, numbers_.size()).first->second);
  }

  LivenessAnalysis liveness_;
  std::vector<mlir::Operation *> steps_;
  llvm::MapVector<mlir::Operation *, size_t> numbers_;
};

struct AllocatePass : mlir::PassWrapper<AllocatePass, mlir::OperationPass<mlir::ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AllocatePass)

  llvm::StringRef getArgument() const override { return "tile-allocate"; }

  void runOnOperation() override {
    const Temporaries temporaries(*getOperation().getBody());
    std::vector<Allocation> allocations;
    llvm::MapVector<mlir::Operation *, llvm::SmallVector<mlir::Value>> released;
    for (const auto &[op, number] : temporaries.all()) {
      const auto buffer = mlir::cast<AllocOp>(op).getBuffer();
      const int64_t bytes = layoutOf(buffer).blockElements() * buffer.getType().getElementBytes();
      const LiveInterval live = temporaries.intervalOf(number);
      allocations.push_back({live, roundUp(bytes, tile::bufferAlignment)});
      released[temporaries.stepAt(live.last)].push_back(buffer);
    }

    const Axes offsets = packAllocations(allocations);
    for (const auto &[op, number] : temporaries.all())
      mlir::cast<AllocOp>(op).setOffset(offsets[number]);

    mlir::OpBuilder builder(&getContext());
    for (const auto &[step, buffers] : released) {
      builder.setInsertionPointAfter(step);
      ReleaseOp::create(builder, step->getLoc(), buffers);
    }
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createAllocatePass() { return std::make_unique<AllocatePass>(); }

} // namespace quadrel::compiler::tiled
