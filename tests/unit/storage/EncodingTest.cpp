#include "lib/storage/Encoding.hpp"
#include "lib/tile/Listed.hpp"

#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "quadrel/Error.hpp"
#include "tests/support/Print.hpp"
#include "tests/support/RandomGraph.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

struct Tree {
  struct Nothing {};

  std::optional<double> real;
  std::variant<Nothing, std::string, std::array<uint64_t, 2>> label;
  std::vector<std::shared_ptr<const Tree>> children;
};

Tree someTree() {
  const auto leaf = std::make_shared<const Tree>(Tree{-0.0, "leaf"});
  return {std::nullopt, std::array<uint64_t, 2>{UINT64_MAX, uint64_t{1} << 63}, {leaf, {}, leaf}};
}

TEST(Encoding, KeepsEveryFieldAndWhatIsShared) {
  const Tree tree = decode<Tree>(encode(someTree()));
  EXPECT_FALSE(tree.real);
  EXPECT_EQ(std::get<2>(tree.label), std::get<2>(someTree().label));
  ASSERT_EQ(tree.children.size(), 3);
  EXPECT_EQ(tree.children[0], tree.children[2]);
  EXPECT_EQ(tree.children[1], nullptr);
  EXPECT_TRUE(std::signbit(tree.children[0]->real.value()));
  EXPECT_EQ(std::get<1>(tree.children[0]->label), "leaf");
}

TEST(Encoding, RefusesBytesThatAreCutOrNestTooDeep) {
  const std::string bytes = encode(someTree());
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(decode<Tree>(bytes.substr(0, size)), InputError) << size;
  EXPECT_THROW(decode<Tree>(bytes + '\0'), InputError);
  Tree deep;
  for (int level = 0; level < 300; ++level)
    deep = {.children = {std::make_shared<const Tree>(deep)}};
  EXPECT_THROW(decode<Tree>(encode(deep)), InputError);
}

TEST(Encoding, KeepsTheMeaningOfRandomGraphs) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Case original = randomGraph(seed, 10);
    const auto copy = decode<decltype(original.function)>(encode(original.function));
    ASSERT_EQ(print(*copy), print(*original.function));
    const std::vector<Array> expected = ir::evaluate(*original.function, original.inputs);
    const std::vector<Array> found = ir::evaluate(*copy, original.inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_EQ(differences(found[i], expected[i], {}), "") << seed;
  }
}

TEST(Encoding, AnOutlineHasSmallWeightsAndOnlyRefersToOthers) {
  const auto scaled = [](double scale) {
    const auto absent = std::make_shared<const ir::Weight>(
        TensorType{DType::F32, {4}}, "w", []() -> Array { throw Error("it was read"); });
    const auto function = std::make_shared<ir::Function>();
    const ir::Value weight = ir::constant(*function, absent);
    function->addOutput(weight * ir::scalarLike(weight, scale));
    return function;
  };
  const auto first = scaled(2);
  const FunctionOutline outline(*first);
  const FunctionOutline second(*scaled(2));
  EXPECT_EQ(outline.bytes, second.bytes);
  EXPECT_NE(outline.bytes, FunctionOutline(*scaled(3)).bytes);
  const auto moved =
      decode<std::shared_ptr<ir::Function>>(encode(first, outline.weights), second.weights);
  EXPECT_EQ(FunctionOutline(*moved).weights, second.weights);
}

} // namespace
} // namespace quadrel::test
