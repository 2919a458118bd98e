#pragma once

#include "compiler/tile/dialect/Dialect.hpp"
#include "compiler/tile/plan/Builder.hpp"

#include <mlir/IR/Builders.h>

namespace quadrel::compiler::tiled {

/// Writes the planner's steps into a module, as ops of the tile dialect.
class Recorder final : public Builder {
public:
  explicit Recorder(mlir::ModuleOp module);

  tile::BufferId temporary(const std::string &name, int64_t elementBytes,
                           const tile::Layout &layout) override;
  tile::BufferId weight(const std::string &name, int64_t elementBytes, const tile::Layout &layout,
                        ir::ValueId prepared, const View &view, bool pinned) override;
  tile::BufferId home(const std::string &name, int64_t elementBytes, const tile::Layout &layout,
                      int64_t parameter) override;
  tile::BufferId input(const std::string &name, int64_t elementBytes, const tile::Layout &layout,
                       int64_t port, const View &view) override;
  void declareCodelet(const std::string &name) override { codelets_.push_back(name); }
  void superstep(int64_t op, const Superstep &step) override;
  void streamIn(int64_t op) override;
  void streamOut(int64_t op, const std::vector<HostPort> &ports) override;
  void stream(int64_t op, const std::vector<RemoteMove> &moves) override;
  void lookup(int64_t op, std::int32_t table, int64_t axis,
              const std::vector<RemoteMove> &moves) override;
  void update(int64_t op, std::int32_t table, int64_t axis,
              const std::vector<RemoteMove> &moves) override;
  void meet(int64_t op, int64_t number, const std::string &collective,
            const std::vector<RemoteMove> &moves) override;
  void beginBranch(int64_t op, int64_t number, tile::BufferId predicate) override;
  void beginElse() override;
  void beginLoop(int64_t op, int64_t number, tile::BufferId predicate,
                 int64_t assumedTrips) override;
  void endControl() override;
  int64_t steps() const override { return steps_; }

private:
  BufferType typeOf(int64_t elementBytes, const tile::Layout &layout);
  ViewAttr attributeOf(const View &view) { return ViewAttr::get(builder_.getContext(), view); }
  tile::BufferId number(mlir::Value buffer);
  void fill(mlir::Region &region, llvm::function_ref<void()> body);
  void fill(mlir::Region &region, const std::vector<RemoteMove> &moves);

  mlir::ModuleOp module_;
  mlir::ImplicitLocOpBuilder builder_;
  mlir::Operation *lastWeight_ = nullptr;
  StreamOp inputs_;
  int64_t starts_ = 0;
  int64_t steps_ = 0;

  std::vector<mlir::Value> buffers_;
  std::vector<std::string> codelets_;
};

} // namespace quadrel::compiler::tiled
