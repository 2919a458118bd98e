#pragma once

#include <cstdint>
#include <cstdlib>

namespace quadrel::tile {

/// In bytes, on the host.
constexpr int64_t cacheLine = 64;
/// A codelet may load so many bytes from a block's last element on, so memory must follow a block.
constexpr int64_t vectorReach = 32;

/// Whether codelets use AVX-512, with its 32 wide registers and its masks. They are shaped for the
/// host that writes them, and give the same bits on any other. QUADREL_NO_AVX512 lets one host test
/// both shapes.
inline bool hostHasWideVectors() {
  static const bool has =
      __builtin_cpu_supports("avx512bw") != 0 && std::getenv("QUADREL_NO_AVX512") == nullptr;
  return has;
}

} // namespace quadrel::tile
