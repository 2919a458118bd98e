// Cuts a function out of a larger one.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::importer {

/// For each of `leaves`, whether `outputs` need it. Nothing behind a leaf is followed.
std::vector<bool> neededLeaves(const ir::Function &whole, const std::vector<ir::ValueId> &leaves,
                               const std::vector<ir::Function::Output> &outputs);

/// The function from `parameters` to `outputs`, with only the nodes that it needs.
std::shared_ptr<ir::Function> extract(const ir::Function &whole,
                                      const std::vector<ir::ValueId> &parameters,
                                      const std::vector<ir::Function::Output> &outputs);

} // namespace quadrel::importer
