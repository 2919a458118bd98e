#include "compiler/tile/system/ChipMemory.hpp"

#include "compiler/tile/plan/Spread.hpp"
#include "lib/support/Fail.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

using Kind = TaskTensor::Kind;

template <typename Value>
std::span<const Value> listOf(const std::map<TensorId, std::vector<Value>> &lists,
                              TensorId tensor) {
  const auto found = lists.find(tensor);
  return found == lists.end() ? std::span<const Value>() : found->second;
}

/// The shape, with its rows cut so that an even spread has blocks about as long as they are wide.
/// Whichever way a reader then cuts the tensor, each of its tiles hears from few others.
Shape squarish(Shape shape, int64_t tiles) {
  constexpr int64_t leastRow = 64;
  const int64_t block = elementCount(shape) / tiles;
  while (shape.size() > 1 && shape.back() % 4 == 0 && shape.back() >= 2 * leastRow &&
         shape.back() * shape.back() > 4 * block)
    shape.back() /= 2;
  return shape;
}

/// Whether the job's plan can say how a weight is best laid out: it reads it once, as it is stored.
bool followsPlan(const Job &job, TensorId tensor, const View &plain) {
  if (job.task == nullptr)
    return false;
  int64_t reads = 0;
  for (size_t i = 0; job.task->kind == Task::Kind::Compute && i < job.task->space.operandCount();
       ++i)
    if (const Operand &operand = job.task->space.operand(i).operand; operand.tensor == tensor)
      reads += operand.view == plain ? 1 : 2;
  return reads == 1;
}

} // namespace

ChipMemory::ChipMemory(const TaskTensors &tensors, const ir::Function &preparation,
                       const Budget &budget, int64_t weightBytes, Planner &planner,
                       Placements &placements, Builder &builder, HostOp hostOp)
    : tensors_(tensors), preparation_(preparation), budget_(budget), planner_(planner),
      tiles_(planner.target().tiles), placements_(placements), builder_(builder),
      hostOp_(std::move(hostOp)), weightBytes_(weightBytes) {}

std::vector<Box> ChipMemory::gapsIn(const TensorBox &part) const {
  std::vector<Box> gaps{part.box};
  for (const auto *lists : {&pieces_, &staying_})
    for (const Piece &piece : listOf(*lists, part.tensor))
      subtract(gaps, piece.box);
  return gaps;
}

std::vector<tile::BufferId> ChipMemory::buffersIn(const TensorBox &part) const {
  std::vector<tile::BufferId> buffers;
  for (const auto *lists : {&pieces_, &staying_})
    for (const Piece &piece : listOf(*lists, part.tensor))
      if (piece.box.overlaps(part.box))
        buffers.insert(buffers.end(), piece.buffers.begin(), piece.buffers.end());
  return buffers;
}

int64_t ChipMemory::heldBytes() const {
  int64_t bytes = 0;
  for (const auto &[tensor, pieces] : pieces_)
    for (const Piece &piece : pieces)
      for (const tile::BufferId buffer : piece.buffers)
        bytes +=
            placements_.layoutOf(buffer).blockElements() * sizeOf(tensors_[tensor].info.type.dtype);
  return bytes;
}

tile::Layout ChipMemory::spreadOver(const TensorBox &part, const Shape &coarse) const {
  const TensorType &type = tensors_[part.tensor].info.type;
  return part.box.locate(placements_.spreadLayout(part.box.shape(), coarse, type.dtype,
                                                  tensors_[part.tensor].kind == Kind::Weight),
                         type.shape);
}

tile::Layout ChipMemory::landingLayout(const Box &box, const TensorType &type) const {
  return box.locate(
      placements_.spreadLayout(box.shape(), squarish(box.shape(), tiles_), type.dtype), type.shape);
}

tile::BufferId ChipMemory::landing(const TensorBox &part) {
  const TensorInfo &info = tensors_[part.tensor].info;
  return placements_.scratch(info.name, info.type.dtype, landingLayout(part.box, info.type));
}

std::int32_t ChipMemory::addRemote(tile::Remote::Kind kind, const TensorBox &part) {
  const TensorInfo &info = tensors_[part.tensor].info;
  remotes_.push_back({kind, info.name, info.type.dtype,
                      part.box.locate(tile::Layout::whole(part.box.shape()), info.type.shape)});
  return static_cast<std::int32_t>(remotes_.size() - 1);
}

