#include "compiler/tile/codelet/Codelets.hpp"
#include "compiler/tile/codelet/Product.hpp"

#include <limits>

namespace quadrel::compiler::codelet {
namespace {

using ir::Combine;

class AttentionWriter {
public:
  // The members stand in the order of the state.
  AttentionWriter(Emitter &emit, const AttentionCodelet &spec)
      : emit_(emit), spec_(spec), wide_(accumulatorOf(spec.operand)), q_(emit.buffer(spec.operand)),
        k_(emit.buffer(spec.operand)), v_(emit.buffer(spec.operand)),
        bias_(spec.bias ? emit.buffer(*spec.bias) : v_), y_(emit.buffer(wide_)),
        scratch_(emit.buffer(wide_)), ownQueries_(emit.part()), ownKeys_(emit.part()),
        accumulate_(emit.flag()), batch_(emit.word()), queries_(emit.word()), groups_(emit.word()),
        heads_(emit.word()), keys_(emit.word()), depth_(emit.word()), values_(emit.word()),
        allQueries_(emit.word()), allKeys_(emit.word()),
        scale_(convert(emit.real(), DType::F64, wide_).splat()), biasStrides_(emit.words(5)) {}

  void write() {
    emit_.loop(batch_, [&](const Val &b) {
      emit_.loop(groups_, [&](const Val &g) {
        emit_.loop(heads_, [&](const Val &r) { writeHead(b, g, r); });
      });
    });
  }

private:
  void writeHead(const Val &b, const Val &g, const Val &r) {
    const Val zero = emit_.index(0);
    const Val rowStep = groups_ * heads_;
    const Val firstRow = (b * queries_ * rowStep) + (g * heads_) + r;
    const Val group = ((b * groups_) + g) * keys_;
    codelet::write(emit_, Product{.x = {q_, firstRow * depth_},
                                  .w = {k_, group * depth_, keys_},
                                  .y = {scratch_, zero, keys_},
                                  .rows = {{ownQueries_.count, rowStep * depth_}},
                                  .depth = depth_,
                                  .columns = ownKeys_.count,
                                  .wTapStride = zero,
                                  .accumulate = emit_.literal({DType::Bool, 0})});
    emit_.loop(ownQueries_.count, [&](const Val &s) {
      weigh(s, firstRow + (s * rowStep),
            (b * biasStrides_[0]) + (g * biasStrides_[1]) + (r * biasStrides_[2]) +
                (s * biasStrides_[3]));
    });
    codelet::write(emit_, Product{.x = {scratch_, zero},
                                  .w = {v_, group * values_, values_},
                                  .y = {y_, firstRow * values_, rowStep * values_},
                                  .rows = {{ownQueries_.count, keys_}},
                                  .depth = ownKeys_.count,
                                  .columns = values_,
                                  .wTapStride = zero,
                                  .accumulate = emit_.literal({DType::Bool, 1})});
  }

  /// Replaces each score of query `s` by `step` of it, and combines the new ones with `earlier`.
  Val update(const Val &s, Combine kind, const Val &earlier,
             llvm::function_ref<Val(const Val &score, const Val &t, const Val &mask)> step) {
    const Val identity = emit_.literal(ir::identityOf(kind, wide_)).splat();
    const Vals all = emit_.vectors(
        ownKeys_.count, {identity}, [&](const Val &t, const Val &mask, const Vals &so) {
          const Val next = step(scratch_.load((s * keys_) + t, mask), t, mask);
          scratch_.store((s * keys_) + t, next, mask);
          return Vals{select(mask, combine(kind, so[0], next, wide_), so[0])};
        });
    return combine(kind, earlier, combineLanes(kind, all[0], wide_), wide_);
  }

  /// Turns a query's scores into weights, and shrinks its earlier result to its share of the new
  /// sum.
  void weigh(const Val &s, const Val &row, const Val &biasStart) {
    const Val zero = scale_.real(0);
    const Val lowest = scale_.real(-std::numeric_limits<double>::infinity());
    const Val state = (queries_ * keys_) + (row * 2);
    const Val oldMost = select(accumulate_, scratch_.load(state).splat(), lowest);
    const Val oldSum = select(accumulate_, scratch_.load(state + 1).splat(), zero);
    const Val visible = ownQueries_.first + s + 1 + (allKeys_ - allQueries_) - ownKeys_.first;
    const Val most =
        update(s, Combine::Max, oldMost, [&](Val score, const Val &t, const Val &mask) {
          score = score * scale_;
          if (spec_.bias)
            score = score + (spec_.splatBias ? bias_.load(biasStart).splat()
                                             : bias_.load(biasStart + t, mask));
          return spec_.causal ? select(emit_.firstLanes(visible - t), score, lowest) : score;
        });
    const Val shift = select(most.equals(lowest), zero, most);
    const auto power = [&](const Val &x) {
      return apply(emit_, ir::Pointwise::Exp, {x - shift}, wide_, wide_);
    };
    const Val kept = oldSum * power(oldMost);
    const Val sum = update(s, Combine::Sum, kept, [&](const Val &score, const Val &, const Val &) {
      return power(score);
    });
    scratch_.store(state, firstLane(most));
    scratch_.store(state + 1, firstLane(sum));

    // A query that has seen no key is 0 / 0 only if it never does.
    Val share = zero.real(1) / sum;
    const Val spared = select(sum.equals(zero), zero, share);
    share = spec_.zeroMaskedRows
                ? spared
                : select(ownKeys_.first + ownKeys_.count < allKeys_, spared, share);
    emit_.vectors(ownKeys_.count, [&](const Val &t, const Val &mask) {
      const Val weight = scratch_.load((s * keys_) + t, mask) * share;
      scratch_.store((s * keys_) + t, convert(weight, wide_, spec_.operand), mask);
    });
    emit_.vectors(values_, [&](const Val &e, const Val &mask) {
      const Val at = (row * values_) + e;
      y_.store(at, y_.load(at, mask & accumulate_.splat()) * (kept * share), mask);
    });
  }

  Emitter &emit_;
  const AttentionCodelet &spec_;
  DType wide_;
  Memory q_, k_, v_, bias_, y_, scratch_;
  Part ownQueries_, ownKeys_;
  Val accumulate_, batch_, queries_, groups_, heads_, keys_, depth_, values_, allQueries_, allKeys_,
      scale_;
  Vals biasStrides_;
};

} // namespace

void write(Emitter &emit, const AttentionCodelet &spec) { AttentionWriter(emit, spec).write(); }

} // namespace quadrel::compiler::codelet
