#include "poplar/vertex/Devices.hpp"

#include "lib/support/Fail.hpp"
#include "lib/tile/Frame.hpp"
#include "poplar/vertex/Clang.hpp"
#include "poplar/vertex/Link.hpp"

#include <llvm-c/Target.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>

namespace quadrel::vertex {
namespace {

namespace fs = std::filesystem;

static_assert(offsetof(tile::Frame, workers) == 52 && tile::vertexBlockThreads == 64);

constexpr const char *hostEntry = R"(
declare void @quadrel.run(ptr, i32)
@services = internal global ptr null

define internal ptr @service(i64 %index) alwaysinline {
  %table = load atomic ptr, ptr @services unordered, align 8
  %entry = getelementptr ptr, ptr %table, i64 %index
  %function = load ptr, ptr %entry, align 8
  ret ptr %function
}

define ptr @quadrel.frame() {
  %function = call ptr @service(i64 0)
  %frame = call ptr %function()
  ret ptr %frame
}

define i1 @quadrel.on_stack(ptr %at) {
  %function = call ptr @service(i64 1)
  %answer = call i32 %function(ptr %at)
  %yes = icmp ne i32 %answer, 0
  ret i1 %yes
}

define void @quadrel.fail(i64 %site, ptr %at, ptr %field) noreturn cold noinline {
  %function = call ptr @service(i64 2)
  call void %function(i64 %site, ptr %at, ptr %field)
  unreachable
}

define void @quadrel_vertices(ptr, ptr %frame, i64, i64, i64, ptr, ptr %table, i64, i64, i64) {
entry:
  %known = load atomic ptr, ptr @services unordered, align 8
  %isKnown = icmp eq ptr %known, %table
  br i1 %isKnown, label %loop, label %keep
keep:
  store atomic ptr %table, ptr @services unordered, align 8
  br label %loop
loop:
  %worker = phi i32 [0, %entry], [0, %keep], [%next, %loop]
  call void @quadrel.run(ptr %frame, i32 %worker)
  %next = add i32 %worker, 1
  %workersAt = getelementptr i8, ptr %frame, i64 52
  %workers = load i32, ptr %workersAt, align 4
  %more = icmp ult i32 %next, %workers
  br i1 %more, label %loop, label %done
done:
  ret void
}
)";

/// Each thread keeps the addresses of its Frame and of the Fault in shared memory. Of the vertices
/// that fail, the first to get there fills in the Fault.
constexpr const char *gpuEntry = R"(
declare void @quadrel.run(ptr, i32)
@running = internal addrspace(3) global [64 x [2 x ptr]] undef, align 8

define internal ptr addrspace(3) @own(i32 %which) alwaysinline {
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %slot = getelementptr [2 x ptr], ptr addrspace(3) @running, i32 %thread, i32 %which
  ret ptr addrspace(3) %slot
}

define ptr @quadrel.frame() {
  %slot = call ptr addrspace(3) @own(i32 0)
  %frame = load ptr, ptr addrspace(3) %slot, align 8
  ret ptr %frame
}

define i1 @quadrel.on_stack(ptr %at) {
  %yes = call i1 @llvm.nvvm.isspacep.local(ptr %at)
  ret i1 %yes
}

define void @quadrel.fail(i64 %site, ptr %at, ptr %field) noreturn cold noinline {
  %slot = call ptr addrspace(3) @own(i32 1)
  %fault = load ptr, ptr addrspace(3) %slot, align 8
  %swap = cmpxchg ptr %fault, i64 -1, i64 %site monotonic monotonic, align 8
  %isFirst = extractvalue {i64, i1} %swap, 1
  br i1 %isFirst, label %record, label %stop
record:
  %frame = call ptr @quadrel.frame()
  %frameAt = getelementptr ptr, ptr %fault, i64 1
  store ptr %frame, ptr %frameAt, align 8
  %addressAt = getelementptr ptr, ptr %fault, i64 2
  store ptr %at, ptr %addressAt, align 8
  %fieldAt = getelementptr ptr, ptr %fault, i64 3
  store ptr %field, ptr %fieldAt, align 8
  br label %stop
stop:
  call void asm sideeffect "exit;", "~{memory}"()
  unreachable
}

define ptx_kernel void @quadrel_vertices(ptr %frames, i32 %calls, i32 %workers, ptr %fault) {
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, 64
  %index = add i32 %first, %thread
  %call = udiv i32 %index, %workers
  %worker = urem i32 %index, %workers
  %exists = icmp ult i32 %call, %calls
  br i1 %exists, label %find, label %done
find:
  %frame = getelementptr [56 x i8], ptr %frames, i32 %call
  %ownAt = getelementptr i8, ptr %frame, i64 52
  %own = load i32, ptr %ownAt, align 4
  %works = icmp ult i32 %worker, %own
  br i1 %works, label %run, label %done
run:
  %frameSlot = call ptr addrspace(3) @own(i32 0)
  store ptr %frame, ptr addrspace(3) %frameSlot, align 8
  %faultSlot = call ptr addrspace(3) @own(i32 1)
  store ptr %fault, ptr addrspace(3) %faultSlot, align 8
  call void @quadrel.run(ptr %frame, i32 %worker)
  br label %done
done:
  ret void
}
)";

