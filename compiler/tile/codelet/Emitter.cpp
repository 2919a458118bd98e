#include "compiler/tile/codelet/Emitter.hpp"

#include "compiler/mlir/Support.hpp"

#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

namespace quadrel::compiler::codelet {
namespace {

namespace arith = mlir::arith;
namespace memref = mlir::memref;
namespace scf = mlir::scf;
namespace vector = mlir::vector;

llvm::SmallVector<mlir::Value> unwrap(const Vals &values) {
  return llvm::map_to_vector(values, [](const Val &each) { return each.value(); });
}

mlir::MemRefType arrayOf(mlir::Type element) {
  return mlir::MemRefType::get({mlir::ShapedType::kDynamic}, element);
}

Val constantLike(const Val &like, mlir::TypedAttr element) {
  if (like.isVector())
    element =
        mlir::SplatElementsAttr::get(mlir::cast<mlir::VectorType>(like.value().getType()), element);
  return {like.builder(), arith::ConstantOp::create(like.builder(), element)};
}

Val laneNumbers(mlir::ImplicitLocOpBuilder &builder) {
  std::array<int32_t, lanes> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return {builder, arith::ConstantOp::create(builder, builder.getI32VectorAttr(numbers))};
}

} // namespace

mlir::Type Val::element() const { return mlir::getElementTypeOrSelf(value_); }

mlir::Type Val::shaped(mlir::Type element) const {
  return isVector() ? mlir::VectorType::get({lanes}, element) : element;
}

Val Val::integer(int64_t number) const {
  const unsigned width = element().isIndex() ? 64 : element().getIntOrFloatBitWidth();
  return constantLike(*this,
                      builder_->getIntegerAttr(element(), llvm::APInt(64, number).trunc(width)));
}

Val Val::real(double number) const {
  return constantLike(*this, builder_->getFloatAttr(element(), number));
}

Val Val::splat() const {
  return {*builder_, builder_->createOrFold<vector::BroadcastOp>(
                         mlir::VectorType::get({lanes}, element()), value_)};
}

Val Val::compare(arith::CmpIPredicate predicate, const Val &other) const {
  return {*builder_, arith::CmpIOp::create(*builder_, predicate, value_, other.value_)};
}

Val Val::compare(arith::CmpFPredicate predicate, const Val &other) const {
  return {*builder_, arith::CmpFOp::create(*builder_, predicate, value_, other.value_)};
}

Val Val::operator+(const Val &other) const {
  return isFloat() ? apply<arith::AddFOp>(other) : apply<arith::AddIOp>(other);
}
Val Val::operator-(const Val &other) const {
  return isFloat() ? apply<arith::SubFOp>(other) : apply<arith::SubIOp>(other);
}
Val Val::operator*(const Val &other) const {
  return isFloat() ? apply<arith::MulFOp>(other) : apply<arith::MulIOp>(other);
}
Val Val::operator/(const Val &other) const {
  return isFloat() ? apply<arith::DivFOp>(other) : apply<arith::DivUIOp>(other);
}

Val Val::operator<(const Val &other) const {
  return isFloat() ? compare(arith::CmpFPredicate::OLT, other)
                   : compare(arith::CmpIPredicate::slt, other);
}

Val Val::equals(const Val &other) const {
  return isFloat() ? compare(arith::CmpFPredicate::OEQ, other)
                   : compare(arith::CmpIPredicate::eq, other);
}

Val select(const Val &condition, const Val &ifTrue, const Val &ifFalse) {
  return condition.apply<arith::SelectOp>(ifTrue, ifFalse);
}

Val shuffle(const Val &first, const Val &second, llvm::function_ref<int64_t(int64_t)> pick) {
  std::array<int64_t, lanes> picked{};
  for (int64_t lane = 0; lane < lanes; ++lane)
    picked[lane] = pick(lane);
  return {first.builder(),
          vector::ShuffleOp::create(first.builder(), first.value(), second.value(), picked)};
}

mlir::Type carrierOf(mlir::MLIRContext *context, DType type) {
  return scalarType(context, accumulatorOf(type));
}

mlir::Type storageOf(mlir::MLIRContext *context, DType type) {
  if (type == DType::Bool || type == DType::BF16)
    return mlir::IntegerType::get(context, 8 * sizeOf(type));
  return scalarType(context, type);
}

Val fromStorage(const Val &stored, DType type) {
  mlir::Builder &types = stored.builder();
  if (type == DType::Bool)
    return stored.compare(arith::CmpIPredicate::ne, stored.integer(0));
  if (type == DType::F16)
    return stored.cast<arith::ExtFOp>(types.getF32Type());
  if (type != DType::BF16)
    return stored;
  const Val wide = stored.cast<arith::ExtUIOp>(types.getI32Type());
  return wide.apply<arith::ShLIOp>(wide.integer(16)).cast<arith::BitcastOp>(types.getF32Type());
}

Val toStorage(const Val &carried, DType type) {
  mlir::Builder &types = carried.builder();
  if (type == DType::Bool)
    return carried.cast<arith::ExtUIOp>(types.getI8Type());
  if (type == DType::F16)
    return carried.cast<arith::TruncFOp>(types.getF16Type());
  if (type != DType::BF16)
    return carried;
  const Val bits = carried.cast<arith::BitcastOp>(types.getI32Type());
  const auto upper = [&](const Val &word) { return word.apply<arith::ShRUIOp>(bits.integer(16)); };
  const Val rounded = bits + 0x7fff + (upper(bits) & bits.integer(1));
  const Val quietNaN = bits | bits.integer(0x400000);
  return upper(select(carried.equals(carried), rounded, quietNaN))
      .cast<arith::TruncIOp>(types.getI16Type());
}

void Memory::prefetch(const Val &index) const {
  constexpr uint32_t nearestCache = 3;
  memref::PrefetchOp::create(index.builder(), elements_.value(), index.value(), false, nearestCache,
                             true);
}

Val Memory::loadPair(const Val &index) const {
  auto &builder = index.builder();
  const auto type = mlir::VectorType::get({2}, elements_.element());
  const Val pair(builder, vector::LoadOp::create(builder, type, elements_.value(), index.value()));
  return fromStorage(shuffle(pair, pair, [](int64_t lane) { return lane % 2; }), type_);
}

Val Memory::load(const Val &index) const {
  auto &builder = index.builder();
  return fromStorage({builder, memref::LoadOp::create(builder, elements_.value(), index.value())},
                     type_);
}

void Memory::store(const Val &index, const Val &value) const {
  memref::StoreOp::create(index.builder(), toStorage(value, type_).value(), elements_.value(),
                          index.value());
}

Val Memory::load(const Val &index, const Val &mask) const {
  auto &builder = index.builder();
  const auto type = mlir::VectorType::get({lanes}, elements_.element());
  const Val zeros(builder, arith::ConstantOp::create(builder, builder.getZeroAttr(type)));
  const mlir::Value at = index.value();
  // Without masks for narrow elements, LLVM would branch for each lane.
  if (!hostHasWideVectors() && sizeOf(type_) < 4) {
    const Val all(builder, vector::LoadOp::create(builder, type, elements_.value(), at));
    return fromStorage(select(mask, all, zeros), type_);
  }
  return fromStorage({builder, vector::MaskedLoadOp::create(builder, type, elements_.value(), at,
                                                            mask.value(), zeros.value())},
                     type_);
}

Val Memory::gather(const Val &index, const Val &stride, const Val &mask) const {
  auto &builder = index.builder();
  const auto type = mlir::VectorType::get({lanes}, elements_.element());
  const Val steps = laneNumbers(builder);
  const Val apart = stride.cast<arith::IndexCastOp>(steps.element());
  const mlir::Value zeros = arith::ConstantOp::create(builder, builder.getZeroAttr(type));
  return fromStorage(
      {builder,
       vector::GatherOp::create(builder, type, elements_.value(), mlir::ValueRange{index.value()},
                                (steps * apart.splat()).value(), mask.value(), zeros)},
      type_);
}

void Memory::store(const Val &index, const Val &value, const Val &mask) const {
  auto &builder = index.builder();
  const mlir::Value at = index.value();
  const mlir::Value stored = toStorage(value, type_).value();
  const mlir::OpBuilder::InsertionGuard guard(builder);
  // A masked store takes such a host many times as long as a plain one.
  if (!hostHasWideVectors()) {
    auto isWhole = scf::IfOp::create(
        builder, vector::ReductionOp::create(builder, vector::CombiningKind::AND, mask.value()),
        true);
    builder.setInsertionPointToStart(isWhole.thenBlock());
    vector::StoreOp::create(builder, stored, elements_.value(), at);
    builder.setInsertionPointToStart(isWhole.elseBlock());
  }
  vector::MaskedStoreOp::create(builder, elements_.value(), at, mask.value(), stored);
}

Emitter::Emitter(mlir::ModuleOp module, const std::string &name)
    : module_(module),
      builder_(mlir::ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody())) {
  const auto type =
      builder_.getFunctionType({arrayOf(builder_.getI8Type()), arrayOf(builder_.getI64Type())}, {});
  mlir::Block *entry = mlir::func::FuncOp::create(builder_, name, type).addEntryBlock();
  memory_ = entry->getArgument(0);
  state_ = entry->getArgument(1);
  builder_.setInsertionPointToStart(entry);
  builder_.setInsertionPoint(mlir::func::ReturnOp::create(builder_));
}

