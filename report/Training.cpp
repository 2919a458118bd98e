#include "report/Training.hpp"

#include "report/Profile.hpp"

#include <cmath>

namespace quadrel::report {
namespace {

enum Part : std::uint8_t { Forward, Recompute, Backward, Replicas, Update, Bubbles };
constexpr std::array partNames{"forward", "recompute", "backward", "replicas", "update", "bubbles"};

/// An op goes by its main node. One that only moves a tensor goes with the op before it.
Part partOf(const OpReport &op, Part before) {
  const std::string_view node = op.nodes.empty() ? std::string_view() : op.nodes.front();
  if (node.ends_with(" (replicas)"))
    return Replicas;
  if (node.ends_with(" (recomputed)"))
    return Recompute;
  if (node.ends_with(" (backward)"))
    return Backward;
  if (node.starts_with("update/"))
    return Update;
  return op.flops > 0 ? Forward : before;
}

} // namespace

std::optional<TrainingProfile> trainingOf(const Report &report) {
  const std::vector<detail::Profile::Segment> &segments = profileOf(report).segments;
  if (segments.size() != 1 || !segments.front().system->training)
    return std::nullopt;
  const tile::System &system = *segments.front().system;
  const tile::Training &training = system.training.value();
  const tile::SystemPrices prices =
      segments.front().prices ? segments.front().prices.value() : tile::assumedPrices(system);
  const tile::Timeline timeline = tile::timelineOf(system, prices);

  // The trips in which a pipeline fills and drains are bubbles, as is any wait for another chip.
  const double usefulShare = static_cast<double>(training.microBatches) /
                             static_cast<double>(training.microBatches + training.idleTrips);
  std::array<double, partNames.size()> busy{};
  for (size_t chip = 0; chip < system.chips.size(); ++chip) {
    size_t index = 0;
    Part part = Forward;
    tile::forEachStep(system.chips[chip].steps, [&](const tile::Step &step) {
      part = partOf(system.chips[chip].ops[step.op], part);
      busy[part] += static_cast<double>(timeline.spans[chip][index].cycles.total()) *
                    (prices[chip][index].times > training.microBatches ? usefulShare : 1);
      ++index;
    });
  }

  TrainingProfile profile{.recomputes = training.recomputes};
  int64_t left = report.cycles.total();
  double sum = 0;
  for (size_t part = 0; part < partNames.size(); ++part) {
    // Rounding the running sum leaves no bubbles where there are none.
    sum += busy[part] / static_cast<double>(system.chips.size());
    const int64_t rest =
        part == Bubbles ? 0 : std::max<int64_t>(report.cycles.total() - std::llround(sum), 0);
    profile.cycles.emplace_back(partNames[part], left - rest);
    left = rest;
  }
  profile.memory = {{"weights"}, {"gradients"}, {"optimizer_state"}, {"activations"}};
  for (const auto &[weights, gradients, state, activations] : training.memory) {
    auto kind = profile.memory.begin();
    for (const int64_t bytes : {weights, gradients, state, activations})
      kind++->bytes += bytes;
  }
  return profile;
}

} // namespace quadrel::report
