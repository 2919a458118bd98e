#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {

std::string ruleName(const Node &node) {
  const bool outsideOpset = node.schema == nullptr && node.op.find('.') == std::string::npos;
  return outsideOpset ? "ort." + node.op : node.op;
}

Rule findRule(const Node &node) {
  static const auto rules = [] {
    std::unordered_map<std::string, Rule> all;
    for (const auto family :
         {attentionRules,   castRules,           controlRules,   convolutionRules, dataSizedRules,
          featureRules,     fusedAttentionRules, fusedRules,     generatorRules,   indexingRules,
          linearModelRules, lossRules,           matrixRules,    normRules,        packedRules,
          pointwiseRules,   poolRules,           quantisedRules, recurrentRules,   reductionRules,
          resizeRules,      samplingRules,       sequenceRules,  shapeRules,       signalRules,
          slicingRules,     trainingRules,       treeRules,      withdrawnRules})
      for (const auto &[op, rule] : family())
        all.emplace(op, rule);
    return all;
  }();
  const auto found = rules.find(ruleName(node));
  return found != rules.end() ? found->second : nullptr;
}

} // namespace quadrel::importer
