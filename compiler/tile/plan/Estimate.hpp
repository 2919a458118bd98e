// Prices a way to cut a space, in closed form, knowing nothing of where its operands are.
#pragma once

#include "compiler/tile/plan/Space.hpp"
#include "lib/tile/Mesh.hpp"

namespace quadrel::compiler {

struct Constraints {
  /// For one tile's operands and accumulators; results are apart.
  int64_t budgetBytes = 0;
  /// For each operand: if it is a weight with no place yet, the largest block in which it may stay
  /// where it is read, and otherwise 0.
  Axes pinnedBytes;

  auto operator<=>(const Constraints &) const = default;
};

struct Cut {
  /// For each axis: what a tile takes in one superstep, and how many tiles share it.
  Shape block;
  Shape parts;
  int64_t tiles = 1;
  /// Serial steps along the reduced axis, and along a parallel one.
  int64_t reducedSteps = 1;
  int64_t pieces = 1;
};

struct Estimate {
  /// All but the exchange of operands; and that.
  double ownCycles = 0;
  double operandCycles = 0;
  int64_t bytes = 0;
  /// The axis whose neighbouring parts should be neighbouring tiles, to share what they receive.
  int64_t pairedAxis = Index::none;

  double cycles() const { return ownCycles + operandCycles; }
};

/// It allocates nothing after it is made, so a search can try many thousands of cuts.
class Estimator {
public:
  Estimator(const Space &space, const Constraints &constraints, const Target &target);

  Estimate operator()(const Cut &cut);

private:
  struct Read {
    std::vector<Index> dims;
    /// The element's size, times the dimensions that every tile holds whole.
    int64_t unitBytes = 1;
    int64_t pinnedBytes = 0;
    bool isExtra = false;
    uint64_t axisMask = 0;
    /// For the cut in hand.
    double bytes = 0;
    double cycles = 0;
  };

  double sending(double bytes) const { return bytes / target_.exchangeBytesPerCycle; }
  /// The same, if as many tiles as this each send that much to one another.
  double trading(double bytes, int64_t tiles) const;
  Estimate receiveOperands(const Cut &cut, int64_t partials);
  /// The cycles of receiving the operands that all the parts of an axis share.
  double sharedCycles(size_t axis, int64_t partials) const;
  /// How long the operands keep a mesh's links busy, if neighbouring tiles differ along that axis.
  double linkCycles(const Cut &cut, int64_t pairedAxis);

  const Space &space_;
  const Target &target_;
  std::optional<tile::Mesh> mesh_;
  int64_t reduced_;
  std::vector<Read> reads_;
  int64_t resultBytes_ = 0;
  int64_t heldBytes_;
  bool needsEpilogue_;
  bool inPlace_;
  double combineCycles_;
  /// Scratch for linkCycles().
  Axes strides_;
  std::vector<tile::Split> splits_;
};

} // namespace quadrel::compiler
