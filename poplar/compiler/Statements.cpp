#include "poplar/compiler/Statements.hpp"

#include "compiler/cuda/Compile.hpp"
#include "lib/support/Fail.hpp"
#include "poplar/compiler/ComputeSets.hpp"
#include "simulator/NonFinite.hpp"

namespace quadrel::mapped {
namespace {

bool overlaps(const View &a, const View &b) {
  ElementSet set;
  set.insert(coverOf(a));
  return set.intersects(coverOf(b));
}

/// Such a function may give a NaN or an infinity with no exception.
bool hasNonFiniteConstant(const ir::Function &function) {
  return std::ranges::any_of(function.nodes(), [](const ir::Node &node) {
    const auto *constant = std::get_if<ir::Constant>(&node.op);
    return constant != nullptr && simulator::nonFiniteKindsOf(constant->weight->array()).any();
  });
}

/// Makes a move end in scratch on its own tile, and returns the move from there to its destination.
ByteMove divert(ByteMove &move, int64_t address) {
  ByteMove rest = move;
  rest.fromTile = move.toTile;
  rest.from = move.to = address;
  rest.fromStep = move.toStep = move.bytes;
  return rest;
}

} // namespace

Statements::Statements(const Graph &graph, const Schedule &schedule, Memory &memory,
                       Assembler &assembler, vertex::VertexProgram *code, const Options &options)
    : graph_(graph), memory_(memory), assembler_(assembler),
      libraries_(graph, schedule.homes, memory, assembler, options.generateCode), code_(code),
      options_(options) {
  // Their weights lie above every step's scratch.
  for (const NodePtr &calls : schedule.libraries)
    of(*calls);
}

const Statement &Statements::of(const Node &node) {
  if (!statements_.contains(&node))
    statements_[&node] = std::visit(
        [&](const auto &action) -> Statement {
          if constexpr (requires { this->lower(action, node); })
            return this->lower(action, node);
          else
            fail<Error>("internal error: a program with a body is lowered as a statement");
        },
        node.action);
  return statements_.at(&node);
}

int64_t Statements::addOp(const Node &node, const std::string &kind) {
  return assembler_.addOp({node.name.empty() ? kind : node.name});
}

int64_t Statements::chipOf(const View &view) const {
  return memory_.locate(view).front().tile / assembler_.chipTiles();
}

Port Statements::portOf(const View &view, bool toHost) const {
  const std::vector<Span> chip = memory_.locate(view);
  const std::vector<Span> host{denseSpan(offTile, 0, view)};
  std::vector<ByteMove> moves;
  addMoves(toHost ? chip : host, toHost ? host : chip, sizeOf(view.type), moves);
  return assembler_.portOf(moves, {view.type, view.shape()});
}

Span Statements::copyTo(int64_t chip, const View &view, Memory::Scratch &scratch,
                        std::vector<ByteMove> &moves) const {
  const auto tile = static_cast<Index>(chip * assembler_.chipTiles());
  const Span copy = denseSpan(tile, scratch.take(tile, view.bytes()), view);
  addMoves(memory_.locate(view), {&copy, 1}, sizeOf(view.type), moves);
  return copy;
}

Predicate Statements::predicateOf(const View &view, const std::set<int64_t> &chips,
                                  const std::string &name) {
  Predicate predicate{.op = assembler_.addOp({name})};
  Memory::Scratch scratch(memory_, predicate.op);
  std::vector<ByteMove> moves;
  for (const int64_t own : chips) {
    const Span place =
        own == chipOf(view) ? memory_.locate(view).front() : copyTo(own, view, scratch, moves);
    for (int64_t chip = own; chip < assembler_.chips(); chip += assembler_.chipsPerReplica()) {
      std::vector<tile::Buffer> &buffers = assembler_.programOf(chip).buffers;
      predicate.buffers[chip] = static_cast<tile::BufferId>(buffers.size());
      buffers.push_back({.name = graph_.nameOf(view),
                         .elementBytes = sizeOf(view.type),
                         .layout = tile::Layout::whole({1}),
                         .offset = place.address,
                         .firstTile = place.tile % assembler_.chipTiles(),
                         .isMapped = true});
    }
  }
  assembler_.addExchange(std::move(moves), predicate.op, predicate.delivery);
  // A GPU has nothing to deliver, but must count how often the tiles would have.
  if (options_.gpu != nullptr) {
    Phase &phase = predicate.delivery.emplace_back();
    for (const auto &[chip, buffer] : predicate.buffers)
      phase.steps.emplace_back(chip, tile::Step{tile::Superstep{}, predicate.op});
  }
  return predicate;
}

std::pair<Statement, Statement> Statements::timersOf(const Node &node) {
  using enum request::Timer::Kind;
  const auto &timed = std::get<node::Timed>(node.action);
  const int64_t op = addOp(node, "cycle count");
  const request::Timer end{timed.body ? End : Stamp, portOf(timed.result, false)};
  return {timed.body ? Statement{assembler_.barrier(request::Timer{Begin}, op)} : Statement(),
          {assembler_.barrier(end, op)}};
}

Statement Statements::lower(const node::Copy &copy, const Node &node) {
  const int64_t op = addOp(node, "copy to " + graph_.describe(copy.pairs[0].second));
  Memory::Scratch scratch(memory_, op);
  std::vector<ByteMove> first;
  std::vector<ByteMove> second;
  for (const auto &[from, to] : copy.pairs) {
    const std::vector<Span> source = memory_.locate(from);
    const std::vector<Span> destination = memory_.locate(to);
    const int64_t bytes = sizeOf(to.type);
    if (!overlaps(from, to)) {
      addMoves(source, destination, bytes, first);
    } else if (!sameElements(from, to)) {
      std::vector<Span> held = destination;
      for (Span &span : held)
        span = {span.tile, scratch.take(span.tile, span.count * bytes, bytes), span.count, bytes};
      addMoves(source, held, bytes, first);
      addMoves(held, destination, bytes, second);
    }
  }
  Statement statement;
  assembler_.addExchange(std::move(first), op, statement);
  assembler_.addExchange(std::move(second), op, statement);
  return statement;
}

Statement Statements::lower(const node::Fill &fill, const Node &node) {
  const int64_t bytes = sizeOf(fill.view.type);
  std::vector<Span> spans;
  memory_.locate(coverOf(fill.view), spans);
  std::vector<ByteMove> moves;
  moves.reserve(spans.size());
  for (const Span &span : spans)
    moves.push_back({tile::immediateTile, span.tile, static_cast<int64_t>(fill.value.bits),
                     span.address, bytes, span.count, 0, span.step, bytes});
  Statement statement;
  assembler_.addExchange(std::move(moves), addOp(node, "fill"), statement);
  return statement;
}

// The host hears of a tensor with no elements too, from the first chip.
Phase Statements::hostPhaseOf(const Port &port, bool toHost, Request request, int64_t op) const {
  Phase phase{.request = std::make_shared<const Request>(std::move(request))};
  for (int64_t chip = 0; chip < std::ssize(port.chips); ++chip)
    if (port.chips[chip])
      assembler_.replicate(chip, {tile::HostStream{toHost, {{.listed = port.chips[chip]}}}, op},
                           phase);
  if (phase.steps.empty())
    assembler_.replicate(0, {tile::HostStream{toHost}, op}, phase);
  return phase;
}

Statement Statements::lower(const node::StreamCopy &copy, const Node &node) {
  const Port port = portOf(copy.view, copy.toHost);
  return {hostPhaseOf(port, copy.toHost, request::Stream{copy.stream, copy.toHost, port},
                      addOp(node, "stream '" + graph_.streams[copy.stream].name + "'"))};
}

Statement Statements::lower(const node::Print &print, const Node &node) {
  const Port port = portOf(print.view, true);
  return {hostPhaseOf(port, true, request::Print{print.title, port, print.format},
                      addOp(node, "print " + graph_.describe(print.view)))};
}

// It has only the Start of each chip's transfer. insertWaits() finds the places for the Waits.
Statement Statements::lower(const node::RemoteCopy &copy, const Node &node) {
  const int64_t op = addOp(node, "remote buffer '" + graph_.remoteBuffers[copy.buffer].name + "'");
  request::Remote request{copy.buffer, copy.stores, portOf(copy.view, copy.stores)};
  if (copy.rows)
    request.rows = portOf(*copy.rows, true);
  Statement statement;
  Phase phase;
  Memory::Scratch scratch(memory_, op);
  std::vector<ByteMove> rows;
  for (int64_t chip = 0; chip < assembler_.chipsPerReplica(); ++chip) {
    const ExchangePtr &own = request.port.chips[chip];
    if (!own)
      continue;
    const tile::Move move{.remote = copy.buffer, .outgoing = copy.stores, .listed = own};
    assembler_.replicate(chip, {tile::OffChip{tile::OffChip::Kind::Start, 0, {move}}, op}, phase);
    // A chip makes its own requests of Streaming Memory, so it needs all the rows.
    if (copy.rows && (!request.rows->chips[chip] ||
                      offTileBytesOf(*request.rows->chips[chip]) < copy.rows->bytes())) {
      const Span place = copyTo(chip, *copy.rows, scratch, rows);
      const Span host = denseSpan(offTile, 0, *copy.rows);
      std::vector<ByteMove> read;
      addMoves({&place, 1}, {&host, 1}, sizeOf(copy.rows->type), read);
      request.rows = assembler_.portOf(read, request.rows->type);
    }
  }
  assembler_.addExchange(std::move(rows), op, statement);
  phase.request = std::make_shared<const Request>(std::move(request));
  statement.push_back(std::move(phase));
  return statement;
}

// What a replica sends to itself moves before the messages do. If that would change what they
// carry, it waits in scratch until they have gone.
Statement Statements::lower(const node::ReplicaCopy &copy, const Node &node) {
  const int64_t op = addOp(node, "copy between replicas");
  const auto tiles = static_cast<Index>(graph_.target.tiles * graph_.target.devices);
  const auto spansOf = [&](Index view, Index replica) {
    std::vector<Span> spans = memory_.locate(copy.views[view]);
    for (Span &span : spans)
      span.tile += replica * tiles;
    return spans;
  };
  std::vector<ElementSet> read(graph_.replicas);
  for (const node::ReplicaCopy::Route &route : copy.routes)
    read[route.sender].insert(coverOf(copy.views[route.from]));
  std::vector<Memory::Scratch> scratch(graph_.replicas, {memory_, op});
  std::vector<ByteMove> before;
  std::vector<ByteMove> messages;
  std::vector<ByteMove> after;
  for (const auto &[sender, receiver, from, to] : copy.routes) {
    std::vector<ByteMove> moves;
    addMoves(spansOf(from, sender), spansOf(to, receiver), sizeOf(copy.views[to].type), moves);
    const bool waits = sender == receiver && read[sender].intersects(coverOf(copy.views[to]));
    for (ByteMove &move : moves) {
      const bool isLocal =
          move.fromTile / assembler_.chipTiles() == move.toTile / assembler_.chipTiles();
      if (isLocal && waits)
        after.push_back(
            divert(move, scratch[sender].take(move.toTile % tiles, move.count * move.bytes)));
      (isLocal ? before : messages).push_back(move);
    }
  }
  Statement statement;
  assembler_.addLocalMoves(before, op, statement);
  assembler_.addCollective(messages, op, statement);
  assembler_.addLocalMoves(after, op, statement);
  return statement;
}

Statement Statements::lower(const node::AllReduce &reduce, const Node &node) {
  return libraries_.lowerAllReduce(reduce, node.name);
}

Statement Statements::lower(const node::Execute &execute, const Node &) {
  Statement &statement = computeSets_[execute.computeSet];
  if (!statement.empty())
    return statement;
  const ComputeSet &given = graph_.computeSets[execute.computeSet];
  const int64_t op = assembler_.addOp(
      {.name = given.name, .plan = fmt::format("{} vertices", given.vertices.size())});
  Memory::Scratch scratch(memory_, op);
  LoweredComputeSet set =
      lowerComputeSet(graph_, execute.computeSet, assembler_.chipTiles(), memory_, scratch, *code_);
  assembler_.op(op).flops = set.flops;
  for (const Index type : set.assumed)
    assembler_.assume(fmt::format("data decides a trip count in vertex {}: taken as the length of "
                                  "its longest field",
                                  graph_.classes[type].name));
  for (const tile::ComputeSet &chip : set.chips) {
    assembler_.op(op).tiles += std::ssize(chip.cycles);
    for (const tile::Sharing &sharing : chip.shared)
      assembler_.assume(
          fmt::format("the vertices of '{}' that share '{}' write different parts of it",
                      given.name, sharing.tensor));
  }
  assembler_.addExchange(std::move(set.before), op, statement, std::move(set.chips));
  assembler_.addExchange(std::move(set.after), op, statement);
  return statement;
}

Phase Statements::pauseFor(Request request, int64_t op, const std::vector<bool> &isAsked) const {
  Phase phase{.request = std::make_shared<const Request>(std::move(request))};
  for (int64_t chip = 0; chip < std::ssize(isAsked); ++chip)
    if (isAsked[chip])
      assembler_.replicate(chip, {tile::Superstep{}, op}, phase);
  return phase;
}

void Statements::addFloatChecks(const node::Dataflow &calls, const std::string &name,
                                Statement &statement) {
  if (statement.empty() || hasNonFiniteConstant(*calls.function))
    return;
  const int64_t op = statement.front().steps.front().second.op;
  for (const bool isAfter : {false, true}) {
    request::CheckFloats check{isAfter, name};
    std::vector<bool> isAsked(assembler_.chipsPerReplica());
    isAsked[calls.tiles.first / assembler_.chipTiles()] = true;
    for (const View &view : isAfter ? calls.outputs : calls.inputs) {
      if (!isFloat(view.type))
        continue;
      const Port &port = check.ports.emplace_back(portOf(view, true));
      for (size_t chip = 0; chip < isAsked.size(); ++chip)
        isAsked[chip] = isAsked[chip] || port.chips[chip] != nullptr;
    }
    statement.insert(isAfter ? statement.end() : statement.begin(),
                     pauseFor(std::move(check), op, isAsked));
  }
}

Statement Statements::lower(const node::SetTraps &set, const Node &node) {
  return {pauseFor(set, addOp(node, "floating-point behaviour"),
                   std::vector<bool>(assembler_.chipsPerReplica(), true))};
}

Statement Statements::lower(const node::Dataflow &calls, const Node &node) {
  if (options_.gpu == nullptr) {
    Statement statement = libraries_.lowerCalls(node);
    if (options_.checksFloats)
      addFloatChecks(calls, node.name, statement);
    return statement;
  }
  request::GpuCall call{std::make_shared<const cuda::Program>(
      compiler::compileForCuda({calls.function}, *options_.gpu, {}))};
  for (const View &view : calls.inputs)
    call.inputs.push_back(portOf(view, true));
  for (const View &view : calls.outputs)
    call.outputs.push_back(portOf(view, false));
  return {pauseFor(std::move(call), addOp(node, "library call"), {true})};
}

Statement Statements::lower(const node::Abort &abort, const Node &node) {
  return {assembler_.barrier(abort, addOp(node, "abort"))};
}

} // namespace quadrel::mapped
