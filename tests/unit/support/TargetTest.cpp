#include "quadrel/Target.hpp"

#include "quadrel/Error.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include <unistd.h>

namespace quadrel {
namespace {

class TargetFile : public testing::Test {
protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string write(const std::string &text) const {
    const std::filesystem::path path = folder_ / "petite puce é.json";
    std::ofstream(path, std::ios::binary) << text;
    return path;
  }

  const std::filesystem::path folder_ =
      testing::TempDir() + "quadrel-target-" + std::to_string(getpid());
};

void expectRefused(const std::string &nameOrPath, const std::string &words) {
  try {
    Target::load(nameOrPath);
    ADD_FAILURE() << "no error with: " << words;
  } catch (const InputError &error) {
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

TEST(Target, HasThePublishedChipsAndPods) {
  EXPECT_EQ(Target::load("gc200").tileBytes, 624 * 1024);
  EXPECT_EQ(Target::load("gc2").tiles, 1216);
  EXPECT_EQ(Target::load("bow").clockHz, 1.85e9);
  EXPECT_EQ(Target::load("m2000").devices, 4);
  EXPECT_EQ(Target::load("pod256").devices, 256);
}

TEST(Target, SuggestsAName) {
  expectRefused("GC20O", "did you mean 'gc200'?");
  expectRefused("wafer", "the choices are gc200, bow");
}

TEST_F(TargetFile, OverridesItsBase) {
  const Target target = Target::load(
      write("\xef\xbb\xbf{\r\n\"tiles\": 37,\r\n\"tile_bytes\": 1e5, \"base\": \"bow\"}\r\n"));
  EXPECT_EQ(target.name, "petite puce é");
  EXPECT_EQ(target.tiles, 37);
  EXPECT_EQ(target.tileBytes, 100000);
  EXPECT_EQ(target.clockHz, 1.85e9);
}

TEST_F(TargetFile, ReadsBackWhatIsWritten) {
  for (const std::string &name : Target::names()) {
    const std::string json = Target::load(name).toJson();
    EXPECT_EQ(Target::load(write(json)).toJson(), json);
  }
}

TEST_F(TargetFile, OverridesSomeFunctionsAndAllOfAListOfTypes) {
  Target target = Target::load(write(R"({"emulated_types": ["f64"], "pointwise_cycles":
                                         {"erf": 2, "exp": {"f32": 9.5}}})"));
  target.set("pointwise_cycles.tanh.f16", 7);
  const auto cycles = [&](const std::string &name) {
    const auto found = std::ranges::find(target.pointwiseCycles, name, &FunctionCycles::name);
    return std::tuple(found->f16, found->f32, found->perElement);
  };
  EXPECT_EQ(target.emulatedTypes, std::vector{DType::F64});
  EXPECT_EQ(cycles("erf"), std::tuple(2, 2, false));
  EXPECT_EQ(cycles("exp"), std::tuple(4, 9.5, false));
  EXPECT_EQ(cycles("tanh"), std::tuple(7, 12, false));
  EXPECT_EQ(cycles("gelu"), std::tuple(16, 22, true));
  EXPECT_EQ(Target::load(write(target.toJson())).toJson(), target.toJson());
}

TEST(Target, SetsEveryNumericField) {
  for (const std::string &field : Target::numericFields()) {
    Target target;
    target.set(field, field.ends_with("_seconds") ? 0.5 : field == "workers" ? 7 : 1025);
    EXPECT_NE(target.toJson(), Target().toJson()) << field;
  }
}

TEST_F(TargetFile, NamesEachFault) {
  expectRefused(write(R"({"tiles": 1048577})"), "from 1 to 1048576");
  expectRefused(write(R"({"emulated_types": "f64"})"), "must be a list of types");
  expectRefused(write(R"({"scalar_types": ["bf61"]})"), "unknown type 'bf61'");
  expectRefused(write(R"({"pointwise_cycles": {"epx": 1}})"), "unknown function 'epx'");
  expectRefused(write(R"({"pointwise_cycles": {"exp": -1}})"), "'pointwise_cycles.exp' must be");
  expectRefused(write(R"({"pointwise_cycles": {"exp": {"f8": 1}}})"), "has f16, f32 and");
  expectRefused(write(R"({"pointwise_cycles": {"exp": {"per_element": 1}}})"), "true or false");
  expectRefused(write(R"({"tilebytes": 1})"),
                "unknown field 'tilebytes'; did you mean 'tile_bytes'?");
  expectRefused(write(R"({"base": "pod61"})"), "unknown base 'pod61'; did you mean");
  expectRefused(write(R"({"base": 2})"), "'base' must be a string, not 2");
  expectRefused(write(R"({"tiles": 0})"), "'tiles' must be a whole number from 1 to");
  expectRefused(write(R"({"tiles": 2.5})"), "not 2.5");
  expectRefused(write(R"({"tiles": "7"})"), R"(not "7")");
  expectRefused(write(R"({"tiles": 18446744073709551615})"), "'tiles' must be");
  expectRefused(write(R"({"clock_hz": 1e999})"), "not valid JSON");
  expectRefused(write(R"({"tiles": 7)"), "line 1");
  expectRefused(write(""), "not valid JSON");
  expectRefused(write(std::string(200000, '[') + std::string(200000, ']')), "found an array");
  expectRefused(write(R"({"name": )" + std::string(200000, '[') + std::string(200000, ']') +
                      R"(, "tiles": 1, "devices": 1})"),
                "not an array");
  expectRefused(folder_, "not a file that can be read");
}

} // namespace
} // namespace quadrel
