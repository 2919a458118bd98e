#include "compiler/training/Pipeline.hpp"

#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::compiler {
namespace {

using ir::Pointwise;

class Interleaver {
public:
  Interleaver(KernelProgram &program, const Sweeps &sweeps, int64_t count, TensorStages &stages)
      : program_(program), sweeps_(sweeps), loop_(*sweeps.loop), stages_(stages),
        steps_(loop_.body.steps), microBatches_(loop_.assumedTrips), last_(2 * (count - 1)),
        phases_(last_ + 1) {}

  /// A sum must be read only by the phase that adds to it.
  bool isPossible() const {
    std::map<TensorId, int64_t> adders;
    for (size_t i = firstSum; i < loop_.carried.size(); ++i)
      if (const auto maker = sweeps_.makers.find(loop_.body.yields[i].tensor);
          maker != sweeps_.makers.end())
        adders[loop_.carried[i]] = phaseOf(maker->second);
      else if (loop_.body.yields[i].tensor != loop_.carried[i])
        return false;
    bool possible = true;
    for (size_t index = 0; index < steps_.size(); ++index) {
      possible &= std::holds_alternative<Kernel>(steps_[index]);
      forEachOperand(steps_[index], [&](const Operand &read) {
        possible &= !adders.contains(read.tensor) || adders.at(read.tensor) == phaseOf(index);
      });
    }
    return possible;
  }

  int64_t run() {
    std::map<TensorId, size_t> sums;
    for (size_t i = firstSum; i < loop_.carried.size(); ++i)
      sums[loop_.body.yields[i].tensor] = i;
    for (size_t index = 0; index < steps_.size(); ++index) {
      const int64_t phase = phaseOf(index);
      Kernel kernel = inPhase(steps_[index], phase);
      std::vector<size_t> unguarded;
      for (size_t result = 0; result < kernel.results.size(); ++result) {
        copies_[kernel.results[result]][phase] = kernel.results[result];
        if (const auto sum = sums.find(kernel.results[result]);
            sum != sums.end() && !guardWithin(kernel, result, sum->second, phase))
          unguarded.push_back(sum->second);
      }
      add(std::move(kernel), phase);
      for (const size_t sum : unguarded)
        guardAfter(sum, phase);
    }

    // A stage's backward pass goes first, and frees the room that its forward pass then takes.
    loop_.body.steps.clear();
    for (int64_t phase = last_; phase >= 0; --phase)
      std::ranges::move(phases_[phase], std::back_inserter(loop_.body.steps));
    std::ranges::move(handOvers_, std::back_inserter(loop_.body.steps));
    setTrips(program_, loop_, microBatches_ + last_);
    for (const TensorId result : resultsOf(loop_.body.steps.back()))
      stages_[result] = 0;
    return last_;
  }

private:
  int64_t phaseOf(size_t step) const {
    const int64_t stage = stages_.at(resultsOf(steps_[step]).front());
    return step < sweeps_.firstBackward ? stage : last_ - stage;
  }
  int64_t stageOf(int64_t phase) const { return std::min(phase, last_ - phase); }

  void addTo(std::vector<Step> &steps, Kernel kernel, int64_t phase) {
    for (const TensorId result : kernel.results)
      stages_[result] = stageOf(phase);
    steps.emplace_back(std::move(kernel));
  }
  void add(Kernel kernel, int64_t phase) { addTo(phases_[phase], std::move(kernel), phase); }

  /// Adds to what the loop carries. The caller adds the yield next.
  TensorId carry(TensorInfo info, int64_t first) {
    loop_.initial.push_back(
        literalAs(program_, Scalar::ofInteger(info.type.dtype, first), info.type.shape));
    return loop_.carried.emplace_back(addTensor(program_, std::move(info)));
  }

  /// Adds a kernel that works one number out from another.
  template <typename Work>
  TensorId derive(TensorId from, int64_t phase, const char *name, const Work &work) {
    Kernel kernel{.shape = {1}, .sources = loop_.sources};
    BodyEditor body(program_, kernel);
    const TensorId result = body.store(work(body, body.readScalar(from)), name);
    add(std::move(kernel), phase);
    return result;
  }

