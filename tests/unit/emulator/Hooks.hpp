// What a kernel that was compiled for the host asks of the emulator. It includes nothing, so that
// kernels compile quickly.
#pragma once

namespace quadrel::emulator {

/// One PTX instruction, on pointers to its operands in the order of their constraints.
using Instruction = void (*)(void *const *operands);

struct Hooks {
  unsigned thread = 0;
  unsigned block = 0;
  unsigned char *shared = nullptr;
  void (*syncThreads)() = nullptr;
  /// Waits for the warp, and gives the value that `lane` brought.
  unsigned long long (*shuffle)(unsigned long long value, unsigned lane) = nullptr;
  Instruction (*find)(const char *text) = nullptr;
};

} // namespace quadrel::emulator
