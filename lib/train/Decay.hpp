#pragma once

#include "lib/train/Forward.hpp"

namespace quadrel::train {

/// For each statistic s, the constant a such that its next value is a * s + b, where b does not
/// depend on any statistic. A batch norm's running mean has 1 - momentum, and a count has 1.
///
/// None if some statistic is updated in another way, or if any other result depends on one.
std::optional<std::vector<double>> decaysOf(const Forward &forward);

} // namespace quadrel::train
