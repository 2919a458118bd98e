#include "lib/tile/Timeline.hpp"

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

/// A meeting, or a point of a Branch or a Loop that its chips pass together.
struct Rendezvous {
  enum class Kind : std::uint8_t { Meeting, Entry, Else, Exit };
  Kind kind = Kind::Meeting;
  int64_t number = 0;

  auto operator<=>(const Rendezvous &) const = default;
};

bool hasMeeting(const Step &control) {
  bool found = false;
  forEachStep({&control, 1}, [&](const Step &step) {
    const auto *offChip = std::get_if<OffChip>(&step.action);
    found |= offChip != nullptr && offChip->kind == OffChip::Kind::Meet;
  });
  return found;
}

class Walk {
public:
  Walk(const System &system, const SystemPrices &prices)
      : system_(system), target_(system.target), prices_(prices), chips_(system.chips.size()) {
    for (int64_t chip = 0; chip < std::ssize(chips_); ++chip)
      addSteps(chip, system.chips[chip].steps);
    shareStreaming();
  }

  /// Takes every chip through one more run.
  Timeline run() {
    timeline_ = {};
    timeline_.spans.resize(chips_.size());
    timeline_.flights.resize(chips_.size());
    Axes ready;
    for (Chip &chip : chips_) {
      chip.causes.clear();
      chip.latest = {};
      chip.nextStop = 0;
      ready.push_back(std::ssize(ready));
    }
    while (!ready.empty()) {
      const int64_t chip = ready.back();
      ready.pop_back();
      std::ranges::copy(advance(chip), std::back_inserter(ready));
    }
    for (Place place = latestStep(lastChip()); place.step >= 0;
         place = chips_[place.chip].causes[place.step])
      timeline_.spans[place.chip][place.step].isCritical = true;
    return std::move(timeline_);
  }

  int64_t end() const { return chips_[lastChip()].now; }

private:
  struct Party {
    Axes members;
    int64_t arrived = 0;
  };
  /// A chip waits for the others of a party before its step `step`.
  struct Stop {
    int64_t step = 0;
    bool isMeeting = false;
    Party *party = nullptr;
  };
  /// A transfer over links or with the host. It could begin at `start`, once step `cause` was over.
  struct Outcome {
    int64_t start = 0;
    int64_t cycles = 0;
    Place cause;
    bool isWithHost = false;

    int64_t end() const { return start + cycles; }
  };
  struct Chip {
    /// Null for a step that stays on the chip, or is with the host.
    std::vector<const OffChip *> steps;
    /// By the step of a transfer: its Post, and whether it has a Finish and then its outcome.
    std::map<int64_t, int64_t> posts;
    std::map<int64_t, Outcome> unfinished;
    /// When the host's link is free, and the others for sending and for receiving.
    int64_t hostBusyUntil = 0;
    int64_t sendingUntil = 0;
    int64_t receivingUntil = 0;
    std::vector<Stop> stops;
    int64_t nextStop = 0;
    /// The step whose end lets the next begin.
    Place latest;
    /// For each step so far, the one whose end let it begin.
    std::vector<Place> causes;
    int64_t now = 0;
    double streamingRate = 0;
    int64_t streamingBusyUntil = 0;
    /// By the number of their Start.
    std::map<int64_t, int64_t> arrivals;
  };

  void addStop(int64_t chip, Rendezvous rendezvous) {
    Party &party = parties_[rendezvous];
    party.members.push_back(chip);
    chips_[chip].stops.push_back(
        {std::ssize(chips_[chip].steps), rendezvous.kind == Rendezvous::Kind::Meeting, &party});
  }

  void addSteps(int64_t chip, const std::vector<Step> &steps) {
    using enum Rendezvous::Kind;
    for (const Step &step : steps) {
      const auto *offChip = std::get_if<OffChip>(&step.action);
      const auto stop = [&, meets = hasMeeting(step)](Rendezvous::Kind kind, int64_t number) {
        if (meets)
          addStop(chip, {kind, number});
      };
      if (offChip != nullptr)
        stop(Meeting, offChip->number);
      const int64_t index = std::ssize(chips_[chip].steps);
      if (offChip != nullptr && offChip->kind == OffChip::Kind::Post)
        chips_[chip].posts[index + offChip->number] = index;
      if (offChip != nullptr && offChip->kind == OffChip::Kind::Finish)
        chips_[chip].unfinished[index - offChip->number] = {};
      chips_[chip].steps.push_back(offChip);
      if (const auto *branch = std::get_if<Branch>(&step.action)) {
        stop(Entry, branch->number);
        addSteps(chip, branch->thenSteps);
        stop(Else, branch->number);
        addSteps(chip, branch->elseSteps);
        stop(Exit, branch->number);
      } else if (const auto *loop = std::get_if<Loop>(&step.action)) {
        stop(Entry, loop->number);
        addSteps(chip, loop->body);
        stop(Exit, loop->number);
      }
    }
  }

