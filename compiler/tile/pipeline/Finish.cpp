#include "compiler/tile/pipeline/Finish.hpp"

#include "compiler/mlir/Support.hpp"
#include "compiler/tile/pipeline/Allocate.hpp"
#include "compiler/tile/pipeline/Export.hpp"
#include "compiler/tile/pipeline/Overlap.hpp"
#include "compiler/tile/pipeline/Prefetch.hpp"
#include "compiler/tile/plan/PlaceWeights.hpp"
#include "lib/support/Interrupt.hpp"

namespace quadrel::compiler::tiled {

void finishProgram(mlir::ModuleOp module, Lowered lowered, TransferCache &transfers,
                   InFlight inFlight, tile::Program &program) {
  checkInterrupt();
  mlir::PassManager passes(module.getContext());
  if (inFlight.streamingBytes > 0)
    passes.addPass(createPrefetchPass(inFlight.streamingBytes));
  if (inFlight.linkBytes > 0)
    passes.addPass(createOverlapPass(inFlight.linkBytes));
  passes.addPass(createAllocatePass());
  runPasses(passes, module);

  program.ops = std::move(lowered.ops);
  program.remotes = std::move(lowered.remotes);
  for (const CodeletSpec &spec : lowered.codelets)
    program.codelets.push_back({nameOf(spec), codeBytes(spec, program.target)});
  exportSteps(module, transfers, program);
  placeWeights(program);
}

} // namespace quadrel::compiler::tiled
