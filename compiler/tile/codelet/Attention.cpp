#include "compiler/tile/codelet/Codelets.hpp"
#include "compiler/tile/codelet/Product.hpp"

#include <limits>

namespace quadrel::compiler::codelet {
namespace {

using ir::Combine;

/// A bias or a mask, [B, G, R, S, T].
struct Adjustment {
  AttentionCodelet::Adjustment spec;
  Memory elements;
  Vals strides;

  /// The elements for the keys from `t` on, of the query whose first four indices are `query`.
  Val load(const Vals &query, const Val &t, const Val &lanes) const {
    Val start = query[0] * strides[0];
    for (size_t axis = 1; axis < query.size(); ++axis)
      start = start + (query[axis] * strides[axis]);
    return spec.isSplat ? elements.load(start).splat() : elements.load(start + t, lanes);
  }
};

std::optional<Adjustment> adjustmentOf(Emitter &emit,
                                       const std::optional<AttentionCodelet::Adjustment> &spec) {
  return spec ? std::optional(Adjustment{*spec, emit.buffer(spec->type)}) : std::nullopt;
}

class AttentionWriter {
public:
  // The members stand in the order of the state.
  AttentionWriter(Emitter &emit, const AttentionCodelet &spec)
      : emit_(emit), spec_(spec), wide_(accumulatorOf(spec.operand)), q_(emit.buffer(spec.operand)),
        k_(emit.buffer(spec.operand)), v_(emit.buffer(spec.operand)),
        bias_(adjustmentOf(emit, spec.bias)), mask_(adjustmentOf(emit, spec.mask)),
        lengths_(spec.hasLengths ? std::optional(emit.buffer(DType::I32)) : std::nullopt),
        y_(emit.buffer(wide_)), scratch_(emit.buffer(wide_)), ownQueries_(emit.part()),
        ownKeys_(emit.part()),
        args_(emit.arguments(AttentionArguments<Val>{.biasStrides = Vals(bias_ ? 5 : 0),
                                                     .maskStrides = Vals(mask_ ? 5 : 0),
                                                     .lengthStrides = Vals(lengths_ ? 1 : 0)})),
        accumulate_(asFlag(args_.accumulate)),
        scale_(convert(asReal(args_.scale), DType::F64, wide_).splat()),
        fill_(convert(asReal(args_.fill), DType::F64, wide_).splat()) {
    if (bias_)
      bias_->strides = args_.biasStrides;
    if (mask_)
      mask_->strides = args_.maskStrides;
  }

  void write() {
    emit_.loop(args_.batch, [&](const Val &b) {
      length_ = lengthOf(b);
      emit_.loop(args_.groups, [&](const Val &g) {
        emit_.loop(args_.heads, [&](const Val &r) { writeHead(b, g, r); });
      });
    });
  }

private:
  Val lengthOf(const Val &b) const {
    if (!lengths_)
      return args_.allKeys;
    const Val given = lengths_->load(b * args_.lengthStrides[0])
                          .cast<mlir::arith::IndexCastOp>(args_.allKeys.element());
    return select((given.integer(0) < given) & (given < args_.allKeys), given, args_.allKeys);
  }

  void writeHead(const Val &b, const Val &g, const Val &r) {
    const Val zero = emit_.index(0);
    const Val rowStep = args_.groups * args_.heads;
    const Val firstRow = (b * args_.queries * rowStep) + (g * args_.heads) + r;
    const Val group = ((b * args_.groups) + g) * args_.keys;
    codelet::write(emit_, Product{.x = {q_, firstRow * args_.depth},
                                  .w = {k_, group * args_.depth, args_.keys},
                                  .y = {scratch_, zero, args_.keys},
                                  .rows = {{ownQueries_.count, rowStep * args_.depth}},
                                  .depth = args_.depth,
                                  .columns = ownKeys_.count,
                                  .wTapStride = zero,
                                  .accumulate = emit_.literal({DType::Bool, 0})});
    emit_.loop(ownQueries_.count,
               [&](const Val &s) { weigh({b, g, r, s}, firstRow + (s * rowStep)); });
    codelet::write(emit_, Product{.x = {scratch_, zero},
                                  .w = {v_, group * args_.values, args_.values},
                                  .y = {y_, firstRow * args_.values, rowStep * args_.values},
                                  .rows = {{ownQueries_.count, args_.keys}},
                                  .depth = ownKeys_.count,
                                  .columns = args_.values,
                                  .wTapStride = zero,
                                  .accumulate = emit_.literal({DType::Bool, 1})});
  }

