#include "quadrel/graph/Neural.hpp"

#include "lib/ir/Checks.hpp"
#include "poplar/library/Activate.hpp"

#include <numbers>

namespace quadrel::nn {

using namespace detail;

namespace {

using enum ir::Pointwise;
using enum NonLinearityType;
using ir::Combine;

Value inputGradient(NonLinearityType type, Value x, Value gradient) {
  const auto n = [&](double value) { return scalarLike(x, value); };
  const Value density = n(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  switch (type) {
  case SIGMOID:
    return gradient * x * (n(1) - x);
  case HARD_SIGMOID:
    ir::checkType("a hard sigmoid", x.dtype(), ir::TypeClass::Float);
    return ir::select(compute(Le, compute(Abs, x), n(2.5)), gradient * n(0.2), n(0));
  case RELU:
    return ir::select(compute(Lt, n(0), x), gradient, n(0));
  case TANH:
    return gradient * (n(1) - x * x);
  case GELU: {
    constexpr double cubic = 0.044715;
    const Value t = compute(Tanh, n(2) * density * x * (n(1) + n(cubic) * x * x));
    return gradient *
           (n(0.5) * (n(1) + t) + density * x * (n(1) - t * t) * (n(1) + n(3 * cubic) * x * x));
  }
  case GELU_ERF:
    return gradient * (n(0.5) * (n(1) + compute(Erf, x / n(std::numbers::sqrt2))) +
                       density * x * compute(Exp, n(-0.5) * x * x));
  case SWISH: {
    const Value s = compute(Sigmoid, x);
    return gradient * s * (n(1) + x * (n(1) - s));
  }
  case SOFTMAX_SCALED:
    fail<Unsupported>("SOFTMAX_SCALED has no gradient of its own: calcLoss gives it");
  default:
    return x * (gradient - ir::reduce(Combine::Sum, gradient * x, {-1}));
  }
}

Tensor indexOfBest(Graph &graph, const Tensor &in, Combine combine, program::Sequence &program,
                   const DebugContext &debugContext) {
  const char *name = combine == Combine::Max ? "argMax" : "argMin";
  return Call::append(graph, program, debugContext, name, [&](Call &call) {
    const Value indices = ir::argReduce(combine, call.read(in), -1);
    return call.result(ir::convert(indices, DType::U32)).squeeze({in.rank() - 1});
  });
}

void requireRows(const Tensor &outputs, const Tensor &expected) {
  if (outputs.rank() != 2 || expected.numElements() != outputs.dim(0))
    fail("expected a matrix and a class for each of its rows, found shapes {} and {}",
         outputs.shapeToString(), expected.shapeToString());
}

} // namespace

Value activate(NonLinearityType type, Value x) {
  switch (type) {
  case SIGMOID:
    return compute(Sigmoid, x);
  case HARD_SIGMOID:
    ir::checkType("a hard sigmoid", x.dtype(), ir::TypeClass::Float);
    return compute(Min, compute(Relu, x * scalarLike(x, 0.2) + scalarLike(x, 0.5)),
                   scalarLike(x, 1));
  case RELU:
    return compute(Relu, x);
  case TANH:
    return compute(Tanh, x);
  case GELU:
    return compute(GeluTanh, x);
  case GELU_ERF:
    return compute(Gelu, x);
  case SWISH:
    return x * compute(Sigmoid, x);
  case SOFTMAX_SCALED: {
    const Value shares = ir::softmax(widen(x), -1);
    return ir::convert(shares * scalarLike(shares, scalingOf(type)), x.dtype());
  }
  default:
    return ir::softmax(x, -1);
  }
}

Tensor nonLinearity(Graph &graph, NonLinearityType type, const Tensor &in,
                    program::Sequence &program, const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "nonLinearity",
                      [&](Call &call) { return call.result(activate(type, call.read(in)), {in}); });
}

void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &in,
                         program::Sequence &program, const DebugContext &debugContext) {
  Call::append(graph, program, debugContext, "nonLinearity",
               [&](Call &call) { call.write(in, activate(type, call.read(in))); });
}

