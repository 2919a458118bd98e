#include "quadrel/graph/ElementWise.hpp"

#include "poplar/library/Expressions.hpp"

namespace quadrel::ops {

using namespace detail;

namespace {

Shape shapeOfAll(const std::vector<Tensor> &tensors) {
  Shape shape;
  for (const Tensor &tensor : tensors)
    shape = ir::broadcastShapes(shape, viewOf(tensor).shape());
  return shape;
}

} // namespace

Tensor map(Graph &graph, const expr::Expr &expression, const std::vector<Tensor> &tensors,
           program::Sequence &program, const DebugContext &debugContext, const OptionFlags &) {
  return Call::append(graph, program, debugContext, nameOf(expression), [&](Call &call) {
    return call.result(evaluate(call, expression, tensors), tensors);
  });
}

void mapWithOutput(Graph &graph, const expr::Expr &expression, const std::vector<Tensor> &tensors,
                   const Tensor &output, program::Sequence &program,
                   const DebugContext &debugContext, const OptionFlags &) {
  Call::append(graph, program, debugContext, nameOf(expression), [&](Call &call) {
    const View &view = viewOf(output);
    const Value value = evaluate(call, expression, tensors, view.type);
    call.write(output,
               value.type().size() < view.size() ? ir::broadcast(value, view.shape()) : value);
  });
}

void scaledSum(Graph &graph, const Tensor &a, const Operand &scaleA, const Tensor &b,
               const Operand &scaleB, bool subtracts, program::Sequence &program,
               const DebugContext &debugContext) {
  const ir::Pointwise sign = subtracts ? ir::Pointwise::Sub : ir::Pointwise::Add;
  const char *name = subtracts ? "scaledSubtractFrom" : "scaledAddTo";
  Call::append(graph, program, debugContext, name, [&](Call &call) {
    const Value own = call.read(a);
    std::vector<Tensor> tensors{b};
    const expr::Expr factorA = scaleA.bind(tensors);
    const expr::Expr factorB = scaleB.bind(tensors);
    DType type = own.dtype();
    for (const Tensor &tensor : tensors)
      type = workingType(type, viewOf(tensor).type);
    const auto scaled = [&](Value x, const expr::Expr &factor) {
      Value value = evaluate(call, factor, tensors, type);
      if (value.type().size() == 1)
        value = ir::reshape(value, {});
      return ir::convert(x, type) * ir::convert(value, type);
    };
    const Value sum = compute(sign, scaled(own, factorA), scaled(call.read(b), factorB));
    call.write(a, ir::convert(sum, own.dtype()));
  });
}

void fill(Graph &graph, const Tensor &tensor, program::Sequence &program, const Number &value,
          const DebugContext &debugContext) {
  const View &view = Access::state(graph).viewOf(tensor);
  program.add(programOf({mapped::node::Fill{view, scalarOf(value, view.type)},
                         debugContext.getPathName(), view.graph}));
}

Tensor createOutputForElementWiseOp(Graph &graph, const std::vector<Tensor> &inputs,
                                    const Type &type, const DebugContext &debugContext) {
  return createLike(graph, type, shapeOfAll(inputs), inputs, debugContext.getPathName());
}

} // namespace quadrel::ops

namespace quadrel::detail {

void addCalls(Graph &graph, const ComputeSet &computeSet, const program::Sequence &calls) {
  const GraphState &state = Access::state(graph);
  state.shared->computeSets[state.indexOf(computeSet, "compute set")].calls.push_back(
      Access::node(calls));
}

Tensor oneMinus(Graph &graph, const Tensor &x, program::Sequence &program,
                const DebugContext &debugContext) {
  return ops::map(graph, 1 - expr::Cast(expr::_1, FLOAT), {x}, program, debugContext);
}

} // namespace quadrel::detail
