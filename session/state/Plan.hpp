// State is an input that stays on the device, and that an output may become in the next run.
#pragma once

#include "quadrel/Model.hpp"
#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

struct StateLink {
  /// Among the model's ports. With no output, the input is only resident.
  std::optional<std::size_t> output;
  std::size_t input = 0;
  /// Set if it grows with the length of the past. See lib/frontend/Growth.hpp.
  std::optional<std::size_t> timeAxis;
};

/// What the options and a model's declarations say of its state.
struct StatePlan {
  struct InputAxis {
    std::size_t input = 0;
    std::size_t axis = 0;
  };

  std::vector<StateLink> links;
  /// The axes of other inputs that cover the past and the new tokens together, as a mask's does.
  std::vector<InputAxis> followers;
  /// What the sizes in the options make the capacity of the state that grows, or 0.
  std::int64_t fixedCapacity = 0;

  /// Throws an InputError for a name or a pattern that matches nothing, or for ports that differ.
  static StatePlan of(const Model &model, const SessionOptions &options);

  /// The capacity to choose for a state that must hold `length` places.
  std::int64_t capacityFor(std::int64_t length) const;
  /// Throws an InputError if that is more than the fixed capacity.
  void requireRoomFor(std::int64_t length) const;
  /// `sizes`, less those that change as the state grows.
  Sizes withoutTime(const Model &model, Sizes sizes) const;
};

} // namespace quadrel::session
