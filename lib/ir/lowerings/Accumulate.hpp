#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// The sums of the outputs of `body` over the rows of `tables`, of which there is at least one.
/// `body` takes a row of each table, and then `shared`. The loop has the present source of their
/// function, and the form that TrainingStep::accumulation describes.
///
/// An output that scatters into zeros, as a table's gradient does, is scattered straight into its
/// sum.
std::vector<Value> sumOverRows(const Function &body, const std::vector<Value> &tables,
                               const std::vector<Value> &shared);

} // namespace quadrel::ir
