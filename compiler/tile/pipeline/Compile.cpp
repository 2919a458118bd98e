#include "compiler/tile/Compile.hpp"

#include "compiler/graph/Frontend.hpp"
#include "compiler/kernel/InPlace.hpp"
#include "compiler/mlir/Support.hpp"
#include "compiler/tile/codelet/Generate.hpp"
#include "compiler/tile/pipeline/Finish.hpp"
#include "compiler/tile/pipeline/Record.hpp"
#include "compiler/tile/plan/StoreHalves.hpp"
#include "compiler/tile/plan/WeightGradients.hpp"
#include "compiler/tile/system/LowerSystem.hpp"
#include "lib/support/Fail.hpp"
#include "lib/tile/Footprint.hpp"
#include "lib/tile/Measure.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>

namespace quadrel::compiler {
namespace {

BackEndTraits traitsOf(const Target &target) {
  BackEndTraits traits{[&target](const ir::Op &op, const std::vector<TensorType> &operands) {
    const Shape &shape = operands.front().shape;
    const int64_t bytes = sizeOf(accumulatorOf(operands.front().dtype));
    // A row of a softmax or a norm stays on one tile, beside its results.
    if (std::holds_alternative<ir::Softmax>(op) || std::holds_alternative<ir::Norm>(op))
      return shape.back() * bytes <= target.tileBytes / 8;
    if (!std::holds_alternative<ir::Attention>(op))
      return std::holds_alternative<ir::WeightGradient>(op);
    // Two products can be cut more finely than attention can, but they hold all the scores.
    const int64_t queries = shape[0] * shape[1] * shape[2] / target.tiles;
    return queries * operands[1].shape[1] * bytes > target.tileBytes / 16;
  }};
  // An element and its index, of up to 16 bytes, then take a quarter of a tile.
  traits.longestLine = target.tileBytes / 64;
  traits.multipliesI8 = target.macsI8 > 0;
  traits.multipliesF8 = target.macsF8 > 0;
  traits.multipliesBf16 = target.macsBf16 > target.macsF32;
  traits.prefersF16 =
      tile::isEmulated(DType::BF16, target) || target.macsBf16 < target.macsF16PartialsF32;
  return traits;
}

std::vector<std::string> assumptionsOf(const KernelProgram &kernels, const Target &target) {
  std::set<DType> emulated;
  for (const TensorInfo &tensor : kernels.tensors)
    if (tile::isEmulated(tensor.type.dtype, target))
      emulated.insert(tensor.type.dtype);
  std::vector<std::string> assumptions;
  assumptions.reserve(emulated.size());
  for (const DType type : emulated)
    assumptions.push_back(
        fmt::format("the chip has no {}, so arithmetic on it is emulated", toString(type)));
  return assumptions;
}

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

/// The whole system under one scheme and one budget. Its lists are by chip.
struct Attempt {
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> modules;
  std::vector<std::vector<CodeletSpec>> codelets;
  tile::System system;
  std::vector<Budget::Overflow> overflows;
  /// Of the fullest tile.
  int64_t peakBytes = 0;
  int64_t codeBytes = 0;
};

class Compilation {
public:
  Compilation(const ir::Module &module, const Target &target, const Options &options)
      : target_(target), options_(options),
        kernels_(lowerToKernels(module, options, traitsOf(target))), context_(makeContext()),
        planning_(module.training ? planningTargetOf(target) : target),
        planner_(planning_, module.training.has_value()) {
    context_->loadDialect<tiled::TileDialect>();
    if (module.training) {
      storeHalves(kernels_);
      hoistGradients(kernels_, *module.training);
      updateInPlace(kernels_);
    }
    lowerWeightGradients(kernels_);
  }

  void tryOneChip() {
    for (const MemoryPolicy policy : memoryPolicies) {
      Attempt attempt;
      tiled::Recorder recorder(addModule(attempt));
      Lowered lowered = lowerProgram(kernels_, options_.partials, policy, planner_, recorder);
      const bool isHopeless = lowered.weightBytes > target_.tileBytes;
      addChip(attempt, std::move(lowered), planner_, 0);
      attempt.system = tile::System::of(std::move(attempt.system.chips.front()));
      if (consider(std::move(attempt)) || isHopeless || isAllCode())
        return;
    }
  }

