#include "compiler/training/Stages.hpp"

#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <numeric>

namespace quadrel::compiler {
namespace {

using Origin = Sweeps::Origin;
/// By step of the block: the step of the forward pass with which it goes, if any.
using Owners = std::vector<std::optional<size_t>>;

/// The latest forward step, up to `bound`, that made or read any of a backward step's operands.
std::optional<size_t> latestToTouch(const Step &step, size_t bound,
                                    const std::map<TensorId, std::set<size_t>> &touches) {
  std::optional<size_t> latest;
  forEachOperand(step, [&](const Operand &read) {
    if (const auto found = touches.find(read.tensor); found != touches.end())
      if (const auto after = found->second.upper_bound(bound); after != found->second.begin())
        latest = std::max(latest.value_or(0), *std::prev(after));
  });
  return latest;
}

/// A backward step goes no later in the forward pass than the backward steps that it reads, so a
/// micro-batch only ever goes down the stages and then up them.
Owners ownersOf(const KernelProgram &program, const Sweeps &sweeps) {
  const std::vector<Step> &steps = sweeps.block->steps;
  Owners owners(steps.size());
  std::map<TensorId, std::set<size_t>> touches;
  for (size_t index = 0; index < sweeps.firstBackward; ++index) {
    if (sweeps.loop != nullptr || sweeps.origins[index] != Origin::Weights)
      owners[index] = index;
    if (sweeps.origins[index] != Origin::Activations)
      continue;
    for (const TensorId result : resultsOf(steps[index]))
      touches[result].insert(index);
    // Scalars, constants and masks are read all over, and tell nothing.
    forEachOperand(steps[index], [&](const Operand &read) {
      const TensorInfo &info = program.tensors[read.tensor];
      const auto maker = sweeps.makers.find(read.tensor);
      if (info.type.size() > 1 && !info.prepared &&
          (maker == sweeps.makers.end() || sweeps.origins[maker->second] != Origin::Inputs))
        touches[read.tensor].insert(index);
    });
  }
  for (size_t index = sweeps.firstBackward; index < steps.size(); ++index) {
    if (sweeps.loop == nullptr && !isBackward(steps[index]))
      continue;
    forEachOperand(steps[index], [&](const Operand &read) {
      const auto maker = sweeps.makers.find(read.tensor);
      if (maker != sweeps.makers.end() && maker->second >= sweeps.firstBackward &&
          owners[maker->second])
        owners[index] = std::min(owners[index].value_or(index), *owners[maker->second]);
    });
    if (const auto touched = latestToTouch(steps[index], owners[index].value_or(index), touches))
      owners[index] = touched;
  }
  // In a loop, what is left goes with the first of its readers to run, or with the last stage.
  Owners wanted(steps.size());
  for (size_t index = steps.size(); sweeps.loop != nullptr && index-- > sweeps.firstBackward;) {
    owners[index] = owners[index].value_or(wanted[index].value_or(sweeps.firstBackward - 1));
    forEachOperand(steps[index], [&](const Operand &read) {
      if (const auto maker = sweeps.makers.find(read.tensor); maker != sweeps.makers.end())
        wanted[maker->second] = std::max(wanted[maker->second], owners[index]);
    });
  }
  return owners;
}

/// What the forward steps before some place cost, with all that goes with them.
struct Load {
  double cycles = 0;
  /// Of weights and their gradients, and of the activations that one micro-batch keeps.
  int64_t fixedBytes = 0;
  int64_t keptBytes = 0;
};

bool isProduct(const Step &step) {
  const auto *kernel = std::get_if<Kernel>(&step);
  return kernel != nullptr && std::holds_alternative<ir::Contract>(kernel->anchor);
}

std::vector<Load> loadsBefore(const KernelProgram &program, const Sweeps &sweeps,
                              const Owners &owners, const std::set<size_t> &segments,
                              const TrainingCosts &costs) {
  const std::vector<Step> &steps = sweeps.block->steps;
  std::vector<Load> loads(sweeps.firstBackward + 1);
  std::map<TensorId, size_t> counted;
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!owners[index])
      continue;
    Load &load = loads[*owners[index] + 1];
    const bool isRepeated = !segments.empty() && index < *segments.rbegin();
    load.cycles += costs.cyclesOfStep(program, steps[index]) * (isRepeated ? 2 : 1);
    // A very large gradient is in memory once more while it is added to its sum.
    if (const int64_t bytes = program.tensors[resultsOf(steps[index]).front()].type.byteSize();
        index >= sweeps.firstBackward && bytes > costs.roomBytes / 16 && isProduct(steps[index]))
      load.fixedBytes += bytes;
    forEachOperand(steps[index], [&](const Operand &read) {
      const auto maker = sweeps.makers.find(read.tensor);
      if ((maker == sweeps.makers.end() || sweeps.origins[maker->second] == Origin::Weights) &&
          !costs.looksUp(program, steps[index], read.tensor) &&
          counted.emplace(read.tensor, index).second)
        load.fixedBytes += program.tensors[read.tensor].type.byteSize();
    });
  }
  for (const TensorId tensor : keptActivations(sweeps, segments))
    loads[sweeps.makers.at(tensor) + 1].keptBytes += program.tensors[tensor].type.byteSize();
  std::partial_sum(loads.begin(), loads.end(), loads.begin(), [](const Load &a, const Load &b) {
    return Load{a.cycles + b.cycles, a.fixedBytes + b.fixedBytes, a.keptBytes + b.keptBytes};
  });
  return loads;
}

