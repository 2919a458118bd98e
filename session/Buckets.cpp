#include "session/Buckets.hpp"

#include "session/state/Capacity.hpp"

#include <algorithm>
#include <bit>

namespace quadrel::session {
namespace {

/// A program that has only this many lengths never pays for padding.
constexpr size_t exactLengths = 2;

/// The powers of two from 16, and from 128 on also those halfway between. A product of fewer than
/// 64 rows is no faster than one of 64, so a small batch starts higher.
int64_t capacityFor(int64_t length, int64_t samples) {
  const int64_t least = std::max({length, int64_t{16}, 64 / std::max<int64_t>(samples, 1)});
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
  return power > 128 && least <= power / 4 * 3 ? power / 4 * 3 : power;
}

/// A batch is not padded, since its time grows in proportion from the first sample on.
std::set<std::string> batchNames(std::span<const frontend::Port> inputs) {
  std::set<std::string> names;
  for (const Port &port : inputs)
    for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis)
      if (const std::string &name = (*port.shape)[axis].name;
          !name.empty() && (axis == 0 || name.starts_with("batch")))
        names.insert(name);
  return names;
}

} // namespace

Buckets::Buckets(std::span<const frontend::Port> inputs) {
  const std::set<std::string> batch = batchNames(inputs);
  for (size_t input = 0; input < inputs.size(); ++input) {
    const std::optional<std::vector<Dimension>> &shape = inputs[input].shape;
    for (size_t axis = 1; shape && axis < shape->size(); ++axis)
      if (!(*shape)[axis].size && !batch.contains((*shape)[axis].name))
        lengthAxes_.push_back({input, axis});
  }
}

std::optional<frontend::Bindings> Buckets::pad(const frontend::Bindings &exact) {
  Shape extents;
  for (const frontend::OpenAxis &open : lengthAxes_)
    extents.push_back(extentOf(exact.inputs[open.port], open.axis));

  std::unique_lock lock(mutex_);
  if (std::ranges::count(exactExtents_, extents) > 0)
    return {};
  if (exactExtents_.size() < exactLengths) {
    exactExtents_.push_back(extents);
    return {};
  }
  // The length is on the axes that have changed. They must all have the same.
  frontend::Growth growth;
  std::set<int64_t> lengths;
  for (size_t i = 0; i < extents.size(); ++i)
    if (extents[i] != exactExtents_.front()[i]) {
      growth.inputs.push_back(lengthAxes_[i]);
      lengths.insert(extents[i]);
    }
  const int64_t length = *lengths.begin();
  if (lengths.size() > 1 || length < 1 || length > INT32_MAX / 2)
    return {};
  const int64_t samples = extentOf(exact.inputs[growth.inputs.front().port], 0);
  growth.capacity = capacityFor(length, samples);
  while (tooLong_.contains(growth) && length >= tooLong_[growth])
    growth.capacity = capacityFor(growth.capacity + 1, samples);
  if (refused_.contains(growth))
    return {};
  lock.unlock();
  return paddedTo(exact, growth, length);
}

void Buckets::noteNeedsExactSizes(const frontend::Bindings &padded) {
  const std::lock_guard lock(mutex_);
  refused_.insert(*padded.growth);
}

void Buckets::noteNeedsCapacity(const frontend::Bindings &padded) {
  const std::lock_guard lock(mutex_);
  int64_t &least = tooLong_.try_emplace(*padded.growth, padded.length).first->second;
  least = std::min(least, padded.length);
}

} // namespace quadrel::session
