// A block's "destinations" are the tensors that receive its yields: the mutable parameters, a
// loop's carried tensors, or what a branch's results reuse. The memory of a destination passes only
// along the lineage of its own yield, and any other yield of an earlier version gets a copy. So at
// the end of the block, each destination either holds its new value already, or holds nothing that
// is still needed.
//
// Steps are then placed one at a time, in their old order. A step may take over a tensor's memory
// once all the other readers of that tensor are placed, and it places them first if it can.

#include "compiler/kernel/InPlace.hpp"

#include "compiler/kernel/Lineage.hpp"
#include "compiler/kernel/Steps.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace quadrel::compiler {
namespace {

/// A value that leaves a block.
struct Yield {
  Operand *value;
  /// The tensor that it overwrites, if the block may write there early.
  std::optional<TensorId> destination;
  /// The mutable parameter that it ends up in, if a scatter into that must be done in place.
  const Port *parameter = nullptr;
};

/// A result's claim to the memory of an older tensor.
struct Claim {
  TensorId old = -1;
  /// Set on a lineage of scatters from a destination back to itself. If such a claim fails, the
  /// cost of a step grows from what it writes to the size of the tensor.
  bool isScattered = false;
  /// If set, failure is an error.
  const Port *parameter = nullptr;
};

/// How many different elements a view reads, at most.
int64_t footprintOf(const View &view) {
  int64_t count = 1;
  for (const std::vector<Factor> &axis : view.axes)
    for (const Factor factor : axis)
      count *= factor.stride == 0 ? 1 : factor.extent;
  return count;
}

/// Gives a kernel that copies what `operand` reads, and points `operand` at the copy.
Kernel setAside(KernelProgram &program, Operand &operand) {
  View source = operand.view;
  for (std::vector<Factor> &axis : source.axes)
    std::erase_if(axis, [](Factor factor) { return factor.stride == 0; });
  source = *source.reshaped(source.rank() == 0 ? Shape{1} : source.shape());
  const TensorInfo original = program.tensors[operand.tensor];
  const TensorId copy = addTensor(program, {{original.type.dtype, source.shape()}, original.name});
  Kernel kernel = copyKernel({operand.tensor, source}, original.type.dtype, copy);
  kernel.sources = {original.name};

  View dense{0, operand.view.axes};
  int64_t stride = footprintOf(dense);
  for (std::vector<Factor> &axis : dense.axes)
    for (Factor &factor : axis)
      factor.stride = factor.stride == 0 ? 0 : (stride /= factor.extent);
  operand = {copy, *dense.reshaped(dense.shape())};
  return kernel;
}

std::string nodeOf(const Step &step) {
  const auto &sources = std::visit([](const auto &each) { return each.sources; }, step);
  return sources.empty() ? "an unnamed node" : fmt::format("'{}'", sources.front());
}

/// What the planners of all blocks share.
struct Analysis {
  KernelProgram &program;
  Lineages lineages{program};
};

class BlockPlanner {
public:
  BlockPlanner(Analysis &analysis, Block &block)
      : analysis_(analysis), program_(analysis.program), steps_(std::exchange(block.steps, {})),
        placed_(block.steps) {}

  void run(const std::vector<Yield> &yields) && {
    for (size_t step = 0; step < steps_.size(); ++step)
      for (const TensorId result : resultsOf(steps_[step]))
        makers_[result] = step;
    claimDestinations(yields);
    states_.assign(steps_.size(), State::Waiting);
    for (size_t step = 0; step < steps_.size(); ++step) {
      forEachOperand(steps_[step], [&](const Operand &read) {
        if (std::vector<size_t> &readers = readers_[read.tensor];
            readers.empty() || readers.back() != step)
          readers.push_back(step);
      });
      claimTemporaries(steps_[step]);
    }
    for (size_t step = 0; step < steps_.size(); ++step)
      place(step);
  }

private:
  enum class State : std::uint8_t { Waiting, BeingPlaced, Placed };

  Lineage lineageOf(const Yield &yield) const {
    return analysis_.lineages.of(*yield.value,
                                 [&](TensorId tensor) { return makers_.contains(tensor); });
  }

