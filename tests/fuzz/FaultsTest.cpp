// Each file in faults/ is named READER-WHAT, and is an input on which a fuzzer found a fault.
#include "tests/fuzz/Targets.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

namespace quadrel::test {
namespace {

std::string contentsOf(const std::filesystem::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST(FuzzTargets, TakeOurOwnFilesAndWithstandEveryFaultFound) {
  EXPECT_TRUE(feed("qdx", contentsOf("../python/fixtures/format-1.qdx")));
  EXPECT_TRUE(feed("npy", contentsOf("../../examples/digits/seven.npy")));
  EXPECT_TRUE(feed("onnx", contentsOf("../../examples/digits/model.onnx")));
  EXPECT_TRUE(feed("target", R"({"base": "bow", "tiles": 37})"));

  std::error_code none;
  for (const auto &entry : std::filesystem::directory_iterator("faults", none)) {
    const std::string name = entry.path().filename();
    EXPECT_NO_THROW(feed(name.substr(0, name.find('-')), contentsOf(entry.path()))) << name;
  }
}

// Most of a StableHLO file is small numbers that refer to one another, so a changed byte often
// gives a program that reads well and means nothing.
TEST(FuzzTargets, WithstandDamageToAStablehloFile) {
  const std::string whole = contentsOf("../python/fixtures/stablehlo-1.mlirbc");
  ASSERT_TRUE(feed("mlirbc", whole));
  const char *asked = std::getenv("QUADREL_TEST_MUTATIONS");
  std::mt19937 random(1);
  for (int count = asked != nullptr ? std::stoi(asked) : 3000; count > 0; --count) {
    std::string damaged = whole;
    for (unsigned changes = 1 + (random() % 3); changes > 0; --changes)
      damaged[random() % whole.size()] += random() % 2 == 0 ? 2 * (random() % 8) - 8 : random();
    ASSERT_NO_THROW(feed("mlirbc", damaged)) << count;
  }
}

} // namespace
} // namespace quadrel::test
