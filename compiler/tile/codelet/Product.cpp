// The register-blocked kernel of matmuls, convolutions and attention.
#include "compiler/tile/codelet/Product.hpp"

#include "compiler/tile/codelet/Codelets.hpp"
#include "compiler/tile/codelet/Codes.hpp"
#include "compiler/tile/codelet/PairedSums.hpp"

namespace quadrel::compiler::codelet {
namespace {

/// Rows whose sums fill eight registers, which is enough to hide a multiply-add's latency.
int64_t rowsAtOnce() { return hostHasWideVectors() ? 8 : 4; }

/// One vector of columns, for the rows that start at `from` in x and at `to` in y.
void writePatch(Emitter &emit, const Product &product, const Vals &from, const Vals &to,
                const Val &column, const Val &mask) {
  const Val earlier = mask & product.accumulate.splat();
  Vals sums;
  for (const Val &row : to)
    sums.push_back(product.y.memory.load(row + column, earlier));
  const Val zero = emit.index(0);
  const auto number = [&](const Val &loaded, size_t operand) {
    return product.encodings ? decode(loaded, (*product.encodings)[operand]) : loaded;
  };
  sums = emit.nest(
      product.taps, zero, sums, [&](const Val &offset, const Val &tap, const Vals &carried) {
        const Val weights = product.w.start + column + (tap * product.wTapStride);
        const auto pass = [&](const Val &begin, const Val &end, const Vals &before) {
          return emit.loop(begin, end, 1, before, [&](const Val &k, Vals sum) {
            const Val w = number(
                product.expand ? product.expand(tap, k, column, mask)
                               : product.w.memory.load(weights + (k * product.w.rowStride), mask),
                1);
            for (size_t row = 0; row < sum.size(); ++row)
              sum[row] = multiplyAdd(
                  number(product.x.memory.load(from[row] + offset + k), 0).splat(), w, sum[row]);
            return sum;
          });
        };
        if (product.passInputs == 0)
          return pass(zero, product.depth, carried);
        return emit.loop(
            zero, product.depth, product.passInputs, carried,
            [&](const Val &begin, const Vals &before) {
              Vals after =
                  pass(begin, product.depth.apply<mlir::arith::MinSIOp>(begin + product.passInputs),
                       before);
              for (Val &sum : after)
                sum = convert(sum, accumulatorOf(product.result), product.result);
              return after;
            });
      });
  for (size_t row = 0; row < sums.size(); ++row)
    product.y.memory.store(to[row] + column, sums[row], mask);
}

/// Stores a vector of columns of each row that starts at `to` in y, or adds it to what is there.
void storeSums(Emitter &emit, const Product &product, const Vals &sums, const Vals &to,
               const Val &column, const Val &mask) {
  // A row may be repeated, so all are read before any is written.
  const Vals totals = emit.when(product.accumulate, sums, [&] {
    Vals added;
    for (size_t row = 0; row < sums.size(); ++row)
      added.push_back(product.y.memory.load(to[row] + column, mask) + sums[row]);
    return added;
  });
  for (size_t row = 0; row < sums.size(); ++row)
    product.y.memory.store(to[row] + column, totals[row], mask);
}

/// Where the channels of neighbouring taps lie end to end, a row of taps is one long sum. Its terms
/// keep their order.
void joinLastTaps(Product &product) {
  Stride &last = product.taps.back();
  const Val adjoin = last.stride.equals(product.depth) &
                     product.wTapStride.equals(product.depth * product.w.rowStride);
  const Val one = last.extent.integer(1);
  const Val joined = select(adjoin, last.extent, one);
  product.depth = product.depth * joined;
  product.wTapStride = product.wTapStride * joined;
  last.extent = select(adjoin, one, last.extent);
}

} // namespace

void write(Emitter &emit, const Product &product) {
  Val rows = emit.index(1);
  for (const Stride &axis : product.rows)
    rows = rows * axis.extent;
  // The rows' places in x and in y are listed until there are enough for a patch.
  const int64_t height = rowsAtOnce();
  const Memory inX = emit.offsets(height);
  const Memory inY = emit.offsets(height);
  const auto listedIn = [&](const Memory &list) {
    Vals places;
    for (int64_t i = 0; i < height; ++i)
      places.push_back(list.load(emit.index(i)));
    return places;
  };
  const auto writePatches = [&] {
    emit.vectors(product.columns, [&](const Val &column, const Val &mask) {
      // The results' lines come from memory while the sums are made.
      for (const Val &row : listedIn(inY))
        product.y.memory.prefetch(row + column);
      if (sumsInPairs(product)) {
        const Vals sums = pairedSums(emit, product, listedIn(inX), column, mask);
        storeSums(emit, product, sums, listedIn(inY), column, mask);
      } else {
        writePatch(emit, product, listedIn(inX), listedIn(inY), column, mask);
      }
    });
  };
  emit.nest(product.rows, product.x.start, {emit.index(0)},
            [&](const Val &place, const Val &row, const Vals &listed) {
              const auto list = [&](const Val &slot, const Vals &) {
                inX.store(slot, place);
                inY.store(slot, product.y.start + (row * product.y.rowStride));
                return Vals();
              };
              list(listed[0], {});
              const Val count = listed[0] + 1;
              return emit.when(count.equals(emit.index(height)) | rows.equals(row + 1), {count},
                               [&] {
                                 // A row past the end repeats the last one.
                                 emit.loop(count, emit.index(height), 1, {}, list);
                                 writePatches();
                                 return Vals{emit.index(0)};
                               });
            });
}

void write(Emitter &emit, const MatrixCodelet &spec) {
  const DType stored = spec.weights ? DType::U8 : spec.operand;
  const Memory x = emit.buffer(stored);
  const Memory w = emit.buffer(stored);
  const Memory indices = spec.index ? emit.buffer(*spec.index) : w;
  Product product{.x = {x},
                  .w = {w},
                  .y = {emit.buffer(spec.result)},
                  .result = spec.result,
                  .passInputs = spec.passInputs};
  if (spec.weights)
    product.encodings = {spec.operand, *spec.weights};
  product.depth = emit.part().count;
  const auto arguments = emit.arguments(MatrixArguments<Val>{
      .rows = std::vector<Stride>(spec.rowRank), .taps = std::vector<Stride>(spec.tapRank)});
  product.accumulate = asFlag(arguments.accumulate);
  product.columns = product.w.rowStride = arguments.columns;
  product.wTapStride = arguments.wTapStride;
  product.y.rowStride = arguments.yRowStride;
  product.rows = arguments.rows;
  product.taps = arguments.taps;
  if (spec.tapRank > 0 && spec.passInputs == 0)
    joinLastTaps(product);
  emit.loop(arguments.groups, [&](const Val &group) {
    product.x.start = group * arguments.xGroupStride;
    product.w.start = group * arguments.wGroupStride;
    product.y.start = group * arguments.yGroupStride;
    if (spec.index) {
      const Part matrices{emit.index(0), emit.index(spec.matrices)};
      const Val chosen = matrices.local(indices.load(group));
      const Val exists = matrices.holds(chosen);
      product.w.start = select(exists, chosen, matrices.first) * arguments.wGroupStride;
      product.expand = [&, exists](const Val &, const Val &k, const Val &column, const Val &mask) {
        return w.load(product.w.start + (k * arguments.columns) + column, mask & exists.splat());
      };
    } else if (spec.isTransposed) {
      product.expand = [&](const Val &, const Val &k, const Val &column, const Val &mask) {
        return w.gather(product.w.start + (column * arguments.wTapStride) + k, arguments.wTapStride,
                        mask);
      };
    }
    write(emit, product);
  });
}

/// Each block is a tap.
void write(Emitter &emit, const PackedMatrixCodelet &spec) {
  const Memory x = emit.buffer(spec.operand);
  const Memory codes = emit.buffer(DType::U8);
  const Memory scales = emit.buffer(spec.operand);
  const Memory zeros = emit.buffer(DType::U8);
  const Memory y = emit.buffer(DType::F32);
  const Val blocks = emit.part().count;
  const auto arguments = emit.arguments<PackedMatrixArguments<Val>>();
  const Val start = emit.index(0);
  const auto expand = [&](const Val &block, const Val &k, const Val &column, const Val &mask) {
    const auto ofBlock = [&](const Memory &memory, const Val &stride, bool isSplat) {
      return isSplat ? memory.load(block * stride).splat()
                     : memory.load((block * stride) + column, mask);
    };
    const auto asReal = [](const Val &byte) { return convert(byte, DType::U8, DType::F32); };
    const Val bit = ((block * arguments.blockLength) + k) * spec.bits;
    const Val bytes = codes.load((bit / emit.index(8) * arguments.columns) + column, mask);
    const Val shift = (bit & emit.index(7)).cast<mlir::arith::IndexCastOp>(bytes.element());
    const Val code = bytes.apply<mlir::arith::ShRUIOp>(shift.splat()) &
                     bytes.integer(static_cast<std::int8_t>((1 << spec.bits) - 1));
    return (asReal(code) - asReal(ofBlock(zeros, arguments.zeroStride, spec.zerosAreSplat))) *
           ofBlock(scales, arguments.scaleStride, spec.scalesAreSplat);
  };
  write(emit, Product{.x = {x, start},
                      .w = {codes, start},
                      .y = {y, start, arguments.columns},
                      .rows = {{arguments.rows, arguments.xRowStride}},
                      .taps = {{blocks, arguments.blockLength}},
                      .depth = arguments.blockLength,
                      .columns = arguments.columns,
                      .wTapStride = start,
                      .accumulate = asFlag(arguments.accumulate),
                      .expand = expand});
}

} // namespace quadrel::compiler::codelet