std::int32_t ChipMemory::addWeightRemote(const TensorBox &part) {
  const std::int32_t id = addRemote(tile::Remote::Kind::Weight, part);
  tile::Remote &remote = remotes_.back();
  const TaskTensor &tensor = tensors_[part.tensor];
  remote.prepared = tensor.info.prepared.value();
  remote.load = planner_.transfers().get(
      remote.layout, tensor.hostView, tile::Layout::whole(preparation_.type(remote.prepared).shape),
      sizeOf(remote.type));
  return id;
}

std::vector<Box> ChipMemory::load(const TensorBox &part, tile::BufferId buffer,
                                  std::vector<RemoteMove> &moves) const {
  std::vector<Box> rest{part.box};
  for (const Stored &stored : listOf(stored_, part.tensor))
    if (stored.box.overlaps(part.box)) {
      moves.push_back({stored.remote, buffer, false, plainView(part.tensor)});
      subtract(rest, stored.box);
    }
  return rest;
}

// The weights that stream are spread evenly among those that stay, so that there is always work to
// hide a transfer behind.
bool ChipMemory::wouldKeep(const TensorBox &part) const {
  const int64_t bytes = tensors_[part.tensor].bytesOf(part.box);
  const int64_t room = budget_.resident * tiles_;
  const double toStream = 1 - (static_cast<double>(room) / static_cast<double>(weightBytes_ + 1));
  const bool isSmall = bytes * 256 < budget_.slice * tiles_;
  const bool isBehind = static_cast<double>(streamedBytes_) + (static_cast<double>(bytes) / 2) <
                        toStream * static_cast<double>(residentBytes_ + streamedBytes_ + bytes);
  // A small weight is not worth a request's latency, and may overdraw a little.
  return !budget_.streams || (isSmall ? residentBytes_ + bytes <= room + (room / 64)
                                      : !isBehind && residentBytes_ + bytes <= room);
}

bool ChipMemory::keepsResident(const TensorBox &part) {
  const bool stays = wouldKeep(part);
  (stays ? residentBytes_ : streamedBytes_) += tensors_[part.tensor].bytesOf(part.box);
  return stays;
}

void ChipMemory::bringWeight(const TensorBox &part, bool byPlan, std::vector<RemoteMove> &moves) {
  const bool isNew = std::ranges::none_of(listOf(stored_, part.tensor), [&](const Stored &stored) {
    return stored.box.overlaps(part.box);
  });
  if (isNew && keepsResident(part)) {
    if (byPlan)
      unplaced_.push_back(part);
    else
      staying_[part.tensor].push_back(
          {part.box,
           {placements_.weight(part.tensor, spreadOver(part, part.box.shape()),
                               tensors_[part.tensor].hostView, false)}});
    return;
  }
  const tile::BufferId buffer = landing(part);
  for (const Box &box : load(part, buffer, moves)) {
    const std::int32_t remote = addWeightRemote({part.tensor, box});
    stored_[part.tensor].push_back({box, remote});
    moves.push_back({remote, buffer, false, plainView(part.tensor)});
  }
  pieces_[part.tensor].push_back({part.box, {buffer}});
}

void ChipMemory::spill(TensorId tensor, const Piece &piece, int64_t op) {
  std::vector<Box> boxes{piece.box};
  for (const Stored &stored : listOf(stored_, tensor))
    subtract(boxes, stored.box);
  std::vector<RemoteMove> moves;
  for (const Box &box : boxes) {
    const std::int32_t remote = addRemote(tile::Remote::Kind::Spill, {tensor, box});
    stored_[tensor].push_back({box, remote});
    for (const tile::BufferId buffer : piece.buffers)
      moves.push_back({remote, buffer, true, plainView(tensor)});
  }
  if (!moves.empty())
    builder_.stream(op, moves);
}

