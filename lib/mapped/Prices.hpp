// What an Executable's steps cost, by the machine model of lib/tile/Cost.hpp. All the chips of a
// target take each step together.
#pragma once

#include "lib/mapped/Executable.hpp"

namespace quadrel::mapped {

/// The cycles of moves between tiles and within them. Adds their exchange code to `codeBytes`.
Cycles priceExchange(const std::vector<Move> &moves, const Target &target, Axes &codeBytes);
/// One tile tells all the others which way to go.
Cycles priceDecision(const Target &target);
Cycles priceHostCopy(int64_t bytes, const Target &target);
Cycles priceRemoteCopy(int64_t bytes, const Target &target);

} // namespace quadrel::mapped