  int64_t cyclesIn(double seconds) const { return std::llround(seconds * target_.clockHz); }
  int64_t lastChip() const {
    return std::ranges::max_element(chips_, {}, &Chip::now) - chips_.begin();
  }
  Place latestStep(int64_t chip) const { return chips_[chip].latest; }
  /// How often the chip's next step ran.
  int64_t timesOf(int64_t chip) const { return prices_[chip][chips_[chip].causes.size()].times; }

  /// The chips of a machine that stream at all take equal parts of its bandwidth. A lookup of a few
  /// rows, which is over within a request's latency, does not count.
  void shareStreaming() {
    const int64_t count = std::ssize(chips_);
    std::map<int64_t, int64_t> streamers;
    for (int64_t chip = 0; chip < count * system_.sharding.replicas; ++chip)
      streamers[chip / target_.machineChips] +=
          std::ranges::any_of(chips_[chip % count].steps, [&](const OffChip *step) {
            return step != nullptr && step->kind != OffChip::Kind::Meet &&
                   (step->kind == OffChip::Kind::Start ||
                    static_cast<double>(step->bytes()) >
                        target_.streamingLatencySeconds * target_.streamingBytesPerSecond);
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
    const int64_t times = timesOf(index);
    if (times == 0)
      return time;
    const int64_t start = std::max(time + (times * cyclesIn(target_.streamingLatencySeconds)),
                                   chip.streamingBusyUntil);
    chip.streamingBusyUntil =
        start + (times * cyclesIn(static_cast<double>(bytes) / chip.streamingRate));
    timeline_.flights[index].push_back(
        {std::ssize(chip.causes), start, chip.streamingBusyUntil, times * bytes});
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
    chips_[chip].latest = {chip, std::ssize(chips_[chip].causes)};
    chips_[chip].causes.push_back(cause);
    chips_[chip].now = start + cycles.total();
  }

  /// When the chip has room for what its next step brings: now, or at the end of that step's Post.
  Outcome readyToReceive(int64_t index) const {
    const Chip &chip = chips_[index];
    const auto post = chip.posts.find(std::ssize(chip.causes));
    if (post == chip.posts.end())
      return {chip.now, 0, chip.latest};
    const Timeline::Span &span = timeline_.spans[index][post->second];
    return {span.start + span.cycles.total(), 0, {index, post->second}};
  }

  /// Records the chip's next step, which waits for the end of a transfer.
  void await(int64_t index, const Outcome &outcome) {
    const Chip &chip = chips_[index];
    const int64_t start = std::max(chip.now, outcome.start);
    Cycles cycles = ownCycles(index);
    cycles.host = 0;
    (outcome.isWithHost ? cycles.host : cycles.link) = std::max<int64_t>(outcome.end() - start, 0);
    record(index, start, cycles, outcome.start > chip.now ? outcome.cause : chip.latest);
  }

  /// Records the chip's next step, which is a transfer, and waits for it unless a Finish will.
  void transfer(int64_t index, const Outcome &outcome) {
    Chip &chip = chips_[index];
    const auto later = chip.unfinished.find(std::ssize(chip.causes));
    if (later != chip.unfinished.end())
      later->second = outcome;
    await(index, later == chip.unfinished.end() ? outcome : Outcome());
  }

  /// Runs a chip up to its next stop, or to its end. If it is the last of its party to arrive,
  /// returns that party, which can go on.
  Axes advance(int64_t index) {
    Chip &chip = chips_[index];
    if (chip.nextStop == std::ssize(chip.stops)) {
      runUpTo(index, std::ssize(chip.steps));
      return {};
    }
    const auto [step, isMeeting, party] = chip.stops[chip.nextStop++];
    runUpTo(index, step);
    if (++party->arrived % std::ssize(party->members) != 0)
      return {};
    const auto hasMessages = [&](int64_t member) {
      return !chips_[member].steps[chips_[member].causes.size()]->moves.empty();
    };
    if (!isMeeting || std::ranges::none_of(party->members, hasMessages))
      align(party->members);
    if (isMeeting)
      meet(party->members);
    return party->members;
  }

  void runUpTo(int64_t index, int64_t end) {
    Chip &chip = chips_[index];
    while (std::ssize(chip.causes) < end) {
      const OffChip *step = chip.steps[chip.causes.size()];
      Cycles cycles = ownCycles(index);
      const int64_t synced = chip.now + cycles.total();
      if (step != nullptr && step->kind == OffChip::Kind::Finish) {
        await(index, chip.unfinished.at(std::ssize(chip.causes) - step->number));
        continue;
      }
      if (cycles.host > 0) {
        Outcome outcome = readyToReceive(index);
        outcome.cycles = std::max<int64_t>(chip.hostBusyUntil - outcome.start, 0) + cycles.host;
        outcome.isWithHost = true;
        chip.hostBusyUntil = outcome.end();
        transfer(index, outcome);
        continue;
      }
      if (step != nullptr && step->kind == OffChip::Kind::Start) {
        chip.arrivals[step->number] = request(index, synced, step->bytes());
      } else if (step != nullptr && step->kind != OffChip::Kind::Post) {
        const int64_t arrival = step->kind == OffChip::Kind::Wait
                                    ? chip.arrivals.at(step->number)
                                    : request(index, synced, step->bytes());
        cycles.streaming = std::max<int64_t>(arrival - synced, 0);
      }
      record(index, chip.now, cycles, latestStep(index));
    }
  }

  /// They all wait for the last.
  void align(const Axes &members) {
    const Chip &last =
        chips_[std::ranges::max(members, {}, [&](int64_t chip) { return chips_[chip].now; })];
    for (const int64_t chip : members) {
      chips_[chip].now = last.now;
      chips_[chip].latest = last.latest;
    }
  }

  /// How long the chip's next meeting takes if it is with its counterparts in other replicas, which
  /// are as far on as it is. The other stages are taken to use the links likewise meanwhile.
  int64_t cyclesAmongReplicas(int64_t index) const {
    int64_t stride = 0;
    int64_t group = 1;
    int64_t bytes = 0;
    for (const Move &move : chips_[index].steps[chips_[index].causes.size()]->moves)
      if (const Remote &remote = system_.chips[index].remotes[move.remote];
          remote.replicaStride > 0 && !move.outgoing) {
        stride = remote.replicaStride * std::ssize(chips_);
        group = remote.layout.axes[1].size;
        bytes += remote.bytes() / group;
      }
    if (stride == 0)
      return 0;
    std::vector<LinkMessage> messages;
    for (int64_t from = 0; from < std::ssize(chips_) * system_.sharding.replicas; ++from)
      for (int64_t member = 0; member < group; ++member)
        messages.push_back({from, from + ((member - (from / stride % group)) * stride), bytes});
    return cyclesIn(std::ranges::max(linkSeconds(messages, target_)));
  }

  /// A message leaves when both its ends are ready and done with earlier meetings. A chip's part is
  /// over when all its own messages are.
  void meet(const Axes &members) {
    std::vector<LinkMessage> messages;
    std::map<int64_t, Outcome> outcomes;
    for (const int64_t chip : members) {
      outcomes[chip] = {};
      std::int32_t previous = -1;
      for (const Move &move : chips_[chip].steps[chips_[chip].causes.size()]->moves)
        if (move.outgoing && std::exchange(previous, move.remote) != move.remote) {
          const Remote &remote = system_.chips[chip].remotes[move.remote];
          if (remote.replicaStride == 0)
            messages.push_back({chip, remote.peer, remote.bytes()});
        }
      if (const int64_t cycles = timesOf(chip) * cyclesAmongReplicas(chip); cycles > 0)
        outcomes[chip] = {chips_[chip].now,
                          cycles +
                              std::max<int64_t>(chips_[chip].sendingUntil - chips_[chip].now, 0),
                          latestStep(chip)};
    }
    const std::vector<double> seconds = linkSeconds(messages, target_);
    Axes ends;
    for (size_t i = 0; i < messages.size(); ++i) {
      const auto [from, to, bytes] = messages[i];
      Outcome outcome = readyToReceive(to);
      if (chips_[from].now >= outcome.start)
        outcome = {chips_[from].now, 0, latestStep(from)};
      outcome.cycles =
          std::max({outcome.start, chips_[from].sendingUntil, chips_[to].receivingUntil}) -
          outcome.start + (timesOf(from) * cyclesIn(seconds[i]));
      ends.push_back(outcome.end());
      for (Outcome *end : {&outcomes[from], &outcomes[to]})
        if (outcome.end() > end->end())
          *end = outcome;
    }
    for (size_t i = 0; i < messages.size(); ++i)
      for (int64_t *until :
           {&chips_[messages[i].from].sendingUntil, &chips_[messages[i].to].receivingUntil})
        *until = std::max(*until, ends[i]);
    for (const auto &[chip, outcome] : outcomes) {
      if (messages.empty())
        chips_[chip].sendingUntil = std::max(chips_[chip].sendingUntil, outcome.end());
      transfer(chip, outcome);
    }
  }

  const System &system_;
  const Target &target_;
  const SystemPrices &prices_;
  std::vector<Chip> chips_;
  std::map<Rendezvous, Party> parties_;
  Timeline timeline_;
};

} // namespace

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
