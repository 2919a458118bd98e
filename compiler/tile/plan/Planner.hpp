#pragma once

#include "compiler/tile/plan/Reads.hpp"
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

  /// What the choices of one lowering leave for the next.
  struct Notes {
    Reads reads;
    /// The sum of Candidate::forgoneCycles.
    double forgoneCycles = 0;
  };
  /// Begins a lowering. Given the reads of an earlier one, it weighs many more plans.
  void begin(std::shared_ptr<const Reads> earlier);
  /// Stops favouring the plans that it has given so far.
  void forgetChoices() { chosen_.clear(); }
  Notes takeNotes() { return std::move(notes_); }

  Plan choose(const Space &space, const Constraints &constraints,
              const std::vector<OperandLayouts> &operands, std::span<const TensorId> results = {});

  /// The cycles of the best plan, were memory no object and the operands anywhere.
  double roughCycles(const Space &space);

  const Target &target() const { return target_; }
  TransferCache &transfers() { return transfers_; }

private:
  struct Traffic {
    double sending = 0;
    double receiving = 0;
  };

  const std::vector<Candidate> &search(const Space &space, const Constraints &constraints,
                                       int64_t count);
  double exchangeCycles(const Plan &plan, const Space &space, const Constraints &constraints,
                        const std::vector<OperandLayouts> &operands);
  /// Adds what the busiest tiles send and receive, unless nothing moves.
  void addTransfer(const tile::Layout &to, const View &view, const tile::Layout &from,
                   int64_t elementBytes, Traffic &traffic);
  /// For each candidate, what its results' layout costs their readers beyond the best layout.
  std::vector<double> laterCycles(const std::vector<Candidate> &candidates, const Space &space,
                                  std::span<const TensorId> results);
  void noteReads(const Plan &plan, const Space &space, const std::vector<OperandLayouts> &operands);

  const Target &target_;
  bool savesCode_;
  std::shared_ptr<const Reads> earlier_;
  Notes notes_;
  TransferCache transfers_;
  /// By signature.
  std::map<Axes, std::vector<Candidate>> chosen_;
  std::map<std::tuple<Axes, Constraints, int64_t>, std::vector<Candidate>> searches_;
};

/// Whether a weight can stay in the layout where `plan` reads it.
bool canPin(const Space &space, const Access &access, const Plan &plan, int64_t pinnedBytes);

} // namespace quadrel::compiler
