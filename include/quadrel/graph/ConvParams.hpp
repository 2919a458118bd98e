#pragma once

#include "quadrel/graph/Basics.hpp"

namespace poplin {

/// Each list has an entry for each of one to three spatial dimensions.
struct QUADREL_API ConvParams {
  /// Applied in the order of its members.
  struct InputTransform {
    InputTransform() = default;
    /// It changes nothing.
    InputTransform(std::size_t fields)
        : truncationLower(fields), truncationUpper(fields), dilation(fields, 1),
          paddingLower(fields), paddingUpper(fields), flip(fields) {}
    InputTransform(std::vector<unsigned> truncationLower, std::vector<unsigned> truncationUpper,
                   std::vector<unsigned> dilation, std::vector<unsigned> paddingLower,
                   std::vector<unsigned> paddingUpper, std::vector<bool> flip)
        : truncationLower(std::move(truncationLower)), truncationUpper(std::move(truncationUpper)),
          dilation(std::move(dilation)), paddingLower(std::move(paddingLower)),
          paddingUpper(std::move(paddingUpper)), flip(std::move(flip)) {}

    std::vector<unsigned> truncationLower;
    std::vector<unsigned> truncationUpper;
    std::vector<unsigned> dilation;
    std::vector<unsigned> paddingLower;
    std::vector<unsigned> paddingUpper;
    std::vector<bool> flip;
  };
  struct OutputTransform {
    OutputTransform() = default;
    OutputTransform(std::size_t fields)
        : truncationLower(fields), truncationUpper(fields), stride(fields, 1), paddingLower(fields),
          paddingUpper(fields) {}
    OutputTransform(std::vector<unsigned> truncationLower, std::vector<unsigned> truncationUpper,
                    std::vector<unsigned> stride, std::vector<unsigned> paddingLower,
                    std::vector<unsigned> paddingUpper)
        : truncationLower(std::move(truncationLower)), truncationUpper(std::move(truncationUpper)),
          stride(std::move(stride)), paddingLower(std::move(paddingLower)),
          paddingUpper(std::move(paddingUpper)) {}

    std::vector<unsigned> truncationLower;
    std::vector<unsigned> truncationUpper;
    std::vector<unsigned> stride;
    std::vector<unsigned> paddingLower;
    std::vector<unsigned> paddingUpper;
  };

  ConvParams() = default;
  ConvParams(poplar::Type inputType, poplar::Type outputType, std::size_t batchSize,
             std::vector<std::size_t> inputFieldShape, std::vector<std::size_t> kernelShape,
             std::size_t inputChannels, std::size_t outputChannels, std::size_t numConvGroups,
             InputTransform inputTransform, InputTransform kernelTransform,
             OutputTransform outputTransform);
  /// With transforms that change nothing. The channels are those of one group.
  ConvParams(poplar::Type inputType, poplar::Type outputType, std::size_t batchSize,
             const std::vector<std::size_t> &inputFieldShape, std::vector<std::size_t> kernelShape,
             std::size_t inputChannels, std::size_t outputChannels, std::size_t numConvGroups)
      : ConvParams(inputType, outputType, batchSize, inputFieldShape, std::move(kernelShape),
                   inputChannels, outputChannels, numConvGroups, inputFieldShape.size(),
                   inputFieldShape.size(), inputFieldShape.size()) {}
  ConvParams(poplar::Type dataType, std::size_t batchSize,
             const std::vector<std::size_t> &inputFieldShape, std::vector<std::size_t> kernelShape,
             std::size_t inputChannels, std::size_t outputChannels, std::size_t numConvGroups)
      : ConvParams(dataType, dataType, batchSize, inputFieldShape, std::move(kernelShape),
                   inputChannels, outputChannels, numConvGroups) {}

  std::size_t getBatchSize() const { return batchSize; }
  std::size_t getNumFieldDims() const { return inputFieldShape.size(); }
  std::size_t getNumConvGroups() const { return numConvGroups; }
  std::size_t getNumInputChansPerConvGroup() const { return inputChannelsPerConvGroup; }
  std::size_t getNumOutputChansPerConvGroup() const { return outputChannelsPerConvGroup; }
  std::size_t getNumInputChans() const { return inputChannelsPerConvGroup * numConvGroups; }
  std::size_t getNumOutputChans() const { return outputChannelsPerConvGroup * numConvGroups; }
  std::vector<std::size_t> getInputFieldShape() const { return inputFieldShape; }
  std::vector<std::size_t> getKernelShape() const { return kernelShape; }
  std::size_t getInputSize(unsigned field) const { return inputFieldShape.at(field); }
  unsigned getTruncatedInputSize(unsigned field) const;
  unsigned getTruncatedKernelSize(unsigned field) const;
  unsigned getTransformedInputSize(unsigned field) const;
  unsigned getTransformedKernelSize(unsigned field) const;
  /// Before the output's transform, and after it.
  std::size_t getUntransformedOutputSize(unsigned field) const;
  std::size_t getOutputSize(unsigned field) const;
  std::vector<std::size_t> getOutputFieldShape() const;
  /// Throws an OperationError for lists of other lengths, a stride or a dilation of 0, and a
  /// truncation of more than there is.
  void validate() const;

  poplar::Type inputType;
  poplar::Type outputType;
  std::size_t batchSize = 0;
  std::vector<std::size_t> inputFieldShape;
  std::vector<std::size_t> kernelShape;
  std::size_t inputChannelsPerConvGroup = 0;
  std::size_t outputChannelsPerConvGroup = 0;
  std::size_t numConvGroups = 0;
  InputTransform inputTransform;
  InputTransform kernelTransform;
  OutputTransform outputTransform;
};

QUADREL_API bool operator==(const ConvParams &a, const ConvParams &b);
QUADREL_API bool operator<(const ConvParams &a, const ConvParams &b);
inline bool operator!=(const ConvParams &a, const ConvParams &b) { return !(a == b); }

/// The convolution that gives the gradient of the input from that of the output, with the weights
/// transposed and flipped.
QUADREL_API ConvParams getGradientParams(const ConvParams &params);

} // namespace poplin
