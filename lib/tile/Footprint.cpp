#include "lib/tile/Footprint.hpp"

#include "lib/tile/Lifetimes.hpp"
#include "lib/tile/Listed.hpp"

#include <fmt/core.h>

#include <map>
#include <numeric>
#include <set>

namespace quadrel::tile {
namespace {

struct Larger {
  int64_t operator()(int64_t a, int64_t b) const { return std::max(a, b); }
};

/// Most things occupy a stretch of tiles, and most stretches start at tile 0. A thing is recorded
/// at its last tile, and then spread downwards.
template <typename Join> class Stretches {
public:
  void add(int64_t first, int64_t tiles, int64_t bytes) {
    Axes &ends = byFirst_[first];
    ends.resize(std::max(std::ssize(ends), tiles));
    ends[tiles - 1] = Join()(ends[tiles - 1], bytes);
  }

  void joinTo(Axes &byTile) const {
    for (const auto &[first, ends] : byFirst_)
      for (int64_t i = std::ssize(ends) - 1, bytes = 0; i >= 0; --i) {
        bytes = Join()(bytes, ends[i]);
        byTile[first + i] = Join()(byTile[first + i], bytes);
      }
  }

private:
  std::map<int64_t, Axes> byFirst_;
};

int64_t bytesOn(const Buffer &buffer, int64_t tile) {
  const int64_t block = tile - buffer.firstTile;
  const int64_t blocks = buffer.residence ? std::ranges::count(buffer.residence->tiles, tile)
                                          : int64_t{block >= 0 && block < buffer.layout.blocks()};
  return blocks * buffer.blockBytes();
}

void countData(const Program &program, Footprint &footprint) {
  if (program.mapping) {
    footprint.weights = program.mapping->variableBytes;
    footprint.temporaries = program.mapping->scratchBytes;
  }
  Stretches<Larger> ends;
  for (const Buffer &buffer : program.buffers) {
    const int64_t bytes = buffer.blockBytes();
    if (buffer.residence) {
      for (const int64_t tile : buffer.residence->tiles)
        footprint.weights[tile] += bytes;
    } else if (!buffer.isMapped) {
      ends.add(buffer.firstTile, buffer.layout.blocks(), buffer.offset + bytes);
    }
  }
  ends.joinTo(footprint.temporaries);
}

void countExchangeCode(const Program &program, Footprint &footprint) {
  const int64_t perMessage = program.target.messageCodeBytes;
  // Exchange code counts addresses from base registers, so repeated layers call one piece of it.
  // A weight's blocks are on tiles of their own choosing, which the code names.
  std::set<std::tuple<uint64_t, int64_t, std::vector<std::int32_t>>> seen;
  std::set<const ListedExchange *> seenLists;
  const auto count = [&](const Copy &copy) {
    const Buffer &source = program.buffers[copy.from];
    const int64_t first = program.buffers[copy.to].firstTile;
    if (!seen.emplace(copy.transfer->pattern, first,
                      source.residence ? source.residence->tiles : std::vector<std::int32_t>())
             .second)
      return;
    for (const Share &share : copy.transfer->receivers())
      footprint.exchangeCode[first + share.block] += share.messages * perMessage;
    if (!source.residence || !source.residence->tiles.empty())
      for (const Share &share : copy.transfer->senders())
        footprint.exchangeCode[source.tileOf(share.block)] += share.messages * perMessage;
  };
  const auto countListed = [&](const ListedExchange &exchange) {
    if (seenLists.insert(&exchange).second)
      for (const auto *side : {&exchange.sent, &exchange.received})
        for (const Traffic &traffic : *side)
          footprint.exchangeCode[traffic.tile] += traffic.messages * perMessage;
  };
  const auto countMove = [&](const Move &move) {
    if (move.listed)
      return countListed(*move.listed);
    const int64_t first = program.buffers[move.buffer].firstTile;
    if (seen.emplace(move.transfer->pattern, first, std::vector<std::int32_t>()).second)
      for (const Share &share :
           move.outgoing ? move.transfer->senders() : move.transfer->receivers())
        footprint.exchangeCode[first + share.block] += perMessage;
  };
  forEachStep(program.steps, [&](const Step &step) {
    if (const auto *superstep = std::get_if<Superstep>(&step.action)) {
      std::ranges::for_each(superstep->copies, count);
      if (superstep->listed)
        countListed(*superstep->listed);
    } else if (const auto *offChip = std::get_if<OffChip>(&step.action)) {
      std::ranges::for_each(offChip->moves, countMove);
    }
  });
}

void countCode(const Program &program, Footprint &footprint) {
  const Target &target = program.target;
  // By codelet: its first tile, and how many call it.
  std::vector<std::pair<int64_t, int64_t>> codeletTiles(program.codelets.size());
  // Calls that differ only in their addresses share a vertex. The step's own code holds those.
  std::set<std::tuple<std::int32_t, int64_t, Axes>> vertices;
  Stretches<std::plus<>> code;
  Stretches<std::plus<>> state;
  int64_t steps = 0;
  forEachStep(program.steps, [&](const Step &step) {
    steps += step.sharesCode ? 0 : 1;
    const auto *superstep = std::get_if<Superstep>(&step.action);
    if (superstep == nullptr)
      return;
    const int64_t tiles = superstep->grid.blocks();
    for (const Vertex &vertex : superstep->vertices) {
      if (vertices.emplace(vertex.codelet, tiles, vertex.constants).second)
        state.add(superstep->firstTile, tiles, target.vertexStateBytes);
      auto &callers = codeletTiles[vertex.codelet];
      callers = {superstep->firstTile, std::max(callers.second, tiles)};
    }
  });
  code.add(0, target.tiles, target.baseCodeBytes + (steps * target.stepCodeBytes));
  for (size_t codelet = 0; codelet < codeletTiles.size(); ++codelet)
    if (const auto [first, tiles] = codeletTiles[codelet]; tiles > 0)
      code.add(first, tiles, program.codelets[codelet].codeBytes);
  code.joinTo(footprint.code);
  state.joinTo(footprint.vertexState);
}

void countComputeSets(const Program &program, Footprint &footprint) {
  std::set<const ComputeSet *> seen;
  std::set<std::pair<int64_t, int64_t>> present;
  footprint.frames.resize(program.target.tiles);
  forEachStep(program.steps, [&](const Step &step) {
    const auto *superstep = std::get_if<Superstep>(&step.action);
    const ComputeSet *set = superstep != nullptr ? superstep->computeSet.get() : nullptr;
    if (set == nullptr || !seen.insert(set).second)
      return;
    for (const auto &[tile, bytes] : set->stateBytes)
      footprint.vertexState[tile] += bytes;
    for (const auto &[tile, number] : set->classes)
      present.emplace(tile, number);
  });
  for (const auto &[tile, number] : present) {
    const VertexClass &type = program.mapping->code->classes[number];
    footprint.code[tile] += type.codeBytes;
    footprint.frames[tile] =
        std::max(footprint.frames[tile], type.stackBytes * program.target.workers);
  }
}

/// The op during which a tile holds most, and the temporaries that are live then.
std::pair<int64_t, std::set<BufferId>> fullestMoment(const Program &program, int64_t tile) {
  Axes ops;
  forEachStep(program.steps, [&](const Step &step) { ops.push_back(step.op); });
  if (ops.empty())
    return {};
  const std::vector<LiveRange> ranges = liveRangesOf(program);
  Axes bytes(ops.size() + 1);
  for (size_t id = 0; id < ranges.size(); ++id) {
    if (program.buffers[id].residence || ranges[id].first > ranges[id].last)
      continue;
    bytes[ranges[id].first] += bytesOn(program.buffers[id], tile);
    bytes[ranges[id].last + 1] -= bytesOn(program.buffers[id], tile);
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  const int64_t step = std::ranges::max_element(bytes) - bytes.begin();
  std::set<BufferId> live;
  for (BufferId id = 0; id < std::ssize(ranges); ++id)
    if (ranges[id].first <= step && step <= ranges[id].last)
      live.insert(id);
  return {ops[step], live};
}

/// Adds what a tile of a program that was mapped by hand holds beside its buffers. If its scratch
/// is what takes most room, the op to blame is the one that needs that.
void explainMapping(const Program &program, const Footprint &footprint, Failure &failure,
                    std::map<std::string, int64_t> &byName) {
  const Mapping &mapping = *program.mapping;
  const int64_t tile = failure.tile;
  for (const Mapping::Share &share : mapping.variables)
    byName[share.name] += std::ranges::binary_search(share.tiles, tile) ? share.bytes : 0;
  if (footprint.temporaries[tile] == 0) {
    failure.op = "load";
  } else if (mapping.scratchBytes[tile] == footprint.temporaries[tile]) {
    failure.op = program.ops[mapping.scratchOps[tile]].name;
    byName["the copies for " + failure.op] = mapping.scratchBytes[tile];
  }
  const std::vector<NamedBytes> parts = footprint.partsOf(tile);
  for (const NamedBytes &part : std::span(parts).subspan(2))
    if (part.bytes > program.target.tileBytes / 8)
      byName[part.name] += part.bytes;
}

Failure explain(const Program &program, const Footprint &footprint, int64_t tile) {
  constexpr size_t listed = 8;
  const auto [op, live] = fullestMoment(program, tile);
  Failure failure{.tile = tile, .neededBytes = footprint.total(tile)};
  failure.op = program.ops.empty() ? "" : program.ops[op].name;
  std::map<std::string, int64_t> byName;
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id)
    if (const Buffer &buffer = program.buffers[id]; buffer.residence || live.contains(id))
      byName[buffer.name] += bytesOn(buffer, tile);
  if (program.mapping)
    explainMapping(program, footprint, failure, byName);
  for (const auto &[name, bytes] : byName)
    if (bytes > 0)
      failure.largest.push_back({name, bytes});
  std::ranges::stable_sort(failure.largest, std::greater<>(), &NamedBytes::bytes);
  failure.largest.resize(std::min(failure.largest.size(), listed));

  constexpr double mebibyte = 1 << 20;
  const int64_t weights = std::reduce(footprint.weights.begin(), footprint.weights.end());
  const int64_t capacity = program.target.tiles * program.target.tileBytes;
  if (weights > capacity && !program.mapping)
    failure.advice.push_back(fmt::format(
        "the weights alone take {:.1f} MiB, and the chip has {:.1f} MiB",
        static_cast<double>(weights) / mebibyte, static_cast<double>(capacity) / mebibyte));
  return failure;
}

} // namespace

std::vector<NamedBytes> Footprint::partsOf(int64_t tile) const {
  return {{frames.empty() ? "weights" : "variables", weights[tile]},
          {"temporaries", temporaries[tile]},
          {"exchange code", exchangeCode[tile]},
          {"code", code[tile]},
          {"vertex state", vertexState[tile]},
          {"stacks", stacksOn(tile)}};
}

int64_t Footprint::fullestTile() const {
  int64_t fullest = 0;
  for (int64_t tile = 1; tile < std::ssize(code); ++tile)
    if (total(tile) > total(fullest))
      fullest = tile;
  return fullest;
}

Footprint footprintOf(const Program &program) {
  const Axes zeros(program.target.tiles);
  Footprint footprint{zeros, zeros, zeros, zeros, zeros, program.target.stackBytes};
  countData(program, footprint);
  countExchangeCode(program, footprint);
  countCode(program, footprint);
  if (program.mapping)
    countComputeSets(program, footprint);
  return footprint;
}

void describeMemory(const Program &program, Report &report) {
  const Footprint footprint = footprintOf(program);
  report.tilePeakBytes.assign(1, {});
  for (int64_t tile = 0; tile < program.target.tiles; ++tile)
    report.tilePeakBytes[0].push_back(footprint.total(tile));
  const int64_t tile = footprint.fullestTile();
  report.fullestTile = footprint.partsOf(tile);
  if (footprint.total(tile) > program.target.tileBytes)
    report.failure = explain(program, footprint, tile);
}

} // namespace quadrel::tile
