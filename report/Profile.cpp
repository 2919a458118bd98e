#include "report/Profile.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Parallel.hpp"
#include "lib/tile/Footprint.hpp"
#include "lib/tile/Lifetimes.hpp"
#include "lib/tile/Listed.hpp"

#include <cmath>
#include <numeric>
#include <sstream>

namespace quadrel::report {
namespace {

/// A segment, and where it lies in the run.
struct Placed {
  const tile::System &system;
  tile::SystemPrices prices;
  tile::Timeline timeline;
  int64_t start = 0;
  int64_t firstOp = 0;
};

std::vector<Placed> place(const detail::Profile &profile) {
  std::vector<Placed> all;
  int64_t end = 0;
  int64_t ops = 0;
  for (const auto &[system, known] : profile.segments) {
    tile::SystemPrices prices = known ? *known : tile::assumedPrices(*system);
    tile::Timeline timeline = tile::timelineOf(*system, prices);
    const Placed &placed =
        all.emplace_back(*system, std::move(prices), std::move(timeline), end, ops);
    for (const auto &spans : placed.timeline.spans)
      if (!spans.empty())
        end = std::max(end, placed.start + spans.back().start + spans.back().cycles.total());
    ops += std::ssize(system->ops);
  }
  return all;
}

double rounded(double share) { return std::round(share * 1000) / 1000; }

double computeBalance(const tile::Layout &grid, int64_t tiles) {
  double share = static_cast<double>(grid.blocks()) / tiles;
  for (const tile::Split &split : grid.axes)
    share *= std::min(1.0, static_cast<double>(split.limit - split.origin) /
                               static_cast<double>(split.parts * split.step));
  return rounded(share);
}

/// The mean of a number for each tile, as a share of the greatest.
double balanceOf(const Axes &byTile) {
  const int64_t most = std::max<int64_t>(std::ranges::max(byTile), 1);
  return rounded(static_cast<double>(std::reduce(byTile.begin(), byTile.end())) /
                 std::ssize(byTile) / most);
}

double exchangeBalance(const tile::Superstep &step, int64_t tiles) {
  Axes received(tiles);
  for (const tile::Copy &copy : step.copies)
    for (const tile::Share &share : copy.transfer->receivers())
      received[share.block] += share.elements * copy.transfer->elementBytes;
  if (step.listed)
    for (const tile::Traffic &traffic : step.listed->received)
      received[traffic.tile] += traffic.bytes;
  return balanceOf(received);
}

/// A multiply-add counts as two. A vertex's first buffer is an operand, and its last a result.
int64_t peakFlops(const tile::Vertex &vertex, const tile::Program &program) {
  const Target &target = program.target;
  if (vertex.buffers.empty())
    return 0;
  const int64_t operandBytes = program.buffers[vertex.buffers.front()].elementBytes;
  const int64_t resultBytes = program.buffers[vertex.buffers.back()].elementBytes;
  if (vertex.work.passes == 0)
    return 2 * ceilDiv(target.vectorBytes, std::clamp<int64_t>(operandBytes, 2, 4));
  const std::string &name = program.codelets[vertex.codelet].name;
  if (operandBytes == 1)
    return 2 * (name.find("_f8") != std::string::npos ? target.macsF8 : target.macsI8);
  if (name.find("_bf16") != std::string::npos)
    return 2 * target.macsBf16;
  if (operandBytes > 2)
    return 2 * target.macsF32;
  return 2 * (resultBytes > 2 ? target.macsF16PartialsF32 : target.macsF16);
}

void describe(const tile::Superstep &superstep, const tile::Program &program, StepProfile &step) {
  const Target &target = program.target;
  if (!superstep.copies.empty() || superstep.listed)
    step.exchangeBalance = exchangeBalance(superstep, target.tiles);
  if (superstep.computeSet) {
    Axes cycles(target.tiles);
    for (const auto &[tile, count] : superstep.computeSet->cycles)
      cycles[tile] = count;
    step.computeBalance = balanceOf(cycles);
  }
  if (!superstep.vertices.empty())
    step.computeBalance = computeBalance(superstep.grid, target.tiles);
  for (const tile::Vertex &vertex : superstep.vertices) {
    step.codelets.emplace_back(program.codelets[vertex.codelet].name,
                               step.times * tile::cycles(vertex.work, target));
    step.peakFlops = std::max(step.peakFlops, peakFlops(vertex, program));
  }
}

std::string transferOf(const tile::OffChip &step) {
  using Kind = tile::OffChip::Kind;
  if (step.kind == Kind::Meet)
    return step.collective.empty() ? "meeting" : step.collective;
  if (step.kind == Kind::Post || step.kind == Kind::Finish)
    return step.kind == Kind::Post ? "room for a transfer" : "wait for a transfer";
  if (step.kind == Kind::Lookup)
    return "lookup in Streaming Memory";
  if (step.kind == Kind::Update)
    return "update in Streaming Memory";
  const bool writes = !step.moves.empty() && step.moves.front().outgoing;
  return std::string(step.kind == Kind::Start ? "start of a " : "wait for a ") +
         (writes ? "write to" : "read from") + " Streaming Memory";
}

void appendSteps(const Placed &segment, int64_t chip, ChipProfile &profile) {
  const tile::Program &program = segment.system.chips[chip];
  for (const auto [step, start, end, bytes] : segment.timeline.flights[chip])
    profile.flights.push_back(
        {std::ssize(profile.steps) + step, segment.start + start, segment.start + end, bytes});
  size_t index = 0;
  tile::forEachStep(program.steps, [&](const tile::Step &written) {
    const tile::Clock::Price &price = segment.prices[chip][index];
    const tile::Timeline::Span &span = segment.timeline.spans[chip][index++];
    StepProfile step{.op = segment.firstOp + segment.system.opsOfChips[chip][written.op],
                     .times = price.times,
                     .start = segment.start + span.start,
                     .cycles = span.cycles,
                     .isCritical = span.isCritical,
                     .exchangedBytes = price.exchangedBytes * price.times};
    if (const auto *superstep = std::get_if<tile::Superstep>(&written.action))
      describe(*superstep, program, step);
    if (const auto *offChip = std::get_if<tile::OffChip>(&written.action)) {
      step.transfer = transferOf(*offChip);
      step.transferBytes = offChip->bytes();
    }
    profile.steps.push_back(std::move(step));
  });
}

/// Its steps are to follow those that the profile has. A tile's kinds are of its fullest program.
void appendMemory(const tile::Program &program, ChipProfile &profile) {
  const int64_t firstStep = std::ssize(profile.steps);
  const std::vector<tile::LiveRange> ranges = tile::liveRangesOf(program);
  for (size_t id = 0; id < ranges.size(); ++id) {
    if (ranges[id].first > ranges[id].last)
      continue;
    const tile::Buffer &buffer = program.buffers[id];
    profile.tensors.push_back({buffer.name, buffer.blockBytes(),
                               LiveTensor::Stretch{buffer.firstTile, buffer.layout.blocks()},
                               firstStep + ranges[id].first, firstStep + ranges[id].last});
    if (buffer.residence)
      profile.tensors.back().tiles = buffer.residence->tiles;
  }
  if (program.mapping) {
    int64_t lastStep = firstStep - 1;
    tile::forEachStep(program.steps, [&](const tile::Step &) { ++lastStep; });
    for (const auto &[name, bytes, tiles] : program.mapping->variables)
      profile.tensors.push_back({name, bytes, tiles, firstStep, std::max(firstStep, lastStep)});
  }
  profile.streamingBytes = std::max(profile.streamingBytes, tile::streamingBytesOf(program));

  const tile::Footprint footprint = tile::footprintOf(program);
  if (profile.kinds.empty())
    for (const NamedBytes &part : footprint.partsOf(0))
      profile.kinds.push_back({part.name, Axes(program.target.tiles)});
  for (int64_t tile = 0; tile < program.target.tiles; ++tile) {
    int64_t peak = 0;
    for (const MemoryKind &kind : profile.kinds)
      peak += kind.tileBytes[tile];
    if (footprint.total(tile) < peak)
      continue;
    auto kind = profile.kinds.begin();
    for (const NamedBytes &part : footprint.partsOf(tile))
      kind++->tileBytes[tile] = part.bytes;
  }
}

/// The chip of each segment that a device is, or -1 where it is idle.
Axes rolesOf(int64_t device, const std::vector<Placed> &segments) {
  Axes roles;
  for (const Placed &segment : segments) {
    const int64_t chips = std::ssize(segment.system.chips);
    roles.push_back(device < chips * segment.system.sharding.replicas ? device % chips : -1);
  }
  return roles;
}

SystemProfile opsAsSteps(const Report &report) {
  SystemProfile system{
      .chips = std::vector<ChipProfile>(std::max<size_t>(report.tilePeakBytes.size(), 1))};
  for (size_t chip = 0; chip < system.chips.size(); ++chip)
    system.chipOfDevice.push_back(static_cast<int64_t>(chip));
  std::vector<StepProfile> &steps = system.chips.front().steps;
  int64_t now = 0;
  for (const OpReport &op : report.ops) {
    steps.push_back({.op = std::ssize(steps), .times = 1, .start = now, .cycles = op.cycles});
    now += op.cycles.total();
  }
  return system;
}

std::vector<std::string> partsOf(const std::string &path, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(path);
  for (std::string part; std::getline(stream, part, separator);)
    if (!part.empty())
      parts.push_back(part);
  return parts;
}

/// "encoder.layer.0" is "encoder" and "layer.0": an index stays with its list.
std::vector<std::string> modulesOf(const std::string &path) {
  std::vector<std::string> modules;
  for (const std::string &part : partsOf(path, '.')) {
    if (!modules.empty() && part.find_first_not_of("0123456789") == std::string::npos)
      modules.back() += "." + part;
    else
      modules.push_back(part);
  }
  return modules;
}

} // namespace

SystemProfile systemOf(const Report &report) {
  const std::vector<Placed> segments = place(profileOf(report));
  if (segments.empty())
    return opsAsSteps(report);
  SystemProfile system;
  std::vector<Axes> roles;
  for (int64_t device = 0; device < report.devices; ++device) {
    const Axes own = rolesOf(device, segments);
    const int64_t chip = std::ranges::find(roles, own) - roles.begin();
    system.chipOfDevice.push_back(std::ranges::max(own) < 0 ? -1 : chip);
    if (system.chipOfDevice.back() == std::ssize(roles))
      roles.push_back(own);
  }
  system.chips.resize(roles.size());
  inParallel(roles.size(), [&](size_t device) {
    ChipProfile &profile = system.chips[device];
    for (size_t i = 0; i < segments.size(); ++i) {
      const int64_t chip = roles[device][i];
      if (chip < 0)
        continue;
      const size_t first = profile.steps.size();
      appendMemory(segments[i].system.chips[chip], profile);
      appendSteps(segments[i], chip, profile);
      // A device that is only a replica in this segment is not on the run's path.
      for (size_t step = first; chip != device && step < profile.steps.size(); ++step)
        profile.steps[step].isCritical = false;
    }
  });
  return system;
}

const detail::Profile &profileOf(const Report &report) {
  static const detail::Profile none;
  return report.profile ? *report.profile : none;
}

std::string nameOf(const detail::Profile &profile) {
  return profile.model ? detail::ModelState::of(*profile.model).name : "The program";
}

std::vector<std::string> scopeOf(const detail::Profile &profile, const OpReport &op) {
  if (op.nodes.empty())
    return {};
  if (profile.model) {
    const auto &modules = frontEndOf(*profile.model).description().scopes;
    if (const auto found = modules.find(op.nodes.front()); found != modules.end())
      return modulesOf(found->second);
  }
  // Other exporters name a node by its path, as in "/encoder/layer.0/MatMul".
  std::vector<std::string> scope = partsOf(op.nodes.front(), '/');
  if (!scope.empty())
    scope.pop_back();
  return scope;
}

} // namespace quadrel::report
