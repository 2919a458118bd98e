// ONNX Runtime's attention operators and its rotary embedding.

#include "onnx-import/rules/Attention.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Norms.hpp"
#include "onnx-import/rules/Quantised.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

/// Rotates the leading features of each head by the angles in row `places[batch, position]` of the
/// tables, which are inputs `tables` and the next.
Value rotate(Operation &op, Value x, Value places, size_t tables, int64_t width, bool interleaved) {
  const int64_t half = width / 2;
  const int64_t features = x.shape()[3];
  if (width % 2 != 0 || width > features || half > op.in(tables, 2).shape()[1])
    fail("cannot rotate {} of {} features with a table of {}", width, features,
         toString(op.in(tables).shape()));
  const auto rows = [&](size_t input) {
    const Value found = lookUp(op.builder(), op.in(input, 2), places, 0);
    return unsqueeze(ir::sliceAxis(found, 2, 0, half), 2);
  };
  const Value cos = rows(tables);
  const Value sin = rows(tables + 1);
  const int64_t step = interleaved ? 2 : 1;
  const Value real = ir::sliceAxis(x, 3, 0, half, step);
  const Value imaginary = ir::sliceAxis(x, 3, interleaved ? 1 : half, half, step);
  const Value turned =
      stack({(real * cos) - (imaginary * sin), (real * sin) + (imaginary * cos)}, 2 + step);
  return ir::concat({ir::reshape(turned, spliced(x.shape(), 3, 4, {width})),
                     ir::sliceAxis(x, 3, width, features - width)},
                    3);
}

/// [1, position].
Value placesOf(Value x) { return alongAxis(positions(x, 1), 1, 2); }

Results rotaryEmbedding(Operation &op) {
  op.requireDefault("is_packed_batching", 0);
  op.ignore("scale");
  const Value given = op.inOfRankAtLeast(0, 3);
  const int64_t stated = op.integer("rotary_embedding_dim", 0);
  const int64_t width = stated > 0 ? stated : 2 * op.in(2, 2).shape()[1];
  int64_t count = op.integer("num_heads", 0);
  if (count <= 0)
    count = std::max<int64_t>(given.shape()[2] / std::max<int64_t>(width, 1), 1);
  const Value x = given.rank() == 4 ? swapHeads(given) : splitHeads(given, count);
  const Value places = op.in(1).rank() < 2 ? placesOf(x) + op.scalar(1) : op.in(1, 2);
  const Value y =
      rotate(op, x, places, 2, stated > 0 ? stated : x.shape()[3], op.flag("interleaved"));
  return given.rank() == 4 ? swapHeads(y) : mergeHeads(y);
}

/// A mask of ones and zeros, or the ends, and perhaps then the starts, of each sample's keys.
void applyPadding(Operation &op, Heads &heads, size_t input) {
  const double penalty = op.real("mask_filter_value", -10000);
  if (!op.has(input))
    return;
  const Value mask = op.inOfRankAtLeast(input, 1);
  const int64_t batch = heads.q.shape()[0];
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Value rows = mask.rank() == 2 ? unsqueeze(mask, 1) : mask;
    heads.penaliseUnless(less(0, unsqueeze(rows, 1)), penalty);
    return;
  }
  if (mask.shape() != Shape{batch} && mask.shape() != Shape{2 * batch})
    fail<Unsupported>("a mask of the shape {} is not supported", toString(mask.shape()));
  const auto bound = [&](int64_t first) {
    return alongAxis(ir::convert(ir::sliceAxis(mask, 0, first, batch), DType::I64), 0, 4);
  };
  Value visible = less(heads.keyPositions(), bound(0));
  if (mask.shape()[0] > batch)
    visible = visible & atMost(bound(batch), heads.keyPositions());
  heads.penaliseUnless(visible, penalty);
}

/// Puts the cached keys and values before the new ones, and gives how many there were.
int64_t prependPast(Heads &heads, Value keys, Value values) {
  heads.k = swapHeads(ir::concat({keys, swapHeads(heads.k)}, 2));
  heads.v = swapHeads(ir::concat({values, swapHeads(heads.v)}, 2));
  return keys.shape()[2];
}

