#include "compiler/tile/codelet/PairedSums.hpp"

namespace quadrel::compiler::codelet {
namespace {

/// Hosts shuffle most cheaply within each group of so many lanes.
constexpr int64_t quad = 4;

/// In each quad: the lanes of one half of it, from the two vectors in turn.
Val interleave(const Val &even, const Val &odd, int64_t half) {
  return shuffle(even, odd, [&](int64_t lane) {
    return (lane % 2 * lanes) + (lane / quad * quad) + (2 * half) + (lane % quad / 2);
  });
}

/// Undoes interleave(): gives the even vector for a parity of 0, and the odd one for 1.
Val deinterleave(const Val &low, const Val &high, int64_t parity) {
  return shuffle(low, high, [&](int64_t lane) {
    return (lane % quad / 2 * lanes) + (lane / quad * quad) + (lane % 2 * 2) + parity;
  });
}

class Patch {
public:
  Patch(Emitter &emit, const Product &product, const Vals &from, const Val &column, const Val &mask)
      : emit_(emit), product_(product), from_(from), column_(column), mask_(mask),
        zeros_(emit.literal({DType::F32, 0}).splat()) {}

  /// Each row's sum, from two vectors in which the even and the odd terms lie side by side.
  Vals sumTogether() const {
    const Val paired = product_.depth & emit_.index(~int64_t{1});
    const Val &wStep = product_.w.rowStride;
    const auto sumTap = [&](const Val &offset, const Val &tap, Vals carried) {
      // The loop counts along x, so that the rows' addresses stay in registers from tap to tap. It
      // carries its place in w after the sums.
      const Val last = offset + paired;
      carried.push_back(startOf(tap));
      carried = emit_.loop(offset, last, 2, carried, [&](const Val &inX, Vals next) {
        const Val inW = next.back();
        next.back() = inW + (wStep * 2);
        return addPairs(next, weights(inW), weights(inW + wStep),
                        [&](const Val &row) { return product_.x.memory.loadPair(row + inX); });
      });
      const Val inW = carried.back();
      carried.pop_back();
      // The last of an odd number is paired with a term of -0, which changes no sum.
      return emit_.when(paired < product_.depth, carried, [&] {
        return addPairs(carried, weights(inW), zeros_, [&](const Val &row) {
          return interleave(product_.x.memory.load(row + last).splat(), zeros_.real(-0.0), 0);
        });
      });
    };
    const Vals halves =
        emit_.nest(product_.taps, emit_.index(0), Vals(2 * from_.size(), zeros_), sumTap);
    Vals sums;
    for (size_t i = 0; i < halves.size(); i += 2)
      sums.push_back(deinterleave(halves[i], halves[i + 1], 0) +
                     deinterleave(halves[i], halves[i + 1], 1));
    return sums;
  }

  Vals sumInTurn() const {
    Vals sums = sumFrom(0);
    const Vals odd = sumFrom(1);
    for (size_t row = 0; row < sums.size(); ++row)
      sums[row] = sums[row] + odd[row];
    return sums;
  }

private:
  Val startOf(const Val &tap) const {
    return product_.w.start + column_ + (tap * product_.wTapStride);
  }
  Val weights(const Val &at) const { return product_.w.memory.load(at, mask_); }

  Vals addPairs(Vals sums, const Val &even, const Val &odd,
                llvm::function_ref<Val(const Val &row)> pairOf) const {
    const std::array halves{interleave(even, odd, 0), interleave(even, odd, 1)};
    for (size_t row = 0; row < from_.size(); ++row) {
      const Val pair = pairOf(from_[row]);
      for (size_t half = 0; half < 2; ++half)
        sums[(2 * row) + half] = multiplyAdd(pair, halves[half], sums[(2 * row) + half]);
    }
    return sums;
  }

  /// Each row's sum of every second term.
  Vals sumFrom(int64_t first) const {
    const auto sumTap = [&](const Val &offset, const Val &tap, const Vals &before) {
      return emit_.loop(
          emit_.index(first), product_.depth, 2, before, [&](const Val &k, Vals sums) {
            const Val w = weights(startOf(tap) + (k * product_.w.rowStride));
            for (size_t row = 0; row < sums.size(); ++row)
              sums[row] = multiplyAdd(product_.x.memory.load(from_[row] + offset + k).splat(), w,
                                      sums[row]);
            return sums;
          });
    };
    return emit_.nest(product_.taps, emit_.index(0), Vals(from_.size(), zeros_), sumTap);
  }

  Emitter &emit_;
  const Product &product_;
  const Vals &from_;
  Val column_;
  Val mask_;
  Val zeros_;
};

} // namespace

bool sumsInPairs(const Product &product) {
  const auto isPlain = [](DType type) { return type == DType::F32 || isHalf(type); };
  return !product.expand && product.passInputs == 0 && isPlain(product.x.memory.type()) &&
         isPlain(product.w.memory.type()) && isPlain(product.y.memory.type());
}

Vals pairedSums(Emitter &emit, const Product &product, const Vals &from, const Val &column,
                const Val &mask) {
  const Patch patch(emit, product, from, column, mask);
  return hostHasWideVectors() ? patch.sumTogether() : patch.sumInTurn();
}

} // namespace quadrel::compiler::codelet
