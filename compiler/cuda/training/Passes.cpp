#include "compiler/cuda/training/Passes.hpp"

#include "compiler/kernel/InPlace.hpp"

namespace quadrel::compiler::gpu {
namespace {

void arrangeBlock(KernelProgram &program, Block &block) {
  for (Step &step : block.steps)
    if (auto *loop = std::get_if<Loop>(&step)) {
      arrangeBlock(program, loop->body);
    } else if (auto *branch = std::get_if<Branch>(&step)) {
      arrangeBlock(program, branch->thenBlock);
      arrangeBlock(program, branch->elseBlock);
    }
  hoistSteps(program, block);
  keepWinners(program, block);
  rematerialise(program, block);
  mergeSums(program, block);
}

} // namespace

void arrangeTrainingStep(KernelProgram &program) {
  arrangeBlock(program, program.main);
  updateInPlace(program);
}

} // namespace quadrel::compiler::gpu
