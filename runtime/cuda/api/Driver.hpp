// The part of CUDA's driver API that Quadrel uses, as of CUDA 12.4.
#pragma once

#include "runtime/cuda/api/Declare.hpp"

namespace quadrel::runtime::api {

#define QUADREL_DRIVER_CONSTANTS(X)                                                                \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                   \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                                 \
  X(CUDA_ERROR_INVALID_HANDLE, 400)                                                                \
  X(CUDA_ERROR_NOT_READY, 600)                                                                     \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                                     \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                  \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                              \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                              \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                     \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                            \
  X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9)                                         \
  X(CU_MEMORYTYPE_DEVICE, 2)                                                                       \
  X(CU_STREAM_NON_BLOCKING, 1)                                                                     \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                    \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                             \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                              \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                            \
  X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                                                         \
  X(CU_EVENT_RECORD_EXTERNAL, 1)                                                                   \
  X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                                          \
  X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                                                  \
  X(CU_LAUNCH_ATTRIBUTE_PRIORITY, 8)                                                               \
  X(CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY, 8)                                              \
  X(CU_GRAPH_NODE_TYPE_KERNEL, 0)                                                                  \
  X(CU_GRAPH_NODE_TYPE_CONDITIONAL, 13)                                                            \
  X(CU_GRAPH_COND_TYPE_IF, 0)                                                                      \
  X(CU_GRAPH_COND_TYPE_WHILE, 1)                                                                   \
  X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                                                     \
  X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                                                      \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                              \
  X(CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                                            \
  X(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                                            \
  X(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                                           \
  X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                                                          \
  X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                                              \
  X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                                 \
  X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                                         \
  X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)
QUADREL_DRIVER_CONSTANTS(QUADREL_DECLARE_CONSTANT)

using DevicePointer = std::uint64_t;

/// CU_STREAM_LEGACY, which is also the null stream, and CU_STREAM_PER_THREAD.
constexpr std::uintptr_t legacyStream = 1;
constexpr std::uintptr_t perThreadStream = 2;

struct KernelNodeParams {
  Handle func = nullptr;
  unsigned gridDimX = 1, gridDimY = 1, gridDimZ = 1;
  unsigned blockDimX = 1, blockDimY = 1, blockDimZ = 1;
  unsigned sharedMemBytes = 0;
  void **kernelParams = nullptr;
  void **extra = nullptr;
  Handle kern = nullptr;
  Handle ctx = nullptr;
};

/// CUgraphNodeParams, with its union holding a conditional node.
struct ConditionalNodeParams {
  int nodeType = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  int reserved[3] = {};
  std::uint64_t handle = 0;
  int type = 0;
  unsigned size = 1;
  Handle *bodies = nullptr;
  Handle ctx = nullptr;
  std::uint64_t padding[26] = {};
};

/// CUlaunchAttributeValue, holding a priority. A lower number is more urgent.
struct alignas(8) PriorityAttribute {
  int priority = 0;
  int padding[15] = {};
};

/// CUDA_MEMCPY2D, between two places in a GPU's memory.
struct RowCopy {
  struct Side {
    size_t x = 0, y = 0;
    int memoryType = CU_MEMORYTYPE_DEVICE;
    void *host = nullptr;
    DevicePointer device = 0;
    Handle array = nullptr;
    size_t pitch = 0;
  };
  Side from, to;
  size_t rowBytes = 0, rows = 0;
};

struct EdgeData {
  unsigned char fromPort = 0, toPort = 0, type = 0;
  unsigned char reserved[5] = {};
};

struct alignas(64) TensorMap {
  std::uint64_t opaque[16] = {};
};

#define QUADREL_DRIVER_FUNCTIONS(X)                                                                \
  X(cuInit, int(unsigned))                                                                         \
  X(cuDriverGetVersion, int(int *))                                                                \
  X(cuGetErrorString, int(int, const char **))                                                     \
  X(cuDeviceGetCount, int(int *))                                                                  \
  X(cuDeviceGet, int(int *, int))                                                                  \
  X(cuDeviceGetName, int(char *, int, int))                                                        \
  X(cuDeviceGetAttribute, int(int *, int, int))                                                    \
  X(cuDeviceTotalMem_v2, int(size_t *, int))                                                       \
  X(cuDevicePrimaryCtxRetain, int(Handle *, int))                                                  \
  X(cuCtxPushCurrent_v2, int(Handle))                                                              \
  X(cuCtxPopCurrent_v2, int(Handle *))                                                             \
  X(cuCtxGetCurrent, int(Handle *))                                                                \
  X(cuMemGetInfo_v2, int(size_t *, size_t *))                                                      \
  X(cuMemAlloc_v2, int(DevicePointer *, size_t))                                                   \
  X(cuMemFree_v2, int(DevicePointer))                                                              \
  X(cuMemAllocHost_v2, int(void **, size_t))                                                       \
  X(cuMemFreeHost, int(void *))                                                                    \
  X(cuMemcpyHtoDAsync_v2, int(DevicePointer, const void *, size_t, Handle))                        \
  X(cuMemcpyDtoHAsync_v2, int(void *, DevicePointer, size_t, Handle))                              \
  X(cuMemcpyDtoDAsync_v2, int(DevicePointer, DevicePointer, size_t, Handle))                       \
  X(cuMemcpy2DAsync_v2, int(const RowCopy *, Handle))                                              \
  X(cuMemsetD8Async, int(DevicePointer, unsigned char, size_t, Handle))                            \
  X(cuStreamCreate, int(Handle *, unsigned))                                                       \
  X(cuStreamDestroy_v2, int(Handle))                                                               \
  X(cuStreamSynchronize, int(Handle))                                                              \
  X(cuStreamGetId, int(Handle, unsigned long long *))                                              \
  X(cuStreamWaitEvent, int(Handle, Handle, unsigned))                                              \
  X(cuStreamBeginCaptureToGraph,                                                                   \
    int(Handle, Handle, const Handle *, const EdgeData *, size_t, int))                            \
  X(cuStreamGetCaptureInfo_v3,                                                                     \
    int(Handle, int *, std::uint64_t *, Handle *, const Handle **, const EdgeData **, size_t *))   \
  X(cuStreamUpdateCaptureDependencies_v2,                                                          \
    int(Handle, Handle *, const EdgeData *, size_t, unsigned))                                     \
  X(cuThreadExchangeStreamCaptureMode, int(int *))                                                 \
  X(cuStreamEndCapture, int(Handle, Handle *))                                                     \
  X(cuEventCreate, int(Handle *, unsigned))                                                        \
  X(cuEventDestroy_v2, int(Handle))                                                                \
  X(cuEventRecord, int(Handle, Handle))                                                            \
  X(cuEventRecordWithFlags, int(Handle, Handle, unsigned))                                         \
  X(cuEventQuery, int(Handle))                                                                     \
  X(cuEventSynchronize, int(Handle))                                                               \
  X(cuEventElapsedTime, int(float *, Handle, Handle))                                              \
  X(cuModuleLoadData, int(Handle *, const void *))                                                 \
  X(cuModuleUnload, int(Handle))                                                                   \
  X(cuModuleGetFunction, int(Handle *, Handle, const char *))                                      \
  X(cuFuncGetName, int(const char **, Handle))                                                     \
  X(cuKernelGetName, int(const char **, Handle))                                                   \
  X(cuGraphKernelNodeGetParams_v2, int(Handle, KernelNodeParams *))                                \
  X(cuGraphKernelNodeSetAttribute, int(Handle, int, const PriorityAttribute *))                    \
  X(cuFuncSetAttribute, int(Handle, int, int))                                                     \
  X(cuLaunchKernel, int(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
                        unsigned, Handle, void **, void **))                                       \
  X(cuGraphCreate, int(Handle *, unsigned))                                                        \
  X(cuGraphDestroy, int(Handle))                                                                   \
  X(cuGraphAddKernelNode_v2,                                                                       \
    int(Handle *, Handle, const Handle *, size_t, const KernelNodeParams *))                       \
  X(cuGraphAddNode_v2,                                                                             \
    int(Handle *, Handle, const Handle *, const EdgeData *, size_t, ConditionalNodeParams *))      \
  X(cuGraphAddChildGraphNode, int(Handle *, Handle, const Handle *, size_t, Handle))               \
  X(cuGraphAddDependencies_v2,                                                                     \
    int(Handle, const Handle *, const Handle *, const EdgeData *, size_t))                         \
  X(cuGraphConditionalHandleCreate, int(std::uint64_t *, Handle, Handle, unsigned, unsigned))      \
  X(cuGraphGetNodes, int(Handle, Handle *, size_t *))                                              \
  X(cuGraphNodeGetType, int(Handle, int *))                                                        \
  X(cuGraphInstantiateWithFlags, int(Handle *, Handle, std::uint64_t))                             \
  X(cuGraphExecKernelNodeSetParams_v2, int(Handle, Handle, const KernelNodeParams *))              \
  X(cuGraphExecDestroy, int(Handle))                                                               \
  X(cuGraphLaunch, int(Handle, Handle))                                                            \
  X(cuUserObjectCreate, int(Handle *, void *, void (*)(void *), unsigned, unsigned))               \
  X(cuGraphRetainUserObject, int(Handle, Handle, unsigned, unsigned))                              \
  X(cuTensorMapEncodeTiled,                                                                        \
    int(TensorMap *, int, unsigned, void *, const std::uint64_t *, const std::uint64_t *,          \
        const unsigned *, const unsigned *, int, int, int, int))                                   \
  X(cuTensorMapEncodeIm2col,                                                                       \
    int(TensorMap *, int, unsigned, void *, const std::uint64_t *, const std::uint64_t *,          \
        const int *, const int *, unsigned, unsigned, const unsigned *, int, int, int, int))

struct Driver {
  QUADREL_DRIVER_FUNCTIONS(QUADREL_DECLARE_FUNCTION)
};

/// Loads and initialises the driver. Throws a DeviceError if it is missing or too old, or if it
/// sees no GPU.
const Driver &driver();
/// Loads the driver, and does not initialise it: a process that is forked after that could not use
/// a GPU. Null if it is missing or too old.
const Driver *uninitialisedDriver();
/// The newest CUDA that the driver supports: 12040 for 12.4. It is 0 if there is no usable driver.
int driverVersion();
/// Throws a DeviceError, "cannot <action>: <reason>", unless the driver's status is success.
void check(int status, std::string_view action);

} // namespace quadrel::runtime::api
