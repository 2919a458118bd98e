#include "compiler/graph/Pipeline.hpp"

#include "compiler/graph/Export.hpp"
#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/kernel/InPlace.hpp"
#include "compiler/mlir/Support.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Makes an MLIR pass of a plain function.
class FunctionPass : public mlir::PassWrapper<FunctionPass, mlir::OperationPass<FuncOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FunctionPass)

  FunctionPass(llvm::StringRef name, std::function<void(FuncOp)> body)
      : name_(name), body_(std::move(body)) {}

  llvm::StringRef getName() const override { return name_; }
  llvm::StringRef getArgument() const override { return name_; }

  void runOnOperation() override {
    try {
      body_(getOperation());
    } catch (const std::exception &error) {
      mlir::emitError(getOperation().getLoc()) << name_ << ": " << error.what();
      signalPassFailure();
    }
  }

private:
  llvm::StringRef name_;
  std::function<void(FuncOp)> body_;
};

using NamedPass = std::pair<llvm::StringRef, std::function<void(FuncOp)>>;

std::vector<NamedPass> passesOf(Phase phase, const Options &options, const BackEndTraits &traits) {
  const NamedPass simplifyPass{"graph-simplify", simplify};
  if (phase == Phase::Graph)
    return {simplifyPass,
            {"graph-recognise-norms", recogniseNorms},
            {"graph-recognise-gelu", recogniseGelu},
            simplifyPass,
            {"graph-recognise-gathered-products", recogniseGatheredProducts},
            {"graph-recognise-attention", recogniseAttention},
            {"graph-recognise-attention-gradients",
             [&](FuncOp main) { recogniseAttentionGradients(main, traits); }},
            {"graph-sink-transposes", sinkTransposes},
            simplifyPass,
            {"graph-simplify-attention", [&](FuncOp main) { simplifyAttention(main, traits); }},
            {"graph-narrow-producers", narrowProducers},
            {"graph-merge-contractions", [&](FuncOp main) { mergeContractions(main, traits); }}};
  return {
      {"graph-lower-precision", [&](FuncOp main) { lowerPrecision(main, options, traits); }},
      {"graph-pack-weights", [&](FuncOp main) { packWeights(main, options); }},
      {"graph-unroll-loops", [&](FuncOp main) { unrollLoops(main, traits); }},
      {"graph-group-gathered-rows", [&](FuncOp main) { groupGatheredRows(main, traits); }},
      {"graph-expand-shuffled-norms", [&](FuncOp main) { expandShuffledNorms(main, traits); }},
      {"graph-expand-composites", [&](FuncOp main) { expandComposites(main, traits); }},
      {"graph-split-long-lines", [&](FuncOp main) { splitLongLines(main, traits); }},
      simplifyPass,
      {"graph-remove-barriers", removeBarriers},
      {"graph-quantise-products", [&](FuncOp main) { quantiseProducts(main, traits); }},
      {"graph-recognise-float8-casts", [&](FuncOp main) { recogniseFloat8Casts(main, traits); }},
      {"graph-raise-views", raiseViews},
      {"graph-insert-copies", insertCopies},
      {"graph-hoist-constants", hoistConstants},
      {"graph-shape-anchors", shapeAnchors},
      {"graph-fuse-kernels", fuseKernels}};
}

void runPhase(FuncOp function, Phase phase, const Options &options, const BackEndTraits &traits) {
  auto passes = mlir::PassManager::on<FuncOp>(function.getContext());
  passes.enableVerifier(options.verifyEachPass);
  for (const auto &[name, body] : passesOf(phase, options, traits))
    passes.addPass(std::make_unique<FunctionPass>(name, body));
  runPasses(passes, function);
  compiler::verify(function);
  if (options.emits(phase))
    options.emit(toText(function, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope()));
}

} // namespace

std::vector<std::unique_ptr<mlir::Pass>> createPasses(const Options &options,
                                                      const BackEndTraits &traits) {
  std::vector<std::unique_ptr<mlir::Pass>> passes;
  std::set<llvm::StringRef> names;
  for (const Phase phase : {Phase::Graph, Phase::Fused})
    for (const auto &[name, body] : passesOf(phase, options, traits))
      if (names.insert(name).second)
        passes.push_back(std::make_unique<FunctionPass>(name, body));
  return passes;
}

} // namespace quadrel::compiler::graph

namespace quadrel::compiler {

KernelProgram lowerToKernels(const ir::Module &module, const Options &options,
                             const BackEndTraits &traits) {
  const std::unique_ptr<mlir::MLIRContext> context = makeContext();
  mlir::OwningOpRef<graph::FuncOp> main = graph::importFunction(*context, *module.function);
  // Setting them one by one would copy the whole list each time.
  mlir::Builder builder(context.get());
  std::vector<mlir::DictionaryAttr> attributes(main->getNumResults());
  for (const auto &[output, parameter] : module.updates)
    attributes[output] = builder.getDictionaryAttr(
        builder.getNamedAttr(graph::overwritesAttribute, builder.getI64IntegerAttr(parameter)));
  main->setAllResultAttrs(attributes);
  if (module.training)
    (*main)->setAttr(graph::trainingAttribute, builder.getUnitAttr());
  graph::runPhase(*main, Phase::Graph, options, traits);
  graph::runPhase(*main, Phase::Fused, options, traits);
  KernelProgram program = graph::exportProgram(*main, module);
  updateInPlace(program);
  return program;
}

} // namespace quadrel::compiler
