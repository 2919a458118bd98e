// A small language over arith, scf, vector and memref, in which codelets read as loops do.
#pragma once

#include "compiler/tile/plan/Arguments.hpp"
#include "lib/tile/HostVectors.hpp"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>

namespace quadrel::compiler::codelet {

/// The elements in a codelet's vectors. LLVM splits them for a host with narrower ones.
constexpr int64_t lanes = 16;

using tile::hostHasWideVectors;

/// A scalar or a vector, with the builder that extends it. Integers compare as signed.
class Val {
public:
  Val() = default;
  Val(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder_(&builder), value_(value) {}

  mlir::Value value() const { return value_; }
  mlir::ImplicitLocOpBuilder &builder() const { return *builder_; }
  mlir::Type element() const;
  bool isVector() const { return mlir::isa<mlir::VectorType>(value_.getType()); }
  bool isFloat() const { return mlir::isa<mlir::FloatType>(element()); }

  /// `Op` on this and `others`.
  template <typename Op, typename... Others> Val apply(const Others &...others) const {
    return {*builder_, builder_->createOrFold<Op>(value_, others.value()...)};
  }
  /// The cast `Op` to another element type.
  template <typename Op> Val cast(mlir::Type element) const {
    return {*builder_, builder_->createOrFold<Op>(shaped(element), value_)};
  }
  /// Constants of this value's type.
  Val integer(int64_t number) const;
  Val real(double number) const;
  Val splat() const;
  Val compare(mlir::arith::CmpIPredicate predicate, const Val &other) const;
  Val compare(mlir::arith::CmpFPredicate predicate, const Val &other) const;

  Val operator+(const Val &other) const;
  Val operator-(const Val &other) const;
  Val operator*(const Val &other) const;
  /// Unsigned, on integers.
  Val operator/(const Val &other) const;
  Val operator&(const Val &other) const { return apply<mlir::arith::AndIOp>(other); }
  Val operator|(const Val &other) const { return apply<mlir::arith::OrIOp>(other); }
  Val operator^(const Val &other) const { return apply<mlir::arith::XOrIOp>(other); }
  Val operator~() const { return *this ^ integer(-1); }
  Val operator<(const Val &other) const;
  Val equals(const Val &other) const;
  Val operator+(int64_t number) const { return *this + integer(number); }
  Val operator*(int64_t number) const { return *this * integer(number); }

private:
  mlir::Type shaped(mlir::Type element) const;

  mlir::ImplicitLocOpBuilder *builder_ = nullptr;
  mlir::Value value_;
};

using Vals = std::vector<Val>;

Val select(const Val &condition, const Val &ifTrue, const Val &ifFalse);
/// A vector whose lane i is lane `pick(i)` of the two, which are numbered end to end.
Val shuffle(const Val &first, const Val &second, llvm::function_ref<int64_t(int64_t)> pick);

/// The type in which values of `type` are carried: f32 for the 16-bit floats, and i1 for bool.
mlir::Type carrierOf(mlir::MLIRContext *context, DType type);
/// The type in which they are stored: a byte for bool, and its bits for bf16.
mlir::Type storageOf(mlir::MLIRContext *context, DType type);
Val fromStorage(const Val &stored, DType type);
/// Rounds to the nearest, and a tie to even.
Val toStorage(const Val &carried, DType type);

/// A buffer in the tile's memory. Loads and stores take and give carried values.
class Memory {
public:
  Memory(Val elements, DType type) : elements_(elements), type_(type) {}

