#include "tools/Sweep.hpp"

#include "tools/Console.hpp"
#include "tools/Files.hpp"
#include "tools/Metrics.hpp"
#include "tools/Numbers.hpp"
#include "tools/Results.hpp"
#include "tools/SweepResults.hpp"

#include <algorithm>
#include <fmt/core.h>
#include <sstream>

namespace quadrel::cli {
namespace {

using std::int64_t;
using Words = std::vector<std::string>;

/// Whether the name of some input's dimension passes a test.
bool hasDimension(const Model &model, const std::function<bool(const std::string &)> &passes) {
  return std::ranges::any_of(model.inputs(), [&](const Port &port) {
    return port.shape && std::ranges::any_of(*port.shape, passes, &Dimension::name);
  });
}

template <typename T> T numberFor(const std::string &key, const std::string &value) {
  const std::optional<T> number = parseNumber<T>(value);
  if (!number)
    throw InputError(fmt::format("--sweep: '{}' takes plain numbers, not '{}'", key, value));
  return *number;
}

void set(SessionOptions &options, const Model &model, const std::string &key,
         const std::string &value) {
  const bool isDimension = hasDimension(model, [&](const auto &name) { return name == key; });
  const bool isField = std::ranges::count(Target::numericFields(), key) > 0;
  // As "past" is in "past + 1".
  const bool isInDimension =
      hasDimension(model, [&](const auto &name) { return name.find(key) != name.npos; });
  if (!isDimension && key != "devices" && isField)
    options.target.set(key, numberFor<double>(key, value));
  else if (!isDimension && (key == "devices" || !parseNumber<double>(value)))
    options.set(key, value);
  else if (isInDimension)
    options.sizes.dims[key] = numberFor<int64_t>(key, value);
  else
    throw InputError(fmt::format("'{}' is neither a dimension of the model (see quadrel inspect) "
                                 "nor a target's field (see quadrel targets gc200)",
                                 key));
}

std::vector<SweepAxis> axesOf(const Arguments &arguments) {
  constexpr size_t mostPoints = 10000;
  std::vector<SweepAxis> axes;
  size_t points = 1;
  for (const std::string &text : arguments.sweeps) {
    const size_t equals = text.rfind('=');
    SweepAxis axis{text.substr(0, equals)};
    std::istringstream values(equals == std::string::npos ? "" : text.substr(equals + 1));
    for (std::string value; std::getline(values >> std::ws, value, ',');)
      axis.values.push_back(value);
    if (axis.values.empty())
      throw InputError(
          fmt::format("--sweep takes a key and values, as in batch=1,8,32, not '{}'", text));
    if (std::ranges::count(axes, axis.key, &SweepAxis::key) > 0)
      throw InputError(fmt::format("--sweep: '{}' is swept twice", axis.key));
    if (axis.key == "target")
      for (const std::string &target : axis.values)
        requireTargetNotResult(arguments, target);
    points *= axis.values.size();
    if (points > mostPoints)
      throw InputError(fmt::format("--sweep: a grid has at most {} points", mostPoints));
    axes.push_back(std::move(axis));
  }
  return axes;
}

/// Every choice of a value from each axis, with the last axis varying fastest.
std::vector<Words> combinationsOf(const std::vector<SweepAxis> &axes) {
  std::vector<Words> all(1);
  for (const SweepAxis &axis : axes) {
    std::vector<Words> longer;
    for (const Words &start : all)
      for (const std::string &value : axis.values)
        longer.emplace_back(start).push_back(value);
    all = std::move(longer);
  }
  return all;
}

SessionOptions optionsAt(const Job &job, const std::vector<SweepAxis> &axes, const Words &values) {
  SessionOptions options = job.options;
  if (options.advice == Advising::Auto)
    options.advice = Advising::Off;
  // A target replaces every field, so it goes before the fields that are swept.
  for (const bool isTarget : {true, false})
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if ((axes[axis].key == "target") == isTarget)
        set(options, job.model, axes[axis].key, values[axis]);
  return options;
}

} // namespace

void sweep(const Job &job, const Arguments &arguments) {
  const std::vector<SweepAxis> axes = axesOf(arguments);
  const std::vector<Words> points = combinationsOf(axes);
  // A wrong value is refused before any planning.
  std::vector<SessionOptions> options;
  options.reserve(points.size());
  for (const Words &values : points)
    options.push_back(optionsAt(job, axes, values));

  SweepResults results(axes);
  for (size_t i = 0; i < points.size(); ++i)
    results.add(points[i], withProgress(fmt::format("planning {} of {}", i + 1, points.size()),
                                        [&] { return job.check(options[i]); }));
  if (!arguments.report.empty())
    writeFile(arguments.report, results.page(std::filesystem::path(arguments.model).filename()));
  if (!arguments.csv.empty())
    writeFile(arguments.csv, results.csv());
  deliver(arguments, results.json(), results.text());
}

} // namespace quadrel::cli
