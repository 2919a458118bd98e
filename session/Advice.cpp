#include "session/Advice.hpp"

#include "report/Profile.hpp"
#include "session/Remedies.hpp"

#include <algorithm>
#include <bit>

namespace quadrel::session {
namespace {

/// A smaller gain is within the error of the model of the chip.
constexpr double leastGain = 1.1;

bool multipliesIn(const Report &report, const std::string &type) {
  for (const auto &segment : report::profileOf(report).segments)
    for (const tile::Program &chip : segment.system->chips)
      for (const tile::Codelet &codelet : chip.codelets)
        if (codelet.name == "matmul_" + type || codelet.name == "convolve_" + type)
          return true;
  return false;
}

/// The processor time that other plans may take, given how long the first one took.
double limitFor(const Report &report, const SessionOptions &options, double planSeconds) {
  if (options.advice == Advising::Off || (!report.fits() && !options.tryRemedies))
    return 0;
  if (options.advice == Advising::All)
    return Trials::unlimited;
  // A model that is slow to plan gets the longer limit, or it would get no advice at all.
  constexpr double shortLimit = 4;
  constexpr double longLimit = 20;
  constexpr double slowRunSeconds = 10e-3;
  if (!report.fits() || report.streamingBytes > 0 || report.latencySeconds >= slowRunSeconds)
    return planSeconds < shortLimit ? shortLimit : longLimit;
  // A quick run is not worth a wait. A deep model on one chip is checked in tens of milliseconds,
  // which its alternatives would multiply. But bf16 may be emulated, at many times the cost.
  constexpr double briefRunSeconds = 100e-6;
  constexpr size_t fewOps = 48;
  const bool isDeepOnOneChip =
      report.devices == 1 && report.ops.size() > fewOps && !multipliesIn(report, "bf16");
  return report.latencySeconds < briefRunSeconds || isDeepOnOneChip ? 0 : 1;
}

/// A change that may be worth advising.
struct Candidate {
  Change change;
  std::string tradeoff;
  bool isForThroughput = false;
};

/// Twice the chips, or if that is too few to hold what is streamed, a power of two that may be.
int64_t moreDevicesFor(const Report &report) {
  // Code and temporaries take about a third of a tile.
  const int64_t room = std::max<int64_t>(report.target.tiles * report.target.tileBytes * 2 / 3, 1);
  const int64_t toHold = ceilDiv(report.streamingBytes, room) + chipsWorth(report);
  if (report.streamingBytes == 0 || toHold <= 2 * report.devices)
    return 2 * report.devices;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(toHold)));
}

/// Time may run out, so the likeliest come first. The figures choose only what is planned, and
/// never what is advised.
std::vector<Candidate> candidatesFor(const Subject &subject, const Report &report) {
  const SessionOptions &options = subject.options;
  const bool triesAll = options.advice == Advising::All;
  const bool isTraining = report.samples.has_value();
  const bool streams = report.streamingBytes > 0;
  const bool isInF16 = multipliesIn(report, "f16");
  const std::string rounding = "results are less exact";
  std::vector<Candidate> candidates;
  const auto add = [&](bool applies, const std::string &name, const std::string &value,
                       const std::string &tradeoff = {}) {
    if (applies)
      candidates.push_back({{{{name, value}}}, tradeoff, name == "objective"});
  };

  add(options.shard != Shard::Auto && report.devices > 1, "shard", "auto");
  add(options.streaming == Streaming::All, "streaming", "auto");
  const bool mayNarrow = options.precision != Precision::F16;
  add(mayNarrow && !isInF16, "precision", "f16", "f16 rounds more, or overflows sooner");
  const int64_t busyChips = std::ranges::count_if(
      report.tilePeakBytes, [](const Axes &peaks) { return std::ranges::max(peaks) > 0; });
  add(report.boundBy() == "link" && busyChips > 1, "devices", std::to_string(busyChips / 2));
  add(busyChips == report.devices || streams, "devices", std::to_string(moreDevicesFor(report)),
      "it takes more chips");
  const bool mayPack = !isTraining && options.weights == WeightFormat::Model;
  add(mayPack && (streams || triesAll), "weights", "int8", rounding);
  add(isInF16 && options.partials == DType::F32, "partials", "f16", rounding);
  if (const Batch batch = subject.batch(); batch.size > 0)
    candidates.push_back({{.batch = 4 * batch.size}, {}, true});
  add(!isTraining && report.devices > 1 && options.objective == Objective::Latency &&
          options.shard == Shard::Auto,
      "objective", "throughput");
  add(!isTraining && options.weights != WeightFormat::Int4 && (streams || triesAll), "weights",
      "int4", rounding);

  // The rest seldom gain: f16 finds little left to narrow, and `auto` has weighed the others.
  add(triesAll && mayNarrow && isInF16, "precision", "f16", rounding);
  add(triesAll && options.streaming == Streaming::Off, "streaming", "auto");
  for (const auto &[shard, name] :
       {std::pair{Shard::Pipeline, "pipeline"}, {Shard::Tensor, "tensor"}, {Shard::Data, "data"}})
    add(triesAll && report.devices > 1 && options.shard != shard, "shard", name);
  return candidates;
}

std::vector<Advice> adviceFor(Trials &trials, const Report &report) {
  const Subject &subject = trials.subject();
  const Batch batch = subject.batch();
  std::vector<Advice> all;
  for (const Candidate &candidate : candidatesFor(subject, report)) {
    const std::optional<Report> other = trials.fitting(candidate.change);
    if (!other || other->latencySeconds <= 0 || report.runsPerSecond <= 0)
      continue;
    Advice advice{.options = candidate.change.options,
                  .isForThroughput = candidate.isForThroughput ||
                                     subject.options.objective == Objective::Throughput,
                  .latencySeconds = other->latencySeconds,
                  .runsPerSecond = other->runsPerSecond,
                  .tradeoff = candidate.tradeoff};
    advice.gain = advice.isForThroughput ? other->runsPerSecond / report.runsPerSecond
                                         : report.latencySeconds / other->latencySeconds;
    if (const std::optional<int64_t> size = candidate.change.batch) {
      advice.dims[batch.name] = *size;
      advice.gain *= static_cast<double>(*size) / static_cast<double>(batch.size);
    }
    if (advice.gain >= leastGain)
      all.push_back(std::move(advice));
  }
  std::ranges::stable_sort(all, std::greater(), &Advice::gain);
  return all;
}

} // namespace

Report planAndAdvise(const Subject &subject) {
  const double start = processorSeconds();
  Report report = subject.plan(subject.options, subject.inputs);
  const double planSeconds = processorSeconds() - start;
  const double limit = limitFor(report, subject.options, planSeconds);
  if (limit == 0)
    return report;

  Trials trials(subject, limit, planSeconds);
  if (report.fits()) {
    report.advice = adviceFor(trials, report);
  } else {
    const std::vector<std::string> remedies = remediesFor(trials, report);
    report.failure->advice.insert(report.failure->advice.begin(), remedies.begin(), remedies.end());
  }
  report.alternativesPlanned = trials.planned();
  report.alternativesSkipped = trials.skipped();
  return report;
}

} // namespace quadrel::session
