// The bounds past which a model is refused. docs/operators.md states them.
#pragma once

#include <cstdint>

namespace quadrel::importer::limits {

constexpr std::int64_t rank = 32;
/// In one tensor, counting an empty axis as 1.
constexpr std::int64_t elements = std::int64_t{1} << 40;
/// Subgraphs and function calls within one another.
constexpr std::int64_t nesting = 30;
/// Imported for one segment, once functions are inlined and loops are unrolled.
constexpr std::int64_t nodes = 1'000'000;
/// In one sequence, or made by one node.
constexpr std::int64_t tensors = 100'000;
/// In the table of a tree ensemble's branches, at four for each, or of its leaves' weights.
constexpr std::int64_t treeEntries = 1 << 28;

} // namespace quadrel::importer::limits
