#pragma once

#include "poplar/library/Call.hpp"
#include "quadrel/graph/Neural.hpp"

namespace quadrel::nn {

ir::Value activate(NonLinearityType type, ir::Value x);

} // namespace quadrel::nn
