// Decoders in the forms that exporters write, and what must become of them.

#include "compiler/graph/Frontend.hpp"
#include "quadrel/Error.hpp"
#include "tests/unit/growth/Sweep.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// Four heads of eight features, in two groups. `body` makes y, keys and values.
std::string decoder(const std::string &body, const std::string &moreInputs = "") {
  return fmt::format(R"(
    g (float[batch,4,tokens,8] q, float[batch,2,tokens,8] k, float[batch,2,tokens,8] v,
       int64[batch,total] attention_mask, float[batch,2,past,8] pastKeys,
       float[batch,2,past,8] pastValues {}) => (float[] y, float[] keys, float[] values)
      <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 four = {{4}},
       int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] third = {{2}},
       int64[1] last = {{-1}}, int64[2] middle = {{1, 2}}, int64[3] merged = {{0, 0, -1}},
       float half = {{0.5}}, float none = {{0}}, float hidden = {{-1e30}}> {{ {} }})",
                     moreInputs, body);
}

constexpr const char *appended = R"(
  keys = Concat<axis=2>(pastKeys, k)  values = Concat<axis=-2>(pastValues, v)
  ps = Shape(pastKeys)  P = Gather(ps, two)  ks = Shape(keys)  T = Gather(ks, two)
  B = Gather(ks, first)  key = Range(zero, T, one)  row = Range(P, T, one)
  query = Unsqueeze(row, second)  causal = LessOrEqual(key, query)
  flags = Cast<to=9>(attention_mask)  kept = Unsqueeze(flags, middle) )";

/// repeat_kv, then attention with the square root of its scale on each side. `rule` makes `seen`.
std::string spelledOut(const std::string &rule) {
  return decoder(appended + rule + R"(
    copies = Constant<value_ints=[1, 1, 2, 1, 1]>()  heads = Constant<value_ints=[0, 4, -1, 8]>()
    k5 = Unsqueeze(keys, third)  k6 = Expand(k5, copies)  K = Reshape(k6, heads)
    v5 = Unsqueeze(values, third)  v6 = Expand(v5, copies)  V = Reshape(v6, heads)
    kt = Transpose<perm=[0,1,3,2]>(K)  a = Mul(q, half)  b = Mul(kt, half)  s = MatMul(a, b)
    bias = Where(seen, none, hidden)  biased = Add(s, bias)  p = Softmax(biased)
    bad = IsNaN(p)  w = Where(bad, none, p)  y = MatMul(w, V) )");
}

constexpr const char *merged = R"(
  qt = Transpose<perm=[0,2,1,3]>(q)  Q = Reshape(qt, merged)
  kt = Transpose<perm=[0,2,1,3]>(k)  K = Reshape(kt, merged)
  vt = Transpose<perm=[0,2,1,3]>(v)  V = Reshape(vt, merged)
  mask = Cast<to=6>(attention_mask) )";

/// As onnxruntime-genai writes it.
std::string grouped(const std::string &attributes, const std::string &inputs = "") {
  return decoder(
      merged + fmt::format(R"(
    n = ReduceSum<keepdims=0>(attention_mask, second)  n1 = Sub(n, one)  counts = Cast<to=6>(n1)
    ms = Shape(attention_mask)  t = Gather(ms, one)  T = Cast<to=6>(t)
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2 {}>
        (Q, K, V, pastKeys, pastValues, counts, T {}) )",
                           attributes, inputs),
      ", float[24,4] cos, float[24,4] sin, float[1,4,tokens,total] bias, float[4] sinks");
}

std::string standard(const std::string &attributes, const std::string &mask) {
  return decoder(fmt::format(R"(
    flags = Cast<to=9>(attention_mask)  kept = Unsqueeze(flags, middle)
    y, keys, values = Attention<{}>(q, k, v, {}, pastKeys, pastValues) )",
                             attributes, mask),
                 ", float[tokens,total] bias, float[tokens,past] shortBias");
}

struct Form {
  std::string name;
  std::string text;
  int opset = 21;
  /// Whether it compiles to one attention with lengths, which reads the caches where they lie.
  bool isFused = true;
  /// Otherwise all the samples are as long as the past.
  bool takesPadding = true;
};

