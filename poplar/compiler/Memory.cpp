#include "poplar/compiler/Memory.hpp"

#include "compiler/kernel/Packing.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

using tile::bufferAlignment;

/// `alignment` is a power of two, and the address may be negative.
int64_t alignDown(int64_t address, int64_t alignment) { return address & -alignment; }

} // namespace

Memory::Memory(const Graph &graph, const Schedule &schedule,
               const std::map<Index, Lifetime> &lifetimes)
    : graph_(graph),
      top_(alignDown(graph.target.tileBytes - graph.target.stackBytes, bufferAlignment)),
      pieces_(graph.variables.size()), floor_(graph.target.tiles * graph.target.devices, top_),
      scratchBytes_(floor_.size()), scratchOps_(floor_.size()) {
  placeHomes(schedule.homes);
  for (Index variable = 0; variable < std::ssize(graph.variables); ++variable)
    if (schedule.isStored[variable] && !lifetimes.contains(variable) &&
        !schedule.homes.contains(variable))
      placeLasting(variable);
  placeResults(lifetimes);
  for (const int64_t address : floor_)
    variableBytes_.push_back(graph.target.tileBytes - graph.target.stackBytes - address);
}

// The widest go first, so that those which start on one tile leave no gaps.
void Memory::placeHomes(const Homes &homes) {
  std::multimap<int64_t, Index, std::greater<>> order;
  for (const auto &[variable, home] : homes)
    order.emplace(home.layout.blocks(), variable);
  for (const auto &[blocks, variable] : order) {
    const Home &home = homes.at(variable);
    const int64_t elementBytes = sizeOf(graph_.variables[variable].type);
    const std::span floors = std::span(floor_).subspan(home.firstTile, blocks);
    const int64_t address = std::ranges::min(floors) -
                            roundUp(home.layout.blockElements() * elementBytes, bufferAlignment);
    std::ranges::fill(floors, address);
    forEachStretch(home.layout, [&](const Stretch &stretch) {
      pieces_[variable].push_back({stretch.start, stretch.start + stretch.count,
                                   address + (stretch.offset * elementBytes),
                                   static_cast<Index>(home.firstTile + stretch.block)});
      return true;
    });
  }
}

void Memory::placeLasting(Index variable) {
  cut(variable);
  const int64_t least = std::max<int64_t>(4, sizeOf(graph_.variables[variable].type));
  ByTile addresses = bytesOf(variable);
  for (auto &[tile, bytes] : addresses)
    bytes = floor_[tile] =
        alignDown(floor_[tile] - bytes, bytes >= bufferAlignment ? bufferAlignment : least);
  place(variable, std::move(addresses));
}

void Memory::placeResults(const std::map<Index, Lifetime> &lifetimes) {
  std::vector<std::vector<compiler::Allocation>> allocations(floor_.size());
  for (const auto &[variable, lifetime] : lifetimes) {
    cut(variable);
    for (const auto &[tile, bytes] : bytesOf(variable))
      allocations[tile].push_back({lifetime, roundUp(bytes, bufferAlignment)});
  }
  std::vector<Axes> offsets;
  for (size_t tile = 0; tile < floor_.size(); ++tile) {
    const Axes &own = offsets.emplace_back(compiler::packAllocations(allocations[tile]));
    int64_t bytes = 0;
    for (size_t i = 0; i < own.size(); ++i)
      bytes = std::max(bytes, own[i] + allocations[tile][i].bytes);
    floor_[tile] = alignDown(floor_[tile], bufferAlignment) - bytes;
  }
  Axes next(floor_.size());
  for (const auto &[variable, lifetime] : lifetimes) {
    ByTile addresses = bytesOf(variable);
    for (auto &[tile, address] : addresses)
      address = floor_[tile] + offsets[tile][next[tile]++];
    place(variable, std::move(addresses));
  }
}

void Memory::cut(Index index) {
  const Variable &variable = graph_.variables[index];
  std::vector<Piece> &pieces = pieces_[index];
  pieces.reserve(variable.pieces.size());
  for (const auto &[start, piece] : variable.pieces)
    pieces.push_back({start, piece.end, 0, piece.tile});
  if (variable.follows >= 0 && graph_.vertices[variable.follows].tile != noTile)
    pieces.push_back({0, variable.size, 0, graph_.vertices[variable.follows].tile});
}

Memory::ByTile Memory::bytesOf(Index variable) const {
  const int64_t elementBytes = sizeOf(graph_.variables[variable].type);
  ByTile bytes;
  for (const Piece &piece : pieces_[variable])
    bytes[piece.tile] += (piece.end - piece.start) * elementBytes;
  return bytes;
}

void Memory::place(Index variable, ByTile addresses) {
  const int64_t elementBytes = sizeOf(graph_.variables[variable].type);
  for (Piece &piece : pieces_[variable]) {
    int64_t &address = addresses[piece.tile];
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

std::vector<ByteMove> Memory::load(Index variable) const {
  const int64_t bytes = sizeOf(graph_.variables[variable].type);
  std::vector<ByteMove> moves;
  for (const Piece &piece : pieces_[variable])
    moves.push_back({offTile, piece.tile, piece.start * bytes, piece.address,
                     (piece.end - piece.start) * bytes});
  return moves;
}

int64_t Memory::keep(Index tile, int64_t bytes) { return floor_[tile] -= bytes; }

int64_t Memory::Scratch::take(Index tile, int64_t bytes, int64_t alignment) {
  int64_t &address = lowest_.try_emplace(tile, memory_.floor_[tile]).first->second;
  address = alignDown(address - bytes, alignment);
  if (const int64_t taken = memory_.floor_[tile] - address; taken > memory_.scratchBytes_[tile]) {
    memory_.scratchBytes_[tile] = taken;
    memory_.scratchOps_[tile] = op_;
  }
  return address;
}

std::vector<tile::Mapping> Memory::mappings(int64_t chipTiles) const {
  std::vector<tile::Mapping> chips(floor_.size() / chipTiles);
  for (size_t tile = 0; tile < floor_.size(); ++tile) {
    tile::Mapping &chip = chips[tile / chipTiles];
    chip.variableBytes.push_back(variableBytes_[tile]);
    chip.scratchBytes.push_back(scratchBytes_[tile]);
    chip.firstAddress.push_back(floor_[tile] - scratchBytes_[tile]);
    chip.scratchOps.push_back(scratchOps_[tile]);
  }
  for (Index variable = 0; variable < std::ssize(pieces_); ++variable) {
    std::map<std::pair<int64_t, int64_t>, std::vector<std::int32_t>> shares;
    for (const auto [tile, bytes] : bytesOf(variable))
      shares[{tile / chipTiles, bytes}].push_back(static_cast<std::int32_t>(tile % chipTiles));
    for (auto &[key, holders] : shares)
      chips[key.first].variables.push_back(
          {graph_.variables[variable].name, key.second, std::move(holders)});
  }
  return chips;
}

} // namespace quadrel::mapped
