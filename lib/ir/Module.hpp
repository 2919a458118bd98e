#pragma once

#include "lib/ir/Function.hpp"

#include <map>
#include <optional>
#include <set>

namespace quadrel::ir {

/// Where a parameter's value lives. A weight that may be folded is no parameter, but a Constant.
enum class ParameterRole : std::uint8_t {
  /// It is given anew in each run.
  Input,
  /// It is read from a buffer on the device, whose contents may change between runs.
  Resident,
  /// It is resident, and an output overwrites it.
  Mutable,
};

/// Says that a module is a step of training, and how it may be made to fit. None of it changes what
/// the function means.
struct TrainingStep {
  /// Whether the backward pass works activations out again, so that they need not be kept.
  enum class Recompute : std::uint8_t { Auto, Off, All };

  Recompute recompute = Recompute::Auto;
  /// Data-parallel copies, and the pipeline stages of each. 0 leaves the number to the compiler.
  int64_t replicas = 0;
  int64_t stages = 0;
  /// The source of the While that goes over the micro-batches; empty if there is none. It carries
  /// its condition, the number of the trip, and then sums that start from zero. The number only
  /// picks rows of tables that have one for each trip. So the trips may run apart, in any order.
  std::string accumulation;
  /// The numbers of the parameters that belong to the optimiser, for the report.
  Axes optimiserState;
};

/// What a front end makes and a device runs: a function over buffers, some of which it updates.
///
/// A step of gradient descent takes (x, y, w) and gives (loss, w - rate * gradient). With
/// `updates = {{1, 2}}`, output 1 overwrites parameter 2, so `w` never leaves the device.
struct Module {
  std::shared_ptr<const Function> function;
  /// The numbers of the parameters that are resident, and not mutable. None is empty.
  std::set<int64_t> resident;
  /// From an output to the parameter that it overwrites. The two have one type, which is not
  /// empty. The function sees the old value throughout, whether or not it reads it. An output that
  /// is a scatter into its parameter costs what the scatter writes, or compiling is an error.
  std::map<int64_t, int64_t> updates;
  std::optional<TrainingStep> training;

  /// By parameter.
  std::vector<ParameterRole> roles() const;
};

} // namespace quadrel::ir
