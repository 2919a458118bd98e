#include "compiler/tile/pipeline/Export.hpp"

#include "compiler/tile/dialect/Dialect.hpp"

#include <llvm/ADT/TypeSwitch.h>

namespace quadrel::compiler::tiled {
namespace {

/// The layout as a tensor of the view's shape sees it, when that starts at `origin`.
tile::Layout shifted(tile::Layout layout, const View &view, llvm::ArrayRef<int64_t> origin) {
  for (size_t axis = 0; axis < origin.size(); ++axis) {
    tile::Split &split = layout.axes[axis];
    split.size = view.extent(axis);
    split.origin -= origin[axis];
    split.limit = std::min(split.limit - origin[axis], split.size);
  }
  return layout;
}

class Exporter {
public:
  Exporter(TransferCache &transfers, tile::Program &program)
      : transfers_(transfers), program_(program) {}

  std::vector<tile::Step> stepsOf(mlir::Region &region) {
    std::vector<tile::Step> steps;
    for (mlir::Operation &op : region.front())
      llvm::TypeSwitch<mlir::Operation *>(&op)
          .Case<AllocOp, WeightOp, HomeOp>([&](auto buffer) { declare(buffer); })
          .Case<SuperstepOp, StreamOp, IfOp, WhileOp, StartOp, WaitOp, LookupOp, UpdateOp, MeetOp,
                PostOp, FinishOp>([&](auto step) {
            steps.push_back({actionOf(step), static_cast<int64_t>(step.getCharge())});
          })
          .Case([&](ReleaseOp release) { steps.back().released = idsOf(release.getBuffers()); });
    return steps;
  }

  void addStreamedHomes() {
    for (std::int32_t id = 0; id < std::ssize(program_.remotes); ++id)
      if (const tile::Remote &remote = program_.remotes[id];
          remote.kind == tile::Remote::Kind::Home)
        addHome({remote.parameter, true, id}, remote.layout, sizeOf(remote.type));
  }

private:
  tile::Buffer &add(llvm::StringRef name, mlir::TypedValue<BufferType> buffer) {
    ids_[buffer] = static_cast<tile::BufferId>(program_.buffers.size());
    return program_.buffers.emplace_back(name.str(), buffer.getType().getElementBytes(),
                                         layoutOf(buffer));
  }

  void declare(AllocOp op) {
    if (const auto offset = op.getOffset())
      add(op.getName(), op.getBuffer()).offset = *offset;
  }

  void declare(WeightOp op) {
    const ir::ValueId prepared{static_cast<int32_t>(op.getNode()),
                               static_cast<int32_t>(op.getResult())};
    tile::Buffer &buffer = add(op.getName(), op.getBuffer());
    const auto host = tile::Layout::whole(program_.preparation->type(prepared).shape);
    buffer.residence = {
        prepared, transfers_.get(buffer.layout, op.getView().getValue(), host, buffer.elementBytes),
        op.getPinned()};
  }

  void declare(HomeOp op) {
    tile::Buffer &buffer = add(op.getName(), op.getBuffer());
    buffer.residence = tile::Residence{.pinned = true};
    addHome({static_cast<int64_t>(op.getParameter()), false, ids_.at(op.getBuffer())},
            buffer.layout, buffer.elementBytes);
  }

  void addHome(tile::Home home, const tile::Layout &layout, int64_t elementBytes) {
    const auto host = tile::Layout::whole(layout.shape());
    const View view = View::contiguous(layout.shape());
    home.load = transfers_.get(layout, view, host, elementBytes);
    home.store = transfers_.get(host, view, layout, elementBytes);
    program_.homes.push_back(std::move(home));
  }

  std::vector<tile::BufferId> idsOf(mlir::ValueRange buffers) const {
    std::vector<tile::BufferId> ids;
    for (const mlir::Value buffer : buffers)
      ids.push_back(ids_.at(buffer));
    return ids;
  }

