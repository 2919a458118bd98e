// Reports, timings and models as JSON. Scripts read these keys: add to them, never rename one.

#include "lib/frontend/ModelState.hpp"
#include "quadrel/CollectiveTiming.hpp"
#include "quadrel/Host.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/Timing.hpp"
#include "report/Advice.hpp"
#include "report/JsonText.hpp"
#include "report/Training.hpp"

namespace quadrel {
namespace {

using report::Json;

constexpr int formatVersion = 1;

std::string textOf(const Json &json) { return report::jsonText(json, 2) + "\n"; }

Json jsonOf(const Cycles &cycles) {
  return {{"compute", cycles.compute}, {"exchange", cycles.exchange},   {"sync", cycles.sync},
          {"link", cycles.link},       {"streaming", cycles.streaming}, {"host", cycles.host},
          {"total", cycles.total()}};
}

Json jsonOf(const NamedBytes &item) { return {{"name", item.name}, {"bytes", item.bytes}}; }

Json jsonOf(const OpReport &op) {
  return {{"name", op.name},
          {"nodes", op.nodes},
          {"flops", op.flops},
          {"cycles", op.cycles.total()},
          {"tiles", op.tiles},
          {"plan", op.plan},
          {"cycles_by_kind", jsonOf(op.cycles)},
          {"kind", op.kind.empty() ? Json() : Json(op.kind)}};
}

Json jsonOf(const Advice &advice) {
  return {{"flags", report::flagsOf(advice)},
          {"options", advice.options},
          {"dims", advice.dims},
          {"measure", advice.isForThroughput ? "throughput" : "latency"},
          {"gain", advice.gain},
          {"latency_s", advice.latencySeconds},
          {"runs_per_s", advice.runsPerSecond},
          {"tradeoff", advice.tradeoff}};
}

Json opKindsOf(const Report &report) {
  Json kinds = Json::object();
  for (const KindTotal &total : report.opKinds())
    kinds[total.kind] = {{"ops", total.ops},
                         {"flops", total.flops},
                         {"cycles", total.cycles.total()},
                         {"cycles_by_kind", jsonOf(total.cycles)}};
  return kinds;
}

Json jsonOf(const Dimension &dimension) {
  if (dimension.size)
    return *dimension.size;
  return dimension.name.empty() ? Json() : Json(dimension.name);
}

Json jsonOf(const Port &port);

template <typename T> Json listOf(const std::vector<T> &items) {
  Json list = Json::array();
  for (const T &item : items)
    list.push_back(jsonOf(item));
  return list;
}

Json jsonOf(const Port &port) {
  return {{"name", port.name},
          {"type", port.typeName},
          {"dtype", port.dtype ? Json(toString(*port.dtype)) : Json()},
          {"shape", port.shape ? listOf(*port.shape) : Json()},
          {"has_default", port.hasDefault}};
}

Json jsonOf(const Failure &failure) {
  return {{"device", failure.device},
          {"tile", failure.tile},
          {"op", failure.op},
          {"needed_bytes", failure.neededBytes},
          {"largest", listOf(failure.largest)},
          {"advice", failure.advice}};
}

Json targetOf(const Report &report) {
  if (!report.gpu.empty())
    return {{"name", report.gpu}};
  return {{"name", report.target.name},
          {"tiles", report.target.tiles},
          {"tile_bytes", report.target.tileBytes},
          {"clock_hz", report.target.clockHz}};
}

Json memoryOf(const Report &report) {
  return {{"tile_peak_bytes", report.tilePeakBytes},
          {"streaming_bytes", report.streamingBytes},
          {"streamed_bytes", report.streamedBytes},
          {"fullest_tile", listOf(report.fullestTile)}};
}

Json optionsOf(const Report &report) {
  Json options = report.options;
  options["dims"] = report.dims;
  options["shapes"] = report.shapes;
  return options;
}

} // namespace

std::string Report::toJson() const {
  Json json(
      {{"format", formatVersion},
       {"fits", fits()},
       {"target", targetOf(*this)},
       {"devices", devices},
       {"version", version()},
       {"options", optionsOf(*this)},
       {"sharding", sharding},
       {"assumptions", assumptions},
       {"memory", gpu.empty() ? memoryOf(*this) : Json()},
       {"cycles", gpu.empty() ? jsonOf(cycles) : Json()},
       {"latency_s", latencySeconds},
       {"runs_per_s", runsPerSecond},
       {"ops", listOf(ops)},
       {"failure", failure ? jsonOf(*failure) : Json()},
       {"bound_by", gpu.empty() && cycles.total() > 0 ? Json(boundBy()) : Json()},
       {"op_kinds", opKindsOf(*this)},
       {"advice", listOf(advice)},
       {"alternatives", {{"planned", alternativesPlanned}, {"skipped", alternativesSkipped}}}});
  if (samples)
    json["samples_per_s"] = static_cast<double>(*samples) * runsPerSecond;
  if (const std::optional<report::TrainingProfile> training = report::trainingOf(*this)) {
    json["training"] = {{"recomputes", training->recomputes}};
    for (const auto &[part, count] : training->cycles)
      json["training"]["cycles"][part] = count;
    for (const auto &[use, bytes] : training->memory)
      json["training"]["memory"][use] = bytes;
  }
  return textOf(json);
}

std::string Timing::toJson() const {
  Json json{{"format", formatVersion},    {"device", device},       {"iterations", iterations},
            {"warmup", warmup},           {"transfers", transfers}, {"median_s", medianSeconds},
            {"p90_s", p90Seconds},        {"p99_s", p99Seconds},    {"runs_per_s", runsPerSecond},
            {"compile_s", compileSeconds}};
  if (kernels)
    json["kernels"] = *kernels;
  if (simulatedSeconds)
    json["simulated_latency_s"] = *simulatedSeconds;
  return textOf(json);
}

std::string CollectiveTiming::toJson() const {
  Json rows = Json::array();
  for (const Size &size : sizes)
    rows.push_back({{"bytes", size.bytes},
                    {"time_s", size.seconds},
                    {"algorithm_bytes_per_s", static_cast<double>(size.bytes) / size.seconds},
                    {"bus_bytes_per_s", busBytesPerSecond(size)}});
  return textOf({{"format", formatVersion},
                 {"collective", collective},
                 {"device", device},
                 {"devices", devices},
                 {"route", route},
                 {"sizes", rows}});
}

std::string Model::toJson() const {
  const frontend::Description &model = state_->frontEnd->description();
  return textOf({{"format", formatVersion},
                 {"ir_version", model.irVersion},
                 {"opsets", model.opsets},
                 {"producer", model.producer},
                 {"graph_name", model.graphName},
                 {"domain", model.domain},
                 {"description", model.text},
                 {"model_version", model.version},
                 {"metadata", model.metadata},
                 {"inputs", listOf(inputs())},
                 {"outputs", listOf(outputs())},
                 {"weight_elements", model.weightElements},
                 {"weight_bytes", model.weightBytes},
                 {"operators", model.operators},
                 {"unsupported", model.unsupported}});
}

} // namespace quadrel
