// The rules, a file for each family. An operator with no rule is inlined from the standard's
// function body; one that has a body gets a rule only where the body is wrong, or would lose
// structure or accuracy, or older versions lack it.
#pragma once

#include "lib/support/Fail.hpp"
#include "onnx-import/rules/Math.hpp"
#include "onnx-import/rules/Operation.hpp"

namespace quadrel::importer {

/// By Node::op. "ort." marks an operator that ONNX Runtime adds to the standard domain.
using Rules = std::vector<std::pair<const char *, Rule>>;

Rules attentionRules();
Rules castRules();
Rules controlRules();
Rules convolutionRules();
Rules dataSizedRules();
Rules einsumRules();
Rules fusedAttentionRules();
Rules fusedRules();
Rules generatorRules();
Rules indexingRules();
Rules matrixRules();
Rules normRules();
Rules packedRules();
Rules pointwiseRules();
Rules poolRules();
Rules quantisedRules();
Rules recurrentRules();
Rules reductionRules();
Rules resizeRules();
Rules samplingRules();
Rules sequenceRules();
Rules shapeRules();
Rules signalRules();
Rules slicingRules();
Rules withdrawnRules();

/// Null if there is none.
Rule findRule(const Node &node);

} // namespace quadrel::importer
