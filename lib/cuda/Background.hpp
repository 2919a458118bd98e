#pragma once

#include "lib/cuda/Program.hpp"

#include <algorithm>

namespace quadrel::cuda {

/// Whether any task is meant to run beside the others. Such a program's graph has branches.
inline bool hasBackground(const Program &program) {
  return std::ranges::any_of(program.main, [](const Step &step) {
    const auto *task = std::get_if<Task>(&step.action);
    return task != nullptr && task->isBackground;
  });
}

} // namespace quadrel::cuda
