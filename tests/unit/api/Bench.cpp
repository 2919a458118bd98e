#include "tests/unit/api/Bench.hpp"

namespace quadrel::test {

void Bench::expect(const Tensor &actual, std::vector<double> values, double tolerance, int line) {
  graph.createHostRead(std::to_string(expectations_.size()), actual);
  expectations_.push_back({actual, std::move(values), tolerance, line});
}

Engine &Bench::run() {
  engine.emplace(graph, steps, OptionFlags{{"debug.checkSimulator", "true"}}).loadAndRun(device);
  return *engine;
}

std::vector<double> Bench::read(const std::string &name, const Tensor &tensor) {
  const auto as = [&]<typename T>(T) {
    std::vector<T> elements(tensor.numElements() * graph.getReplicationFactor());
    engine->readTensor(name, elements);
    return std::vector<double>(elements.begin(), elements.end());
  };
  const Type type = tensor.elementType();
  if (type.isFloatingPoint())
    return type == HALF ? as(_Float16()) : as(float());
  if (type == BOOL)
    return as(char());
  return type == INT ? as(int()) : as(unsigned());
}

void Bench::verify() {
  if (!engine)
    run();
  for (size_t index = 0; index < expectations_.size(); ++index) {
    const auto &[tensor, values, tolerance, line] = expectations_[index];
    const std::vector<double> actual = read(std::to_string(index), tensor);
    const bool agree = std::ranges::equal(actual, values, [&](double a, double b) {
      return a == b || std::abs(a - b) <= tolerance * (1 + std::abs(b));
    });
    EXPECT_TRUE(agree) << "line " << line << ": " << testing::PrintToString(actual) << " is not "
                       << testing::PrintToString(values);
  }
}

} // namespace quadrel::test
