#include "compiler/training/Partition.hpp"

#include "compiler/shard/Batch.hpp"
#include "compiler/shard/Cut.hpp"
#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace quadrel::compiler {
namespace {

using Kind = ReplicaCollective::Kind;

/// A smaller sum is left whole on every share: its parts would cost more steps than they save.
constexpr int64_t leastDivided = 4096;

/// What a share has of a tensor.
struct Held {
  /// That of the parts in which it is made; 0 if it is made whole.
  int64_t period = 0;
  /// Whether those parts are samples.
  bool hasSamples = false;
  /// Whether the tensor's own number holds all of it by now.
  bool isWhole = true;
  /// By period.
  std::map<int64_t, TensorId> parts;
  /// Set if it is pointwise work on whole tensors, which can make any part of it directly.
  std::optional<Kernel> maker;
};

class Partitioner {
public:
  Partitioner(const KernelProgram &program, const ir::TrainingStep &training, int64_t shares,
              bool keepsWhole)
      : program_(program), training_(training), shares_(shares), keepsWhole_(keepsWhole) {
    number_ = addTensor(program_, {{DType::I32, {1}}, "replica"});
  }

  /// The parameters start in parts of these periods. The result has the periods in which the
  /// mutable ones' new values are made.
  Axes run(const Axes &periods) {
    for (size_t i = 0; i < periods.size(); ++i)
      if (periods[i] > 0)
        divide(program_.inputs[i], periods[i]);
    for (Step &step : std::exchange(program_.main.steps, {}))
      if (auto *kernel = std::get_if<Kernel>(&step))
        add(*kernel);
      else if (isAccumulation(step, training_))
        addAccumulation(std::get<Loop>(std::move(step)));
      else
        addWhole(std::move(step));
    Axes made = periods;
    for (Port &output : program_.outputs)
      if (output.operand && output.overwrites)
        made[*output.overwrites] = overwrite(output, periods[*output.overwrites]);
      else if (output.operand)
        gather(output.operand->tensor);
    return made;
  }

  Partitioned take(Axes periods) && {
    program_.inputs.push_back({"replica", {DType::I32, {1}}, wholeAs(number_, {1})});
    return {std::move(program_), std::move(steps_), std::move(periods)};
  }

private:
  TensorType typeOf(TensorId tensor) const { return program_.tensors[tensor].type; }
  std::string nameOf(TensorId tensor) const { return program_.tensors[tensor].name; }
  Split splitOf(int64_t period) const { return Split::even(period, shares_); }

  /// A part keeps the tensor's axes if it can.
  Shape partShape(Shape shape, int64_t period) const {
    const Shape strides = rowMajorStrides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (period % (strides[axis] * shares_) == 0 && shape[axis] % (period / strides[axis]) == 0) {
        shape[axis] /= shares_;
        return shape;
      }
    return {elementCount(shape) / shares_};
  }

  TensorId addPart(TensorId tensor, int64_t period, const Shape &shape) {
    return held_[tensor].parts[period] =
               addTensor(program_, {{typeOf(tensor).dtype, shape}, nameOf(tensor)});
  }

  void markDivided(TensorId tensor, int64_t period, bool hasSamples) {
    Held &held = held_[tensor];
    held.period = period;
    held.hasSamples = hasSamples;
    held.isWhole = false;
  }

  void divide(Port &port, int64_t period) {
    if (keepsWhole_) {
      held_[port.operand.value().tensor] = {.period = period, .hasSamples = true};
      return;
    }
    port.type.shape = partShape(port.type.shape, period);
    if (!port.operand)
      return;
    markDivided(port.operand->tensor, period, port.role == ir::ParameterRole::Input);
    port.operand = wholeAs(addPart(port.operand->tensor, period, port.type.shape), port.type.shape);
  }

  int64_t overwrite(Port &output, int64_t period) {
    const TensorId value =
        readsWhole(program_, *output.operand) ? output.operand->tensor : copyOf(*output.operand);
    if (period > 0)
      output.type.shape = partShape(output.type.shape, period);
    else
      gather(value);
    output.operand = wholeAs(period > 0 ? partOf(value, period) : value, output.type.shape);
    return held_[value].period;
  }

