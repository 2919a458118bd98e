// Reads the three tree operators of ai.onnx.ml into a Forest.

#include "lib/support/Elements.hpp"
#include "onnx-import/rules/ml/Forest.hpp"
#include "onnx-import/rules/ml/Scores.hpp"

#include <cmath>
#include <utility>

namespace quadrel::importer {
namespace {

/// A list with an entry for each of `count` nodes, leaves or votes.
Axes listOf(Operation &op, const std::string &name, size_t count) {
  Axes values = op.integers(name, Axes());
  expectCount(name, values.size(), count);
  return values;
}

Axes missingValueTracks(Operation &op, size_t count) {
  const std::string name = "nodes_missing_value_tracks_true";
  return op.integers(name, Axes()).empty() ? Axes(count) : listOf(op, name, count);
}

/// A list of floats, which a model of doubles gives as a tensor.
std::vector<double> realsOrTensor(Operation &op, const std::string &name) {
  std::vector<double> values = op.reals(name);
  const std::string tensor = name + "_as_tensor";
  return op.isSet(tensor) && values.empty() ? elementsOf<double>(tensorAttribute(op, tensor))
                                            : values;
}

Forest::Test testNamed(const std::string &mode) {
  static constexpr std::array<std::string_view, 6> names = {
      "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"};
  const auto *found = std::ranges::find(names, mode);
  if (found == names.end())
    fail("a node has the unknown mode '{}'", mode);
  return static_cast<Forest::Test>(found - names.begin());
}

/// TreeEnsembleRegressor and TreeEnsembleClassifier name a node by its tree and its number. The
/// first node of a tree is its root. The attributes of the votes start with `prefix`.
Forest readNumberedNodes(Operation &op, const std::string &prefix, int64_t targets) {
  op.ignore("nodes_hitrates");
  op.ignore("nodes_hitrates_as_tensor");
  const std::vector<std::string> modes = op.texts("nodes_modes");
  const size_t count = modes.size();
  const Axes trees = listOf(op, "nodes_treeids", count);
  const Axes numbers = listOf(op, "nodes_nodeids", count);
  const Axes features = listOf(op, "nodes_featureids", count);
  const Axes ifTrue = listOf(op, "nodes_truenodeids", count);
  const Axes ifFalse = listOf(op, "nodes_falsenodeids", count);
  const Axes missing = missingValueTracks(op, count);
  const std::vector<double> thresholds = realsOrTensor(op, "nodes_values");
  expectCount("nodes_values", thresholds.size(), count);

  Forest forest{targets};
  std::unordered_map<int64_t, std::unordered_map<int64_t, Forest::Child>> nodes;
  for (int64_t i = 0, branches = 0; i < std::ssize(modes); ++i) {
    const Forest::Child node = modes[i] == "LEAF" ? ~(i - branches) : branches++;
    if (!nodes.contains(trees[i]))
      forest.roots.push_back(node);
    if (!nodes[trees[i]].emplace(numbers[i], node).second)
      fail("tree {} has two nodes numbered {}", trees[i], numbers[i]);
  }
  const auto find = [&](int64_t tree, int64_t number) {
    const auto found = nodes[tree].find(number);
    if (found == nodes[tree].end())
      fail("tree {} has no node {}", tree, number);
    return found->second;
  };
  for (size_t i = 0; i < count; ++i)
    if (modes[i] != "LEAF")
      forest.branches.push_back({.feature = features[i],
                                 .test = testNamed(modes[i]),
                                 .threshold = thresholds[i],
                                 .passesMissing = missing[i] != 0,
                                 .ifTrue = find(trees[i], ifTrue[i]),
                                 .ifFalse = find(trees[i], ifFalse[i])});

  forest.leaves.resize(count - forest.branches.size());
  const std::vector<double> weights = realsOrTensor(op, prefix + "_weights");
  const Axes voterTrees = listOf(op, prefix + "_treeids", weights.size());
  const Axes voters = listOf(op, prefix + "_nodeids", weights.size());
  const Axes votedFor = listOf(op, prefix + "_ids", weights.size());
  // Some exporters give weights to branches too, where no sample ends.
  for (size_t i = 0; i < weights.size(); ++i)
    if (const Forest::Child voter = find(voterTrees[i], voters[i]); voter < 0)
      forest.leaves[~voter].push_back({votedFor[i], weights[i]});
  return forest;
}

/// The f32 scores of the two older operators.
Value scoresOf(Operation &op, const Forest &forest, Combine combine, std::vector<double> base) {
  if (base.size() > 1)
    expectCount("base_values", base.size(), forest.targets);
  base.resize(forest.targets);
  const Value votes = evaluateForest(op.builder(), forest, samplesOf(op.in(0)), combine);
  return ir::convert(votes + realVector(op.function(), DType::F64, base), DType::F32);
}

Results treeRegressor(Operation &op) {
  const std::string name = op.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Combine combine = name == "SUM"       ? Combine::Sum
                          : name == "AVERAGE" ? Combine::Mean
                          : name == "MIN"     ? Combine::Min
                                              : Combine::Max;
  const Forest forest = readNumberedNodes(op, "target", op.positive("n_targets"));
  return transformed(scoresOf(op, forest, combine, realsOrTensor(op, "base_values")),
                     postTransformOf(op));
}

bool allVotes(const Forest &forest, bool (*holds)(const Forest::Vote &)) {
  return std::ranges::all_of(forest.leaves,
                             [&](const auto &votes) { return std::ranges::all_of(votes, holds); });
}

/// Exporters give a binary classifier one score. It is that of the second class, though its votes
/// name class 0: a probability if no weight is negative and no sigmoid follows, and else a margin.
Results treeClassifier(Operation &op) {
  const Axes labels = labelsOf(op, "classlabels_int64s");
  const PostTransform transform = postTransformOf(op);
  Forest forest = readNumberedNodes(op, "class", std::ssize(labels));
  std::vector<double> base = realsOrTensor(op, "base_values");
  Value scores;
  if (labels.size() == 2 && allVotes(forest, [](const auto &vote) { return vote.target == 0; })) {
    forest.targets = 1;
    base.resize(1);
    const bool isProbability = transform != PostTransform::Logistic &&
                               allVotes(forest, [](const auto &vote) { return vote.weight >= 0; });
    scores = withFirstClass(scoresOf(op, forest, Combine::Sum, base), isProbability);
  } else {
    scores = scoresOf(op, forest, Combine::Sum, base);
  }
  return {bestLabels(scores, labels), transformed(scores, transform)};
}

/// The children on one side, "true" or "false", of TreeEnsemble's `count` branches.
std::vector<Forest::Child> childrenOf(Operation &op, std::string_view side, size_t count,
                                      size_t leaves) {
  Axes children = listOf(op, fmt::format("nodes_{}nodeids", side), count);
  const Axes areLeaves = listOf(op, fmt::format("nodes_{}leafs", side), count);
  for (size_t i = 0; i < count; ++i) {
    if (children[i] < 0 || std::cmp_greater_equal(children[i], areLeaves[i] != 0 ? leaves : count))
      fail("the {} child of node {}, {}, does not exist", side, i, children[i]);
    children[i] = areLeaves[i] != 0 ? ~children[i] : children[i];
  }
  return children;
}

/// TreeEnsemble lists its branches and its leaves apart, and names each by its place.
Forest readListedNodes(Operation &op) {
  op.ignore("nodes_hitrates");
  Forest forest{op.positive("n_targets"), op.integers("tree_roots")};
  const std::vector<double> weights = elementsOf<double>(tensorAttribute(op, "leaf_weights"));
  const Axes targets = listOf(op, "leaf_targetids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i)
    forest.leaves.push_back({{targets[i], weights[i]}});

  const Array modes = tensorAttribute(op, "nodes_modes");
  const size_t count = modes.size();
  const Axes features = listOf(op, "nodes_featureids", count);
  const Axes missing = missingValueTracks(op, count);
  const Axes ifTrue = childrenOf(op, "true", count, weights.size());
  const Axes ifFalse = childrenOf(op, "false", count, weights.size());
  const std::vector<double> thresholds = elementsOf<double>(tensorAttribute(op, "nodes_splits"));
  expectCount("nodes_splits", thresholds.size(), count);
  // Each set ends with a NaN.
  const std::vector<double> members =
      op.isSet("membership_values") ? elementsOf<double>(tensorAttribute(op, "membership_values"))
                                    : std::vector<double>();
  size_t member = 0;
  for (size_t i = 0; i < count; ++i) {
    const int64_t mode = Scalar::at(modes, i).integer();
    if (mode < 0 || mode > static_cast<int64_t>(Forest::Test::Member))
      fail("node {} has the unknown mode {}", i, mode);
    Forest::Branch branch{
        features[i], static_cast<Forest::Test>(mode), thresholds[i], {}, missing[i] != 0, ifTrue[i],
        ifFalse[i]};
    if (branch.test == Forest::Test::Member) {
      if (member >= members.size())
        fail("'membership_values' has no set for node {}", i);
      for (; member < members.size() && !std::isnan(members[member]); ++member)
        branch.members.push_back(members[member]);
      ++member;
    }
    forest.branches.push_back(std::move(branch));
  }
  for (const Forest::Child root : forest.roots)
    if (root < 0 || std::cmp_greater_equal(root, count))
      fail("the root {} is none of the {} nodes", root, count);
  return forest;
}

Results treeEnsemble(Operation &op) {
  const auto code = [&](const char *name, int64_t otherwise, int64_t last) {
    const int64_t value = op.integer(name, otherwise);
    if (value < 0 || value > last)
      fail("expected '{}' to be from 0 to {}, found {}", name, last, value);
    return value;
  };
  constexpr std::array combines{Combine::Mean, Combine::Sum, Combine::Min, Combine::Max};
  const Combine combine = combines[code("aggregate_function", 1, 3)];
  const auto transform = static_cast<PostTransform>(code("post_transform", 0, 4));
  const Value x = op.in(0, 2);
  const Value scores = evaluateForest(op.builder(), readListedNodes(op), x, combine);
  return ir::convert(transformed(ir::convert(scores, accumulatorOf(x.dtype())), transform),
                     x.dtype());
}

} // namespace

Rules treeRules() {
  return {{"ai.onnx.ml.TreeEnsemble", treeEnsemble},
          {"ai.onnx.ml.TreeEnsembleClassifier", treeClassifier},
          {"ai.onnx.ml.TreeEnsembleRegressor", treeRegressor}};
}

} // namespace quadrel::importer
