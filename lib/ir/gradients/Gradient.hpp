// Reverse-mode differentiation, as more nodes of the same function. It comes before precision,
// folding and fusion, so a backward pass is compiled like any other code, and can be differentiated
// in its turn.
//
// At a kink the gradient is PyTorch's: 0 for Abs and Relu at 0, equal shares among the ties of a
// Min or a Max, and all to the first in a pool and to the last in a scan.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// A float value, and the gradient of some scalar with respect to it, which has the same type.
struct Seed {
  Value value;
  Value cotangent;
};

/// The gradient of that scalar with respect to each of `inputs`, which may be any float values of
/// the function. It is zero where nothing depends on one. Throws Unsupported for a loop on the way
/// whose number of trips depends on data.
std::vector<Value> pullBack(const std::vector<Seed> &seeds, const std::vector<Value> &inputs);

/// The same elements, through which no gradient flows.
Value stopGradient(Value x);

/// Whether a gradient could flow from `value` back to `input`.
bool carriesGradient(Value value, Value input);

} // namespace quadrel::ir
