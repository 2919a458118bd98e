// Weights that are quantised in blocks, and packed several to a byte.

#include "lib/ir/lowerings/Packed.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/LowBit.hpp"
#include "onnx-import/rules/Quantised.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

Value asReal(Value x) { return ir::convert(x, DType::F32); }

Value decodeWith(const std::vector<double> &table, Value codes) {
  return ir::take(realVector(*codes.function, DType::F32, table), codes, 0);
}

int64_t bitsOf(Operation &op) {
  const int64_t bits = op.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail<Unsupported>("weights of {} bits are not supported", bits);
  return bits;
}

Results matmulBits(Operation &op) {
  op.ignore("accuracy_level");
  op.requireDefault("weight_prepacked", 0);
  const int64_t bits = bitsOf(op);
  const int64_t depth = op.positive("K");
  const int64_t columns = op.positive("N");
  const int64_t size = op.positive("block_size");
  const int64_t blocks = ceilDiv(depth, size);
  const Value bytes = ir::reshape(op.in(1), {columns, blocks, size * bits / 8});
  const Value scales = ir::reshape(op.in(2), {columns, blocks});
  Value zeros = filled(op.function(), DType::U8, {columns, blocks}, 1 << (bits - 1));
  if (op.has(3) && isFloat(op.in(3).dtype())) {
    zeros = ir::reshape(op.in(3), {columns, blocks});
  } else if (op.has(3)) {
    const Value packed = ir::reshape(op.in(3), {columns, ceilDiv(blocks * bits, 8)});
    zeros = ir::sliceAxis(fieldsOf(packed, bits), 1, 0, blocks);
  }
  const Value x = op.inOfRankAtLeast(0, 1);
  if (x.shape().back() != depth)
    fail("expected rows of K = {} elements, found {}", depth, toString(x.type()));
  if (!op.has(4) && zeros.dtype() == DType::U8 && scales.dtype() == x.dtype())
    return plus(matmulInBlocks(x, {bits, bytes, scales, zeros}), op.maybe(5));

  const auto rowsOf = [&](Value all) {
    return ir::sliceAxis(ir::reshape(all, {columns, blocks * size}), 1, 0, depth);
  };
  // With g_idx, input 4, each row names the block whose scale and zero point it takes.
  const auto spread = [&](Value table) {
    if (!op.has(4))
      return unsqueeze(asReal(table), 2);
    return lookUp(op.builder(), asReal(table), ir::sliceAxis(op.in(4, 1), 0, 0, depth), 1);
  };
  const Value codes = fieldsOf(bytes, bits);
  const Value centred = asReal(op.has(4) ? rowsOf(codes) : codes) - spread(zeros);
  const Value weights = ir::convert(centred * spread(scales), x.dtype());
  return plus(ir::matmul(x, ir::moveAxis(op.has(4) ? weights : rowsOf(weights), 0, 1)),
              op.maybe(5));
}

/// The two codes of bitsandbytes: a 4-bit float, and quantiles of the normal distribution.
Value decodeBnb4(int64_t kind, Value codes) {
  if (kind == 0) {
    const Value size =
        decodeWith({0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25}, codes & 7);
    return where(less(codes, 8), size, -size);
  }
  if (kind != 1)
    fail("expected quant_type to be 0 or 1, found {}", kind);
  return decodeWith({-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343,
                     -0.091050036, 0, 0.079580300, 0.16093020, 0.24611230, 0.33791524, 0.44070983,
                     0.56261700, 0.72295684, 1},
                    codes);
}

