#pragma once

#include "compiler/kernel/View.hpp"
#include "lib/tile/Transfer.hpp"

namespace quadrel::compiler {

/// Adds the words to a hash.
void mix(uint64_t &hash, std::initializer_list<int64_t> words);

/// The transfer that gives `destination` the elements of `view`, over a tensor laid out as
/// `source`. The source has no halos and no replicas. If it holds only part of the tensor, the
/// transfer moves what it holds. `wordBytes` is the target's.
///
/// The time and the memory that it takes go with the runs that it finds, which are added to `runs`.
/// Throws a DoesNotFit if either they or that sum pass a limit.
tile::Transfer buildTransfer(const tile::Layout &destination, const View &view,
                             const tile::Layout &source, int64_t elementBytes, int64_t wordBytes,
                             int64_t *runs = nullptr);

} // namespace quadrel::compiler