  void trySchemes(Spreading spreading) {
    const bool mayStream = mayStreamUnder(spreading);
    const bool isPlain = spreading.pins.empty();
    if (isPlain && target_.devices == 1 &&
        !(mayStream && spreading.streaming == Spreading::Streaming::All)) {
      if (!mayStream || weightBytes() < target_.tiles * target_.tileBytes)
        tryOneChip();
      if (!mayStream || fits() || isAllCode())
        return;
    }
    const TaskGraph resident = tasksOf(kernels_, target_, options_, false);
    const TaskGraph streamed = mayStream ? tasksOf(kernels_, target_, options_, true) : TaskGraph();
    // If so many of the best fail, the estimates are not to be trusted for the rest of their kind.
    constexpr int mostTries = 3;
    std::array<int, 2> tries{};
    for (const Scheme &scheme :
         rankSchemes(resident, mayStream ? &streamed : nullptr, spreading, planner_)) {
      if (++tries[size_t{scheme.budget.streams}] > mostTries)
        continue;
      // One chip with nothing off it needs no tasks. If it is the only chip, it was tried above.
      if (!isPlain || scheme.budget.streams ||
          scheme.sharding.chips() * scheme.sharding.microBatches > 1) {
        tryScheme(scheme);
      } else if (target_.devices > 1) {
        tryOneChip();
        best_->system.sharding.replicas = fits() ? scheme.sharding.replicas : 1;
      }
      if (fits())
        return;
    }
    // Streaming Memory was too small for every scheme, so SRAM alone comes nearest.
    if (!best_) {
      spreading.streaming = Spreading::Streaming::Off;
      trySchemes(spreading);
    }
  }

  /// Tries the plans of a step of training, in the order of their estimates.
  void tryTraining(const ir::TrainingStep &training, Spreading spreading) {
    using enum Spreading::Shard;
    const bool mayStream = mayStreamUnder(spreading);
    const TrainingCosts costs = trainingCostsOf(planner_, options_.partials, mayStream);
    const bool isGiven = training.replicas > 0 || training.stages > 0;
    if (isGiven && (spreading.shard == Tensor || !spreading.pins.empty()))
      fail("replicas and stages cannot be given with {}",
           spreading.pins.empty() ? "shard 'tensor'" : "pins");
    std::vector<TrainingPlan> plans;
    if (spreading.shard != Tensor && spreading.pins.empty())
      plans = trainingPlansOf(kernels_, training, spreading.shard, target_.devices, costs);
    // Where the batch does not divide among most of a few chips, they divide each op instead.
    const auto usesEnough = [&](const TrainingPlan &plan) {
      return isGiven || target_.devices > mostWays || spreading.shard == Pipeline ||
             plan.replicas * plan.stages() * 2 > target_.devices;
    };
    if (std::ranges::none_of(plans, usesEnough)) {
      TrainingCosts together = costs;
      together.roomBytes *= target_.devices;
      adopt(trainingPlansOf(kernels_, training, Auto, 1, together).front());
      // A step needs the weights that the last one left, so chips cannot take steps in turn.
      spreading.forThroughput = false;
      trySchemes(spreading);
      return;
    }
    tryPlans(plans, spreading);
  }

  tile::System finish() {
    tile::System &system = best_->system;
    std::ranges::move(assumptionsOf(kernels_, target_), std::back_inserter(system.assumptions));
    system.advice.assign(advice_.begin(), advice_.end());
    for (size_t chip = 0; chip < system.chips.size(); ++chip) {
      const std::string title = system.chips.size() > 1 ? fmt::format("// Device {}\n", chip) : "";
      if (options_.emits(Phase::Tile))
        options_.emit(title + toText(*best_->modules[chip]));
      if (options_.emits(Phase::Codelets))
        options_.emit(title + codeletText(best_->codelets[chip]));
      if (options_.generateCode && fits())
        generateBitcode(best_->codelets[chip], system.chips[chip].codelets);
    }
    return std::move(system);
  }

private:
  bool mayStreamUnder(const Spreading &spreading) const {
    return spreading.streaming != Spreading::Streaming::Off && target_.streamingBytes > 0;
  }

