// f32 on the tensor cores must be as accurate as plain f32, whatever the values. Each candidate is
// measured against the reference in f64, beside the plainest candidate.
#include "compiler/cuda/Compile.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Probe.hpp"
#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <cstring>

namespace quadrel::test {
namespace {

/// Draws an element of an operand, given its place along the last axis.
using Draw = std::function<double(Random &, int64_t)>;

struct Values {
  std::string name;
  /// For each operand.
  std::vector<Draw> draws;
  /// Whether a term or two make up each sum. Plain f32 then rounds about once, to the nearest,
  /// where a tensor core truncates. So the error may reach a unit in the last place.
  bool areDominated = false;
};

Draw within(double low, double high) {
  return [=](Random &random, int64_t) { return random.real(low, high); };
}
Draw around(int power) { return within(-std::ldexp(1, power), std::ldexp(1, power)); }
/// Two operands with opposite signs have terms of one size, from factors of very different sizes.
Draw graded(int sign) {
  return [=](Random &random, int64_t k) {
    return std::ldexp(random.real(-1, 1), sign * static_cast<int>((k * 37 % 241) - 120));
  };
}
Draw scattered(int powers) {
  return [=](Random &random, int64_t) {
    return std::ldexp(random.real(-1, 1), static_cast<int>(random.between(-powers, powers)));
  };
}
Draw sprinkled(const Draw &usual, double chance, const std::vector<double> &rare) {
  return [=](Random &random, int64_t k) {
    return random.chance(chance) ? random.choose(rare) : usual(random, k);
  };
}

std::vector<Values> valuesOfProducts() {
  const Draw coarse = [](Random &random, int64_t) { return random.between(-2, 2); };
  const std::vector<double> unbounded{INFINITY, -INFINITY, NAN};
  return {{"ordinary", {around(0), around(0)}},
          {"of one sign", {within(0.5, 1), within(0.5, 1)}},
          {"scattered", {scattered(8), scattered(8)}},
          {"widely scattered", {scattered(40), scattered(40)}, true},
          {"mixed", {graded(1), graded(-1)}},
          {"subnormal on the left", {around(-135), around(80)}},
          {"subnormal on the right", {around(80), around(-142)}},
          {"with subnormal sums", {around(-70), around(-68)}},
          {"with huge sums", {around(60), around(58)}},
          {"the greatest", {sprinkled(around(120), 0.1, {FLT_MAX, -FLT_MAX}), around(-100)}},
          {"unbounded on the left", {sprinkled(around(0), 1e-3, unbounded), coarse}},
          {"unbounded on the right", {around(0), sprinkled(coarse, 1e-3, unbounded)}}};
}

std::vector<Values> valuesOfAttentions() {
  const std::vector<double> unbounded{INFINITY, -INFINITY, NAN};
  return {{"ordinary", {around(1), around(1), around(0)}},
          {"sharp", {around(3), around(2), around(0)}},
          {"of one sign", {within(0, 1), within(0, 1), within(0.5, 1)}},
          {"mixed", {graded(1), graded(-1), around(0)}},
          {"subnormal", {around(-110), around(110), around(-135)}},
          {"huge", {around(0), around(0), around(118)}},
          {"with unbounded keys", {around(0), sprinkled(around(0), 5e-5, unbounded), around(0)}},
          {"with unbounded values", {around(0), around(0), sprinkled(around(0), 1e-3, unbounded)}}};
}

struct Work {
  std::string name;
  std::vector<Shape> operands;
  std::function<ir::Value(const std::vector<ir::Value> &)> apply;

