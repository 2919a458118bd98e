#include "lib/ir/lowerings/Packed.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/Math.hpp"

namespace quadrel::ir {
namespace {

Value asReal(Value x) { return convert(x, DType::F32); }

/// Combines a last axis whose extent is a power of two, half against half. Unlike a reduction, that
/// is work which a GPU does itself when it prepares a weight.
Value foldHalves(Pointwise kind, Value x) {
  for (int64_t half = x.shape().back() / 2; half > 0; half /= 2)
    x = binary(kind, sliceAxis(x, -1, 0, half), sliceAxis(x, -1, half, half));
  return x;
}

} // namespace

Value packedMatmul(Value x, const PackedMatrix &matrix) {
  constexpr std::string_view op = "packed_contract";
  const auto &[bits, codes, scales, zeros] = matrix;
  if (bits != 2 && bits != 4 && bits != 8)
    fail("{}: expected codes of 2, 4 or 8 bits, found {}", op, bits);
  if (!isFloat(x.dtype()) || x.dtype() == DType::F64)
    fail("{}: expected f16, bf16 or f32, found {}", op, toString(x.type()));
  checkSameType(op, x, scales);
  if (codes.dtype() != DType::U8 || codes.rank() != 3 || zeros.dtype() != DType::U8)
    fail("{}: expected u8 codes of three axes and u8 zeros, found {} and {}", op,
         toString(codes.type()), toString(zeros.type()));
  const Shape blocks{codes.shape()[0], codes.shape()[1]};
  if (x.rank() == 0 || x.shape().back() != blocks[1] * codes.shape()[2] * 8 / bits)
    fail("{}: cannot multiply {} by {} bytes of {}-bit codes", op, toString(x.shape()),
         toString(codes.shape()), bits);
  return emit(PackedContract{bits}, {x, codes, broadcast(scales, blocks), broadcast(zeros, blocks)},
              {x.dtype(), withExtent(x.shape(), x.rank() - 1, blocks[0])});
}

Value expand(const PackedMatrix &matrix) {
  const Value codes = fieldsOf(matrix.codes, matrix.bits);
  const Shape &shape = codes.shape();
  const auto perBlock = [](Value x) { return asReal(unsqueeze(x, x.rank())); };
  const Value weights = (asReal(codes) - perBlock(matrix.zeros)) * perBlock(matrix.scales);
  return reshape(convert(weights, matrix.scales.dtype()), {shape[0], shape[1] * shape[2]});
}

PackedMatrix quantise(Value matrix, int64_t bits, int64_t block) {
  const double most = (1 << bits) - 1;
  const Shape blocks{matrix.shape()[0], matrix.shape()[1] / block};
  const Value weights = reshape(matrix, {blocks[0], blocks[1], block});
  const Value low = minimum(asReal(foldHalves(Pointwise::Min, weights)), 0);
  const Value high = maximum(asReal(foldHalves(Pointwise::Max, weights)), 0);
  const Value scales = convert((high - low) / most, matrix.dtype());
  const Value steps = where(equal(scales, 0), 1, asReal(scales));
  const Value zeros = minimum(round(-low / steps), most);
  // A conversion to an integer saturates, and so clamps at 0.
  const Value codes = minimum(convert(round(asReal(weights) / steps) + zeros, DType::U8), most);
  return {bits, packFields(codes, bits), reshape(scales, blocks),
          reshape(convert(zeros, DType::U8), blocks)};
}

Value fieldsOf(Value bytes, int64_t bits, int64_t run) {
  if (bytes.dtype() != DType::U8 || bytes.rank() == 0)
    fail("expected packed bytes, found {}", toString(bytes.type()));
  if (bits == 8)
    return bytes;
  const Shape &shape = bytes.shape();
  const int64_t last = bytes.rank() - 1;
  const Value runs = reshape(bytes, spliced(shape, last, last + 1, {shape[last] / run, 1, run}));
  const Value shifts = iota(*bytes.function, DType::U8, {8 / bits, 1}, 0) * bits;
  return reshape((runs >> shifts) & ((1 << bits) - 1),
                 spliced(shape, last, last + 1, {shape[last] * 8 / bits}));
}

Value packFields(Value fields, int64_t bits) {
  const int64_t together = 8 / bits;
  const auto field = [&](int64_t i) {
    return sliceAxis(fields, -1, i, fields.shape().back() / together, together);
  };
  Value bytes = field(0);
  for (int64_t i = 1; i < together; ++i)
    bytes = bytes | (field(i) << (i * bits));
  return bytes;
}

} // namespace quadrel::ir
