// The register-blocked kernel of matmuls, convolutions and attention.
#include "compiler/tile/codelet/Product.hpp"

#include "compiler/tile/codelet/Codelets.hpp"
#include "compiler/tile/codelet/Codes.hpp"

namespace quadrel::compiler::codelet {
namespace {

/// Rows whose sums fill eight registers, which is enough to hide a multiply-add's latency.
int64_t rowsAtOnce() { return hostHasWideVectors() ? 8 : 4; }

/// Steps to the next row. `place` is its offset in x, then its index on each row axis but the
/// first.
void advance(const std::vector<Stride> &rows, Vals &place) {
  Val step = rows.back().stride;
  Val carries;
  for (size_t axis = rows.size() - 1; axis > 0; --axis) {
    const Val next =
        carries.value() ? select(carries, place[axis] + 1, place[axis]) : place[axis] + 1;
    carries = next.equals(rows[axis].extent);
    place[axis] = select(carries, next.integer(0), next);
    step = select(carries, step + (rows[axis - 1].stride - (rows[axis].extent * rows[axis].stride)),
                  step);
  }
  place[0] = place[0] + step;
}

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
            const Val w =
                product.expand
                    ? product.expand(tap, k, column, mask)
                    : number(product.w.memory.load(weights + (k * product.w.rowStride), mask), 1);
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
  Vals start(product.rows.size(), emit.index(0));
  start[0] = product.x.start;
  emit.loop(emit.index(0), rows, rowsAtOnce(), start, [&](const Val &first, Vals place) {
    Vals from;
    Vals to;
    for (int64_t i = 0; i < rowsAtOnce(); ++i) {
      // A row past the end repeats the last one.
      const Val exists = first + i < rows;
      const Val at = product.y.start + ((first + i) * product.y.rowStride);
      from.push_back(i == 0 ? place[0] : select(exists, place[0], from.back()));
      to.push_back(i == 0 ? at : select(exists, at, to.back()));
      advance(product.rows, place);
    }
    emit.vectors(product.columns, [&](const Val &column, const Val &mask) {
      writePatch(emit, product, from, to, column, mask);
    });
    return place;
  });
}

void write(Emitter &emit, const MatrixCodelet &spec) {
  const DType stored = spec.weights ? DType::U8 : spec.operand;
  Product product{.x = {emit.buffer(stored)},
                  .w = {emit.buffer(stored)},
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
