// quadrel-opt runs the compiler's passes on MLIR text, as mlir-opt does.

#include "compiler/graph/Pipeline.hpp"
#include "compiler/graph/dialect/Dialect.hpp"
#include "compiler/tile/dialect/Dialect.hpp"
#include "compiler/tile/pipeline/Allocate.hpp"
#include "compiler/tile/pipeline/Overlap.hpp"
#include "compiler/tile/pipeline/Prefetch.hpp"

#include <llvm/Support/CommandLine.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

namespace {

using namespace quadrel;
using namespace quadrel::compiler;
namespace cl = llvm::cl;

/// Every dialect and pass of the compiler is registered here.
void registerAll(mlir::DialectRegistry &registry, const Options &options,
                 const BackEndTraits &traits) {
  registry.insert<mlir::func::FuncDialect, graph::GraphDialect, tiled::TileDialect>();
  mlir::registerPass(tiled::createAllocatePass);
  static cl::opt<int> inFlight("in-flight", cl::desc("A tile's bytes for prefetching"));
  mlir::registerPass([] { return tiled::createPrefetchPass(inFlight); });
  mlir::registerPass([] { return tiled::createOverlapPass(inFlight); });
  const size_t count = graph::createPasses(options, traits).size();
  for (size_t i = 0; i < count; ++i)
    mlir::registerPass([&, i] { return std::move(graph::createPasses(options, traits)[i]); });
}

} // namespace

int main(int argc, char **argv) {
  Options options;
  cl::opt<Precision, true> precision(
      "precision", cl::location(options.precision), cl::desc("What f32 is lowered to"),
      cl::values(clEnumValN(Precision::F16, "f16", ""), clEnumValN(Precision::BF16, "bf16", "")));
  cl::list<std::string, std::vector<std::string>> keepF32("keep-f32", cl::location(options.keepF32),
                                                          cl::desc("Nodes that are not lowered"));
  cl::list<std::string> taken("takes", cl::CommaSeparated,
                              cl::desc("The composites that the back end takes whole"));
  BackEndTraits traits{[&](const ir::Op &op, const std::vector<TensorType> &) {
                         return llvm::is_contained(taken, ir::nameOf(op));
                       },
                       true};
  traits.longestLine = 1024;
  traits.mostUnrolledOps = 100;
  traits.multipliesI8 = true;
  traits.convertsToF8 = true;
  cl::opt<bool, true> prefersF16("prefers-f16", cl::location(traits.prefersF16),
                                 cl::desc("Whether a precision of f16 lowers bf16"));
  traits.mostGroupedRows = 4;
  traits.mostShuffledNorm = 64;
  mlir::DialectRegistry registry;
  registerAll(registry, options, traits);
  // The compiler, too, runs its passes on one thread.
  std::string oneThread = "--mlir-disable-threading";
  std::vector<char *> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, oneThread.data());
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc + 1, arguments.data(), "Quadrel's passes", registry));
}
