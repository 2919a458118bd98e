// The losses of classifiers. The standard's bodies take a mean as a quotient of two sums in the
// input's type, and in f16 both overflow for one image of 256 x 256 labels.

#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Norms.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

/// `scores` are [batch, class, position...], and are log-probabilities unless they are logits.
/// Input 1 holds the labels, and input 2 a weight for each class.
Value likelihoodLoss(Operation &op, Value scores, bool areLogits) {
  const int64_t classes = scores.shape()[1];
  expectShape(op.in(1), spliced(scores.shape(), 1, 2, {}), "the labels");
  const Value given = ir::convert(op.in(1), DType::I64);
  std::optional<Value> ignored;
  if (op.isSet("ignore_index"))
    ignored = equal(given, ir::constant(op.function(),
                                        Scalar::ofInteger(DType::I64, op.integer("ignore_index"))));
  const auto unlessIgnored = [&](Value x) { return ignored ? where(*ignored, 0, x) : x; };

  const Value labels = checkedIndices(op.builder(), unlessIgnored(given), classes);
  const Value picked = widen(ir::gather(scores, unsqueeze(labels, 1), 1));
  Value losses =
      squeeze(areLogits ? ir::reduce(Combine::LogSumExp, scores, {1}) - picked : -picked, {1});
  Value weights = filled(op.function(), losses.dtype(), losses.shape(), 1);
  if (op.has(2)) {
    expectShape(op.in(2), {classes}, "the weights");
    weights = ir::convert(ir::take(op.in(2), labels, 0), losses.dtype());
    losses = losses * weights;
  }
  const auto total = [&](Value x) {
    return ir::reshape(ir::reduce(Combine::Sum, flatten(unlessIgnored(x)), {0}), {});
  };
  const std::string reduction = op.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none")
    return unlessIgnored(losses);
  return reduction == "sum" ? total(losses) : total(losses) / total(weights);
}

Results negativeLogLikelihood(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 2);
  return ir::convert(likelihoodLoss(op, x, false), x.dtype());
}

Results crossEntropy(Operation &op) {
  const Value scores = op.inOfRankAtLeast(0, 2);
  const Value logProbabilities = logSoftmax(widen(scores), 1);
  // Training stores no log-probability, at the price of an error of the greatest logit's last
  // place.
  const bool isTraining = op.builder().isTraining();
  const Value loss = likelihoodLoss(op, isTraining ? widen(scores) : logProbabilities, isTraining);
  return {ir::convert(loss, scores.dtype()), ir::convert(logProbabilities, scores.dtype())};
}

} // namespace

Rules lossRules() {
  return {{"NegativeLogLikelihoodLoss", negativeLogLikelihood},
          {"SoftmaxCrossEntropyLoss", crossEntropy}};
}

} // namespace quadrel::importer