  DType type() const { return type_; }
  /// Starts to bring an element into the host's cache. It may lie outside the buffer.
  void prefetch(const Val &index) const;
  /// A vector with the element at `index` in its even lanes, and the next in its odd ones.
  Val loadPair(const Val &index) const;
  Val load(const Val &index) const;
  void store(const Val &index, const Val &value) const;
  /// Lanes outside the mask are not written, and read as zero. The first lane must lie in the
  /// buffer: the host may fetch 32 bytes from there on.
  Val load(const Val &index, const Val &mask) const;
  void store(const Val &index, const Val &value, const Val &mask) const;
  /// The same for lanes that lie `stride` apart.
  Val gather(const Val &index, const Val &stride, const Val &mask) const;

private:
  Val elements_;
  DType type_;
};

using Stride = StridedLoop<Val>;

// An argument as a bool, and as the f64 whose bits it is.
inline Val asFlag(const Val &word) { return ~word.equals(word.integer(0)); }
inline Val asReal(const Val &word) {
  return word.cast<mlir::arith::IndexCastOp>(word.builder().getI64Type())
      .cast<mlir::arith::BitcastOp>(word.builder().getF64Type());
}

/// A tile's part of an axis.
struct Part {
  Val first;
  Val count;

  /// An index of the whole axis, counted from `first`.
  Val local(const Val &index) const {
    return index.cast<mlir::arith::IndexCastOp>(first.element()) - first;
  }
  Val holds(const Val &local) const {
    return local.compare(mlir::arith::CmpIPredicate::ult, count);
  }
};

/// Writes the body of one codelet's function.
class Emitter {
public:
  using LoopBody = llvm::function_ref<Vals(const Val &index, const Vals &carried)>;
  using VectorBody =
      llvm::function_ref<Vals(const Val &index, const Val &mask, const Vals &carried)>;

  Emitter(mlir::ModuleOp module, const std::string &name);
  Emitter(const Emitter &) = delete;
  Emitter &operator=(const Emitter &) = delete;

  // These read the vertex's state, in this order: its buffers, its own parts, then its arguments.
  Memory buffer(DType type);
  Part part() { return {word(), word()}; }
  /// Fills in a struct of Arguments.hpp, whose lists have their lengths.
  template <typename Arguments> Arguments arguments(Arguments empty = {}) {
    forEachWord<Val>(empty, [&](Val &each) { each = word(); });
    return empty;
  }

  /// Room for so many offsets, on the host's stack.
  Memory offsets(int64_t count);

  Val index(int64_t number);
  /// As it is carried.
  Val literal(Scalar scalar);
  /// The mask of the lanes below `count`.
  Val firstLanes(const Val &count);

  /// Counts from `begin` to `end`, and gives the values that the last trip carried out.
  Vals loop(const Val &begin, const Val &end, int64_t step, const Vals &initial, LoopBody body);
  Vals loop(const Val &count, const Vals &initial, LoopBody body) {
    return loop(index(0), count, 1, initial, body);
  }
  void loop(const Val &count, llvm::function_ref<void(const Val &)> body);
  /// A nest of loops, whose body gets `base` plus the sum of each index times its stride, and the
  /// number of the trip.
  Vals nest(std::span<const Stride> loops, const Val &base, const Vals &initial,
            llvm::function_ref<Vals(const Val &offset, const Val &trip, const Vals &)> body);
  /// Covers `count` elements a vector at a time, with the mask of those that exist.
  Vals vectors(const Val &count, const Vals &initial, VectorBody body);
  void vectors(const Val &count, llvm::function_ref<void(const Val &index, const Val &mask)> body);
  Vals repeatWhile(const Vals &initial, llvm::function_ref<Val(const Vals &)> condition,
                   llvm::function_ref<Vals(const Vals &)> body);
  /// The results of `body` if `condition` holds, and else `otherwise`.
  Vals when(const Val &condition, const Vals &otherwise, llvm::function_ref<Vals()> body);

  /// Calls the C library's function on f64, a lane at a time.
  Val callLibrary(llvm::StringRef name, const Vals &arguments);

private:
  Vals wrap(mlir::ValueRange values);
  Val word();

  mlir::ModuleOp module_;
  mlir::ImplicitLocOpBuilder builder_;
  mlir::Value memory_;
  mlir::Value state_;
  int64_t wordsRead_ = 0;
};

} // namespace quadrel::compiler::codelet
