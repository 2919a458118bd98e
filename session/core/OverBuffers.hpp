#pragma once

#include "quadrel/core/Device.hpp"

namespace quadrel::core::detail {

/// As overBuffers(). Without `keepsResults`, the outputs that take over no input's buffer stay
/// ordinary outputs.
Model withResidentInputs(const Model &model, const Donations &donations, bool keepsResults);

} // namespace quadrel::core::detail
