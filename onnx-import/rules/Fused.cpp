// ONNX Runtime's fused norms and activations.

#include "onnx-import/rules/Activations.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Norms.hpp"
#include "onnx-import/rules/Rules.hpp"
#include "onnx-import/rules/Windows.hpp"

namespace quadrel::importer {
namespace {

constexpr double defaultEpsilon = 1e-12F;

template <bool centred> Results skipNorm(Operation &op) {
  if (op.wants(1) || op.wants(2))
    fail<Unsupported>("the outputs for training, mean and inv_std_var, are not supported");
  // The norm of a sum is finite even where a half could not hold the sum.
  Value sum = widen(op.in(0));
  if (const auto bias = op.maybe(centred ? 4 : 3))
    sum = sum + widen(*bias);
  sum = sum + widen(op.in(1));
  const Value y = scaledNorm(sum, -1, {op.real("epsilon", defaultEpsilon), centred}, op.in(2),
                             centred ? op.maybe(3) : std::nullopt);
  return std::vector<Item>{y, {}, {}, ir::convert(sum, op.in(0).dtype())};
}

/// Inputs 2 to 6 are the tables and the norm's parameters. If they are quantised, their scales
/// start at input 8, and their zero points at 13.
template <bool quantised> Results embedNorm(Operation &op) {
  op.ignore("mask_index_type");
  const Value words = op.in(0, 2);
  const auto real = [&](size_t input, Value x) {
    if (!quantised)
      return x;
    return (ir::convert(x, DType::F32) - ir::convert(op.scalar(input + 11), DType::F32)) *
           op.scalar(input + 6);
  };
  const auto rows = [&](size_t table, Value indices) {
    return widen(real(table, lookUp(op.builder(), op.in(table, 2), indices, 0)));
  };
  Value sum = rows(2, words) + rows(3, !quantised && op.has(8) ? op.in(8, 2) : positions(words, 1));
  if (op.has(1))
    sum = sum + rows(4, op.in(1, 2));
  const Value lengths =
      op.has(7) ? ir::reduce(Combine::Sum, ir::convert(equal(op.in(7, 2), 1), DType::I32), {1})
                : filled(op.function(), DType::I32, {words.shape()[0]}, 0);
  const Value y = scaledNorm(sum, -1, {op.real("epsilon", defaultEpsilon)}, real(5, op.in(5)),
                             op.has(6) ? std::optional(real(6, op.in(6))) : std::nullopt);
  return {y, flatten(lengths), ir::convert(sum, y.dtype())};
}

/// GroupNorm, and SkipGroupNorm, which first adds inputs 3 and 4.
Results imageNorm(Operation &op) {
  const bool last = op.flag("channels_last", true);
  const auto image = [&](size_t input) {
    return widen(last ? channelsFirst(op.in(input, 4)) : op.in(input, 4));
  };
  const auto channels = [&](size_t input) { return alongAxis(widen(op.in(input, 1)), 1, 4); };
  Value sum = image(0);
  if (op.has(3))
    sum = sum + (op.in(3).rank() == 2 ? unsqueeze(unsqueeze(widen(op.in(3)), 2), 2) : image(3));
  if (op.has(4))
    sum = sum + channels(4);
  const Value normal = groupNorm(sum, op.positive("groups"), op.real("epsilon", 1e-5F));
  Value y = (normal * channels(1)) + channels(2);
  if (op.flag("activation"))
    y = y * unary(Pointwise::Sigmoid, y);
  const auto result = [&](Value x) {
    return ir::convert(last ? channelsLast(x) : x, op.in(0).dtype());
  };
  return {result(y), result(sum)};
}

Results convChannelsLast(Operation &op) {
  return plus(convolution(op, channelsFirst(op.in(0)), channelsFirst(op.in(1))), op.maybe(2));
}

template <Pointwise kind> Results biasedGelu(Operation &op) {
  return unary(kind, plus(op.in(0), op.maybe(1)));
}

Results quickGelu(Operation &op) {
  return op.in(0) * unary(Pointwise::Sigmoid, scaled(op.in(0), op.real("alpha", 1.702F)));
}

Results splitGelu(Operation &op) {
  const std::vector<Value> halves = splitEvenly(op.in(0) + op.in(1), -1, 2);
  return halves[0] * unary(Pointwise::Gelu, halves[1]);
}

Results fusedConv(Operation &op) {
  const Value sums = plus(convolution(op, op.in(0), op.in(1)), op.maybe(2));
  const Value y = plus(channelsFirst(sums), op.maybe(3));
  const std::vector<double> given = op.reals("activation_params");
  if (!op.isSet("activation"))
    return y;
  return activate(op.text("activation"), y, given,
                  {given.begin() + (given.empty() ? 0 : 1), given.end()});
}

Results geluOfProduct(Operation &op) {
  return unary(Pointwise::GeluTanh, plus(ir::matmul(op.in(0), op.in(1)), op.maybe(2)));
}

} // namespace

Rules fusedRules() {
  return {
      {"com.microsoft.BiasAdd",
       [](Operation &op) -> Results { return op.in(0) + op.in(1) + op.in(2); }},
      {"com.microsoft.BiasGelu", biasedGelu<Pointwise::Gelu>},
      {"com.microsoft.BiasSplitGelu", splitGelu},
      {"com.microsoft.EmbedLayerNormalization", embedNorm<false>},
      {"com.microsoft.FastGelu", biasedGelu<Pointwise::GeluTanh>},
      {"com.microsoft.FusedConv", fusedConv},
      {"com.microsoft.Gelu", biasedGelu<Pointwise::Gelu>},
      {"com.microsoft.GemmFastGelu", geluOfProduct},
      {"com.microsoft.GroupNorm", imageNorm},
      {"com.microsoft.NhwcConv", convChannelsLast},
      {"com.microsoft.QEmbedLayerNormalization", embedNorm<true>},
      {"com.microsoft.QuickGelu", quickGelu},
      {"com.microsoft.SkipGroupNorm", imageNorm},
      {"com.microsoft.SkipLayerNormalization", skipNorm<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skipNorm<false>},
  };
}

} // namespace quadrel::importer
