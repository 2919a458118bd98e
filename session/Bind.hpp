// Matches a caller's inputs and sizes with a model's ports.
#pragma once

#include "lib/frontend/Segment.hpp"
#include "quadrel/Model.hpp"
#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

/// `sizes`, with the shape of each given tensor. Throws an InputError where they disagree.
Sizes withShapesOf(const Inputs &inputs, Sizes sizes);

/// `inputs`, with a placeholder for each that a run needs and lacks. Throws an InputError that
/// lists every size that nothing gives.
Inputs withPlaceholders(const Model &model, const Sizes &sizes, Inputs inputs);

/// The start of a run. Throws an InputError for an input that is unknown or missing; the importer
/// checks their types.
frontend::Bindings bind(const Model &model, const Inputs &inputs);

} // namespace quadrel::session
