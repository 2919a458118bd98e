#include "compiler/tile/pipeline/Record.hpp"

namespace quadrel::compiler::tiled {

Recorder::Recorder(mlir::ModuleOp module)
    : module_(module),
      builder_(mlir::ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody())) {}

BufferType Recorder::typeOf(int64_t elementBytes, const tile::Layout &layout) {
  return BufferType::get(builder_.getContext(), elementBytes,
                         LayoutAttr::get(builder_.getContext(), layout));
}

tile::BufferId Recorder::number(mlir::Value buffer) {
  buffers_.push_back(buffer);
  return static_cast<tile::BufferId>(buffers_.size() - 1);
}

void Recorder::fill(mlir::Region &region, llvm::function_ref<void()> body) {
  ++steps_;
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  builder_.createBlock(&region);
  body();
}

tile::BufferId Recorder::temporary(const std::string &name, int64_t elementBytes,
                                   const tile::Layout &layout) {
  return number(AllocOp::create(builder_, typeOf(elementBytes, layout), name, mlir::IntegerAttr()));
}

// Weights stand first, because one that a branch places may be read after it.
tile::BufferId Recorder::weight(const std::string &name, int64_t elementBytes,
                                const tile::Layout &layout, ir::ValueId prepared, const View &view,
                                bool pinned) {
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  if (lastWeight_ != nullptr)
    builder_.setInsertionPointAfter(lastWeight_);
  else
    builder_.setInsertionPointToStart(module_.getBody());
  lastWeight_ = WeightOp::create(builder_, typeOf(elementBytes, layout), name, prepared.node,
                                 prepared.result, attributeOf(view), pinned);
  return number(lastWeight_->getResult(0));
}

tile::BufferId Recorder::home(const std::string &name, int64_t elementBytes,
                              const tile::Layout &layout, int64_t parameter) {
  return number(HomeOp::create(builder_, typeOf(elementBytes, layout), name, parameter));
}

tile::BufferId Recorder::input(const std::string &name, int64_t elementBytes,
                               const tile::Layout &layout, int64_t port, const View &view) {
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  builder_.setInsertionPoint(inputs_);
  const tile::BufferId buffer = temporary(name, elementBytes, layout);
  builder_.setInsertionPointToEnd(&inputs_.getBody().front());
  PortOp::create(builder_, buffers_[buffer], port, attributeOf(view));
  return buffer;
}

void Recorder::superstep(int64_t op, const Superstep &step) {
  fill(SuperstepOp::create(builder_, LayoutAttr::get(builder_.getContext(), step.grid), op)
           .getBody(),
       [&] {
         for (const tile::Fill &each : step.fills)
           FillOp::create(builder_, buffers_[each.buffer], each.bits);
         for (const Exchange &each : step.exchanges)
           ExchangeOp::create(
               builder_, buffers_[each.from], buffers_[each.to], attributeOf(each.view),
               each.origin.empty() ? nullptr : builder_.getDenseI64ArrayAttr(each.origin));
         for (const tile::Vertex &vertex : step.vertices) {
           const auto buffers =
               llvm::map_to_vector(vertex.buffers, [&](tile::BufferId id) { return buffers_[id]; });
           const tile::Work &work = vertex.work;
           ComputeOp::create(
               builder_, buffers, codelets_[vertex.codelet], vertex.codelet, vertex.ownAxes,
               vertex.constants,
               Axes{work.vectorCycles, work.passes, work.weightBytes, work.rows, work.rowCycles});
         }
       });
}

void Recorder::streamIn(int64_t op) {
  inputs_ = StreamOp::create(builder_, false, op);
  inputs_.getBody().emplaceBlock();
}

void Recorder::streamOut(int64_t op, const std::vector<HostPort> &ports) {
  fill(StreamOp::create(builder_, true, op).getBody(), [&] {
    for (const HostPort &port : ports)
      PortOp::create(builder_, buffers_[port.buffer], port.port, attributeOf(port.view));
  });
}

void Recorder::fill(mlir::Region &region, const std::vector<RemoteMove> &moves) {
  fill(region, [&] {
    for (const RemoteMove &move : moves)
      MoveOp::create(builder_, buffers_[move.buffer], move.remote, move.outgoing,
                     attributeOf(move.view));
  });
}

void Recorder::stream(int64_t op, const std::vector<RemoteMove> &moves) {
  fill(StartOp::create(builder_, starts_, op).getBody(), moves);
  fill(WaitOp::create(builder_, starts_++, op).getBody(), moves);
}

void Recorder::lookup(int64_t op, std::int32_t table, int64_t axis,
                      const std::vector<RemoteMove> &moves) {
  fill(LookupOp::create(builder_, table, axis, op).getBody(), moves);
}

void Recorder::update(int64_t op, std::int32_t table, int64_t axis,
                      const std::vector<RemoteMove> &moves) {
  fill(UpdateOp::create(builder_, table, axis, op).getBody(), moves);
}

void Recorder::meet(int64_t op, int64_t number, const std::string &collective,
                    const std::vector<RemoteMove> &moves) {
  fill(MeetOp::create(builder_, number, collective, op).getBody(), moves);
}

void Recorder::beginBranch(int64_t op, int64_t number, tile::BufferId predicate) {
  builder_.createBlock(&IfOp::create(builder_, buffers_[predicate], number, op).getBody());
}

void Recorder::beginElse() {
  builder_.createBlock(&mlir::cast<IfOp>(builder_.getBlock()->getParentOp()).getElseBody());
}

void Recorder::beginLoop(int64_t op, int64_t number, tile::BufferId predicate,
                         int64_t assumedTrips) {
  builder_.createBlock(
      &WhileOp::create(builder_, buffers_[predicate], assumedTrips, number, op).getBody());
}

void Recorder::endControl() {
  builder_.setInsertionPointToEnd(builder_.getBlock()->getParentOp()->getBlock());
}

} // namespace quadrel::compiler::tiled
