// A product of 8 bits is a contract or a convolve that names what the bytes of its operands mean:
//
//   graph.contract %a, %b {encodings = [ui8, i8]} : (tensor<2x8xui8>, tensor<8x4xi8>) -> ...xi32>
//
// Floats come as ui8, and are summed in f32. A product of bf16 with an f32 result is marked alike.
// Only quantiseProducts() makes one, so only the passes after it need to know.
#pragma once

#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

constexpr llvm::StringLiteral encodingsAttribute = "encodings";

/// Empty for any other op.
inline std::vector<DType> encodingsOf(Operation *op) {
  std::vector<DType> encodings;
  if (const auto types = op->getAttrOfType<mlir::ArrayAttr>(encodingsAttribute))
    for (const mlir::Attribute each : types)
      if (const auto type = dyn_cast<mlir::TypeAttr>(each))
        encodings.push_back(dtypeOf(type.getValue()).value_or(DType::Bool));
  return encodings;
}

inline void setEncodings(Operation *op, ArrayRef<DType> encodings) {
  SmallVector<mlir::Type> types;
  for (const DType encoding : encodings)
    types.push_back(tensorType(op->getContext(), encoding, {}).getElementType());
  if (!types.empty())
    op->setAttr(encodingsAttribute, mlir::Builder(op).getTypeArrayAttr(types));
}

} // namespace quadrel::compiler::graph
