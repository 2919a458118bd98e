#include "compiler/tile/Compile.hpp"

#include "compiler/graph/Frontend.hpp"
#include "compiler/kernel/InPlace.hpp"
#include "compiler/mlir/Support.hpp"
#include "compiler/tile/codelet/Generate.hpp"
#include "compiler/tile/pipeline/Contest.hpp"
#include "compiler/tile/plan/StepTensors.hpp"
#include "compiler/tile/plan/StoreHalves.hpp"
#include "compiler/tile/plan/WeightGradients.hpp"
#include "lib/support/Fail.hpp"

#include <fmt/core.h>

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
    // A tile holds its block of every matrix. Many small ones are better gathered.
    if (std::holds_alternative<ir::GatherContract>(op)) {
      const Shape &matrices = operands[1].shape;
      return shape[0] >= matrices[0] || matrices[1] * matrices[2] >= 64 * matrices[0];
    }
    if (!std::holds_alternative<ir::Attention>(op))
      return std::holds_alternative<ir::WeightGradient>(op);
    // Two products can be cut more finely than attention can, but they hold all the scores.
    const int64_t queries = shape[0] * shape[1] * shape[2] / target.tiles;
    return queries * operands[1].shape[1] * bytes > target.tileBytes / 16;
  }};
  // An element and its index, of up to 16 bytes, then take a quarter of a tile.
  traits.longestLine = target.tileBytes / 64;
  traits.memoryBytes =
      (static_cast<double>(target.devices * target.tiles) * static_cast<double>(target.tileBytes)) +
      (static_cast<double>(ceilDiv(target.devices, target.machineChips)) *
       static_cast<double>(target.streamingBytes));
  traits.multipliesI8 = target.macsI8 > 0;
  traits.multipliesF8 = target.macsF8 > 0;
  traits.multipliesBf16 = target.macsBf16 > target.macsF32;
  traits.prefersF16 =
      tile::isEmulated(DType::BF16, target) || target.macsBf16 < target.macsF16PartialsF32;
  traits.mostShuffledNorm = 1 << 16;
  return traits;
}

std::vector<std::string> assumptionsOf(const KernelProgram &kernels, const Target &target) {
  std::set<DType> emulated;
  for (const TensorInfo &tensor : kernels.tensors)
    if (tile::isEmulated(tensor.type.dtype, target))
      emulated.insert(tensor.type.dtype);
  std::vector<std::string> assumptions;
  assumptions.reserve(emulated.size() + 1);
  for (const DType type : emulated)
    assumptions.push_back(
        fmt::format("the chip has no {}, so arithmetic on it is emulated", toString(type)));
  bool gathersMatrices = false;
  forEachKernel(kernels.main, [&](const Kernel &kernel) {
    gathersMatrices |= std::holds_alternative<ir::GatherContract>(kernel.anchor);
  });
  if (gathersMatrices)
    assumptions.emplace_back("rows choose evenly among the experts");
  return assumptions;
}

class Compilation {
public:
  Compilation(const ir::Module &module, const Target &target, const Options &options)
      : target_(target), options_(options),
        kernels_(lowerToKernels(module, options, traitsOf(target))),
        attempts_(kernels_, target, options, module.training.has_value()) {
    if (module.training) {
      storeHalves(kernels_);
      hoistGradients(kernels_, *module.training);
      updateInPlace(kernels_);
    }
    lowerWeightGradients(kernels_);
  }

  void tryOneChip() {
    Contest contest(attempts_, target_, false);
    contest.enter(oneChip());
    contest.hurry();
    contest.refine();
    keep(contest);
  }

  void trySchemes(Spreading spreading) {
    // Nothing else would show as quickly that the weights have nowhere to go.
    const int64_t streamingBytes =
        ceilDiv(target_.devices, target_.machineChips) * target_.streamingBytes;
    const int64_t excess = weightBytes() - (target_.devices * target_.tiles * target_.tileBytes);
    if (mayStreamUnder(spreading) && excess > streamingBytes) {
      refusal_ = fmt::format("streaming would take {} bytes of Streaming Memory, and there are {}",
                             excess, streamingBytes);
      spreading.streaming = Spreading::Streaming::Off;
    }
    const bool mayStream = mayStreamUnder(spreading);
    Contest contest(attempts_, target_, spreading.forThroughput);
    const bool startsPlain = spreading.pins.empty() && target_.devices == 1 &&
                             !(mayStream && spreading.streaming == Spreading::Streaming::All);
    if (startsPlain && (!mayStream || excess < 0))
      contest.enter(oneChip());
    const bool isSettled = contest.isRoomy() && !(mayStream && streamsQuickly());
    if (startsPlain && (!mayStream || isSettled)) {
      if (isSettled)
        contest.hurry();
      contest.refine();
      keep(contest);
      return;
    }
    const TaskGraph resident = tasksOf(kernels_, target_, options_, false);
    const TaskGraph streamed = mayStream ? tasksOf(kernels_, target_, options_, true) : TaskGraph();
    std::vector<Scheme> schemes =
        rankSchemes(resident, mayStream ? &streamed : nullptr, spreading, attempts_.plannerFor({}));
    std::erase_if(schemes,
                  [&](const Scheme &each) { return startsPlain && each.graph == nullptr; });
    contest.enterLikely(schemes);
    if (!spreading.roomBytes)
      contest.refine();
    keep(contest);
    // Streaming could not be tried at all, so SRAM alone comes nearest.
    if (!best_ && mayStream) {
      spreading.streaming = Spreading::Streaming::Off;
      trySchemes(spreading);
    } else if (!best_) {
      tryOneChip();
    }
  }

