#include "poplar/vertex/Guard.hpp"

#include "lib/tile/Frame.hpp"
#include "poplar/vertex/Link.hpp"

#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>

#include <fmt/core.h>

namespace quadrel::vertex {
namespace {

using llvm::dyn_cast;
using llvm::Value;
using Kind = tile::Site::Kind;

/// What @quadrel.check does about an access outside the extent that it is given.
enum Fallback : std::uint8_t { Fail, AnyReadable, AnyWritable };

static_assert(offsetof(tile::Frame, writtenCount) == 40 &&
              offsetof(tile::Frame, vertexClass) == 48 && sizeof(tile::Frame) == 56);

constexpr const char *checks = R"(
declare ptr @quadrel.frame()
declare i1 @quadrel.on_stack(ptr)
declare i1 @quadrel.is_constant(ptr, i64)
declare void @quadrel.fail(i64, ptr, ptr) noreturn cold

define i1 @quadrel.within(ptr %at, i64 %size, ptr %start, i64 %bytes) alwaysinline {
  %address = ptrtoint ptr %at to i64
  %base = ptrtoint ptr %start to i64
  %offset = sub i64 %address, %base
  %end = add i64 %bytes, 1
  %limit = call i64 @llvm.usub.sat.i64(i64 %end, i64 %size)
  %inside = icmp ult i64 %offset, %limit
  %empty = icmp eq i64 %size, 0
  %ok = or i1 %inside, %empty
  ret i1 %ok
}

define i1 @quadrel.in_extent(ptr %at, i64 %size, ptr %extent) alwaysinline {
  %start = load ptr, ptr %extent, align 8
  %second = getelementptr i8, ptr %extent, i64 8
  %bytes = load i64, ptr %second, align 8
  %ok = call i1 @quadrel.within(ptr %at, i64 %size, ptr %start, i64 %bytes)
  ret i1 %ok
}

define i1 @quadrel.allows(ptr %at, i64 %size, i1 %writes) noinline {
entry:
  %frame = call ptr @quadrel.frame()
  br i1 %writes, label %write, label %read
read:
  %tile = getelementptr i8, ptr %frame, i64 16
  %onTile = call i1 @quadrel.in_extent(ptr %at, i64 %size, ptr %tile)
  br i1 %onTile, label %yes, label %tables
tables:
  %constant = call i1 @quadrel.is_constant(ptr %at, i64 %size)
  br i1 %constant, label %yes, label %own
write:
  %listAt = getelementptr i8, ptr %frame, i64 32
  %list = load ptr, ptr %listAt, align 8
  %countAt = getelementptr i8, ptr %frame, i64 40
  %count = load i64, ptr %countAt, align 8
  br label %loop
loop:
  %i = phi i64 [0, %write], [%next, %body]
  %done = icmp eq i64 %i, %count
  br i1 %done, label %own, label %body
body:
  %field = getelementptr {i64, i64}, ptr %list, i64 %i
  %inField = call i1 @quadrel.in_extent(ptr %at, i64 %size, ptr %field)
  %next = add i64 %i, 1
  br i1 %inField, label %yes, label %loop
own:
  %inState = call i1 @quadrel.in_extent(ptr %at, i64 %size, ptr %frame)
  %onStack = call i1 @quadrel.on_stack(ptr %at)
  %ok = or i1 %inState, %onStack
  ret i1 %ok
yes:
  ret i1 true
}

define void @quadrel.check(ptr %at, i64 %size, ptr %start, i64 %bytes, i32 %fallback, i64 %site)
    alwaysinline {
  %inside = call i1 @quadrel.within(ptr %at, i64 %size, ptr %start, i64 %bytes)
  br i1 %inside, label %fine, label %outside, !prof !0
outside:
  %strict = icmp eq i32 %fallback, 0
  br i1 %strict, label %fault, label %search
search:
  %writes = icmp eq i32 %fallback, 2
  %allowed = call i1 @quadrel.allows(ptr %at, i64 %size, i1 %writes)
  br i1 %allowed, label %fine, label %fault
fault:
  call void @quadrel.fail(i64 %site, ptr %at, ptr %start)
  unreachable
fine:
  ret void
}

define void @quadrel.require(i1 %ok, i64 %site) alwaysinline {
  br i1 %ok, label %fine, label %fault
fault:
  call void @quadrel.fail(i64 %site, ptr null, ptr null)
  unreachable
fine:
  ret void
}

!0 = !{!"branch_weights", i32 1000, i32 1}
)";

std::string dispatcherOf(const std::vector<mapped::Index> &classes) {
  std::string declarations;
  std::string cases;
  std::string calls;
  for (const mapped::Index index : classes) {
    declarations += fmt::format("declare zeroext i1 @{}(ptr, i32)\n", entryOf(index));
    cases += fmt::format(" i32 {0}, label %class{0}", index);
    calls += fmt::format("class{0}:\n  %ok{0} = call zeroext i1 @{1}(ptr %state, i32 %worker)\n"
                         "  call void @quadrel.require(i1 %ok{0}, i64 0)\n  ret void\n",
                         index, entryOf(index));
  }
  return fmt::format(R"({}
define void @quadrel.run(ptr %frame, i32 %worker) {{
  %state = load ptr, ptr %frame, align 8
  %classAt = getelementptr i8, ptr %frame, i64 48
  %class = load i32, ptr %classAt, align 8
  switch i32 %class, label %none [{}]
{}none:
  ret void
}})",
                     declarations, cases, calls);
}

