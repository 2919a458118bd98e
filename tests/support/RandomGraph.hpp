#pragma once

#include "tests/support/Case.hpp"

namespace quadrel::test {

/// A graph of `steps` random steps, each of a few nodes, over every primitive and composite, every
/// type, awkward and empty shapes, and control flow. Fewer steps give the start of the same graph,
/// which helps to reduce a failure.
Case randomGraph(uint64_t seed, int steps, DType f32As = DType::F32);

/// The same graph, with some parameters resident and some overwritten by outputs of their type.
Case withRandomRoles(Case test, uint64_t seed);

/// An exact program of integers that updates a few buffers: by scatters, which can always be done
/// in place, and by swaps and arithmetic, in loops and branches too. With `gathers` it also reads
/// rows by data.
Case randomUpdates(uint64_t seed, int steps, bool gathers = false);

/// Bool to F64.
std::vector<DType> computableTypes();

} // namespace quadrel::test
