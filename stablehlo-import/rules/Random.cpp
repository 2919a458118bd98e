// Random numbers. The generators are those of Salmon, Moraes, Dror and Shaw, "Parallel random
// numbers: as easy as 1, 2, 3" (2011), with their words in the places where XLA puts them.
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>
#include <array>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

Value exclusiveOr(Value a, Value b) { return binary(Pointwise::Xor, a, b); }
Value lowWord(Value x) { return convert(x, DType::U32); }
Value highWord(Value x) { return convert(x >> 32, DType::U32); }
Value doubleWord(Value low, Value high) {
  return convert(low, DType::U64) | (convert(high, DType::U64) << 32);
}

/// Threefry-2x32, of 20 rounds.
Values threefry(Value key, Value counter) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  const Value parity = exclusiveOr(lowWord(key), highWord(key));
  const Values keys{lowWord(key), highWord(key), exclusiveOr(parity, bitsLike(parity, 0x1bd11bda))};
  Value a = lowWord(counter) + keys[0];
  Value b = highWord(counter) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = rotations[round % rotations.size()];
    a = a + b;
    b = exclusiveOr(a, (b << rotation) | (b >> (32 - rotation)));
    if (const int injection = (round + 1) / 4; round % 4 == 3) {
      a = a + keys[injection % 3];
      b = b + keys[(injection + 1) % 3] + injection;
    }
  }
  return {a, b};
}

/// Philox-4x32, of 10 rounds, on a counter of two u64s.
Values philox(Value key, Value low, Value high) {
  Values x{lowWord(low), highWord(low), lowWord(high), highWord(high)};
  Value first = lowWord(key);
  Value second = highWord(key);
  for (int round = 0; round < 10; ++round) {
    const Value p = convert(x[0], DType::U64) * 0xd2511f53;
    const Value q = convert(x[2], DType::U64) * 0xcd9e8d57;
    x = {exclusiveOr(exclusiveOr(highWord(q), x[1]), first), lowWord(q),
         exclusiveOr(exclusiveOr(highWord(p), x[3]), second), lowWord(p)};
    first = first + 0x9e3779b9;
    second = second + 0xbb67ae85;
  }
  return x;
}

Value countTo(Value like, const Shape &shape) {
  return reshape(iota(*like.function, DType::U64, {elementCount(shape)}, 0), shape);
}

/// The next state, and bits of that shape as u64 or as u32.
Values threefryBits(Value state, const Shape &shape, bool isWide) {
  const Value key = pick(state, 0, 0);
  const Value counter = pick(state, 0, 1);
  // Each counter gives two words, which lie side by side along the first even axis, or the longest.
  const Shape whole = shape.empty() ? Shape{1} : shape;
  auto split = std::ranges::find_if(whole, [](int64_t extent) { return extent % 2 == 0; });
  const int64_t axis =
      (split != whole.end() ? split : std::ranges::max_element(whole)) - whole.begin();
  const Shape counters = isWide ? whole : withExtent(whole, axis, ceilDiv(whole[axis], 2));
  const Values words = threefry(key, counter + countTo(key, counters));
  const Value bits =
      isWide
          ? doubleWord(words[0], words[1])
          : sliceAxis(reshape(stack(words, axis + 1), withExtent(whole, axis, 2 * counters[axis])),
                      axis, 0, whole[axis]);
  const Value advanced = stack({key, counter + elementCount(counters)}, 0);
  return {concat({advanced, sliceAxis(state, 0, 2, state.shape()[0] - 2)}, 0),
          reshape(bits, shape)};
}

/// With a state of two words, the key is also the counter's high half.
Values philoxBits(Value state, const Shape &shape, bool isWide) {
  const bool hasHigh = state.shape()[0] > 2;
  const Value key = pick(state, 0, 0);
  const Value low = pick(state, 0, 1);
  const Value high = hasHigh ? pick(state, 0, 2) : key;
  const auto highFor = [&](Value sum) { return high + convert(less(sum, low), DType::U64); };
  const int64_t count = ceilDiv(elementCount(shape), isWide ? 2 : 4);
  const Value lows = low + countTo(key, {count});
  Values words = philox(key, lows, highFor(lows));
  if (isWide)
    words = {doubleWord(words[0], words[1]), doubleWord(words[2], words[3])};
  Values next{key, low + count};
  if (hasHigh)
    next.push_back(highFor(next.back()));
  return {stack(next, 0),
          reshape(sliceAxis(flatten(stack(words, 1)), 0, 0, elementCount(shape)), shape)};
}

Values generateBits(Site &site) {
  constexpr int64_t threefryAlgorithm = 1;
  const Value state = site.in(0);
  if (state.dtype() != DType::U64 || state.rank() != 1 || state.shape()[0] < 2)
    fail<Unsupported>("expected a state of two or three u64s, found {}", toString(state.type()));
  const DType type = site.dtype(1);
  const auto generate =
      site.integer("rng_algorithm") == threefryAlgorithm ? threefryBits : philoxBits;
  const Values results = generate(state, site.shape(1), sizeOf(type) == 8);
  return {results[0], bitcast(convert(results[1], unsignedLike(type)), type)};
}

/// In [0, 1), with no more bits than the type holds, so that none rounds up to 1.
Value unitInterval(Site &site) {
  const DType type = site.dtype();
  const Value u = randomUniform(site.importer.randomKey(), site.shape());
  if (isHalf(type)) {
    const double steps = type == DType::F16 ? 0x1p10 : 0x1p7;
    return floor(u * steps) / steps;
  }
  if (type == DType::F32)
    return u;
  const Value finer = randomUniform(site.importer.randomKey(), site.shape());
  return convert(u, DType::F64) + (convert(finer, DType::F64) * 0x1p-24);
}

/// Its numbers are Quadrel's own, and differ in each run.
Values draw(Site &site) {
  constexpr int64_t normal = 2;
  const DType type = site.dtype();
  const Value u =
      site.integer("rng_distribution") == normal
          ? convert(randomNormal(site.importer.randomKey(), site.shape()), accumulatorOf(type))
          : unitInterval(site);
  const Value a = convert(site.in(0), u.dtype());
  const Value b = convert(site.in(1), u.dtype());
  if (site.integer("rng_distribution") == normal)
    return {convert(a + (u * b), type)};
  const Value uniform = a + (u * (b - a));
  return {convert(isFloat(type) ? uniform : floor(uniform), type)};
}

} // namespace

Rules randomRules() { return {{"rng", {draw}}, {"rng_bit_generator", {generateBits}}}; }

} // namespace quadrel::stablehlo
