#include "simulator/FlatTransfers.hpp"

#include <utility>

namespace quadrel::simulator {
namespace {

/// Adds a single row to a run, if it comes where the run's next would.
bool extend(tile::Run &run, const tile::Run &row) {
  if (run.count == 1) {
    run.fromStep = row.from - run.from;
    run.toStep = row.to - run.to;
  }
  const bool follows = row.from == run.from + (run.count * run.fromStep) &&
                       row.to == run.to + (run.count * run.toStep);
  run.count += follows ? 1 : 0;
  return follows;
}

tile::Transfer flatten(const tile::Transfer &transfer, int64_t stride) {
  tile::Transfer flat{transfer.destination, transfer.elementBytes};
  for (const tile::TransferGroup &group : transfer.groups) {
    tile::TransferGroup &joined = flat.groups.emplace_back(group.axes);
    for (size_t part = 0; part + 1 < group.firstRun.size(); ++part) {
      for (int64_t index = group.firstRun[part]; index < group.firstRun[part + 1]; ++index) {
        tile::Run run = group.runs[index];
        run.from += std::exchange(run.block, 0) * (stride / transfer.elementBytes);
        const bool isFirst = std::ssize(joined.runs) == joined.firstRun.back();
        if (isFirst || run.count != 1 || !extend(joined.runs.back(), run))
          joined.runs.push_back(run);
      }
      joined.firstRun.push_back(std::ssize(joined.runs));
    }
  }
  return flat;
}

} // namespace

const tile::Transfer &FlatTransfers::of(const tile::Transfer &transfer, int64_t stride) {
  const auto [entry, isNew] = known_.try_emplace({&transfer, stride});
  if (isNew)
    entry->second = flatten(transfer, stride);
  return entry->second;
}

} // namespace quadrel::simulator
