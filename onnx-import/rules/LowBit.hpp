// The casts of lib/ir/lowerings/LowBit.hpp, on tensors that know their types.
#pragma once

#include "lib/ir/lowerings/LowBit.hpp"
#include "onnx-import/Importer.hpp"

namespace quadrel::importer {

using ir::integerRange;
using ir::Rounding;

inline Value decode(const Tensor &x) { return ir::decode(x.value, x.type); }

inline Tensor encodeTensor(Value x, DType type, Rounding rounding = {}) {
  return {ir::encode(x, type, rounding), type};
}

} // namespace quadrel::importer
