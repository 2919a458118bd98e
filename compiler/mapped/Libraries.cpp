#include "compiler/mapped/Libraries.hpp"

#include "compiler/tile/Compile.hpp"
#include "lib/support/Fail.hpp"
#include "lib/tile/Footprint.hpp"
#include "lib/tile/Measure.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

/// A view's places, by the row-major indices of its elements.
class Places {
public:
  explicit Places(std::vector<Span> spans) : spans_(std::move(spans)) {
    for (const Span &span : spans_)
      starts_.push_back(starts_.back() + span.count);
  }

  void select(Run run, std::vector<Span> &selected) const {
    selected.clear();
    while (run.count > 0) {
      const auto index = std::ranges::upper_bound(starts_, run.start) - starts_.begin() - 1;
      const Span &span = spans_[index];
      const int64_t count = countWithin(run, starts_[index], starts_[index + 1]);
      selected.push_back({span.tile, span.address + ((run.start - starts_[index]) * span.step),
                          count, run.stride * span.step});
      run.start += count * run.stride;
      run.count -= count;
    }
  }

private:
  std::vector<Span> spans_;
  Axes starts_{0};
};

/// Visits the runs that fill one block of a transfer's destination, with their groups' offsets
/// added.
template <typename Visit>
void forEachRun(const tile::Transfer &transfer, int64_t block, const Visit &visit, size_t level = 0,
                const tile::Run &base = {}) {
  const tile::TransferGroup &group = transfer.groups[level];
  int64_t part = 0;
  for (const int64_t axis : group.axes)
    part = (part * transfer.destination.axes[axis].parts) +
           transfer.destination.axes[axis].partOf(block);
  for (int64_t index = group.firstRun[part]; index < group.firstRun[part + 1]; ++index) {
    tile::Run run = group.runs[index];
    run.block += base.block;
    run.from += base.from;
    run.to += base.to;
    if (level + 1 == transfer.groups.size())
      visit(run);
    else
      for (int64_t i = 0; i < run.count; ++i, run.from += run.fromStep, run.to += run.toStep)
        forEachRun(transfer, block, visit, level + 1, run);
  }
}

/// Adds the moves that do a copy's job, with `places` standing for the host.
void redirect(const tile::HostCopy &copy, bool toHost, const tile::Buffer &buffer,
              const Places &places, Index firstTile, std::vector<Move> &moves) {
  const int64_t bytes = buffer.elementBytes;
  std::vector<Span> variables;
  for (int64_t block = 0; block < copy.transfer->destination.blocks(); ++block)
    forEachRun(*copy.transfer, block, [&](const tile::Run &run) {
      const int64_t own = toHost ? run.block : block;
      const Span inBuffer{static_cast<Index>(firstTile + buffer.tileOf(own)),
                          buffer.addressOf(own) + ((toHost ? run.from : run.to) * bytes), run.count,
                          (toHost ? run.fromStep : run.toStep) * bytes};
      places.select({0, toHost ? run.to : run.from, run.count, toHost ? run.toStep : run.fromStep},
                    variables);
      if (toHost)
        addMoves({&inBuffer, 1}, variables, bytes, moves);
      else
        addMoves(variables, {&inBuffer, 1}, bytes, moves);
    });
}

/// The planner takes every tile to be as full as the fullest. If no plan fits that, one that needs
/// more may still fit the tiles as they are.
tile::Program planInRoom(const Graph &graph, const node::Dataflow &calls, const Memory &memory,
                         bool generateCode) {
  Target target = graph.target;
  target.devices = 1;
  target.tiles = calls.tiles.count;
  int64_t taken = 0;
  for (Index tile = 0; tile < calls.tiles.count; ++tile)
    taken = std::max(taken, memory.lastingBytes(calls.tiles.first + tile));
  const int64_t whole = target.tileBytes;
  target.tileBytes =
      std::clamp(whole - taken + target.baseCodeBytes + target.stackBytes, whole / 32, whole);
  for (bool isFirst = true;; isFirst = false) {
    tile::Program program =
        compiler::compileForTiles({calls.function}, target, {.generateCode = generateCode});
    const tile::Footprint footprint = tile::footprintOf(program);
    const int64_t needed = footprint.total(footprint.fullestTile());
    if (needed <= target.tileBytes || target.tileBytes == whole) {
      program.target.tileBytes = whole;
      return program;
    }
    target.tileBytes = isFirst ? std::min(needed, whole) : whole;
  }
}

/// The exchanges that stand for the host's copies come before all the other steps, or after.
void requireHostAtEnds(const tile::Program &program) {
  const auto phaseOf = [](const tile::Step &step) {
    const auto *stream = std::get_if<tile::HostStream>(&step.action);
    return stream == nullptr ? 1 : 2 * int{stream->toHost};
  };
  if (!std::ranges::is_sorted(program.steps, {}, phaseOf))
    fail<Error>("internal error: a library operation goes to the host between its steps");
}

void count(const tile::Program &program, const Node &calls, Index firstTile, Memory &memory) {
  const tile::Footprint footprint = tile::footprintOf(program);
  for (Index own = 0; own < program.target.tiles; ++own) {
    const Index tile = firstTile + own;
    memory.borrow(tile, footprint.temporaries[own], calls.name);
    memory.code[tile] += footprint.code[own] - program.target.baseCodeBytes;
    memory.exchangeCode[tile] += footprint.exchangeCode[own];
    memory.vertexState[tile] += footprint.vertexState[own];
  }
}

} // namespace

PlannedLibrary planLibrary(const Graph &graph, const Node &calls, Memory &memory,
                           bool generateCode) {
  const auto &flow = std::get<node::Dataflow>(calls.action);
  const Index firstTile = flow.tiles.first;
  std::array<std::vector<Places>, 2> ports;
  for (const View &view : flow.inputs)
    ports[0].emplace_back(memory.locate(view));
  for (const View &view : flow.outputs)
    ports[1].emplace_back(memory.locate(view));

  tile::Program program = planInRoom(graph, flow, memory, generateCode);
  for (tile::Buffer &buffer : program.buffers)
    for (size_t block = 0; buffer.residence && block < buffer.residence->tiles.size(); ++block)
      buffer.residence->addresses[block] =
          memory.keep(firstTile + buffer.residence->tiles[block], buffer.blockBytes());

  requireHostAtEnds(program);
  PlannedLibrary planned;
  std::erase_if(program.steps, [&](const tile::Step &step) {
    const auto *stream = std::get_if<tile::HostStream>(&step.action);
    if (stream != nullptr)
      for (const tile::HostCopy &copy : stream->copies)
        redirect(copy, stream->toHost, program.buffers[copy.buffer],
                 ports[stream->toHost ? 1 : 0][copy.port], firstTile,
                 stream->toHost ? planned.after : planned.before);
    return stream != nullptr;
  });
  program.inputs.clear();
  program.outputs.clear();
  count(program, calls, firstTile, memory);

  Report report = tile::measure(program);
  std::erase_if(report.ops, [](const OpReport &op) { return op.cycles.total() == 0; });
  planned.ops = std::move(report.ops);
  planned.assumptions = std::move(report.assumptions);
  planned.program = std::make_shared<const tile::Program>(std::move(program));
  return planned;
}

} // namespace quadrel::mapped
