#include "lib/tile/System.hpp"

#include <numeric>

namespace quadrel::tile {

System System::of(Program program) {
  System system{.target = program.target, .ops = program.ops, .assumptions = program.assumptions};
  Axes &ops = system.opsOfChips.emplace_back(program.ops.size());
  std::iota(ops.begin(), ops.end(), 0);
  system.chips.push_back(std::move(program));
  return system;
}

std::vector<std::pair<int64_t, int64_t>> remoteUsesOf(const Program &program) {
  std::vector<std::pair<int64_t, int64_t>> uses(program.remotes.size(),
                                                {std::ssize(program.steps), 0});
  for (int64_t index = 0; index < std::ssize(program.steps); ++index) {
    const auto use = [&](int64_t remote) {
      uses[remote] = {std::min(uses[remote].first, index), index};
    };
    forEachStep({&program.steps[index], 1}, [&](const Step &step) {
      const auto *offChip = std::get_if<OffChip>(&step.action);
      if (offChip == nullptr)
        return;
      for (const Move &move : offChip->moves)
        use(move.remote);
      if (offChip->kind == OffChip::Kind::Lookup || offChip->kind == OffChip::Kind::Update)
        use(offChip->number);
    });
  }
  return uses;
}

int64_t streamingBytesOf(const Program &program) {
  const auto uses = remoteUsesOf(program);
  Axes bytes(program.steps.size() + 1);
  for (size_t id = 0; id < uses.size(); ++id) {
    const Remote &remote = program.remotes[id];
    if (remote.kind == Remote::Kind::Weight || remote.kind == Remote::Kind::Home) {
      bytes.front() += remote.bytes();
    } else if (remote.kind == Remote::Kind::Spill) {
      bytes[uses[id].first] += remote.bytes();
      bytes[uses[id].second + 1] -= remote.bytes();
    }
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return std::ranges::max(bytes);
}

int64_t machineStreamingBytesOf(const System &system) {
  const int64_t chips = std::ssize(system.chips);
  Axes bytes(ceilDiv(chips * system.sharding.replicas, system.target.machineChips));
  for (int64_t chip = 0; chip < chips; ++chip) {
    const int64_t own = streamingBytesOf(system.chips[chip]);
    for (int64_t replica = 0; replica < system.sharding.replicas; ++replica)
      bytes[((replica * chips) + chip) / system.target.machineChips] += own;
  }
  return std::ranges::max(bytes);
}

} // namespace quadrel::tile
