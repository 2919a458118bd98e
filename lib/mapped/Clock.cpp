#include "lib/mapped/Clock.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"
#include "lib/tile/Clock.hpp"

#include <algorithm>

namespace quadrel::mapped {
namespace {

/// sum + count * times. Loops that stand for "for ever" can pass what a report's integers hold.
int64_t addRepeated(int64_t sum, int64_t count, int64_t times) {
  if (static_cast<double>(sum) + (static_cast<double>(count) * times) > 0x1p62)
    fail<Unsupported>("the program repeats too often for its cycles and operations to be counted: "
                      "give its Repeat a smaller count");
  return sum + (count * times);
}

} // namespace

void Clock::charge(const Step &step, int64_t times) {
  for (Index op = step.firstOp; op < step.firstOp + step.ops; ++op) {
    times_[op] += times;
    total_ = addRepeated(total_, executable_->report.ops[op].cycles.total(), times);
  }
}

void Clock::chargeAssumed(Index block, int64_t times) {
  for (const Step &step : executable_->blocks[block]) {
    const auto assume = [&](std::string_view what) {
      assumptions_.push_back(
          fmt::format("'{}' {}", executable_->report.ops[step.firstOp].name, what));
    };
    const auto takeDearest = [&](const step::Switch &choice) {
      Clock dearest(*executable_);
      dearest.chargeAssumed(choice.otherwise, times);
      for (const auto &[value, body] : choice.cases) {
        Clock trial(*executable_);
        trial.chargeAssumed(body, times);
        if (trial.total() > dearest.total())
          dearest = std::move(trial);
      }
      add(dearest);
      assume("takes its dearest branch");
    };
    charge(step, times);
    std::visit(Overloaded{[&](const step::Repeat &loop) {
                            chargeAssumed(loop.body, addRepeated(0, loop.count, times));
                          },
                          [&](const step::While &loop) {
                            charge(step, times);
                            chargeAssumed(loop.test, addRepeated(0, 2, times));
                            chargeAssumed(loop.body, times);
                            assume("has a trip count of 1");
                          },
                          takeDearest,
                          [&](const step::Timed &timed) {
                            if (timed.body)
                              chargeAssumed(*timed.body, times);
                          },
                          [](const auto &) {}},
               step.action);
  }
}

void Clock::add(const Clock &other) {
  std::ranges::transform(times_, other.times_, times_.begin(), std::plus());
  total_ += other.total_;
  assumptions_.insert(assumptions_.end(), other.assumptions_.begin(), other.assumptions_.end());
}

Report Clock::report() const {
  Report report = executable_->report;
  report.ops.clear();
  for (size_t index = 0; index < times_.size(); ++index) {
    if (times_[index] == 0)
      continue;
    const OpReport &once = executable_->report.ops[index];
    OpReport &op = report.ops.emplace_back(once);
    op.flops = addRepeated(0, once.flops, times_[index]);
    tile::addCycles(op.cycles, once.cycles, times_[index] - 1);
    tile::addCycles(report.cycles, op.cycles);
  }
  for (const std::string &assumption : assumptions_)
    if (std::ranges::count(report.assumptions, assumption) == 0)
      report.assumptions.push_back(assumption);
  report.latencySeconds = static_cast<double>(total_) / report.target.clockHz;
  report.runsPerSecond = total_ > 0 ? 1 / report.latencySeconds : 0;
  return report;
}

Report measure(const Executable &executable) {
  Clock clock(executable);
  for (const Index program : executable.programs)
    clock.chargeAssumed(program);
  Report report = clock.report();
  if (executable.programs.size() > 1)
    report.assumptions.push_back(
        fmt::format("each of the {} programs runs once", executable.programs.size()));
  return report;
}

} // namespace quadrel::mapped
