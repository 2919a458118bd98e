#include "compiler/training/MicroBatches.hpp"

#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"
#include "compiler/training/Partition.hpp"

#include <algorithm>
#include <map>

namespace quadrel::compiler {
namespace {

class LoopBuilder {
public:
  LoopBuilder(Partitioned parts, const ir::TrainingStep &training, int64_t trips)
      : program_(std::move(parts.frame)), source_(training.accumulation), trips_(trips),
        number_(program_.inputs.back().operand.value().tensor), steps_(std::move(parts.steps)) {
    program_.inputs.pop_back();
  }

  std::optional<KernelProgram> run() && {
    if (!sort())
      return std::nullopt;
    addSteps(Time::Before);
    addLoop(Time::Between);
    addSteps(Time::Between);
    addLoop(Time::After);
    addSteps(Time::After);
    removeDeadCode(program_);
    return std::move(program_);
  }

private:
  /// When a tensor exists, beside the two loops.
  enum class Time : std::uint8_t { Before, Between, After };

  bool isSummable(const ReplicaCollective &sum) const {
    return sum.kind == ReplicaCollective::Kind::AllReduce &&
           (sum.combine == ir::Combine::Sum ||
            (sum.combine == ir::Combine::Max &&
             program_.tensors[sum.to].type.dtype == DType::Bool));
  }

  /// Finds the steps that differ from trip to trip, and the time of every result.
  bool sort() {
    varying_ = {number_};
    for (const ReplicaStep &each : steps_)
      if (const auto *step = std::get_if<Step>(&each.action))
        forEachOperand(*step, [&](const Operand &read) {
          if (varying_.contains(read.tensor))
            varying_.insert(resultsOf(*step).begin(), resultsOf(*step).end());
        });
    std::set<TensorId> neededInLoop;
    for (size_t index = steps_.size(); index-- > 0;)
      if (const auto *step = std::get_if<Step>(&steps_[index].action);
          step != nullptr && std::ranges::any_of(resultsOf(*step), [&](TensorId result) {
            return varying_.contains(result) || neededInLoop.contains(result);
          }))
        forEachOperand(*step, [&](const Operand &read) { neededInLoop.insert(read.tensor); });

    for (const ReplicaStep &each : steps_) {
      if (const auto *sum = std::get_if<ReplicaCollective>(&each.action)) {
        times_[sum->to] = neededInLoop.contains(sum->to) ? Time::Between : Time::After;
        if (!isSummable(*sum) || times_[sum->from] >= times_[sum->to])
          return false;
        continue;
      }
      const Step &step = std::get<Step>(each.action);
      Time time = Time::Before;
      forEachOperand(step,
                     [&](const Operand &read) { time = std::max(time, times_[read.tensor]); });
      for (const TensorId result : resultsOf(step))
        times_[result] = time;
    }
    return true;
  }

  void addSteps(Time time) {
    for (const ReplicaStep &each : steps_)
      if (const auto *step = std::get_if<Step>(&each.action);
          step != nullptr && !varying_.contains(resultsOf(*step).front()) &&
          times_.at(resultsOf(*step).front()) == time)
        program_.main.steps.push_back(*step);
  }

  void carry(Loop &loop, TensorId tensor, int64_t first) {
    const TensorType type = program_.tensors[tensor].type;
    loop.initial.push_back(literalAs(program_, Scalar::ofInteger(type.dtype, first), type.shape));
    loop.carried.push_back(tensor);
    loop.body.yields.emplace_back();
  }

  /// The loop for the sums of this time. It starts with all that it could do, and what those sums
  /// do not need is removed later.
  void addLoop(Time time) {
    std::map<TensorId, TensorId> sums;
    for (const ReplicaStep &each : steps_)
      if (const auto *sum = std::get_if<ReplicaCollective>(&each.action);
          sum != nullptr && times_.at(sum->to) == time)
        sums[sum->from] = sum->to;
    Loop loop{.sources = {source_}};
    carry(loop, addTensor(program_, {{DType::Bool, {}}, source_}), 1);
    carry(loop, addTensor(program_, {{DType::I32, {}}, source_}), 0);
    std::map<TensorId, TensorId> own{{number_, loop.carried[tripIndex]}};
    std::vector<Step> after;
    for (const ReplicaStep &each : steps_) {
      const auto *kernel = std::get_if<Kernel>(std::get_if<Step>(&each.action));
      if (kernel == nullptr || !varying_.contains(kernel->results.front()) ||
          times_.at(kernel->results.front()) >= time)
        continue;
      Step step = *kernel;
      editOperands(step, [&](Operand &read) {
        if (own.contains(read.tensor))
          read.tensor = own.at(read.tensor);
      });
      auto &copy = std::get<Kernel>(step);
      for (size_t i = 0; i < copy.results.size(); ++i)
        copy.results[i] = own[kernel->results[i]] =
            addTensor(program_, program_.tensors[copy.results[i]]);
      if (const auto sum = sums.find(kernel->results.front()); sum != sums.end())
        addToSum(copy, sum->second, loop, after);
      loop.body.steps.push_back(std::move(step));
    }
    setTrips(program_, loop, trips_);
    program_.main.steps.emplace_back(std::move(loop));
    std::ranges::move(after, std::back_inserter(program_.main.steps));
  }

  /// The kernel has one result, a trip's part of `total`.
  void addToSum(Kernel &kernel, TensorId total, Loop &loop, std::vector<Step> &after) {
    const TensorInfo info = program_.tensors[total];
    // Whether any is true is whether their count is not 0.
    const bool counts = info.type.dtype == DType::Bool;
    const TensorId sum =
        counts ? addTensor(program_, {{DType::I32, info.type.shape}, info.name}) : total;
    carry(loop, sum, 0);
    if (isPlainScatter(kernel)) {
      kernel.inputs.front() = wholeAs(sum, kernel.shape);
    } else {
      BodyEditor body(program_, kernel);
      std::int32_t term = kernel.body.results.front();
      if (counts)
        term = body.apply(ir::Pointwise::Convert, DType::I32, {term});
      kernel.results.clear();
      kernel.body.results.clear();
      body.store(body.apply(ir::Pointwise::Add, {term, body.read(wholeAs(sum, kernel.shape))}),
                 info.name);
    }
    loop.body.yields.back() = wholeAs(kernel.results.front(), info.type.shape);
    if (!counts)
      return;
    Kernel any{.shape = kernel.shape, .results = {total}, .sources = kernel.sources};
    BodyEditor body(program_, any);
    const std::int32_t count = body.read(wholeAs(sum, any.shape));
    any.body.results = {
        body.apply(ir::Pointwise::Ne, DType::Bool, {count, body.integerLike(count, 0)})};
    after.emplace_back(std::move(any));
  }

  KernelProgram program_;
  std::string source_;
  int64_t trips_;
  /// The tensor that says which part of the batch is in hand, and those that depend on it.
  TensorId number_;
  std::set<TensorId> varying_;
  std::vector<ReplicaStep> steps_;
  std::map<TensorId, Time> times_;
};

} // namespace

std::optional<KernelProgram> inMicroBatches(const KernelProgram &program,
                                            const ir::TrainingStep &training, int64_t trips) {
  return LoopBuilder(partitionSamples(program, training, trips), training, trips).run();
}

} // namespace quadrel::compiler
