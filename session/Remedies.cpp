#include "session/Remedies.hpp"

#include "lib/support/Text.hpp"

#include <fmt/core.h>
#include <numeric>

namespace quadrel::session {
namespace {

constexpr int64_t mostDevices = 1024;

std::string remedyText(const std::string &how, const Report &report) {
  return fmt::format("it fits {}, and takes {}", how, secondsText(report.latencySeconds));
}

/// Halves the batch until it fits, if even a batch of one would. `flags` are those of `change`.
std::optional<std::string> withSmallerBatch(Trials &trials, Change change,
                                            const std::string &flags) {
  const Batch batch = trials.subject().batch();
  const auto remedyAt = [&](int64_t size) -> std::optional<std::string> {
    change.batch = size;
    if (const std::optional<Report> report = trials.fitting(change))
      return remedyText(fmt::format("with {}--dim {}={}", flags, batch.name, size), *report);
    return std::nullopt;
  };
  std::optional<std::string> smallest = batch.size > 1 ? remedyAt(1) : std::nullopt;
  for (int64_t size = batch.size / 2; smallest && size > 1; size /= 2)
    if (std::optional<std::string> remedy = remedyAt(size))
      return remedy;
  return smallest;
}

} // namespace

// A large model takes long to plan, so the search starts at a guess, and its strides double.
std::optional<Report> onMoreDevices(Trials &trials, const Report &misfit) {
  int64_t failing = misfit.devices;
  int64_t fitting = mostDevices + 1;
  std::optional<Report> best;
  int64_t leastBytes = misfit.fullestTileBytes();
  int64_t lastGain = failing;
  int64_t count = std::max(chipsWorth(misfit), failing + 1);
  const int64_t skipped = trials.skipped();
  for (int64_t stride = ceilDiv(count, 16); failing + 1 < fitting && trials.skipped() == skipped;
       stride *= 2) {
    count = std::clamp(count, failing + 1, fitting - 1);
    std::optional<Report> report = trials.plan({{{"devices", std::to_string(count)}}});
    if (report && report->fits()) {
      best = std::move(report);
      fitting = count;
      count = std::max(count - stride, std::midpoint(failing, fitting));
      continue;
    }
    if (report && report->fullestTileBytes() < leastBytes) {
      leastBytes = report->fullestTileBytes();
      lastGain = count;
    } else if (!best && count > 4 * lastGain) {
      // What is too large does not divide among chips.
      break;
    }
    failing = count;
    count = std::min(count + stride, std::midpoint(failing, fitting));
  }
  return best;
}

// Time may run out, so the remedies that take one plan each come before the searches.
std::vector<std::string> remediesFor(Trials &trials, const Report &misfit) {
  const SessionOptions &options = trials.subject().options;
  std::vector<std::string> remedies;
  const auto fitsWith = [&](const std::string &name, const std::string &value) {
    const std::optional<Report> report = trials.fitting({{{name, value}}});
    if (report)
      remedies.push_back(remedyText(fmt::format("with --{} {}", name, value), *report));
    return report.has_value();
  };
  if (options.streaming == Streaming::Off)
    fitsWith("streaming", "auto");
  const bool needsMoreThanF16 =
      options.precision != Precision::F16 && !fitsWith("precision", "f16");

  std::optional<std::string> smaller = withSmallerBatch(trials, {}, "");
  if (!smaller && needsMoreThanF16)
    smaller = withSmallerBatch(trials, {{{"precision", "f16"}}}, "--precision f16 ");
  if (smaller)
    remedies.insert(remedies.begin(), *smaller);
  // The search would start on the most chips, where a model of that size is dearest to plan.
  if (chipsWorth(misfit) > mostDevices)
    return remedies;
  if (const std::optional<Report> report = onMoreDevices(trials, misfit))
    remedies.push_back(
        remedyText(fmt::format("on {0} chips, with --devices {0}", report->devices), *report));
  return remedies;
}

} // namespace quadrel::session
