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
    heads.overKeys(op.lengths(), op.tensor(input));
    const Value rows = mask.rank() == 2 ? unsqueeze(mask, 1) : mask;
    heads.penaliseUnless(less(0, unsqueeze(rows, 1)), penalty);
    return;
  }
  if (op.tensor(input).isOpen())
    op.lengths().refuse("its mask varies with the length, and has no axis of keys");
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

/// As [2, batch, head, position, feature].
Value stackedCache(const Heads &heads) {
  return stack({swapHeads(heads.k), swapHeads(heads.v)}, 0);
}

/// Puts a past in that form before the new keys and values, and gives the present.
Tensor prependStackedPast(Operation &op, Heads &heads, size_t input) {
  const Tensor past = op.tensorOfRank(input, 5);
  if (!past.isOpen()) {
    heads.k = swapHeads(ir::concat({pick(past.value, 0, 0), swapHeads(heads.k)}, 2));
    heads.v = swapHeads(ir::concat({pick(past.value, 0, 1), swapHeads(heads.v)}, 2));
    return stackedCache(heads);
  }
  // One scatter appends both, so that it can be done in place.
  Tensor present = concatenate(op.lengths(), {past, stackedCache(heads)}, 3);
  const Dims dims(present.dims.begin() + 1, present.dims.end());
  heads.readCache(op.lengths(), withDims(pick(present.value, 0, 0), dims),
                  withDims(pick(present.value, 0, 1), dims));
  return present;
}

/// Attention and QAttention, from their merged projection on.
Results attendProjected(Operation &op, Value projected, size_t mask, size_t past,
                        std::optional<size_t> bias) {
  op.requireDefault("do_rotary", 0);
  op.requireDefault("past_present_share_buffer", 0);
  op.ignore("rotary_embedding_dim");
  const int64_t count = op.positive("num_heads");
  const Axes sizes = op.integers("qkv_hidden_sizes", Axes());
  const std::vector<Value> parts =
      sizes.size() == 3 ? splitAxis(projected, 2, sizes) : splitEvenly(projected, 2, 3);
  Heads heads{splitHeads(parts[0], count), splitHeads(parts[1], count), splitHeads(parts[2], count),
              op.real("scale", 0)};
  const Dims given = withAnyPadding(dimsOf(op.tensor(0)));
  const Affine fresh = given[1].size;
  if (fresh.varies()) {
    const Tensor source = withDims(op.in(0), given);
    heads.readCache(op.lengths(), asCache(heads.k, source), asCache(heads.v, source));
  }
  const std::optional<Tensor> present =
      op.has(past) ? std::optional(prependStackedPast(op, heads, past)) : std::nullopt;
  applyPadding(op, heads, mask);
  if (bias && op.maybe(*bias))
    heads.addBias(heads.overKeys(op.lengths(), op.tensor(*bias)));
  if (op.flag("unidirectional"))
    heads.hideFuture(op.lengths(), heads.keyCount() - fresh);
  const Value y = mergeHeads(heads.output());
  if (!op.wants(1))
    return y;
  return std::vector<Item>{y, present ? *present : stackedCache(heads)};
}

Results attention(Operation &op) {
  const Value projected = plus(ir::matmul(op.in(0, 3), op.in(1, 2)), op.maybe(2));
  return attendProjected(op, projected, 3, 4, 5);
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
  Lengths &lengths = op.lengths();
  const auto present = [&](Value x, size_t input) {
    Tensor fresh = asCache(x, op.has(input) ? op.tensor(input) : x);
    if (op.has(3))
      fresh.dims = withAnyPadding(fresh.dims);
    return op.has(6) ? concatenate(lengths, {op.tensorOfRank(input + 5, 4), fresh}, 2) : fresh;
  };
  const Tensor keys = present(heads.k, 1);
  const Tensor values = present(heads.v, 2);
  heads.readCache(lengths, keys, values);
  applyPadding(op, heads, 4);
  if (op.maybe(5))
    heads.addBias(heads.overKeys(lengths, op.tensor(5)));
  if (op.flag("unidirectional") && heads.q.shape()[1] > 1)
    heads.hideFuture(lengths, op.has(6) ? dimsOf(op.tensor(6))[2].size : 0);
  return std::vector<Item>{mergeHeads(heads.output()), keys, values};
}

/// Where a step of GroupQueryAttention stands in its cache. Values are i64 [batch, 1, 1, 1].
struct CacheUse {
  /// The size of the present.
  Affine room;
  /// A first prompt may be padded on the right, and has no past whatever its length.
  bool isFirst = false;
  /// How many keys each sample had, and how many it has after this step.
  Value cached;
  Value filled;
  /// True for a sample whose counts do not fit the cache.
  Value isBad;
};