  /// Tries the plans of a step of training, in the order of their estimates.
  void tryTraining(const ir::TrainingStep &training, Spreading spreading) {
    using enum Spreading::Shard;
    const bool mayStream = mayStreamUnder(spreading);
    const TrainingCosts costs =
        trainingCostsOf(attempts_.plannerFor({}), options_.partials, mayStream);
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
    if (!best_)
      fail<DoesNotFit>("the model does not fit {}: {}", target_.name, refusal_.value());
    tile::System &system = best_->system;
    std::ranges::move(assumptionsOf(kernels_, target_), std::back_inserter(system.assumptions));
    if (refusal_)
      system.advice = {*refusal_};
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

  /// Whether Streaming Memory is so near the exchange's speed that it may pay where there is room,
  /// as for the rows of a table.
  bool streamsQuickly() const {
    const double exchange =
        static_cast<double>(target_.tiles * target_.exchangeBytesPerCycle) * target_.clockHz;
    return target_.streamingBytesPerSecond * 32 > exchange;
  }

  void adopt(TrainingPlan &plan) {
    kernels_ = std::move(plan.program);
    updateInPlace(kernels_);
    training_ = plan.description;
    attempts_.startAfresh();
  }

  /// Keeps the quickest that fits. The next is tried only if its estimate is far better than that,
  /// or too near the first's to tell them apart.
  void tryPlans(std::vector<TrainingPlan> &plans, const Spreading &spreading) {
    constexpr double margin = 1.5;
    const double tie = plans.front().cycles * (target_.devices > 1 ? 1.08 : 1);
    int64_t mostBytes = std::numeric_limits<int64_t>::max();
    int triesLeft = 4;
    for (TrainingPlan &plan : plans) {
      int64_t bytes = 0;
      for (const StageLoad &load : plan.loads)
        bytes = std::max(bytes, load.loopBytes + load.workingBytes);
      if (bytes > mostBytes ||
          (fits() && plan.cycles * margin >= best_.value().cycles(false) && plan.cycles >= tie) ||
          triesLeft-- <= 0)
        continue;
      adopt(plan);
      // Each plan is another program, so it has a contest and an allowance of its own.
      Contest contest(attempts_, target_, false);
      enterPlan(plan, spreading, contest);
      // It had less room than was thought, and so will any that takes more.
      if (plans.size() > 1 &&
          (!contest.fits() || contest.best().value().cycles(false) > 2 * plan.cycles))
        mostBytes = bytes;
      keep(contest);
    }
  }

  /// Enters a plan's schemes, from the quickest to the leanest, until one fits.
  void enterPlan(const TrainingPlan &plan, const Spreading &spreading, Contest &contest) const {
    const bool mayStream = mayStreamUnder(spreading);
    const bool streamsAll = mayStream && spreading.streaming == Spreading::Streaming::All;
    const auto enterTasks = [&](bool streams) {
      const TaskGraph graph = tasksOf(kernels_, target_, options_, streams, plan.stageOf);
      contest.enter(schemeOf(plan, graph, streams ? spreading.streaming : Spreading::Streaming::Off,
                             target_));
    };
    if (!streamsAll && (plan.overflowBytes == 0 || !mayStream)) {
      if (plan.replicas * plan.stages() == 1)
        contest.enter(oneChip());
      else
        enterTasks(false);
    }
    if (mayStream && !contest.fits())
      enterTasks(true);
    // Streaming Memory was too small, so SRAM alone comes nearest.
    if (!best_ && !contest.best())
      enterTasks(false);
    if (!best_ && !contest.best())
      contest.enter(oneChip());
  }

  bool fits() const { return best_ && best_->fits(); }

  int64_t weightBytes() const {
    int64_t bytes = 0;
    for (const TensorInfo &tensor : kernels_.tensors)
      bytes += tensor.prepared ? tensor.type.byteSize() : 0;
    for (const Port &port : kernels_.inputs)
      bytes += port.role == ir::ParameterRole::Input ? 0 : port.type.byteSize();
    return bytes;
  }

  Scheme oneChip() const {
    Scheme scheme;
    scheme.fullness =
        static_cast<double>(weightBytes()) / static_cast<double>(target_.tiles * target_.tileBytes);
    return scheme;
  }

  /// Takes the contest's best attempt, if that is the best so far.
  void keep(Contest &contest) {
    if (contest.refusal())
      refusal_ = contest.refusal();
    std::optional<Attempt> &attempt = contest.best();
    if (!attempt || (best_ && !attempt->beats(*best_, false)))
      return;
    attempt->system.training = training_;
    best_ = std::move(attempt);
  }

  const Target &target_;
  const Options &options_;
  /// For a step of training, these two are of the plan in hand.
  KernelProgram kernels_;
  std::optional<tile::Training> training_;
  Attempts attempts_;
  std::optional<Attempt> best_;
  std::optional<std::string> refusal_;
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
