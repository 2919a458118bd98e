// Fits a linear model by gradient descent. The weights stay on the device, and each step updates
// them in place. An argument names the device: "sim" or "cuda".
#include <quadrel/ops.hpp>

#include <iostream>
#include <random>

using namespace quadrel;
using namespace quadrel::core;

namespace {

constexpr std::int64_t samples = 64;
constexpr std::int64_t features = 8;

Model descent() {
  const Builder builder("linear");
  const Value x = builder.input("x", DType::F32, {samples, features});
  const Value y = builder.input("y", DType::F32, {samples, 1});
  const Value w = builder.resident("w", DType::F32, {features, 1});
  const Value error = matmul(x, w) - y;
  const Value loss = mean(error * error);
  builder.output("loss", loss);
  builder.update(w, w - (0.1 * grad(loss, {w})[0]));
  return builder.build();
}

/// Feature i has the weight i.
Inputs batch(std::mt19937 &random) {
  Array x(DType::F32, {samples, features});
  Array y(DType::F32, {samples, 1});
  std::normal_distribution<float> normal;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    x.as<float>()[i] = normal(random);
    y.as<float>()[i / features] += x.as<float>()[i] * static_cast<float>(i % features);
  }
  return {{"x", x}, {"y", y}};
}

} // namespace

int main(int argc, char **argv) try {
  const Device device({.device = argc > 1 ? argv[1] : "sim"});
  const Executable step = device.compile(descent());
  const Buffer weights = device.allocate(DType::F32, {features, 1});
  std::mt19937 random(std::random_device{}());
  for (int i = 0; i < 200; ++i)
    step.run(batch(random), {{"w", weights}});

  const Array learned = weights.read();
  std::cout.precision(2);
  for (const float weight : learned.as<float>())
    std::cout << std::fixed << std::abs(weight) << ' ';
  std::cout << "after " << step.compileCount() << " compile\n";
  return 0;
} catch (const Error &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
