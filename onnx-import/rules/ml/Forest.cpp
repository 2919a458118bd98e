// All the samples descend all the trees together, one level in each trip of a loop, so the work is
// samples x trees x depth. Every test becomes comparisons of integers, `key <= bound`, where a key
// is a feature's place in the order of floats (see orderedKeys).

#include "onnx-import/rules/ml/Forest.hpp"

#include "lib/support/Elements.hpp"
#include "lib/support/Interrupt.hpp"
#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Loops.hpp"
#include "onnx-import/rules/ml/Tables.hpp"

#include <cmath>
#include <span>
#include <unordered_set>

namespace quadrel::importer {
namespace {

using Child = Forest::Child;
using Test = Forest::Test;

/// A row of a tree's table. `low` is next if the key in `column` is at most `bound`, and else
/// `high`. Each is a row, or the complement of one of the tree's leaves. There are two columns for
/// each feature f: in 2 f a NaN is the highest key, and in 2 f + 1 it is the lowest.
struct Comparison {
  int64_t column = 0;
  int64_t bound = 0;
  int64_t low = 0;
  int64_t high = 0;
};
constexpr int64_t comparisonFields = 4;

struct Subtree {
  /// As Comparison::low.
  int64_t top = 0;
  int64_t depth = 0;
};

struct Tree {
  Subtree root;
  std::vector<Comparison> rows;
  /// Indices into Forest::leaves.
  Axes leaves;

  int64_t size() const { return std::ssize(rows) + std::ssize(leaves); }
};

void checkEntries(int64_t entries) {
  if (entries > limits::treeEntries)
    fail<Unsupported>("its trees are past the limit of {} entries in a table", limits::treeEntries);
}

class TreeBuilder {
public:
  /// `type` is that of the features whose keys will be compared.
  TreeBuilder(const Forest &forest, DType type) : forest_(forest), type_(type) {}

  /// Places children before their parents, with no recursion, since a tree may be very deep.
  Tree build(Child root) && {
    std::unordered_set<Child> entered;
    for (std::vector<Child> path{root}; !path.empty();) {
      const Child node = path.back();
      if (node < 0) {
        placed_[node] = {~std::ssize(tree_.leaves)};
        tree_.leaves.push_back(~node);
        path.pop_back();
        continue;
      }
      entered.insert(node);
      const Forest::Branch &branch = forest_.branches[node];
      const Child next = placed_.contains(branch.ifTrue) ? branch.ifFalse : branch.ifTrue;
      if (placed_.contains(next)) {
        const Subtree subtree = place(branch);
        placed_[node] = subtree;
        path.pop_back();
      } else if (entered.contains(next)) {
        fail("a tree has a cycle");
      } else {
        path.push_back(next);
      }
    }
    tree_.root = placed_.at(root);
    return std::move(tree_);
  }

private:
  Subtree place(const Forest::Branch &branch) {
    const Subtree passed = placed_.at(branch.ifTrue);
    const Subtree failed = placed_.at(branch.ifFalse);
    if (branch.test == Test::Member)
      return placeSet(branch, branch.members, branch.passesMissing, passed, failed);
    if (branch.test == Test::Unequal)
      return placeSet(branch, {branch.threshold}, false, failed, passed);
    // No number passes any other test against a NaN.
    if (branch.test == Test::Equal || std::isnan(branch.threshold))
      return placeSet(branch, {branch.threshold}, branch.passesMissing, passed, failed);
    const bool lowPasses = branch.test == Test::AtMost || branch.test == Test::Less;
    const bool equalIsLow = branch.test == Test::AtMost || branch.test == Test::Greater;
    const int64_t bound = orderedKey(branch.threshold, type_) - (equalIsLow ? 0 : 1);
    const int64_t column = (2 * branch.feature) + (branch.passesMissing == lowPasses ? 1 : 0);
    return search(column, {&bound, 1}, lowPasses ? passed : failed, lowPasses ? failed : passed);
  }

  Subtree placeSet(const Forest::Branch &branch, const std::vector<double> &members, bool holdsNan,
                   Subtree inside, Subtree outside) {
    Axes keys;
    for (const double member : members)
      if (!std::isnan(member))
        keys.push_back(orderedKey(member, type_));
    std::ranges::sort(keys);
    keys.erase(std::ranges::unique(keys).begin(), keys.end());
    Axes bounds;
    for (const int64_t key : keys)
      bounds.insert(bounds.end(), {key - 1, key});
    if (holdsNan)
      bounds.push_back(orderedKey(infinity, type_));
    return search(2 * branch.feature, bounds, outside, inside);
  }

