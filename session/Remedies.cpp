#include "session/Remedies.hpp"

#include "lib/frontend/Segment.hpp"
#include "lib/support/Interrupt.hpp"
#include "lib/support/Text.hpp"
#include "quadrel/Error.hpp"
#include "session/Options.hpp"

#include <fmt/core.h>
#include <numeric>
#include <utility>

namespace quadrel::session {
namespace {

/// The dimension that the inputs' first axes share.
struct Batch {
  std::string name;
  int64_t size = 0;
};

/// The name of a given tensor's first axis; empty if it has none.
std::string firstAxisOf(const Port &port, const Inputs &inputs) {
  const auto input = inputs.find(port.name);
  const bool hasAxis =
      input != inputs.end() && input->second.isTensor() && port.shape && !port.shape->empty();
  return hasAxis ? port.shape->front().name : "";
}

Batch batchOf(const Model &model, const Inputs &inputs) {
  for (const Port &port : model.inputs())
    if (const std::string name = firstAxisOf(port, inputs); !name.empty())
      return {name, inputs.at(port.name).tensor().shape().front()};
  return {};
}

Inputs resized(const Model &model, Inputs inputs, const Batch &batch) {
  for (const Port &port : model.inputs()) {
    if (batch.name.empty() || firstAxisOf(port, inputs) != batch.name)
      continue;
    const Array &array = inputs[port.name].tensor();
    if (Shape shape = array.shape(); std::exchange(shape.front(), batch.size) != batch.size)
      inputs[port.name] = frontend::placeholder(array.type(), shape);
  }
  return inputs;
}

/// Nothing if the model does not work that way at all.
std::optional<Report> attempt(const Misfit &misfit, const SessionOptions &options,
                              const Inputs &inputs) {
  try {
    return misfit.estimate(misfit.model, resolve(options), inputs);
  } catch (const Error &) {
    checkInterrupt();
    return std::nullopt;
  }
}

/// The chips that would hold what a report has, if it could be spread evenly.
int64_t chipsWorth(const Report &report) {
  int64_t bytes = 0;
  for (const Axes &peaks : report.tilePeakBytes)
    bytes = std::reduce(peaks.begin(), peaks.end(), bytes);
  return ceilDiv(bytes, report.target.tiles * report.target.tileBytes);
}

} // namespace

// A large model takes long to plan, so the search starts at a guess, and its strides double.
std::optional<Report> onMoreDevices(const Misfit &misfit) {
  constexpr int64_t most = 1024;
  int64_t failing = misfit.report.devices;
  int64_t fitting = most + 1;
  std::optional<Report> best;
  int64_t leastBytes = misfit.report.fullestTileBytes();
  int64_t lastGain = failing;
  int64_t count = std::max(chipsWorth(misfit.report), failing + 1);
  for (int64_t stride = ceilDiv(count, 16); failing + 1 < fitting; stride *= 2) {
    SessionOptions options = misfit.options;
    options.devices = count = std::clamp(count, failing + 1, fitting - 1);
    std::optional<Report> report = attempt(misfit, options, misfit.inputs);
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

std::vector<std::string> remediesFor(const Misfit &misfit) {
  const SessionOptions &options = misfit.options;
  const Batch batch = batchOf(misfit.model, misfit.inputs);
  const auto fits = [&](Precision precision, int64_t size) {
    SessionOptions tried = options;
    tried.precision = precision;
    tried.sizes = {};
    const auto report =
        attempt(misfit, tried, resized(misfit.model, misfit.inputs, {batch.name, size}));
    return report && report->fits();
  };
  // Halves the batch until it fits, if even a batch of one would.
  const auto smallerBatch = [&](Precision precision) -> std::optional<std::string> {
    if (batch.size <= 1 || !fits(precision, 1))
      return std::nullopt;
    int64_t size = batch.size / 2;
    while (size > 1 && !fits(precision, size))
      size /= 2;
    return fmt::format("--dim {}={}", batch.name, size);
  };

  std::vector<std::string> advice;
  const bool canNarrow = options.precision <= Precision::TF32;
  if (const auto flag = smallerBatch(options.precision))
    advice.push_back("it fits with " + *flag);
  if (canNarrow && fits(Precision::F16, batch.size))
    advice.emplace_back("it fits with --precision f16");
  if (canNarrow && advice.empty())
    if (const auto flag = smallerBatch(Precision::F16))
      advice.push_back("it fits with --precision f16 " + *flag);
  if (options.streaming == Streaming::Off) {
    SessionOptions tried = options;
    tried.streaming = Streaming::Auto;
    if (const auto report = attempt(misfit, tried, misfit.inputs); report && report->fits())
      advice.push_back("it fits with --streaming auto, and takes " +
                       secondsText(report->latencySeconds));
  }
  if (const std::optional<Report> report = onMoreDevices(misfit))
    advice.push_back(fmt::format("it fits on {0} chips, with --devices {0}", report->devices));
  return advice;
}

} // namespace quadrel::session
