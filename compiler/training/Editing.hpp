// What the passes over a step of training need, to add to a kernel program and to take from it.
#pragma once

#include "compiler/kernel/Bodies.hpp"
#include "compiler/kernel/Steps.hpp"

namespace quadrel::compiler {

/// All of a tensor, in order, in this shape.
inline Operand wholeAs(TensorId tensor, const Shape &shape) {
  return {tensor, View::contiguous(shape)};
}
/// A tensor of one element, in every place of the shape.
Operand repeatedAs(TensorId tensor, const Shape &shape);
Operand literalAs(KernelProgram &program, Scalar value, const Shape &shape);

/// A writer that also knows the types of a program's tensors, and adds to them.
class BodyEditor : public BodyWriter {
public:
  BodyEditor(KernelProgram &program, Kernel &kernel) : BodyWriter(kernel), program_(program) {}

  std::int32_t read(const Operand &operand) {
    return BodyWriter::read(operand, program_.tensors[operand.tensor].type.dtype);
  }
  std::int32_t readScalar(TensorId tensor) { return read(repeatedAs(tensor, kernel_.shape)); }
  /// Makes the value one more result of the kernel.
  TensorId store(std::int32_t value, std::string name);

private:
  KernelProgram &program_;
};

/// The names of the model's nodes that a step came from.
const std::vector<std::string> &sourcesOf(const Step &step);

/// Removes the steps, and the results and the work of kernels, on which no output depends.
void removeDeadCode(KernelProgram &program);

} // namespace quadrel::compiler
