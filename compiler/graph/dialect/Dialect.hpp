#pragma once

#include "lib/ir/Primitives.hpp"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

namespace quadrel::compiler::graph {

/// Checks the op's types and attributes against the contract of its primitive.
mlir::LogicalResult verifyShapeRule(mlir::Operation *op);

// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): mlir::Op constructs its traits.
template <typename Op> struct ShapeRule : mlir::OpTrait::TraitBase<Op, ShapeRule> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) { return verifyShapeRule(op); }
};

} // namespace quadrel::compiler::graph

#include "compiler/graph/dialect/GraphDialect.hpp.inc"
#define GET_OP_CLASSES
#include "compiler/graph/dialect/GraphOps.hpp.inc"

namespace quadrel::compiler::graph {

using llvm::ArrayRef;
using llvm::cast;
using llvm::dyn_cast;
using llvm::isa;
using llvm::SmallVector;
using mlir::Operation;
using mlir::Value;
using mlir::ValueRange;
using mlir::func::FuncOp;
using Kind = ir::Pointwise;
using Dims = ArrayRef<int64_t>;

mlir::RankedTensorType tensorType(mlir::MLIRContext *context, DType type, Dims shape);
/// None for an element type that the dialect does not know.
std::optional<DType> dtypeOf(mlir::Type element);

DType dtypeOf(Value value);
inline Dims shapeOf(Value value) {
  return cast<mlir::RankedTensorType>(value.getType()).getShape();
}
inline int64_t rankOf(Value value) { return std::ssize(shapeOf(value)); }
inline int64_t productOf(Dims extents) { return llvm::product_of(extents); }
inline int64_t countOf(Value value) { return productOf(shapeOf(value)); }
inline TensorType typeOf(Value value) { return {dtypeOf(value), shapeOf(value).vec()}; }

mlir::Attribute toAttribute(mlir::MLIRContext *context, Scalar scalar);
Scalar toScalar(mlir::Attribute attribute, DType type);

/// The primitive that an op stands for. A copy is a reshape; a literal, and an op with regions,
/// have none.
std::optional<ir::Op> primitiveOf(Operation *op);
/// The options of an attention or of its gradient, and the operands that the attention has.
std::optional<ir::Attention> attentionOf(Operation *op);
inline ValueRange attendedOperands(Operation *op) {
  return op->getOperands().drop_back(isa<AttentionGradientOp>(op) ? 2 : 0);
}
/// The inverse of primitiveOf(), for anything but a Parameter and control.
Value createPrimitive(mlir::OpBuilder &builder, mlir::Location location, const ir::Op &primitive,
                      ValueRange operands, mlir::Type type);

/// These take null, which defines a block's argument.
inline bool isView(Operation *op) {
  return llvm::isa_and_present<ReshapeOp, TransposeOp, BroadcastOp, SliceOp>(op);
}
inline bool isPointwise(Operation *op) { return llvm::isa_and_present<MapOp, CopyOp>(op); }
inline bool isGradient(Operation *op) {
  return llvm::isa_and_present<WeightGradientOp, PoolGradientOp, NormGradientOp,
                               AttentionGradientOp>(op);
}
inline bool isAnchor(Operation *op) {
  return isGradient(op) ||
         llvm::isa_and_present<PadOp, ConcatOp, GatherOp, ScatterOp, ReduceOp, ArgReduceOp, ScanOp,
                               SortOp, ContractOp, PackedContractOp, GatherContractOp, ConvolveOp,
                               PoolOp, SoftmaxOp, NormOp, AttentionOp>(op);
}

/// The names of the model's nodes in a location.
SmallVector<llvm::StringRef> sourcesOf(mlir::Location location);

} // namespace quadrel::compiler::graph
