#include "compiler/mapped/Memory.hpp"

#include "lib/support/Fail.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

constexpr int64_t vectorAlignment = 8;

/// `alignment` is a power of two, and the address may be negative.
int64_t alignDown(int64_t address, int64_t alignment) { return address & -alignment; }

} // namespace

Memory::Memory(const Graph &graph, const Schedule &schedule)
    : graph_(graph),
      top_(alignDown(graph.target.tileBytes - graph.target.stackBytes, vectorAlignment)),
      pieces_(graph.variables.size()) {
  const int64_t tiles = graph.target.tiles * graph.target.devices;
  code.assign(tiles, graph.target.baseCodeBytes);
  stacks.assign(tiles, graph.target.stackBytes);
  exchangeCode = vertexState = borrowed_ = Axes(tiles);
  floor_ = lowest_ = Axes(tiles, top_);
  borrower_.resize(tiles);
  const std::map<Index, Lifetime> lifetimes = lifetimesOf(graph, schedule);
  for (Index variable = 0; variable < std::ssize(graph.variables); ++variable)
    if (schedule.isStored[variable] && !lifetimes.contains(variable))
      place(variable, [&](Index tile, int64_t bytes, int64_t alignment) {
        return floor_[tile] = alignDown(floor_[tile] - bytes, alignment);
      });
  placeResults(lifetimes);
}

// In the order in which they begin, each takes the highest gap on each tile that holds it.
void Memory::placeResults(const std::map<Index, Lifetime> &lifetimes) {
  struct Block {
    int64_t end = 0;
    int64_t lastStep = 0;
  };
  std::vector<std::pair<Index, Lifetime>> order(lifetimes.begin(), lifetimes.end());
  std::ranges::stable_sort(order, {}, [](const auto &each) { return each.second.first; });
  const Axes ceilings = floor_;
  std::vector<std::map<int64_t, Block, std::greater<>>> live(floor_.size());
  for (const auto &[variable, lifetime] : order)
    place(variable, [&](Index tile, int64_t bytes, int64_t alignment) {
      std::erase_if(live[tile],
                    [&](const auto &each) { return each.second.lastStep < lifetime.first; });
      int64_t address = alignDown(ceilings[tile] - bytes, alignment);
      for (const auto &[start, block] : live[tile]) {
        if (block.end <= address)
          break;
        address = alignDown(start - bytes, alignment);
      }
      live[tile][address] = {address + bytes, lifetime.last};
      floor_[tile] = std::min(floor_[tile], address);
      return address;
    });
}

// A variable's pieces on one tile lie together, in order.
void Memory::place(Index index, const std::function<int64_t(Index, int64_t, int64_t)> &take) {
  const Variable &variable = graph_.variables[index];
  std::vector<Piece> &pieces = pieces_[index];
  pieces.reserve(variable.pieces.size());
  for (const auto &[start, piece] : variable.pieces)
    pieces.push_back({start, piece.end, 0, piece.tile});
  if (variable.follows >= 0 && graph_.vertices[variable.follows].tile != noTile)
    pieces.push_back({0, variable.size, 0, graph_.vertices[variable.follows].tile});

  const int64_t elementBytes = sizeOf(variable.type);
  std::map<Index, int64_t> next;
  for (const Piece &piece : pieces)
    next[piece.tile] += (piece.end - piece.start) * elementBytes;
  for (auto &[tile, bytes] : next)
    bytes = take(tile, bytes,
                 bytes >= vectorAlignment ? vectorAlignment : std::max<int64_t>(4, elementBytes));
  for (Piece &piece : pieces) {
    int64_t &address = next[piece.tile];
    piece.address = std::exchange(address, address + ((piece.end - piece.start) * elementBytes));
  }
}

const Memory::Piece &Memory::pieceAt(Index variable, int64_t element) const {
  const int64_t size = graph_.variables[variable].size;
  const std::vector<Piece> &pieces = pieces_[variable];
  // Pieces are often of one length, and a search of very many misses the cache at each step.
  if (!pieces.empty())
    if (const Piece &guess = pieces[element / ceilDiv(size, std::ssize(pieces))];
        guess.start <= element && element < guess.end)
      return guess;
  const auto piece = std::ranges::upper_bound(pieces, element, {}, &Piece::end);
  if (piece == pieces.end() || piece->start > element)
    fail<MappingError>("tensor '{}' is not mapped to tiles: element {} of {} has none",
                       graph_.variables[variable].name, element, size);
  return *piece;
}

void Memory::locate(const std::vector<Run> &runs, std::vector<Span> &spans) const {
  for (Run run : runs) {
    const int64_t elementBytes = sizeOf(graph_.variables[run.variable].type);
    while (run.count > 0) {
      const Piece &piece = pieceAt(run.variable, run.start);
      const Span span{piece.tile, piece.address + ((run.start - piece.start) * elementBytes),
                      countWithin(run, piece.start, piece.end), run.stride * elementBytes};
      if (Span *last = spans.empty() ? nullptr : &spans.back();
          last == nullptr || last->tile != span.tile ||
          !extend(last->address, last->count, last->step, span.address, span.count, span.step))
        spans.push_back(span);
      run.start += span.count * run.stride;
      run.count -= span.count;
    }
  }
}

std::vector<Span> Memory::locate(const View &view) const {
  std::vector<Span> spans;
  locate(runsOf(view), spans);
  return spans;
}

