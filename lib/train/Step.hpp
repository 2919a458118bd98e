// A whole training step as one module: forward, backward, and the update in place.
#pragma once

#include "lib/frontend/ModuleText.hpp"
#include "lib/train/Forward.hpp"
#include "quadrel/TrainingOptions.hpp"

namespace quadrel::train {

/// The sources of the optimiser's nodes start with this. They are to stay in f32.
inline constexpr std::string_view updatePrefix = "update/";

// The step's scalars. With the trained weights, their slots and the statistics, they are its
// parameters in buffers, and a checkpoint has them under the same names.

/// i64: how many steps have been taken, and how many of them were not skipped.
inline constexpr const char *stepsName = "training/steps";
inline constexpr const char *updatesName = "training/updates";
/// u64.
inline constexpr const char *seedName = "training/seed";
/// f32, and i64: the loss scale, and the steps since it changed.
inline constexpr const char *scaleName = "training/loss_scale";
inline constexpr const char *scaleAgeName = "training/loss_scale_age";
/// The input that follows the model's own: a scalar in f32, or in f64 if the loss is.
inline constexpr const char *rateName = "training/learning_rate";

/// Their values before the first step.
std::map<std::string, Array> firstScalars(uint64_t seed);

/// The name of a slot of a weight.
std::string slotName(std::string_view slot, std::string_view weight);

/// The step over `microBatches` applications of `forward`, to inputs of these types. Its first
/// output is the mean loss. With `scalesLoss`, a step whose gradients overflow is skipped, and
/// halves the scale.
frontend::NamedModule stepOf(const Forward &forward, const std::vector<TensorType> &inputs,
                             int64_t microBatches, const TrainingOptions &options, bool scalesLoss);

} // namespace quadrel::train
