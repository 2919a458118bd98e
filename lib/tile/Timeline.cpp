#include "lib/tile/Timeline.hpp"

#include "lib/support/Parallel.hpp"
#include "lib/tile/Links.hpp"

#include <cmath>
#include <map>
#include <utility>

namespace quadrel::tile {
namespace {

/// A step of a chip.
struct Place {
  int64_t chip = -1;
  int64_t step = -1;
};

class Walk {
public:
  Walk(const System &system, const SystemPrices &prices)
      : system_(system), target_(system.target), prices_(prices), chips_(system.chips.size()) {
    for (int64_t chip = 0; chip < std::ssize(chips_); ++chip)
      forEachStep(system.chips[chip].steps, [&](const Step &step) {
        const auto *offChip = std::get_if<OffChip>(&step.action);
        chips_[chip].steps.push_back(offChip);
        if (offChip != nullptr && offChip->kind == OffChip::Kind::Meet)
          meetings_[offChip->number].push_back(chip);
      });
    shareStreaming();
  }

  /// Takes every chip through one more run.
  Timeline run() {
    timeline_ = {};
    timeline_.spans.resize(chips_.size());
    timeline_.flights.resize(chips_.size());
    for (Chip &chip : chips_)
      chip.causes.clear();
    for (const auto &[number, members] : meetings_)
      meet(members);
    for (int64_t chip = 0; chip < std::ssize(chips_); ++chip)
      advance(chip);
    for (Place place = latestStep(lastChip()); place.step >= 0;
         place = chips_[place.chip].causes[place.step])
      timeline_.spans[place.chip][place.step].isCritical = true;
    return std::move(timeline_);
  }

  int64_t end() const { return chips_[lastChip()].now; }

private:
  struct Chip {
    /// Null for a step that stays on the chip.
    std::vector<const OffChip *> steps;
    /// For each step so far, the one whose end let it begin.
    std::vector<Place> causes;
    int64_t now = 0;
    double streamingRate = 0;
    int64_t streamingBusyUntil = 0;
    /// By the number of their Start.
    std::map<int64_t, int64_t> arrivals;
  };

  int64_t cyclesIn(double seconds) const { return std::llround(seconds * target_.clockHz); }
  int64_t lastChip() const {
    return std::ranges::max_element(chips_, {}, &Chip::now) - chips_.begin();
  }
  Place latestStep(int64_t chip) const { return {chip, std::ssize(chips_[chip].causes) - 1}; }

  /// The chips of a machine that stream at all take equal parts of its bandwidth.
  void shareStreaming() {
    const int64_t count = std::ssize(chips_);
    std::map<int64_t, int64_t> streamers;
    for (int64_t chip = 0; chip < count * system_.sharding.replicas; ++chip)
      streamers[chip / target_.machineChips] +=
          std::ranges::any_of(chips_[chip % count].steps, [](const OffChip *step) {
            return step != nullptr && step->kind == OffChip::Kind::Start;
          });
    for (int64_t chip = 0; chip < count; ++chip)
      chips_[chip].streamingRate = std::min(
          target_.streamingBytesPerSecond,
          target_.machineStreamingBytesPerSecond /
              static_cast<double>(std::max<int64_t>(streamers[chip / target_.machineChips], 1)));
  }

  /// Queues a request to Streaming Memory that is made at `time`, and returns when it is over.
  int64_t request(int64_t index, int64_t time, int64_t bytes) {
    Chip &chip = chips_[index];
    const int64_t start =
        std::max(time + cyclesIn(target_.streamingLatencySeconds), chip.streamingBusyUntil);
    chip.streamingBusyUntil = start + cyclesIn(static_cast<double>(bytes) / chip.streamingRate);
    timeline_.flights[index].push_back(
        {std::ssize(chip.causes), start, chip.streamingBusyUntil, bytes});
    return chip.streamingBusyUntil;
  }