  void adopt(TrainingPlan &plan) {
    kernels_ = std::move(plan.program);
    updateInPlace(kernels_);
    training_ = plan.description;
  }

  /// Keeps the quickest that fits. The next is tried only if its estimate is far better than that,
  /// or too near the first's to tell them apart.
  void tryPlans(std::vector<TrainingPlan> &plans, const Spreading &spreading) {
    constexpr double margin = 1.5;
    const double tie = plans.front().cycles * (target_.devices > 1 ? 1.08 : 1);
    std::optional<Attempt> quickest;
    double least = std::numeric_limits<double>::infinity();
    int64_t mostBytes = std::numeric_limits<int64_t>::max();
    int triesLeft = 4;
    for (TrainingPlan &plan : plans) {
      int64_t bytes = 0;
      for (const StageLoad &load : plan.loads)
        bytes = std::max(bytes, load.loopBytes + load.workingBytes);
      if (bytes > mostBytes || (plan.cycles * margin >= least && plan.cycles >= tie) ||
          triesLeft-- <= 0)
        continue;
      adopt(plan);
      tryPlan(plan, spreading);
      double cycles = std::numeric_limits<double>::infinity();
      if (fits())
        cycles = plans.size() == 1
                     ? 0
                     : static_cast<double>(tile::measure(best_->system).cycles.total());
      // It had less room than was thought, and so will any that takes more.
      if (cycles > 2 * plan.cycles)
        mostBytes = bytes;
      if (cycles < least)
        quickest = std::move(best_);
      if (std::isfinite(cycles))
        best_.reset();
      least = std::min(least, cycles);
    }
    if (quickest)
      best_ = std::move(quickest);
  }

  void tryPlan(const TrainingPlan &plan, const Spreading &spreading) {
    const bool mayStream = mayStreamUnder(spreading);
    const bool streamsAll = mayStream && spreading.streaming == Spreading::Streaming::All;
    const auto tryTasks = [&](bool streams) {
      const TaskGraph graph = tasksOf(kernels_, target_, options_, streams, plan.stageOf);
      tryScheme(schemeOf(plan, graph, streams ? spreading.streaming : Spreading::Streaming::Off,
                         target_));
    };
    if (!streamsAll && (plan.overflowBytes == 0 || !mayStream)) {
      if (plan.replicas * plan.stages() == 1)
        tryOneChip();
      else
        tryTasks(false);
    }
    if (mayStream && !fits())
      tryTasks(true);
    // Streaming Memory was too small, so SRAM alone comes nearest.
    if (!best_)
      tryTasks(false);
  }

  bool fits() const { return best_ && best_->peakBytes <= target_.tileBytes; }

  /// Whether the code alone overfills a tile. Whatever saves other memory only adds to that.
  bool isAllCode() const { return best_ && best_->codeBytes > target_.tileBytes; }

  int64_t weightBytes() const {
    int64_t bytes = 0;
    for (const TensorInfo &tensor : kernels_.tensors)
      bytes += tensor.prepared ? tensor.type.byteSize() : 0;
    for (const Port &port : kernels_.inputs)
      bytes += port.role == ir::ParameterRole::Input ? 0 : port.type.byteSize();
    return bytes;
  }

  /// Keeps the attempt if it is the nearest so far, and returns whether one fits.
  bool consider(Attempt attempt) {
    attempt.system.training = training_;
    if (!best_ || attempt.peakBytes < best_->peakBytes)
      best_ = std::move(attempt);
    return fits();
  }

  mlir::ModuleOp addModule(Attempt &attempt) {
    return *attempt.modules.emplace_back(
        mlir::ModuleOp::create(mlir::UnknownLoc::get(context_.get())));
  }

