#include "lib/ir/Primitives.hpp"

#include <array>

namespace quadrel::ir {

int arity(Pointwise kind) {
  if (kind == Pointwise::Select)
    return 3;
  return kind < Pointwise::Add || kind == Pointwise::Barrier ? 1 : 2;
}

std::string_view toString(Pointwise kind) {
  static constexpr std::array names{
      "neg",  "abs",       "sign", "relu",    "floor",   "ceil",   "round", "sqrt", "rsqrt",
      "exp",  "expm1",     "log",  "log1p",   "sin",     "cos",    "tan",   "asin", "acos",
      "atan", "sinh",      "cosh", "tanh",    "asinh",   "acosh",  "atanh", "erf",  "sigmoid",
      "gelu", "gelu_tanh", "not",  "convert", "bitcast", "add",    "sub",   "mul",  "div",
      "rem",  "pow",       "min",  "max",     "and",     "or",     "xor",   "shl",  "shr",
      "eq",   "ne",        "lt",   "le",      "select",  "barrier"};
  static_assert(names.size() == static_cast<size_t>(Pointwise::Barrier) + 1);
  return names[static_cast<size_t>(kind)];
}

std::string_view toString(Combine kind) {
  static constexpr std::array names{"sum",  "product", "min",      "max",
                                    "mean", "replace", "variance", "log_sum_exp"};
  return names[static_cast<size_t>(kind)];
}

Scalar identityOf(Combine kind, DType type) {
  if (kind == Combine::Min)
    return Scalar::highest(type);
  if (kind == Combine::Max)
    return Scalar::lowest(type);
  return Scalar::ofInteger(type, kind == Combine::Product ? 1 : 0);
}

std::string_view nameOf(const Op &op) {
  static constexpr std::array names{"parameter",
                                    "constant",
                                    "iota",
                                    "map",
                                    "reshape",
                                    "transpose",
                                    "broadcast",
                                    "slice",
                                    "pad",
                                    "concat",
                                    "gather",
                                    "scatter",
                                    "reduce",
                                    "arg_reduce",
                                    "scan",
                                    "sort",
                                    "contract",
                                    "convolve",
                                    "pool",
                                    "softmax",
                                    "norm",
                                    "packed_contract",
                                    "gather_contract",
                                    "attention",
                                    "weight_gradient",
                                    "pool_gradient",
                                    "norm_gradient",
                                    "attention_gradient",
                                    "call",
                                    "if",
                                    "while"};
  static_assert(names.size() == std::variant_size_v<Op>);
  const auto *map = std::get_if<Map>(&op);
  return map != nullptr ? toString(map->kind) : names[op.index()];
}

} // namespace quadrel::ir