  /// The number of the micro-batch that a phase has in hand. Each counts for itself, so that no
  /// stage waits for another within a trip.
  TensorId microBatchOf(int64_t phase) {
    if (phase == 0)
      return loop_.carried[tripIndex];
    if (!counters_.contains(phase)) {
      counters_[phase] = carry({{DType::I32, {}}, "micro-batch"}, -phase);
      const TensorId next =
          derive(counters_[phase], phase, "micro-batch", [](BodyEditor &body, std::int32_t own) {
            return body.apply(Pointwise::Add, {own, body.integerLike(own, 1)});
          });
      loop_.body.yields.push_back(wholeAs(next, {}));
    }
    return counters_.at(phase);
  }

  TensorId hasMicroBatch(int64_t phase) {
    if (!guards_.contains(phase))
      guards_[phase] =
          derive(microBatchOf(phase), phase, "in use", [&](BodyEditor &body, std::int32_t own) {
            return body.apply(
                Pointwise::And,
                {body.apply(Pointwise::Le, DType::Bool, {body.integerLike(own, 0), own}),
                 body.apply(Pointwise::Lt, DType::Bool,
                            {own, body.integerLike(own, microBatches_)})});
          });
    return guards_.at(phase);
  }

  /// The trip's number, modulo a ring's length.
  TensorId slotOf(int64_t phase, int64_t length) {
    if (!slots_.contains({phase, length}))
      slots_[{phase, length}] =
          derive(microBatchOf(phase), phase, "slot", [&](BodyEditor &body, std::int32_t own) {
            return body.apply(Pointwise::Rem,
                              {body.apply(Pointwise::Add, {own, body.integerLike(own, phase)}),
                               body.integerLike(own, length)});
          });
    return slots_.at({phase, length});
  }

  Kernel inPhase(Step step, int64_t phase) {
    editOperands(step, [&](Operand &read) { read.tensor = inPhase(read.tensor, phase); });
    return std::get<Kernel>(std::move(step));
  }

  /// The tensor that has this one's value for the phase's micro-batch.
  TensorId inPhase(TensorId tensor, int64_t phase) {
    if (tensor == loop_.carried[tripIndex])
      return microBatchOf(phase);
    const auto maker = sweeps_.makers.find(tensor);
    if (maker == sweeps_.makers.end())
      return tensor;
    std::map<int64_t, TensorId> &copies = copies_[tensor];
    if (copies.contains(phase))
      return copies.at(phase);
    if (sweeps_.origins[maker->second] == Sweeps::Origin::Inputs) {
      Kernel again = inPhase(steps_[maker->second], phase);
      for (TensorId &result : again.results) {
        const TensorId copy = addTensor(program_, program_.tensors[result]);
        copies_[std::exchange(result, copy)][phase] = copy;
      }
      add(std::move(again), phase);
      return copies.at(phase);
    }
    // A stage that had it for its forward pass need not be sent it again.
    const int64_t forward = stageOf(phase);
    const int64_t from =
        forward < phase && copies.contains(forward) ? forward : phaseOf(maker->second);
    return copies[phase] = phase - from == 1 ? passedOn(copies.at(from), phase)
                                             : stashed(copies.at(from), from, phase);
  }

  /// The value that a tensor of the phase before had in the trip before.
  TensorId passedOn(TensorId tensor, int64_t phase) {
    const TensorInfo info = program_.tensors[tensor];
    const TensorId carried = carry(info, 0);
    Kernel receive =
        copyKernel(wholeAs(tensor, info.type.shape), info.type.dtype, addTensor(program_, info));
    receive.sources = {info.name + " (handed over)"};
    loop_.body.yields.push_back(wholeAs(receive.results.front(), info.type.shape));
    addTo(handOvers_, std::move(receive), phase);
    return carried;
  }

