#pragma once

#include "compiler/tile/plan/Builder.hpp"
#include "compiler/tile/plan/MemoryPolicy.hpp"
#include "compiler/tile/plan/Planner.hpp"
#include "compiler/tile/plan/TiedWeights.hpp"

namespace quadrel::compiler {

/// Which buffers hold each tensor, as the program is lowered step by step. A weight gets its place
/// from its first reader, and so does an input.
class Placements {
public:
  /// A view over a tensor that the buffers hold between them.
  struct Source {
    View view;
    std::vector<tile::BufferId> buffers;
  };

  Placements(std::function<TensorInfo(TensorId)> infoOf, const Target &target, MemoryPolicy policy,
             Builder &builder);

  /// Notes the reads that are to come.
  void expect(const KernelProgram &program);
  const TiedWeights &tied() const { return tied_; }
  /// Notes one more read of a tensor that is on the chip.
  void expectRead(TensorId tensor) { ++at(tensor).readsLeft; }

  // For a caller that moves parts of tensors on and off the chip, and so keeps the books itself.
  void bind(TensorId tensor, std::vector<tile::BufferId> buffers);
  /// The next reader calls `place` for a buffer that holds these many bytes of the weight.
  using Placer = std::function<tile::BufferId(const tile::Layout &wanted, bool pin)>;
  void bindLater(TensorId tensor, int64_t bytes, Placer place);
  const std::vector<tile::BufferId> &buffersOf(TensorId tensor) const { return at(tensor).buffers; }
  void setLoad(int64_t liveBytes, int64_t weightBytes);
  /// A buffer that holds `view` of a weight, or of an input.
  tile::BufferId weight(TensorId tensor, const tile::Layout &layout, const View &view, bool pin);
  tile::BufferId input(TensorId tensor, const tile::Layout &layout, int64_t port, const View &view);
  /// A buffer for a box of a resident or mutable parameter. It is a table.
  tile::BufferId home(const std::string &name, DType type, const tile::Layout &layout,
                      int64_t parameter);

  /// Cuts a shape evenly over the tiles, in blocks that nest in those of `coarse` where they can.
  tile::Layout spreadLayout(const Shape &shape, const Shape &coarse, DType type,
                            bool isWeight = false) const;

  const Target &target() const { return target_; }
  const TensorInfo &info(TensorId tensor) const { return at(tensor).info; }
  const tile::Layout &layoutOf(tile::BufferId buffer) const { return buffers_[buffer].layout; }
  /// Whether block i is on tile i.
  bool isAligned(tile::BufferId buffer) const { return buffers_[buffer].isAligned; }
  bool isHome(tile::BufferId buffer) const { return buffers_[buffer].isHome; }
  /// Gathers and scatters leave a table where it lies, whatever their plans would prefer.
  bool isTable(tile::BufferId buffer) const { return buffers_[buffer].isTable; }
  void setTable(tile::BufferId buffer, bool isTable) {
    buffers_[buffer].isTable = isTable || isHome(buffer);
  }

  /// A tensor of the lowering's own, which is read once.
  TensorId addTensor(TensorType type, std::string name);
  /// A buffer that belongs to no tensor.
  tile::BufferId scratch(const std::string &name, DType type, const tile::Layout &layout);
  /// Adds a buffer to those that hold `tensor`.
  tile::BufferId define(TensorId tensor, const tile::Layout &layout);
  /// The same, for a tensor that no plan lays out.
  tile::BufferId defineEvenly(TensorId tensor);

  /// From now on `tensor` is in these buffers, in which `from` was. Its last read is yet to finish.
  void takeOver(TensorId tensor, TensorId from, std::vector<tile::BufferId> buffers);

  /// The buffers of an operand that is all that they hold, in order; otherwise none.
  std::vector<tile::BufferId> findWhole(const Operand &operand) const;
  /// The same if a vertex can read them where they lie, and they differ only in the part that they
  /// hold, as the serial pieces of a result do.
  std::vector<tile::BufferId> findPieces(const Operand &operand) const;
  /// The same if there is one buffer, and it is a table.
  std::optional<tile::BufferId> findTable(const Operand &operand) const;
  /// The table in which the tensor that this one reuses lies, if it lies in one.
  std::optional<tile::BufferId> findReusedTable(TensorId tensor) const;
  /// Where an operand is; with no buffers, for a weight that has no place yet.
  Source find(const Operand &operand) const;
  /// Where an operand is. A weight with no place gets `wanted` if `pin`, or else one from which
  /// `wanted` is quick to fill.
  Source place(const Operand &operand, const tile::Layout &wanted, bool pin);
  /// Constraints::pinnedBytes for an operand.
  int64_t pinnedBytes(const Operand &operand) const;

  /// Counts one read of the tensor as done.
  void finishRead(TensorId tensor);
  /// What a tile holds of the tensors that are still to be read, and its even share of the weights.
  int64_t liveBytes() const { return liveBytes_; }
  int64_t weightBytes() const { return weightBytes_; }

private:
  struct Tensor {
    TensorInfo info;
    std::vector<tile::BufferId> buffers;
    int64_t bytes = 0;
    int64_t readsLeft = 0;
    std::optional<int64_t> port;
    /// For a weight or an input: how it is first read, and whether it is also read otherwise.
    std::optional<View> firstView;
    bool hasOtherViews = false;
    bool isBound = false;
    Placer placer;
    int64_t bytesToPlace = 0;

    bool comesFromHost() const { return info.prepared || port; }
  };
  struct BufferInfo {
    tile::Layout layout;
    bool isAligned = true;
    bool isHome = false;
    bool isTable = false;
  };

  Tensor &at(TensorId tensor) const;
  void countRead(const Operand &operand);
  void expect(const Step &step);
  void countReads(const Block &block);
  /// Whether a weight is stored as the operand sees it, rather than as it is.
  bool storesView(const Operand &operand) const;

  std::function<TensorInfo(TensorId)> infoOf_;

  const Target &target_;
  MemoryPolicy policy_;
  Builder &builder_;
  /// Those that have been named so far. The lowering's own have negative numbers.
  mutable std::map<TensorId, Tensor> tensors_;
  TensorId lastAdded_ = -1;
  TiedWeights tied_;

  std::deque<BufferInfo> buffers_;
  std::map<std::pair<TensorId, View>, tile::BufferId> storedViews_;
  int64_t liveBytes_ = 0;
  int64_t weightBytes_ = 0;
};

} // namespace quadrel::compiler
