// The linear models and the support vector machines of ai.onnx.ml.

#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Loops.hpp"
#include "onnx-import/rules/ml/Scores.hpp"

namespace quadrel::importer {
namespace {

Value featuresOf(Operation &op) { return ir::convert(samplesOf(op.in(0)), DType::F32); }

Value dotWithRows(Value x, Value rows) { return ir::matmul(x, ir::moveAxis(rows, 0, 1)); }

/// The samples times `count` rows of the attribute "coefficients".
Value weighted(Operation &op, int64_t count) {
  const Value x = featuresOf(op);
  return dotWithRows(x, realAttribute(op, "coefficients", DType::F32, {count, x.shape()[1]}));
}

Value linearScores(Operation &op, int64_t count) {
  const Value sums = weighted(op, count);
  return op.reals("intercepts").empty()
             ? sums
             : sums + realAttribute(op, "intercepts", DType::F32, {count});
}

Results linearRegressor(Operation &op) {
  return transformed(linearScores(op, op.positive("targets", 1)), postTransformOf(op));
}

Results linearClassifier(Operation &op) {
  op.ignore("multi_class");
  const Axes labels = labelsOf(op, "classlabels_ints");
  const PostTransform transform = postTransformOf(op);
  if (labels.size() == 2 && std::ssize(op.reals("coefficients")) == featuresOf(op).shape()[1]) {
    // As in ONNX Runtime, a score that is not transformed is taken for a probability.
    const Value margin = linearScores(op, 1);
    return {bestLabels(withFirstClass(margin, false), labels),
            transformed(withFirstClass(margin, transform == PostTransform::None), transform)};
  }
  const Value scores = linearScores(op, std::ssize(labels));
  return {bestLabels(scores, labels), transformed(scores, transform)};
}

/// From each sample to each row. The terms of |a|^2 - 2 a b + |b|^2 cancel, so they are in f64.
Value squaredDistances(Value x, Value rows) {
  constexpr double farthest = std::numeric_limits<float>::max();
  const Value a = clamp(ir::convert(x, DType::F64), -farthest, farthest);
  const Value b = ir::convert(rows, DType::F64);
  const auto squared = [](Value v) { return ir::reduce(Combine::Sum, v * v, {1}); };
  const Value distances = squared(a) + flatten(squared(b)) - (dotWithRows(a, b) * 2);
  return ir::convert(maximum(distances, 0), DType::F32);
}

/// The kernel of each sample with each of `count` support vectors.
Value kernelValues(Operation &op, int64_t count) {
  const Value x = featuresOf(op);
  const Value vectors = realAttribute(op, "support_vectors", DType::F32, {count, x.shape()[1]});
  const std::string kind = op.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  const std::vector<double> parameters = op.reals("kernel_params");
  if (kind == "LINEAR")
    return dotWithRows(x, vectors);
  expectCount("kernel_params", parameters.size(), 3);
  const double gamma = parameters[0];
  if (kind == "RBF")
    return exp(squaredDistances(x, vectors) * -gamma);
  const Value affine = (dotWithRows(x, vectors) * gamma) + parameters[1];
  return kind == "POLY" ? binary(Pointwise::Pow, affine, parameters[2])
                        : unary(Pointwise::Tanh, affine);
}

/// A machine with no support vectors is a linear model, whose rows share one intercept.
Value linearMachine(Operation &op, int64_t count) {
  for (const char *name : {"kernel_type", "kernel_params", "support_vectors", "prob_a", "prob_b"})
    op.ignore(name);
  const std::vector<double> rho = op.reals("rho");
  if (rho.empty())
    fail("it needs the attribute 'rho'");
  return weighted(op, count) + rho[0];
}

Results machineRegressor(Operation &op) {
  const int64_t count = op.integer("n_supports", 0);
  checkShape({count});
  const Value scores = count == 0
                           ? linearMachine(op, 1)
                           : ir::matmul(kernelValues(op, count),
                                        realAttribute(op, "coefficients", DType::F32, {count, 1})) +
                                 realAttribute(op, "rho", DType::F32, {1});
  return transformed(op.flag("one_class") ? where(less(0, scores), ir::scalarLike(scores, 1), -1)
                                          : scores,
                     postTransformOf(op));
}

/// [sample, pair], for the pairs of classes (0, 1), (0, 2), ..., (1, 2) and so on. A positive value
/// favours the first of the pair.
Value pairDecisions(Operation &op, const Axes &vectorsPerClass) {
  const int64_t classes = std::ssize(vectorsPerClass);
  int64_t count = 0;
  for (const int64_t vectors : vectorsPerClass) {
    checkShape({vectors});
    count += vectors;
  }
  const Value rho = realAttribute(op, "rho", DType::F32, {classes * (classes - 1) / 2});
  const std::vector<Value> kernels = splitAxis(kernelValues(op, count), 1, vectorsPerClass);
  const std::vector<Value> coefficients = splitAxis(
      realAttribute(op, "coefficients", DType::F32, {classes - 1, count}), 1, vectorsPerClass);
  // Each class's vectors give a sum against each of the other classes.
  std::vector<Value> sums;
  Axes firsts;
  Axes seconds;
  for (int64_t i = 0; i < classes; ++i) {
    sums.push_back(dotWithRows(kernels[i], coefficients[i]));
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.push_back((i * (classes - 1)) + j - 1);
      seconds.push_back((j * (classes - 1)) + i);
    }
  }
  const Value all = ir::concat(sums, 1);
  return takeKnown(all, firsts, 1) + takeKnown(all, seconds, 1) + rho;
}

/// From the share of each pair that its first class wins, the share of class i against class j, as
/// [sample, i, j]. It is 0 against itself.
Value pairMatrix(Value shares, int64_t classes) {
  const int64_t pairs = shares.shape()[1];
  Axes places(classes * classes, -1);
  for (int64_t i = 0, pair = 0; i < classes; ++i)
    for (int64_t j = i + 1; j < classes; ++j, ++pair) {
      places[(i * classes) + j] = pair;
      places[(j * classes) + i] = pairs + pair;
    }
  return ir::take(ir::concat({shares, 1 - shares}, 1),
                  ir::reshape(indexVector(*shares.function, places), {classes, classes}), 1);
}

/// Each class's probability from those within pairs, by the second method of Wu, Lin and Weng
/// (2004): coordinate descent on p Q p, where p sums to 1. It stops where LIBSVM does, which shows
/// in the third digit, so `wins`, a pairMatrix(), is in f64.
Value coupledProbabilities(Builder &builder, Value wins) {
  constexpr int64_t maxSweeps = 100;
  const int64_t classes = wins.shape()[1];
  const auto sum = [](Value x) { return ir::reduce(Combine::Sum, x, {-1}); };

  const Value losses = ir::moveAxis(wins, 1, 2);
  const Value matrix =
      where(equal(positions(wins, 1), positions(wins, 2)), sum(losses * losses), -(wins * losses));

  // The carried values are p and Q p.
  const Step adjustClass = [&](Value index, const std::vector<Value> &state) {
    const Value row = ir::take(builder.trace().adopt(matrix), index, 1);
    const auto own = [&](Value x) { return ir::dynamicSlice(x, index, 1, 1); };
    const Value change = (sum(state[0] * state[1]) - own(state[1])) / own(row);
    const Value moved = where(equal(positions(row, 1), index), state[0] + change, state[0]);
    return Trip{{moved / (change + 1), (state[1] + (change * row)) / (change + 1)}};
  };
  const Step sweep = [&](Value, const std::vector<Value> &state) {
    const Value p = state[0];
    const Value product = squeeze(sum(builder.trace().adopt(matrix) * unsqueeze(p, 1)), {2});
    const Value error = ir::reduce(Combine::Max, abs(product - sum(p * product)), {1});
    const Value settled = less(error, 0.005 / classes);
    const Value next = repeat(builder, classes, {p, product}, adjustClass).carried[0];
    return Trip{{where(settled, p, next)}, {}, anyOf(~settled)};
  };
  const Value even =
      filled(builder.function(), DType::F64, {wins.shape()[0], classes}, 1.0 / classes);
  return ir::convert(repeat(builder, maxSweeps, {even}, sweep).carried[0], DType::F32);
}

Results machineClassifier(Operation &op) {
  const Axes labels = labelsOf(op, "classlabels_ints");
  const int64_t classes = std::ssize(labels);
  const PostTransform transform = postTransformOf(op);
  const Axes vectorsPerClass = op.integers("vectors_per_class", Axes());
  if (vectorsPerClass == Axes(vectorsPerClass.size(), 0)) {
    const Value scores = linearMachine(op, classes);
    return {bestLabels(scores, labels), transformed(scores, transform)};
  }
  expectCount("vectors_per_class", vectorsPerClass.size(), classes);
  const Value decisions = pairDecisions(op, vectorsPerClass);
  const Value wins = pairMatrix(ir::convert(less(0, decisions), DType::I32), classes);
  const Value best = bestLabels(squeeze(ir::reduce(Combine::Sum, wins, {2}), {2}), labels);
  if (op.reals("prob_a").size() + op.reals("prob_b").size() == 0)
    return {best,
            transformed(classes == 2 ? withFirstClass(decisions, false) : decisions, transform)};

  // Platt's scaling turns each decision into a probability.
  const auto platt = [&](const char *name) {
    return realAttribute(op, name, DType::F32, {decisions.shape()[1]});
  };
  const Value slope = platt("prob_a");
  const Value logits = ir::convert(-((decisions * slope) + platt("prob_b")), DType::F64);
  const Value shares = clamp(unary(Pointwise::Sigmoid, logits), 1e-7, 1 - 1e-7);
  return {best,
          transformed(coupledProbabilities(op.builder(), pairMatrix(shares, classes)), transform)};
}

} // namespace

Rules linearModelRules() {
  return {
      {"ai.onnx.ml.LinearClassifier", linearClassifier},
      {"ai.onnx.ml.LinearRegressor", linearRegressor},
      {"ai.onnx.ml.SVMClassifier", machineClassifier},
      {"ai.onnx.ml.SVMRegressor", machineRegressor},
  };
}

} // namespace quadrel::importer