// What goes is what is needed last. A piece that the job needs only a part of may go too.
void ChipMemory::makeRoom(const Job &job, const Uses &uses, int64_t round, int64_t limit,
                          int64_t op) {
  const auto nextUse = [&](TensorId tensor, const Piece &piece) {
    return uses.next({tensor, piece.box}, round,
                     piece.isOwn ? std::nullopt : std::optional(job.chip));
  };
  for (auto &[id, pieces] : pieces_)
    std::erase_if(pieces, [&, tensor = id](const Piece &piece) {
      return !piece.isDue && piece.blocks == 0 && nextUse(tensor, piece) == Uses::never;
    });
  std::erase_if(pieces_, [](const auto &entry) { return entry.second.empty(); });

  const auto incoming = [&] {
    int64_t bytes = 0;
    for (const TensorBox &need : job.needs)
      for (const Box &gap : gapsIn(need))
        bytes += tensors_[need.tensor].bytesOf(gap);
    for (size_t i = 0; job.task != nullptr && i < job.results.size(); ++i)
      bytes += tensors_[job.results[i].tensor].bytesOf(job.results[i].box);
    return bytes / tiles_;
  };
  while (budget_.streams && heldBytes() + incoming() > limit) {
    std::tuple<int64_t, TensorId, size_t> victim{-1, 0, 0};
    for (const auto &[id, pieces] : pieces_)
      for (size_t i = 0; i < pieces.size(); ++i)
        if (pieces[i].blocks == 0 &&
            std::ranges::none_of(job.needs,
                                 [&, tensor = id, &box = pieces[i].box](const TensorBox &need) {
                                   return need.tensor == tensor &&
                                          need.box.intersection(box).volume() * 2 > box.volume();
                                 }))
          victim = std::max(victim, {nextUse(id, pieces[i]), id, i});
    const auto [use, tensor, index] = victim;
    if (use < 0)
      return;
    std::vector<Piece> &pieces = pieces_[tensor];
    if (pieces[index].isDue)
      sendOutputs();
    if (pieces[index].isOwn && use != Uses::never)
      spill(tensor, pieces[index], op);
    pieces.erase(pieces.begin() + static_cast<int64_t>(index));
  }
}

std::vector<ChipMemory::Request> ChipMemory::gather(const Job &job, const Uses &uses, int64_t round,
                                                    int64_t op) {
  makeRoom(job, uses, round, budget_.held, op);
  std::vector<Request> requests;
  std::vector<RemoteMove> weights;
  std::vector<RemoteMove> spills;
  bool isStreamOpen = false;
  for (const TensorBox &need : job.needs) {
    const TaskTensor &tensor = tensors_[need.tensor];
    for (const Box &gap : gapsIn(need)) {
      const TensorBox part{need.tensor, gap};
      if (tensor.kind == Kind::Weight) {
        bringWeight(part, gap == need.box && followsPlan(job, need.tensor, plainView(need.tensor)),
                    weights);
      } else if (tensor.kind == Kind::Input) {
        if (!std::exchange(isStreamOpen, true))
          builder_.streamIn(hostOp_(false));
        pieces_[need.tensor].push_back(
            {gap,
             {placements_.input(need.tensor, spreadOver(part, gap.shape()), tensor.port,
                                tensor.hostView)}});
      } else {
        const tile::BufferId buffer = landing(part);
        for (const Box &box : load(part, buffer, spills))
          requests.push_back({{need.tensor, box}, buffer});
        pieces_[need.tensor].push_back({gap, {buffer}});
      }
    }
  }
  // Weights can be asked for sooner than what has only just left.
  for (const auto *moves : {&weights, &spills})
    if (!moves->empty())
      builder_.stream(op, *moves);
  return requests;
}

void ChipMemory::bind(const Job &job) {
  for (const TensorId tensor : job.task->reads) {
    std::set<tile::BufferId> buffers;
    for (const TensorBox &need : job.needs)
      if (need.tensor == tensor)
        std::ranges::copy(buffersIn(need), std::inserter(buffers, buffers.end()));
    placements_.bind(tensor, {buffers.begin(), buffers.end()});
  }
  for (const TensorId tensor : job.task->results)
    placements_.bind(tensor, {});
  for (const TensorBox &part : std::exchange(unplaced_, {}))
    placements_.bindLater(part.tensor, tensors_[part.tensor].bytesOf(part.box),
                          [this, part](const tile::Layout &wanted, bool pin) {
                            const Shape coarse =
                                coarseFor(part.box.shape(), wanted,
                                          tensors_[part.tensor].info.type.dtype, planner_.target());
                            const tile::BufferId buffer = placements_.weight(
                                part.tensor, pin ? wanted : spreadOver(part, coarse),
                                tensors_[part.tensor].hostView, pin);
                            staying_[part.tensor].push_back({part.box, {buffer}});
                            return buffer;
                          });
  if (budget_.isTraining) {
    placements_.setLoad(0, 0);
    return;
  }
  const int64_t weights = ceilDiv(weightBytes_, tiles_);
  placements_.setLoad(heldBytes(), budget_.streams ? std::min(weights, budget_.resident) +
                                                         budget_.inFlight + budget_.setAside
                                                   : weights);
}

void ChipMemory::adopt(const Job &job) {
  for (const auto &[tensor, box] : job.results) {
    if (job.task != nullptr) {
      pieces_[tensor].push_back({box, placements_.buffersOf(tensor), true,
                                 job.writesOutputs && !tensors_[tensor].outputs.empty()});
      continue;
    }
    for (Piece &piece : pieces_[tensor])
      piece.isOwn |= piece.box.overlaps(box);
  }
}

