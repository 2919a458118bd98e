// What a view allows: how many elements can be read at once, and whether strides describe it.
#pragma once

#include "compiler/kernel/Kernel.hpp"
#include "lib/cuda/Program.hpp"

#include <bit>

namespace quadrel::compiler::gpu {

/// The elements in 16 bytes, the widest access.
inline int64_t chunkOf(DType type) { return 16 / sizeOf(type); }

inline int64_t powerAbove(int64_t count) { return std::bit_ceil(static_cast<uint64_t>(count)); }

/// The greatest power of two that divides `count`, up to `limit`, which is one too.
int64_t powerDividing(int64_t count, int64_t limit);

/// Along the last axis, each aligned group of this many elements is aligned and consecutive in
/// memory. It is a power of two.
int64_t runOf(const View &view);
/// Along the last axis, each aligned group of this many elements is one element.
int64_t repeatOf(const View &view);

/// A view as matrices that lie transposed in memory.
struct Turn {
  int64_t rows = 1;
  int64_t columns = 1;
};
/// One row if the view is small, or a side is so short that the cache hides the transpose.
Turn turnOf(const View &view);

/// The view as [all other axes, last axis].
View asRows(const View &view);

/// The operand by strides, if each axis has one that is not negative, and the last is 1. Only an
/// axis in `mayRepeat` may broadcast. An axis of extent 1 gets the stride that a dense one would.
std::optional<cuda::Strided> asStrided(const Operand &operand, const Axes &mayRepeat = {});

/// Whether the right operand of a Contract, [B, K, N], runs along N in aligned chunks of `type`,
/// and would be in whole chunks along K once it was transposed. It does not broadcast.
bool isDepthMajor(const Operand &rhs, DType type);

/// Whether an operand [B, rows, K] of 16-bit floats runs along its rows in aligned chunks, and is
/// large enough for Hopper's tensor cores to read it so.
bool isTurned(const Operand &operand, DType type);

} // namespace quadrel::compiler::gpu
