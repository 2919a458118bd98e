// Compares our declarations of NVIDIA's libraries with NVIDIA's own, where those are installed.
#include "runtime/cuda/api/Cublas.hpp"
#include "runtime/cuda/api/Cudnn.hpp"
#include "runtime/cuda/api/Driver.hpp"
#include "runtime/cuda/api/Nccl.hpp"
#include "runtime/cuda/api/Nvrtc.hpp"
#include "runtime/cuda/api/Tools.hpp"

#include <gtest/gtest.h>

#if __has_include(<cuda.h>) && __has_include(<cudnn.h>)
#include <cuda.h>
#include <cudnn.h>
#endif

#if CUDA_VERSION >= 12040 && CUDNN_VERSION >= 91300 &&                                             \
    __has_include(<nvrtc.h>) && __has_include(<cublasLt.h>)
#include <cublasLt.h>

#include <nvrtc.h>
#if __has_include(<cupti.h>)
#include <cupti.h>
#endif
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace {

namespace ours = quadrel::runtime::api;

/// Whether two types are passed alike, and so is whatever they point at. Our void is opaque.
template <typename Ours, typename Theirs> constexpr bool isAlike() {
  if constexpr (std::is_void_v<Ours> || std::is_function_v<Ours>)
    return true;
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return isAlike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  else
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}

template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool isAlike(R (*)(Ours...), S (*)(Theirs...)) {
  if constexpr (sizeof...(Ours) != sizeof...(Theirs))
    return false;
  else
    return isAlike<R, S>() && (isAlike<Ours, Theirs>() && ...);
}

using ours::ConditionalNodeParams;
using ours::DevicePointer;
using ours::EdgeData;
using ours::Handle;
using ours::HeuristicResult;
using ours::KernelNodeParams;
using ours::PriorityAttribute;
using ours::RowCopy;
using ours::TensorMap;

#define EXPECT_CONSTANT(name, value) EXPECT_EQ(static_cast<int>(name), value) << #name;
#define EXPECT_FUNCTION(name, ...)                                                                 \
  EXPECT_TRUE(isAlike(std::add_pointer_t<__VA_ARGS__>(), decltype (&::name)())) << #name;
#define EXPECT_FIELD(Ours, field, Theirs, their)                                                   \
  EXPECT_EQ(offsetof(Ours, field), offsetof(Theirs, their)) << #field

TEST(Declarations, ConstantsHaveNvidiasValues){QUADREL_DRIVER_CONSTANTS(EXPECT_CONSTANT)
                                                   QUADREL_CUBLAS_CONSTANTS(EXPECT_CONSTANT)
                                                       QUADREL_CUDNN_CONSTANTS(EXPECT_CONSTANT)}

TEST(Declarations, FunctionsHaveNvidiasParameters){
    QUADREL_DRIVER_FUNCTIONS(EXPECT_FUNCTION) QUADREL_NVRTC_FUNCTIONS(EXPECT_FUNCTION)
        QUADREL_CUBLAS_FUNCTIONS(EXPECT_FUNCTION) QUADREL_CUDNN_FUNCTIONS(EXPECT_FUNCTION)}

#ifdef NCCL_MAJOR
TEST(Declarations, MatchNccl) {
  using ours::UniqueId;
  QUADREL_NCCL_CONSTANTS(EXPECT_CONSTANT);
  QUADREL_NCCL_FUNCTIONS(EXPECT_FUNCTION);
}
#endif

TEST(Declarations, StructsHaveNvidiasLayouts) {
  EXPECT_FIELD(KernelNodeParams, gridDimX, CUDA_KERNEL_NODE_PARAMS, gridDimX);
  EXPECT_FIELD(KernelNodeParams, blockDimX, CUDA_KERNEL_NODE_PARAMS, blockDimX);
  EXPECT_FIELD(KernelNodeParams, sharedMemBytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
  EXPECT_FIELD(KernelNodeParams, kernelParams, CUDA_KERNEL_NODE_PARAMS, kernelParams);
  EXPECT_FIELD(ConditionalNodeParams, handle, CUgraphNodeParams, conditional.handle);
  EXPECT_FIELD(ConditionalNodeParams, type, CUgraphNodeParams, conditional.type);
  EXPECT_FIELD(ConditionalNodeParams, size, CUgraphNodeParams, conditional.size);
  EXPECT_FIELD(ConditionalNodeParams, bodies, CUgraphNodeParams, conditional.phGraph_out);
  EXPECT_FIELD(ConditionalNodeParams, ctx, CUgraphNodeParams, conditional.ctx);
  EXPECT_FIELD(EdgeData, fromPort, CUgraphEdgeData, from_port);
  EXPECT_FIELD(EdgeData, type, CUgraphEdgeData, type);
  EXPECT_FIELD(RowCopy, from.memoryType, CUDA_MEMCPY2D, srcMemoryType);
  EXPECT_FIELD(RowCopy, from.device, CUDA_MEMCPY2D, srcDevice);
  EXPECT_FIELD(RowCopy, from.pitch, CUDA_MEMCPY2D, srcPitch);
  EXPECT_FIELD(RowCopy, to.device, CUDA_MEMCPY2D, dstDevice);
  EXPECT_FIELD(RowCopy, rowBytes, CUDA_MEMCPY2D, WidthInBytes);
  EXPECT_FIELD(HeuristicResult, workspaceSize, cublasLtMatmulHeuristicResult_t, workspaceSize);
  EXPECT_FIELD(HeuristicResult, state, cublasLtMatmulHeuristicResult_t, state);
}

#ifdef CUPTI_API_VERSION
TEST(Declarations, MatchCupti) {
  using ours::BufferRequest;
  using ours::BufferReturn;
  using ours::KernelActivity;
  QUADREL_CUPTI_CONSTANTS(EXPECT_CONSTANT)
  QUADREL_CUPTI_FUNCTIONS(EXPECT_FUNCTION)
  EXPECT_FIELD(KernelActivity, start, CUpti_ActivityKernel9, start);
  EXPECT_FIELD(KernelActivity, end, CUpti_ActivityKernel9, end);
  EXPECT_FIELD(KernelActivity, streamId, CUpti_ActivityKernel9, streamId);
  EXPECT_FIELD(KernelActivity, name, CUpti_ActivityKernel9, name);
}
#endif

} // namespace

#else

TEST(Declarations, MatchNvidiasHeaders) { GTEST_SKIP() << "NVIDIA's headers are not installed"; }

#endif
