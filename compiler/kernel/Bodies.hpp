// Adds pointwise work to a kernel's body, or moves it there from another's.
#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <functional>

namespace quadrel::compiler {

/// Adds to a kernel's body and extras, each instruction and operand once. A value is the number of
/// its instruction.
class BodyWriter {
public:
  explicit BodyWriter(Kernel &kernel) : kernel_(kernel) {}

  std::int32_t add(const Instruction &instruction);
  /// The operand must be able to take the kernel's shape.
  std::int32_t read(const Operand &operand, DType type);
  std::int32_t literal(Scalar value);
  /// Of the same type as another value.
  std::int32_t integerLike(std::int32_t value, int64_t integer);
  std::int32_t apply(ir::Pointwise op, DType type, std::vector<std::int32_t> operands);
  /// The result has the type of the last operand.
  std::int32_t apply(ir::Pointwise op, const std::vector<std::int32_t> &operands);

  /// Given a value of the other kernel, the value that stands for it here, if there is one.
  using Substitute = std::function<std::optional<std::int32_t>(std::int32_t)>;
  /// Copies what is needed for some values of a kernel that has as many elements.
  std::vector<std::int32_t> copy(const Kernel &from, const std::vector<std::int32_t> &values,
                                 const Substitute &substitute = {});

protected:
  Kernel &kernel_;
};

/// Which of a merged anchor's values an Anchor instruction stands for.
inline std::int32_t anchorIndexOf(const Instruction &anchor) {
  return anchor.operands.empty() ? 0 : anchor.operands[0];
}

/// The kernel with no body, no extras and no results.
Kernel anchorOnly(Kernel kernel);
/// Removes a result, and the work and the extras that only it needs.
void dropResult(Kernel &kernel, TensorId result);
/// Null unless that value of the kernel is an extra.
const Operand *extraAt(const Kernel &kernel, std::int32_t value);
/// The value of a product's body that is its sums.
std::int32_t sumsOf(const ScalarBody &body);
/// None unless one instruction uses the value, once, and the value is not stored.
std::optional<std::int32_t> soleUserOf(const ScalarBody &body, std::int32_t value);
/// Whether all the kernel's extras can be read in this shape.
bool canTakeShape(const Kernel &kernel, const Shape &shape);

} // namespace quadrel::compiler