  /// Ascending bounds cut the keys into intervals, which lead in turn to `even` and to `odd`.
  Subtree search(int64_t column, std::span<const int64_t> bounds, Subtree even, Subtree odd) {
    if (bounds.empty())
      return even;
    const size_t middle = bounds.size() / 2;
    const Subtree low = search(column, bounds.first(middle), even, odd);
    if (middle % 2 == 0)
      std::swap(even, odd);
    const Subtree high = search(column, bounds.subspan(middle + 1), even, odd);
    tree_.rows.push_back({column, bounds[middle], low.top, high.top});
    return {std::ssize(tree_.rows) - 1, std::max(low.depth, high.depth) + 1};
  }

  const Forest &forest_;
  DType type_;
  Tree tree_;
  std::unordered_map<Child, Subtree> placed_;
};

/// The trees, from the largest to the smallest.
std::vector<Tree> buildTrees(const Forest &forest, DType type) {
  std::vector<Tree> trees;
  int64_t entries = 0;
  for (const Child root : forest.roots) {
    checkInterrupt();
    trees.push_back(TreeBuilder(forest, type).build(root));
    checkEntries(entries += std::ssize(trees.back().rows) * comparisonFields);
  }
  std::ranges::stable_sort(trees, std::greater(), &Tree::size);
  return trees;
}

/// How many of the first trees share a table, in which each is padded to the size of the first.
size_t countAlike(std::span<const Tree> trees) {
  constexpr int64_t harmlessPadding = 1 << 16;
  size_t count = 0;
  for (int64_t used = 0, padding = 0; count < trees.size(); ++count) {
    used += trees[count].size();
    padding += trees[0].size() - trees[count].size();
    if (padding > used + harmlessPadding)
      break;
  }
  return count;
}

Value integerTable(ir::Function &function, DType type, const Shape &shape, const Axes &values) {
  return ir::constant(function, arrayOf({type, shape}, values));
}

/// [column, sample].
Value keyColumns(Value x) {
  const Value keys = orderedKeys(ir::moveAxis(x, 0, 1));
  const Value nan = ir::constant(*x.function, Scalar::highest(keys.dtype()));
  return ir::reshape(stack({keys, where(equal(keys, nan), -nan, keys)}, 1),
                     {2 * x.shape()[1], x.shape()[0]});
}

/// The leaf of each tree that each sample reaches, as [tree, sample, 1].
Value descend(Builder &builder, std::span<const Tree> trees, Value keys) {
  const int64_t count = std::ssize(trees);
  int64_t rows = 0;
  int64_t depth = 0;
  Axes roots;
  for (const Tree &tree : trees) {
    rows = std::max(rows, std::ssize(tree.rows));
    depth = std::max(depth, tree.root.depth);
    roots.push_back(tree.root.top);
  }
  Axes entries;
  for (const Tree &tree : trees) {
    for (const Comparison &row : tree.rows)
      entries.insert(entries.end(), {row.column, row.bound, row.low, row.high});
    entries.resize(entries.size() + ((rows - tree.rows.size()) * comparisonFields));
  }
  ir::Function &function = builder.function();
  const Value table =
      integerTable(function, keys.dtype(), {count, rows, comparisonFields}, entries);
  const Value start = ir::broadcast(integerTable(function, keys.dtype(), {count, 1}, roots),
                                    {count, keys.shape()[1]});

  const Step step = [&](Value, const std::vector<Value> &carried) {
    const Value at = carried[0];
    const Value row = ir::gather(builder.trace().adopt(table), unsqueeze(at, 2), 1);
    const Value key = ir::gather(builder.trace().adopt(keys), pick(row, 2, 0), 0);
    const Value next = where(atMost(key, pick(row, 2, 1)), pick(row, 2, 2), pick(row, 2, 3));
    return Trip{{where(less(at, 0), at, next)}};
  };
  return unsqueeze(~(depth == 0 ? start : repeat(builder, depth, {start}, step).carried[0]), 2);
}

/// Combines the votes of the leaves that were reached, as [sample, target]. Sums are in f64, where
/// the order of the terms hardly matters: two classes with the same votes must tie.
class Tally {
public:
  Tally(const Forest &forest, Combine combine, DType weightType)
      : forest_(forest), combine_(combine), weightType_(weightType),
        identity_(ir::identityOf(combine, DType::F64).real()) {}

