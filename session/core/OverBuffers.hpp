#pragma once

#include "quadrel/core/Device.hpp"

namespace quadrel::core::detail {

/// As overBuffers(). A GPU writes an ordinary output to a new buffer wherever that lies, so for one
/// the outputs that take over no input's buffer stay as they are.
Model withResidentInputs(const Model &model, const Donations &donations, bool isForGpu);

} // namespace quadrel::core::detail
