#include "tools/CheckProgram.hpp"
#include "tools/Commands.hpp"
#include "tools/Console.hpp"
#include "tools/Files.hpp"
#include "tools/Generate.hpp"
#include "tools/Metrics.hpp"
#include "tools/Numbers.hpp"
#include "tools/Sweep.hpp"

#include <fmt/core.h>

namespace quadrel::cli {
namespace {

/// A rule such as "latency_s<=0.01" or "fits==true".
class Requirement {
public:
  explicit Requirement(std::string text) : text_(std::move(text)) {
    std::string rule = text_;
    std::erase(rule, ' ');
    const size_t start = std::min(rule.find_first_of("<>=!"), rule.size());
    const size_t end = std::min(rule.find_first_not_of("<>=!", start), rule.size());
    key_ = rule.substr(0, start);
    relation_ = rule.substr(start, end - start);
    const std::string bound = lowerCase(rule.substr(end));
    const auto number =
        bound == "true" || bound == "false" ? double(bound == "true") : parseNumber<double>(bound);
    if (!number || !verdictsFor(0).contains(relation_))
      throw InputError(fmt::format("--require takes a key, one of < <= == != >= >, and a number, "
                                   "as in 'latency_s<=0.01', not '{}'",
                                   text_));
    bound_ = *number;
  }

  /// Says so if it is broken.
  bool holds(const Metrics &metrics) const {
    const double value = metrics.number(key_);
    const bool held = verdictsFor(value).at(relation_);
    if (!held)
      note(fmt::format("--require {} is broken: {} is {}", text_, key_, value));
    return held;
  }

private:
  std::map<std::string, bool> verdictsFor(double value) const {
    return {{"<", value < bound_},  {"<=", value <= bound_}, {"==", value == bound_},
            {"=", value == bound_}, {"!=", value != bound_}, {">=", value >= bound_},
            {">", value > bound_}};
  }

  std::string text_;
  std::string key_;
  std::string relation_;
  double bound_ = 0;
};

Status judge(const std::vector<Requirement> &requirements, const std::string &json) {
  const Metrics metrics = Metrics::parse(json, "the report");
  bool held = true;
  for (const Requirement &requirement : requirements)
    held &= requirement.holds(metrics);
  return held ? Status::Success : Status::Failed;
}

/// The report for the largest size of a dimension that fits, or for size 1 if none does. It assumes
/// that what fits at one size fits at every smaller one.
Report largestThatFits(const Job &job, const std::string &dimension) {
  // Ends the search for a dimension that takes no memory.
  constexpr std::int64_t largestSearched = 1 << 30;
  const auto checkAt = [&](std::int64_t size, Advising advice = Advising::Off) {
    SessionOptions options = job.options;
    options.sizes.dims[dimension] = size;
    options.advice = advice;
    return job.check(options);
  };
  Report best = checkAt(1);
  if (!best.fits())
    return job.options.advice == Advising::Off ? best : checkAt(1, job.options.advice);
  std::int64_t fitting = 1;
  // Double until a size fails, and then halve the gap.
  for (std::int64_t failing = 0; failing != fitting + 1 && fitting < largestSearched;) {
    const std::int64_t size = failing == 0 ? 2 * fitting : (fitting + failing) / 2;
    if (Report report = checkAt(size); report.fits()) {
      best = std::move(report);
      fitting = size;
    } else {
      failing = size;
    }
  }
  return best;
}

} // namespace

Status checkCommand(const Arguments &arguments) {
  const std::vector<Requirement> requirements(arguments.requirements.begin(),
                                              arguments.requirements.end());
  if (!arguments.program.empty())
    return judge(requirements, checkProgram(arguments));
  if (checksGeneration(arguments))
    return judge(requirements, checkGeneration(arguments));
  // A file that was compiled for a GPU can be checked too.
  Arguments onTiles = arguments;
  onTiles.options.insert({"device", {"sim"}});
  // Streaming would make nearly anything fit, and leave no edge to find.
  if (arguments.minDevices || !arguments.maxBatch.empty())
    onTiles.options.insert({"streaming", {"off"}});
  const Job job = Job::from(onTiles);
  if (!arguments.sweeps.empty()) {
    sweep(job, arguments);
    return Status::Success;
  }

  const std::string &dimension = arguments.maxBatch;
  const Report report = withProgress("planning", [&] {
    if (arguments.minDevices)
      return checkOnFewestDevices(job.model, job.options, job.inputs);
    return dimension.empty() ? job.check(job.options) : largestThatFits(job, dimension);
  });
  std::string json = report.toJson();
  if (!dimension.empty() && report.fits()) {
    const std::int64_t size = report.dims.at(dimension);
    json = withMember(json, "max_batch", size);
    tell(arguments, fmt::format("The largest {} that fits is {}\n\n", dimension, size));
  }
  if (arguments.minDevices && report.fits()) {
    json = withMember(json, "min_devices", report.devices);
    tell(arguments, fmt::format("The fewest chips that it fits is {}\n\n", report.devices));
  }
  deliver(arguments, report, json);
  report.requireFit();
  return judge(requirements, json);
}

} // namespace quadrel::cli