  Cycles ownCycles(int64_t chip) const {
    const Clock::Price &price = prices_[chip][chips_[chip].causes.size()];
    Cycles cycles;
    addCycles(cycles, price.cycles, price.times);
    return cycles;
  }

  void record(int64_t chip, int64_t start, const Cycles &cycles, Place cause) {
    timeline_.spans[chip].push_back({start, cycles});
    chips_[chip].causes.push_back(cause);
    chips_[chip].now = start + cycles.total();
  }

  /// Runs a chip up to its next meeting, or to its end.
  void advance(int64_t index) {
    Chip &chip = chips_[index];
    while (chip.causes.size() < chip.steps.size()) {
      const OffChip *step = chip.steps[chip.causes.size()];
      if (step != nullptr && step->kind == OffChip::Kind::Meet)
        return;
      Cycles cycles = ownCycles(index);
      const int64_t synced = chip.now + cycles.total();
      if (step != nullptr && step->kind == OffChip::Kind::Start) {
        chip.arrivals[step->number] = request(index, synced, step->bytes());
      } else if (step != nullptr) {
        const int64_t arrival = step->kind == OffChip::Kind::Wait
                                    ? chip.arrivals.at(step->number)
                                    : request(index, synced, step->bytes());
        cycles.streaming = std::max<int64_t>(arrival - synced, 0);
      }
      record(index, chip.now, cycles, latestStep(index));
    }
  }

  /// A message leaves when both its ends are ready, and a chip goes on when all its own are over.
  void meet(const Axes &members) {
    struct Outcome {
      int64_t start = 0;
      int64_t cycles = 0;
      Place cause;
    };
    std::vector<LinkMessage> messages;
    std::map<int64_t, Outcome> outcomes;
    for (const int64_t chip : members) {
      advance(chip);
      outcomes[chip] = {chips_[chip].now, 0, latestStep(chip)};
      std::int32_t previous = -1;
      for (const Move &move : chips_[chip].steps[chips_[chip].causes.size()]->moves)
        if (move.outgoing && std::exchange(previous, move.remote) != move.remote) {
          const Remote &remote = system_.chips[chip].remotes[move.remote];
          messages.push_back({chip, remote.peer, remote.bytes()});
        }
    }
    const std::vector<double> seconds = linkSeconds(messages, target_);
    for (size_t i = 0; i < messages.size(); ++i) {
      const auto [from, to, bytes] = messages[i];
      const int64_t later = chips_[from].now >= chips_[to].now ? from : to;
      const Outcome outcome{chips_[later].now, cyclesIn(seconds[i]), latestStep(later)};
      for (Outcome *end : {&outcomes[from], &outcomes[to]})
        if (outcome.start + outcome.cycles > end->start + end->cycles)
          *end = outcome;
    }
    for (const auto &[chip, outcome] : outcomes) {
      Cycles cycles = ownCycles(chip);
      cycles.link = outcome.cycles;
      record(chip, outcome.start, cycles, outcome.cause);
    }
  }

  const System &system_;
  const Target &target_;
  const SystemPrices &prices_;
  std::vector<Chip> chips_;
  std::map<int64_t, Axes> meetings_;
  Timeline timeline_;
};

} // namespace

std::vector<Clock::Price> assumedPrices(const Program &program) {
  Clock clock(program);
  clock.chargeAssumed(program.steps);
  return clock.prices();
}

SystemPrices assumedPrices(const System &system) {
  SystemPrices prices(system.chips.size());
  inParallel(prices.size(), [&](size_t chip) { prices[chip] = assumedPrices(system.chips[chip]); });
  return prices;
}

Timeline timelineOf(const System &system, const SystemPrices &prices) {
  Walk walk(system, prices);
  Timeline timeline = walk.run();
  const int64_t first = walk.end();
  // Equal runs leave a pipeline at the pace of its slowest stage, from the second on.
  walk.run();
  timeline.period = walk.end() - first;
  return timeline;
}

} // namespace quadrel::tile
