#pragma once

#include "compiler/tile/codelet/Emitter.hpp"

namespace quadrel::compiler::codelet {

/// The numbers that bytes stand for in a product of 8 bits: i32 for integers, and f32 for floats.
Val decode(const Val &codes, DType encoding);

} // namespace quadrel::compiler::codelet
