#include "tests/support/IntegerChain.hpp"

#include "lib/ir/Ops.hpp"

namespace quadrel::test {
namespace {

using namespace ir;
using enum DType;
using enum Pointwise;

Value withConstant(Random &random, Value x) {
  const auto apply = [&](Pointwise kind, int64_t number) {
    return map(kind, {x, constant(*x.function, Scalar::ofInteger(x.dtype(), number))});
  };
  const auto kind =
      random.choose<Pointwise>({Div, Div, Rem, Shr, Shr, Shl, Mul, Add, And, Min, Max});
  if (kind == Shr || kind == Shl)
    return apply(kind, random.choose<int64_t>({1, 1, 2, 7, 8, 15, 16, 17, 24, 31, 32, 33}));
  if (kind == And || kind == Min || kind == Max)
    return apply(kind, random.choose<int64_t>({0, 127, -128, 255, 32767, -32768, 65535}));
  return apply(kind, random.choose<int64_t>({1, 2, 2, 2, 3, 4, 7, 8, 10, 255, 256, -1, -2, -3}));
}

} // namespace

Value integerChain(Random &random, const Shape &shape, const Leaf &leaf) {
  const std::vector<DType> narrowTypes{I8, I8, U8, I16, U16, I32};
  const DType usual = random.choose(narrowTypes);
  const auto widened = [&](DType wide) {
    const DType type = random.chance(0.75) ? usual : random.choose(narrowTypes);
    const int64_t low = Scalar::lowest(type).integer();
    return convert(leaf(random.integers({type, shape}, low, Scalar::highest(type).integer())),
                   wide);
  };
  const std::vector<DType> wideTypes{I16, U16, I32, U32, I64, I64, U64};
  Value x = widened(random.choose(wideTypes));
  for (int64_t links = random.between(1, 2); links > 0; --links) {
    const auto kind = random.choose<Pointwise>({Mul, Mul, Mul, Add, Sub, Min, Max});
    x = map(kind, {x, widened(x.dtype())});
    for (int64_t constants = random.between(1, 2); constants > 0; --constants)
      x = withConstant(random, x);
    if (random.chance(0.4))
      x = convert(x, random.choose(random.chance(0.7) ? narrowTypes : wideTypes));
  }
  return x;
}

} // namespace quadrel::test
