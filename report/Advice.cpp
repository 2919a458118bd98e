#include "report/Advice.hpp"

#include "lib/support/Text.hpp"
#include "report/Profile.hpp"

#include <algorithm>
#include <fmt/core.h>

namespace quadrel::report {
namespace {

std::string lineOf(const Advice &advice) {
  const std::string gain = fmt::format("{:.{}f}", advice.gain, advice.gain < 10 ? 2 : 1);
  return fmt::format("{}: {} times {}, at {} a run{}", flagsOf(advice), gain,
                     advice.isForThroughput ? "the throughput" : "as fast",
                     secondsText(advice.latencySeconds),
                     advice.tradeoff.empty() ? "" : " (" + advice.tradeoff + ")");
}

} // namespace

std::string flagsOf(const Advice &advice) {
  std::vector<std::string> flags;
  for (const auto &[name, value] : advice.options) {
    std::string flag = name;
    std::ranges::replace(flag, '_', '-');
    flags.push_back(fmt::format("--{} {}", flag, value));
  }
  for (const auto &[name, size] : advice.dims)
    flags.push_back(fmt::format("--dim {}={}", name, size));
  return join(flags, " ");
}

std::vector<std::string> adviceLinesOf(const Report &report) {
  std::vector<std::string> lines;
  if (report.failure)
    lines = report.failure->advice;
  for (const Advice &advice : report.advice)
    lines.push_back(lineOf(advice));
  // A hand-written graph has no settings to change.
  const bool isModelOnTiles = profileOf(report).model && !profileOf(report).segments.empty();
  if (report.alternativesSkipped > 0)
    lines.emplace_back("some settings were left out for lack of time; --advice all plans them");
  else if (lines.empty() && report.alternativesPlanned > 0)
    lines.push_back(fmt::format("none: of the other settings that were planned ({}), none {}",
                                report.alternativesPlanned,
                                report.fits() ? "gains a tenth" : "fits"));
  else if (lines.empty() && isModelOnTiles)
    lines.emplace_back("no other settings were planned; check does that with --advice all");
  return lines;
}

std::string boundTextOf(const Report &report) {
  static const std::map<std::string, std::string_view> activities{
      {"compute", "tiles compute"},
      {"exchange", "tiles exchange data"},
      {"sync", "tiles synchronise"},
      {"link", "chips wait for their links"},
      {"streaming", "tiles wait for Streaming Memory"},
      {"host", "data moves to or from the host"}};
  const std::string bound = report.boundBy();
  for (const auto &[name, part] : phases)
    if (name == bound)
      return fmt::format("{} for {:.0f}% of the run", activities.at(bound),
                         100.0 * static_cast<double>(report.cycles.*part) /
                             static_cast<double>(report.cycles.total()));
  return {};
}

} // namespace quadrel::report
