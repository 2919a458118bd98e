// The rules, a file for each family. An operator with no rule is inlined from the standard's
// function body; one that has a body gets a rule only where the body is wrong, or would lose
// structure or accuracy, or older versions lack it.
#pragma once

#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/rules/Operation.hpp"

namespace quadrel::importer {

/// By Node::op. "ort." marks an operator that ONNX Runtime adds to the standard domain.
using Rules = std::vector<std::pair<const char *, Rule>>;

Rules attentionRules();
Rules castRules();
Rules controlRules();
Rules convolutionRules();
Rules dataSizedRules();
Rules featureRules();
Rules fusedAttentionRules();
Rules fusedRules();
Rules generatorRules();
Rules indexingRules();
Rules linearModelRules();
Rules lossRules();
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
Rules trainingRules();
Rules treeRules();
Rules withdrawnRules();

/// The node's name in a table of rules.
std::string ruleName(const Node &node);

/// The attribute's place among `names`, of which the first is its default.
template <typename Choice>
Choice choiceOf(Operation &op, std::string_view attribute,
                std::initializer_list<std::string_view> names) {
  return static_cast<Choice>(std::ranges::find(names, op.choice(attribute, names)) - names.begin());
}

/// Null if there is none.
Rule findRule(const Node &node);

/// The axes whose sizes a Shape gives.
Axes axesOfShape(Operation &op);
/// The axes of a ReduceSum or its like, in order and each once.
Axes reducedAxes(Operation &op);

// How to export a model of ai.onnx.ml so that it has no maps and no strings.
constexpr std::string_view zipMapAdvice =
    "Export it without ZipMap: give skl2onnx options={'zipmap': False}, or onnxmltools "
    "zipmap=False";
constexpr std::string_view stringsAdvice =
    "Number the labels and the categories before training and exporting, as scikit-learn's "
    "LabelEncoder and OrdinalEncoder do";

} // namespace quadrel::importer
