// What this folder's files share of LLVM.
#pragma once

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

namespace quadrel::vertex {

/// A context whose errors are kept to be thrown, where LLVM's own would end the process.
class Context : public llvm::LLVMContext {
public:
  Context();

  std::unique_ptr<llvm::Module> parse(const std::string &bitcode);
  void link(llvm::Module &into, std::unique_ptr<llvm::Module> more, bool onlyNeeded = false);
  /// Links definitions in LLVM's own language.
  void linkText(llvm::Module &into, const std::string &text);
  /// Throws a CodeletError if LLVM has reported an error.
  void check();

private:
  std::string errors_;
};

/// The function of quadrel/Vertex.hpp through which a vertex reaches a field's elements.
constexpr const char *fieldFunction = "quadrelField";
/// The call, if the value is a call of that.
llvm::CallInst *asField(llvm::Value *value);

/// Runs a pipeline, as `opt -passes` spells it. No loop is unrolled or vectorised.
void runPasses(llvm::Module &module, const char *pipeline);
/// Makes every definition private to the module, except those whose names begin so.
void internalise(llvm::Module &module, llvm::StringRef prefix);
std::vector<llvm::Instruction *> instructionsOf(llvm::Module &module);
/// "file.cpp:12", in the vertex's own source rather than in a header of ours or the system's.
std::string locationOf(const llvm::Instruction &instruction);

} // namespace quadrel::vertex
