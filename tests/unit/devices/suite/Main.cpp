// One suite for every device, against the reference evaluator.
//
// QUADREL_TEST_SEEDS=FIRST-LAST chooses the random graphs, and QUADREL_TEST_STEPS their length.

#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "tests/support/Print.hpp"
#include "tests/support/RandomGraph.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// Runs a case several times. A later run finds a device that overwrites an input or a weight, or
/// that counts on zeros.
class Runs {
public:
  Runs(const Backend &backend, const Case &test)
      : backend_(backend), test_(test), device_(backend.load(test.module(), optionsFor(test))),
        arguments_(test.inputs) {
    const std::vector<ir::ParameterRole> roles = test.module().roles();
    for (int64_t i = 0; i < std::ssize(roles); ++i)
      roles[i] == ir::ParameterRole::Input ? device_->write(i, arguments_[i]) : bindNew(i);
  }

  std::string faults() && {
    std::vector<Array> expected = ir::evaluate(*test_.function, arguments_);
    for (int run = 1; run <= (buffers_.empty() ? 2 : 3) && faults_.empty(); ++run) {
      if (run > 1 && !buffers_.empty()) {
        prepareBuffers(run == 3);
        expected = ir::evaluate(*test_.function, arguments_);
      }
      device_->execute();
      check(run, expected);
    }
    return faults_;
  }

private:
  void bindNew(int64_t parameter) {
    const Array &contents = arguments_[parameter];
    const auto buffer = backend_.allocate({contents.type(), contents.shape()});
    buffer->write(contents);
    device_->bind(parameter, buffer);
    buffers_[parameter] = buffer;
  }

  /// The reference goes on from the device's own state, so that rounding errors do not add up. The
  /// last run has new buffers, and new values in the resident ones.
  void prepareBuffers(bool isLast) {
    for (const auto &[parameter, buffer] : buffers_) {
      Array &contents = arguments_[parameter];
      if (test_.restarts)
        buffer->write(contents);
      else
        contents = buffer->read();
      if (!isLast)
        continue;
      if (!test_.restarts && test_.resident.contains(parameter))
        contents = reversed(contents);
      bindNew(parameter);
    }
  }

  static Array reversed(const Array &array) {
    ir::Function function;
    const ir::Value line = ir::flip(ir::flatten(ir::constant(function, array)), 0);
    return ir::evaluateConstant(function, ir::reshape(line, array.shape()).id).clone();
  }

  void check(int run, const std::vector<Array> &expected) {
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const auto update = test_.updates.find(i);
      const Array found =
          update == test_.updates.end() ? device_->read(i) : buffers_.at(update->second)->read();
      if (const std::string text = differences(found, expected[i], test_.tolerances[i]);
          !text.empty()) {
        const ir::ValueId value = test_.function->outputs()[i].value;
        faults_ += fmt::format("run {}, %{} ({}): {}\n", run, value.node,
                               ir::nameOf(test_.function->node(value).op), text);
      }
    }
    for (const int64_t parameter : test_.resident)
      if (!differences(buffers_.at(parameter)->read(), arguments_[parameter], {}).empty())
        faults_ += fmt::format("run {} changed the resident parameter {}\n", run, parameter);
  }

  const Backend &backend_;
  const Case &test_;
  ExecutablePointer device_;
  std::vector<Array> arguments_;
  std::map<int64_t, std::shared_ptr<runtime::Buffer>> buffers_;
  std::string faults_;
};

std::string faultsOf(const Backend &backend, const Case &test) {
  try {
    return Runs(backend, test).faults();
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
void runRandom(const Backend &backend, uint64_t seed, int mostSteps,
               const std::function<Case(int)> &caseOf) {
  const std::string whole = faultsOf(backend, caseOf(mostSteps));
  for (int steps = 1; !whole.empty(); ++steps) {
    const Case test = caseOf(steps);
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

/// One graph in four has a twin at a lower precision, and one in four a twin with buffers.
void addRandomGraphs(const Backend &backend) {
  const std::string seeds =
      setting("QUADREL_TEST_SEEDS", fmt::format("0-{}", backend.randomGraphs - 1));
  const uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
  const int steps = std::stoi(setting("QUADREL_TEST_STEPS", "10"));
  for (uint64_t seed = std::stoull(seeds); seed <= last; ++seed) {
    const auto addSeed = [&](const std::string &name, const std::function<Case(int)> &caseOf) {
      add(backend, name, [=, &backend] { runRandom(backend, seed, steps, caseOf); });
    };
    addSeed(fmt::format("Random_{}", seed), [=](int length) { return randomGraph(seed, length); });
    if (const DType half = seed % 8 == 0 ? DType::F16 : DType::BF16; seed % 4 == 0)
      addSeed(fmt::format("Random_{}_as_{}", seed, toString(half)),
              [=](int length) { return randomGraph(seed, length, half); });
    if (backend.allocate && seed % 4 == 1)
      addSeed(fmt::format("Buffers_Random_{}", seed),
              [=](int length) { return withRandomRoles(randomGraph(seed, length), seed); });
    if (backend.allocate && seed % 4 >= 2)
      addSeed(fmt::format("Buffers_RandomUpdates_{}", seed),
              [=](int length) { return randomUpdates(seed, length); });
  }
}

void addTests(const Backend &backend) {
  for (const auto &cases : {pointwiseCases(), primitiveCases(), layerCases(), preparationCases(),
                            lengthCases(), decodingCases(), expertCases(), rewriteCases()})
    for (const NamedCase &named : cases)
      add(backend, named.name, [&backend, named] { runNamed(backend, named); });
  if (backend.allocate)
    for (const NamedCase &named : bufferCases())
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
