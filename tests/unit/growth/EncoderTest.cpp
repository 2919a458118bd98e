// Encoders, all of whose tokens lie on the open axis, and the buckets that a session pads them to.

#include "compiler/graph/Frontend.hpp"
#include "session/Buckets.hpp"
#include "tests/unit/growth/Sweep.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// The sweep's "past" is the length. `body` makes y.
std::string encoder(const std::string &body) {
  return fmt::format(R"(
    g (float[batch,past,8] x, int32[batch,past] ids, int32[batch,past] attention_mask,
       float[batch,2,past,past] bias, float[8,24] w, float[8] scale, float[24,8] table,
       int8[8,5] codes) => (float[] y)
      <int64[2] middle = {{1, 2}}, int64[4] heads = {{0, 0, 2, 4}}, float none = {{0}},
       float hidden = {{-1e30}}> {{
      flags = Cast<to=9>(attention_mask)  kept = Unsqueeze(flags, middle)  {} }})",
                     body);
}

constexpr const char *spelledOut = R"(
  e = Gather(table, ids)  n = LayerNormalization(e, scale)  h = Reshape(n, heads)
  q = Transpose<perm=[0,2,1,3]>(h)  k = Transpose<perm=[0,2,3,1]>(h)  s = MatMul(q, k)
  penalty = Where(kept, none, hidden)  biased = Add(s, penalty)  p = Softmax(biased)
  y = MatMul(p, q) )";

struct Form {
  std::string name;
  std::string body;
};

std::vector<Form> forms() {
  const std::string heads = "<q_num_heads=2, kv_num_heads=2";
  return {
      {"SpelledOut", spelledOut},
      {"Attention", "y = Attention" + heads + ">(x, x, x, kept)"},
      {"AttentionBiasedAndCausal", "y = Attention" + heads + ", is_causal=1>(x, x, x, bias)"},
      {"Projected", R"(y = com.microsoft.Attention<num_heads=2>(x, w, "", attention_mask))"},
      {"ProjectedOneWay",
       R"(y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, "", "", "", bias))"},
      {"MultiHead",
       R"(y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, "", attention_mask, bias))"},
      {"Fused", R"(
         e, n = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", scale, scale,
                                                      attention_mask)
         a = com.microsoft.Attention<num_heads=2>(e, w, "", n)
         s, "", "", sum = com.microsoft.SkipLayerNormalization(a, x, scale)
         g = com.microsoft.BiasGelu(s, scale)  y = Add(g, sum) )"},
      {"Quantised", R"(
         e = Sub(x, scale)  far = Sub(e, scale)  c, step, zero = DynamicQuantizeLinear(far)
         sums = MatMulInteger(c, codes, zero)  real = Cast<to=1>(sums)  y = Mul(real, step) )"},
  };
}

class Encoder : public testing::TestWithParam<Form> {};

TEST_P(Encoder, TwoSegmentsAtMostServeEveryLength) {
  const Sweep::Outcome outcome = Sweep{parseModel(encoder(GetParam().body), 23), 3}.run();
  EXPECT_EQ(outcome.differences, "");
  ASSERT_EQ(outcome.refusals, std::vector<std::string>());
  EXPECT_EQ(outcome.agreed, 23);
  // A mask of one key is broadcast, so that length may take a segment of its own.
  EXPECT_LE(outcome.segments.size(), 2);
}

INSTANTIATE_TEST_SUITE_P(Forms, Encoder, testing::ValuesIn(forms()),
                         [](const auto &info) { return info.param.name; });

TEST(PaddedEncoder, KeepsItsAttentionFused) {
  const Sweep sweep{parseModel(encoder(spelledOut))};
  const compiler::KernelProgram program = compiler::lowerToKernels(
      sweep.model->import(sweep.bindingsAt(7)).module, {}, {[](auto &, auto &) { return true; }});
  EXPECT_EQ(std::ranges::count_if(program.main.steps,
                                  [](const compiler::Step &step) {
                                    return std::holds_alternative<ir::Attention>(
                                        std::get<compiler::Kernel>(step).anchor);
                                  }),
            1);
}

