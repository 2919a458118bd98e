#include "lib/frontend/ModuleText.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "quadrel/Error.hpp"
#include "tests/support/Print.hpp"
#include "tests/support/RandomGraph.hpp"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

namespace quadrel::test {
namespace {

using Json = nlohmann::json;

struct Stored {
  explicit Stored(const Case &graph) {
    const frontend::Packed packed = frontend::writeModule({"model", graph.module()}, 64);
    json = Json::parse(packed.model);
    for (const ByteRange &piece : packed.data)
      data += piece.text();
  }

  frontend::NamedModule read() const {
    Array bytes(DType::U8, {std::ssize(data)});
    std::ranges::copy(data, bytes.as<char>().begin());
    return frontend::readModule(json.dump(), bytes);
  }

  Json json;
  std::string data;
};

TEST(ModuleText, KeepsEveryOpAndRole) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Case graph = withRandomRoles(randomGraph(seed, 10), seed);
    const ir::Module module = Stored(graph).read().module;
    EXPECT_EQ(module.roles(), graph.module().roles());
    EXPECT_EQ(module.updates, graph.updates);
    const std::vector<Array> expected = ir::evaluate(*graph.function, graph.inputs);
    const std::vector<Array> found = ir::evaluate(*module.function, graph.inputs);
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_EQ(differences(found[i], expected[i], {}), "") << print(*graph.function);
  }
}

TEST(ModuleText, RefusesWhatALaterReleaseAddedByName) {
  for (const char *place : {"/op", "/attributes/novel"}) {
    Stored stored(randomGraph(1, 3));
    stored.json["functions"].back()["nodes"].back()[Json::json_pointer(place)] = "novel";
    try {
      stored.read();
      ADD_FAILURE() << place;
    } catch (const Unsupported &error) {
      EXPECT_NE(std::string(error.what()).find("'novel'"), std::string::npos);
    }
  }
}

TEST(ModuleText, RefusesARealWhereAnIntegerIsDue) {
  for (const double real : {0.5, 1e99}) {
    Stored stored(randomGraph(1, 3));
    stored.json["resident"] = Json::array({real});
    EXPECT_THROW(stored.read(), InputError) << real;
  }
}

TEST(ModuleText, SurvivesAnyOneValueBeingWrong) {
  const std::vector<Json> wrong{
      -1,   0,       1,     3,           INT64_MAX, INT64_MIN, 0.5,
      true, nullptr, "add", "attention", "while",   "i8",      Json::array()};
  int64_t refused = 0;
  Random random(0);
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Stored whole(randomGraph(seed, 4));
    const Json leaves = whole.json.flatten();
    for (int trial = 0; trial < 50; ++trial) {
      Stored stored = whole;
      const auto leaf = std::next(leaves.begin(), random.between(0, std::ssize(leaves) - 1));
      stored.json[Json::json_pointer(leaf.key())] = random.choose(wrong);
      try {
        stored.read();
      } catch (const Error &) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

} // namespace
} // namespace quadrel::test