void ChipMemory::forget(TensorId tensor) {
  pieces_.erase(tensor);
  stored_.erase(tensor);
}

int64_t ChipMemory::makeRoomForBlock(int64_t chip, const Uses &uses, int64_t round, int64_t op) {
  // A copy of what the block writes would be stale in its second trip.
  std::erase_if(pieces_,
                [&](const auto &entry) { return tensors_[entry.first].kind == Kind::Mutable; });
  const int64_t limit = budget_.held / 2;
  makeRoom({chip}, uses, round, limit, op);
  return budget_.streams ? (limit - heldBytes()) * tiles_ : std::numeric_limits<int64_t>::max();
}

void ChipMemory::enterBlock() {
  for (auto &[tensor, pieces] : pieces_)
    for (Piece &piece : pieces)
      ++piece.blocks;
}

void ChipMemory::leaveBlock() {
  for (auto &[tensor, pieces] : pieces_) {
    std::erase_if(pieces, [](const Piece &piece) { return piece.blocks == 0; });
    for (Piece &piece : pieces)
      --piece.blocks;
  }
}

void ChipMemory::sendOutputs() {
  std::vector<HostPort> ports;
  for (auto &[tensor, pieces] : pieces_)
    for (Piece &piece : pieces)
      if (std::exchange(piece.isDue, false))
        for (const auto &[port, view] : tensors_[tensor].outputs)
          for (const tile::BufferId buffer : piece.buffers)
            ports.push_back({port, buffer, view});
  if (!ports.empty())
    builder_.streamOut(hostOp_(true), ports);
}

void ChipMemory::finishPass() {
  sendOutputs();
  pieces_.clear();
  std::erase_if(stored_,
                [&](const auto &entry) { return tensors_[entry.first].kind == Kind::Computed; });
  const auto isVariable = [&](const auto &entry) { return tensors_[entry.first].isVariable; };
  std::erase_if(staying_, isVariable);
  std::erase_if(stored_, isVariable);
}

std::vector<RemoteMove> ChipMemory::send(const TensorBox &part, int64_t peer, int64_t tag,
                                         int64_t op) {
  std::vector<tile::BufferId> buffers = buffersIn(part);
  std::vector<RemoteMove> moves;
  for (const Box &gap : gapsIn(part)) {
    buffers.push_back(landing({part.tensor, gap}));
    if (!load({part.tensor, gap}, buffers.back(), moves).empty())
      fail<Error>("internal compiler error: a chip lost a part of '{}'",
                  tensors_[part.tensor].info.name);
  }
  if (!moves.empty())
    builder_.stream(op, std::exchange(moves, {}));
  const std::int32_t remote = addRemote(tile::Remote::Kind::Message, part);
  remotes_.back().peer = peer;
  remotes_.back().tag = tag;
  for (const tile::BufferId buffer : buffers)
    moves.push_back({remote, buffer, true, plainView(part.tensor)});
  return moves;
}

std::vector<RemoteMove> ChipMemory::meetReplicas(const Job &job) {
  const Task &task = *job.task;
  std::vector<RemoteMove> moves;
  for (size_t i = 0; i < task.results.size(); ++i) {
    const auto addMessage = [&](const Shape &shape) {
      remotes_.push_back({.kind = tile::Remote::Kind::Message,
                          .name = tensors_[task.results[i]].info.name,
                          .type = task.space.inputs[i].type,
                          .layout = tile::Layout::whole(shape),
                          .tag = static_cast<int64_t>(i),
                          .replicaStride = task.replicaStride});
      return static_cast<std::int32_t>(remotes_.size() - 1);
    };
    const auto &[sent, view] = task.space.inputs[i].operand;
    const std::int32_t outgoing = addMessage(view.shape());
    for (const tile::BufferId buffer : placements_.buffersOf(sent))
      moves.push_back({outgoing, buffer, true, view});
    const tile::BufferId buffer = landing(job.results[i]);
    moves.push_back({addMessage({view.extent(0), task.replicaGroup, view.extent(2)}), buffer, false,
                     plainView(task.results[i])});
    placements_.bind(task.results[i], {buffer});
  }
  return moves;
}

RemoteMove ChipMemory::receive(const Request &request, int64_t peer, int64_t tag) {
  const std::int32_t remote = addRemote(tile::Remote::Kind::Message, request.part);
  remotes_.back().peer = peer;
  remotes_.back().tag = tag;
  return {remote, request.buffer, false, plainView(request.part.tensor)};
}

} // namespace quadrel::compiler
