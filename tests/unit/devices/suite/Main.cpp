// One suite for every device, against the reference evaluator.
//
// QUADREL_TEST_SEEDS=FIRST-LAST chooses the random graphs, and QUADREL_TEST_STEPS their length.

#include "lib/ir/reference/Evaluate.hpp"
#include "tests/support/Print.hpp"
#include "tests/support/RandomGraph.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// The second run finds a device that overwrites an input or a weight, or that counts on zeros.
std::string faultsOn(runtime::Executable &device, const Case &test) {
  const std::vector<Array> expected = ir::evaluate(*test.function, test.inputs);
  for (size_t i = 0; i < test.inputs.size(); ++i)
    device.write(i, test.inputs[i]);
  std::string faults;
  for (int run = 1; run <= 2 && faults.empty(); ++run) {
    device.execute();
    for (size_t i = 0; i < expected.size(); ++i)
      if (const std::string text = differences(device.read(i), expected[i], test.tolerances[i]);
          !text.empty()) {
        const ir::ValueId value = test.function->outputs()[i].value;
        faults += fmt::format("run {}, %{} ({}): {}\n", run, value.node,
                              ir::nameOf(test.function->node(value).op), text);
      }
  }
  return faults;
}

std::string faultsOf(const Backend &backend, const Case &test) {
  try {
    return faultsOn(*backend.load({test.function}, optionsFor(test)), test);
  } catch (const std::exception &error) {
    return fmt::format("threw: {}\n", error.what());
  }
}

void runNamed(const Backend &backend, const NamedCase &named) {
  CaseBuilder builder(0, named.f32As);
  named.build(builder);
  if (const std::string faults = faultsOf(backend, builder.built()); !faults.empty())
    FAIL() << faults << print(*builder.built().function);
}

/// Reports the shortest start of the graph that fails.
void runRandom(const Backend &backend, uint64_t seed, int mostSteps, DType f32As) {
  const std::string whole = faultsOf(backend, randomGraph(seed, mostSteps, f32As));
  for (int steps = 1; !whole.empty(); ++steps) {
    const Case test = randomGraph(seed, steps, f32As);
    if (const std::string faults = steps < mostSteps ? faultsOf(backend, test) : whole;
        !faults.empty())
      FAIL() << "seed " << seed << ", " << steps << " steps: " << faults << print(*test.function);
  }
}

class DeviceTest : public testing::Test {
public:
  DeviceTest(const Backend &backend, std::function<void()> body)
      : backend_(backend), body_(std::move(body)) {}

  void TestBody() override {
    if (!backend_.whySkipped.empty())
      GTEST_SKIP() << backend_.whySkipped;
    body_();
  }

private:
  const Backend &backend_;
  std::function<void()> body_;
};

void add(const Backend &backend, const std::string &name, const std::function<void()> &body) {
  testing::RegisterTest(
      backend.name.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
      [&backend, body]() -> testing::Test * { return new DeviceTest(backend, body); });
}

std::string setting(const char *variable, const std::string &otherwise) {
  const char *text = std::getenv(variable);
  return text != nullptr ? text : otherwise;
}

/// One graph in four has a twin at a lower precision.
void addRandomGraphs(const Backend &backend) {
  const std::string seeds =
      setting("QUADREL_TEST_SEEDS", fmt::format("0-{}", backend.randomGraphs - 1));
  const uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
  const int steps = std::stoi(setting("QUADREL_TEST_STEPS", "10"));
  for (uint64_t seed = std::stoull(seeds); seed <= last; ++seed) {
    add(backend, fmt::format("Random_{}", seed),
        [=, &backend] { runRandom(backend, seed, steps, DType::F32); });
    if (const DType half = seed % 8 == 0 ? DType::F16 : DType::BF16; seed % 4 == 0)
      add(backend, fmt::format("Random_{}_as_{}", seed, toString(half)),
          [=, &backend] { runRandom(backend, seed, steps, half); });
  }
}

void addTests(const Backend &backend) {
  for (const auto &cases : {pointwiseCases(), primitiveCases(), layerCases(), rewriteCases()})
    for (const NamedCase &named : cases)
      add(backend, named.name, [&backend, named] { runNamed(backend, named); });
  addRandomGraphs(backend);
}

} // namespace
} // namespace quadrel::test

int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  const std::vector<quadrel::test::Backend> backends = quadrel::test::backends();
  for (const quadrel::test::Backend &backend : backends)
    quadrel::test::addTests(backend);
  return RUN_ALL_TESTS();
}