/// The one object that a pointer is derived from, if there is one. A pointer that a loop carries
/// from a field of an earlier trip has none.
Value *originOf(Value *pointer, const llvm::DominatorTree &dominators) {
  Value *origin = nullptr;
  std::vector<Value *> pending{pointer};
  llvm::SmallPtrSet<Value *, 8> seen;
  while (!pending.empty()) {
    Value *value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second)
      continue;
    if (auto *element = dyn_cast<llvm::GEPOperator>(value))
      pending.push_back(element->getPointerOperand());
    else if (auto *phi = dyn_cast<llvm::PHINode>(value))
      llvm::append_range(pending, phi->incoming_values());
    else if (auto *select = dyn_cast<llvm::SelectInst>(value))
      pending.insert(pending.end(), {select->getTrueValue(), select->getFalseValue()});
    else if (std::exchange(origin, value) != nullptr)
      return nullptr;
  }
  if (const auto *made = llvm::dyn_cast_or_null<llvm::Instruction>(origin))
    for (Value *value : seen)
      if (const auto *phi = dyn_cast<llvm::PHINode>(value);
          phi != nullptr && !dominators.properlyDominates(made->getParent(), phi->getParent()))
        return nullptr;
  return origin;
}

class Guard {
public:
  explicit Guard(llvm::Module &module)
      : module_(module), layout_(module.getDataLayout()), builder_(module.getContext()) {
    code_.sites.emplace_back();
  }

  tile::VertexCode run() {
    for (llvm::Function &function : module_) {
      if (function.isDeclaration())
        continue;
      dominators_.recalculate(function);
      forgetPurity(function);
      for (llvm::Instruction &instruction :
           llvm::make_early_inc_range(llvm::instructions(function)))
        visit(instruction);
    }
    for (llvm::Instruction *instruction : instructionsOf(module_))
      if (llvm::CallInst *field = asField(instruction)) {
        field->replaceAllUsesWith(field->getArgOperand(0));
        field->eraseFromParent();
      }
    llvm::StripDebugInfo(module_);
    defineIsConstant();
    return std::move(code_);
  }

private:
  /// What the optimiser found out about a function is untrue once a check may fail in it.
  template <typename Holder> static void forgetPurity(Holder &holder) {
    for (const auto kind : {llvm::Attribute::Memory, llvm::Attribute::WillReturn,
                            llvm::Attribute::MustProgress, llvm::Attribute::Speculatable})
      holder.removeFnAttr(kind);
  }

  /// A pointer cast may promise more alignment than the data has, and some hosts fault on that.
  template <typename Access> void guardAccess(Access &access, llvm::Type *type, Kind kind) {
    access.setAlignment(
        std::min(access.getAlign(), layout_.getABITypeAlign(type->getScalarType())));
    check(access, access.getPointerOperand(), builder_.getInt64(layout_.getTypeStoreSize(type)),
          kind);
  }

  void visit(llvm::Instruction &instruction) {
    builder_.SetInsertPoint(&instruction);
    if (llvm::isa<llvm::GetElementPtrInst>(instruction)) {
      instruction.dropPoisonGeneratingFlags();
    } else if (auto *load = dyn_cast<llvm::LoadInst>(&instruction)) {
      guardAccess(*load, load->getType(), Kind::Read);
    } else if (auto *store = dyn_cast<llvm::StoreInst>(&instruction)) {
      guardAccess(*store, store->getValueOperand()->getType(), Kind::Write);
    } else if (auto *update = dyn_cast<llvm::AtomicRMWInst>(&instruction)) {
      guardAccess(*update, update->getType(), Kind::Write);
    } else if (auto *swap = dyn_cast<llvm::AtomicCmpXchgInst>(&instruction)) {
      guardAccess(*swap, swap->getNewValOperand()->getType(), Kind::Write);
    } else if (auto *block = dyn_cast<llvm::MemIntrinsic>(&instruction)) {
      Value *size = builder_.CreateZExtOrTrunc(block->getLength(), builder_.getInt64Ty());
      check(instruction, block->getRawDest(), size, Kind::Write);
      if (auto *copy = dyn_cast<llvm::MemTransferInst>(block))
        check(instruction, copy->getRawSource(), size, Kind::Read);
    } else if (instruction.isIntDivRem()) {
      guardDivision(instruction);
    } else if (auto *call = dyn_cast<llvm::CallInst>(&instruction)) {
      const llvm::StringRef name = call->getCalledOperand()->getName();
      code_.prints |= name == "printf";
      if (isAbort(name)) {
        require(builder_.getFalse(), instruction, Kind::Abort);
        call->eraseFromParent();
      }
    }
  }