  /// Each version claims the one before it, and the first claims the destination.
  void claimLineage(const Yield &yield) {
    const Lineage lineage = lineageOf(yield);
    const bool returns = lineage.origin == yield.destination;
    const bool isScattered = returns && lineage.change == Change::ScatteredElements;
    if (!returns || !lineage.versions.empty())
      superseded_.insert(*yield.destination);
    if (std::ranges::any_of(lineage.versions, [&](TensorId id) { return claims_.contains(id); }))
      return;
    for (const TensorId version : lineage.versions) {
      std::optional<TensorId> old = analysis_.lineages.previous(version);
      const auto *kernel = std::get_if<Kernel>(&steps_[makers_.at(version)]);
      if (kernel != nullptr && !std::holds_alternative<ir::Scatter>(kernel->anchor))
        old = yield.destination;
      if (old && (old == yield.destination || makers_.contains(*old))) {
        claims_[version] = {*old, isScattered, isScattered ? yield.parameter : nullptr};
        superseded_.insert(*old);
      }
    }
  }

  void claimDestinations(const std::vector<Yield> &yields) {
    // Where lineages share a tensor, one that starts from its own destination has it.
    for (const bool returns : {true, false})
      for (const Yield &yield : yields)
        if (yield.destination && (lineageOf(yield).origin == yield.destination) == returns)
          claimLineage(yield);
    for (const Yield &yield : yields) {
      if (superseded_.contains(yield.value->tensor)) {
        steps_.emplace_back(setAside(program_, *yield.value));
        makers_[yield.value->tensor] = steps_.size() - 1;
        if (yield.destination)
          claimLineage(yield);
      }
      yielded_.insert(yield.value->tensor);
    }
  }

  /// Results on no yield's lineage may still continue a tensor that this block made.
  void claimTemporaries(const Step &step) {
    for (const TensorId result : resultsOf(step))
      if (const std::optional<TensorId> old = analysis_.lineages.previous(result);
          old && makers_.contains(*old) && !superseded_.contains(*old) && !yielded_.contains(*old))
        claims_.try_emplace(result, Claim{*old});
  }

  /// The steps that `step` depends on are placed already.
  void place(size_t step) {
    if (states_[step] != State::Waiting)
      return;
    states_[step] = State::BeingPlaced;
    for (const TensorId result : resultsOf(steps_[step]))
      if (const auto claim = claims_.find(result);
          claim != claims_.end() && !isPinned(step) && grant(claim->second, step))
        program_.tensors[result].reuses = claim->second.old;
    planNestedBlocks(steps_[step]);
    states_[step] = State::Placed;
    placed_.push_back(std::move(steps_[step]));
  }

  bool isPinned(size_t step) const { return communicationOf(steps_[step]) != nullptr; }

  /// Places every other read of the claimed tensor before `step`, if that is possible.
  bool grant(const Claim &claim, size_t step) {
    if (granted_.contains(claim.old))
      return false;
    std::set<size_t> ahead;
    std::vector<Operand *> copied;
    for (const size_t reader : readers_[claim.old]) {
      if (states_[reader] == State::Placed || (reader != step && addToMove(reader, claim, ahead)))
        continue;
      for (Operand *read : lateReads(reader, step, claim.old)) {
        if (!claim.isScattered || !isCheapToCopy(*read, step))
          return refuse(claim, step, reader);
        copied.push_back(read);
      }
    }
    granted_.insert(claim.old);
    for (Operand *read : copied)
      placed_.emplace_back(setAside(program_, *read));
    for (const size_t earlier : ahead)
      place(earlier);
    return true;
  }

  bool refuse(const Claim &claim, size_t step, size_t reader) const {
    if (claim.parameter != nullptr)
      fail("cannot update the parameter '{}' in place at {}: {} reads all of its old value, and "
           "cannot run before the update",
           claim.parameter->name, nodeOf(steps_[step]), nodeOf(steps_[reader]));
    return false;
  }

  /// Adds a reader, and the waiting steps that it depends on, to those that move ahead. Adds
  /// nothing if one of them has to stay behind.
  bool addToMove(size_t reader, const Claim &claim, std::set<size_t> &ahead) const {
    std::set<size_t> found;
    for (std::vector<size_t> pending{reader}; !pending.empty();) {
      const size_t step = pending.back();
      pending.pop_back();
      if (states_[step] == State::Placed || ahead.contains(step) || !found.insert(step).second)
        continue;
      // A scatter that moved might leave its own readers behind, for the sake of a smaller gain.
      if (states_[step] == State::BeingPlaced || isPinned(step) ||
          (!claim.isScattered && hasScatteredClaim(step)))
        return false;
      forEachOperand(steps_[step], [&](const Operand &read) {
        if (const auto maker = makers_.find(read.tensor); maker != makers_.end())
          pending.push_back(maker->second);
      });
    }
    ahead.merge(found);
    return true;
  }

