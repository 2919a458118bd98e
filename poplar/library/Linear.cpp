#include "quadrel/graph/Linear.hpp"

#include "lib/ir/Checks.hpp"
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

Value product(Call &call, const Tensor &a, const Tensor &b, Type outputType, unsigned rank) {
  if (a.rank() != rank || b.rank() != rank || a.dim(rank - 1) != b.dim(rank - 2) ||
      (rank == 3 && a.dim(0) != b.dim(0)))
    fail("cannot multiply shape {} by shape {}", a.shapeToString(), b.shapeToString());
  if (a.elementType() != b.elementType())
    fail("cannot multiply {} by {}", a.elementType().toString(), b.elementType().toString());
  const Value left = operand(call, a, outputType);
  return ir::convert(ir::matmul(left, operand(call, b, outputType)), dtypeOf(outputType));
}

Sizes joined(Sizes front, const Sizes &back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Sizes inputShape(const ConvParams &params) {
  return joined({params.batchSize, params.numConvGroups * params.inputChannelsPerConvGroup},
                params.inputFieldShape);
}

Sizes weightShape(const ConvParams &params) {
  return joined(
      {params.numConvGroups, params.outputChannelsPerConvGroup, params.inputChannelsPerConvGroup},
      params.kernelShape);
}

void requireLengths(const ConvParams &params) {
  const auto require = [&](const auto &...lists) {
    if (((lists.size() != params.inputFieldShape.size()) || ...))
      fail("each list of the ConvParams must have {} entries", params.inputFieldShape.size());
  };
  const ConvParams::OutputTransform &out = params.outputTransform;
  require(params.kernelShape, out.truncationLower, out.truncationUpper, out.stride,
          out.paddingLower, out.paddingUpper);
  for (const auto *in : {&params.inputTransform, &params.kernelTransform})
    require(in->truncationLower, in->truncationUpper, in->dilation, in->paddingLower,
            in->paddingUpper, in->flip);
}

Value padAxis(Value x, int64_t axis, int64_t low, int64_t high) {
  const Axes none(x.rank());
  return ir::pad(x, ir::withExtent(none, axis, low), ir::withExtent(none, axis, high),
                 Scalar{x.dtype()});
}

/// Puts zeros between the elements.
Value dilate(Value x, int64_t axis, int64_t dilation) {
  if (dilation == 0)
    fail("a dilation cannot be 0");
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

} // namespace

Tensor matMul(Graph &graph, const Tensor &a, const Tensor &b, program::Sequence &program,
              const Type &outputType, const DebugContext &debugContext, const OptionFlags &,
              PlanningCache *) {
  return Call::append(graph, program, debugContext, "matMul",
                      [&](Call &call) { return call.result(product(call, a, b, outputType, 2)); });
}

void matMulWithOutput(Graph &graph, const Tensor &a, const Tensor &b, const Tensor &c,
                      program::Sequence &program, const DebugContext &debugContext,
                      const OptionFlags &, PlanningCache *) {
  Call::append(graph, program, debugContext, "matMul", [&](Call &call) {
    const Value value = product(call, a, b, c.elementType(), 2);
    requireShape(c, {a.dim(0), b.dim(1)}, "the output");
    call.write(c, value);
  });
}

Tensor matMulGrouped(Graph &graph, const Tensor &a, const Tensor &b, program::Sequence &program,
                     const Type &outputType, const DebugContext &debugContext, const OptionFlags &,
                     PlanningCache *) {
  return Call::append(graph, program, debugContext, "matMulGrouped",
                      [&](Call &call) { return call.result(product(call, a, b, outputType, 3)); });
}

ConvParams::ConvParams(Type inputType, Type outputType, size_t batchSize, Sizes inputFieldShape,
                       Sizes kernelShape, size_t inputChannelsPerConvGroup,
                       size_t outputChannelsPerConvGroup, size_t numConvGroups)
    : inputType(inputType), outputType(outputType), batchSize(batchSize),
      inputFieldShape(std::move(inputFieldShape)), kernelShape(std::move(kernelShape)),
      inputChannelsPerConvGroup(inputChannelsPerConvGroup),
      outputChannelsPerConvGroup(outputChannelsPerConvGroup), numConvGroups(numConvGroups) {
  const size_t fields = this->inputFieldShape.size();
  const std::vector<unsigned> zeros(fields, 0);
  const std::vector<unsigned> ones(fields, 1);
  inputTransform = kernelTransform = {zeros, zeros, ones, zeros, zeros, std::vector<bool>(fields)};
  outputTransform = {zeros, zeros, ones, zeros, zeros};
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

Tensor convolution(Graph &graph, const Tensor &in, const Tensor &weights, const ConvParams &params,
                   bool transposeAndFlipWeights, program::Sequence &program,
                   const DebugContext &debugContext, const OptionFlags &, PlanningCache *) {
  return Call::append(graph, program, debugContext, "convolution", [&](Call &call) {
    requireLengths(params);
    Tensor kernel = weights.rank() == in.rank() ? weights.expand({0}) : weights;
    if (transposeAndFlipWeights) {
      kernel = kernel.dimRoll(2, 1);
      for (unsigned axis = 3; axis < kernel.rank(); ++axis)
        kernel = kernel.reverse(axis);
    }
    requireShape(in, inputShape(params), "the input");
    requireShape(kernel, weightShape(params), "the weights");
    const Value x = ir::moveAxis(operand(call, in, params.outputType), 1, -1);
    const Value w = operand(call, kernel, params.outputType);
    const Sizes merged = kernel.flatten(0, 2).shape();
    const Value y = convolve(x, ir::moveAxis(ir::reshape(w, shapeOf(merged)), 1, -1), params);
    return call.result(ir::convert(y, dtypeOf(params.outputType))).dimRoll(in.rank() - 1, 1);
  });
}

} // namespace quadrel::linear
