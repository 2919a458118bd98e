#include "compiler/tile/plan/TransferCache.hpp"

#include "lib/support/Interrupt.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

using tile::Layout;
using tile::Split;

/// Moves both layouts back by as much as the source starts along its first axis, if the view
/// allows. The transfer is the same, so all the slices of a tensor come to share one.
void rebase(Layout &destination, const View &view, Layout &source) {
  const auto major =
      std::ranges::find_if(source.axes, [](const Split &split) { return split.size > 1; });
  if (major == source.axes.end() || major->origin == 0)
    return;
  const int64_t address =
      major->origin * rowMajorStrides(source.shape())[major - source.axes.begin()];
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    const Factor factor = view.axes[axis].empty() ? Factor() : view.axes[axis].front();
    if (factor.stride <= 0 || address % factor.stride != 0)
      continue;
    Split &split = destination.axes[axis];
    if (const int64_t back = address / factor.stride * (view.extent(axis) / factor.extent);
        back <= split.origin) {
      split.origin -= back;
      split.limit -= back;
      major->limit -= std::exchange(major->origin, 0);
      return;
    }
  }
}

uint64_t hashOf(const Layout &destination, const View &view, const Layout &source) {
  uint64_t hash = view.offset;
  for (const Layout *layout : {&destination, &source})
    for (const Split &split : layout->axes)
      mix(hash, {split.size, split.origin, split.limit, split.step, split.blockStride});
  for (const auto &axis : view.axes)
    for (const Factor factor : axis)
      mix(hash, {factor.stride});
  return hash;
}

} // namespace

tile::Transfer TransferCache::build(const Entry &entry) {
  checkInterrupt();
  return buildTransfer(entry.destination, entry.view, entry.source, entry.elementBytes, wordBytes_,
                       &runs_);
}

TransferCache::Entry &TransferCache::find(Layout destination, const View &view, Layout source,
                                          int64_t elementBytes) {
  rebase(destination, view, source);
  std::vector<Entry> &entries = entries_[hashOf(destination, view, source)];
  for (Entry &entry : entries)
    if (entry.elementBytes == elementBytes && entry.destination == destination &&
        entry.source == source && entry.view == view)
      return entry;
  return entries.emplace_back(std::move(destination), view, std::move(source), elementBytes);
}

std::shared_ptr<const tile::Transfer> TransferCache::get(Layout destination, const View &view,
                                                         Layout source, int64_t elementBytes) {
  Entry &entry = find(std::move(destination), view, std::move(source), elementBytes);
  if (!entry.transfer) {
    tile::Transfer transfer = build(entry);
    // Runs are most of the memory that a large program takes.
    for (tile::TransferGroup &group : transfer.groups)
      group.runs.shrink_to_fit();
    entry.transfer = std::make_shared<const tile::Transfer>(std::move(transfer));
  }
  return entry.transfer;
}

TransferSketch TransferCache::sketch(Layout destination, const View &view, Layout source,
                                     int64_t elementBytes) {
  Entry &entry = find(std::move(destination), view, std::move(source), elementBytes);
  if (!entry.sketch) {
    const tile::Transfer transfer = build(entry);
    entry.sketch = {transfer.isIdentity, transfer.shuffle, transfer.busiestSender(),
                    transfer.busiestReceiver()};
  }
  return *entry.sketch;
}

} // namespace quadrel::compiler