Vals Emitter::wrap(mlir::ValueRange values) {
  Vals result;
  for (const mlir::Value value : values)
    result.emplace_back(builder_, value);
  return result;
}

Val Emitter::word() {
  const Val raw(builder_, memref::LoadOp::create(builder_, state_, index(wordsRead_++).value()));
  return raw.cast<arith::IndexCastOp>(builder_.getIndexType());
}

Memory Emitter::buffer(DType type) {
  const Val address = word();
  const Val end(builder_, memref::DimOp::create(builder_, memory_, 0));
  const Val count = (end - address) / index(sizeOf(type));
  const mlir::Value view =
      memref::ViewOp::create(builder_, arrayOf(storageOf(builder_.getContext(), type)), memory_,
                             address.value(), mlir::ValueRange{count.value()});
  return {{builder_, view}, type};
}

Memory Emitter::offsets(int64_t count) {
  // In a loop it would take more of the stack on each trip.
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  builder_.setInsertionPointToStart(memory_.getParentBlock());
  const auto type = mlir::MemRefType::get({count}, builder_.getIndexType());
  return {{builder_, memref::AllocaOp::create(builder_, type)}, DType::I64};
}

Val Emitter::index(int64_t number) {
  return {builder_, arith::ConstantIndexOp::create(builder_, number)};
}

