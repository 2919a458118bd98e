// Micro-batches for a step that has none: its batch goes through a loop in equal parts, and the
// results are still those of the whole batch.
//
// Whatever is summed over the samples is carried by the loop. If the samples need such a sum in
// their turn, as the gradient of a mean loss needs the number of labels, an earlier loop works it
// out. A step that would take more than those two, as one with batch norm does, is left as it is.
#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// `trips` divides the samples. The loops have the form that `training` describes, and the source
/// that it names.
std::optional<KernelProgram> inMicroBatches(const KernelProgram &program,
                                            const ir::TrainingStep &training, int64_t trips);

} // namespace quadrel::compiler
