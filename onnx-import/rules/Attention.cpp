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
void applyMask(Heads &heads, Value mask, int64_t opset) {
  const bool broadcasts = mask.rank() == 0 || (opset < 24 && mask.shape().back() == 1);
  if (const int64_t missing = broadcasts ? 0 : heads.k.shape()[1] - mask.shape().back();
      missing > 0)
    mask = padAxis(mask, -1, 0, missing, isFloat(mask.dtype()) ? -infinity : 0);
  if (mask.dtype() == DType::Bool)
    heads.hideUnless(mask);
  else
    heads.addBias(mask);
  heads.zeroMaskedRows = true;
}

/// The causal mask, the sliding window and the padding of an outside cache.
void limitKeys(Operation &op, Heads &heads) {
  const int64_t past = op.has(4) ? op.in(4).shape()[2] : 0;
  const Value key = heads.keyPositions();
  Value query = heads.queryPositions() + past;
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
    heads.hideFuture(past);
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
    const Value fresh = swapHeads(operand(input, "kv_num_heads"));
    return op.has(4) ? ir::concat({op.in(input + 3, 4), fresh}, 2) : fresh;
  };
  const Value keys = present(1);
  const Value values = present(2);
  const Value q = operand(0, "q_num_heads");
  const DType type = q.dtype();
  const DType working = op.type("softmax_precision", type) == DType::F64 ? DType::F64 : type;
  Heads heads{ir::convert(q, working), ir::convert(swapHeads(keys), working),
              ir::convert(swapHeads(values), working), op.real("scale", 0), op.real("softcap")};
  if (op.isSet("scale") && heads.scale == 0)
    heads.q = heads.q * 0;
  if (op.has(3))
    applyMask(heads, op.in(3), op.opset());
  limitKeys(op, heads);

  const auto laidOut = [&](Value y) {
    return ir::convert(merged ? mergeHeads(y) : swapHeads(y), type);
  };
  if (!op.wants(3))
    return {laidOut(heads.output()), keys, values};
  const int64_t stage = op.integer("qk_matmul_output_mode");
  if (stage < 0 || stage > 3)
    fail("expected qk_matmul_output_mode to be from 0 to 3, found {}", stage);
  const Heads::Stages stages = heads.inStages();
  return {laidOut(stages.output), keys, values, ir::convert(stages.scores[stage], type)};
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

Value Heads::queryPositions() const { return alongAxis(positions(q, 1), 2, 4); }
Value Heads::keyPositions() const { return alongAxis(positions(k, 1), 3, 4); }

void Heads::addBias(Value addend) { bias = plus(ir::convert(addend, q.dtype()), bias); }

void Heads::hideUnless(Value visible) { mask = mask ? *mask & visible : visible; }

void Heads::penaliseUnless(Value visible, double penalty) {
  if (q.dtype() == DType::F16 && std::isfinite(penalty))
    penalty = std::max(penalty, ir::Attention::leastF16);
  addBias(where(visible, ir::scalarLike(q, 0), penalty));
}

void Heads::hideFuture(int64_t offset) {
  if (offset == k.shape()[1] - q.shape()[1])
    causal = true;
  else
    hideUnless(atMost(keyPositions(), queryPositions() + offset));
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
  if (causal)
    biased = where(atMost(keyPositions(), queryPositions() + (k.shape()[1] - q.shape()[1])), biased,
                   -infinity);
  Value weights = ir::softmax(biased, 3);
  if (zeroMaskedRows)
    weights = where(equal(ir::reduce(Combine::Max, biased, {3}), -infinity), 0, weights);
  return {{raw, capped, biased, weights},
          ir::convert(swapHeads(ir::matmul(weights, forEachHead(v))), q.dtype())};
}

Value Heads::output() const {
  if (softcap > 0)
    return inStages().output;
  return ir::attention(q, k, v, bias, {scaleOf(*this), causal, zeroMaskedRows}, mask);
}

Rules attentionRules() { return {{"Attention", attention}}; }

} // namespace quadrel::importer