/// It inlines the checks and tidies them. Nothing in it makes a call that was not there.
constexpr const char *afterGuards =
    "always-inline,globaldce,cgscc(inline),function(sroa,early-cse<memssa>,instsimplify,"
    "simplifycfg,loop-mssa(licm),early-cse,adce,simplifycfg),globaldce";

/// A GPU's printf takes its arguments in a struct.
void packPrintf(llvm::CallInst &call) {
  llvm::IRBuilder<> builder(&call.getFunction()->getEntryBlock().front());
  std::vector<llvm::Type *> types;
  for (const llvm::Value *argument : llvm::drop_begin(call.args()))
    types.push_back(argument->getType());
  types.push_back(builder.getInt64Ty());
  auto *type = llvm::StructType::get(call.getContext(), types);
  llvm::Value *buffer = builder.CreateAlloca(type);
  builder.SetInsertPoint(&call);
  for (unsigned i = 1; i < call.arg_size(); ++i)
    builder.CreateStore(call.getArgOperand(i), builder.CreateStructGEP(type, buffer, i - 1));
  const llvm::FunctionCallee print = call.getModule()->getOrInsertFunction(
      "vprintf", builder.getInt32Ty(), builder.getPtrTy(), builder.getPtrTy());
  call.replaceAllUsesWith(builder.CreateCall(print, {call.getArgOperand(0), buffer}));
  call.eraseFromParent();
}

/// The name in <math.h>, for doubles, of what a GPU has no instruction for.
std::string mathNameOf(const llvm::Instruction &instruction) {
  if (instruction.getOpcode() == llvm::Instruction::FRem)
    return "fmod";
  const auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  llvm::StringRef name = call != nullptr ? call->getCalledOperand()->getName() : "";
  if (name.consume_front("llvm.")) {
    name = name.split('.').first;
    if (name == "lround" || name == "lrint")
      return "l" + name.str();
    return name != "sqrt" && (isMathFunction(name) || name == "powi" || name == "sincos")
               ? name.str()
               : "";
  }
  if (!isMathFunction(name) || !call->getCalledFunction()->isDeclaration())
    return {};
  return (call->getArgOperand(0)->getType()->isFloatTy() ? name.drop_back() : name).str();
}

