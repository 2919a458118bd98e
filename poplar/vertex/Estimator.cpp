#include "poplar/vertex/Estimator.hpp"

#include "lib/tile/Cost.hpp"
#include "poplar/vertex/Link.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IntrinsicInst.h>

#include <cmath>
#include <cstring>

namespace quadrel::vertex {
namespace {

using ir::Pointwise;
using llvm::APInt;
using llvm::BasicBlock;
using llvm::dyn_cast;
using llvm::Instruction;
using Known = std::optional<APInt>;

/// The op of the machine model that costs what a float instruction or a math function does.
Pointwise costClassOf(const Instruction &instruction) {
  if (instruction.getOpcode() == Instruction::FDiv)
    return Pointwise::Div;
  if (instruction.getOpcode() == Instruction::FRem)
    return Pointwise::Rem;
  const auto *call = dyn_cast<llvm::CallInst>(&instruction);
  llvm::StringRef name = call != nullptr ? call->getCalledOperand()->getName() : "";
  if (name.consume_front("llvm."))
    name = name.split('.').first;
  if (!isMathFunction(name))
    return Pointwise::Add;
  for (const auto &[prefix, op] : {std::pair{"sqrt", Pointwise::Sqrt},
                                   {"exp", Pointwise::Exp},
                                   {"log", Pointwise::Log},
                                   {"tanh", Pointwise::Tanh}})
    if (name.starts_with(prefix))
      return op;
  return Pointwise::Sin;
}

struct Cost {
  double slots = 0;
  double flops = 0;
};

/// Addresses are folded into loads and stores, and the host's wider integers into nothing.
Cost costOf(Instruction &instruction, const Target &target) {
  const auto *intrinsic = dyn_cast<llvm::IntrinsicInst>(&instruction);
  if (llvm::isa<llvm::PHINode, llvm::GetElementPtrInst, llvm::AllocaInst, llvm::FreezeInst,
                llvm::ZExtInst, llvm::SExtInst, llvm::TruncInst, llvm::BitCastInst,
                llvm::PtrToIntInst, llvm::IntToPtrInst>(instruction) ||
      asField(&instruction) != nullptr ||
      (intrinsic != nullptr && intrinsic->isAssumeLikeIntrinsic()))
    return {};
  llvm::Type *type = llvm::isa<llvm::StoreInst, llvm::CmpInst>(instruction)
                         ? instruction.getOperand(0)->getType()
                         : instruction.getType();
  const auto *vector = dyn_cast<llvm::FixedVectorType>(type);
  const int64_t lanes = vector != nullptr ? vector->getNumElements() : 1;
  const double vectors =
      vector != nullptr ? ceilDiv(lanes * type->getScalarSizeInBits(), target.vectorBytes * 8) : 1;
  if (instruction.isIntDivRem())
    return {lanes * tile::elementCycles(Pointwise::Div, DType::I32, target)};
  if (!type->isFPOrFPVectorTy() ||
      !llvm::isa<llvm::BinaryOperator, llvm::CallInst, llvm::FCmpInst>(instruction))
    return {vectors};
  // With an integer type, the model gives the cycles of one instruction.
  const DType as = type->getScalarType()->isDoubleTy() ? DType::F64 : DType::I32;
  return {vectors * tile::elementCycles(costClassOf(instruction), as, target),
          static_cast<double>(lanes)};
}

Known applyBinary(unsigned opcode, const APInt &a, const APInt &b) {
  switch (opcode) {
  case Instruction::And:
    return a & b;
  case Instruction::Or:
    return a | b;
  case Instruction::Xor:
    return a ^ b;
  case Instruction::Shl:
    return a.shl(b);
  case Instruction::LShr:
    return a.lshr(b);
  case Instruction::AShr:
    return a.ashr(b);
  case Instruction::SDiv:
    return b.isZero() ? Known() : a.sdiv(b);
  case Instruction::SRem:
    return b.isZero() ? Known() : a.srem(b);
  default:
    return {};
  }
}

Known combine(llvm::SCEVTypes kind, const APInt &a, const APInt &b) {
  switch (kind) {
  case llvm::scAddExpr:
    return a + b;
  case llvm::scMulExpr:
    return a * b;
  case llvm::scUDivExpr:
    return b.isZero() ? Known() : a.udiv(b);
  case llvm::scUMaxExpr:
    return llvm::APIntOps::umax(a, b);
  case llvm::scSMaxExpr:
    return llvm::APIntOps::smax(a, b);
  case llvm::scSMinExpr:
    return llvm::APIntOps::smin(a, b);
  case llvm::scUMinExpr:
  case llvm::scSequentialUMinExpr:
    return llvm::APIntOps::umin(a, b);
  default:
    return {};
  }
}

} // namespace

class Estimator::Walk {
public:
  Walk(llvm::Function &entry, const Target &target)
      : target_(target), entry_(entry), libraryInfo_(entry.getParent()->getTargetTriple()),
        library_(libraryInfo_), assumptions_(entry), dominators_(entry), loops_(dominators_),
        evolution_(entry, library_, assumptions_, dominators_, loops_) {
    size.codeBytes = target.codeletBaseBytes;
    std::set<llvm::Function *> counted{&entry};
    for (BasicBlock *block : llvm::ReversePostOrderTraversal<llvm::Function *>(&entry))
      blocks_.emplace_back(block, weigh(*block, counted));
  }

