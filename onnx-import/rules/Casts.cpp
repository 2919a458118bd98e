#include "onnx-import/rules/LowBit.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

Tensor castTo(Operation &op, DType type) {
  Tensor x = op.tensor(0);
  if (x.type == type)
    return x;
  using enum Rounding::Mode;
  const std::string mode = op.choice("round_mode", {"up", "down", "nearest"});
  return encodeTensor(
      decode(x), type,
      {op.flag("saturate", true), mode == "up" ? Up : (mode == "down" ? Down : Nearest)});
}

Results bitCast(Operation &op) {
  const Tensor x = op.tensor(0);
  const DType type = typeFromCode(op.integer("to"));
  if (type == DType::Bool && sizeOf(x.type) == 1)
    return ir::convert(x.value, DType::Bool);
  const Value bits = x.type == DType::Bool ? ir::convert(x.value, DType::U8) : x.value;
  return Tensor(ir::bitcast(bits, carrierOf(type)), type);
}

} // namespace

Rules castRules() {
  return {
      {"BitCast", bitCast},
      {"Cast", [](Operation &op) -> Results { return castTo(op, typeFromCode(op.integer("to"))); }},
      {"CastLike", [](Operation &op) -> Results { return castTo(op, op.tensor(1).type); }},
  };
}

} // namespace quadrel::importer
