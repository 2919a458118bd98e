#include "quadrel/graph/ConvParams.hpp"

#include "lib/support/Fail.hpp"

#include <tuple>

namespace poplin {
namespace {

using quadrel::fail;
using quadrel::OperationError;
using Transform = ConvParams::InputTransform;

unsigned truncatedSize(size_t size, const auto &transform, unsigned field) {
  const size_t dropped =
      size_t{transform.truncationLower.at(field)} + transform.truncationUpper.at(field);
  if (dropped > size)
    fail<OperationError>("the ConvParams truncate {} indices of a field of {}", dropped, size);
  return static_cast<unsigned>(size - dropped);
}

unsigned transformedSize(size_t size, const Transform &transform, unsigned field) {
  const unsigned kept = truncatedSize(size, transform, field);
  return (kept == 0 ? 0 : ((kept - 1) * transform.dilation.at(field)) + 1) +
         transform.paddingLower.at(field) + transform.paddingUpper.at(field);
}

auto listsOf(const Transform &t) {
  return std::tie(t.truncationLower, t.truncationUpper, t.dilation, t.paddingLower, t.paddingUpper,
                  t.flip);
}

auto listsOf(const ConvParams::OutputTransform &t) {
  return std::tie(t.truncationLower, t.truncationUpper, t.stride, t.paddingLower, t.paddingUpper);
}

auto listsOf(const ConvParams &p) {
  return std::tuple_cat(std::tie(p.inputFieldShape, p.kernelShape), listsOf(p.inputTransform),
                        listsOf(p.kernelTransform), listsOf(p.outputTransform));
}

auto fieldsOf(const ConvParams &p) {
  return std::tuple_cat(std::tuple(p.inputType.id(), p.outputType.id(), p.batchSize,
                                   p.inputChannelsPerConvGroup, p.outputChannelsPerConvGroup,
                                   p.numConvGroups),
                        listsOf(p));
}

} // namespace

ConvParams::ConvParams(poplar::Type inputType, poplar::Type outputType, size_t batchSize,
                       std::vector<size_t> inputFieldShape, std::vector<size_t> kernelShape,
                       size_t inputChannels, size_t outputChannels, size_t numConvGroups,
                       InputTransform inputTransform, InputTransform kernelTransform,
                       OutputTransform outputTransform)
    : inputType(inputType), outputType(outputType), batchSize(batchSize),
      inputFieldShape(std::move(inputFieldShape)), kernelShape(std::move(kernelShape)),
      inputChannelsPerConvGroup(inputChannels), outputChannelsPerConvGroup(outputChannels),
      numConvGroups(numConvGroups), inputTransform(std::move(inputTransform)),
      kernelTransform(std::move(kernelTransform)), outputTransform(std::move(outputTransform)) {}

unsigned ConvParams::getTruncatedInputSize(unsigned field) const {
  return truncatedSize(inputFieldShape.at(field), inputTransform, field);
}

unsigned ConvParams::getTruncatedKernelSize(unsigned field) const {
  return truncatedSize(kernelShape.at(field), kernelTransform, field);
}

unsigned ConvParams::getTransformedInputSize(unsigned field) const {
  return transformedSize(inputFieldShape.at(field), inputTransform, field);
}

unsigned ConvParams::getTransformedKernelSize(unsigned field) const {
  return transformedSize(kernelShape.at(field), kernelTransform, field);
}

size_t ConvParams::getUntransformedOutputSize(unsigned field) const {
  const size_t room = size_t{getTransformedInputSize(field)} + 1;
  return room - std::min<size_t>(room, getTransformedKernelSize(field));
}

size_t ConvParams::getOutputSize(unsigned field) const {
  const size_t kept = truncatedSize(getUntransformedOutputSize(field), outputTransform, field);
  const size_t stride = std::max(outputTransform.stride.at(field), 1U);
  return ((kept + stride - 1) / stride) + outputTransform.paddingLower.at(field) +
         outputTransform.paddingUpper.at(field);
}

std::vector<size_t> ConvParams::getOutputFieldShape() const {
  std::vector<size_t> shape(getNumFieldDims());
  for (unsigned field = 0; field < shape.size(); ++field)
    shape[field] = getOutputSize(field);
  return shape;
}

void ConvParams::validate() const {
  std::apply(
      [&](const auto &...lists) {
        if (((lists.size() != getNumFieldDims()) || ...))
          fail<OperationError>("each list of the ConvParams must have {} entries",
                               getNumFieldDims());
      },
      listsOf(*this));
  for (const auto *steps :
       {&inputTransform.dilation, &kernelTransform.dilation, &outputTransform.stride})
    if (std::ranges::count(*steps, 0U) > 0)
      fail<OperationError>("a stride or a dilation cannot be 0");
  getOutputFieldShape();
}

bool operator==(const ConvParams &a, const ConvParams &b) { return fieldsOf(a) == fieldsOf(b); }
bool operator<(const ConvParams &a, const ConvParams &b) { return fieldsOf(a) < fieldsOf(b); }

// Each transform is undone by its transpose: padding by truncation, and a stride by a dilation. The
// kernel is flipped, so its two ends change places. Flipping the result is flipping both operands.
ConvParams getGradientParams(const ConvParams &params) {
  params.validate();
  const Transform &in = params.inputTransform;
  const Transform &kernel = params.kernelTransform;
  const ConvParams::OutputTransform &out = params.outputTransform;
  ConvParams gradient(
      params.inputType, params.outputType, params.batchSize, params.getOutputFieldShape(),
      params.kernelShape, params.outputChannelsPerConvGroup, params.inputChannelsPerConvGroup,
      params.numConvGroups,
      {out.paddingLower, out.paddingUpper, out.stride, out.truncationLower, out.truncationUpper,
       in.flip},
      {kernel.truncationUpper, kernel.truncationLower, kernel.dilation, kernel.paddingUpper,
       kernel.paddingLower, kernel.flip},
      {in.paddingLower, in.paddingUpper, in.dilation, in.truncationLower, in.truncationUpper});
  for (unsigned field = 0; field < params.getNumFieldDims(); ++field) {
    const unsigned reach = std::max(params.getTransformedKernelSize(field), 1U) - 1;
    const unsigned kept = truncatedSize(params.getUntransformedOutputSize(field), out, field);
    // A stride may also skip some indices after the last that it takes.
    const unsigned skipped = kept == 0 ? 0 : (kept - 1) % out.stride[field];
    gradient.inputTransform.paddingLower[field] += reach;
    gradient.inputTransform.paddingUpper[field] += reach + skipped;
    gradient.kernelTransform.flip[field] = kernel.flip[field] != in.flip[field];
  }
  return gradient;
}

} // namespace poplin
