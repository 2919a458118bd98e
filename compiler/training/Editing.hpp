// What the passes over a step of training need, to add to a kernel program and to take from it.
#pragma once

#include "compiler/kernel/Steps.hpp"

namespace quadrel::compiler {

/// All of a tensor, in order, in this shape.
inline Operand wholeAs(TensorId tensor, const Shape &shape) {
  return {tensor, View::contiguous(shape)};
}
/// A tensor of one element, in every place of the shape.
Operand repeatedAs(TensorId tensor, const Shape &shape);
Operand literalAs(KernelProgram &program, Scalar value, const Shape &shape);

/// Adds pointwise work to a kernel. A value is the number of its instruction.
class BodyEditor {
public:
  BodyEditor(KernelProgram &program, Kernel &kernel) : program_(program), kernel_(kernel) {}

  /// The operand has the kernel's shape.
  std::int32_t read(const Operand &operand);
  std::int32_t readScalar(TensorId tensor) { return read(repeatedAs(tensor, kernel_.shape)); }
  /// Of the same type as another value.
  std::int32_t integerLike(std::int32_t value, int64_t integer);
  std::int32_t apply(ir::Pointwise op, DType type, std::vector<std::int32_t> operands);
  /// The result has the type of the last operand.
  std::int32_t apply(ir::Pointwise op, const std::vector<std::int32_t> &operands);
  /// Makes the value one more result of the kernel.
  TensorId store(std::int32_t value, std::string name);

private:
  std::int32_t add(Instruction instruction);

  KernelProgram &program_;
  Kernel &kernel_;
};

/// The names of the model's nodes that a step came from.
const std::vector<std::string> &sourcesOf(const Step &step);

/// Removes the steps, and the results and the work of kernels, on which no output depends.
void removeDeadCode(KernelProgram &program);

} // namespace quadrel::compiler
