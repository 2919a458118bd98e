#pragma once

#include "compiler/cuda/Context.hpp"

#include <set>

namespace quadrel::compiler::gpu {

/// Which steps of the main block read and write each tensor, for passes that move the work of one
/// step into a later one. Tensors that share memory must have been merged.
class Dataflow {
public:
  Dataflow(KernelProgram &program, const Context &context);

  size_t size() const { return steps_.size(); }
  /// Null unless the step is a kernel that has not been moved.
  Kernel *kernelAt(size_t step);

  /// How many of a step's operands read the tensor, themselves or through what is inlined.
  int64_t usesIn(size_t step, TensorId tensor) const;
  /// Whether what one step reads is still there throughout a later one.
  bool canPutOff(size_t from, size_t to) const;
  /// Whether the kernel has one result, in memory of its own.
  bool canInline(const Kernel &kernel) const;
  /// The earlier kernel that `step` could run itself: all of its one result is that extra, which
  /// nothing else reads.
  std::optional<size_t> producerOf(size_t step, const Operand &extra);

  /// Records that the steps `to` do the work of the step `from`.
  void move(size_t from, const std::set<size_t> &to);
  /// Ends the pass.
  void eraseMoved();

  /// By tensor. An output is read by the step after the last.
  std::vector<std::set<size_t>> readers;
  std::vector<std::set<size_t>> writers;

private:
  void addReads(const Operand &operand, std::set<TensorId> &tensors) const;
  std::set<TensorId> readsOf(size_t step) const;

  std::vector<Step> &steps_;
  const Context &context_;
  std::vector<bool> isMoved_;
};

} // namespace quadrel::compiler::gpu