std::vector<Form> forms() {
  const std::string causal = "all = And(causal, kept) ";
  return {
      {"Causal", spelledOut("seen = And(causal, kept)")},
      {"NoMask", spelledOut("seen = Identity(causal)")},
      {"Chunks", spelledOut(causal + "c = Div(query, four)  d = Div(key, four)  e = Equal(c, d) "
                                     "seen = And(all, e)")},
      {"SinksAndWindow",
       spelledOut(causal + "d = Sub(query, key)  e = Less(d, four)  f = Less(key, two) "
                           "o = Or(e, f)  seen = And(all, o)")},
      {"MaskByGatherND", spelledOut(R"(
         n = Squeeze(B)  samples = Range(zero, n, one)  toFour = Constant<value_ints=[1, 2, 3]>()
         i = Unsqueeze(samples, toFour)  both = Max(i, key)  grid = Shape(both)
         i4 = Expand(i, grid)  j4 = Expand(key, grid)  i5 = Unsqueeze(i4, last)
         j5 = Unsqueeze(j4, last)  ij = Concat<axis=-1>(i5, j5)  found = GatherND(flags, ij)
         seen = And(causal, found) )")},
      {"MaskByFlatGather", spelledOut(R"(
         n = Squeeze(B)  samples = Range(zero, n, one)  toFour = Constant<value_ints=[1, 2, 3]>()
         i = Unsqueeze(samples, toFour)  starts = Mul(i, T)  at = Add(key, starts)
         flat = Flatten<axis=2>(flags)  picked = Gather(flat, at)  line = Reshape(picked, last)
         grid = Shape(at)  found = Reshape(line, grid)  seen = And(causal, found) )")},
      {"MaskByScatterND", spelledOut(R"(
         reals = Cast<to=1>(causal)  columns = Transpose(reals)  shifted = Sub(key, T)
         at = Unsqueeze(shifted, second)  grid = Shape(columns)  blank = ConstantOfShape(grid)
         placed = ScatterND(blank, at, columns)  rows = Transpose(placed)
         past = Cast<to=9>(rows)  seen = And(past, kept) )")},
      {"MaskFromATriangle", spelledOut(R"(
         square = Constant<value_ints=[24, 24]>()  zeros = ConstantOfShape(square)
         ones = Equal(zeros, none)  triangle = Trilu<upper=0>(ones)
         from = Unsqueeze(P, first)  to = Unsqueeze(T, first)
         rows = Slice(triangle, from, to, first)  past = Slice(rows, first, to, second)
         seen = And(past, kept) )")},
      {"AttentionOverAConcat",
       decoder(std::string(appended) +
               "seen = And(causal, kept)  y = Attention(q, keys, values, seen)"),
       23},
      {"Attention", standard("is_causal=1", R"("")"), 23},
      {"AttentionMasked", standard("is_causal=1", "kept"), 23},
      {"AttentionBiased", standard("scale=0.3", "bias"), 24},
      {"AttentionWithAShortMask", standard("scale=0.3", "shortBias"), 24},
      {"AttentionCapped", standard("softcap=2.0", "kept"), 24, false},
      {"AttentionCappedAndCausal", standard("softcap=2.0, is_causal=1", "kept"), 24, false},
      {"MultiHead", decoder(std::string(merged) + R"(
         y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
             (K, V, K, "", mask, "", pastKeys, pastValues) )")},
      {"MultiHeadOverAConcat", decoder(std::string(appended) + merged + R"(
         y = com.microsoft.MultiHeadAttention<num_heads=2>(K, keys, values, "", "", bias) )",
                                       ", float[1,2,tokens,total] bias")},
      {"Grouped", grouped(""), 21, true, false},
      {"GroupedRotary", grouped(", do_rotary=1, local_window_size=5", ", cos, sin"), 21, true,
       false},
      {"GroupedBiased", grouped("", R"(, "", "", "", bias)"), 21, true, false},
      {"GroupedWithSinks", grouped("", R"(, "", "", "", "", sinks)"), 21, false, false},
  };
}

class Decoder : public testing::TestWithParam<Form> {};

TEST_P(Decoder, OneSegmentServesEveryLength) {
  const importer::Model model = parseModel(GetParam().text, GetParam().opset);
  for (const auto &[batch, tokens] : {std::pair(1, 1), {3, 1}, {2, 3}}) {
    const Sweep::Outcome outcome =
        Sweep{.model = model, .batch = batch, .tokens = tokens, .pads = GetParam().takesPadding}
            .run();
    EXPECT_EQ(outcome.differences, "");
    ASSERT_EQ(outcome.refusals, std::vector<std::string>());
    EXPECT_EQ(outcome.agreed, 24 - tokens);
    EXPECT_EQ(outcome.segments.size(), 1);
  }
}

TEST_P(Decoder, WritesOnlyTheNewKeysAndValues) {
  if (!GetParam().isFused)
    return;
  constexpr int64_t capacity = 24;
  const Sweep sweep{.model = parseModel(GetParam().text, GetParam().opset), .capacity = capacity};
  const frontend::Segment segment = sweep.model->import(sweep.bindingsAt(7));
  const compiler::KernelProgram program = compiler::lowerToKernels(
      segment.module, {.verifyEachPass = true}, {[](auto &, auto &) { return true; }});
  std::vector<compiler::TensorId> presents;
  int attentions = 0;
  for (const compiler::Step &step : program.main.steps) {
    const auto &kernel = std::get<compiler::Kernel>(step);
    if (const auto *attention = std::get_if<ir::Attention>(&kernel.anchor)) {
      ++attentions;
      EXPECT_TRUE(attention->hasLengths);
      EXPECT_TRUE(std::ranges::is_permutation(
          presents, std::vector{kernel.inputs[1].tensor, kernel.inputs[2].tensor}));
    } else if (elementCount(kernel.shape) >= sweep.batch * 2 * capacity * 8 &&
               isFloat(kernel.anchorType)) {
      ASSERT_TRUE(std::holds_alternative<ir::Scatter>(kernel.anchor)) << kernel.sources.front();
      EXPECT_TRUE(program.tensors[kernel.inputs[0].tensor].name.starts_with("past"));
      presents.push_back(kernel.results[0]);
    }
  }
  EXPECT_EQ(attentions, 1);
}

INSTANTIATE_TEST_SUITE_P(Forms, Decoder, testing::ValuesIn(forms()),
                         [](const auto &info) { return info.param.name; });

Sweep sweepOf(const std::string &body) {
  return {parseModel(fmt::format(R"(
    g (float[batch,past] past, float[batch,tokens] x, float[2,10] table) => (float[] y)
      <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] back = {{-6}}, int64[1] end = {{999}}> {{
      all = Concat<axis=1>(past, x)  size = Shape<start=1>(all)  {} }})",
                                 body))};
}

TEST(Growth, AStackedPastIsAppendedTo) {
  const Sweep::Outcome outcome = Sweep{parseModel(R"(
    g (float[batch,tokens,8] x, float[8,24] w, int32[batch,total] attention_mask,
       float[2,batch,2,past,4] past) => (float[] y, float[] present) {
      y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>
          (x, w, "", attention_mask, past) })"),
                                       2, 2}
                                     .run();
  EXPECT_EQ(outcome.differences, "");
  EXPECT_EQ(outcome.agreed, 22);
  EXPECT_EQ(outcome.segments.size(), 1);
}

TEST(Growth, AWindowTakesOneSegmentWhileItFillsAndOneAfter) {
  const Sweep::Outcome outcome = sweepOf("y = Slice(all, back, end, one)").run();
  EXPECT_EQ(outcome.differences, "");
  ASSERT_EQ(outcome.segments.size(), 2);
  EXPECT_EQ(outcome.segments[0].leastLength, 5);
  EXPECT_TRUE(outcome.segments[0].openOutputs.empty());
  EXPECT_EQ(outcome.segments[1].mostLength, 4);
  EXPECT_EQ(outcome.segments[1].openOutputs, (std::vector<frontend::OpenAxis>{{0, 1, 1}}));
}

TEST(Growth, ATableEndsWhereItWouldWithExactSizes) {
  for (const char *body :
       {"rows = Slice(table, zero, size, one)  y = Add(rows, all)",
        "a = Squeeze(zero)  b = Squeeze(size)  c = Squeeze(one)  places = Range(a, b, c) "
        "y = Gather<axis=1>(table, places)"}) {
    const Sweep::Outcome outcome = sweepOf(body).run();
    EXPECT_EQ(outcome.differences, "");
    EXPECT_EQ(outcome.agreed, 9);
    EXPECT_EQ(outcome.failed, 14);
  }
}

TEST(Growth, APositionPastItsTableIsRefusedBeforeTheRun) {
  const Sweep sweep = sweepOf("place = Sub(size, one)  y = Gather<axis=1>(table, place)");
  const frontend::Segment segment = sweep.model->import(sweep.bindingsAt(3));
  EXPECT_TRUE(segment.faults.empty());
  EXPECT_EQ(segment.mostLength, 9);
  EXPECT_THROW(sweep.model->import(sweep.bindingsAt(10)), InputError);
  EXPECT_EQ(sweep.run().differences, "");
}

TEST(Growth, ARefusalNamesTheNodeAndWhy) {
  for (const auto &[body, reason] :
       {std::pair("[best] y, at = TopK(all, one)", "node 'best' (TopK): this operator cannot take"),
        {"square = Mul(size, size)  [fill] y = ConstantOfShape(square)",
         "node 'fill' (ConstantOfShape): a size depends on data, or is not affine"},
        {"y = Concat<axis=1>(all, all)", "output 'y': it grows faster than the length"}}) {
    const Sweep::Outcome outcome = sweepOf(body).run();
    ASSERT_FALSE(outcome.refusals.empty());
    EXPECT_TRUE(outcome.refusals[0].starts_with(reason)) << outcome.refusals[0];
  }
}

TEST(Growth, AStepThatWouldNotFitAsksForMore) {
  Sweep sweep = sweepOf("y = Identity(all)");
  sweep.tokens = 3;
  EXPECT_EQ(sweep.model->import(sweep.bindingsAt(4)).mostLength, 21);
  try {
    sweep.model->import(sweep.bindingsAt(22));
    FAIL();
  } catch (const frontend::NeedsCapacity &need) {
    EXPECT_EQ(need.capacity, 25);
  }
}

} // namespace
} // namespace quadrel::test
