// Cuts a function out of a larger one, or pastes one in.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// The values as outputs with no names.
std::vector<Function::Output> outputsOf(const std::vector<Value> &values);

/// For each of `leaves`, whether `outputs` need it. Nothing behind a leaf is followed.
std::vector<bool> neededLeaves(const Function &whole, const std::vector<ValueId> &leaves,
                               const std::vector<Function::Output> &outputs);

/// The function from `parameters` to `outputs`, with only the nodes that it needs.
std::shared_ptr<Function> extract(const Function &whole, const std::vector<ValueId> &parameters,
                                  const std::vector<Function::Output> &outputs);

/// Copies the nodes of `body` into `function`, and gives its outputs there.
std::vector<Value> inlined(Function &function, const Function &body,
                           const std::vector<Value> &arguments);

} // namespace quadrel::ir