  /// Takes the next module to a program with addresses.
  void addChip(Attempt &attempt, Lowered lowered, Planner &planner, int64_t inFlightBytes) {
    const mlir::ModuleOp module = *attempt.modules[attempt.system.chips.size()];
    tile::Program &program = attempt.system.chips.emplace_back(target_, kernels_.preparation);
    describePorts(kernels_, program);
    attempt.codelets.push_back(lowered.codelets);
    const bool streams = planner.target().tiles < target_.tiles;
    tiled::finishProgram(module, std::move(lowered), planner.transfers(),
                         streams ? std::optional(inFlightBytes) : std::nullopt, program);
    if (!options_.emits(Phase::Tile))
      attempt.modules[attempt.system.chips.size() - 1] = {};

    const tile::Footprint footprint = tile::footprintOf(program);
    const int64_t tile = footprint.fullestTile();
    attempt.overflows.push_back(
        {footprint.weights[tile], footprint.total(tile) - target_.tileBytes});
    if (footprint.total(tile) > attempt.peakBytes) {
      attempt.peakBytes = footprint.total(tile);
      attempt.codeBytes = attempt.peakBytes - footprint.weights[tile] - footprint.temporaries[tile];
    }
  }

  Planner &streamingPlanner() {
    if (!streamingPlanner_) {
      computing_ = planning_;
      computing_.tiles = computeTiles(target_);
      streamingPlanner_.emplace(computing_, training_.has_value());
    }
    return *streamingPlanner_;
  }

  Attempt attempt(const Scheme &scheme, const Budget &budget) {
    Planner &planner = budget.streams ? streamingPlanner() : planner_;
    Attempt result;
    std::deque<tiled::Recorder> recorders;
    std::vector<Builder *> builders(scheme.sharding.chips());
    for (Builder *&builder : builders)
      builder = &recorders.emplace_back(addModule(result));
    LoweredSystem lowered = lowerSystem(scheme, budget, options_.partials, planner, builders);
    result.system = {
        target_, scheme.sharding, {}, std::move(lowered.ops), std::move(lowered.opsOfChips)};
    for (Lowered &chip : lowered.chips)
      addChip(result, std::move(chip), planner, budget.inFlight);
    return result;
  }

  void tryScheme(const Scheme &scheme) {
    for (std::optional<Budget> budget = scheme.budget; budget;) {
      Attempt next = attempt(scheme, *budget);
      if (const int64_t bytes = tile::machineStreamingBytesOf(next.system);
          bytes > target_.streamingBytes) {
        advice_ = {fmt::format(
            "streaming would take {} bytes of a machine's Streaming Memory, which has {}", bytes,
            target_.streamingBytes)};
        return;
      }
      budget = budget->leaner(next.overflows, target_.tileBytes);
      const bool isHopeless = scheme.fullness > 1 || next.codeBytes * 4 > target_.tileBytes * 3;
      if (consider(std::move(next)) || isHopeless)
        return;
    }
  }

  const Target &target_;
  const Options &options_;
  /// For a step of training, these two are of the plan in hand.
  KernelProgram kernels_;
  std::optional<tile::Training> training_;
  std::unique_ptr<mlir::MLIRContext> context_;
  Target planning_;
  Planner planner_;
  /// The target less the tiles that drive transfers, and the planner for that.
  Target computing_;
  std::optional<Planner> streamingPlanner_;
  std::optional<Attempt> best_;
  std::vector<std::string> advice_;
};

} // namespace

tile::Program compileForTiles(const ir::Module &module, const Target &target,
                              const Options &options) {
  Compilation compilation(module, target, options);
  compilation.tryOneChip();
  tile::System system = compilation.finish();
  system.chips.front().assumptions = std::move(system.assumptions);
  return std::move(system.chips.front());
}

tile::System compileSystem(const ir::Module &module, const Target &target, const Options &options,
                           const Spreading &spreading) {
  Compilation compilation(module, target, options);
  if (module.training)
    compilation.tryTraining(*module.training, spreading);
  else
    compilation.trySchemes(spreading);
  return compilation.finish();
}

} // namespace quadrel::compiler