  std::shared_ptr<const ir::Function> in(DType type) const {
    CaseBuilder b;
    std::vector<ir::Value> inputs;
    inputs.reserve(operands.size());
    for (const Shape &shape : operands)
      inputs.push_back(b.input({type, shape}));
    b.output(apply(inputs), {});
    return b.built().function;
  }
};

Work product(const std::string &name, int64_t m, int64_t n, int64_t k) {
  return {name, {{m, k}, {n, k}}, [](const std::vector<ir::Value> &x) {
            return ir::matmul(x[0], ir::transpose(x[1], {1, 0}));
          }};
}

Work attention(const std::string &name, const Shape &heads) {
  return {name, {heads, heads, heads}, [](const std::vector<ir::Value> &x) {
            return ir::attention(x[0], x[1], x[2], std::nullopt, {.scale = 0.125});
          }};
}

std::vector<Work> works() {
  return {product("ShortSums", 300, 200, 64),
          product("LongSums", 70, 50, 4100),
          product("ManyTiles", 1500, 1504, 72),
          {"Convolution",
           {{2, 14, 13, 40}, {48, 3, 3, 40}},
           [](const std::vector<ir::Value> &x) {
             return ir::convolve(x[0], x[1], {{.size = 3}, {.size = 3, .stride = 2}}, 1);
           }},
          attention("Attention", {1, 150, 4, 64}),
          attention("AttentionOfManyHeads", {6, 70, 12, 40})};
}

/// The work with each of its generated candidates. The last is the plainest.
std::vector<std::pair<std::string, std::unique_ptr<runtime::CudaExecutable>>>
candidatesOf(const Work &work) {
  const cuda::Program whole =
      compiler::compileForCuda({work.in(DType::F32)}, runtime::probeGpu(), {});
  std::vector<std::pair<std::string, std::unique_ptr<runtime::CudaExecutable>>> loaded;
  for (const cuda::Candidate &candidate : std::get<cuda::Task>(whole.main.back().action).candidates)
    if (std::holds_alternative<cuda::KernelLaunch>(candidate.launches[0])) {
      auto program = std::make_shared<cuda::Program>(whole);
      std::get<cuda::Task>(program->main.back().action).candidates = {candidate};
      loaded.emplace_back(candidate.name, std::make_unique<runtime::CudaExecutable>(
                                              program, runtime::CudaOptions{.tune = false}));
    }
  return loaded;
}

std::vector<double> resultOf(runtime::CudaExecutable &device, const std::vector<Array> &inputs) {
  for (size_t i = 0; i < inputs.size(); ++i)
    device.write(i, inputs[i]);
  device.execute();
  return elementsOf<double>(device.read(0));
}

/// The root of the sum of the squared errors. It is not finite unless infinities and NaNs match.
double errorOf(const std::vector<double> &found, const std::vector<double> &exact) {
  double squares = 0;
  for (size_t i = 0; i < exact.size(); ++i)
    if (found[i] != exact[i] && !(std::isnan(found[i]) && std::isnan(exact[i])))
      squares += (found[i] - exact[i]) * (found[i] - exact[i]);
  return std::sqrt(squares);
}

std::vector<Array> inputsOf(const Work &work, const Values &values) {
  Random random(1);
  std::vector<Array> inputs;
  for (const Shape &shape : work.operands) {
    std::vector<double> elements(elementCount(shape));
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      elements[i] = values.draws[inputs.size()](random, i % shape.back());
    inputs.push_back(arrayOf({DType::F32, shape}, elements));
  }
  return inputs;
}

std::vector<double> exactResultOf(const Work &work, std::vector<Array> inputs) {
  for (Array &input : inputs)
    input = arrayOf({DType::F64, input.shape()}, elementsOf<double>(input));
  return elementsOf<double>(ir::evaluate(*work.in(DType::F64), inputs)[0]);
}

class GpuAccuracy : public testing::TestWithParam<size_t> {
protected:
  void SetUp() override {
    if (runtime::listGpus().empty() || runtime::probeGpu().arch != 90)
      GTEST_SKIP() << "there is no Hopper GPU";
  }
};

TEST_P(GpuAccuracy, IsThatOfPlainF32) {
  const Work work = works()[GetParam()];
  const auto candidates = candidatesOf(work);
  const bool isProduct = work.operands.size() == 2;
  ASSERT_TRUE(candidates.front().first.starts_with(isProduct ? "bf16x6" : "flash"));
  for (const Values &values : isProduct ? valuesOfProducts() : valuesOfAttentions()) {
    const std::vector<Array> inputs = inputsOf(work, values);
    const std::vector<double> exact = exactResultOf(work, inputs);
    const double plain = errorOf(resultOf(*candidates.back().second, inputs), exact);
    ASSERT_TRUE(std::isfinite(plain)) << values.name;
    const double lastPlace =
        values.areDominated ? FLT_EPSILON * errorOf(std::vector<double>(exact.size()), exact) : 0;
    // Sums that are done again in plain f32 may be in another order, and differ by chance.
    const double bound = std::max(1.05 * plain, lastPlace);
    for (const auto &[name, device] : std::span(candidates).first(candidates.size() - 1))
      EXPECT_LE(errorOf(resultOf(*device, inputs), exact), bound) << name << ", " << values.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuAccuracy, testing::Range<size_t>(0, works().size()),
                         [](const auto &info) { return works()[info.param].name; });

TEST_F(GpuAccuracy, GivesTheSameBitsInEveryRun) {
  const Work work = product("", 4096, 1024, 512);
  const std::vector<Array> inputs = inputsOf(work, {"", {around(0), around(0)}});
  for (const auto &[name, device] : candidatesOf(work)) {
    resultOf(*device, inputs);
    const Array first = device->read(0);
    for (int run = 0; run < 10; ++run) {
      device->execute();
      ASSERT_EQ(std::memcmp(device->read(0).data(), first.data(), first.byteSize()), 0) << name;
    }
  }
}

TEST_F(GpuAccuracy, PicksElementsExactlyByAMatrixOfOnesAndZeros) {
  const Work work = product("", 200, 96, 96);
  const Draw diagonal = [place = 0](Random &, int64_t) mutable { return place++ % 97 == 0; };
  const std::vector<Array> inputs = inputsOf(work, {"", {graded(1), diagonal}});
  for (const auto &[name, device] : candidatesOf(work))
    EXPECT_EQ(errorOf(resultOf(*device, inputs), elementsOf<double>(inputs[0])), 0) << name;
}

} // namespace
} // namespace quadrel::test
