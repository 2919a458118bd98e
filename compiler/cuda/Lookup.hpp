// The anchors that only move elements: Elementwise, Assemble and Gather. Any element of theirs can
// be found alone, by a kernel of their own or by one into which they are inlined.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

bool isLookup(const Anchor &anchor);

/// How many neighbours in a row are found at once: a power of two that divides the last axis.
int64_t pieceOf(const Kernel &kernel);

/// Statements that put PIECE elements of the anchor, from (row, column) on, at `values + first`.
/// They read input i as `a.x<i>`. PIECE divides `piece`, which divides pieceOf(kernel).
std::string lookupStatements(const Context &context, const Kernel &kernel, int64_t piece);

} // namespace quadrel::compiler::gpu
