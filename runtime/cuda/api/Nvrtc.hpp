// The part of NVRTC that Quadrel uses.
#pragma once

#include "runtime/cuda/api/Declare.hpp"

namespace quadrel::runtime::api {

#define QUADREL_NVRTC_FUNCTIONS(X)                                                                 \
  X(nvrtcVersion, int(int *, int *))                                                               \
  X(nvrtcGetNumSupportedArchs, int(int *))                                                         \
  X(nvrtcGetSupportedArchs, int(int *))                                                            \
  X(nvrtcCreateProgram,                                                                            \
    int(Handle *, const char *, const char *, int, const char *const *, const char *const *))      \
  X(nvrtcDestroyProgram, int(Handle *))                                                            \
  X(nvrtcCompileProgram, int(Handle, int, const char *const *))                                    \
  X(nvrtcGetProgramLogSize, int(Handle, size_t *))                                                 \
  X(nvrtcGetProgramLog, int(Handle, char *))                                                       \
  X(nvrtcGetCUBINSize, int(Handle, size_t *))                                                      \
  X(nvrtcGetCUBIN, int(Handle, char *))

struct Nvrtc {
  QUADREL_NVRTC_FUNCTIONS(QUADREL_DECLARE_FUNCTION)
  /// 1204 for 12.4.
  int version = 0;
};

/// The first installed copy that can compile Quadrel's kernels for sm_<arch>. Throws a DeviceError
/// that names the version needed if there is none. It needs no GPU.
const Nvrtc &nvrtc(int arch);

} // namespace quadrel::runtime::api
