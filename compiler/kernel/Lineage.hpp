// Which tensors are later versions of which others. In
//
//   a = scatter(cache, ...);  b = loop(initial: a) { yield scatter(b, ...) }
//
// the lineage of b is b, a, cache: all three could lie in one piece of memory, in turn.
#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <functional>
#include <unordered_map>

namespace quadrel::compiler {

/// How much of a tensor its next version rewrites, from least to most.
enum class Change : std::uint8_t { Nothing, ScatteredElements, Everything };

/// The versions of one tensor within one block.
struct Lineage {
  /// Those that the block's own steps make, the latest first.
  std::vector<TensorId> versions;
  /// The version from outside the block that they start from. None if they start from a value that
  /// the block computes.
  std::optional<TensorId> origin;
  /// The greatest of their changes.
  Change change = Change::Nothing;
};

class Lineages {
public:
  /// The program may gain tensors and reorder steps afterwards, but must outlive this.
  explicit Lineages(const KernelProgram &program);

  /// The version before this one: a plain Scatter's data, a carried tensor's initial value, or what
  /// a branch's blocks make the result from. None unless all of that is read, in order.
  std::optional<TensorId> previous(TensorId tensor) const;
  /// The lineage of what a block yields or outputs. `isLocal` says whether a step of the block
  /// makes a tensor.
  Lineage of(const Operand &value, const std::function<bool(TensorId)> &isLocal) const;

private:
  struct Link {
    TensorId previous = -1;
    Change change = Change::Everything;
  };

  /// Links the results of a block's steps, and gives the lineages of its yields.
  std::vector<Lineage> visit(const Block &block);
  void link(const Kernel &kernel);
  void link(const Loop &loop);
  void link(const Branch &branch);

  const KernelProgram &program_;
  std::unordered_map<TensorId, Link> links_;
};

} // namespace quadrel::compiler