/// Blocks run on from one row into the next, and a byte's high half comes first.
Results matmulBnb4(Operation &op) {
  op.ignore("training_mode");
  op.requireDefault("transB", 1);
  const Shape shape{op.positive("N"), op.positive("K")};
  const int64_t count = elementCount(shape);
  const Value codes = flatten(flip(fieldsOf(unsqueeze(flatten(op.in(1)), 1), 4), 1));
  const Value values = decodeBnb4(op.integer("quant_type"), ir::sliceAxis(codes, 0, 0, count)) *
                       spreadOverBlocks(asReal(op.in(2, 1)), 0, op.positive("block_size"), count);
  const Value rows = ir::reshape(ir::convert(values, op.in(0).dtype()), shape);
  return ir::matmul(op.in(0), ir::moveAxis(rows, 0, 1));
}

/// The rows are chosen first, so that the table stays quantised.
Results gatherBlocks(Operation &op) {
  const Tensor data = op.tensor(0);
  const int64_t rank = data.value.rank();
  const int64_t axis = ir::normaliseAxis(op.integer("gather_axis", 0), rank);
  const int64_t blocked = ir::normaliseAxis(op.integer("quantize_axis", 1), rank);
  const int64_t size = op.positive("block_size", 128);
  const int64_t bits = bitsOf(op);
  const bool packed = data.type == DType::U8;
  if (axis == blocked || (packed && blocked != rank - 1))
    fail<Unsupported>("gathering along axis {} with blocks along axis {} is not supported", axis,
                      blocked);
  const Value indices = op.in(1);
  const int64_t rows = data.value.shape()[axis];
  const Value wrapped = checkedIndices(op.builder(), flatten(indices), rows);
  const auto chosen = [&](size_t input) {
    const Tensor table = op.tensor(input);
    if (table.value.rank() != rank || table.value.shape()[axis] != rows)
      fail("expected input {} to have {} rows, found {}", input, rows,
           toString(table.value.type()));
    const Value found = decode({ir::take(table.value, wrapped, axis), table.type});
    return asReal(table.type == DType::U8 ? fieldsOf(found, bits) : found);
  };
  const Value codes = chosen(0);
  const auto spread = [&](size_t input) {
    return spreadOverBlocks(chosen(input), blocked, size, codes.shape()[blocked]);
  };
  const Term zero = op.has(3) ? Term(spread(3)) : Term(packed ? 1 << (bits - 1) : 0);
  return ir::reshape(ir::convert((codes - zero) * spread(2), op.in(2).dtype()),
                     spliced(codes.shape(), axis, axis + 1, indices.shape()));
}

/// GGUF blocks, as the rows of a matrix of bytes. Each reader gives a row for each block.
struct Blocks {
  Value all;

  Value bytes(int64_t offset, int64_t count) const { return ir::sliceAxis(all, 1, offset, count); }
  Value fields(int64_t offset, int64_t count, int64_t bits, int64_t run) const {
    return fieldsOf(bytes(offset, count), bits, run);
  }
  Value signedBytes(int64_t offset, int64_t count) const {
    return asReal(ir::bitcast(bytes(offset, count), DType::I8));
  }
  Value half(int64_t offset) const {
    const auto byte = [&](int64_t at) { return ir::convert(bytes(at, 1), DType::U16); };
    return asReal(ir::bitcast(byte(offset) | (byte(offset + 1) << 8), DType::F16));
  }
  /// 32 codes of four bits.
  Value nibbles(int64_t offset) const { return fields(offset, 16, 4, 16); }
  /// 32 codes of five bits, whose top bits come first.
  Value fives(int64_t offset) const {
    return asReal(nibbles(offset + 4) | (fields(offset, 4, 1, 1) << 4));
  }
};

Value times(Value scales, int64_t length) { return repeatElements(scales, 1, length); }

/// The 4- and 5-bit K formats: eight scales and eight offsets, of six bits each, in twelve bytes.
Value withSixBitScales(const Blocks &b, Value codes) {
  const auto sixBits = [&](int64_t offset, Value rest) {
    const Value own = b.bytes(offset, 4);
    return asReal(ir::concat({own & 63, rest | ((own >> 6) << 4)}, 1));
  };
  return (times(b.half(0) * sixBits(4, b.bytes(12, 4) & 15), 32) * asReal(codes)) -
         times(b.half(2) * sixBits(8, b.bytes(12, 4) >> 4), 32);
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const Blocks &);
};