  tile::Superstep actionOf(SuperstepOp op) {
    tile::Superstep step{.grid = op.getGrid().getValue()};
    for (FillOp fill : op.getBody().getOps<FillOp>())
      step.fills.push_back({ids_.at(fill.getBuffer()), fill.getBits()});
    for (ExchangeOp exchange : op.getBody().getOps<ExchangeOp>()) {
      const View &view = exchange.getView().getValue();
      const auto to = shifted(layoutOf(exchange.getTo()), view,
                              exchange.getOrigin().value_or(llvm::ArrayRef<int64_t>()));
      step.copies.push_back({ids_.at(exchange.getFrom()), ids_.at(exchange.getTo()),
                             transfers_.get(to, view, layoutOf(exchange.getFrom()),
                                            exchange.getTo().getType().getElementBytes())});
    }
    for (ComputeOp compute : op.getBody().getOps<ComputeOp>()) {
      const auto work = compute.getWork();
      step.vertices.push_back({static_cast<int32_t>(compute.getCodelet()),
                               idsOf(compute.getBuffers()),
                               compute.getOwnAxes().vec(),
                               compute.getConstants().vec(),
                               {work[0], work[1], work[2], work[3], work[4]}});
    }
    return step;
  }

  tile::HostStream actionOf(StreamOp op) {
    tile::HostStream stream{op.getToHost()};
    for (PortOp port : op.getBody().getOps<PortOp>()) {
      const View &view = port.getView().getValue();
      const auto host =
          tile::Layout::whole(stream.toHost ? view.shape() : program_.inputs[port.getPort()].shape);
      const tile::Layout &chip = layoutOf(port.getBuffer());
      const auto &transfer =
          transfers_.get(stream.toHost ? host : chip, view, stream.toHost ? chip : host,
                         port.getBuffer().getType().getElementBytes());
      stream.copies.push_back(
          {static_cast<int64_t>(port.getPort()), ids_.at(port.getBuffer()), transfer});
    }
    return stream;
  }

  template <typename Op> tile::OffChip offChip(tile::OffChip::Kind kind, Op op) {
    tile::OffChip step{kind, static_cast<int64_t>(op.getNumber())};
    for (MoveOp move : op.getBody().template getOps<MoveOp>()) {
      const tile::Layout &remote = program_.remotes[move.getRemote()].layout;
      const tile::Layout &chip = layoutOf(move.getBuffer());
      const bool out = move.getOutgoing();
      step.moves.push_back(
          {static_cast<int32_t>(move.getRemote()), ids_.at(move.getBuffer()), out,
           transfers_.get(out ? remote : chip, move.getView().getValue(), out ? chip : remote,
                          move.getBuffer().getType().getElementBytes())});
    }
    return step;
  }

  template <typename Op> tile::OffChip indexed(tile::OffChip::Kind kind, Op op) {
    tile::OffChip step = offChip(kind, op);
    step.axis = static_cast<int64_t>(op.getAxis());
    return step;
  }

  tile::OffChip actionOf(StartOp op) { return offChip(tile::OffChip::Kind::Start, op); }
  tile::OffChip actionOf(WaitOp op) { return offChip(tile::OffChip::Kind::Wait, op); }
  tile::OffChip actionOf(PostOp op) { return offChip(tile::OffChip::Kind::Post, op); }
  tile::OffChip actionOf(FinishOp op) { return offChip(tile::OffChip::Kind::Finish, op); }
  tile::OffChip actionOf(LookupOp op) { return indexed(tile::OffChip::Kind::Lookup, op); }
  tile::OffChip actionOf(UpdateOp op) { return indexed(tile::OffChip::Kind::Update, op); }
  tile::OffChip actionOf(MeetOp op) {
    tile::OffChip step = offChip(tile::OffChip::Kind::Meet, op);
    step.collective = op.getCollective().str();
    return step;
  }

  tile::Branch actionOf(IfOp op) {
    return {ids_.at(op.getPredicate()), stepsOf(op.getBody()), stepsOf(op.getElseBody()),
            static_cast<int64_t>(op.getNumber())};
  }

  tile::Loop actionOf(WhileOp op) {
    return {ids_.at(op.getPredicate()), static_cast<int64_t>(op.getAssumedTrips()),
            stepsOf(op.getBody()), static_cast<int64_t>(op.getNumber())};
  }

  TransferCache &transfers_;
  tile::Program &program_;
  llvm::DenseMap<mlir::Value, tile::BufferId> ids_;
};

} // namespace

void exportSteps(mlir::ModuleOp module, TransferCache &transfers, tile::Program &program) {
  Exporter exporter(transfers, program);
  program.steps = exporter.stepsOf(module.getBodyRegion());
  exporter.addStreamedHomes();
}

} // namespace quadrel::compiler::tiled
