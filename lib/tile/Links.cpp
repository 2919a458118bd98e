#include "lib/tile/Links.hpp"

#include <algorithm>

namespace quadrel::tile {
namespace {

/// What leaves a chip. The gateways are those of a machine's first chip.
enum Exit : std::uint8_t { Up, Down, Across, NextRack, PreviousRack, Exits };

/// Visits the links on a message's way, each as `chip * Exits + exit`, and returns its latency.
template <typename Visit>
double follow(const LinkMessage &message, const Target &target, const Visit &visit) {
  const int64_t rack = target.rackChips;
  const int64_t racks = ceilDiv(std::max({target.devices, message.from + 1, message.to + 1}), rack);
  double seconds = 0;
  int64_t at = message.from;
  while (at / rack != message.to / rack) {
    const bool onwards = ((message.to / rack) - (at / rack) + racks) % racks <= racks / 2;
    visit(((at - (at % target.machineChips)) * Exits) + (onwards ? NextRack : PreviousRack));
    at = (at + ((onwards ? 1 : racks - 1) * rack)) % (racks * rack);
    seconds += target.gatewayLatencySeconds;
  }
  const int64_t foot = at - (at % rack);
  for (bool first = true; at != message.to; first = false) {
    const int64_t rungs = ((message.to - foot) / 2) - ((at - foot) / 2);
    if (rungs == 0) {
      visit((at * Exits) + Across);
      at = message.to;
    } else {
      visit((at * Exits) + (rungs > 0 ? Up : Down));
      at += rungs > 0 ? 2 : -2;
    }
    seconds += first ? target.linkLatencySeconds : target.linkHopSeconds;
  }
  return seconds;
}

} // namespace

std::vector<double> linkSeconds(const std::vector<LinkMessage> &messages, const Target &target) {
  std::vector<double> busy;
  for (const LinkMessage &message : messages)
    follow(message, target, [&](int64_t link) {
      busy.resize(std::max<size_t>(busy.size(), link + 1));
      busy[link] +=
          static_cast<double>(message.bytes) /
          (link % Exits >= NextRack ? target.gatewayBytesPerSecond : target.linkBytesPerSecond);
    });
  std::vector<double> seconds;
  seconds.reserve(messages.size());
  for (const LinkMessage &message : messages) {
    double fullest = 0;
    const double latency =
        follow(message, target, [&](int64_t link) { fullest = std::max(fullest, busy[link]); });
    seconds.push_back(latency + fullest);
  }
  return seconds;
}

} // namespace quadrel::tile
