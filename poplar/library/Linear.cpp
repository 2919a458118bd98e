#include "quadrel/graph/Linear.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/support/Lists.hpp"
#include "poplar/library/Call.hpp"

namespace quadrel::linear {

using namespace detail;

namespace {

using Sizes = std::vector<size_t>;

/// A wider result must not be rounded to the operands' type first, nor a float to an integer.
Value operand(Call &call, const Tensor &tensor, Type outputType) {
  const Value x = call.read(tensor);
  if (isFloat(x.dtype()) != outputType.isFloatingPoint())
    return ir::convert(x, DType::F32);
  return outputType.size() > tensor.elementType().size() ? ir::convert(x, dtypeOf(outputType)) : x;
}

Value product(Call &call, const Tensor &a, const Tensor &b, Type outputType, unsigned rank,
              const OptionFlags &options) {
  call.heedPartials(options);
  if (a.rank() != rank || b.rank() != rank || a.dim(rank - 1) != b.dim(rank - 2) ||
      (rank == 3 && a.dim(0) != b.dim(0)))
    fail("cannot multiply shape {} by shape {}", a.shapeToString(), b.shapeToString());
  if (a.elementType() != b.elementType())
    fail("cannot multiply {} by {}", a.elementType().toString(), b.elementType().toString());
  const Value left = operand(call, a, outputType);
  return ir::convert(ir::matmul(left, operand(call, b, outputType)), dtypeOf(outputType));
}

Sizes inputShape(const ConvParams &params) {
  return joined({params.batchSize, params.numConvGroups * params.inputChannelsPerConvGroup},
                params.inputFieldShape);
}

Sizes outputShape(const ConvParams &params) {
  return joined({params.batchSize, params.getNumOutputChans()}, params.getOutputFieldShape());
}

Sizes weightShape(const ConvParams &params) {
  return joined(
      {params.numConvGroups, params.outputChannelsPerConvGroup, params.inputChannelsPerConvGroup},
      params.kernelShape);
}

Value padAxis(Value x, int64_t axis, int64_t low, int64_t high) {
  const Axes none(x.rank());
  return ir::pad(x, ir::withExtent(none, axis, low), ir::withExtent(none, axis, high),
                 Scalar{x.dtype()});
}

/// Puts zeros between the elements.
Value dilate(Value x, int64_t axis, int64_t dilation) {
  if (dilation == 1 || x.shape()[axis] <= 1)
    return x;
  Shape split = x.shape();
  split.insert(split.begin() + axis + 1, 1);
  const Value spread = padAxis(ir::reshape(x, split), axis + 1, 0, dilation - 1);
  return padAxis(ir::reshape(spread, ir::withExtent(x.shape(), axis, x.shape()[axis] * dilation)),
                 axis, 0, 1 - dilation);
}

Value truncated(Value x, const ConvParams::InputTransform &transform, size_t field) {
  const int64_t axis = field + 1;
  x = padAxis(x, axis, -int64_t{transform.truncationLower[field]},
              -int64_t{transform.truncationUpper[field]});
  return transform.flip[field] ? ir::sliceAxis(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1)
                               : x;
}

/// The padding before and after, once the whole has been flipped.
std::pair<int64_t, int64_t> paddingOf(const ConvParams::InputTransform &transform, size_t field) {
  const std::pair<int64_t, int64_t> given{transform.paddingLower[field],
                                          transform.paddingUpper[field]};
  return transform.flip[field] ? std::pair(given.second, given.first) : given;
}

/// Both have their channels last. A kernel's padding and an output's truncation crop the input.
Value convolve(Value x, Value weights, const ConvParams &params) {
  const ConvParams::OutputTransform &out = params.outputTransform;
  std::vector<ir::Window> windows;
  for (size_t field = 0; field < params.kernelShape.size(); ++field) {
    x = dilate(truncated(x, params.inputTransform, field), field + 1,
               params.inputTransform.dilation[field]);
    weights = truncated(weights, params.kernelTransform, field);
    const auto [low, high] = paddingOf(params.inputTransform, field);
    const auto [kernelLow, kernelHigh] = paddingOf(params.kernelTransform, field);
    windows.push_back({weights.shape()[field + 1], out.stride[field],
                       params.kernelTransform.dilation[field],
                       low - kernelLow - out.truncationLower[field],
                       high - kernelHigh - out.truncationUpper[field]});
  }
  Value y = ir::convolve(x, weights, windows, params.numConvGroups);
  for (size_t field = 0; field < windows.size(); ++field)
    y = padAxis(y, field + 1, out.paddingLower[field], out.paddingUpper[field]);
  return y;
}

/// The operands have the shapes of createInput() and createWeights(). The result has channels last.
Value convolveChannelsFirst(Value x, Value weights, const ConvParams &params) {
  Shape merged(weights.shape().begin() + 1, weights.shape().end());
  merged[0] *= weights.shape()[0];
  return convolve(ir::moveAxis(x, 1, -1), ir::moveAxis(ir::reshape(weights, merged), 1, -1),
                  params);
}

Tensor transposedAndFlipped(const Tensor &weights) {
  Tensor kernel = weights.dimRoll(2, 1);
  for (unsigned axis = 3; axis < kernel.rank(); ++axis)
    kernel = kernel.reverse(axis);
  return kernel;
}

} // namespace

Tensor matMul(Graph &graph, const Tensor &a, const Tensor &b, program::Sequence &program,
              const Type &outputType, const DebugContext &debugContext, const OptionFlags &options,
              PlanningCache *) {
  return Call::append(graph, program, debugContext, "matMul", [&](Call &call) {
    return call.result(product(call, a, b, outputType, 2, options));
  });
}

void matMulWithOutput(Graph &graph, const Tensor &a, const Tensor &b, const Tensor &c,
                      program::Sequence &program, const DebugContext &debugContext,
                      const OptionFlags &options, PlanningCache *) {
  Call::append(graph, program, debugContext, "matMul", [&](Call &call) {
    const Value value = product(call, a, b, c.elementType(), 2, options);
    requireShape(c, {a.dim(0), b.dim(1)}, "the output");
    call.write(c, value);
  });
}

Tensor matMulGrouped(Graph &graph, const Tensor &a, const Tensor &b, program::Sequence &program,
                     const Type &outputType, const DebugContext &debugContext,
                     const OptionFlags &options, PlanningCache *) {
  return Call::append(graph, program, debugContext, "matMulGrouped", [&](Call &call) {
    return call.result(product(call, a, b, outputType, 3, options));
  });
}

void matMulGroupedWithOutput(Graph &graph, const Tensor &a, const Tensor &b, const Tensor &c,
                             program::Sequence &program, const DebugContext &debugContext,
                             const OptionFlags &options, PlanningCache *) {
  Call::append(graph, program, debugContext, "matMulGrouped", [&](Call &call) {
    const Value value = product(call, a, b, c.elementType(), 3, options);
    requireShape(c, {a.dim(0), a.dim(1), b.dim(2)}, "the output");
    call.write(c, value);
  });
}

Tensor createInput(Graph &graph, const ConvParams &params, const DebugContext &debugContext,
                   const OptionFlags &, PlanningCache *) {
  return graph.addVariable(params.inputType, inputShape(params), VariableMappingMethod::LINEAR,
                           debugContext);
}

Tensor createWeights(Graph &graph, const ConvParams &params, const DebugContext &debugContext,
                     const OptionFlags &, PlanningCache *) {
  return graph.addVariable(params.inputType, weightShape(params), VariableMappingMethod::LINEAR,
                           debugContext);
}

Tensor createConvOutput(Graph &graph, const ConvParams &params, const DebugContext &debugContext,
                        const OptionFlags &, PlanningCache *) {
  return graph.addVariable(params.outputType, outputShape(params), VariableMappingMethod::LINEAR,
                           debugContext);
}

Tensor convolution(Graph &graph, const Tensor &in, const Tensor &weights, const ConvParams &params,
                   bool transposeAndFlipWeights, program::Sequence &program,
                   const DebugContext &debugContext, const OptionFlags &options, PlanningCache *) {
  return Call::append(graph, program, debugContext, "convolution", [&](Call &call) {
    params.validate();
    call.heedPartials(options);
    Tensor kernel = weights.rank() == in.rank() ? weights.expand({0}) : weights;
    if (transposeAndFlipWeights)
      kernel = transposedAndFlipped(kernel);
    requireShape(in, inputShape(params), "the input");
    requireShape(kernel, weightShape(params), "the weights");
    const Value x = operand(call, in, params.outputType);
    const Value y = convolveChannelsFirst(x, operand(call, kernel, params.outputType), params);
    return call.result(ir::convert(y, dtypeOf(params.outputType))).dimRoll(in.rank() - 1, 1);
  });
}

void weightsTransposeChansFlipXY(Graph &, const Tensor &weights, const Tensor &transposed,
                                 program::Sequence &program, const DebugContext &debugContext,
                                 const OptionFlags &) {
  const Tensor source = transposedAndFlipped(weights);
  if (source.shape() != transposed.shape())
    fail<OperationError>("weightsTransposeChansFlipXY: weights of shape {} do not transpose to {}",
                         weights.shapeToString(), transposed.shapeToString());
  program.add(program::Copy(source, transposed, false, debugContext));
}

Tensor calculateWeightDeltas(Graph &graph, const Tensor &outGradient, const Tensor &activations,
                             const ConvParams &params, program::Sequence &program,
                             const DebugContext &debugContext, const OptionFlags &options,
                             PlanningCache *) {
  return Call::append(graph, program, debugContext, "calculateWeightDeltas", [&](Call &call) {
    params.validate();
    call.heedPartials(options);
    requireShape(activations, inputShape(params), "the activations");
    requireShape(outGradient, outputShape(params), "the gradient");
    const Value x = operand(call, activations, params.outputType);
    const Value seed = ir::convert(operand(call, outGradient, params.outputType), x.dtype());
    // The output is linear in the weights, so their values do not matter.
    const Value weights = ir::iota(call.function(), x.dtype(), shapeOf(weightShape(params)), 0);
    const Value y = convolveChannelsFirst(x, weights, params);
    const Value deltas = ir::pullBack({{y, ir::moveAxis(seed, 1, -1)}}, {weights}).front();
    return call.result(ir::convert(deltas, dtypeOf(params.outputType)));
  });
}

} // namespace quadrel::linear
