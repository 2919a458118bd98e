#include "simulator/Jit.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/RecentCache.hpp"
#include "lib/tile/HostVectors.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <atomic>

namespace quadrel::simulator {
namespace {

void require(llvm::Error error) {
  if (error)
    fail<DeviceError>("cannot compile a codelet for this host: {}",
                      llvm::toString(std::move(error)));
}

template <typename T> T require(llvm::Expected<T> result) {
  require(result.takeError());
  return std::move(*result);
}

llvm::orc::JITTargetMachineBuilder host() {
  static const llvm::orc::JITTargetMachineBuilder builder = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    auto detected = require(llvm::orc::JITTargetMachineBuilder::detectHost());
    detected.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
    if (!tile::hostHasWideVectors())
      detected.getFeatures().AddFeature("avx512f", false);
    return detected;
  }();
  return builder;
}

/// Never destroyed, because a codelet may outlive the statics of this library.
llvm::orc::LLJIT &linker() {
  static llvm::orc::LLJIT *const jit =
      require(llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(host()).create()).release();
  return *jit;
}

/// LLVM 22's x86 back end turns a product of extended narrow integers that is shifted right and cut
/// to 16 bits into PMULH (in combinePMULH). In lanes of 64 bits that is wrong for shifts above 16,
/// which a division by a constant also becomes. A fence, which emits no instruction, hides each
/// such product from the pattern. Fences take only floats.
void fenceWideProducts(llvm::Function &function) {
  for (llvm::Instruction &product : llvm::make_early_inc_range(llvm::instructions(function))) {
    llvm::Type *type = product.getType();
    if (product.getOpcode() != llvm::Instruction::Mul || !type->isVectorTy() ||
        type->getScalarSizeInBits() != 64)
      continue;
    llvm::IRBuilder<> builder(product.getNextNode());
    llvm::Value *bits =
        builder.CreateBitCast(&product, type->getWithNewType(builder.getDoubleTy()));
    llvm::Value *fenced =
        builder.CreateBitCast(builder.CreateArithmeticFence(bits, bits->getType()), type);
    product.replaceUsesWithIf(fenced, [&](llvm::Use &use) { return use.getUser() != bits; });
  }
}

/// MLIR has already hoisted and folded what it can, so only code generation is left.
std::unique_ptr<llvm::MemoryBuffer> compileToObject(const tile::Codelet &codelet) {
  llvm::LLVMContext context;
  const auto module = require(llvm::parseBitcodeFile({codelet.bitcode, codelet.name}, context));
  const auto machine = require(host().createTargetMachine());
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *module) {
    function.addFnAttr("prefer-vector-width", "512");
    function.setDoesNotThrow();
    fenceWideProducts(function);
  }
  return require(llvm::orc::SimpleCompiler(*machine)(*module));
}

} // namespace

std::string objectFileOf(const tile::Codelet &codelet, const Cache &cache) {
  static const std::string producer = fmt::format("codelet {} {} {} ", buildId(), host().getCPU(),
                                                  host().getFeatures().getString());
  return cache.get(producer + codelet.bitcode,
                   [&] { return compileToObject(codelet)->getBuffer().str(); });
}

struct NativeCodelet::Library {
  llvm::orc::JITDylib &dylib;

  ~Library() { llvm::consumeError(linker().getExecutionSession().removeJITDylib(dylib)); }
};

NativeCodelet::NativeCodelet(const tile::Codelet &codelet, const Cache &cache) {
  if (codelet.bitcode.empty())
    fail<DeviceError>("codelet '{}' has no code: the program was compiled only to be checked",
                      codelet.name);
  auto object = llvm::MemoryBuffer::getMemBufferCopy(objectFileOf(codelet, cache));
  static std::atomic<int64_t> libraries = 0;
  auto dylib = linker().createJITDylib(std::to_string(libraries++));
  require(dylib.takeError());
  library_ = std::make_unique<Library>(*dylib);
  require(linker().addObjectFile(*dylib, std::move(object)));
  entry_ = require(linker().lookup(*dylib, codelet.name)).toPtr<Entry>();
}

NativeCodelet::~NativeCodelet() = default;

std::shared_ptr<const NativeCodelet> NativeCodelet::compile(const tile::Codelet &codelet,
                                                            const Cache &cache) {
  static auto *const linked =
      new RecentCache<std::string, std::shared_ptr<const NativeCodelet>>(2048);
  return linked->get(codelet.bitcode,
                     [&] { return std::make_shared<const NativeCodelet>(codelet, cache); });
}

} // namespace quadrel::simulator