Tensor nonLinearityInputGradient(Graph &graph, NonLinearityType type, const Tensor &activations,
                                 const Tensor &outGradient, program::Sequence &program,
                                 const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "nonLinearityInputGradient", [&](Call &call) {
    requireShape(outGradient, activations.shape(), "the gradient");
    const Value x = call.read(activations);
    const Value gradient = inputGradient(type, widen(x), widen(call.read(outGradient)));
    return call.result(ir::convert(gradient, x.dtype()), {activations});
  });
}

Tensor logSoftmax(Graph &graph, const Tensor &in, program::Sequence &program,
                  const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "logSoftmax", [&](Call &call) {
    const Value x = widen(call.read(in));
    const Value shifted = x - ir::reduce(Combine::Max, x, {-1});
    const Value y = shifted - compute(Log, ir::reduce(Combine::Sum, compute(Exp, shifted), {-1}));
    return call.result(ir::convert(y, viewOf(in).type), {in});
  });
}

program::Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &expected,
                          const Tensor &loss, const Tensor &deltas, LossType type,
                          const DebugContext &debugContext) {
  program::Sequence program;
  Call::append(graph, program, debugContext, "calcLoss", [&](Call &call) {
    requireRows(outputs, expected);
    const Value x = ir::convert(call.read(outputs), DType::F32);
    const Value isExpected = oneHot(call, expected, outputs.dim(1));
    const Value zero = scalarLike(x, 0);
    const Value delta = ir::select(ir::reduce(Combine::Max, isExpected, {1}),
                                   x - ir::convert(isExpected, x.dtype()), zero);
    // The least normal float keeps the logarithm of 0 finite.
    const Value least = scalarLike(x, std::numeric_limits<float>::min());
    const Value terms = type == SUM_SQUARED_LOSS
                            ? delta * delta * scalarLike(x, 0.5)
                            : ir::select(isExpected, -compute(Log, compute(Max, x, least)), zero);
    call.write(loss, ir::convert(ir::reduce(Combine::Sum, terms, {1}), viewOf(loss).type));
    call.write(deltas, ir::convert(delta, viewOf(deltas).type));
  });
  return program::Sequence({program}, debugContext);
}

program::Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &expected,
                          const Tensor &loss, const Tensor &deltas, const Tensor &deltasScale,
                          const Tensor &outputScaling, LossType type,
                          const DebugContext &debugContext) {
  if (type != CROSS_ENTROPY_LOSS)
    return calcLoss(graph, outputs, expected, loss, deltas, type, debugContext);
  using expr::_1;
  using expr::_2;
  using expr::Cast;
  program::Sequence program(debugContext);
  const Tensor shares = ops::map(graph, Cast(_1, FLOAT) / Cast(_2, FLOAT),
                                 {outputs, outputScaling.reshape({})}, program, debugContext);
  program.add(calcLoss(graph, shares, expected, loss, shares, type, debugContext));
  ops::mapWithOutput(graph, Cast(_1 * Cast(_2, FLOAT), deltas.elementType()),
                     {shares, deltasScale.reshape({})}, deltas, program, debugContext);
  return program;
}

program::Program calcAccuracy(Graph &graph, const Tensor &outputs, const Tensor &expected,
                              const Tensor &numCorrect, const DebugContext &debugContext) {
  program::Sequence program;
  Call::append(graph, program, debugContext, "calcAccuracy", [&](Call &call) {
    requireRows(outputs, expected);
    const Value chosen = ir::argReduce(Combine::Max, call.read(outputs), 1);
    const Value classes = ir::reshape(call.read(expected), chosen.shape());
    const Value isRight =
        compute(Eq, ir::convert(chosen, DType::I32), ir::convert(classes, DType::I32));
    const Value count = ir::reshape(call.read(numCorrect), {});
    call.write(numCorrect,
               count + ir::reduce(Combine::Sum, ir::convert(isRight, count.dtype()), {0}));
  });
  return program::Sequence({program}, debugContext);
}

Tensor argMax(Graph &graph, const Tensor &in, program::Sequence &program,
              const DebugContext &debugContext) {
  return indexOfBest(graph, in, Combine::Max, program, debugContext);
}

Tensor argMin(Graph &graph, const Tensor &in, program::Sequence &program,
              const DebugContext &debugContext) {
  return indexOfBest(graph, in, Combine::Min, program, debugContext);
}

} // namespace quadrel::nn