Val Emitter::firstLanes(const Val &count) {
  return laneNumbers(builder_) < count.cast<arith::IndexCastOp>(builder_.getI32Type()).splat();
}

Val Emitter::literal(Scalar scalar) {
  const mlir::Type type = carrierOf(builder_.getContext(), scalar.type);
  mlir::TypedAttr value;
  if (isFloat(scalar.type))
    value = builder_.getFloatAttr(type, scalar.real());
  else
    value = builder_.getIntegerAttr(
        type, llvm::APInt(64, scalar.bits).trunc(type.getIntOrFloatBitWidth()));
  return {builder_, arith::ConstantOp::create(builder_, value)};
}

Vals Emitter::loop(const Val &begin, const Val &end, int64_t step, const Vals &initial,
                   LoopBody body) {
  const auto fill = [&](mlir::OpBuilder &, mlir::Location, mlir::Value counter,
                        mlir::ValueRange carried) {
    scf::YieldOp::create(builder_, unwrap(body({builder_, counter}, wrap(carried))));
  };
  return wrap(scf::ForOp::create(builder_, begin.value(), end.value(), index(step).value(),
                                 unwrap(initial), fill)
                  .getResults());
}

void Emitter::loop(const Val &count, llvm::function_ref<void(const Val &)> body) {
  loop(count, {}, [&](const Val &counter, const Vals &) {
    body(counter);
    return Vals();
  });
}

