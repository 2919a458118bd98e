// The arithmetic of lib/ir/Primitives.hpp, on carried values.
#pragma once

#include "compiler/tile/codelet/Emitter.hpp"
#include "lib/ir/Primitives.hpp"

namespace quadrel::compiler::codelet {

/// On vectors. `operand` is the type of the last operand.
Val apply(Emitter &emit, ir::Pointwise op, const Vals &operands, DType operand, DType result);

/// Pointwise::Convert.
Val convert(const Val &value, DType from, DType to);
Val isLess(const Val &a, const Val &b, DType type);
/// Always false on integers.
Val isNaN(const Val &value);
/// a * b + c, with one rounding.
Val multiplyAdd(const Val &a, const Val &b, const Val &c);
Val combine(ir::Combine kind, const Val &earlier, const Val &later, DType type);
/// Every lane of the result is the combination of all the lanes of `vector`.
Val combineLanes(ir::Combine kind, Val vector, DType type);
Val firstLane(const Val &vector);

} // namespace quadrel::compiler::codelet