/// Attention and QAttention, from their merged projection on.
Results attendProjected(Operation &op, Value projected, size_t mask, size_t past,
                        std::optional<Value> bias) {
  op.requireDefault("do_rotary", 0);
  op.requireDefault("past_present_share_buffer", 0);
  op.ignore("rotary_embedding_dim");
  const int64_t count = op.positive("num_heads");
  const Axes sizes = op.integers("qkv_hidden_sizes", Axes());
  const std::vector<Value> parts =
      sizes.size() == 3 ? splitAxis(projected, 2, sizes) : splitEvenly(projected, 2, 3);
  Heads heads{splitHeads(parts[0], count), splitHeads(parts[1], count), splitHeads(parts[2], count),
              op.real("scale", 0)};
  const int64_t cached =
      op.has(past) ? prependPast(heads, pick(op.in(past, 5), 0, 0), pick(op.in(past), 0, 1)) : 0;
  applyPadding(op, heads, mask);
  if (bias)
    heads.addBias(*bias);
  if (op.flag("unidirectional"))
    heads.hideFuture(cached);
  const Value y = mergeHeads(heads.output());
  if (!op.wants(1))
    return y;
  return {y, stack({swapHeads(heads.k), swapHeads(heads.v)}, 0)};
}

Results attention(Operation &op) {
  const Value projected = plus(ir::matmul(op.in(0, 3), op.in(1, 2)), op.maybe(2));
  return attendProjected(op, projected, 3, 4, op.maybe(5));
}

Results quantisedAttention(Operation &op) {
  const Value sums = integerProduct(op.in(0, 3), op.maybe(6), op.in(1, 2), op.maybe(7));
  const Value real = ir::convert(sums, DType::F32) * (widen(op.scalar(3)) * widen(op.in(4)));
  return attendProjected(op, ir::convert(real, op.in(2).dtype()) + op.in(2), 5, 8, {});
}

/// The query, key and value of MultiHeadAttention, from whichever packing they come in.
Heads unpackHeads(Operation &op) {
  const int64_t count = op.positive("num_heads");
  const Value query = op.in(0);
  Heads heads;
  bool projected = true;
  if (query.rank() == 5) {
    heads = {pick(query, 3, 0), pick(query, 3, 1), pick(query, 3, 2)};
  } else if (const Value key = op.in(1); key.rank() == 5) {
    heads = {splitHeads(query, count), pick(key, 3, 0), pick(key, 3, 1)};
  } else if (key.rank() == 4) {
    heads = {splitHeads(query, count), swapHeads(key), swapHeads(op.in(2, 4))};
    projected = false;
  } else {
    heads = {splitHeads(query, count), splitHeads(key, count), splitHeads(op.in(2), count)};
  }
  if (!op.has(3))
    return heads;
  const auto width = [](Value x) { return x.shape()[2] * x.shape()[3]; };
  const std::vector<Value> biases =
      splitAxis(op.in(3, 1), 0, {width(heads.q), width(heads.k), width(heads.v)});
  const auto biased = [](Value x, Value bias) {
    return x + ir::reshape(bias, {x.shape()[2], x.shape()[3]});
  };
  heads.q = biased(heads.q, biases[0]);
  // Keys and values that come laid out as a cache have had their biases added.
  if (projected) {
    heads.k = biased(heads.k, biases[1]);
    heads.v = biased(heads.v, biases[2]);
  }
  return heads;
}

Results multiHeadAttention(Operation &op) {
  Heads heads = unpackHeads(op);
  heads.scale = op.real("scale", 0);
  const int64_t cached = op.has(6) ? prependPast(heads, op.in(6, 4), op.in(7, 4)) : 0;
  applyPadding(op, heads, 4);
  if (op.has(5))
    heads.addBias(op.in(5));
  if (op.flag("unidirectional") && heads.q.shape()[1] > 1)
    heads.hideFuture(cached);
  return {mergeHeads(heads.output()), swapHeads(heads.k), swapHeads(heads.v)};
}

/// Each sample's cache keeps `cached` rows of the past, then takes the new ones, then has zeros.
Value updatedCache(Operation &op, size_t input, Value fresh, Value cached, int64_t room) {
  const Value row = alongAxis(ir::iota(op.function(), DType::I64, {room}, 0), 2, 4);
  const Value placed = ir::gather(swapHeads(fresh), row - cached, 2);
  if (!op.has(input))
    return placed;
  const Value past = op.in(input, 4);
  return where(less(row, cached), padAxis(past, 2, 0, room - past.shape()[2]), placed);
}

/// A sink is one more key, which draws weight and has no value.
void addSink(Heads &heads, Value logits) {
  const Shape scores{heads.q.shape()[0], heads.q.shape()[2], heads.q.shape()[1]};
  const auto columns = [&](Value x, int64_t count) {
    return ir::broadcast(x, spliced(scores, 3, 3, {count}));
  };
  const int64_t keys = heads.k.shape()[1];
  heads.bias = ir::concat({columns(heads.bias.value_or(ir::scalarLike(logits, 0)), keys),
                           columns(alongAxis(logits, 1, 4), 1)},
                          3);
  heads.mask = padAxis(*heads.mask, 3, 0, 1, 1);
  heads.k = padAxis(heads.k, 1, 0, 1);
  heads.v = padAxis(heads.v, 1, 0, 1);
}

