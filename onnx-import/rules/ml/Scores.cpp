#include "onnx-import/rules/ml/Scores.hpp"

#include <numbers>

namespace quadrel::importer {
namespace {

/// Scores of 0 stay 0, unless all are.
Value softmaxOfNonZero(Value scores) {
  const Value isZero = atMost(abs(scores), 1e-7F);
  const Value leftOut = isZero & ~ir::reduce(Combine::Min, isZero, {1});
  return ir::softmax(where(leftOut, -infinity, scores), 1);
}

/// The normal distribution's quantile, by Winitzki's approximation to the inverse of erf. ONNX's
/// reference and ONNX Runtime both define the transform so.
Value probit(Value p) {
  constexpr double a = 0.147;
  const Value x = (ir::convert(p, DType::F64) * 2) - 1;
  const Value logarithm = unary(Pointwise::Log1p, -(x * x));
  const Value middle = (logarithm / 2) + (2 / (std::numbers::pi * a));
  const Value size = sqrt((sqrt((middle * middle) - (logarithm / a)) - middle) * 2);
  return ir::convert(where(less(x, 0), -size, size), p.dtype());
}

} // namespace

PostTransform postTransformOf(Operation &op) {
  return choiceOf<PostTransform>(op, "post_transform",
                                 {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Value transformed(Value scores, PostTransform transform) {
  switch (transform) {
  case PostTransform::Softmax:
    return ir::softmax(scores, 1);
  case PostTransform::Logistic:
    return unary(Pointwise::Sigmoid, scores);
  case PostTransform::SoftmaxZero:
    return softmaxOfNonZero(scores);
  case PostTransform::Probit:
    return probit(scores);
  case PostTransform::None:
    break;
  }
  return scores;
}

Axes labelsOf(Operation &op, std::string_view name) {
  refuseStrings(op, {"classlabels_strings"});
  Axes labels = op.integers(name);
  if (labels.empty())
    fail("expected at least one label in '{}'", name);
  return labels;
}

Value bestLabels(Value scores, const Axes &labels) {
  const Value best = flatten(ir::argReduce(Combine::Max, scores, 1));
  if (labels == axisRange(0, std::ssize(labels)))
    return best;
  return ir::take(indexVector(*scores.function, labels), best, 0);
}

Value withFirstClass(Value second, bool isProbability) {
  return ir::concat({isProbability ? 1 - second : -second, second}, 1);
}

} // namespace quadrel::importer
