#include "poplar/compiler/Waits.hpp"

#include "lib/tile/Listed.hpp"

#include <list>

namespace quadrel::mapped {
namespace {

bool isStart(const tile::Step &step) {
  const auto *offChip = std::get_if<tile::OffChip>(&step.action);
  return offChip != nullptr && offChip->kind == tile::OffChip::Kind::Start;
}

/// The tiles that a step needs.
class Tiles {
public:
  Tiles(const tile::Step &step, const tile::Program &program)
      : program_(program), isUsed_(program.target.tiles) {
    if (const auto *superstep = std::get_if<tile::Superstep>(&step.action)) {
      add(*superstep);
    } else if (const auto *stream = std::get_if<tile::HostStream>(&step.action)) {
      for (const tile::HostCopy &copy : stream->copies)
        add(*copy.listed);
    } else if (isStart(step)) {
      add(*std::get<tile::OffChip>(step.action).moves.front().listed);
    } else {
      // All of a chip's tiles take part in a decision, and in a meeting.
      isUsed_.flip();
    }
  }

  bool meets(const Tiles &other) const {
    for (size_t tile = 0; tile < isUsed_.size(); ++tile)
      if (isUsed_[tile] && other.isUsed_[tile])
        return true;
    return false;
  }

private:
  void add(const tile::Superstep &step) {
    if (step.listed)
      add(*step.listed);
    if (step.computeSet)
      add(step.computeSet->cycles);
    for (const tile::Fill &fill : step.fills)
      add(fill.buffer);
    for (const tile::Copy &copy : step.copies) {
      add(copy.from);
      add(copy.to);
    }
    for (int64_t block = 0; !step.vertices.empty() && block < step.grid.blocks(); ++block)
      isUsed_[step.firstTile + block] = true;
  }

  void add(const tile::ListedExchange &exchange) {
    add(exchange.sent);
    add(exchange.received);
    add(exchange.vectorCycles);
  }

  void add(tile::BufferId id) {
    const tile::Buffer &buffer = program_.buffers[id];
    for (int64_t block = 0; block < buffer.layout.blocks(); ++block)
      isUsed_[buffer.tileOf(block)] = true;
  }

  template <typename Entry> void add(const std::vector<Entry> &entries) {
    for (const Entry &entry : entries)
      isUsed_[entry.tile] = true;
  }

  const tile::Program &program_;
  std::vector<bool> isUsed_;
};

} // namespace

void insertWaits(std::vector<tile::Step> &steps, const tile::Program &program) {
  if (std::ranges::none_of(steps, isStart))
    return;
  std::vector<tile::Step> result;
  std::list<std::pair<tile::Step, Tiles>> pending;
  for (tile::Step &step : steps) {
    if (!pending.empty()) {
      const Tiles needed(step, program);
      pending.remove_if([&](const auto &transfer) {
        const bool isDue = transfer.second.meets(needed);
        if (isDue)
          result.push_back(transfer.first);
        return isDue;
      });
    }
    if (isStart(step)) {
      tile::Step &wait = pending.emplace_back(step, Tiles(step, program)).first;
      std::get<tile::OffChip>(wait.action).kind = tile::OffChip::Kind::Wait;
      wait.request = -1;
    }
    result.push_back(std::move(step));
  }
  for (const auto &[wait, tiles] : pending)
    result.push_back(wait);
  steps = std::move(result);
}

} // namespace quadrel::mapped
