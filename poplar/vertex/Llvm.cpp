#include "poplar/vertex/Llvm.hpp"

#include "lib/support/Fail.hpp"
#include "quadrel/graph/Errors.hpp"

#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/SourceMgr.h>

namespace quadrel::vertex {

Context::Context() {
  setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo *diagnostic, void *errors) {
        if (diagnostic->getSeverity() != llvm::DS_Error)
          return;
        llvm::raw_string_ostream stream(*static_cast<std::string *>(errors));
        llvm::DiagnosticPrinterRawOStream printer(stream);
        diagnostic->print(printer);
      },
      &errors_);
}

std::unique_ptr<llvm::Module> Context::parse(const std::string &bitcode) {
  auto module = llvm::parseBitcodeFile({bitcode, "codelets"}, *this);
  if (!module)
    fail<CodeletError>("cannot read compiled codelets, which need clang {} or older: {}",
                       LLVM_VERSION_MAJOR, llvm::toString(module.takeError()));
  return std::move(*module);
}

void Context::link(llvm::Module &into, std::unique_ptr<llvm::Module> more, bool onlyNeeded) {
  llvm::Linker::linkModules(into, std::move(more),
                            onlyNeeded ? llvm::Linker::LinkOnlyNeeded : llvm::Linker::None);
  check();
}

void Context::linkText(llvm::Module &into, const std::string &text) {
  llvm::SMDiagnostic error;
  auto more = llvm::parseAssemblyString(text, error, *this);
  if (!more)
    fail<Error>("internal error in '{}': {}", error.getLineContents().str(),
                error.getMessage().str());
  more->setTargetTriple(into.getTargetTriple());
  more->setDataLayout(into.getDataLayout());
  link(into, std::move(more));
}

void Context::check() {
  if (!errors_.empty())
    fail<CodeletError>("cannot compile codelets: {}", errors_);
}

llvm::CallInst *asField(llvm::Value *value) {
  auto *call = llvm::dyn_cast<llvm::CallInst>(value);
  const llvm::Function *callee = call != nullptr ? call->getCalledFunction() : nullptr;
  return callee != nullptr && callee->getName() == fieldFunction ? call : nullptr;
}

void runPasses(llvm::Module &module, const char *pipeline) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMPassBuilderOptionsSetLoopUnrolling(options, 0);
  LLVMPassBuilderOptionsSetLoopInterleaving(options, 0);
  LLVMPassBuilderOptionsSetLoopVectorization(options, 0);
  LLVMPassBuilderOptionsSetSLPVectorization(options, 0);
  llvm::Error error = llvm::unwrap(LLVMRunPasses(llvm::wrap(&module), pipeline, nullptr, options));
  LLVMDisposePassBuilderOptions(options);
  if (error)
    fail<Error>("internal error: {}", llvm::toString(std::move(error)));
}

void internalise(llvm::Module &module, llvm::StringRef prefix) {
  for (llvm::GlobalValue &value : module.global_values())
    if (!value.isDeclaration() && !value.getName().starts_with(prefix) &&
        !value.getName().starts_with("llvm."))
      value.setLinkage(llvm::GlobalValue::InternalLinkage);
}

std::vector<llvm::Instruction *> instructionsOf(llvm::Module &module) {
  std::vector<llvm::Instruction *> all;
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      all.push_back(&instruction);
  return all;
}

std::string locationOf(const llvm::Instruction &instruction) {
  for (const llvm::DILocation *at = instruction.getDebugLoc(); at != nullptr;
       at = at->getInlinedAt()) {
    llvm::StringRef file = at->getFilename();
    if (file.ends_with("quadrel/Vertex.hpp") || file.contains("include/c++/") ||
        file.ends_with("<entries>"))
      continue;
    file.consume_front("./");
    return at->getLine() == 0 ? file.str() : fmt::format("{}:{}", file.str(), at->getLine());
  }
  return {};
}

} // namespace quadrel::vertex
