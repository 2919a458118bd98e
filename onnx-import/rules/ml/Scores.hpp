// What classifiers and regressors do with their scores, which are [sample, class or target].
#pragma once

#include "onnx-import/rules/ml/Tables.hpp"

namespace quadrel::importer {

/// In the order of TreeEnsemble's codes.
enum class PostTransform : std::uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

/// The attribute "post_transform", as a string.
PostTransform postTransformOf(Operation &op);
Value transformed(Value scores, PostTransform transform);

/// A classifier's labels, from the attribute `name`. There is at least one.
Axes labelsOf(Operation &op, std::string_view name);
/// For each sample, the label of the first of its greatest scores.
Value bestLabels(Value scores, const Axes &labels);

/// Both columns of a binary classifier that scores only its second class. The first gets the rest
/// of a probability, or the negative of a margin.
Value withFirstClass(Value second, bool isProbability);

} // namespace quadrel::importer
