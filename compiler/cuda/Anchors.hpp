// The candidates for each kind of anchor. Kernels have been through arrangeOperands().
#pragma once

#include "compiler/cuda/Steps.hpp"
#include "compiler/cuda/Writer.hpp"

namespace quadrel::compiler::gpu {

/// Below this many multiplies or elements, a task takes less time than launching it, so it gets
/// one plain kernel and no tuning.
constexpr int64_t smallProduct = int64_t{1} << 18;
constexpr int64_t smallTensor = int64_t{1} << 14;
/// Hopper's copy engine reads rows of this size.
constexpr int64_t engineRowBytes = 128;

// Maps.cpp: a thread for a few elements of the result.
cuda::KernelLaunch elementwiseKernel(Context &context, const Kernel &kernel);
/// Assemble and Gather.
cuda::KernelLaunch lookupKernel(Context &context, const Kernel &kernel);
cuda::KernelLaunch poolKernel(Context &context, const Kernel &kernel, const ir::Pool &pool);
std::vector<cuda::Launch> poolGradientKernels(Context &context, const Kernel &kernel,
                                              const ir::Pool &pool);
cuda::KernelLaunch depthwiseKernel(Context &context, const Kernel &kernel,
                                   const ir::Convolve &convolve);
/// Declares x with the result's channels, and w as [taps, channels].
void writeDepthwiseOperands(Writer &writer, const Kernel &kernel, const ir::Convolve &convolve);
/// Defines `locate`, which finds the row of operand x that a tap of the window reads for a pixel
/// of the result, and says whether that is inside x.
void writeLocate(Writer &writer, const Shape &input, const std::vector<ir::Window> &window,
                 std::string_view operand = "x");
/// Defines `identity` and `merge` on values.
void writeCombine(Writer &writer, ir::Combine combine, DType type);

// Lines.cpp: work along one axis.
Candidates rowCandidates(Context &context, const Kernel &kernel);
cuda::KernelLaunch reduceKernel(Context &context, const Kernel &kernel);
/// One or two launches, whichever fills the GPU.
std::vector<cuda::Launch> reduceKernels(Context &context, const Kernel &kernel);
cuda::KernelLaunch scanKernel(Context &context, const Kernel &kernel, const ir::Scan &scan);
std::vector<cuda::Launch> sortKernels(Context &context, const Kernel &kernel, const ir::Sort &sort);
cuda::KernelLaunch scatterKernel(Context &context, const Kernel &kernel,
                                 const ir::Scatter &scatter);

/// Sums.cpp: a Variance, or one or more float Sums.
std::vector<cuda::Launch> sumKernels(Context &context, const Kernel &kernel);

/// Moments.cpp: a Norm that keepNormsChannelsLast() has restated.
std::vector<cuda::Launch> imageNormKernels(Context &context, const Kernel &kernel);

/// Product.cpp: Contract, Convolve and WeightGradient.
Candidates productCandidates(Context &context, const Kernel &kernel);

/// Attention.cpp.
Candidates attentionCandidates(Context &context, const Kernel &kernel,
                               const ir::Attention &attention);
/// Whether it is an attention of a few queries over a cache, whose kernel can compute the queries
/// as it reads them, and append to the cache.
bool isDecoding(const Context &context, const Kernel &kernel);
/// Whether attention on these operands is better taken whole than as matmuls and a softmax.
bool takesAttention(const cuda::Gpu &gpu, const std::vector<TensorType> &operands);

/// AttentionGradient.cpp.
Candidates attentionGradientCandidates(Context &context, const Kernel &kernel,
                                       const ir::Attention &attention);
bool takesAttentionGradient(const cuda::Gpu &gpu, const ir::Attention &attention,
                            const std::vector<TensorType> &operands);

} // namespace quadrel::compiler::gpu
