// The part of NCCL that Quadrel uses, as of version 2.18.
#pragma once

#include "runtime/cuda/api/Declare.hpp"

namespace quadrel::runtime::api {

#define QUADREL_NCCL_CONSTANTS(X)                                                                  \
  X(ncclUint8, 1)                                                                                  \
  X(ncclFloat32, 7)                                                                                \
  X(ncclFloat64, 8)                                                                                \
  X(ncclSum, 0)                                                                                    \
  X(ncclInvalidUsage, 5)
QUADREL_NCCL_CONSTANTS(QUADREL_DECLARE_CONSTANT)

struct UniqueId {
  char bytes[128] = {};
};

#define QUADREL_NCCL_FUNCTIONS(X)                                                                  \
  X(ncclGetUniqueId, int(UniqueId *))                                                              \
  X(ncclCommInitRank, int(Handle *, int, UniqueId, int))                                           \
  X(ncclCommDestroy, int(Handle))                                                                  \
  X(ncclGetErrorString, const char *(int))                                                         \
  X(ncclGroupStart, int())                                                                         \
  X(ncclGroupEnd, int())                                                                           \
  X(ncclAllReduce, int(const void *, void *, size_t, int, int, Handle, Handle))                    \
  X(ncclAllGather, int(const void *, void *, size_t, int, Handle, Handle))                         \
  X(ncclBroadcast, int(const void *, void *, size_t, int, int, Handle, Handle))                    \
  X(ncclSend, int(const void *, size_t, int, int, Handle, Handle))                                 \
  X(ncclRecv, int(void *, size_t, int, int, Handle, Handle))

struct Nccl {
  QUADREL_NCCL_FUNCTIONS(QUADREL_DECLARE_FUNCTION)
};

/// Throws a DeviceError if it is not installed.
const Nccl &nccl();

} // namespace quadrel::runtime::api