constexpr Format formats[] = {
    {"gguf:q4_0", 32, 18, [](const Blocks &b) { return b.half(0) * (asReal(b.nibbles(2)) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](const Blocks &b) { return (b.half(0) * asReal(b.nibbles(4))) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks &b) { return b.half(0) * (b.fives(2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks &b) { return (b.half(0) * b.fives(4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks &b) { return b.half(0) * b.signedBytes(2, 32); }},
    {"gguf:q8_1", 32, 36, [](const Blocks &b) { return b.half(0) * b.signedBytes(4, 32); }},
    {"gguf:q2_k", 256, 84,
     [](const Blocks &b) {
       return (times(b.half(80) * asReal(b.bytes(0, 16) & 15), 16) *
               asReal(b.fields(16, 64, 2, 32))) -
              times(b.half(82) * asReal(b.bytes(0, 16) >> 4), 16);
     }},
    {"gguf:q3_k", 256, 110,
     [](const Blocks &b) {
       const Value scales = asReal(b.fields(96, 8, 4, 8) | (b.fields(104, 4, 2, 4) << 4)) - 32;
       const Value codes = asReal(b.fields(32, 64, 2, 32) | (b.fields(0, 32, 1, 32) << 2)) - 4;
       return times(b.half(108) * scales, 16) * codes;
     }},
    {"gguf:q4_k", 256, 144,
     [](const Blocks &b) { return withSixBitScales(b, b.fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks &b) {
       return withSixBitScales(b, b.fields(48, 128, 4, 32) | (b.fields(16, 32, 1, 32) << 4));
     }},
    {"gguf:q6_k", 256, 210,
     [](const Blocks &b) {
       const Value codes = asReal(b.fields(0, 128, 4, 64) | (b.fields(128, 64, 2, 32) << 4)) - 32;
       return times(b.half(208) * b.signedBytes(192, 16), 16) * codes;
     }},
    {"gguf:iq4_nl", 32, 18,
     [](const Blocks &b) {
       return b.half(0) *
              decodeWith({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                         b.nibbles(2));
     }},
    {"gguf:mxfp4", 32, 17,
     [](const Blocks &b) {
       // The scale is 2 to the power of its byte less 128, and the table is doubled to suit.
       const Value code = ir::convert(b.bytes(0, 1), DType::I32);
       const Value bits = where(less(code, 2), (1 << 21) << code, (code - 1) << 23);
       return ir::bitcast(bits, DType::F32) *
              decodeWith({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, b.nibbles(1));
     }},
};

Results dequantisePacked(Operation &op) {
  const std::string name = op.text("format");
  const Format *format = std::ranges::find(formats, name, &Format::name);
  if (format == std::end(formats))
    fail<Unsupported>("the format '{}' is not supported", name);
  const Shape shape = op.integers("shape");
  checkShape(shape);
  if (shape.empty() || shape.back() % format->elements != 0)
    fail("expected a shape whose rows are blocks of {}, found {}", format->elements,
         toString(shape));
  const int64_t count = elementCount(shape) / format->elements;
  expectShape(op.in(0), {count * format->bytes}, "the packed bytes");
  const Value values = format->decode({ir::reshape(op.in(0), {count, format->bytes})});
  return ir::convert(ir::reshape(values, shape), op.type("output_dtype", DType::F32));
}

} // namespace

Rules packedRules() {
  return {
      {"DequantizePacked", dequantisePacked},
      {"com.microsoft.GatherBlockQuantized", gatherBlocks},
      {"com.microsoft.MatMulBnb4", matmulBnb4},
      {"com.microsoft.MatMulNBits", matmulBits},
  };
}

} // namespace quadrel::importer
