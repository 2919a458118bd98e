#pragma once

#include "lib/train/Forward.hpp"

namespace quadrel::train {

/// Adds the forward and the backward pass of `count` micro-batches to the arguments' function.
///
/// An input that is larger than the forward pass takes is cut along its first axis. Micro-batch i
/// has the counter `counter * count + i`, and the statistics that the one before it left. The loss
/// and the gradients are sums over the micro-batches, and the fault is the greatest.
///
/// If they can run apart, `step` gets the name of their loop.
Forward::Results sumOverMicroBatches(const Forward &forward, const Forward::Arguments &arguments,
                                     int64_t count, ir::TrainingStep &step);

} // namespace quadrel::train
