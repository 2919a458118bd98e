#pragma once

#include "quadrel/Array.hpp"
#include "quadrel/Target.hpp"

#include <map>
#include <optional>

namespace quadrel {

/// The type of a model's f32 arithmetic. Inputs and outputs keep the model's types.
enum class Precision : std::uint8_t { Model, TF32, F16, BF16 };

/// How the weights of matmuls are stored: as the model has them, or quantised as they load.
enum class WeightFormat : std::uint8_t { Model, Int8, Int4 };

/// Whether what does not fit may be kept off the chip. With All, every weight is.
enum class Streaming : std::uint8_t { Auto, Off, All };

/// How a model is spread over several devices.
enum class Shard : std::uint8_t { Auto, Pipeline, Tensor, Data };

/// What Shard::Auto aims for.
enum class Objective : std::uint8_t { Latency, Throughput };

/// When check() plans other settings, to advise those that are better. Auto does so within a limit
/// of time, and not for a run that is quick and stays on one chip. All has neither restriction.
enum class Advising : std::uint8_t { Auto, Off, All };

/// Sizes that the model leaves open.
struct Sizes {
  /// By the dimension's name.
  std::map<std::string, std::int64_t> dims;
  /// By the input's name.
  std::map<std::string, Shape> shapes;
};

struct QUADREL_API SessionOptions {
  /// "sim", "cuda" or "cuda:N".
  std::string device = "sim";
  /// The chip that the simulator is.
  Target target;
  /// How many chips or GPUs; 0 for as many as the target has.
  std::int64_t devices = 0;
  Shard shard = Shard::Auto;
  Objective objective = Objective::Latency;
  /// From a pattern, as in `keepF32`, to the simulated device that takes the nodes that match it
  /// and those that follow, up to the next that is pinned.
  std::map<std::string, std::int64_t> pins;
  Streaming streaming = Streaming::Auto;
  /// On a GPU, the most bytes that a process's weights may take there. The rest stream from the
  /// host. By default, it is what the card has room for.
  std::optional<std::int64_t> weightBudget;
  Precision precision = Precision::Model;
  /// Nodes whose names match or contain one of these patterns keep f32 under a lower precision.
  std::vector<std::string> keepF32;
  /// The type of a tile's partial sums: F32 or F16.
  DType partials = DType::F32;
  /// From an output to the input that it becomes in the next run, without leaving the device. A *
  /// in the first name matches any text, and stands for it in the second. With an empty second
  /// name, the first names inputs that stay on the device as they were last given.
  std::map<std::string, std::string> state;
  /// If set, the session takes its chips from those of the target that no other process of this
  /// user holds, and holds them under this name.
  std::string partition;
  /// They size the inputs that are not given, and those that are given must agree with them.
  Sizes sizes;
  /// A session keeps at most this many compiled variants, and drops the least recently used.
  std::int64_t maxVariants = 64;
  /// Whether check(), on a model that does not fit, goes on to try a smaller batch, f16,
  /// streaming and more chips, and advises those that work.
  bool tryRemedies = true;
  /// For random operators with no `seed` attribute. Sessions with one seed give the same series of
  /// runs. By default the system seeds them, alike on all the ranks of a job.
  std::optional<std::uint64_t> seed;
  /// Nodes that `keepF32` names keep their weights too.
  WeightFormat weights = WeightFormat::Model;
  /// Off also turns off `tryRemedies`.
  Advising advice = Advising::Auto;

  /// Sets an option by its Python name, from text as the command line takes it:
  /// set("precision", "f16"). "keep_f32", "state" (as "OUT=IN") and "pin" (as "PATTERN=N") append.
  /// A choice may be in any letter case, and in a usual spelling such as "fp16" or "float16".
  /// Throws an InputError for a wrong name or value, and Unsupported for a choice that Quadrel
  /// cannot honour.
  void set(const std::string &name, const std::string &value);
  /// Overrides options, such as those of a saved model, with values for set(). A list that is named
  /// starts afresh, and naming a device drops what only the other kind of device takes.
  void change(const std::map<std::string, std::vector<std::string>> &values);
};

} // namespace quadrel
