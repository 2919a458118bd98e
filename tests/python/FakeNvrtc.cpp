// Stands in for NVRTC 12.MINOR, which knows sm_90 and no later card. It compiles nothing.

#include "runtime/cuda/api/Nvrtc.hpp"

namespace {

int answer(std::string_view function, int *first, int *second) {
  if (function == "nvrtcVersion") {
    *first = 12;
    *second = MINOR;
  } else if (function == "nvrtcGetNumSupportedArchs") {
    *first = 1;
  } else if (function == "nvrtcGetSupportedArchs") {
    *first = 90;
  } else {
    return 1;
  }
  return 0;
}

} // namespace

#define DEFINE(name, ...)                                                                          \
  extern "C" int name(int *first, int *second) { return answer(#name, first, second); }
QUADREL_NVRTC_FUNCTIONS(DEFINE)
