#include "lib/ir/Decompose.hpp"

#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/GradientOps.hpp"
#include "lib/ir/lowerings/Packed.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::ir {
namespace {

Value decomposeSoftmax(Value input) {
  const Value x = widen(input);
  const Value powers = map(Pointwise::Exp, {x - reduce(Combine::Max, x, {-1})});
  return convert(powers / reduce(Combine::Sum, powers, {-1}), input.dtype());
}

Value decomposeNorm(const Norm &op, Value input) {
  Value x = widen(input);
  if (op.centred)
    x = x - reduce(Combine::Mean, x, {-1});
  const Value variance = reduce(Combine::Mean, x * x, {-1});
  return convert(x * map(Pointwise::Rsqrt, {variance + scalarLike(x, op.epsilon)}), input.dtype());
}

Value decomposeReduce(const Reduce &op, Value input) {
  const Value x = widen(input);
  if (op.combine == Combine::Variance) {
    const Value distance = x - reduce(Combine::Mean, x, op.axes);
    return convert(reduce(Combine::Mean, distance * distance, op.axes), input.dtype());
  }
  const Value top = reduce(Combine::Max, x, op.axes);
  const Value isFinite =
      map(Pointwise::Lt, {scalarLike(x, -infinity), -map(Pointwise::Abs, {top})});
  const Value shift = select(isFinite, top, scalarLike(x, 0));
  const Value total = reduce(Combine::Sum, map(Pointwise::Exp, {x - shift}), op.axes);
  return convert(map(Pointwise::Log, {total}) + shift, input.dtype());
}

/// [B, H, S, X] x [B, G, X, Y] -> [B, H, S, Y]. The heads of a group are rows of one product.
Value multiplyHeads(Value a, Value b) {
  const Shape &shape = a.shape();
  const int64_t groups = b.shape()[1];
  const Value rows = reshape(a, {shape[0], groups, shape[1] / groups * shape[2], shape[3]});
  return reshape(matmul(rows, b), {shape[0], shape[1], shape[2], b.shape()[3]});
}

/// Where a query sees a key, or none if it sees them all.
std::optional<Value> visibleKeys(const Attention &op, const std::vector<Value> &operands,
                                 const std::optional<Value> &counts) {
  const std::optional<Value> mask =
      op.masked ? std::optional(operands[op.maskIndex(operands.size())]) : std::nullopt;
  if (!op.causal)
    return mask;
  Function &function = *operands[0].function;
  const int64_t queries = operands[0].shape()[1];
  const int64_t keys = operands[1].shape()[1];
  const Value query = iota(function, DType::I32, {queries, 1}, 0);
  const Value key = iota(function, DType::I32, {1, keys}, 1);
  const Value cached =
      counts ? *counts - scalarLike(query, queries) : scalarLike(query, keys - queries);
  const Value past = map(Pointwise::Le, {key, query + cached});
  return mask ? map(Pointwise::And, {*mask, past}) : past;
}

Value widenBias(Value bias) {
  const Value wide = widen(bias);
  if (bias.dtype() != DType::F16)
    return wide;
  return select(map(Pointwise::Eq, {wide, scalarLike(wide, Attention::leastF16)}),
                scalarLike(wide, Attention::absorbing), wide);
}

/// The product of queries and keys, scaled. Unscaled f16 products can overflow, and so can scaled
/// queries, so the queries take only a moderate share of a scale below 1.
Value scaledProducts(double scale, Value q, Value k) {
  const double early = std::clamp(std::abs(scale), 0x1p-8, 1.0);
  const auto times = [](Value x, double factor) {
    const Value wide = widen(x);
    return wide * scalarLike(wide, factor);
  };
  if (early != 1)
    q = convert(times(q, early), k.dtype());
  const Value products = multiplyHeads(transpose(q, {0, 2, 1, 3}), transpose(k, {0, 2, 3, 1}));
  return scale == early ? products : times(products, scale / early);
}

} // namespace

Value keyCounts(Value lengths, int64_t keys) {
  lengths = reshape(lengths, {lengths.shape()[0], 1, 1, 1});
  const Value all = scalarLike(lengths, keys);
  return select(map(Pointwise::Lt, {scalarLike(lengths, 0), lengths}),
                map(Pointwise::Min, {lengths, all}), all);
}

AttentionSteps decomposeAttention(const Attention &op, const std::vector<Value> &operands) {
  Value scores = scaledProducts(op.scale, operands[0], operands[1]);
  const int64_t keys = operands[1].shape()[1];
  const std::optional<Value> counts =
      op.hasLengths ? std::optional(keyCounts(operands.back(), keys)) : std::nullopt;
  if (const std::optional<Value> visible = visibleKeys(op, operands, counts)) {
    if (op.fill != -infinity)
      scores = widen(scores);
    const Value fill = scalarLike(scores, op.fill);
    scores = select(*visible, scores, op.addsFill ? scores + fill : fill);
  }
  if (op.hasBias(operands.size()))
    scores = widen(scores) + widenBias(operands[3]);
  if (counts) {
    const Value key = iota(*scores.function, DType::I32, {keys}, 0);
    scores = select(map(Pointwise::Lt, {key, *counts}), scores, scalarLike(scores, -infinity));
  }
  Value weights = convert(softmax(scores, -1), operands[0].dtype());
  if (op.zeroNaNRows) {
    weights = select(map(Pointwise::Eq, {weights, weights}), weights, scalarLike(weights, 0));
  } else if (op.zeroMaskedRows) {
    const Value masked =
        map(Pointwise::Eq, {reduce(Combine::Max, scores, {-1}), scalarLike(scores, -infinity)});
    weights = select(masked, scalarLike(weights, 0), weights);
  }
  return {scores, weights,
          transpose(multiplyHeads(weights, transpose(operands[2], {0, 2, 1, 3})), {0, 2, 1, 3})};
}

bool isComposite(const Op &op) {
  return std::visit(Overloaded{[](const Softmax &) { return true; },
                               [](const Norm &) { return true; },
                               [](const PackedContract &) { return true; },
                               [](const GatherContract &) { return true; },
                               [](const Attention &) { return true; },
                               [](const Reduce &reduce) { return isComposite(reduce.combine); },
                               []<typename Kind>(const Kind &) { return isGradient<Kind>; }},
                    op);
}

Value decompose(const Op &composite, const std::vector<Value> &operands) {
  if (!isComposite(composite))
    fail<Error>("{} is a primitive, and has no decomposition", nameOf(composite));
  return std::visit(
      Overloaded{[&](const Softmax &) { return decomposeSoftmax(operands[0]); },
                 [&](const Norm &op) { return decomposeNorm(op, operands[0]); },
                 [&](const Attention &op) { return decomposeAttention(op, operands).result; },
                 [&](const PackedContract &op) {
                   return matmul(
                       operands[0],
                       moveAxis(expand({op.bits, operands[1], operands[2], operands[3]}), 0, 1));
                 },
                 [&](const GatherContract &) {
                   return matmul(operands[0], take(operands[1], operands[2], 0));
                 },
                 [&](const Reduce &op) { return decomposeReduce(op, operands[0]); },
                 [&]<typename Kind>(const Kind &op) {
                   if constexpr (isGradient<Kind>)
                     return decomposeGradient(op.forward, operands);
                   else
                     return Value();
                 }},
      composite);
}

} // namespace quadrel::ir
