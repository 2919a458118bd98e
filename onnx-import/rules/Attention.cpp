// The standard Attention operator. Its function body would hide the composite from the compiler.

#include "onnx-import/rules/Attention.hpp"

#include "onnx-import/rules/Rules.hpp"

#include <cmath>

namespace quadrel::importer {
namespace {

double scaleOf(const Heads &heads) {
  return heads.scale != 0 ? heads.scale : 1 / std::sqrt(std::max<int64_t>(heads.q.shape()[3], 1));
}

/// From opset 24 on, a short mask hides the keys after it. Before, a mask of one key broadcasts.
void applyMask(Operation &op, Heads &heads) {
  Lengths &lengths = op.lengths();
  Value mask = op.in(3);
  const Affine size = mask.rank() == 0 ? 1 : dimsOf(op.tensor(3)).back().size;
  const bool broadcasts = mask.rank() == 0 || (op.opset() < 24 && lengths.guard().isEqual(size, 1));
  if (broadcasts || lengths.guard().isAtMost(heads.keyCount(), size)) {
    mask = heads.overKeys(lengths, op.tensor(3));
  } else {
    const double hidden = isFloat(mask.dtype()) ? -infinity : 0;
    mask = fillPadding(lengths, op.tensor(3), mask.rank() - 1, hidden).value;
    mask = padAxis(mask, -1, 0, heads.k.shape()[1] - mask.shape().back(), hidden);
  }
  if (mask.dtype() == DType::Bool)
    heads.hideUnless(mask);
  else
    heads.addBias(mask);
  heads.zeroMaskedRows = true;
}

/// The causal mask, the sliding window and the padding of an outside cache.
void limitKeys(Operation &op, Heads &heads) {
  const Affine past = op.has(4) ? dimsOf(op.tensor(4))[2].size : 0;
  const Value key = heads.keyPositions();
  Value query = heads.queryPositions() + op.lengths().valueOf(past);
  const auto hideUnless = [&](Value visible) {
    heads.hideUnless(visible);
    heads.zeroMaskedRows = true;
  };
  if (op.has(6)) {
    if (op.has(4))
      fail("nonpad_kv_seqlen cannot go with a past key");
    expectShape(op.in(6), {heads.q.shape()[0]}, "nonpad_kv_seqlen");
    const Value lengths = alongAxis(op.in(6), 0, 4);
    query = query + lengths - heads.q.shape()[1];
    hideUnless(op.flag("is_causal") ? atMost(key, query) : less(key, lengths));
  } else if (op.flag("is_causal")) {
    heads.hideFuture(op.lengths(), past);
  }
  const int64_t left = op.integer("left_window_size", -1);
  const int64_t right = op.integer("right_window_size", -1);
  if (std::min(left, right) < -1)
    fail("expected window sizes of -1 or more, found {} and {}", left, right);
  if (left >= 0)
    hideUnless(atMost(query - key, left));
  if (right >= 0)
    hideUnless(atMost(key - query, right));
}

Results attention(Operation &op) {
  const bool merged = op.in(0).rank() == 3;
  const auto operand = [&](size_t input, const char *count) {
    return merged ? splitHeads(op.in(input, 3), op.positive(count)) : swapHeads(op.in(input, 4));
  };
  if (op.has(4) != op.has(5))
    fail("expected a past key and a past value together");
  const auto present = [&](size_t input) {
    const Tensor fresh = asCache(operand(input, "kv_num_heads"), op.tensor(input));
    return op.has(4) ? concatenate(op.lengths(), {op.tensorOfRank(input + 3, 4), fresh}, 2) : fresh;
  };
  const Tensor keys = present(1);
  const Tensor values = present(2);
  const Value q = operand(0, "q_num_heads");
  const DType type = q.dtype();
  const DType working = op.type("softmax_precision", type) == DType::F64 ? DType::F64 : type;
  Heads heads{.q = q, .scale = op.real("scale", 0), .softcap = op.real("softcap")};
  heads.readCache(op.lengths(), keys, values);
  for (Value *x : {&heads.q, &heads.k, &heads.v})
    *x = ir::convert(*x, working);
  if (op.isSet("scale") && heads.scale == 0)
    heads.q = heads.q * 0;
  if (op.has(3))
    applyMask(op, heads);
  limitKeys(op, heads);

  const auto laidOut = [&](Value y) {
    return ir::convert(merged ? mergeHeads(y) : swapHeads(y), type);
  };
  if (!op.wants(3))
    return std::vector<Item>{laidOut(heads.output()), keys, values};
  const int64_t stage = op.integer("qk_matmul_output_mode");
  if (stage < 0 || stage > 3)
    fail("expected qk_matmul_output_mode to be from 0 to 3, found {}", stage);
  const Heads::Stages stages = heads.inStages();
  const Value scores = ir::convert(stages.scores[stage], type);
  Dims dims = dimsOf(scores);
  dims.back() = {heads.keyCount()};
  return std::vector<Item>{laidOut(stages.output), keys, values, withDims(scores, dims)};
}

} // namespace

Value splitHeads(Value x, int64_t heads) {
  if (x.rank() != 3 || x.shape()[2] % heads != 0)
    fail("cannot split {} into {} heads", toString(x.type()), heads);
  return ir::reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads});
}

