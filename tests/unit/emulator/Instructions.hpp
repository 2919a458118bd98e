// The PTX that kernels for sm_80 use, after NVIDIA's description of the instruction set.
#pragma once

#include "tests/unit/emulator/Hooks.hpp"

namespace quadrel::emulator {

/// Ends the process if the text starts with no known instruction.
Instruction findInstruction(const char *text);

/// Drops the asynchronous copies that the last block did not wait for.
void forgetCopies();

} // namespace quadrel::emulator
