// Stands in for NVIDIA's driver, with one card. Like the real one, it cannot be used in a process
// that was forked after cuInit.

#include "runtime/cuda/api/Driver.hpp"

#include <unistd.h>

namespace {

using namespace quadrel::runtime::api;

pid_t starter = 0;

int answer(std::string_view function, void *result) {
  if (function == "cuDriverGetVersion") {
    *static_cast<int *>(result) = 13000;
    return 0;
  }
  if (function == "cuInit" && starter == 0)
    starter = getpid();
  if (starter != getpid())
    return CUDA_ERROR_NOT_INITIALIZED;
  if (function == "cuDeviceGetCount")
    *static_cast<int *>(result) = 1;
  return 0;
}

} // namespace

#define DEFINE(name, ...)                                                                          \
  extern "C" int name(void *result) { return answer(#name, result); }
QUADREL_DRIVER_FUNCTIONS(DEFINE)
