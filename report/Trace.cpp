// A report's timeline in the Trace Event format: a process for each device, a thread for each
// track.

#include "report/GpuProfile.hpp"
#include "report/JsonText.hpp"

#include <fmt/core.h>

namespace quadrel {
namespace {

using namespace report;

/// Keeps only text, as a pod has millions of events.
class Trace {
public:
  explicit Trace(double clockHz) : microseconds_(1e6 / clockHz) {}

  /// What follows is of this device.
  void beginDevice(const std::string &name) {
    ++device_;
    label("process_name", 0, name);
  }

  void nameTrack(size_t track, const std::string &name) { label("thread_name", track, name); }

  void slice(size_t track, const std::string &name, int64_t start, int64_t cycles, Json details) {
    if (cycles > 0)
      add({{"ph", "X"},
           {"name", name},
           {"pid", device_},
           {"tid", track + 1},
           {"ts", start * microseconds_},
           {"dur", cycles * microseconds_},
           {"args", std::move(details)}});
  }

  std::string text(const std::string &model) const {
    return fmt::format(R"({{"displayTimeUnit":"ns","otherData":{},"traceEvents":[{}]}})"
                       "\n",
                       jsonText({{"model", model}}), events_);
  }

private:
  void add(const Json &event) {
    events_.append(events_.empty() ? "" : ",").append(jsonText(event));
  }

  void label(const char *what, size_t track, const std::string &name) {
    add({{"ph", "M"},
         {"name", what},
         {"pid", device_},
         {"tid", track + 1},
         {"args", {{"name", name}}}});
  }

  double microseconds_;
  int64_t device_ = 0;
  std::string events_;
};

/// A stream's kernels overlap, as one starts before the last has ended, so it has several tracks.
void addKernels(const KernelTimes &kernels, Trace &trace) {
  struct Track {
    int64_t stream;
    int64_t busyUntil;
  };
  std::vector<Track> tracks;
  for (const cuda::KernelTime &kernel : kernels) {
    auto track = std::ranges::find_if(tracks, [&](const Track &each) {
      return each.stream == kernel.stream && each.busyUntil <= kernel.startNs;
    });
    if (track == tracks.end()) {
      trace.nameTrack(tracks.size(), fmt::format("stream {}", kernel.stream));
      track = tracks.insert(track, {kernel.stream, 0});
    }
    track->busyUntil = kernel.endNs;
    trace.slice(track - tracks.begin(), kernel.sources.empty() ? kernel.task : kernel.sources[0],
                kernel.startNs, kernel.endNs - kernel.startNs,
                {{"kernel", kernel.kernel},
                 {"work", kernel.task},
                 {"nodes", kernel.sources},
                 {"plan", kernel.candidate},
                 {"flops", kernel.flops}});
  }
}

/// A slice for each run of steps that are of one op, and have no wait between them.
void addOps(const Report &report, const std::vector<StepProfile> &steps, Trace &trace) {
  trace.nameTrack(0, "ops");
  for (auto step = steps.begin(); step != steps.end();) {
    const StepProfile &first = *step;
    int64_t cycles = 0;
    for (; step != steps.end() && step->op == first.op && step->start == first.start + cycles;
         ++step)
      cycles += step->cycles.total();
    const OpReport &op = report.ops.at(first.op);
    trace.slice(0, op.name, first.start, cycles,
                {{"cycles", cycles},
                 {"nodes", op.nodes},
                 {"plan", op.plan},
                 {"tiles", op.tiles},
                 {"flops", op.flops}});
  }
}

Json detailsOf(const StepProfile &step, int64_t Cycles::*part) {
  Json details{{"cycles", step.cycles.*part}, {"times", step.times}, {"critical", step.isCritical}};
  if (part == &Cycles::exchange)
    details.update({{"bytes", step.exchangedBytes}, {"balance", step.exchangeBalance}});
  else if (part == &Cycles::compute)
    details["balance"] = step.computeBalance;
  else if (!step.transfer.empty())
    details.update({{"transfer", step.transfer}, {"bytes", step.transferBytes}});
  return details;
}

void addPhases(const Report &report, const std::vector<StepProfile> &steps, Trace &trace) {
  for (size_t phase = 0; phase < phases.size(); ++phase)
    if (std::ranges::any_of(
            steps, [&](const StepProfile &step) { return step.cycles.*phases[phase].second > 0; }))
      trace.nameTrack(phase + 1, phases[phase].first);
  for (const StepProfile &step : steps) {
    int64_t now = step.start;
    for (size_t phase = 0; phase < phases.size(); ++phase) {
      const auto part = phases[phase].second;
      if (step.cycles.*part > 0)
        trace.slice(phase + 1, report.ops.at(step.op).name, now, step.cycles.*part,
                    detailsOf(step, part));
      now += step.cycles.*part;
    }
  }
}

void addFlights(const Report &report, const ChipProfile &chip, Trace &trace) {
  constexpr size_t track = phases.size() + 1;
  if (!chip.flights.empty())
    trace.nameTrack(track, "Streaming Memory");
  for (const auto [step, start, end, bytes] : chip.flights)
    trace.slice(track, report.ops.at(chip.steps[step].op).name, start, end - start,
                {{"cycles", end - start}, {"bytes", bytes}});
}

} // namespace

std::string Report::toTrace() const {
  Trace trace(gpu.empty() ? target.clockHz : 1e9);
  if (gpu.empty()) {
    int64_t number = 0;
    for (const SystemProfile system = systemOf(*this); const ChipProfile &chip : system.chips) {
      trace.beginDevice(fmt::format("{} chip {}", target.name, number++));
      addOps(*this, chip.steps, trace);
      addPhases(*this, chip.steps, trace);
      addFlights(*this, chip, trace);
    }
  } else {
    trace.beginDevice(gpu);
    addKernels(kernelsOf(profileOf(*this)), trace);
  }
  return trace.text(nameOf(profileOf(*this)));
}

} // namespace quadrel
