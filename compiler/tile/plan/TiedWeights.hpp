// A weight is tied if products read it transposed and other ops read it as it is, as with an
// embedding table that also gives the logits. The products then take it as it is too. It is stored
// once, and no run has to transpose it.
#pragma once

#include "compiler/tile/plan/Space.hpp"

#include <set>

namespace quadrel::compiler {

using TiedWeights = std::set<TensorId>;

TiedWeights tiedWeightsOf(const KernelProgram &program);

/// Whether the kernel is such a product.
bool readsTied(const Kernel &kernel, const TiedWeights &tied);

/// Restates the space of such a product, which describeContract() gave.
void readAsStored(Space &space);

} // namespace quadrel::compiler
