// Reports, timings and models as text for people.

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Text.hpp"
#include "lib/tile/Fit.hpp"
#include "quadrel/CollectiveTiming.hpp"
#include "quadrel/Report.hpp"
#include "report/Advice.hpp"
#include "report/Training.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/core.h>
#include <numeric>

namespace quadrel {
namespace {

using namespace report;
using Lines = std::vector<std::string>;

constexpr size_t screenWidth = 88;

/// Lines in a column, with a label beside the first.
std::string section(std::string_view label, const Lines &lines) {
  std::string text;
  for (const std::string &line : lines)
    text += fmt::format("{:<12}{}\n", text.empty() ? label : "", line);
  return text;
}

/// A list with commas, broken into lines.
Lines wrap(const Lines &items) {
  Lines lines;
  for (const std::string &item : items) {
    if (!lines.empty())
      lines.back() += ",";
    if (lines.empty() || lines.back().size() + item.size() >= screenWidth)
      lines.push_back(item);
    else
      lines.back() += " " + item;
  }
  return lines;
}

std::string percent(int64_t part, int64_t whole) {
  return fmt::format("{:.0f}%", 100.0 * static_cast<double>(part) / std::max<int64_t>(whole, 1));
}

std::string rateText(double rate, std::string_view things = "runs") {
  return fmt::format(
      "{} {}/s", rate < 100 ? fmt::format("{:.3g}", rate) : countText(std::llround(rate)), things);
}

std::string rateText(const Report &report) {
  if (!report.samples)
    return rateText(report.runsPerSecond);
  return join({rateText(report.runsPerSecond, "steps"),
               rateText(report.runsPerSecond * *report.samples, "samples")});
}

Lines sizesOf(const std::vector<NamedBytes> &items) {
  Lines parts;
  for (const NamedBytes &item : items)
    if (item.bytes > 0)
      parts.push_back(item.name + " " + bytesText(item.bytes));
  return parts;
}

int64_t busyChips(const Report &report) {
  return std::ranges::count_if(report.tilePeakBytes,
                               [](const Axes &peaks) { return std::ranges::max(peaks) > 0; });
}

std::string shardingSection(const Report &report) {
  Lines parts;
  for (const auto &[key, count] : report.sharding) {
    std::string name = key;
    std::ranges::replace(name, '_', ' ');
    if (count > 1)
      parts.push_back(fmt::format("{} {}", count, name));
  }
  if (const int64_t idle = report.devices - busyChips(report); idle > 0)
    parts.push_back(fmt::format("{} of {} chips idle", idle, report.devices));
  return section("Sharding", wrap(parts));
}

std::string streamingSection(const Report &report) {
  if (report.streamingBytes == 0)
    return "";
  return section("Streaming",
                 {fmt::format("it streams: {} is in Streaming Memory, and a run moves {}",
                              bytesText(report.streamingBytes), bytesText(report.streamedBytes))});
}

std::string memorySection(const Report &report) {
  int64_t total = 0;
  for (const std::vector<int64_t> &peaks : report.tilePeakBytes)
    total = std::accumulate(peaks.begin(), peaks.end(), total);
  const int64_t fullest = report.fullestTileBytes();
  const int64_t room = report.target.tileBytes;
  const int64_t mean = total / (std::max<int64_t>(busyChips(report), 1) * report.target.tiles);
  Lines lines = wrap(sizesOf(report.fullestTile));
  lines.insert(lines.begin(),
               fmt::format("{} ({}) on the mean tile; {} ({}) on the fullest:", bytesText(mean),
                           percent(mean, room), bytesText(fullest), percent(fullest, room)));
  return section("Memory", lines);
}

std::string timeSection(const Report &report) {
  const Cycles &cycles = report.cycles;
  Lines parts;
  for (const auto &[name, count] : {std::pair{"compute", cycles.compute},
                                    {"exchange", cycles.exchange},
                                    {"sync", cycles.sync},
                                    {"link", cycles.link},
                                    {"streaming", cycles.streaming},
                                    {"host", cycles.host}})
    if (count > 0)
      parts.push_back(fmt::format("{} {}", name, percent(count, cycles.total())));
  return section("Latency",
                 {fmt::format("{}, {}", secondsText(report.latencySeconds), rateText(report))}) +
         section("Cycles", {fmt::format("{}: {}", countText(cycles.total()), join(parts))});
}

std::string boundSection(const Report &report) {
  const std::string bound = report.boundBy();
  return bound.empty() ? "" : section("Bound by", {bound + ": " + boundTextOf(report)});
}

std::string kindsSection(const Report &report) {
  Lines parts;
  for (KindTotal &total : report.opKinds()) {
    std::ranges::replace(total.kind, '_', ' ');
    if (total.cycles.total() * 200 >= report.cycles.total())
      parts.push_back(
          fmt::format("{} {}", total.kind, percent(total.cycles.total(), report.cycles.total())));
  }
  return section("By kind", wrap(parts));
}

std::string trainingSections(const Report &report) {
  std::optional<TrainingProfile> training = trainingOf(report);
  if (!training)
    return "";
  Lines parts;
  for (const auto &[name, cycles] : training->cycles)
    if (cycles > 0 && report.fits())
      parts.push_back(fmt::format("{} {}", name, percent(cycles, report.cycles.total())));
  for (NamedBytes &use : training->memory)
    std::ranges::replace(use.name, '_', ' ');
  return section("A replica", wrap(sizesOf(training->memory))) + section("A step", wrap(parts));
}

std::string opsSection(const Report &report) {
  std::vector<const OpReport *> ops;
  ops.reserve(report.ops.size());
  for (const OpReport &op : report.ops)
    ops.push_back(&op);
  std::ranges::stable_sort(ops, std::greater(), [](const auto *op) { return op->cycles.total(); });
  ops.resize(std::min<size_t>(ops.size(), 5));
  Lines lines;
  for (const OpReport *op : ops)
    lines.push_back(fmt::format("{:>4} {:>11} cycles {:>11}  {}",
                                percent(op->cycles.total(), report.cycles.total()),
                                countText(op->cycles.total()),
                                op->tiles > 0 ? fmt::format("{} tiles", op->tiles) : "", op->name));
  return section("Top ops", lines);
}

std::string failureSection(const Report &report) {
  const Failure &failure = *report.failure;
  return section("Failure", {fmt::format("{} needs {} at op {}", tile::failingTileOf(report),
                                         bytesText(failure.neededBytes), failure.op)}) +
         section("Largest", sizesOf(failure.largest));
}

std::string shapeText(const Port &port) {
  if (!port.shape)
    return "any shape";
  Lines sizes;
  for (const Dimension &dimension : *port.shape) {
    const std::string name = dimension.name.empty() ? "?" : dimension.name;
    sizes.push_back(dimension.size ? std::to_string(*dimension.size) : name);
  }
  return "[" + join(sizes) + "]";
}

Lines portLines(const std::vector<Port> &ports) {
  size_t width = 0;
  for (const Port &port : ports)
    width = std::max(width, std::min<size_t>(port.name.size(), 40));
  Lines lines;
  for (const Port &port : ports) {
    const bool isPlain = port.dtype && port.typeName.starts_with("tensor");
    lines.push_back(fmt::format("{:<{}}  {} {}{}", port.name, width,
                                isPlain ? toString(*port.dtype) : port.typeName, shapeText(port),
                                port.hasDefault ? ", has a default" : ""));
  }
  return lines;
}

Lines countsOf(const std::map<std::string, int64_t> &counts) {
  Lines items;
  for (const auto &[name, count] : counts)
    items.push_back(fmt::format("{} {}", name, count));
  return wrap(items);
}

} // namespace

std::string Report::summary() const {
  const std::string sizes = section("Dimensions", countsOf(dims));
  if (!gpu.empty())
    return fmt::format("Ran on {} in {}\n", gpu, secondsText(latencySeconds)) + sizes +
           section("Assumes", assumptions);
  return fmt::format("{} {}: {}{} tiles of {} at {:g} GHz\n", fits() ? "Fits" : "Does not fit",
                     target.name, devices > 1 ? fmt::format("{} chips, each ", devices) : "",
                     target.tiles, bytesText(target.tileBytes), target.clockHz / 1e9) +
         sizes + shardingSection(*this) + memorySection(*this) + streamingSection(*this) +
         trainingSections(*this) +
         (fits()
              ? timeSection(*this) + boundSection(*this) + kindsSection(*this) + opsSection(*this)
              : failureSection(*this)) +
         section("Advice", adviceLinesOf(*this)) + section("Assumes", assumptions);
}

std::string Timing::summary() const {
  std::string text =
      fmt::format("{} runs on {}{}, by the host's clock, {} transfers\n", countText(iterations),
                  simulatedSeconds ? "a simulated " : "", device, transfers ? "with" : "without");
  text += section("Time", {fmt::format("median {}, p90 {}, p99 {}", secondsText(medianSeconds),
                                       secondsText(p90Seconds), secondsText(p99Seconds))});
  text += section("Throughput", {rateText(runsPerSecond)});
  text += section("Compile", {secondsText(compileSeconds)});
  if (kernels)
    text += section("Kernels", {std::to_string(*kernels)});
  if (simulatedSeconds)
    text += section("On the chip", {secondsText(*simulatedSeconds)});
  return text;
}

std::string CollectiveTiming::summary() const {
  std::string text = fmt::format("{} of f32 over {} x {}, through {}; every sum is right\n",
                                 collective, devices, device, route);
  text += fmt::format("{:>10} {:>12} {:>12} {:>12}\n", "size", "time (us)", "algbw (GB/s)",
                      "busbw (GB/s)");
  for (const Size &size : sizes)
    text += fmt::format("{:>10} {:>12.2f} {:>12.2f} {:>12.2f}\n", bytesText(size.bytes),
                        size.seconds * 1e6, size.bytes / size.seconds / 1e9,
                        busBytesPerSecond(size) / 1e9);
  return text;
}

std::string Model::summary() const {
  const frontend::Description &model = state_->frontEnd->description();
  return section("Model", {fmt::format("{}{}{}", model.format,
                                       model.producer.empty() ? "" : ", from ", model.producer)}) +
         section("Opsets", countsOf(model.opsets)) + section("Inputs", portLines(inputs())) +
         section("Outputs", portLines(outputs())) +
         section("Weights", {fmt::format("{} elements, {}", countText(model.weightElements),
                                         bytesText(model.weightBytes))}) +
         section("Operators", countsOf(model.operators)) +
         section("Unsupported", model.unsupported.empty() ? Lines{"nothing"} : model.unsupported);
}

} // namespace quadrel