  void guardDivision(llvm::Instruction &division) {
    Value *divisor = division.getOperand(1);
    llvm::Type *type = divisor->getType();
    Value *bad = builder_.CreateIsNull(divisor);
    if (division.getOpcode() == llvm::Instruction::SDiv ||
        division.getOpcode() == llvm::Instruction::SRem) {
      const auto least = llvm::APInt::getSignedMinValue(type->getScalarSizeInBits());
      bad = builder_.CreateOr(
          bad,
          builder_.CreateAnd(
              builder_.CreateICmpEQ(division.getOperand(0), llvm::ConstantInt::get(type, least)),
              builder_.CreateICmpEQ(divisor, llvm::Constant::getAllOnesValue(type))));
    }
    require(builder_.CreateNot(type->isVectorTy() ? builder_.CreateOrReduce(bad) : bad), division,
            Kind::Division);
  }

  void check(llvm::Instruction &access, Value *pointer, Value *size, Kind kind) {
    Value *origin = originOf(pointer, dominators_);
    const auto *local = llvm::dyn_cast_or_null<llvm::AllocaInst>(origin);
    const auto *global = llvm::dyn_cast_or_null<llvm::GlobalVariable>(origin);
    Value *bytes = builder_.getInt64(0);
    Value *fallback = builder_.getInt32(Fail);
    if (llvm::CallInst *field = origin != nullptr ? asField(origin) : nullptr) {
      const auto hasRole = [&](tile::Role role) {
        return builder_.CreateICmpEQ(field->getArgOperand(2), builder_.getInt32(int(role)));
      };
      if (kind == Kind::Write) {
        bytes = builder_.CreateSelect(hasRole(tile::Role::Input), bytes, field->getArgOperand(1));
      } else {
        bytes = field->getArgOperand(1);
        fallback = builder_.CreateSelect(hasRole(tile::Role::State), fallback,
                                         builder_.getInt32(AnyReadable));
      }
    } else if (local != nullptr) {
      bytes = builder_.getInt64(*local->getAllocationSize(layout_));
    } else if (global != nullptr) {
      if (kind == Kind::Read)
        bytes = builder_.getInt64(layout_.getTypeAllocSize(global->getValueType()));
    } else if (isMember(pointer)) {
      return;
    } else {
      origin = llvm::ConstantPointerNull::get(builder_.getPtrTy());
      fallback = builder_.getInt32(kind == Kind::Write ? AnyWritable : AnyReadable);
    }
    call("quadrel.check", {pointer, size, origin, bytes, fallback, siteOf(access, kind)});
  }

  /// Whether it points at a fixed place in the vertex itself.
  bool isMember(Value *pointer) const {
    llvm::APInt offset(64, 0);
    const auto *argument =
        dyn_cast<llvm::Argument>(pointer->stripAndAccumulateConstantOffsets(layout_, offset, true));
    return argument != nullptr && !argument->getParent()->hasLocalLinkage();
  }

  void require(Value *holds, const llvm::Instruction &at, Kind kind) {
    call("quadrel.require", {holds, siteOf(at, kind)});
  }

  Value *siteOf(const llvm::Instruction &instruction, Kind kind) {
    code_.sites.push_back({kind, locationOf(instruction)});
    return builder_.getInt64(code_.sites.size() - 1);
  }

  Value *call(const char *name, llvm::ArrayRef<Value *> arguments, llvm::Type *result = nullptr) {
    std::vector<llvm::Type *> types;
    for (const Value *argument : arguments)
      types.push_back(argument->getType());
    auto *type =
        llvm::FunctionType::get(result != nullptr ? result : builder_.getVoidTy(), types, false);
    return builder_.CreateCall(module_.getOrInsertFunction(name, type), arguments);
  }

  void defineIsConstant() {
    llvm::Type *truth = builder_.getInt1Ty();
    auto *function = llvm::Function::Create(
        llvm::FunctionType::get(truth, {builder_.getPtrTy(), builder_.getInt64Ty()}, false),
        llvm::Function::ExternalLinkage, "quadrel.is_constant", module_);
    builder_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", function));
    builder_.SetCurrentDebugLocation({});
    Value *found = builder_.getFalse();
    for (llvm::GlobalVariable &global : module_.globals()) {
      Value *bytes = builder_.getInt64(layout_.getTypeAllocSize(global.getValueType()));
      found = builder_.CreateOr(
          found, call("quadrel.within", {function->getArg(0), function->getArg(1), &global, bytes},
                      truth));
    }
    builder_.CreateRet(found);
  }

  llvm::Module &module_;
  const llvm::DataLayout &layout_;
  llvm::IRBuilder<> builder_;
  llvm::DominatorTree dominators_;
  tile::VertexCode code_;
};

} // namespace

tile::VertexCode guard(Context &context, llvm::Module &module,
                       const std::vector<mapped::Index> &classes) {
  tile::VertexCode code = Guard(module).run();
  context.linkText(module, checks + dispatcherOf(classes));
  return code;
}

} // namespace quadrel::vertex
