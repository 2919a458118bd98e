#include "poplar/vertex/Link.hpp"

#include "lib/support/Fail.hpp"

#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/ValueHandle.h>

namespace quadrel::vertex {
namespace {

constexpr const char *entryPrefix = "quadrel.entry.";

/// Files share only what one defines and another lacks. Each keeps its own inline functions, which
/// other flags may have made differ.
void keepToItself(llvm::Module &module, const llvm::Module &linked) {
  for (llvm::GlobalObject &object : module.global_objects())
    object.setComdat(nullptr);
  module.getComdatSymbolTable().clear();
  for (llvm::GlobalValue &value : module.global_values()) {
    const llvm::GlobalValue *other = linked.getNamedValue(value.getName());
    if (!value.isDeclaration() && !value.getName().starts_with("llvm.") &&
        (value.hasLinkOnceLinkage() || value.hasAvailableExternallyLinkage() ||
         (other != nullptr && !other->isDeclaration())))
      value.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  if (llvm::NamedMDNode *flags = module.getModuleFlagsMetadata())
    module.eraseNamedMetadata(flags);
  module.addModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
}

/// Inlining lets the guards and the estimates see which field each access is in.
void prepareFunctions(llvm::Module &module) {
  for (llvm::Function &function : module) {
    for (const char *hostOnly : {"target-cpu", "target-features", "tune-cpu"})
      function.removeFnAttr(hostOnly);
    if (function.isDeclaration())
      continue;
    function.removeFnAttr(llvm::Attribute::OptimizeNone);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr("function-inline-threshold", "10000");
    // The optimiser must not bring in calls of what a tile lacks.
    for (const char *name : {"strlen", "wcslen", "bcmp", "memchr", "printf", "sincos", "sincosf"})
      function.addFnAttr(std::string("no-builtin-") + name);
  }
  if (llvm::Function *field = module.getFunction(fieldFunction))
    field->setSpeculatable();
}

/// Turns puts and putchar into printf, and widens the halves that it is given.
void unifyPrinting(llvm::Module &module) {
  for (llvm::Instruction *instruction : instructionsOf(module)) {
    auto *call = llvm::dyn_cast<llvm::CallInst>(instruction);
    const llvm::StringRef name = call != nullptr ? call->getCalledOperand()->getName() : "";
    if (name != "printf" && name != "puts" && name != "putchar")
      continue;
    llvm::IRBuilder<> builder(call);
    std::vector<llvm::Value *> arguments;
    if (name != "printf")
      arguments.push_back(builder.CreateGlobalString(name == "puts" ? "%s\n" : "%c"));
    for (llvm::Value *value : call->args())
      arguments.push_back(
          value->getType()->isHalfTy() ? builder.CreateFPExt(value, builder.getDoubleTy()) : value);
    auto *type = llvm::FunctionType::get(builder.getInt32Ty(), builder.getPtrTy(), true);
    call->replaceAllUsesWith(
        builder.CreateCall(module.getOrInsertFunction("printf", type), arguments));
    call->eraseFromParent();
  }
}

/// No code runs before a vertex, so a global that the optimiser could not work out has no value.
void dropInitialisers(llvm::Module &module) {
  std::vector<llvm::WeakVH> initialised;
  for (const llvm::Instruction *instruction : instructionsOf(module))
    if (instruction->getFunction()->getSection() == ".text.startup")
      for (llvm::Value *operand : instruction->operands())
        if (auto *global = llvm::dyn_cast<llvm::GlobalVariable>(operand->stripInBoundsOffsets());
            global != nullptr && !global->isConstant())
          initialised.emplace_back(global);
  for (const char *name :
       {"llvm.global_ctors", "llvm.global_dtors", "llvm.used", "llvm.compiler.used"})
    if (llvm::GlobalVariable *list = module.getNamedGlobal(name))
      list->eraseFromParent();
  runPasses(module, "globaldce");
  for (const llvm::Value *global : initialised)
    if (global != nullptr)
      fail<Unsupported>("the codelets' global '{}' needs code to initialise it: make it constexpr",
                        llvm::demangle(global->getName()));
}

void requireSupported(const llvm::Instruction &instruction) {
  const auto place = [&] {
    const std::string location = locationOf(instruction);
    return location.empty() ? "the codelets" : location;
  };
  const auto refuse = [&](std::string_view what) {
    fail<Unsupported>("{}: a vertex cannot use {}", place(), what);
  };
  if (const auto *local = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
      local != nullptr && !local->isStaticAlloca())
    refuse("an array whose length is not a constant");
  if (const llvm::Type *type = instruction.getType();
      type->isFloatingPointTy() && type->getPrimitiveSizeInBits() > 64)
    refuse("a float of more than 64 bits");
  if (const auto *call = llvm::dyn_cast<llvm::CallBase>(&instruction);
      call != nullptr && call->getIntrinsicID() == llvm::Intrinsic::vastart)
    refuse("a function with a variable number of arguments");
  for (const llvm::Value *operand : instruction.operands()) {
    const auto *global = llvm::dyn_cast<llvm::GlobalValue>(operand->stripInBoundsOffsets());
    if (global == nullptr)
      continue;
    const llvm::StringRef name = global->getName();
    if (global->isDeclaration() && !name.starts_with("llvm.") && name != fieldFunction &&
        name != "printf" && !isMathFunction(name) && !isAbort(name))
      fail<CodeletError>("{}: undefined symbol '{}': a tile has no heap, and of the C library only "
                         "<math.h>, printf, assert, memcpy, memmove and memset",
                         place(), llvm::demangle(name));
    if (const auto *store = llvm::dyn_cast<llvm::StoreInst>(&instruction);
        store != nullptr && store->getPointerOperand() == operand)
      refuse(fmt::format("the static variable '{}' to keep a value: make it a field",
                         llvm::demangle(name)));
  }
}

} // namespace

std::string entryOf(mapped::Index vertexClass) { return entryPrefix + std::to_string(vertexClass); }

std::unique_ptr<llvm::Module> linkVertices(Context &context, const mapped::Graph &graph,
                                           const std::set<mapped::Index> &classes) {
  auto linked = std::make_unique<llvm::Module>("vertices", context);
  for (size_t codelet = 0; codelet < graph.codelets.size(); ++codelet) {
    std::unique_ptr<llvm::Module> module = context.parse(graph.codelets[codelet]);
    for (const mapped::Index index : classes)
      if (graph.classes[index].codelet == codelet)
        module->getFunction(graph.classes[index].entry)->setName(entryOf(index));
    keepToItself(*module, *linked);
    context.link(*linked, std::move(module));
  }
  internalise(*linked, entryPrefix);
  unifyPrinting(*linked);
  prepareFunctions(*linked);
  runPasses(*linked, "globaldce,default<O2>,globalopt");
  dropInitialisers(*linked);
  for (const llvm::Instruction *instruction : instructionsOf(*linked))
    requireSupported(*instruction);
  return linked;
}

bool isMathFunction(llvm::StringRef name) {
  static const std::set<llvm::StringRef> names{
      "acos",  "acosh", "asin",  "asinh", "atan",      "atan2",  "atanh",     "cbrt",   "cos",
      "cosh",  "erf",   "erfc",  "exp",   "exp10",     "exp2",   "expm1",     "fdim",   "fmod",
      "frexp", "hypot", "ilogb", "ldexp", "lgamma",    "llrint", "llround",   "log",    "log10",
      "log1p", "log2",  "logb",  "modf",  "nextafter", "pow",    "remainder", "scalbn", "sin",
      "sinh",  "sqrt",  "tan",   "tanh",  "tgamma"};
  return names.contains(name) || (name.consume_back("f") && names.contains(name));
}

bool isAbort(llvm::StringRef name) {
  return name == "abort" || name == "exit" || name == "__assert_fail" || name == "llvm.trap" ||
         name == "_ZSt9terminatev" || name.contains("__throw_") ||
         name.contains("__glibcxx_assert_fail");
}

} // namespace quadrel::vertex
