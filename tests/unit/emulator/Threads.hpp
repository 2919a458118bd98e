// The threads of a block, as fibres. Each warp runs as far as it can before the next one starts, so
// a missing barrier shows.
#pragma once

#include "tests/unit/emulator/Hooks.hpp"

#include <array>
#include <cstdint>
#include <functional>

namespace quadrel::emulator {

constexpr unsigned warpSize = 32;

Hooks &hooks();

/// Shared memory starts as NaNs. Throws if threads wait at barriers of different kinds.
void runBlock(unsigned block, unsigned threads, size_t sharedBytes,
              const std::function<void()> &kernel);

using Words = std::array<std::uint32_t, 6>;
using WarpWords = std::array<Words, warpSize>;

/// Waits for the warp, and gives what each lane brought.
const WarpWords &shareInWarp(const Words &mine);

} // namespace quadrel::emulator