Heads unpackGroups(Operation &op) {
  const int64_t count = op.positive("num_heads");
  const int64_t groups = op.positive("kv_num_heads");
  if (op.has(1))
    return {splitHeads(op.in(0), count), splitHeads(op.in(1), groups),
            splitHeads(op.in(2), groups)};
  const std::vector<Value> parts =
      splitAxis(splitHeads(op.in(0), count + (2 * groups)), 2, {count, groups, groups});
  return {parts[0], parts[1], parts[2]};
}

Results groupQueryAttention(Operation &op) {
  op.requireDefault("causal", 1);
  op.requireDefault("qk_output", 0);
  op.requireDefault("sliding_window_cache", 0);
  for (const char *name : {"k_quant_type", "v_quant_type"})
    if (op.text(name, "NONE") != "NONE")
      fail<Unsupported>("a quantised cache is not supported");
  op.ignore("kv_cache_bit_width");

  Heads heads = unpackGroups(op);
  const double epsilon = op.real("qk_norm_epsilon", 1e-6F);
  const double forQueries = op.real("q_norm_epsilon", epsilon);
  const double forKeys = op.real("k_norm_epsilon", epsilon);
  if (op.has(14)) {
    heads.q = scaledNorm(heads.q, -1, {forQueries, false}, op.in(14, 1), {});
    heads.k = scaledNorm(heads.k, -1, {forKeys, false}, op.in(15, 1), {});
  }
  heads.scale = op.real("scale", 0);
  heads.softcap = op.real("softcap", 0);
  const int64_t batch = heads.q.shape()[0];
  const int64_t fresh = heads.q.shape()[1];
  const int64_t total = op.knownInteger(6);
  const int64_t past = op.has(3) ? op.in(3, 4).shape()[2] : 0;
  const int64_t room = std::max(total, past);
  const Value lengths = ir::reshape(ir::convert(op.in(5), DType::I64), {batch, 1, 1, 1}) + 1;
  // A first prompt may be padded on the right, and has no past whatever its length.
  const Value cached =
      total == fresh ? filled(op.function(), DType::I64, {1, 1, 1, 1}, 0) : lengths - fresh;
  op.builder().faultIf(less(lengths, 1) | less(room, lengths) | less(cached, 0) |
                           less(past, cached),
                       "seqlens_k does not agree with the lengths of the query and the cache");

  const bool interleaved = op.flag("rotary_interleaved");
  Value places = placesOf(heads.q) + squeeze(cached, {2, 3});
  // A first prompt counts on from the first of its positions.
  if (op.has(9))
    places = total == fresh ? places + pick(flatten(op.in(9, 2)), 0, 0) : op.in(9, 2);
  op.item(7);
  op.item(8);
  if (op.flag("do_rotary"))
    for (Value *x : {&heads.q, &heads.k})
      *x = rotate(op, *x, places, 7, 2 * op.in(7, 2).shape()[1], interleaved);

  const Value keys = updatedCache(op, 3, heads.k, cached, room);
  const Value values = updatedCache(op, 4, heads.v, cached, room);
  heads.k = swapHeads(keys);
  heads.v = swapHeads(values);
  const Value key = heads.keyPositions();
  const Value age = heads.queryPositions() + cached - key;
  Value visible = atMost(0, age) & less(key, lengths);
  if (const int64_t window = op.integer("local_window_size", -1); window >= 0)
    visible = visible & less(age, window);
  heads.hideUnless(visible);
  heads.zeroMaskedRows = true;
  if (op.has(10))
    heads.addBias(padAxis(op.in(10, 4), 3, 0, room - op.in(10).shape()[3]));
  if (const bool smooth = op.integer("smooth_softmax", 0) == 1; smooth || op.has(11))
    addSink(heads, op.has(11) ? op.in(11, 1) : ir::scalarLike(heads.q, 0));
  return {mergeHeads(heads.output()), keys, values};
}

} // namespace

Rules fusedAttentionRules() {
  return {
      {"com.microsoft.Attention", attention},
      {"com.microsoft.GroupQueryAttention", groupQueryAttention},
      {"com.microsoft.MultiHeadAttention", multiHeadAttention},
      {"com.microsoft.QAttention", quantisedAttention},
      {"com.microsoft.RotaryEmbedding", rotaryEmbedding},
  };
}

} // namespace quadrel::importer