  Value operator()(std::span<const Tree> trees, Value reached) const {
    int64_t leaves = 0;
    int64_t votes = 1;
    for (const Tree &tree : trees) {
      leaves = std::max(leaves, std::ssize(tree.leaves));
      for (const int64_t leaf : tree.leaves)
        votes = std::max(votes, std::ssize(forest_.leaves[leaf]));
    }
    // A leaf has a slot for each target, unless most would be empty. Then a slot names its target.
    const bool isDense = forest_.targets <= 4 * votes && !repeatsTargets(trees);
    const int64_t slots = isDense ? forest_.targets : votes;
    const Shape shape{std::ssize(trees), leaves, slots};
    checkEntries(elementCount(shape));
    std::vector<double> weights(elementCount(shape), identity_);
    Axes targets(isDense ? 0 : weights.size(), -1);
    for (size_t tree = 0; tree < trees.size(); ++tree)
      for (size_t leaf = 0; leaf < trees[tree].leaves.size(); ++leaf) {
        size_t slot = ((tree * leaves) + leaf) * slots;
        for (const Forest::Vote &vote : forest_.leaves[trees[tree].leaves[leaf]]) {
          weights[isDense ? slot + vote.target : slot] = vote.weight;
          if (!isDense)
            targets[slot++] = vote.target;
        }
      }

    ir::Function &function = *reached.function;
    const Value table = ir::reshape(realVector(function, weightType_, weights), shape);
    const Value found = ir::convert(gatherExactly(table, reached, 1), DType::F64);
    if (isDense)
      return squeeze(ir::reduce(combine_, found, {0}), {0});
    const int64_t samples = reached.shape()[1];
    const auto bySample = [&](Value x) {
      return ir::reshape(ir::moveAxis(x, 0, 1), {samples, shape[0] * slots});
    };
    const Value named = ir::gather(integerTable(function, DType::I32, shape, targets), reached, 1);
    return ir::scatter(filled(function, DType::F64, {samples, forest_.targets}, identity_),
                       bySample(named), bySample(found), 1, combine_);
  }

  Value merge(Value a, Value b) const {
    return combine_ == Combine::Sum ? a + b : (combine_ == Combine::Min ? minimum : maximum)(a, b);
  }
  Value withZeroForNoVote(Value scores) const {
    return combine_ == Combine::Sum ? scores : where(equal(scores, identity_), 0, scores);
  }

private:
  /// Whether a leaf may vote twice for one target. Exporters list the targets in order.
  bool repeatsTargets(std::span<const Tree> trees) const {
    for (const Tree &tree : trees)
      for (const int64_t leaf : tree.leaves)
        if (const auto &votes = forest_.leaves[leaf];
            std::ranges::adjacent_find(votes, std::greater_equal(), &Forest::Vote::target) !=
            votes.end())
          return true;
    return false;
  }

  const Forest &forest_;
  Combine combine_;
  DType weightType_;
  double identity_;
};

bool needsF64(double value) {
  return !std::isnan(value) && Scalar::ofReal(DType::F32, value).real() != value;
}

/// Checks the features that are tested, and gives the type that holds them and all thresholds.
DType comparedType(const Forest &forest, Value x) {
  bool isWide = x.dtype() == DType::F64;
  for (const Forest::Branch &branch : forest.branches) {
    if (branch.feature < 0 || branch.feature >= x.shape()[1])
      fail("a tree tests feature {}, but the input has {}", branch.feature, x.shape()[1]);
    isWide = isWide || needsF64(branch.threshold) || std::ranges::any_of(branch.members, needsF64);
  }
  return isWide ? DType::F64 : DType::F32;
}

/// Checks the targets of the votes, and gives the type that holds all their weights.
DType weightType(const Forest &forest) {
  bool isWide = false;
  for (const std::vector<Forest::Vote> &votes : forest.leaves)
    for (const Forest::Vote &vote : votes) {
      if (vote.target < 0 || vote.target >= forest.targets)
        fail("a leaf votes for target {}, but there are {}", vote.target, forest.targets);
      isWide = isWide || needsF64(vote.weight);
    }
  return isWide ? DType::F64 : DType::F32;
}

} // namespace

Value evaluateForest(Builder &builder, const Forest &forest, Value x, Combine combine) {
  if (forest.roots.empty())
    fail("expected at least one tree");
  const DType type = comparedType(forest, x);
  const Tally tally(forest, combine == Combine::Mean ? Combine::Sum : combine, weightType(forest));
  const Value keys = keyColumns(ir::convert(x, type));
  const std::vector<Tree> trees = buildTrees(forest, type);
  std::optional<Value> total;
  for (std::span<const Tree> rest = trees; !rest.empty();) {
    const std::span<const Tree> alike = rest.first(countAlike(rest));
    const Value scores = tally(alike, descend(builder, alike, keys));
    total = total ? tally.merge(*total, scores) : scores;
    rest = rest.subspan(alike.size());
  }
  const Value scores = tally.withZeroForNoVote(total.value());
  return combine == Combine::Mean ? scores / trees.size() : scores;
}

} // namespace quadrel::importer