/// libdevice takes floats and doubles one at a time, and gives a second result through a pointer.
void callLibdevice(llvm::Instruction &instruction, const std::string &name) {
  llvm::IRBuilder<> builder(&instruction);
  const auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  std::vector<llvm::Value *> arguments(instruction.op_begin(),
                                       instruction.op_end() - (call != nullptr ? 1 : 0));
  llvm::Type *given = arguments[0]->getType();
  if (given->isVectorTy())
    fail<Unsupported>("{} of a vector is not supported on a GPU: apply it to each element", name);
  llvm::Type *real = given->isHalfTy() ? builder.getFloatTy() : given;
  for (llvm::Value *&argument : arguments)
    if (argument->getType() == given)
      argument = builder.CreateFPExt(argument, real);

  auto *pair = llvm::dyn_cast<llvm::StructType>(instruction.getType());
  llvm::Type *returned =
      pair != nullptr || instruction.getType() == given ? real : instruction.getType();
  const unsigned firstIndirect = name == "sincos" ? 0 : 1;
  if (pair != nullptr) {
    llvm::IRBuilder<> entry(&instruction.getFunction()->getEntryBlock().front());
    for (unsigned i = firstIndirect; i < 2; ++i)
      arguments.push_back(entry.CreateAlloca(builder.getDoubleTy()));
    if (firstIndirect == 0)
      returned = builder.getVoidTy();
  }
  std::vector<llvm::Type *> types(arguments.size());
  std::ranges::transform(arguments, types.begin(), &llvm::Value::getType);
  llvm::Value *result = builder.CreateCall(
      instruction.getModule()->getOrInsertFunction("__nv_" + name + (real->isFloatTy() ? "f" : ""),
                                                   llvm::FunctionType::get(returned, types, false)),
      arguments);
  const auto narrow = [&](llvm::Value *value) {
    return value->getType() == real ? builder.CreateFPTrunc(value, given) : value;
  };
  if (pair != nullptr) {
    llvm::Value *both = llvm::PoisonValue::get(pair);
    for (unsigned i = 0; i < 2; ++i) {
      llvm::Type *part = pair->getElementType(i) == given ? real : pair->getElementType(i);
      llvm::Value *value = i < firstIndirect
                               ? result
                               : builder.CreateLoad(part, arguments[arguments.size() - 2 + i]);
      both = builder.CreateInsertValue(both, narrow(value), i);
    }
    result = both;
  }
  instruction.replaceAllUsesWith(narrow(result));
  instruction.eraseFromParent();
}

fs::path findLibdevice() {
  std::vector<fs::path> roots;
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *toolkit = std::getenv(variable); toolkit != nullptr && *toolkit != '\0')
      roots.emplace_back(toolkit);
  // In a wheel, the installation is site-packages/quadrel.
  const fs::path packages = installation().parent_path() / "nvidia";
  roots.insert(roots.end(),
               {packages / "cu13", packages / "cuda_nvcc", "/usr/local/cuda", "/usr/lib/cuda"});
  for (const fs::path &root : roots) {
    const fs::path path = root / "nvvm/libdevice/libdevice.10.bc";
    if (std::error_code ignored; fs::exists(path, ignored))
      return path;
  }
  fail<DeviceError>("cannot find NVIDIA's libdevice, which has the vertices' math functions: "
                    "install the CUDA toolkit and set CUDA_HOME, or run 'pip install nvidia-nvvm'");
}

std::unique_ptr<llvm::TargetMachine> makeGpuMachine(const llvm::Triple &triple) {
  static const llvm::Target *const target = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string ignored;
    return llvm::TargetRegistry::lookupTarget(triple, ignored);
  }();
  llvm::TargetOptions options;
  // A fused multiply-add would round otherwise than the simulator does.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, "sm_75", "+ptx78", options, std::nullopt));
}

} // namespace

std::string hostBitcodeOf(Context &context, llvm::Module &module) {
  context.linkText(module, hostEntry);
  internalise(module, tile::vertexEntry);
  runPasses(module, afterGuards);
  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(module, stream);
  return bitcode;
}

std::string ptxOf(Context &context, llvm::Module &module) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  const std::unique_ptr<llvm::TargetMachine> machine = makeGpuMachine(triple);
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  bool needsMath = false;
  for (llvm::Instruction *instruction : instructionsOf(module)) {
    auto *call = llvm::dyn_cast<llvm::CallInst>(instruction);
    if (call != nullptr && call->getCalledOperand()->getName() == "printf") {
      packPrintf(*call);
    } else if (const std::string name = mathNameOf(*instruction); !name.empty()) {
      callLibdevice(*instruction, name);
      needsMath = true;
    }
  }
  if (needsMath) {
    std::unique_ptr<llvm::Module> library = context.parse(readCodeletFile(findLibdevice()));
    library->setTargetTriple(triple);
    library->setDataLayout(module.getDataLayout());
    context.link(module, std::move(library), true);
  }
  context.linkText(module, gpuEntry);
  internalise(module, tile::vertexEntry);
  runPasses(module, afterGuards);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(module);
  context.check();
  return text.str().str();
}

} // namespace quadrel::vertex