/// Where a stage may begin, and the end. In a long pass, only the narrowest of each few
/// neighbouring places is tried.
std::vector<size_t> placesOf(const Axes &widths, int64_t stages) {
  const size_t end = widths.size() - 1;
  const size_t few = std::max<size_t>(end / std::max<size_t>(512, 2 * stages), 1);
  std::vector<size_t> places{0};
  for (size_t first = 1; first < end; first += few)
    places.push_back(std::min_element(&widths[first], &widths[std::min(first + few, end)]) -
                     widths.data());
  places.push_back(end);
  return places;
}

/// The first step of each stage but the first. `price` takes a stage, its first step and its end.
std::vector<size_t> balance(const std::vector<size_t> &places, int64_t stages,
                            const std::function<double(int64_t, size_t, size_t)> &price) {
  // By stage and by the place at which it ends: the slowest so far, and then the sum of squares,
  // which evens out the stages that are not the slowest.
  using Cost = std::pair<double, double>;
  constexpr double never = std::numeric_limits<double>::infinity();
  std::vector least(stages + 1, std::vector<Cost>(places.size(), {never, never}));
  std::vector starts(stages + 1, std::vector<size_t>(places.size()));
  least[0][0] = {0, 0};
  for (int64_t stage = 0; stage < stages; ++stage)
    for (size_t from = 0; from < places.size(); ++from)
      for (size_t to = from + 1; least[stage][from].first < never && to < places.size(); ++to) {
        const double own = price(stage, places[from], places[to]);
        const Cost cost{std::max(least[stage][from].first, own),
                        least[stage][from].second + (own * own)};
        if (cost < least[stage + 1][to]) {
          least[stage + 1][to] = cost;
          starts[stage + 1][to] = from;
        }
      }
  std::vector<size_t> firsts;
  for (size_t stage = stages, end = places.size() - 1; stage > 1; --stage)
    firsts.insert(firsts.begin(), places[end = starts[stage][end]]);
  return firsts;
}

void setStage(const Step &step, int64_t stage, TensorStages &stages) {
  for (const TensorId result : resultsOf(step))
    stages.try_emplace(result, stage);
}

} // namespace

bool TrainingCosts::looksUp(const KernelProgram &program, const Step &step, TensorId table) const {
  const auto *kernel = std::get_if<Kernel>(&step);
  return kernel != nullptr && std::holds_alternative<ir::Gather>(kernel->anchor) &&
         kernel->inputs[0].tensor == table &&
         kernel->shape[1] * 2 <= kernel->inputs[0].view.extent(1) &&
         program.tensors[table].type.byteSize() > roomBytes / 32;
}

double TrainingCosts::cyclesOfStep(const KernelProgram &program, const Step &step) const {
  const auto sumOf = [&](const Block &block) {
    double sum = 0;
    for (const Step &inner : block.steps)
      sum += cyclesOfStep(program, inner);
    return sum;
  };
  if (const auto *loop = std::get_if<Loop>(&step))
    return static_cast<double>(loop->assumedTrips) * sumOf(loop->body);
  if (const auto *branch = std::get_if<Branch>(&step))
    return std::max(sumOf(branch->thenBlock), sumOf(branch->elseBlock));
  const auto &kernel = std::get<Kernel>(step);
  if (const Communicate *call = communicationOf(step))
    // The farther apart the members of a group are, the more groups share their links.
    return linkCycles *
           static_cast<double>(call->peer *
                               program.tensors[kernel.results.front()].type.byteSize()) /
           2;
  return cyclesOf(program, kernel);
}

