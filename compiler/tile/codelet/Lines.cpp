// The codelets that take each line of a block whole.
#include "compiler/tile/codelet/Codelets.hpp"

namespace quadrel::compiler::codelet {
namespace {

namespace arith = mlir::arith;
using ir::Combine;

class LineWriter {
public:
  LineWriter(Emitter &emit, const LineCodelet &spec)
      : emit_(emit), spec_(spec), x_(emit.buffer(spec.operand)), y_(emit.buffer(spec.result)) {
    const auto arguments = emit.arguments<LineArguments<Val>>();
    outer_ = arguments.outer;
    length_ = arguments.length;
    inner_ = arguments.inner;
    if (spec.kind == LineCodelet::Kind::Norm)
      epsilon_ = convert(asReal(arguments.epsilon), DType::F64, spec.result).splat();
  }

  void write() {
    emit_.loop(outer_, [&](const Val &a) {
      emit_.loop(inner_, [&](const Val &c) {
        start_ = (a * length_ * inner_) + c;
        switch (spec_.kind) {
        case LineCodelet::Kind::ArgReduce:
          return y_.store((a * inner_) + c, asElement(findExtreme()));
        case LineCodelet::Kind::Scan:
          return scan();
        case LineCodelet::Kind::Sort:
          return sort();
        case LineCodelet::Kind::Softmax:
          return softmax();
        case LineCodelet::Kind::Norm:
          return norm();
        }
      });
    });
  }

private:
  Val at(const Val &i) const { return start_ + (i * inner_); }
  static Val asElement(const Val &index) {
    return index.cast<arith::IndexCastOp>(index.builder().getI64Type());
  }
  static Val asIndex(const Val &element) {
    return element.cast<arith::IndexCastOp>(element.builder().getIndexType());
  }

  /// Whether `a` is a NaN and `b` is not, or else is the greater (or the less).
  Val beats(const Val &a, const Val &b, bool greater) const {
    return (isNaN(a) & ~isNaN(b)) |
           (greater ? isLess(b, a, spec_.operand) : isLess(a, b, spec_.operand));
  }

  Val findExtreme() {
    const bool greatest = spec_.combine == Combine::Max;
    return emit_.loop(length_, {emit_.index(0), x_.load(start_)},
                      [&](const Val &i, const Vals &best) {
                        const Val value = x_.load(at(i));
                        const Val takes = spec_.flag ? ~beats(best[1], value, greatest)
                                                     : beats(value, best[1], greatest);
                        return Vals{select(takes, i, best[0]), select(takes, value, best[1])};
                      })[0];
  }

  void scan() {
    const Val first = x_.load(start_);
    y_.store(start_, first);
    emit_.loop(emit_.index(1), length_, 1, {first}, [&](const Val &i, const Vals &so) {
      const Val next = combine(spec_.combine, so[0], x_.load(at(i)), spec_.result);
      y_.store(at(i), next);
      return Vals{next};
    });
  }

  /// Ties go by index, which makes the order total and so the sort stable.
  Val precedes(const Val &i, const Val &j) const {
    const Val low = x_.load(at(spec_.flag ? j : i));
    const Val high = x_.load(at(spec_.flag ? i : j));
    return beats(high, low, true) | (~beats(low, high, true) & (i < j));
  }

  /// Shell's sort, which needs no memory beside the indices.
  void sort() {
    const Val one = emit_.index(1);
    emit_.loop(length_, [&](const Val &i) { y_.store(at(i), asElement(i)); });
    emit_.repeatWhile(
        {length_}, [&](const Vals &gap) { return one < gap[0]; },
        [&](const Vals &before) {
          const Val gap = ((before[0] * 5) + 1) / emit_.index(11);
          emit_.loop(gap, length_, 1, {}, [&](const Val &i, const Vals &) {
            insert(i, gap);
            return Vals();
          });
          return Vals{gap};
        });
  }

  void insert(const Val &from, const Val &gap) {
    const Val moving = y_.load(at(from));
    const auto goesOn = [&](const Vals &hole) {
      const Val inside = ~(hole[0] < gap);
      return inside & precedes(asIndex(moving),
                               asIndex(y_.load(at(select(inside, hole[0] - gap, hole[0])))));
    };
    const Vals hole = emit_.repeatWhile({from}, goesOn, [&](const Vals &here) {
      y_.store(at(here[0]), y_.load(at(here[0] - gap)));
      return Vals{here[0] - gap};
    });
    y_.store(at(hole[0]), moving);
  }

  /// Combines `term` over a contiguous line, into every lane.
  Val fold(Combine kind, llvm::function_ref<Val(const Val &place, const Val &mask)> term) {
    const Val identity = emit_.literal(ir::identityOf(kind, spec_.result)).splat();
    const Vals all =
        emit_.vectors(length_, {identity}, [&](const Val &i, const Val &mask, const Vals &so) {
          return Vals{
              select(mask, combine(kind, so[0], term(start_ + i, mask), spec_.result), so[0])};
        });
    return combineLanes(kind, all[0], spec_.result);
  }

  Val function(ir::Pointwise op, const Val &x) {
    return apply(emit_, op, {x}, spec_.result, spec_.result);
  }

  void softmax() {
    const Val most =
        fold(Combine::Max, [&](const Val &place, const Val &mask) { return x_.load(place, mask); });
    const Val sum = fold(Combine::Sum, [&](const Val &place, const Val &mask) {
      const Val power = function(ir::Pointwise::Exp, x_.load(place, mask) - most);
      y_.store(place, power, mask);
      return power;
    });
    const Val scale = sum.real(1) / sum;
    emit_.vectors(length_, [&](const Val &i, const Val &mask) {
      y_.store(start_ + i, y_.load(start_ + i, mask) * scale, mask);
    });
  }

  void norm() {
    const Val count = convert(asElement(length_), DType::I64, spec_.result).splat();
    const auto load = [&](const Val &place, const Val &mask) { return x_.load(place, mask); };
    const Val mean = spec_.flag ? fold(Combine::Sum, load) / count : count.real(0);
    const Val squares = fold(Combine::Sum, [&](const Val &place, const Val &mask) {
      const Val centred = load(place, mask) - mean;
      return centred * centred;
    });
    const Val scale = function(ir::Pointwise::Rsqrt, (squares / count) + epsilon_);
    emit_.vectors(length_, [&](const Val &i, const Val &mask) {
      y_.store(start_ + i, (load(start_ + i, mask) - mean) * scale, mask);
    });
  }

  Emitter &emit_;
  const LineCodelet &spec_;
  Memory x_, y_;
  Val outer_, length_, inner_, epsilon_;
  /// The first element of the line in hand.
  Val start_;
};

} // namespace

void write(Emitter &emit, const LineCodelet &spec) { LineWriter(emit, spec).write(); }

} // namespace quadrel::compiler::codelet