  /// The same over several trips. Each trip reads a slot of a ring, and later writes that slot.
  TensorId stashed(TensorId tensor, int64_t from, int64_t phase) {
    const TensorInfo info = program_.tensors[tensor];
    const int64_t length = phase - from;
    TensorInfo ringInfo{info.type, info.name + " (stash)"};
    ringInfo.type.shape.insert(ringInfo.type.shape.begin(), length);
    const Shape lines{1, length, info.type.size()};
    const Shape line{1, 1, info.type.size()};
    const Operand slot = repeatedAs(slotOf(phase, length), line);
    const Operand ring = wholeAs(carry(ringInfo, 0), lines);

    Kernel write =
        plainKernel(ir::Scatter{1, ir::Combine::Replace}, {ring, slot, wholeAs(tensor, line)},
                    {info.type.dtype, lines}, addTensor(program_, ringInfo));
    Kernel read = plainKernel(ir::Gather{1}, {ring, slot}, {info.type.dtype, line},
                              addTensor(program_, info));
    write.sources = read.sources = {ringInfo.name};
    loop_.body.yields.push_back(wholeAs(write.results.front(), ringInfo.type.shape));
    const TensorId value = read.results.front();
    add(std::move(read), phase);
    addTo(stageOf(from) == stageOf(phase) ? phases_[from] : handOvers_, std::move(write), phase);
    return value;
  }

  /// Makes the kernel that adds to a sum leave it as it is while its phase has no micro-batch.
  bool guardWithin(Kernel &kernel, size_t result, size_t sum, int64_t phase) {
    const TensorId old = loop_.carried[sum];
    if (!readsWhole(program_, loop_.body.yields[sum]))
      return false;
    const TensorId isInUse = hasMicroBatch(phase);
    if (!std::holds_alternative<ir::Scatter>(kernel.anchor)) {
      BodyEditor body(program_, kernel);
      kernel.body.results[result] =
          body.apply(Pointwise::Select, {body.readScalar(isInUse), kernel.body.results[result],
                                         body.read(wholeAs(old, kernel.shape))});
      return true;
    }
    if (!isPlainScatter(kernel) || kernel.inputs[0].tensor != old ||
        !readsWhole(program_, kernel.inputs[0]))
      return false;
    // A scatter skips an index that is negative.
    Operand indices = kernel.inputs[1];
    const Shape all = indices.view.shape();
    for (int64_t axis = 0; axis < indices.view.rank(); ++axis)
      if (indices.view.stride(axis) == 0)
        indices.view.axes[axis].clear();
    Kernel guard{.shape = indices.view.shape(), .sources = kernel.sources};
    BodyEditor body(program_, guard);
    const std::int32_t index = body.read(indices);
    const std::int32_t guarded = body.apply(
        Pointwise::Select, {body.readScalar(isInUse), index, body.integerLike(index, -1)});
    kernel.inputs[1] = {body.store(guarded, "indices"),
                        View::contiguous(guard.shape).broadcast(all)};
    add(std::move(guard), phase);
    return true;
  }

  void guardAfter(size_t sum, int64_t phase) {
    const TensorId isInUse = hasMicroBatch(phase);
    Operand &yield = loop_.body.yields[sum];
    const Shape shape = yield.view.shape();
    Kernel guard{.shape = shape.empty() ? Shape{1} : shape, .sources = loop_.sources};
    BodyEditor body(program_, guard);
    const std::int32_t kept = body.apply(
        Pointwise::Select, {body.readScalar(isInUse),
                            body.read({yield.tensor, yield.view.reshaped(guard.shape).value()}),
                            body.read(wholeAs(loop_.carried[sum], guard.shape))});
    yield = wholeAs(body.store(kept, program_.tensors[yield.tensor].name), shape);
    add(std::move(guard), phase);
  }

  KernelProgram &program_;
  const Sweeps &sweeps_;
  Loop &loop_;
  TensorStages &stages_;
  const std::vector<Step> steps_;
  int64_t microBatches_;
  /// The last phase, which is the first stage's backward pass.
  int64_t last_;
  /// The new body: the steps of each phase, and those that take tensors from another stage.
  std::vector<std::vector<Step>> phases_;
  std::vector<Step> handOvers_;
  /// By tensor of the old body, and by phase.
  std::map<TensorId, std::map<int64_t, TensorId>> copies_;
  /// By phase.
  std::map<int64_t, TensorId> counters_;
  std::map<int64_t, TensorId> guards_;
  std::map<std::pair<int64_t, int64_t>, TensorId> slots_;
};

} // namespace

int64_t interleave(KernelProgram &program, const Sweeps &sweeps, int64_t count,
                   TensorStages &stages) {
  Interleaver interleaver(program, sweeps, count, stages);
  return interleaver.isPossible() ? interleaver.run() : 0;
}

} // namespace quadrel::compiler
