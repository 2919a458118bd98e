#include "session/Trials.hpp"

#include "lib/frontend/Segment.hpp"
#include "lib/support/Interrupt.hpp"
#include "quadrel/Interruptible.hpp"
#include "session/Options.hpp"

#include <ctime>
#include <numeric>

namespace quadrel::session {
namespace {

/// The name of a given tensor's first axis; empty if it has none.
std::string firstAxisOf(const Port &port, const Inputs &inputs) {
  const auto input = inputs.find(port.name);
  const bool hasAxis = input != inputs.end() && input->second.isTensor() && port.shape &&
                       !port.shape->empty() && !input->second.tensor().shape().empty();
  return hasAxis ? port.shape->front().name : "";
}

Report planWith(const Subject &subject, const Change &change) {
  SessionOptions options = subject.options;
  for (const auto &[name, value] : change.options)
    options.set(name, value);
  Inputs inputs = subject.inputs;
  if (const Batch batch = subject.batch(); change.batch && *change.batch != batch.size) {
    options.sizes.shapes.clear();
    options.sizes.dims[batch.name] = *change.batch;
    for (const Port &port : subject.ports) {
      if (firstAxisOf(port, inputs) != batch.name)
        continue;
      const Array &array = inputs[port.name].tensor();
      Shape shape = array.shape();
      shape.front() = *change.batch;
      inputs[port.name] = frontend::placeholder(array.type(), shape);
    }
  }
  return subject.plan(resolve(options), inputs);
}

} // namespace

Batch Subject::batch() const {
  if (options.state.empty())
    for (const Port &port : ports)
      if (const std::string name = firstAxisOf(port, inputs); !name.empty())
        return {name, inputs.at(port.name).tensor().shape().front()};
  return {};
}

double processorSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

Trials::Trials(const Subject &subject, double limitSeconds, double planSeconds)
    : subject_(subject), deadline_(processorSeconds() + limitSeconds),
      quickestSeconds_(planSeconds) {}

std::optional<Report> Trials::plan(const Change &change) {
  const double start = processorSeconds();
  if (start + quickestSeconds_ >= deadline_) {
    ++skipped_;
    return std::nullopt;
  }
  bool isLate = false;
  try {
    const Interruptible limit([&] { return isLate = processorSeconds() > deadline_; });
    Report report = planWith(subject_, change);
    quickestSeconds_ = std::min(quickestSeconds_, processorSeconds() - start);
    ++planned_;
    return report;
  } catch (const std::exception &) {
    // Whatever goes wrong with other settings, the report on the subject's own stands. But the
    // caller's own interruption ends the whole check.
    checkInterrupt();
    skipped_ += isLate ? 1 : 0;
    return std::nullopt;
  }
}

std::optional<Report> Trials::fitting(const Change &change) {
  std::optional<Report> report = plan(change);
  if (report && !report->fits())
    report.reset();
  return report;
}

int64_t chipsWorth(const Report &report) {
  int64_t bytes = 0;
  for (const Axes &peaks : report.tilePeakBytes)
    bytes = std::reduce(peaks.begin(), peaks.end(), bytes);
  return ceilDiv(bytes, report.target.tiles * report.target.tileBytes);
}

} // namespace quadrel::session
