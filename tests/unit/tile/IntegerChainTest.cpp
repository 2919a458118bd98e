// The host's code generator must keep integer arithmetic exact. QUADREL_TEST_CHAINS asks for more
// chains.

#include "tests/support/IntegerChain.hpp"

#include "compiler/tile/Compile.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "simulator/Simulator.hpp"
#include "tests/support/Print.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using enum DType;
using enum ir::Pointwise;

constexpr int64_t length = 53;

void expectExact(CaseBuilder &builder, ir::Value result) {
  builder.output(result, {});
  const Case &test = builder.built();
  simulator::Simulator device(std::make_shared<const tile::Program>(
                                  compiler::compileForTiles({test.function}, {.tiles = 1}, {})),
                              {});
  for (size_t i = 0; i < test.inputs.size(); ++i)
    device.write(i, test.inputs[i]);
  device.execute();
  EXPECT_EQ(differences(device.read(0), ir::evaluate(*test.function, test.inputs)[0], {}), "")
      << print(*test.function);
}

TEST(IntegerChains, KeepTheHighPartOfAWideProduct) {
  struct Row {
    DType narrow;
    ir::Pointwise kind;
    int64_t constant;
    DType result;
  };
  for (const Row row : {Row{I8, Div, 2, I64}, Row{I8, Rem, 2, I64}, Row{I16, Shr, 17, I16},
                        Row{I16, Shr, 33, I16}, Row{U16, Shr, 32, U16}}) {
    CaseBuilder b;
    const auto factor = [&] {
      const int64_t most = Scalar::highest(row.narrow).integer();
      const int64_t least = Scalar::lowest(row.narrow).integer();
      return ir::convert(b.inputOf(b.random.integers({row.narrow, {length}}, least, most)), I64);
    };
    const ir::Value first = factor();
    const ir::Value product = first * factor();
    expectExact(b, ir::convert(ir::map(row.kind, {product, ir::scalarLike(product, row.constant)}),
                               row.result));
  }
}

TEST(IntegerChains, AreExact) {
  const char *asked = std::getenv("QUADREL_TEST_CHAINS");
  for (uint64_t seed = 0; seed < std::stoull(asked != nullptr ? asked : "400"); ++seed) {
    CaseBuilder b(seed);
    expectExact(
        b, integerChain(b.random, {length}, [&](const Array &array) { return b.inputOf(array); }));
  }
}

} // namespace
} // namespace quadrel::test
