#include "tools/Explore.hpp"

#include "report/pages/Fill.hpp"
#include "tools/Console.hpp"
#include "tools/Files.hpp"
#include "tools/Metrics.hpp"
#include "tools/Numbers.hpp"
#include "tools/Results.hpp"

#include <algorithm>
#include <fmt/core.h>
#include <sstream>

namespace quadrel::cli {
namespace {

using std::int64_t;

/// Ends the search for a dimension that takes no memory.
constexpr int64_t largestSearched = 1 << 30;

constexpr std::string_view sweepPage =
#include "report/pages/sweep.inc"
    ;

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

SessionOptions optionsAt(const Job &job, const std::string &key, const std::string &value) {
  SessionOptions options = job.options;
  options.tryRemedies = false;
  const bool isDimension = hasDimension(job.model, [&](const auto &name) { return name == key; });
  const bool isField = options.target.toJson().find(jsonString(key) + ":") != std::string::npos;
  // As "past" is in "past + 1".
  const bool isInDimension =
      hasDimension(job.model, [&](const auto &name) { return name.find(key) != name.npos; });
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
  return options;
}

/// Quoted if need be, and never a formula to a spreadsheet.
std::string csvField(const std::string &text) {
  const bool isFormula = text.find_first_of("=+-@\t\r") == 0;
  if (!isFormula && text.find_first_of(",\"\n\r") == std::string::npos)
    return text;
  std::string field = isFormula ? "\"'" : "\"";
  for (const char c : text)
    field.append(c == '"' ? 2 : 1, c);
  return field + "\"";
}

/// A sweep's results in each of their forms.
struct Tables {
  std::string text;
  std::string csv;
  std::string json;
  /// The values as a JSON list's members.
  std::string values;

  explicit Tables(const std::string &key)
      : text(fmt::format("{:>12}  fits  fullest tile, KiB        cycles  latency, ms      runs/s\n",
                         key)),
        csv(csvField(key) + ",fits,tile_peak_bytes,cycles,latency_s,runs_per_s\n") {}

  void add(const std::string &value, const Report &report) {
    const int64_t peak = report.fullestTileBytes();
    text += fmt::format("{:>12}  {:<4}  {:>17.1f}", value, report.fits() ? "yes" : "no",
                        static_cast<double>(peak) / 1024);
    csv += fmt::format("{},{},{},", csvField(value), report.fits(), peak);
    json += (json.empty() ? "" : ",") + report.toJson();
    values += (values.empty() ? "" : ",") + jsonString(value);
    if (report.fits()) {
      text += fmt::format("  {:>12}  {:>11.4f}  {:>10.1f}\n", report.cycles.total(),
                          report.latencySeconds * 1e3, report.runsPerSecond);
      csv += fmt::format("{},{},{}\n", report.cycles.total(), report.latencySeconds,
                         report.runsPerSecond);
    } else {
      text += "\n";
      csv += ",,\n";
    }
  }
};

} // namespace

Report largestThatFits(Job job, const std::string &dimension) {
  const auto checkAt = [&](int64_t size) {
    job.options.sizes.dims[dimension] = size;
    job.options.tryRemedies = size == 1;
    return job.check(job.options);
  };
  Report best = checkAt(1);
  int64_t fitting = 1;
  // Double until a size fails, and then halve the gap.
  for (int64_t failing = 0; best.fits() && failing != fitting + 1 && fitting < largestSearched;) {
    const int64_t size = failing == 0 ? 2 * fitting : (fitting + failing) / 2;
    if (Report report = checkAt(size); report.fits()) {
      best = std::move(report);
      fitting = size;
    } else {
      failing = size;
    }
  }
  return best;
}

void sweep(const Job &job, const Arguments &arguments) {
  const size_t equals = arguments.sweep.rfind('=');
  if (equals == std::string::npos || equals + 1 == arguments.sweep.size())
    throw InputError(fmt::format("--sweep takes a key and values, as in batch=1,8,32, not '{}'",
                                 arguments.sweep));
  const std::string key = arguments.sweep.substr(0, equals);
  std::vector<std::pair<std::string, SessionOptions>> points;
  std::istringstream values(arguments.sweep.substr(equals + 1));
  for (std::string value; std::getline(values >> std::ws, value, ',');) {
    if (key == "target")
      requireTargetNotResult(arguments, value);
    points.emplace_back(value, optionsAt(job, key, value));
  }

  Tables tables(key);
  for (const auto &[value, options] : points)
    tables.add(value, withProgress(fmt::format("planning {}={}", key, value),
                                   [&] { return job.check(options); }));
  if (!arguments.report.empty())
    writeFile(arguments.report,
              pages::fill(sweepPage,
                          fmt::format(R"({{"model":{},"key":{},"values":[{}],"reports":[{}]}})",
                                      jsonString(std::filesystem::path(arguments.model).filename()),
                                      jsonString(key), tables.values, tables.json)));
  if (!arguments.csv.empty())
    writeFile(arguments.csv, tables.csv);
  deliver(arguments, "[" + tables.json + "]\n", tables.text);
}

} // namespace quadrel::cli