  bool hasScatteredClaim(size_t step) const {
    return std::ranges::any_of(resultsOf(steps_[step]), [&](TensorId result) {
      const auto claim = claims_.find(result);
      return claim != claims_.end() && claim->second.isScattered;
    });
  }

  /// The reads of `old` that would find what `writer` has written, unless `reader` ran before it.
  std::vector<Operand *> lateReads(size_t reader, size_t writer, TensorId old) {
    std::vector<Operand *> reads;
    editOperands(steps_[reader], [&](Operand &read) {
      if (read.tensor == old && (reader != writer || !precedesOwnWrites(steps_[writer], read)))
        reads.push_back(&read);
    });
    return reads;
  }

  /// Whether a step reads each element of its own operand before it overwrites that element.
  bool precedesOwnWrites(const Step &step, const Operand &read) const {
    const auto isAmong = [&](const std::vector<Operand> &operands) {
      return std::ranges::any_of(operands, [&](const Operand &each) { return &each == &read; });
    };
    if (const auto *kernel = std::get_if<Kernel>(&step))
      return isPlainScatter(*kernel) ? &read == kernel->inputs.data()
                                     : isAmong(kernel->extras) && readsWhole(program_, read);
    if (const auto *loop = std::get_if<Loop>(&step))
      return isAmong(loop->initial);
    // The reads within a branch are left to the planners of its blocks.
    return &read != &std::get<Branch>(step).condition;
  }

  /// A part of a tensor is, and so is a tensor that is no larger than the updates.
  bool isCheapToCopy(const Operand &read, size_t writer) const {
    const auto *scatter = std::get_if<Kernel>(&steps_[writer]);
    const int64_t written = scatter != nullptr ? elementCount(scatter->inputs[2].view.shape()) : 1;
    const int64_t size = program_.tensors[read.tensor].type.size();
    return footprintOf(read.view) < size || size <= written;
  }

  void planNestedBlocks(Step &step) {
    const auto plan = [&](Block &block) {
      std::vector<Yield> yields;
      for (const TensorId result : resultsOf(step)) {
        const auto claim = claims_.find(result);
        yields.push_back({&block.yields[yields.size()],
                          std::holds_alternative<Loop>(step) ? std::optional(result)
                                                             : program_.tensors[result].reuses,
                          claim == claims_.end() ? nullptr : claim->second.parameter});
      }
      BlockPlanner(analysis_, block).run(yields);
    };
    if (auto *loop = std::get_if<Loop>(&step)) {
      plan(loop->body);
    } else if (auto *branch = std::get_if<Branch>(&step)) {
      plan(branch->thenBlock);
      plan(branch->elseBlock);
    }
  }

  Analysis &analysis_;
  KernelProgram &program_;
  /// In their old order. Each moves to `placed_`, which is the block's new list, in its turn.
  std::vector<Step> steps_;
  std::vector<Step> &placed_;
  std::vector<State> states_;
  std::unordered_map<TensorId, size_t> makers_;
  std::unordered_map<TensorId, std::vector<size_t>> readers_;
  /// By the result that makes the claim.
  std::unordered_map<TensorId, Claim> claims_;
  /// The destinations that change, and the versions on the way to their new values.
  std::unordered_set<TensorId> superseded_;
  std::unordered_set<TensorId> yielded_;
  std::unordered_set<TensorId> granted_;
};

} // namespace

void updateInPlace(KernelProgram &program) {
  for (TensorInfo &tensor : program.tensors)
    tensor.reuses.reset();
  std::vector<Yield> outputs;
  for (Port &port : program.outputs) {
    if (!port.operand)
      continue;
    const Port *parameter = port.overwrites ? &program.inputs[*port.overwrites] : nullptr;
    Yield &yield = outputs.emplace_back(Yield{&*port.operand, std::nullopt, parameter});
    if (parameter != nullptr && parameter->operand)
      yield.destination = parameter->operand->tensor;
  }
  Analysis analysis{program};
  BlockPlanner(analysis, program.main).run(outputs);
}

} // namespace quadrel::compiler
