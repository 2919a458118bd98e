#pragma once

#include "compiler/tile/plan/Search.hpp"
#include "compiler/tile/plan/TransferCache.hpp"

#include <map>
#include <tuple>

namespace quadrel::compiler {

/// Where an operand is now: a view over a tensor, which the layouts hold between them. There is no
/// layout for a weight that has no place yet.
struct OperandLayouts {
  View view;
  std::vector<tile::Layout> layouts;
};

/// Chooses each op's plan, with the real cost of bringing its operands from where they are.
class Planner {
public:
  /// If it `savesCode`, it counts the messages of many more plans, serial ones too. It also favours
  /// the plans that it has given to spaces that are alike, whose exchanges then share their code.
  explicit Planner(const Target &target, bool savesCode = false)
      : target_(target), savesCode_(savesCode), transfers_(target) {}

  Plan choose(const Space &space, const Constraints &constraints,
              const std::vector<OperandLayouts> &operands);

  /// The cycles of the best plan, were memory no object and the operands anywhere.
  double roughCycles(const Space &space);

  const Target &target() const { return target_; }
  TransferCache &transfers() { return transfers_; }

private:
  const std::vector<Candidate> &search(const Space &space, const Constraints &constraints,
                                       int64_t count);
  double exchangeCycles(const Plan &plan, const Space &space, const Constraints &constraints,
                        const std::vector<OperandLayouts> &operands);

  const Target &target_;
  bool savesCode_;
  TransferCache transfers_;
  /// By signature.
  std::map<Axes, std::vector<Candidate>> chosen_;
  std::map<std::tuple<Axes, Constraints, int64_t>, std::vector<Candidate>> searches_;
};

/// Whether a weight can stay in the layout where `plan` reads it.
bool canPin(const Space &space, const Access &access, const Plan &plan, int64_t pinnedBytes);

} // namespace quadrel::compiler
