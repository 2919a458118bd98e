#pragma once

#include "compiler/tile/plan/Describe.hpp"
#include "compiler/tile/plan/Placements.hpp"

namespace quadrel::compiler {

/// Plans kernels one after another, and turns each into supersteps.
class KernelLowering {
public:
  /// An op may take `memoryShare` of what a tile has free when its turn comes.
  KernelLowering(DType partials, double memoryShare, Planner &planner, Placements &placements,
                 Builder &builder);

  /// Charges its steps to `op`, and fills in that op's plan, tiles and flops.
  void lower(const Kernel &kernel, int64_t op, OpReport &report);
  /// The same for a space, but for the flops.
  void lower(const Space &space, const std::vector<TensorId> &results, int64_t op,
             OpReport &report);
  /// Does a scatter that describeInPlace() described on one of its table's buffers. The reads of
  /// its inputs are left for the caller to finish.
  void scatterInto(tile::BufferId table, const Space &space, int64_t op, OpReport &report);

  /// The same for a window of a gather, whose table axes the buffer spans.
  void gatherFrom(tile::BufferId table, Space space, TensorId result, int64_t op, OpReport &report);
  /// Adds the exchanges that bring an operand into a buffer that has its shape.
  void copy(const Operand &operand, tile::BufferId to, Builder::Superstep &step);

  /// The same in a superstep of its own, for an operand that repeats its elements: tiles receive
  /// each once.
  void broadcast(const Operand &operand, tile::BufferId to, int64_t op);

  /// What an op may take of a tile, beside so many bytes of results.
  int64_t budgetBytes(int64_t resultBytes) const;

  const Surroundings &surroundings() const { return around_; }

  /// By tile::Vertex::codelet.
  const std::vector<CodeletSpec> &codelets() const { return codelets_; }

private:
  /// The buffers of one serial piece: the anchor's result, and those of the epilogue if it runs.
  struct Piece {
    std::optional<tile::BufferId> held;
    std::vector<tile::BufferId> results;
  };

  Operand reshape(const Operand &operand, const Shape &shape);
  Constraints constrain(const Space &space) const;

  // These are in LowerInPlace.cpp. Each returns false, having added no step, if it does not apply.
  bool scatterInPlace(const Kernel &kernel);
  bool gatherInPlace(const Kernel &kernel, const Space &whole);
  /// For a kernel with no anchor, which then writes straight to the homes that its results reuse.
  bool mapInPlace(const Kernel &kernel);
  /// The home that a result reuses, if it does.
  std::optional<tile::BufferId> homeFor(TensorId result) const;
  /// Copies each result that reuses a home, and is not there yet, into it.
  void moveHome(const std::vector<TensorId> &results);
  /// Adds the vertex of a space that describeInPlace() described, with the exchanges of its inputs.
  void addTableStep(const Space &space, const tile::Layout &grid, tile::BufferId table,
                    std::optional<tile::BufferId> held, bool accumulate);

  void lowerSpace(const Space &space, const std::vector<TensorId> &results);
  Piece allocatePiece(const Space &space, const tile::Layout &layout,
                      const std::vector<TensorId> &results);
  void lowerPiece(const Space &space, const Plan &plan, tile::Layout grid, const Piece &piece);
  /// The buffer from which the tiles of the step's grid read an operand.
  tile::BufferId fetch(const Space &space, const Access &access, const Plan &plan,
                       Builder::Superstep &step);
  tile::BufferId fetch(const Access &access, bool pin, Builder::Superstep &step);
  void assemble(const Space &space, tile::BufferId to, Builder::Superstep &step);
  void exchange(const Placements::Source &source, const tile::Layout &layout, tile::BufferId to,
                DType type, const Axes &origin, Builder::Superstep &step);
  void addVertex(Call call, std::vector<tile::BufferId> buffers, tile::Work work,
                 Builder::Superstep &step);

  const Target &target_;
  Surroundings around_;
  double memoryShare_;
  Planner &planner_;
  Placements &placements_;
  Builder &builder_;
  std::vector<CodeletSpec> codelets_;
  std::map<CodeletSpec, std::int32_t> codeletIds_;
  int64_t op_ = 0;
  OpReport *report_ = nullptr;
};

} // namespace quadrel::compiler
