// The devices' suite is only as good as its graphs.
#include "tests/support/RandomGraph.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "tests/support/Print.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

TEST(RandomGraph, DependsOnItsSeedAlone) {
  EXPECT_EQ(print(*randomGraph(5, 10).function), print(*randomGraph(5, 10).function));
  EXPECT_NE(print(*randomGraph(5, 10).function), print(*randomGraph(6, 10).function));
}

TEST(RandomGraph, ReachesEveryOpAndType) {
  std::string text;
  for (uint64_t seed = 0; seed < 100; ++seed)
    text += print(*randomGraph(seed, 10).function);
  for (const char *op :
       {"iota",    "reshape", "transpose",  "broadcast", "slice", "pad",      "concat",   "gather",
        "scatter", "reduce",  "arg_reduce", "scan",      "sort",  "contract", "convolve", "pool",
        "softmax", "norm",    "attention",  "call",      "if",    "while"})
    EXPECT_NE(text.find("= " + std::string(op) + "("), std::string::npos) << op;
  for (const DType type : computableTypes())
    EXPECT_NE(text.find(" " + std::string(toString(type)) + "["), std::string::npos)
        << toString(type);
  EXPECT_NE(text.find("x0"), std::string::npos);
}

TEST(RandomGraph, HasTightTolerances) {
  std::vector<double> shares;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Case graph = randomGraph(seed, 10);
    const std::vector<Array> outputs = ir::evaluate(*graph.function, graph.inputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      if (outputs[i].type() == DType::F32 && graph.tolerances[i].absolute > 0)
        shares.push_back(graph.tolerances[i].absolute / magnitudeOf(outputs[i]));
  }
  ASSERT_GT(shares.size(), 20);
  std::ranges::sort(shares);
  EXPECT_LT(shares[shares.size() * 3 / 4], 1e-4);
}

} // namespace
} // namespace quadrel::test