  /// Replaces each score of query `s` by `step` of it, and combines the new ones with `earlier`.
  Val update(const Val &s, Combine kind, const Val &earlier,
             llvm::function_ref<Val(const Val &score, const Val &t, const Val &mask)> step) {
    const Val identity = emit_.literal(ir::identityOf(kind, wide_)).splat();
    const Vals all = emit_.vectors(
        ownKeys_.count, {identity}, [&](const Val &t, const Val &mask, const Vals &so) {
          const Val next = step(scratch_.load((s * args_.keys) + t, mask), t, mask);
          scratch_.store((s * args_.keys) + t, next, mask);
          return Vals{select(mask, combine(kind, so[0], next, wide_), so[0])};
        });
    return combine(kind, earlier, combineLanes(kind, all[0], wide_), wide_);
  }

  /// Scales, hides and biases a query's products with the keys from `t` on.
  Val scoreOf(const Val &product, const Vals &query, const Val &t, const Val &lanes) {
    Val score = product * scale_;
    const auto hideUnless = [&](const Val &visible) {
      score = select(visible, score, spec_.addsFill ? score + fill_ : fill_);
    };
    if (spec_.causal) {
      const Val end = ownQueries_.first + query.back() + 1 + (length_ - args_.allQueries);
      const Val past = emit_.firstLanes(end - ownKeys_.first - t);
      hideUnless(mask_ ? past & mask_->load(query, t, lanes) : past);
    } else if (mask_) {
      hideUnless(mask_->load(query, t, lanes));
    }
    if (!bias_)
      return score;
    const Val bias = bias_->load(query, t, lanes);
    if (bias_->spec.type != DType::F16)
      return score + bias;
    return score + select(bias.equals(bias.real(ir::Attention::leastF16)),
                          bias.real(ir::Attention::absorbing), bias);
  }

  Val guarded(const Val &weight) const {
    return spec_.zeroNaNRows ? select(weight.equals(weight), weight, weight.real(0)) : weight;
  }

  /// Turns the scores of the query {b, g, r, s} into weights, and shrinks its earlier result to its
  /// share of the new sum.
  void weigh(const Vals &query, const Val &row) {
    const Val &s = query.back();
    const Val zero = scale_.real(0);
    const Val lowest = scale_.real(-std::numeric_limits<double>::infinity());
    const Val state = (args_.queries * args_.keys) + (row * 2);
    const Val oldMost = select(accumulate_, scratch_.load(state).splat(), lowest);
    const Val oldSum = select(accumulate_, scratch_.load(state + 1).splat(), zero);
    const Val most =
        update(s, Combine::Max, oldMost, [&](const Val &product, const Val &t, const Val &mask) {
          const Val score = scoreOf(product, query, t, mask);
          return lengths_ ? select(emit_.firstLanes(length_ - ownKeys_.first - t), score, lowest)
                          : score;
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
                : select(ownKeys_.first + ownKeys_.count < args_.allKeys, spared, share);
    emit_.vectors(ownKeys_.count, [&](const Val &t, const Val &mask) {
      const Val weight = guarded(scratch_.load((s * args_.keys) + t, mask) * share);
      scratch_.store((s * args_.keys) + t, convert(weight, wide_, spec_.operand), mask);
    });
    emit_.vectors(args_.values, [&](const Val &e, const Val &mask) {
      const Val at = (row * args_.values) + e;
      y_.store(at, y_.load(at, mask & accumulate_.splat()) * guarded(kept * share), mask);
    });
  }

  Emitter &emit_;
  const AttentionCodelet &spec_;
  DType wide_;
  Memory q_, k_, v_;
  std::optional<Adjustment> bias_, mask_;
  std::optional<Memory> lengths_;
  Memory y_, scratch_;
  Part ownQueries_, ownKeys_;
  AttentionArguments<Val> args_;
  Val accumulate_, scale_, fill_;
  /// How many keys the sample in hand has.
  Val length_;
};

} // namespace

void write(Emitter &emit, const AttentionCodelet &spec) { AttentionWriter(emit, spec).write(); }

} // namespace quadrel::compiler::codelet
