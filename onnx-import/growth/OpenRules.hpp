// The rules for nodes that meet an open axis, or that make one. Most check that the usual rule is
// right at the capacity, perhaps after filling the padding, and then say which of its results' axes
// are open. An operator that has no rule here needs exact sizes.
#pragma once

#include "onnx-import/growth/OpenTensors.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {

Rules openAttentionRules();
Rules openIndexingRules();
Rules openPointwiseRules();
Rules openReductionRules();
Rules openShapeRules();
Rules openSlicingRules();

/// Applies the rule above if the node needs one, and otherwise `usual`.
std::vector<Item> applyWithGrowth(Operation &op, Rule usual);

/// What the usual rule gives, at the capacity.
Results usualResults(Operation &op);
/// The first of those, with these sizes.
Tensor usualResult(Operation &op, Dims dims);
/// The sizes to which all the inputs broadcast.
Dims broadcastInputs(Operation &op);
/// Refuses an open axis in any input from `first` on.
void requireClosedInputs(Operation &op, size_t first);
/// Refuses an open one among the axes that the operator works along.
void requireClosedAxes(Operation &op, const Dims &dims, const Axes &axes);

} // namespace quadrel::importer
