// An ensemble of decision trees, whichever operator describes it.
#pragma once

#include "onnx-import/Builder.hpp"

namespace quadrel::importer {

struct Forest {
  /// An index into `branches`, or if it is negative, the complement of an index into `leaves`.
  using Child = int64_t;

  /// In the order of TreeEnsemble's codes.
  enum class Test : std::uint8_t { AtMost, Less, AtLeast, Greater, Equal, Unequal, Member };

  struct Branch {
    int64_t feature = 0;
    Test test = Test::AtMost;
    double threshold = 0;
    /// For Test::Member.
    std::vector<double> members;
    /// Whether a NaN passes the test. It always passes Unequal.
    bool passesMissing = false;
    Child ifTrue = 0;
    Child ifFalse = 0;
  };

  struct Vote {
    int64_t target = 0;
    double weight = 0;
  };

  int64_t targets = 1;
  std::vector<Child> roots;
  /// A branch may be the child of several. Every Child is in range.
  std::vector<Branch> branches;
  std::vector<std::vector<Vote>> leaves;
};

/// Sends each sample of `x`, [sample, feature], down every tree, and combines the votes of the
/// leaves that it reaches by Sum, Mean over the trees, Min or Max. The result is f64
/// [sample, target], with 0 for a target that gets no vote.
Value evaluateForest(Builder &builder, const Forest &forest, Value x, ir::Combine combine);

} // namespace quadrel::importer
