#include "poplar/compiler/Assembler.hpp"

#include <numeric>

namespace quadrel::mapped {
namespace {

struct Message {
  ExchangePtr sent;
  ExchangePtr received;
};

/// Data that goes to many tiles of a chip crosses to it once.
Message pack(std::vector<ByteMove> moves, const Target &target) {
  std::ranges::stable_sort(moves, {}, &ByteMove::source);
  std::vector<ByteMove> sent;
  int64_t bytes = 0;
  for (ByteMove &move : moves) {
    if (sent.empty() || sent.back().source() != move.source()) {
      ByteMove &out = sent.emplace_back(move);
      out.toTile = offTile;
      out.to = std::exchange(bytes, bytes + (move.count * move.bytes));
      out.toStep = move.bytes;
    }
    move.fromTile = offTile;
    move.from = sent.back().to;
    move.fromStep = move.bytes;
  }
  return {listExchange(std::move(sent), target, bytes),
          listExchange(std::move(moves), target, bytes)};
}

/// Moves the steps of one program into the tables of another.
struct Renumbering {
  tile::BufferId firstBuffer = 0;
  std::int32_t firstCodelet = 0;
  std::int32_t firstRemote = 0;
  int64_t firstTile = 0;
  int64_t firstOp = 0;
  Assembler &assembler;

  void operator()(std::vector<tile::Step> &steps) const {
    for (tile::Step &step : steps) {
      step.op += firstOp;
      for (tile::BufferId &buffer : step.released)
        buffer += firstBuffer;
      std::visit(*this, step.action);
    }
  }

  void operator()(tile::Superstep &step) const {
    step.firstTile = firstTile;
    for (tile::Fill &fill : step.fills)
      fill.buffer += firstBuffer;
    for (tile::Copy &copy : step.copies) {
      copy.from += firstBuffer;
      copy.to += firstBuffer;
    }
    for (tile::Vertex &vertex : step.vertices) {
      vertex.codelet += firstCodelet;
      for (tile::BufferId &buffer : vertex.buffers)
        buffer += firstBuffer;
    }
  }

  void operator()(tile::HostStream &stream) const {
    for (tile::HostCopy &copy : stream.copies)
      copy.buffer += firstBuffer;
  }

  void operator()(tile::OffChip &step) const {
    for (tile::Move &move : step.moves) {
      move.remote += firstRemote;
      move.buffer += firstBuffer;
    }
  }

  void operator()(tile::Branch &branch) const {
    branch.predicate += firstBuffer;
    branch.number = assembler.addNumber();
    (*this)(branch.thenSteps);
    (*this)(branch.elseSteps);
  }

