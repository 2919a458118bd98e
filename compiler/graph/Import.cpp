#include "compiler/graph/Import.hpp"

#include "compiler/graph/support/Builder.hpp"
#include "compiler/graph/support/Constants.hpp"

namespace quadrel::compiler::graph {
namespace {

using Values = SmallVector<Value>;

mlir::Location locate(mlir::OpBuilder &builder, const std::string &name, mlir::Location fallback) {
  return name.empty() ? fallback : mlir::NameLoc::get(builder.getStringAttr(name));
}

Values withoutEmpty(ValueRange values) {
  return llvm::filter_to_vector(values, [](Value value) { return countOf(value) > 0; });
}

/// Imports one node. An empty value is always a literal, so control flow need not pass it.
class NodeImporter {
public:
  NodeImporter(mlir::OpBuilder &at, mlir::Location location, const ir::Node &node, Values operands)
      : at_(at), location_(location), node_(node), operands_(std::move(operands)) {}

  Values operator()(const ir::Call &op) { return importNodes(at_, location_, *op.body, operands_); }

  Values operator()(const ir::If &op) {
    auto branch = IfOp::create(at_, location_, resultTypes(), operands_.front());
    for (const auto [region, body] :
         llvm::zip(branch->getRegions(), std::array{op.thenBody.get(), op.elseBody.get()}))
      importBody(region.emplaceBlock(), *body, ValueRange(operands_).drop_front());
    return withEmpty(branch.getResults());
  }

  Values operator()(const ir::While &op) {
    const Values initial = withoutEmpty(ValueRange(operands_).take_front(node_.results.size()));
    auto loop = WhileOp::create(at_, location_, resultTypes(), initial, op.assumedTrips);
    mlir::Block &block = loop.getBody().emplaceBlock();
    for (Value &operand : llvm::MutableArrayRef(operands_).take_front(node_.results.size()))
      if (countOf(operand) > 0)
        operand = block.addArgument(operand.getType(), location_);
    importBody(block, *op.body, operands_);
    return withEmpty(loop.getResults());
  }

  Values operator()(const ir::Constant &op) {
    if (op.weight->isSmall() && !isStorageOnly(type().dtype) && isSplat(op.weight->array()))
      return {Builder(at_, location_).literal(Scalar::at(op.weight->array(), 0), type().shape)};
    location_ = locate(at_, op.weight->name(), location_);
    return primitive();
  }

  Values operator()(const auto &) { return primitive(); }

private:
  const TensorType &type() const { return node_.results.front(); }

  Values primitive() {
    if (type().size() == 0)
      return withEmpty({});
    return {Builder(at_, location_).create(node_.op, operands_, type().dtype, type().shape)};
  }

  SmallVector<mlir::Type> resultTypes() const {
    SmallVector<mlir::Type> types;
    for (const TensorType &type : node_.results)
      if (type.size() > 0)
        types.push_back(tensorType(at_.getContext(), type.dtype, type.shape));
    return types;
  }

  /// The node's results, given those that are not empty.
  Values withEmpty(ValueRange given) {
    Values results;
    size_t next = 0;
    for (const TensorType &type : node_.results)
      results.push_back(type.size() > 0
                            ? given[next++]
                            : Builder(at_, location_).literal({type.dtype}, type.shape));
    return results;
  }

  void importBody(mlir::Block &block, const ir::Function &body, ValueRange arguments) {
    auto inside = mlir::OpBuilder::atBlockEnd(&block);
    const Values outputs = importNodes(inside, location_, body, arguments);
    YieldOp::create(inside, location_, withoutEmpty(outputs));
  }

  mlir::OpBuilder &at_;
  mlir::Location location_;
  const ir::Node &node_;
  Values operands_;
};

} // namespace

SmallVector<Value> importNodes(mlir::OpBuilder &builder, mlir::Location location,
                               const ir::Function &function, ValueRange arguments) {
  std::vector<Values> results;
  results.reserve(function.nodes().size());
  for (const ir::Node &node : function.nodes()) {
    if (const auto *parameter = std::get_if<ir::Parameter>(&node.op)) {
      const Value argument = arguments[parameter->index];
      const TensorType &type = node.results.front();
      results.push_back({type.size() > 0
                             ? argument
                             : Builder(builder, location).literal({type.dtype}, type.shape)});
      continue;
    }
    Values operands;
    for (const ir::ValueId operand : node.operands)
      operands.push_back(results[operand.node][operand.result]);
    results.push_back(std::visit(
        NodeImporter(builder, locate(builder, node.source, location), node, std::move(operands)),
        node.op));
  }
  Values outputs;
  for (const ir::Function::Output &output : function.outputs())
    outputs.push_back(results[output.value.node][output.value.result]);
  return outputs;
}

mlir::OwningOpRef<FuncOp> importFunction(mlir::MLIRContext &context, const ir::Function &function) {
  context.loadDialect<GraphDialect, mlir::func::FuncDialect>();
  mlir::OpBuilder builder(&context);
  const mlir::Location unknown = builder.getUnknownLoc();
  mlir::OwningOpRef<FuncOp> main = FuncOp::create(unknown, "main", builder.getFunctionType({}, {}));
  mlir::Block *block = builder.createBlock(&main->getBody());
  for (const ir::ValueId parameter : function.parameters()) {
    const TensorType &type = function.type(parameter);
    block->addArgument(tensorType(&context, type.dtype, type.shape),
                       locate(builder, function.node(parameter).source, unknown));
  }
  const Values outputs = importNodes(builder, unknown, function, block->getArguments());
  mlir::func::ReturnOp::create(builder, unknown, outputs);
  main->setType(builder.getFunctionType(block->getArgumentTypes(), ValueRange(outputs).getTypes()));
  return main;
}

Value importBefore(Operation *op, ValueRange arguments, BuildValue build) {
  ir::Function function;
  std::vector<ir::Value> parameters;
  for (const Value argument : arguments)
    parameters.push_back(function.addParameter(typeOf(argument)));
  function.addOutput(build(parameters));
  mlir::OpBuilder builder(op);
  return importNodes(builder, op->getLoc(), function, arguments).front();
}

} // namespace quadrel::compiler::graph