  VertexProgram::Estimate run(std::string_view state, int64_t worker, int64_t assumedTrips) {
    state_ = state;
    values_.clear();
    edges_.clear();
    visits_.clear();
    values_[entry_.getArg(0)] = APInt(64, stateAddress);
    values_[entry_.getArg(1)] = APInt(32, worker);
    Cost total;
    bool isAssumed = false;
    for (const auto &[block, cost] : blocks_) {
      double times = block->isEntryBlock() ? 1 : 0;
      for (BasicBlock *before :
           llvm::SmallPtrSet<BasicBlock *, 4>(pred_begin(block), pred_end(block)))
        times += edges_.lookup({before, block});
      if (times == 0)
        continue;
      if (loops_.isLoopHeader(block)) {
        const Visit &visit = enter(*loops_.getLoopFor(block), times, assumedTrips);
        times *= visit.trips;
        isAssumed |= visit.isAssumed;
      }
      total.slots += times * (cost.slots + blockCopies(*block));
      total.flops += times * cost.flops;
      leave(*block, times);
    }
    constexpr double most = 1e12;
    return {std::llround(std::min(total.slots, most)), std::llround(std::min(total.flops, most)),
            isAssumed};
  }

  VertexProgram::Size size;

private:
  struct Visit {
    double entries = 0;
    double trips = 1;
    bool isAssumed = false;
  };

  /// A function that stayed a call, as a recursive one does, counts once through.
  Cost weigh(BasicBlock &block, std::set<llvm::Function *> &counted) {
    Cost sum;
    const auto add = [&](const Cost &cost) {
      sum = {sum.slots + cost.slots, sum.flops + cost.flops};
    };
    for (Instruction &instruction : block) {
      const Cost own = costOf(instruction, target_);
      add(own);
      size.codeBytes += own.slots > 0 ? target_.instructionBytes : 0;
      if (const auto *local = dyn_cast<llvm::AllocaInst>(&instruction))
        size.stackBytes += *local->getAllocationSize(block.getDataLayout());
      const auto *call = dyn_cast<llvm::CallInst>(&instruction);
      if (llvm::Function *callee = call != nullptr ? call->getCalledFunction() : nullptr;
          callee != nullptr && counted.insert(callee).second)
        for (BasicBlock &inner : *callee)
          add(weigh(inner, counted));
    }
    return sum;
  }

  /// A load and a store for each vector of a memcpy or a memset.
  double blockCopies(BasicBlock &block) {
    double slots = 0;
    for (Instruction &instruction : block)
      if (auto *copy = dyn_cast<llvm::MemIntrinsic>(&instruction))
        if (const Known bytes = valueOf(copy->getLength()))
          slots += (llvm::isa<llvm::MemSetInst>(copy) ? 1 : 2) *
                   static_cast<double>(bytes->getLimitedValue(target_.tileBytes)) /
                   target_.vectorBytes;
    return slots;
  }