Vals Emitter::nest(std::span<const Stride> loops, const Val &base, const Vals &initial,
                   llvm::function_ref<Vals(const Val &, const Val &, const Vals &)> body) {
  if (loops.empty())
    return body(base, index(0), initial);
  const Stride &last = loops.back();
  return nest(loops.first(loops.size() - 1), base, initial,
              [&](const Val &offset, const Val &trip, const Vals &outer) {
                return loop(last.extent, outer, [&](const Val &i, const Vals &carried) {
                  return body(offset + (i * last.stride), (trip * last.extent) + i, carried);
                });
              });
}

Vals Emitter::vectors(const Val &count, const Vals &initial, VectorBody body) {
  return loop(index(0), count, lanes, initial, [&](const Val &first, const Vals &carried) {
    return body(first, firstLanes(count - first), carried);
  });
}

void Emitter::vectors(const Val &count, llvm::function_ref<void(const Val &, const Val &)> body) {
  vectors(count, {}, [&](const Val &first, const Val &mask, const Vals &) {
    body(first, mask);
    return Vals();
  });
}

Vals Emitter::repeatWhile(const Vals &initial, llvm::function_ref<Val(const Vals &)> condition,
                          llvm::function_ref<Vals(const Vals &)> body) {
  const auto values = unwrap(initial);
  const auto test = [&](mlir::OpBuilder &, mlir::Location, mlir::ValueRange carried) {
    scf::ConditionOp::create(builder_, condition(wrap(carried)).value(), carried);
  };
  const auto trip = [&](mlir::OpBuilder &, mlir::Location, mlir::ValueRange carried) {
    scf::YieldOp::create(builder_, unwrap(body(wrap(carried))));
  };
  return wrap(
      scf::WhileOp::create(builder_, mlir::ValueRange(values).getTypes(), values, test, trip)
          .getResults());
}

Vals Emitter::when(const Val &condition, const Vals &otherwise, llvm::function_ref<Vals()> body) {
  const auto taken = [&](mlir::OpBuilder &, mlir::Location) {
    scf::YieldOp::create(builder_, unwrap(body()));
  };
  const auto skipped = [&](mlir::OpBuilder &, mlir::Location) {
    scf::YieldOp::create(builder_, unwrap(otherwise));
  };
  return wrap(scf::IfOp::create(builder_, condition.value(), taken, skipped).getResults());
}

Val Emitter::callLibrary(llvm::StringRef name, const Vals &arguments) {
  const mlir::Type wide = builder_.getF64Type();
  auto callee = module_.lookupSymbol<mlir::func::FuncOp>(name);
  if (!callee) {
    auto top = mlir::ImplicitLocOpBuilder::atBlockBegin(module_.getLoc(), module_.getBody());
    callee = mlir::func::FuncOp::create(
        top, name,
        top.getFunctionType(llvm::SmallVector<mlir::Type>(arguments.size(), wide), wide));
    callee.setPrivate();
  }
  const mlir::Type own = arguments.front().element();
  return loop(index(lanes), {arguments.front()}, [&](const Val &lane, const Vals &done) {
    const mlir::OpFoldResult position = lane.value();
    llvm::SmallVector<mlir::Value> scalars;
    for (const Val &argument : arguments) {
      const Val scalar(builder_, vector::ExtractOp::create(builder_, argument.value(), position));
      scalars.push_back((own == wide ? scalar : scalar.cast<arith::ExtFOp>(wide)).value());
    }
    const Val exact(builder_, mlir::func::CallOp::create(builder_, callee, scalars).getResult(0));
    const Val result = own == wide ? exact : exact.cast<arith::TruncFOp>(own);
    return Vals{
        {builder_, vector::InsertOp::create(builder_, result.value(), done[0].value(), position)}};
  })[0];
}

} // namespace quadrel::compiler::codelet