Value mergeHeads(Value x) {
  return ir::reshape(x, {x.shape()[0], x.shape()[1], x.shape()[2] * x.shape()[3]});
}

Tensor asCache(Value heads, const Tensor &source) {
  const Value cache = swapHeads(heads);
  Dims dims = dimsOf(cache);
  if (source.isOpen())
    dims[2] = source.dims[source.dims.size() - 2];
  return withDims(cache, dims);
}

void Heads::readCache(Lengths &lengths, const Tensor &keys, const Tensor &values) {
  k = swapHeads(keys.value);
  v = swapHeads(fillPadding(lengths, values, 2).value);
  if (!keys.isOpen() && !values.isOpen())
    return;
  openKeys = dimsOf(keys)[2].size;
  requireEqual(lengths, *openKeys, dimsOf(values)[2].size);
  keyLengths = lengthValue(lengths, *openKeys);
}

Value Heads::overKeys(Lengths &lengths, const Tensor &x) const {
  if ((openKeys || x.isOpen()) && x.value.rank() > 0 && dimsOf(x).back().size != 1)
    requireEqual(lengths, dimsOf(x).back().size, keyCount());
  return x.value;
}

Value Heads::queryPositions() const { return alongAxis(positions(q, 1), 2, 4); }
Value Heads::keyPositions() const { return alongAxis(positions(k, 1), 3, 4); }

void Heads::addBias(Value addend) { bias = plus(ir::convert(addend, q.dtype()), bias); }

void Heads::hideUnless(Value visible) { mask = mask ? *mask & visible : visible; }

void Heads::penaliseUnless(Value visible, double penalty) {
  if (q.dtype() == DType::F16 && std::isfinite(penalty))
    penalty = std::max(penalty, ir::Attention::leastF16);
  addBias(where(visible, ir::scalarLike(q, 0), penalty));
}

void Heads::hideFuture(Lengths &lengths, Affine offset) {
  if (offset == keyCount() - q.shape()[1])
    causal = true;
  else
    hideUnless(atMost(keyPositions(), queryPositions() + lengths.valueOf(offset)));
}

Heads::Stages Heads::inStages() const {
  // The composite checks the shapes.
  const int64_t share = ir::attention(q, k, v, bias, {}, mask).shape()[2] / k.shape()[2];
  const auto forEachHead = [&](Value x) { return widen(repeatElements(swapHeads(x), 1, share)); };
  const Value raw =
      ir::matmul(widen(swapHeads(q)), ir::moveAxis(forEachHead(k), 2, 3)) * scaleOf(*this);
  const Value capped = softcap > 0 ? unary(Pointwise::Tanh, raw / softcap) * softcap : raw;
  Value biased = bias ? capped + widen(*bias) : capped;
  if (mask)
    biased = where(*mask, biased, -infinity);
  const Value keys = keyLengths ? alongAxis(ir::convert(*keyLengths, DType::I64), 0, 4)
                                : filled(*q.function, DType::I64, {}, k.shape()[1]);
  if (causal)
    biased =
        where(atMost(keyPositions(), queryPositions() + (keys - q.shape()[1])), biased, -infinity);
  else if (keyLengths)
    biased = where(less(keyPositions(), keys), biased, -infinity);
  Value weights = ir::softmax(biased, 3);
  if (zeroMaskedRows)
    weights = where(equal(ir::reduce(Combine::Max, biased, {3}), -infinity), 0, weights);
  return {{raw, capped, biased, weights},
          ir::convert(swapHeads(ir::matmul(weights, forEachHead(v))), q.dtype())};
}

Value Heads::output() const {
  if (softcap > 0)
    return inStages().output;
  return ir::attention(q, k, v, bias, {scaleOf(*this), causal, zeroMaskedRows}, mask, keyLengths);
}

Rules attentionRules() { return {{"Attention", attention}}; }

} // namespace quadrel::importer