  Kernel copying(const Operand &operand) {
    const DType type = typeOf(operand.tensor).dtype;
    const Shape shape = operand.view.rank() > 0 ? operand.view.shape() : Shape{1};
    Kernel copy = copyKernel({operand.tensor, operand.view.reshaped(shape).value()}, type,
                             addTensor(program_, {{type, shape}, nameOf(operand.tensor)}));
    copy.sources = {nameOf(operand.tensor)};
    return copy;
  }

  TensorId copyOf(const Operand &operand) {
    const Kernel copy = copying(operand);
    add(copy);
    return copy.results.front();
  }

  void gather(TensorId tensor) {
    if (Held &held = held_[tensor]; !std::exchange(held.isWhole, true))
      steps_.push_back(
          {ReplicaCollective{Kind::AllGather, held.parts.at(held.period), tensor, held.period}});
  }

  TensorId partOf(TensorId tensor, int64_t period) {
    const Held &held = held_[tensor];
    if (held.parts.contains(period) || (held.maker && makesPart(*held.maker, period)))
      return held.parts.at(period);
    gather(tensor);
    // Exchanges are the same on every share, so each picks its own part by its number.
    const TensorType type = typeOf(tensor);
    const Shape lines{type.size() / period, shares_, period / shares_};
    const Shape one{lines[0], 1, lines[2]};
    Kernel pick = plainKernel(ir::Gather{1}, {wholeAs(tensor, lines), repeatedAs(number_, one)},
                              {type.dtype, one}, addPart(tensor, period, one));
    pick.sources = {nameOf(tensor)};
    steps_.push_back({std::move(pick)});
    return held.parts.at(period);
  }

  bool makesPart(const Kernel &maker, int64_t period) {
    const IterationSpace space = spaceWithoutCopies(program_, maker).value();
    const View result = View::contiguous(maker.shape);
    for (int64_t axis = 0; axis < result.rank(); ++axis)
      if (const std::optional<Split> split = splitOfAxis(result, axis, splitOf(period)))
        if (const auto cut = cutOf(maker, space, {axis, *split}, 2);
            cut && periodOf(maker, *cut) == period) {
          addCut(maker, *cut, false);
          return true;
        }
    return false;
  }

  /// What a share reads of an operand, at its own indices of one axis.
  Operand shareOf(const Operand &operand, const AxisSplit &along) {
    const std::optional<View> first = cut(operand.view, along.axis, along.split, 0);
    const std::optional<View> last = cut(operand.view, along.axis, along.split, shares_ - 1);
    if (first && first == last) {
      gather(operand.tensor);
      return {operand.tensor, *first};
    }
    const std::optional<Split> split = splitOfTensor(operand.view, along.axis, along.split);
    if (first && last && split && typeOf(operand.tensor).size() % split->period() == 0)
      if (const std::optional<View> within = withinPart(*first, *split, 0);
          within && within == withinPart(*last, *split, shares_ - 1))
        return {partOf(operand.tensor, split->period()), *within};
    const Kernel copy = copying(operand);
    addWhole(copy);
    return shareOf(wholeAs(copy.results.front(), copy.shape), along);
  }

  void addWhole(Step step) {
    forEachOperand(step, [&](const Operand &read) { gather(read.tensor); });
    const bool mayWait = std::holds_alternative<Kernel>(step);
    steps_.push_back({std::move(step), mayWait});
  }

  static int64_t periodOf(const Kernel &kernel, const KernelCut &cut) {
    return cut.result->split.period() * rowMajorStrides(kernel.shape)[cut.result->axis];
  }

  Kernel withOperandsCut(Kernel kernel, const KernelCut &cut) {
    auto next = cut.operands.begin();
    for (std::vector<Operand> *operands : {&kernel.inputs, &kernel.extras})
      for (Operand &operand : *operands)
        if (const std::optional<AxisSplit> &along = next++->along)
          operand = shareOf(operand, *along);
        else
          gather(operand.tensor);
    return kernel;
  }