  void operator()(tile::Loop &loop) const {
    loop.predicate += firstBuffer;
    loop.number = assembler.addNumber();
    (*this)(loop.body);
  }
};

} // namespace

Assembler::Assembler(const Graph &graph, int64_t chipTiles)
    : graph_(graph), chipTiles_(chipTiles),
      chipsPerReplica_(graph.target.tiles * graph.target.devices / chipTiles) {
  system_.target = graph.target;
  system_.target.tiles = chipTiles;
  system_.target.devices = chipsPerReplica() * graph.replicas;
  tile::Program program{system_.target, preparation_};
  // A replica's chips share each remote buffer evenly. Buffer i is every chip's remote i.
  for (const Channel &buffer : graph.remoteBuffers)
    program.remotes.push_back(
        {.kind = tile::Remote::Kind::Home,
         .name = buffer.name,
         .type = buffer.type,
         .layout = tile::Layout::whole(
             {std::max<int64_t>(ceilDiv(buffer.rows * buffer.elements, chipsPerReplica()), 1)})});
  system_.chips.assign(system_.target.devices, program);
}

int64_t Assembler::addOp(OpReport op) {
  if (op.nodes.empty())
    op.nodes = {op.name};
  system_.ops.push_back(std::move(op));
  return std::ssize(system_.ops) - 1;
}

void Assembler::assume(const std::string &assumption) {
  if (std::ranges::count(system_.assumptions, assumption) == 0)
    system_.assumptions.push_back(assumption);
}

int64_t Assembler::addNumber(std::shared_ptr<const Request> request) {
  requests_.push_back(std::move(request));
  return std::ssize(requests_) - 1;
}

void Assembler::replicate(int64_t chip, const tile::Step &step, Phase &phase) const {
  for (; chip < chips(); chip += chipsPerReplica())
    phase.steps.emplace_back(chip, step);
}

Assembler::Routes Assembler::routesOf(std::vector<ByteMove> moves) const {
  Routes routes;
  if (chips() == 1 && !moves.empty()) {
    routes[{0, 0}] = std::move(moves);
    return routes;
  }
  for (ByteMove move : moves) {
    // An end that is on no tile counts as being on the other end's chip.
    const int64_t from = (move.fromTile < 0 ? move.toTile : move.fromTile) / chipTiles_;
    const int64_t to = move.toTile < 0 ? from : move.toTile / chipTiles_;
    for (Index *tile : {&move.fromTile, &move.toTile})
      if (*tile >= 0)
        *tile = static_cast<Index>(*tile % chipTiles_);
    routes[{from, to}].push_back(move);
  }
  return routes;
}

Port Assembler::portOf(const std::vector<ByteMove> &moves, TensorType type) const {
  Port port{std::move(type), std::vector<ExchangePtr>(chipsPerReplica())};
  for (auto &[ends, own] : routesOf(moves))
    port.chips[ends.first] = listExchange(std::move(own), graph_.target, port.type.byteSize());
  return port;
}

Phase Assembler::meetingOf(Routes routes, int64_t copies, int64_t op, bool isCollective) {
  std::map<int64_t, std::vector<tile::Move>> moves;
  for (int64_t chip = 0; isCollective && chip < chips(); chip += chipsPerReplica())
    moves.try_emplace(chip);
  for (auto &[ends, own] : routes) {
    const Message message = pack(std::move(own), graph_.target);
    const auto add = [&](int64_t chip, int64_t peer, bool outgoing) {
      std::vector<tile::Remote> &remotes = programOf(chip).remotes;
      moves[chip].push_back({.remote = static_cast<std::int32_t>(remotes.size()),
                             .outgoing = outgoing,
                             .listed = outgoing ? message.sent : message.received});
      remotes.push_back({.kind = tile::Remote::Kind::Message,
                         .name = system_.ops[op].name,
                         .type = DType::U8,
                         .layout = tile::Layout::whole({message.sent->bufferBytes}),
                         .peer = peer});
    };
    for (int64_t first = 0; first < copies * chipsPerReplica(); first += chipsPerReplica()) {
      add(first + ends.first, first + ends.second, true);
      add(first + ends.second, first + ends.first, false);
    }
  }
  Phase phase{.request = std::make_shared<const Request>(request::Messages{isCollective})};
  const char *what = isCollective ? "copy between replicas" : "exchange between chips";
  for (auto &[chip, own] : moves)
    phase.steps.emplace_back(
        chip, tile::Step{tile::OffChip{tile::OffChip::Kind::Meet, 0, std::move(own), what}, op});
  return phase;
}

void Assembler::addExchange(std::vector<ByteMove> moves, int64_t op, Statement &statement,
                            std::vector<tile::ComputeSet> vertices) {
  Routes routes = routesOf(std::move(moves));
  Phase local;
  for (int64_t chip = 0; chip < chipsPerReplica(); ++chip) {
    tile::Superstep step;
    if (auto own = routes.extract({chip, chip}))
      step.listed = listExchange(std::move(own.mapped()), graph_.target);
    if (!vertices.empty() && !vertices[chip].calls.empty())
      step.computeSet = std::make_shared<const tile::ComputeSet>(std::move(vertices[chip]));
    if (step.listed || step.computeSet)
      replicate(chip, {std::move(step), op}, local);
  }
  if (!routes.empty())
    statement.push_back(meetingOf(std::move(routes), graph_.replicas, op, false));
  if (!local.steps.empty())
    statement.push_back(std::move(local));
}

void Assembler::addLocalMoves(const std::vector<ByteMove> &moves, int64_t op,
                              Statement &statement) const {
  Phase &phase = statement.emplace_back();
  for (auto &[ends, own] : routesOf(moves))
    phase.steps.emplace_back(
        ends.first,
        tile::Step{tile::Superstep{.listed = listExchange(std::move(own), graph_.target)}, op});
}

void Assembler::addCollective(const std::vector<ByteMove> &moves, int64_t op,
                              Statement &statement) {
  statement.push_back(meetingOf(routesOf(moves), 1, op, true));
}

Phase Assembler::barrier(Request request, int64_t op) const {
  Phase phase{.request = std::make_shared<const Request>(std::move(request))};
  for (int64_t chip = 0; chip < chips(); ++chip)
    phase.steps.emplace_back(
        chip, tile::Step{tile::OffChip{tile::OffChip::Kind::Meet, 0, {}, "barrier"}, op});
  return phase;
}

std::vector<tile::Step> Assembler::adopt(tile::Program part, int64_t chip, int64_t firstTile,
                                         int64_t firstOp) {
  tile::Program &whole = programOf(chip);
  Renumbering{static_cast<tile::BufferId>(whole.buffers.size()),
              static_cast<std::int32_t>(whole.codelets.size()),
              static_cast<std::int32_t>(whole.remotes.size()),
              firstTile,
              firstOp,
              *this}(part.steps);
  for (tile::Buffer &buffer : part.buffers) {
    buffer.firstTile = firstTile;
    if (buffer.residence)
      for (std::int32_t &tile : buffer.residence->tiles)
        tile += static_cast<std::int32_t>(firstTile);
  }
  std::ranges::move(part.buffers, std::back_inserter(whole.buffers));
  std::ranges::move(part.codelets, std::back_inserter(whole.codelets));
  std::ranges::move(part.remotes, std::back_inserter(whole.remotes));
  return std::move(part.steps);
}

void Assembler::finish(std::vector<ChipSteps> entries, std::vector<tile::Mapping> mappings,
                       DeviceProgram &result) {
  Axes ops(system_.ops.size());
  std::iota(ops.begin(), ops.end(), 0);
  system_.opsOfChips.assign(chips(), ops);
  for (int64_t chip = 0; chip < chips(); ++chip) {
    tile::Program &program = programOf(chip);
    program.ops = system_.ops;
    program.mapping = chip < chipsPerReplica()
                          ? std::make_shared<const tile::Mapping>(std::move(mappings[chip]))
                          : programOf(chip - chipsPerReplica()).mapping;
    program.entries = {0};
    for (ChipSteps &entry : entries) {
      std::ranges::move(entry[chip], std::back_inserter(program.steps));
      program.entries.push_back(std::ssize(program.steps));
    }
  }
  result.system = std::make_shared<const tile::System>(std::move(system_));
  result.chipsPerReplica = chipsPerReplica_;
  result.requests = std::move(requests_);
}

} // namespace quadrel::mapped
