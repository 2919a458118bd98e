#include "lib/tile/Cursor.hpp"

#include "lib/support/Interrupt.hpp"

#include <utility>

namespace quadrel::tile {

void Cursor::begin(size_t entry) {
  clock.reset();
  paused_ = nullptr;
  const Axes &entries = program_.entries;
  const std::span<const Step> steps = program_.steps;
  levels_ = {{entries.empty() ? steps : steps.first(entries[entry + 1])}};
  levels_.front().next = entries.empty() ? 0 : entries[entry];
}

const Step *Cursor::advance() {
  if (paused_ != nullptr)
    device_.release(*std::exchange(paused_, nullptr));
  while (!levels_.empty()) {
    checkInterrupt();
    Level &level = levels_.back();
    if (level.next == level.steps.size()) {
      endLevel();
      continue;
    }
    const Step &step = level.steps[level.next++];
    if (const auto *branch = std::get_if<Branch>(&step.action)) {
      const bool holds = decide(step, branch->predicate, branch->condition);
      levels_.push_back({holds ? branch->thenSteps : branch->elseSteps, &step});
    } else if (const auto *loop = std::get_if<Loop>(&step.action)) {
      if (takesTrip(step, 0))
        levels_.push_back({loop->body, &step});
      else
        device_.release(step);
    } else {
      clock.charge(step);
      device_.take(step);
      const auto *offChip = std::get_if<OffChip>(&step.action);
      if (step.request >= 0 || (offChip != nullptr && offChip->kind == OffChip::Kind::Meet))
        return paused_ = &step;
      device_.release(step);
    }
  }
  return nullptr;
}

Axes Cursor::trips() const {
  Axes trips;
  for (const Level &level : std::span(levels_).subspan(1))
    if (const auto *loop = std::get_if<Loop>(&level.control->action))
      trips.insert(trips.end(), {loop->number, level.trip});
  return trips;
}

std::optional<int64_t> Cursor::outermostStep() const {
  return levels_.size() == 1 ? std::optional<int64_t>(levels_.front().next - 1) : std::nullopt;
}

bool Cursor::decide(const Step &step, BufferId predicate, const Condition &condition) {
  clock.charge(step);
  const Scalar read = device_.readPredicate(predicate, condition.type);
  int64_t value = 0;
  if (read.type == DType::Bool)
    value = int64_t{read.bits != 0};
  else
    value = isFloat(read.type) ? int64_t{read.real() != 0} : read.integer();
  return std::ranges::binary_search(condition.values, value) == condition.holdsForValues;
}

bool Cursor::takesTrip(const Step &step, int64_t trip) {
  const Loop &loop = std::get<Loop>(step.action);
  return loop.isCounted ? trip < loop.assumedTrips : decide(step, loop.predicate, loop.condition);
}

void Cursor::endLevel() {
  Level &level = levels_.back();
  const Step *control = level.control;
  if (control != nullptr && std::holds_alternative<Loop>(control->action) &&
      takesTrip(*control, ++level.trip)) {
    level.next = 0;
    return;
  }
  levels_.pop_back();
  if (control != nullptr)
    device_.release(*control);
}

} // namespace quadrel::tile