  void addCut(const Kernel &kernel, const KernelCut &cut, bool hasSamples) {
    Kernel part = withOperandsCut(kernel, cut);
    part.shape = cut.shapeOf(kernel.shape, 0);
    for (TensorId &result : part.results)
      result = addPart(result, periodOf(kernel, cut), part.shape);
    steps_.push_back({std::move(part), !hasSamples});
  }

  /// The cut that follows the parts of an operand: of one with samples, or of one without.
  std::optional<KernelCut> follow(const Kernel &kernel, const IterationSpace &space,
                                  bool hasSamples) {
    for (size_t i = 0; i < space.operandCount(); ++i) {
      const Access &access = space.operand(i);
      const Held &held = held_[access.operand.tensor];
      if (held.period == 0 || held.hasSamples != hasSamples)
        continue;
      for (int64_t dim = 0; dim < std::ssize(access.dims); ++dim)
        if (const auto split = splitOfAxis(access.operand.view, dim, splitOf(held.period));
            split && access.dims[dim].axis != Index::none)
          if (auto cut = cutOf(kernel, space, {access.dims[dim].axis, *split}, 2))
            return cut;
    }
    return std::nullopt;
  }

  void add(const Kernel &kernel) {
    bool hasSamples = false;
    forEachOperand(kernel,
                   [&](const Operand &read) { hasSamples |= held_[read.tensor].hasSamples; });
    const bool isPointwise = std::holds_alternative<Elementwise>(kernel.anchor);
    const std::optional<IterationSpace> space = spaceWithoutCopies(program_, kernel);
    // Other work on a weight, such as a product, needs all of it sooner or later.
    const bool mayFollow =
        space && (hasSamples || isPointwise || std::holds_alternative<ir::Reduce>(kernel.anchor));
    const std::optional<KernelCut> cut =
        mayFollow ? follow(kernel, *space, hasSamples) : std::nullopt;
    if (cut && cut->result) {
      addCut(kernel, *cut, hasSamples);
      for (const TensorId result : kernel.results)
        markDivided(result, periodOf(kernel, *cut), hasSamples);
    } else if (cut && !ir::isComposite(space->combine)) {
      Kernel anchor = kernel;
      anchor.extras.clear();
      add(bodyOn(kernel, addPartial(withOperandsCut(anchor, *cut), space->combine, hasSamples)));
    } else if (!hasSamples || !addsUpScatter(kernel)) {
      addWhole(kernel);
      for (size_t i = 0; isPointwise && i < kernel.results.size(); ++i)
        held_[kernel.results[i]].maker = kernel;
    }
  }

  /// Adds a kernel's anchor alone, on one share's operands, and returns the results of all the
  /// shares combined. Those of halves are kept in f32.
  TensorId addPartial(const Kernel &kernel, ir::Combine combine, bool hasSamples) {
    Kernel partial{.anchor = kernel.anchor,
                   .inputs = kernel.inputs,
                   .shape = kernel.shape,
                   .anchorType = kernel.anchorType,
                   .body = {{{Instruction::Kind::Anchor, kernel.anchorType}}},
                   .sources = kernel.sources};
    BodyEditor body(program_, partial);
    const bool widens = isHalf(kernel.anchorType);
    const TensorId own =
        body.store(widens ? body.apply(ir::Pointwise::Convert, DType::F32, {0}) : 0,
                   nameOf(kernel.results.front()));
    steps_.push_back({std::move(partial), !hasSamples});
    const TensorId all = addTensor(program_, program_.tensors[own]);
    combineInto(all, own, combine);
    return all;
  }

  void combineInto(TensorId all, TensorId own, ir::Combine combine) {
    const TensorType type = typeOf(all);
    const auto axis =
        std::ranges::find_if(type.shape, [&](int64_t extent) { return extent % shares_ == 0; });
    if (keepsWhole_ || axis == type.shape.end() || type.size() < leastDivided) {
      steps_.push_back({ReplicaCollective{Kind::AllReduce, own, all, 0, combine}});
      return;
    }
    const int64_t period = elementCount({axis, type.shape.end()});
    const TensorId part = addPart(all, period, partShape(type.shape, period));
    markDivided(all, period, false);
    steps_.push_back({ReplicaCollective{Kind::ReduceScatter, own, part, period, combine}});
  }

