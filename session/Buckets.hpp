// A service meets sequences of many lengths, and a compile for each costs far more than its runs.
// So a length is padded to a bucket: one of a few capacities, whose variant takes the true length
// at run time. The front end must show that this changes no result, as lib/frontend/Growth.hpp
// says.
#pragma once

#include "lib/frontend/FrontEnd.hpp"

#include <mutex>

namespace quadrel::session {

/// Chooses which of a session's runs to pad, and how far. Safe from many threads.
class Buckets {
public:
  explicit Buckets(std::span<const frontend::Port> inputs);

  /// Whether the model declares an axis that could be a length.
  bool isPossible() const { return !lengthAxes_.empty(); }
  /// For a run that no variant serves as it is. Unset if it should be compiled for exactly.
  std::optional<frontend::Bindings> pad(const frontend::Bindings &exact);
  /// The front end has refused what pad() gave, with NeedsExactSizes or with NeedsCapacity.
  void noteNeedsExactSizes(const frontend::Bindings &padded);
  void noteNeedsCapacity(const frontend::Bindings &padded);

private:
  /// The inputs' axes that have no fixed size, but for those of the batch.
  std::vector<frontend::OpenAxis> lengthAxes_;
  std::mutex mutex_;
  /// Their extents in the first runs, which are not padded.
  std::vector<Shape> exactExtents_;
  std::set<frontend::Growth> refused_;
  /// For a model that lengthens its input: the least length that a bucket is known not to hold.
  std::map<frontend::Growth, int64_t> tooLong_;
};

} // namespace quadrel::session
