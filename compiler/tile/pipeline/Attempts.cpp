#include "compiler/tile/pipeline/Attempts.hpp"

#include "compiler/mlir/Support.hpp"
#include "compiler/tile/pipeline/Finish.hpp"
#include "compiler/tile/pipeline/Record.hpp"
#include "compiler/tile/system/LowerSystem.hpp"
#include "lib/support/Fail.hpp"
#include "lib/tile/Footprint.hpp"
#include "lib/tile/Measure.hpp"
#include "lib/tile/Mesh.hpp"

namespace quadrel::compiler {
namespace {

void describePorts(const KernelProgram &kernels, tile::Program &program) {
  for (const Port &port : kernels.inputs) {
    program.inputs.push_back(port.type);
    program.roles.push_back(port.role);
  }
  for (const Port &port : kernels.outputs) {
    if (port.overwrites)
      program.updates[std::ssize(program.outputs)] = *port.overwrites;
    program.outputs.push_back(port.type);
  }
}

} // namespace

double Attempt::cycles(bool forThroughput) {
  if (!times_) {
    Report report;
    tile::describeTime(system, tile::assumedPrices(system), report);
    const auto latency = static_cast<double>(report.cycles.total());
    times_ = {latency,
              report.runsPerSecond > 0 ? system.target.clockHz / report.runsPerSecond : latency};
  }
  return forThroughput ? times_->period : times_->latency;
}

bool Attempt::beats(Attempt &other, bool forThroughput) {
  return fits() && other.fits() ? cycles(forThroughput) < other.cycles(forThroughput)
                                : peakBytes < other.peakBytes;
}

Attempts::Attempts(const KernelProgram &kernels, const Target &target, const Options &options,
                   bool isTraining)
    : kernels_(kernels), target_(target), options_(options), isTraining_(isTraining),
      context_(makeContext()) {
  context_->loadDialect<tiled::TileDialect>();
}

Planner &Attempts::plannerFor(const Budget &budget) {
  // A step of training has thousands of different exchanges.
  const bool savesCode = budget.savesCode || isTraining_;
  Target seen = savesCode ? planningTargetOf(target_) : target_;
  // Fewer tiles still lie in the whole chip's rows.
  if (const std::optional<tile::Mesh> mesh = tile::Mesh::of(target_))
    seen.meshColumns = mesh->columns;
  seen.tiles = budget.streams || budget.overlapped > 0 ? computeTiles(target_) : target_.tiles;
  return plannings_.try_emplace({seen.tiles, savesCode}, seen, savesCode).first->second.planner;
}

void Attempts::startAfresh() {
  for (auto &[key, planning] : plannings_)
    planning.planner.forgetChoices();
}

mlir::ModuleOp Attempts::addModule(Attempt &attempt) {
  return *attempt.modules.emplace_back(
      mlir::ModuleOp::create(mlir::UnknownLoc::get(context_.get())));
}

void Attempts::addChip(Attempt &attempt, Lowered lowered, const Budget &budget) {
  mlir::OwningOpRef<mlir::ModuleOp> &module = attempt.modules[attempt.system.chips.size()];
  tile::Program &program = attempt.system.chips.emplace_back(target_, kernels_.preparation);
  describePorts(kernels_, program);
  attempt.codelets.push_back(lowered.codelets);
  tiled::finishProgram(*module, std::move(lowered), plannerFor(budget).transfers(),
                       {budget.streams ? budget.inFlight : 0, budget.overlapped}, program);
  if (!options_.emits(Phase::Tile))
    module = {};

  const tile::Footprint footprint = tile::footprintOf(program);
  const int64_t tile = footprint.fullestTile();
  attempt.overflows.push_back({footprint.weights[tile], footprint.total(tile) - target_.tileBytes,
                               footprint.exchangeCode[tile]});
  if (footprint.total(tile) > attempt.peakBytes) {
    attempt.peakBytes = footprint.total(tile);
    attempt.codeBytes = attempt.peakBytes - footprint.weights[tile] - footprint.temporaries[tile];
  }
}

Attempt Attempts::make(const Scheme &scheme, const Budget &budget) {
  Planner &planner = plannerFor(budget);
  planner.begin(budget.reads);
  Attempt attempt;
  std::deque<tiled::Recorder> recorders;
  std::vector<Builder *> builders(scheme.sharding.chips());
  for (Builder *&builder : builders)
    builder = &recorders.emplace_back(addModule(attempt));
  if (scheme.graph == nullptr) {
    addChip(attempt,
            lowerProgram(kernels_, options_.partials, budget.policy, planner, *builders[0]),
            budget);
    attempt.system = tile::System::of(std::move(attempt.system.chips.front()));
    attempt.system.sharding = scheme.sharding;
  } else {
    LoweredSystem lowered = lowerSystem(scheme, budget, options_.partials, planner, builders);
    attempt.system = {
        target_, scheme.sharding, {}, std::move(lowered.ops), std::move(lowered.opsOfChips)};
    for (Lowered &chip : lowered.chips)
      addChip(attempt, std::move(chip), budget);
  }
  for (const Builder *builder : builders)
    attempt.steps += builder->steps();
  Planner::Notes notes = planner.takeNotes();
  attempt.reads = std::make_shared<const Reads>(std::move(notes.reads));
  attempt.forgoneCycles = notes.forgoneCycles / static_cast<double>(scheme.sharding.chips());
  if (const int64_t bytes = tile::machineStreamingBytesOf(attempt.system);
      bytes > target_.streamingBytes)
    fail<DoesNotFit>("streaming would take {} bytes of a machine's Streaming Memory, which has {}",
                     bytes, target_.streamingBytes);
  return attempt;
}

} // namespace quadrel::compiler
