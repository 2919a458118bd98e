#include "compiler/graph/dialect/Dialect.hpp"

#include "compiler/graph/dialect/GraphDialect.cpp.inc"

namespace quadrel::compiler::graph {
namespace {

using mlir::OpAsmParser;
using mlir::OpAsmPrinter;
using mlir::ParseResult;

template <typename Enum>
ParseResult parseEnum(OpAsmParser &parser, mlir::IntegerAttr &attribute, Enum last) {
  for (int64_t value = 0; value <= static_cast<int64_t>(last); ++value) {
    if (mlir::succeeded(parser.parseOptionalKeyword(ir::toString(static_cast<Enum>(value))))) {
      attribute = parser.getBuilder().getI64IntegerAttr(value);
      return mlir::success();
    }
  }
  return parser.emitError(parser.getCurrentLocation(), "expected the name of an operation");
}

ParseResult parsePointwise(OpAsmParser &parser, mlir::IntegerAttr &attribute) {
  return parseEnum(parser, attribute, Kind::Barrier);
}

ParseResult parseCombine(OpAsmParser &parser, mlir::IntegerAttr &attribute) {
  return parseEnum(parser, attribute, ir::Combine::LogSumExp);
}

void printPointwise(OpAsmPrinter &printer, Operation *, mlir::IntegerAttr attribute) {
  printer << ir::toString(static_cast<Kind>(attribute.getInt()));
}

void printCombine(OpAsmPrinter &printer, Operation *, mlir::IntegerAttr attribute) {
  printer << ir::toString(static_cast<ir::Combine>(attribute.getInt()));
}

/// One type stands for all, where a map's operands and result share it.
ParseResult parseMapTypes(OpAsmParser &parser, ArrayRef<OpAsmParser::UnresolvedOperand> inputs,
                          llvm::SmallVectorImpl<mlir::Type> &inputTypes, mlir::Type &result) {
  if (parser.parseType(result))
    return mlir::failure();
  const auto function = dyn_cast<mlir::FunctionType>(result);
  if (function && function.getNumResults() == 1) {
    llvm::append_range(inputTypes, function.getInputs());
    result = function.getResult(0);
  } else {
    inputTypes.assign(inputs.size(), result);
  }
  return mlir::success();
}

void printMapTypes(OpAsmPrinter &printer, Operation *op, ValueRange, mlir::TypeRange inputTypes,
                   mlir::Type result) {
  if (llvm::count(inputTypes, result) == inputTypes.size())
    printer << result;
  else
    printer.printFunctionalType(op);
}

} // namespace

void GraphDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/graph/dialect/GraphOps.cpp.inc"
      >();
}

int64_t GraphDialect::addWeight(const std::shared_ptr<const ir::Weight> &weight) {
  const auto [entry, isNew] = indices_.try_emplace(weight.get(), weights_.size());
  if (isNew)
    weights_.push_back(weight);
  return entry->second;
}

std::shared_ptr<const ir::Weight> GraphDialect::weight(int64_t index) const {
  return index >= 0 && index < std::ssize(weights_) ? weights_[index] : nullptr;
}

SmallVector<llvm::StringRef> sourcesOf(mlir::Location location) {
  if (const auto name = dyn_cast<mlir::NameLoc>(location))
    return {name.getName()};
  SmallVector<llvm::StringRef> names;
  if (const auto fused = dyn_cast<mlir::FusedLoc>(location))
    for (const mlir::Location part : fused.getLocations())
      names.append(sourcesOf(part));
  return names;
}

} // namespace quadrel::compiler::graph

#define GET_OP_CLASSES
#include "compiler/graph/dialect/GraphOps.cpp.inc" // NOLINT(readability-duplicate-include)
