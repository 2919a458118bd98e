// What a chip does to its homes, and to tables in Streaming Memory.
#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/system/ChipMemory.hpp"

namespace quadrel::compiler {
namespace {

/// The axis of the values along which the indices choose.
int64_t indexedDimOf(const Space &space) {
  return std::ranges::find(space.resultAxes, indexAxisOf(space)) - space.resultAxes.begin();
}

} // namespace

void ChipMemory::addHome(TensorId parameter, const Home &home) {
  const TaskTensor &tensor = tensors_[parameter];
  (home.isStreamed ? streamedBytes_ : residentBytes_) += tensor.bytesOf(home.box);
  if (home.isStreamed) {
    const auto kind = tensor.isVariable ? tile::Remote::Kind::Spill : tile::Remote::Kind::Home;
    stored_[parameter].push_back({home.box, addRemote(kind, {parameter, home.box})});
    remotes_.back().parameter = tensor.port;
    return;
  }
  const DType type = tensor.info.type.dtype;
  // Every block of a small tensor lies on one of the first tiles, and a step of training has
  // hundreds.
  const int64_t leastBytes = budget_.isTraining ? leastHomeBytes / 4 : leastHomeBytes;
  const tile::Layout layout = home.box.locate(
      homeLayout({type, home.box.shape()}, planner_.target(), leastBytes), tensor.frame());
  staying_[parameter].push_back(
      {home.box,
       {tensor.isVariable ? placements_.scratch(tensor.info.name, type, layout)
                          : placements_.home(tensor.info.name, type, layout, tensor.port)}});
}

std::optional<tile::BufferId> ChipMemory::homeInSram(TensorId parameter, const Box &window) const {
  if (const auto pieces = staying_.find(parameter); pieces != staying_.end())
    for (const Piece &piece : pieces->second)
      if (piece.box.overlaps(window))
        return piece.buffers.front();
  return std::nullopt;
}

std::int32_t ChipMemory::streamedHome(TensorId parameter, const Box &window) const {
  const auto holds = [&](const Stored &stored) { return stored.box.overlaps(window); };
  return std::ranges::find_if(stored_.at(parameter), holds)->remote;
}

void ChipMemory::sendOut(const Access &access, const Box &window, std::vector<RemoteMove> &moves) {
  const auto &[tensor, view] = access.operand;
  const Box box = access.readBox(window);
  const auto remote = static_cast<std::int32_t>(remotes_.size());
  remotes_.push_back({tile::Remote::Kind::Indexed, placements_.info(tensor).name, access.type,
                      box.locate(tile::Layout::whole(box.shape()), view.shape())});
  for (const tile::BufferId buffer : placements_.buffersOf(tensor))
    moves.push_back({remote, buffer, true, view});
}

void ChipMemory::fetchRows(std::int32_t table, const Access &indices, const Box &window,
                           int64_t axis, const TensorInfo &rows, tile::BufferId buffer,
                           int64_t op) {
  std::vector<RemoteMove> moves;
  sendOut(indices, window, moves);
  const Box box = Box::of(placements_.layoutOf(buffer));
  moves.push_back({static_cast<std::int32_t>(remotes_.size()), buffer, false,
                   View::contiguous(rows.type.shape)});
  remotes_.push_back({tile::Remote::Kind::Indexed, rows.name, rows.type.dtype,
                      box.locate(tile::Layout::whole(box.shape()), rows.type.shape)});
  builder_.lookup(op, table, axis, moves);
}

std::int32_t ChipMemory::tableOf(const TensorBox &part) {
  if (tensors_[part.tensor].hasHomes())
    return streamedHome(part.tensor, part.box);
  const auto [entry, isNew] = tables_.try_emplace({part.tensor, part.box});
  if (isNew)
    entry->second = addWeightRemote(part);
  return entry->second;
}

Space ChipMemory::lookUpMatrices(const Job &job, const Surroundings &around, int64_t op) {
  const TensorBox table = matricesOf(*job.task, job.window, tensors_);
  Space space = job.task->space;
  const int64_t count = space.axes[0].extent;
  TensorInfo info = tensors_[table.tensor].info;
  info.type.shape[0] = count;
  const TensorId chosen = placements_.addTensor(info.type, info.name + " (chosen)");
  Box box = table.box;
  box.low[0] = job.window.low[0];
  box.high[0] = job.window.high[0];

  Access indices = space.inputs[2];
  indices.operand.view.axes.resize(box.low.size());
  indices.dims.resize(box.low.size());
  fetchRows(tableOf(table), indices, job.window, 0, info,
            placements_.define(chosen, landingLayout(box, info.type)), op);

  space.inputs.pop_back();
  Access &matrices = space.inputs[1];
  matrices.operand = {chosen, matrices.operand.view.sliced(0, 0, count, 1).value()};
  matrices.dims[0] = {0};
  describeContract(space, around);
  return space;
}

void ChipMemory::lookUp(const Job &job, int64_t op) {
  const TensorId table = job.task->subject;
  const TensorBox &rows = job.results.front();
  const tile::BufferId buffer = landing(rows);
  fetchRows(tableOf({table, Box::whole(tensors_[table].frame())}), job.task->space.inputs.front(),
            job.window, 1, tensors_[rows.tensor].info, buffer, op);
  placements_.bind(rows.tensor, {buffer});
}

void ChipMemory::select(const Job &job, KernelLowering &kernels, int64_t op, OpReport &report) {
  const TensorId table = job.task->subject;
  const Space &space = job.task->space;
  const TensorBox &rows = job.results.front();
  if (const auto home = homeInSram(table, job.window)) {
    kernels.gatherFrom(*home, windowOf(space, job.window), rows.tensor, op, report);
    return;
  }
  const tile::BufferId buffer = landing(rows);
  fetchRows(streamedHome(table, job.window), space.inputs.front(), job.window, indexedDimOf(space),
            tensors_[rows.tensor].info, buffer, op);
  placements_.bind(rows.tensor, {buffer});
  report.plan = "rows from Streaming Memory";
}

// A buffer of the new value may reach beyond the job's window, and is copied whole. So later jobs
// leave it out.
void ChipMemory::overwrite(const Job &job, KernelLowering &kernels, int64_t op) {
  const TensorId parameter = job.task->subject;
  const Operand &value = job.task->space.inputs.front().operand;
  const std::optional<tile::BufferId> home = homeInSram(parameter, job.window);
  const std::int32_t remote = home ? 0 : streamedHome(parameter, job.window);
  pieces_.erase(parameter);
  std::vector<tile::BufferId> buffers = placements_.buffersOf(value.tensor);
  std::erase_if(buffers, [&](tile::BufferId buffer) {
    return !copied_.emplace(job.task, home.value_or(~remote), buffer).second;
  });
  if (buffers.empty())
    return;
  if (home) {
    Builder::Superstep step;
    placements_.bind(value.tensor, buffers);
    kernels.copy(value, *home, step);
    builder_.superstep(op, step);
    return;
  }
  std::vector<RemoteMove> moves;
  moves.reserve(buffers.size());
  for (const tile::BufferId buffer : buffers)
    moves.push_back({remote, buffer, true, value.view});
  builder_.stream(op, moves);
}

// Streaming Memory does no arithmetic. So a scatter that combines brings the old elements in,
// merges its values with them, and writes the results back.
void ChipMemory::update(const Job &job, KernelLowering &kernels, int64_t op, OpReport &report) {
  const TensorId parameter = job.task->subject;
  const Space &space = job.task->space;
  if (const auto home = homeInSram(parameter, job.window)) {
    kernels.scatterInto(*home, space, op, report);
    return;
  }
  pieces_.erase(parameter);
  const std::int32_t table = streamedHome(parameter, job.window);
  const int64_t axis = indexedDimOf(space);
  const TensorType type{space.inputs[1].type, space.resultShape()};
  Operand values = space.inputs[1].operand;
  values.view = values.view.broadcast(type.shape);

  if (space.combine != ir::Combine::Replace) {
    const std::string &name = tensors_[parameter].info.name;
    const TensorId old = placements_.addTensor(type, name + " (old)");
    const Box box = space.resultBox(job.window);
    const tile::Layout layout =
        box.locate(placements_.spreadLayout(box.shape(), box.shape(), type.dtype), type.shape);
    fetchRows(table, space.inputs.front(), job.window, axis, placements_.info(old),
              placements_.define(old, layout), op);
    values = {placements_.addTensor(type, name + " (merged)"), View::contiguous(type.shape)};
    kernels.lower(windowOf(describeMerging(space, old, planner_.target()), job.window),
                  {values.tensor}, op, report);
  }
  std::vector<RemoteMove> moves;
  sendOut(space.inputs[0], job.window, moves);
  sendOut(accessOf(values, type.dtype, space.resultAxes), job.window, moves);
  builder_.update(op, table, axis, moves);
  report.plan = "in place in Streaming Memory";
}

} // namespace quadrel::compiler