CacheUse cacheUseOf(Operation &op, int64_t batch, int64_t fresh) {
  Lengths &lengths = op.lengths();
  op.scalar(6);
  const Affine total = lengths.sizesIn(op.in(6))[0];
  const Affine past = op.has(3) ? dimsOf(op.tensorOfRank(3, 4))[2].size : 0;
  CacheUse use{lengths.guard().max(total, past), lengths.guard().isEqual(total, fresh)};
  if (past.varies() && !use.room.varies())
    lengths.refuse("its total length is not worked out from the length of its past");
  use.filled = ir::reshape(ir::convert(op.in(5), DType::I64), {batch, 1, 1, 1}) + 1;
  use.cached =
      use.isFirst ? filled(op.function(), DType::I64, {1, 1, 1, 1}, 0) : use.filled - fresh;
  use.isBad = less(use.filled, 1) | less(lengths.valueOf(use.room), use.filled) |
              less(use.cached, 0) | less(lengths.valueOf(past), use.cached);
  op.builder().faultIf(use.isBad,
                       "seqlens_k does not agree with the lengths of the query and the cache");
  return use;
}

/// Each sample's cache keeps its rows of the past, then takes the new ones, then has zeros. A past
/// that grows is updated in place, so a sample that is shorter than it keeps the rows that it does
/// not use, as in ONNX Runtime when the two share a buffer.
Tensor updatedCache(Operation &op, size_t input, Value fresh, const CacheUse &use) {
  Lengths &lengths = op.lengths();
  const int64_t extent = lengths.extentOf(use.room);
  const auto withRoom = [&](Value cache) {
    Dims dims = dimsOf(cache);
    dims[2] = {use.room, true};
    return withDims(cache, dims);
  };
  fresh = swapHeads(fresh);
  const Value row = alongAxis(ir::iota(op.function(), DType::I64, {extent}, 0), 2, 4);
  const Value placed = ir::gather(fresh, row - use.cached, 2);
  if (!op.has(input))
    return withRoom(placed);
  const Tensor given = op.tensorOfRank(input, 4);
  if (given.isOpen() || op.tensor(3).isOpen())
    requireEqual(lengths, dimsOf(given)[2].size, dimsOf(op.tensor(3))[2].size);
  const Value past =
      padAxis(fillPadding(lengths, given, 2).value, 2, 0, extent - given.value.shape()[2]);
  if (!given.isOpen() || use.isFirst)
    return withRoom(where(less(row, use.cached), past, placed));
  // A step that faults writes nothing over the past.
  const Value rows = where(use.isBad, -1, positions(fresh, 2) + use.cached);
  return withRoom(ir::scatter(past, ir::convert(rows, DType::I32), fresh, 2, Combine::Replace));
}

/// A query sees the keys of its sample up to its own, and within the window if there is one.
void limitKeys(Operation &op, Heads &heads, const CacheUse &use, bool hasSink) {
  const Value key = heads.keyPositions();
  const Value age = heads.queryPositions() + use.cached - key;
  if (heads.keyLengths && !use.isFirst && !hasSink) {
    heads.keyLengths = flatten(ir::convert(use.filled, DType::I32));
    heads.causal = true;
  } else {
    heads.keyLengths.reset();
    heads.hideUnless(atMost(0, age) & less(key, use.filled));
  }
  if (const int64_t window = op.integer("local_window_size", -1); window >= 0)
    heads.hideUnless(less(age, window));
  heads.zeroMaskedRows = true;
}

/// The bias of GroupQueryAttention, padded or cropped to the cache.
Value biasOverCache(Operation &op, const Heads &heads) {
  Tensor bias = op.tensorOfRank(10, 4);
  Lengths &lengths = op.lengths();
  const Affine size = lengths.guard().min(dimsOf(bias)[3].size, heads.keyCount());
  bias = fillPadding(lengths, sliceBetween(lengths, bias, 3, 0, size), 3);
  return padAxis(bias.value, 3, 0, heads.k.shape()[1] - bias.value.shape()[3]);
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
  const CacheUse use = cacheUseOf(op, heads.q.shape()[0], heads.q.shape()[1]);

  const bool interleaved = op.flag("rotary_interleaved");
  Value places = placesOf(heads.q) + squeeze(use.cached, {2, 3});
  // A first prompt counts on from the first of its positions.
  if (op.has(9))
    places = use.isFirst ? places + pick(flatten(op.in(9, 2)), 0, 0) : op.in(9, 2);
  op.item(7);
  op.item(8);
  if (op.flag("do_rotary"))
    for (Value *x : {&heads.q, &heads.k})
      *x = rotate(op, *x, places, 7, 2 * op.in(7, 2).shape()[1], interleaved);

  const Tensor keys = updatedCache(op, 3, heads.k, use);
  const Tensor values = updatedCache(op, 4, heads.v, use);
  heads.readCache(op.lengths(), keys, values);
  const bool hasSink = op.integer("smooth_softmax", 0) == 1 || op.has(11);
  limitKeys(op, heads, use, hasSink);
  if (op.has(10))
    heads.addBias(biasOverCache(op, heads));
  if (hasSink)
    addSink(heads, op.has(11) ? op.in(11, 1) : ir::scalarLike(heads.q, 0));
  return std::vector<Item>{mergeHeads(heads.output()), keys, values};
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
