#include "compiler/mlir/Support.hpp"
#include "compiler/tile/Compile.hpp"
#include "compiler/tile/codelet/Generate.hpp"
#include "compiler/tile/pipeline/Finish.hpp"
#include "compiler/tile/pipeline/Record.hpp"
#include "compiler/tile/system/AllReduce.hpp"

namespace quadrel::compiler {

tile::System compileAllReduce(int64_t size, const Target &target, DType type, ir::Combine combine,
                              bool generateCode) {
  const std::unique_ptr<mlir::MLIRContext> context = makeContext();
  context->loadDialect<tiled::TileDialect>();
  TransferCache transfers(target);
  tile::System system{.target = target, .sharding = {.ways = target.devices}};
  for (int64_t chip = 0; chip < target.devices; ++chip) {
    const mlir::OwningOpRef<mlir::ModuleOp> module =
        mlir::ModuleOp::create(mlir::UnknownLoc::get(context.get()));
    tiled::Recorder recorder(*module);
    Lowered lowered = lowerAllReduce(size, type, combine, chip, target, recorder);
    const std::vector<CodeletSpec> codelets = lowered.codelets;

    tile::Program &program = system.chips.emplace_back(target);
    program.inputs.assign(target.devices, allReduceVectorType(size, target.devices, type));
    program.roles.assign(target.devices, ir::ParameterRole::Mutable);
    tiled::finishProgram(*module, std::move(lowered), transfers, {}, program);
    if (generateCode)
      generateBitcode(codelets, program.codelets);
    system.opsOfChips.push_back({0});
  }
  system.ops = system.chips.front().ops;
  return system;
}

} // namespace quadrel::compiler