  /// A table's gradient: each share scatters its own samples' rows into zeros.
  bool addsUpScatter(const Kernel &kernel) {
    const auto *scatter = std::get_if<ir::Scatter>(&kernel.anchor);
    if (scatter == nullptr || scatter->combine != ir::Combine::Sum || !isPlainScatter(kernel))
      return false;
    const Operand &updates = kernel.inputs[2];
    const Held &held = held_[updates.tensor];
    const std::optional<Split> split =
        held.hasSamples ? splitOfAxis(updates.view, 1, splitOf(held.period)) : std::nullopt;
    if (!split)
      return false;
    Kernel own = kernel;
    own.inputs = {literalAs(program_, {kernel.anchorType, 0}, kernel.shape),
                  shareOf(kernel.inputs[1], {1, *split}), shareOf(updates, {1, *split})};
    const TensorId scattered = addPartial(own, ir::Combine::Sum, true);

    Kernel sum{.shape = kernel.shape, .results = kernel.results, .sources = kernel.sources};
    BodyEditor body(program_, sum);
    const std::int32_t added = body.read(wholeAs(scattered, kernel.shape));
    sum.body.results = {body.apply(ir::Pointwise::Add, {added, body.read(kernel.inputs[0])})};
    add(sum);
    return true;
  }

  /// Each share takes its own rows of the tables, in fewer trips, and the sums are then added up.
  void addAccumulation(Loop loop) {
    const int64_t trips = loop.assumedTrips;
    for (Step &step : loop.body.steps)
      if (auto *kernel = std::get_if<Kernel>(&step);
          kernel != nullptr && std::holds_alternative<ir::Gather>(kernel->anchor) &&
          kernel->inputs[1].tensor == loop.carried[tripIndex])
        kernel->inputs[0] = shareOf(kernel->inputs[0], {1, splitOf(trips)});
    setTrips(program_, loop, trips / shares_);

    const std::vector<TensorId> sums(loop.carried.begin() + firstSum, loop.carried.end());
    std::map<TensorId, TensorId> own;
    for (TensorId &sum : std::span(loop.carried).subspan(firstSum)) {
      const TensorId renamed = addTensor(program_, program_.tensors[sum]);
      own[std::exchange(sum, renamed)] = renamed;
    }
    Step step = std::move(loop);
    editOperands(step, [&](Operand &read) {
      if (own.contains(read.tensor))
        read.tensor = own.at(read.tensor);
    });
    addWhole(std::move(step));
    for (const TensorId sum : sums)
      combineInto(sum, own.at(sum), ir::Combine::Sum);
  }

  KernelProgram program_;
  const ir::TrainingStep &training_;
  int64_t shares_;
  bool keepsWhole_;
  /// The input that tells a share which one it is.
  TensorId number_ = 0;
  std::map<TensorId, Held> held_;
  std::vector<ReplicaStep> steps_;
};

/// By parameter.
Axes periodsOfInputs(const KernelProgram &program, int64_t shares) {
  const int64_t samples = samplesOf(program);
  Axes periods;
  for (const Port &port : program.inputs) {
    const bool hasSamples = port.role == ir::ParameterRole::Input && port.operand &&
                            port.type.rank() > 0 && port.type.shape.front() == samples;
    periods.push_back(hasSamples && samples % shares == 0 ? port.type.size() : 0);
  }
  return periods;
}

} // namespace

int64_t samplesOf(const KernelProgram &program) { return batchRowsOf(taskTensorsOf(program)); }

Partitioned partition(const KernelProgram &program, const ir::TrainingStep &training,
                      int64_t shares) {
  // A parameter is kept in the parts in which its new value is made, which a first pass finds.
  Axes periods =
      Partitioner(program, training, shares, false).run(periodsOfInputs(program, shares));
  Partitioner partitioner(program, training, shares, false);
  partitioner.run(periods);
  return std::move(partitioner).take(std::move(periods));
}

Partitioned partitionSamples(const KernelProgram &program, const ir::TrainingStep &training,
                             int64_t shares) {
  Partitioner partitioner(program, training, shares, true);
  partitioner.run(periodsOfInputs(program, shares));
  return std::move(partitioner).take({});
}

} // namespace quadrel::compiler