  /// Scalar evolution gives up on `i += numWorkers()`, since that might wrap past the bound.
  Known stridedRepeats(const llvm::Loop &loop) {
    const llvm::ICmpInst *test = loop.getLatchCmpInst();
    if (test == nullptr)
      return {};
    auto goesOn = loop.getLoopLatch()->getTerminator()->getSuccessor(0) == loop.getHeader()
                      ? test->getPredicate()
                      : test->getInversePredicate();
    for (const unsigned side : {0, 1}) {
      const auto *counter =
          dyn_cast<llvm::SCEVAddRecExpr>(evolution_.getSCEV(test->getOperand(side)));
      if (counter != nullptr && counter->isAffine() && counter->getLoop() == &loop) {
        const Known start = valueOf(counter->getStart());
        const Known step = valueOf(counter->getOperand(1));
        const Known bound = valueOf(test->getOperand(1 - side));
        const bool rises = llvm::ICmpInst::isLT(goesOn) || llvm::ICmpInst::isLE(goesOn);
        if (!start || !step || !bound || step->isZero() || step->isNegative() == rises ||
            llvm::ICmpInst::isEquality(goesOn))
          return {};
        if (!llvm::ICmpInst::compare(*start, *bound, goesOn))
          return APInt(64, 0);
        const APInt distance = rises ? *bound - *start : *start - *bound;
        return (distance - (llvm::ICmpInst::isStrictPredicate(goesOn) ? 1 : 0)).udiv(step->abs()) +
               1;
      }
      goesOn = llvm::ICmpInst::getSwappedPredicate(goesOn);
    }
    return {};
  }

  const Visit &enter(const llvm::Loop &loop, double entries, int64_t assumedTrips) {
    Visit visit{entries};
    Known repeats = valueOf(evolution_.getSymbolicMaxBackedgeTakenCount(&loop));
    if (!repeats)
      repeats = stridedRepeats(loop);
    if (repeats && repeats->getActiveBits() < 31) {
      visit.trips += static_cast<double>(repeats->getZExtValue());
    } else {
      visit.isAssumed = true;
      visit.trips = static_cast<double>(assumedTrips);
      for (const llvm::Loop *outer = loop.getParentLoop(); outer != nullptr;
           outer = outer->getParentLoop())
        if (visits_.lookup(outer).isAssumed)
          visit.trips = 1;
    }
    return visits_[&loop] = visit;
  }

  /// Shares a block's runs among its successors. A loop is left once for each time it is entered.
  void leave(BasicBlock &block, double times) {
    const llvm::Loop *loop = loops_.getLoopFor(&block);
    llvm::SmallVector<BasicBlock *, 2> onward;
    for (BasicBlock *next : llvm::successors(&block)) {
      if (llvm::isa<llvm::UnreachableInst>(next->getTerminator()))
        continue;
      if (loop == nullptr || loop->contains(next)) {
        onward.push_back(next);
        continue;
      }
      const llvm::Loop *left = loop;
      while (left->getParentLoop() != nullptr && !left->getParentLoop()->contains(next))
        left = left->getParentLoop();
      llvm::SmallVector<llvm::Loop::Edge> exits;
      left->getExitEdges(exits);
      edges_[{&block, next}] +=
          visits_.lookup(left).entries / llvm::count_if(exits, [](const llvm::Loop::Edge &edge) {
            return !llvm::isa<llvm::UnreachableInst>(edge.second->getTerminator());
          });
    }
    if (onward.size() > 1)
      if (BasicBlock *taken = decide(*block.getTerminator()); llvm::is_contained(onward, taken))
        onward = {taken};
    for (BasicBlock *next : onward)
      edges_[{&block, next}] += times / onward.size();
  }

  BasicBlock *decide(Instruction &terminator) {
    const Known value = valueOf(terminator.getOperand(0));
    auto *choice = dyn_cast<llvm::SwitchInst>(&terminator);
    if (!value || choice == nullptr)
      return value ? terminator.getSuccessor(value->isZero() ? 1 : 0) : nullptr;
    for (const auto &each : choice->cases())
      if (each.getCaseValue()->getValue() == *value)
        return each.getCaseSuccessor();
    return choice->getDefaultDest();
  }

  Known valueOf(llvm::Value *value) {
    return evolution_.isSCEVable(value->getType()) ? valueOf(evolution_.getSCEV(value)) : Known();
  }

