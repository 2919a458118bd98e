// Recomputation. The forward pass is cut into segments at narrow places. Only the activations that
// pass from one segment to another are kept, and the backward pass makes the others again as it
// comes to need them. The last segment is kept whole, since the backward pass begins with it.
//
// This follows fusion, so sizes are the real ones, and no later pass merges a copy with its
// original.
#pragma once

#include "compiler/training/Sweeps.hpp"

namespace quadrel::compiler {

/// A pipeline stage for each tensor that has one. That of a step is its first result's.
using TensorStages = std::unordered_map<TensorId, int64_t>;

/// The steps at which segments begin, but for the first. They make the most that is held at once as
/// small as it can be, with each kept activation counted `copies` times. About `share` of the saved
/// bytes lie before the last of them.
std::set<size_t> chooseSegments(const KernelProgram &program, const Sweeps &sweeps, double share,
                                int64_t copies);

/// The activations that the backward pass still reads as they were first made.
std::set<TensorId> keptActivations(const Sweeps &sweeps, const std::set<size_t> &segments);

/// Each copy joins the stage of its original. An activation that another stage reads is kept.
void recompute(KernelProgram &program, const Sweeps &sweeps, const std::set<size_t> &segments,
               TensorStages &stages);

/// All that for devices that have no pipeline of this kind, if the step asks for it, or leaves the
/// choice open and would not fit in `memoryBytes` otherwise.
void recomputeToFit(KernelProgram &program, const ir::TrainingStep &training, int64_t memoryBytes);

} // namespace quadrel::compiler