TEST(PaddedEncoder, RefusesAMaskThatFitsOnlyTheCapacity) {
  const Sweep::Outcome outcome = Sweep{parseModel(R"(
    g (float[batch,past,8] x, float[batch,3,8] keys, float[24,3] bias) => (float[] y) {
      y = Attention<q_num_heads=2, kv_num_heads=2>(x, keys, keys, bias) })",
                                                  23)}
                                     .run();
  EXPECT_EQ(outcome.differences, "");
  EXPECT_EQ(outcome.agreed, 0);
}

class BucketsOf {
public:
  explicit BucketsOf(const std::string &inputs)
      : buckets(parseModel("g (" + inputs + ") => (float[] y) { y = Identity(x) }")->inputs()) {}

  std::optional<frontend::Bindings> pad(const std::vector<Shape> &shapes) {
    frontend::Bindings bindings;
    for (const Shape &shape : shapes)
      bindings.inputs.emplace_back(frontend::placeholder(DType::F32, shape));
    return buckets.pad(bindings);
  }
  /// 0 if the run is not padded.
  int64_t capacity(const std::vector<Shape> &shapes) {
    const std::optional<frontend::Bindings> padded = pad(shapes);
    return padded ? padded->growth->capacity : 0;
  }

  session::Buckets buckets;
};

TEST(Buckets, TenVariantsServeLengthsUpTo512) {
  for (const int64_t batch : {1, 2, 64}) {
    BucketsOf model("float[batch,n] x");
    std::set<int64_t> capacities;
    int64_t exact = 0;
    for (int64_t length = 1; length <= 512; ++length) {
      const int64_t capacity = model.capacity({{batch, length}});
      exact += capacity == 0 ? 1 : 0;
      if (capacity == 0)
        continue;
      capacities.insert(capacity);
      EXPECT_GE(capacity, length);
      EXPECT_LT(batch * capacity, std::max({2 * batch * length, 17 * batch, int64_t{65}}));
    }
    EXPECT_EQ(exact, 2);
    EXPECT_LE(capacities.size(), 8);
    EXPECT_EQ(model.capacity({{batch, 2}}), 0);
  }
}

TEST(Buckets, OnlyOneLengthIsPaddedAndNeverABatch) {
  EXPECT_FALSE(BucketsOf("float[n,4] x, float[3,n] z, float[3,batch_size] w").buckets.isPossible());
  BucketsOf model("float[batch,n] x, float[batch,m] z");
  EXPECT_EQ(model.capacity({{1, 5}, {1, 7}}), 0);
  EXPECT_EQ(model.capacity({{1, 6}, {1, 7}}), 0);
  EXPECT_EQ(model.capacity({{9, 6}, {9, 7}}), 0);
  EXPECT_EQ(model.capacity({{1, 8}, {1, 9}}), 0);
  const frontend::Bindings padded = model.pad({{9, 130}, {9, 7}}).value();
  EXPECT_EQ(padded.length, 130);
  EXPECT_EQ(padded.inputs[0].tensor().shape(), (Shape{9, 192}));
  EXPECT_EQ(padded.inputs[1].tensor().shape(), (Shape{9, 7}));
}

TEST(Buckets, ARefusalIsRemembered) {
  BucketsOf model("float[batch,n] x");
  model.pad({{1, 1}});
  model.pad({{1, 2}});
  model.buckets.noteNeedsCapacity(model.pad({{1, 63}}).value());
  EXPECT_EQ(model.capacity({{1, 62}}), 64);
  EXPECT_EQ(model.capacity({{1, 64}}), 128);
  model.buckets.noteNeedsExactSizes(model.pad({{1, 100}}).value());
  EXPECT_EQ(model.capacity({{1, 90}}), 0);
  EXPECT_EQ(model.capacity({{1, 129}}), 192);
}

} // namespace
} // namespace quadrel::test