TensorStages assignStages(const KernelProgram &program, const Sweeps &sweeps, int64_t stages,
                          const TrainingCosts &costs, std::set<size_t> &segments) {
  const Owners owners = ownersOf(program, sweeps);
  const std::vector<Load> loads = loadsBefore(program, sweeps, owners, segments, costs);
  const Axes widths = sweeps.crossingBytes(program);
  // The rest is for the temporaries of a trip.
  const int64_t room = costs.roomBytes / 8 * 5;
  const auto price = [&](int64_t stage, size_t first, size_t end) {
    // A micro-batch's activations wait while it goes down the later stages and comes back.
    const int64_t inFlight = sweeps.loop != nullptr ? (2 * (stages - 1 - stage)) + 1 : 1;
    const int64_t bytes =
        loads[end].fixedBytes - loads[first].fixedBytes +
        (inFlight * (loads[end].keptBytes - loads[first].keptBytes + widths[first]));
    return loads[end].cycles - loads[first].cycles +
           (costs.linkCycles * static_cast<double>(widths[first] + widths[end])) +
           (costs.overflowCycles * 2 * static_cast<double>(std::max<int64_t>(bytes - room, 0)));
  };
  const std::vector<size_t> firsts = balance(placesOf(widths, stages), stages, price);

  TensorStages assigned;
  for (size_t index = 0; index < owners.size(); ++index)
    if (owners[index])
      setStage(sweeps.block->steps[index],
               std::ranges::upper_bound(firsts, *owners[index]) - firsts.begin(), assigned);
  for (const size_t first : firsts)
    if (!segments.empty() && first < *segments.rbegin())
      segments.insert(first);
  return assigned;
}

void completeStages(const KernelProgram &program, TensorStages &stages) {
  const auto passBack = [&](const Step &step, TensorStages &wanted) {
    if (const auto own = stages.find(resultsOf(step).front()); own != stages.end())
      forEachOperand(step, [&](const Operand &read) { wanted[read.tensor] = own->second; });
  };
  // What the loop carries lies where it is made.
  TensorStages wanted;
  for (const Step &step : program.main.steps)
    if (const auto *loop = std::get_if<Loop>(&step);
        loop != nullptr && !stages.contains(loop->carried.front())) {
      for (size_t i = 0; i < loop->carried.size(); ++i)
        if (const auto made = stages.find(loop->body.yields[i].tensor); made != stages.end())
          stages[loop->carried[i]] = int64_t{made->second};
      for (size_t inner = loop->body.steps.size(); inner-- > 0;)
        passBack(loop->body.steps[inner], wanted);
    }

  for (const Step &step : program.main.steps) {
    std::pair<int64_t, int64_t> largest{0, -1};
    forEachOperand(step, [&](const Operand &read) {
      largest = std::max(largest, {program.tensors[read.tensor].type.size(),
                                   stages.contains(read.tensor) ? stages.at(read.tensor) : -1});
    });
    if (largest.second >= 0)
      setStage(step, largest.second, stages);
  }
  for (size_t index = program.main.steps.size(); index-- > 0;) {
    const Step &step = program.main.steps[index];
    const auto read =
        std::ranges::find_if(resultsOf(step), [&](TensorId id) { return wanted.contains(id); });
    setStage(step, read == resultsOf(step).end() ? 0 : wanted.at(*read), stages);
    TensorStages own;
    passBack(step, own);
    for (const auto &[tensor, stage] : own)
      if (std::holds_alternative<Kernel>(step) || !wanted.contains(tensor))
        wanted[tensor] = stage;
  }
  for (const Port &output : program.outputs)
    if (output.overwrites && program.inputs[*output.overwrites].operand &&
        stages.contains(output.operand->tensor))
      stages[program.inputs[*output.overwrites].operand->tensor] =
          int64_t{stages.at(output.operand->tensor)};
}

} // namespace quadrel::compiler