  Known valueOf(const llvm::SCEV *expression) {
    if (llvm::isa<llvm::SCEVCouldNotCompute, llvm::SCEVVScale>(expression))
      return {};
    if (const auto *constant = dyn_cast<llvm::SCEVConstant>(expression))
      return constant->getAPInt();
    const unsigned width = evolution_.getTypeSizeInBits(expression->getType());
    if (const auto *unknown = dyn_cast<llvm::SCEVUnknown>(expression)) {
      llvm::Value *value = unknown->getValue();
      // Marking it unknown first ends a cycle of phis.
      if (!values_.try_emplace(value).second)
        return values_[value];
      const Known result = evaluate(value, width);
      return values_[value] = result;
    }
    const auto operands = expression->operands();
    Known result = valueOf(operands[0]);
    if (result && llvm::isa<llvm::SCEVCastExpr>(expression))
      return llvm::isa<llvm::SCEVSignExtendExpr>(expression) ? result->sext(width)
                                                             : result->zextOrTrunc(width);
    for (size_t i = 1; result && i < operands.size(); ++i) {
      const Known next = valueOf(operands[i]);
      const auto *stepping = dyn_cast<llvm::SCEVAddRecExpr>(expression);
      if (!next || (stepping != nullptr && !stepping->isAffine()))
        return {};
      result =
          stepping == nullptr
              ? combine(expression->getSCEVType(), *result, *next)
              : *result +
                    (*next * static_cast<uint64_t>(visits_.lookup(stepping->getLoop()).trips / 2));
    }
    return result;
  }

  /// What scalar evolution does not see through.
  Known evaluate(llvm::Value *value, unsigned width) {
    auto *instruction = dyn_cast<Instruction>(value);
    if (instruction == nullptr || instruction->getNumOperands() == 0)
      return {};
    if (auto *phi = dyn_cast<llvm::PHINode>(instruction))
      return loops_.isLoopHeader(phi->getParent()) ? Known() : likeliestOf(*phi);
    Known first = valueOf(instruction->getOperand(0));
    if (!first || asField(value) != nullptr || llvm::isa<llvm::FreezeInst>(value))
      return first;
    if (llvm::isa<llvm::LoadInst>(value)) {
      const uint64_t offset = first->getZExtValue() - stateAddress;
      uint64_t bits = 0;
      if (width > 64 || offset > state_.size() || ceilDiv(width, 8) > state_.size() - offset)
        return {};
      std::memcpy(&bits, state_.data() + offset, ceilDiv(width, 8));
      return APInt(64, bits).zextOrTrunc(width);
    }
    if (llvm::isa<llvm::SelectInst>(value))
      return valueOf(instruction->getOperand(first->isZero() ? 2 : 1));
    if (!llvm::isa<llvm::ICmpInst, llvm::BinaryOperator>(value))
      return {};
    const Known second = valueOf(instruction->getOperand(1));
    if (const auto *comparison = dyn_cast<llvm::ICmpInst>(value); second && comparison != nullptr)
      return APInt(1, llvm::ICmpInst::compare(*first, *second, comparison->getPredicate()));
    return second ? applyBinary(instruction->getOpcode(), *first, *second) : Known();
  }

  Known likeliestOf(llvm::PHINode &phi) {
    const auto weight = [&](BasicBlock *from) { return edges_.lookup({from, phi.getParent()}); };
    return valueOf(phi.getIncomingValueForBlock(*llvm::max_element(
        phi.blocks(), [&](BasicBlock *a, BasicBlock *b) { return weight(a) < weight(b); })));
  }

  const Target &target_;
  llvm::Function &entry_;
  llvm::TargetLibraryInfoImpl libraryInfo_;
  llvm::TargetLibraryInfo library_;
  llvm::AssumptionCache assumptions_;
  llvm::DominatorTree dominators_;
  llvm::LoopInfo loops_;
  llvm::ScalarEvolution evolution_;
  /// Each comes after all those that lead to it, except by a loop's back edge.
  std::vector<std::pair<BasicBlock *, Cost>> blocks_;

  std::string_view state_;
  llvm::DenseMap<llvm::Value *, Known> values_;
  llvm::DenseMap<std::pair<BasicBlock *, BasicBlock *>, double> edges_;
  llvm::DenseMap<const llvm::Loop *, Visit> visits_;
};

Estimator::Estimator(llvm::Function &entry, const Target &target)
    : walk_(std::make_unique<Walk>(entry, target)) {}

Estimator::~Estimator() = default;

VertexProgram::Size Estimator::size() const { return walk_->size; }

VertexProgram::Estimate Estimator::estimate(std::string_view state, int64_t worker,
                                            int64_t assumedTrips) {
  return walk_->run(state, worker, assumedTrips);
}

} // namespace quadrel::vertex