std::vector<Move> Memory::load(Index variable) const {
  const int64_t bytes = sizeOf(graph_.variables[variable].type);
  std::vector<Move> moves;
  for (const Piece &piece : pieces_[variable])
    moves.push_back({hostTile, piece.tile, piece.start * bytes, piece.address,
                     (piece.end - piece.start) * bytes});
  return moves;
}

int64_t Memory::keep(Index tile, int64_t bytes) {
  return floor_[tile] = alignDown(floor_[tile] - bytes, vectorAlignment);
}

int64_t Memory::lastingBytes(Index tile) const {
  return top_ - floor_[tile] + exchangeCode[tile] + vertexState[tile] + code[tile] + stacks[tile];
}

void Memory::borrow(Index tile, int64_t bytes, const std::string &step) {
  if (bytes <= borrowed_[tile])
    return;
  if (steps_.back() != step)
    steps_.push_back(step);
  borrowed_[tile] = bytes;
  borrower_[tile] = static_cast<Index>(steps_.size() - 1);
}

int64_t Memory::Scratch::take(Index tile, int64_t bytes, int64_t alignment) {
  int64_t &address = lowest_.try_emplace(tile, memory_.floor_[tile]).first->second;
  address = alignDown(address - bytes, alignment);
  memory_.lowest_[tile] = std::min(memory_.lowest_[tile], address);
  memory_.borrow(tile, memory_.floor_[tile] - address, step_);
  return address;
}

std::vector<NamedBytes> Memory::partsOf(Index tile) const {
  return {{"variables", top_ - floor_[tile]},
          {"temporaries", borrowed_[tile]},
          {"exchange code", exchangeCode[tile]},
          {"code", code[tile]},
          {"vertex state", vertexState[tile]},
          {"stacks", graph_.target.tileBytes - top_ + stacks[tile] - graph_.target.stackBytes}};
}

std::vector<Contents> Memory::contents() const {
  const int64_t tiles = graph_.target.tiles;
  std::vector<Contents> chips(graph_.target.devices);
  for (Index tile = 0; tile < std::ssize(floor_); ++tile) {
    const std::vector<NamedBytes> parts = partsOf(tile);
    std::vector<MemoryKind> &kinds = chips[tile / tiles].kinds;
    for (size_t kind = 0; kind < parts.size(); ++kind) {
      if (kind == kinds.size())
        kinds.push_back({parts[kind].name});
      kinds[kind].tileBytes.push_back(parts[kind].bytes);
    }
  }
  for (size_t index = 0; index < pieces_.size(); ++index) {
    const Variable &variable = graph_.variables[index];
    std::map<Index, int64_t> bytes;
    for (const Piece &piece : pieces_[index])
      bytes[piece.tile] += (piece.end - piece.start) * sizeOf(variable.type);
    std::map<std::pair<int64_t, int64_t>, std::vector<std::int32_t>> shares;
    for (const auto [tile, count] : bytes)
      shares[{tile / tiles, count}].push_back(static_cast<std::int32_t>(tile % tiles));
    for (auto &[key, holders] : shares)
      chips[key.first].variables.push_back({variable.name, key.second, std::move(holders)});
  }
  return chips;
}

Failure Memory::explain(Index tile) const {
  constexpr size_t listed = 8;
  Failure failure{.device = tile / graph_.target.tiles,
                  .tile = tile % graph_.target.tiles,
                  .op = steps_[borrower_[tile]]};
  for (size_t variable = 0; variable < pieces_.size(); ++variable) {
    int64_t elements = 0;
    for (const Piece &piece : pieces_[variable])
      elements += piece.tile == tile ? piece.end - piece.start : 0;
    if (elements > 0)
      failure.largest.push_back(
          {graph_.variables[variable].name, elements * sizeOf(graph_.variables[variable].type)});
  }
  if (borrowed_[tile] > 0)
    failure.largest.push_back({"the copies for " + failure.op, borrowed_[tile]});
  const std::vector<NamedBytes> parts = partsOf(tile);
  for (const NamedBytes &part : std::span(parts).subspan(2))
    if (part.bytes > graph_.target.tileBytes / 8)
      failure.largest.push_back(part);
  std::ranges::stable_sort(failure.largest, std::greater(), &NamedBytes::bytes);
  failure.largest.resize(std::min(failure.largest.size(), listed));
  return failure;
}

void Memory::describe(Executable &executable) const {
  const Target &target = graph_.target;
  Report &report = executable.report;
  report.tilePeakBytes.resize(target.devices);
  Index fullest = 0;
  int64_t most = 0;
  for (Index tile = 0; tile < std::ssize(floor_); ++tile) {
    const int64_t bytes =
        lastingBytes(tile) + borrowed_[tile] + (target.tileBytes - target.stackBytes - top_);
    report.tilePeakBytes[tile / target.tiles].push_back(bytes);
    executable.firstAddress.push_back(std::min(floor_[tile], lowest_[tile]));
    if (bytes > most)
      std::tie(fullest, most) = std::pair(tile, bytes);
  }
  executable.contents = contents();
  report.fullestTile = partsOf(fullest);
  if (most > target.tileBytes) {
    report.failure = explain(fullest);
    report.failure->neededBytes = most;
  }
}

} // namespace quadrel::mapped
