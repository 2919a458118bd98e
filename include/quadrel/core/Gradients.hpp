// Reverse-mode differentiation. A gradient is ordinary values of the same function, so it can be an
// output, feed an update, or be differentiated again.
#pragma once

#include "quadrel/core/Builder.hpp"

namespace quadrel::core {

/// The gradient of a float scalar with respect to each of `inputs`, which may be any float values.
/// It is zero where the loss does not depend on one. Throws Unsupported for a loop on the way whose
/// number of trips depends on data.
QUADREL_API Values grad(const Value &loss, const Values &inputs);

/// The same for the sum of `outputs[i] * cotangents[i]`: a vector-Jacobian product.
QUADREL_API Values vjp(const Values &outputs, const Values &cotangents, const Values &inputs);

/// The same elements, through which no gradient flows.
QUADREL_API Value stopGradient(const Value &x);

} // namespace quadrel::core
