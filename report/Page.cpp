// A report's page. pages/profile.js reads its data, and nothing else should: its form may change in
// any release.

#include "report/Advice.hpp"
#include "report/GpuProfile.hpp"
#include "report/JsonText.hpp"
#include "report/Template.hpp"

#include <fmt/core.h>
#include <unordered_map>
#include <utility>

namespace quadrel {
namespace {

using namespace report;

/// Layers and chips repeat, so their values are written once, and named by their place in a list.
class Pool {
public:
  int64_t add(const Json &value) {
    const auto [entry, isNew] = places_.try_emplace(jsonText(value), places_.size());
    if (isNew)
      text_.append(text_.empty() ? "" : ",").append(entry->first);
    return entry->second;
  }

  const std::string &members() const { return text_; }

private:
  std::unordered_map<std::string, int64_t> places_;
  std::string text_;
};

/// All of a step but its op and its start.
Json workOf(const StepProfile &step) {
  Json cycles = Json::object();
  for (const auto &[name, part] : phases)
    if (step.cycles.*part > 0)
      cycles[name] = step.cycles.*part;
  Json codelets = Json::array();
  for (const auto &[name, count] : step.codelets)
    codelets.push_back(Json::array({name, count}));
  return Json::array({step.times, cycles, step.exchangedBytes, step.computeBalance,
                      step.exchangeBalance, step.peakFlops, codelets, step.transfer,
                      step.transferBytes});
}

/// A hexadecimal digit for every four tiles, whose lowest bit is the first of them.
std::string maskOf(std::span<const std::int32_t> tiles) {
  std::string mask;
  for (const std::int32_t tile : tiles) {
    mask.resize(std::max<size_t>(mask.size(), (tile / 4) + 1));
    mask[tile / 4] = static_cast<char>(mask[tile / 4] | (1 << (tile % 4)));
  }
  for (char &digit : mask)
    digit = "0123456789abcdef"[static_cast<unsigned char>(digit)];
  return mask;
}

/// Names stand apart, as the stages of a pipeline often differ in nothing else. A weight's tiles
/// are a mask, and a temporary's are the first and a count.
Json tensorsOf(const ChipProfile &chip, Pool &pool) {
  Axes names;
  Axes extents;
  int64_t previous = 0;
  for (const auto &[name, bytes, where, first, last] : chip.tensors) {
    const auto *stretch = std::get_if<LiveTensor::Stretch>(&where);
    const Json tiles = stretch != nullptr ? Json::array({stretch->first, stretch->count})
                                          : Json(maskOf(std::get<0>(where)));
    names.push_back(pool.add(name));
    extents.push_back(pool.add(Json::array(
        {bytes, first - std::exchange(previous, first), last - first, pool.add(tiles)})));
  }
  return {{"names", pool.add(names)}, {"extents", pool.add(extents)}};
}

/// Lists are flat, and times count from something near, so that like chips have like lists.
Json jsonOf(const ChipProfile &chip, Pool &pool) {
  Axes ops;
  Axes work;
  Axes waits;
  Axes turns;
  int64_t now = 0;
  for (const StepProfile &step : chip.steps) {
    if (step.start > now)
      waits.insert(waits.end(), {std::ssize(ops), step.start - now});
    if (step.isCritical != (turns.size() % 2 == 1))
      turns.push_back(std::ssize(ops));
    ops.push_back(step.op);
    work.push_back(pool.add(workOf(step)));
    now = step.start + step.cycles.total();
  }
  Axes flights;
  for (const auto [step, start, end, bytes] : chip.flights)
    flights.insert(flights.end(), {step, start - chip.steps[step].start, end - start, bytes});
  Json kinds = Json::object();
  for (const MemoryKind &kind : chip.kinds)
    kinds[kind.name] = pool.add(kind.tileBytes);
  return {{"ops", pool.add(ops)},
          {"work", pool.add(work)},
          {"waits", pool.add(waits)},
          {"turns", turns},
          {"flights", pool.add(flights)},
          {"tensors", tensorsOf(chip, pool)},
          {"kinds", kinds},
          {"streamingBytes", chip.streamingBytes}};
}

std::string pageOf(const Report &report, const SystemProfile &system, bool onGpu) {
  const detail::Profile &profile = profileOf(report);
  Pool pool;
  Json data{{"model", nameOf(profile)},
            {"onGpu", onGpu},
            {"hasProgram", !profile.segments.empty()},
            {"report", Json::parse(report.toJson())},
            {"advice", adviceLinesOf(report)},
            {"bound", boundTextOf(report)},
            {"exchangeBytesPerCycle", report.target.pairedBytesPerCycle},
            {"chipOfDevice", system.chipOfDevice},
            {"chips", Json::array()},
            {"scopes", Json::array()}};
  for (Json &peaks : data["report"]["memory"]["tile_peak_bytes"])
    peaks = pool.add(peaks);
  for (const OpReport &op : report.ops)
    data["scopes"].push_back(pool.add(scopeOf(profile, op)));
  for (const ChipProfile &chip : system.chips)
    data["chips"].push_back(jsonOf(chip, pool));
  return reportPage(fmt::format(R"({{"pool":[{}],{})", pool.members(), jsonText(data).substr(1)));
}

} // namespace

std::string Report::toHtml() const {
  if (gpu.empty())
    return pageOf(*this, systemOf(*this), false);
  const auto [timed, steps] = asCycles(*this, kernelsOf(profileOf(*this)));
  return pageOf(timed, {{{.steps = steps}}, {0}}, true);
}

} // namespace quadrel
