// A transfer to or from Streaming Memory keeps the tiles that hold its tensor busy. The others go
// on, so a program that gives its transfers tiles of their own overlaps them with its compute.
#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::mapped {

/// Gives each Start among a chip's steps its Wait: before the first later step that needs one of
/// its tiles, or else at the end. Branches and loops have theirs already.
void insertWaits(std::vector<tile::Step> &steps, const tile::Program &program);

} // namespace quadrel::mapped
