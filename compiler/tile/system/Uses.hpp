#pragma once

#include "compiler/tile/system/Schedule.hpp"

namespace quadrel::compiler {

/// Which rounds and chips of a schedule read each tensor. The schedule must outlive it.
class Uses {
public:
  static constexpr int64_t never = std::numeric_limits<int64_t>::max();

  explicit Uses(const Schedule &schedule);

  /// The first round from `round` on that reads some of the box: on this chip, or with none on any.
  int64_t next(const TensorBox &part, int64_t round, std::optional<int64_t> chip) const;

private:
  struct Use {
    int64_t round;
    int64_t chip;
    const Box *box;
  };

  std::map<TensorId, std::vector<Use>> uses_;
};

} // namespace quadrel::compiler
