#include "tests/unit/emulator/Instructions.hpp"

#include "tests/unit/emulator/Threads.hpp"

#include <Eigen/Core>
#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>

namespace quadrel::emulator {
namespace {

using Operands = void *const *;
using Eigen::bfloat16;
using Eigen::half;
using std::uint32_t;

template <typename T> T &as(void *operand) { return *static_cast<T *>(operand); }

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 * x : x; }

template <typename T> void narrow(Operands x) { as<T>(x[0]) = T(as<float>(x[1])); }

template <typename T> void narrowPair(Operands x) {
  as<uint32_t>(x[0]) = std::bit_cast<uint32_t>(std::array{T(as<float>(x[2])), T(as<float>(x[1]))});
}

template <typename T> void multiplyAddPairs(Operands x) {
  using Pair = std::array<T, 2>;
  const auto at = [&](int operand, int i) { return static_cast<double>(as<Pair>(x[operand])[i]); };
  const auto result = [&](int i) {
    return T(static_cast<float>((at(1, i) * at(2, i)) + at(3, i)));
  };
  as<Pair>(x[0]) = {result(0), result(1)};
}

/// The one table that kernels give lop3.
void maskAndSet(Operands x) {
  as<uint32_t>(x[0]) = (as<uint32_t>(x[1]) & as<uint32_t>(x[2])) | as<uint32_t>(x[3]);
}

void roundToTf32(Operands x) {
  const auto bits = as<uint32_t>(x[1]);
  as<uint32_t>(x[0]) =
      std::isfinite(std::bit_cast<float>(bits)) ? (bits + 0x1000) & ~0x1fffU : bits;
}

void maximum(Operands x) {
  if (const float other = as<float>(x[1]); std::isnan(other) || other > as<float>(x[0]))
    as<float>(x[0]) = other;
}

void minimum(Operands x) {
  if (const float other = as<float>(x[1]); std::isnan(other) || other < as<float>(x[0]))
    as<float>(x[0]) = other;
}

template <typename T> void saturate(Operands x) {
  using Limits = std::numeric_limits<T>;
  const float real = as<float>(x[1]);
  as<int>(x[0]) = std::isnan(real)
                      ? 0
                      : static_cast<int>(std::clamp<float>(real, Limits::min(), Limits::max()));
}

/// A copy spoils its target at once, and lands as late as it may.
struct Copy {
  unsigned char *to;
  std::array<unsigned char, 16> bytes{};
};

/// For each thread, its committed groups of copies, and then the open one.
std::map<unsigned, std::deque<std::vector<Copy>>> copies;

std::deque<std::vector<Copy>> &myCopies() {
  return copies.try_emplace(hooks().thread, 1).first->second;
}

void startCopy(Operands x) {
  Copy copy{hooks().shared + as<uint32_t>(x[0])};
  if ((as<uint32_t>(x[0]) | as<std::uintptr_t>(x[1])) % copy.bytes.size() != 0)
    __builtin_trap();
  std::memcpy(copy.bytes.data(), as<const void *>(x[1]), as<int>(x[2]));
  std::fill_n(copy.to, copy.bytes.size(), 0xff);
  myCopies().back().push_back(copy);
}

void awaitCopies(Operands x) {
  for (auto &groups = myCopies(); std::ssize(groups) > as<int>(x[0]) + 1; groups.pop_front())
    for (const Copy &copy : groups.front())
      std::ranges::copy(copy.bytes, copy.to);
}

template <bool Transposed> void loadMatrices(Operands x) {
  const WarpWords &rows = shareInWarp({as<uint32_t>(x[4])});
  const unsigned group = hooks().thread % warpSize / 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix)
    for (unsigned i = 0; i < 2; ++i) {
      const unsigned within = (hooks().thread % 4 * 2) + i;
      const uint32_t row = rows[(8 * matrix) + (Transposed ? within : group)][0];
      std::memcpy(static_cast<char *>(x[matrix]) + (2 * i),
                  hooks().shared + row + (2 * (Transposed ? group : within)), 2);
    }
}

template <typename Left, typename Right = Left> void multiply(Operands x) {
  using Word = std::array<Left, sizeof(uint32_t) / sizeof(Left)>;
  using RightWord = std::array<Right, sizeof(uint32_t) / sizeof(Right)>;
  Words mine;
  for (size_t i = 0; i < mine.size(); ++i)
    mine[i] = as<uint32_t>(x[4 + i]);
  const WarpWords &lanes = shareInWarp(mine);
  const unsigned lane = hooks().thread % warpSize;
  for (unsigned sum = 0; sum < 4; ++sum)
    for (unsigned k = 0; k < 8; ++k) {
      const unsigned column = (lane % 4 * 2) + (sum % 2);
      const auto left =
          std::bit_cast<Word>(lanes[(lane / 4 * 4) + (k % 4)][(k / 4 * 2) + (sum / 2)]);
      const auto right = std::bit_cast<RightWord>(lanes[(column * 4) + (k % 4)][4 + (k / 4)]);
      for (size_t i = 0; i < left.size(); ++i)
        if constexpr (std::is_integral_v<Left>)
          as<uint32_t>(x[sum]) += left[i] * right[i];
        else
          as<float>(x[sum]) += static_cast<float>(left[i]) * static_cast<float>(right[i]);
    }
}

} // namespace

Instruction findInstruction(const char *text) {
  static const std::map<std::string_view, Instruction> known{
      {"cvt.f32.f16", [](Operands x) { as<float>(x[0]) = static_cast<float>(as<half>(x[1])); }},
      {"cvt.rn.f16.f32", narrow<half>},
      {"cvt.rn.f16x2.f32", narrowPair<half>},
      {"cvt.rn.bf16x2.f32", narrowPair<bfloat16>},
      {"cvt.rna.tf32.f32", roundToTf32},
      {"ex2.approx.ftz.f32",
       [](Operands x) { as<float>(x[0]) = flushed(std::exp2(as<float>(x[0]))); }},
      {"rcp.approx.ftz.f32",
       [](Operands x) { as<float>(x[0]) = flushed(1 / flushed(as<float>(x[0]))); }},
      {"div.full.f32", [](Operands x) { as<float>(x[0]) /= as<float>(x[1]); }},
      {"sqrt.approx.f32", [](Operands x) { as<float>(x[0]) = std::sqrt(as<float>(x[0])); }},
      {"tanh.approx.f32", [](Operands x) { as<float>(x[0]) = std::tanh(as<float>(x[0])); }},
      {"fma.rn.f16x2", multiplyAddPairs<half>},
      {"fma.rn.bf16x2", multiplyAddPairs<bfloat16>},
      {"lop3.b32", maskAndSet},
      {"max.NaN.f32", maximum},
      {"min.NaN.f32", minimum},
      {"cvt.rzi.s8.f32", saturate<std::int8_t>},
      {"cvt.rzi.u8.f32", saturate<std::uint8_t>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", multiply<std::int8_t>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32", multiply<std::uint8_t>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32", multiply<std::uint8_t, std::int8_t>},
      {"mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32", multiply<std::int8_t, std::uint8_t>},
      {"prefetch.global.L2", [](Operands) {}},
      {"cp.async.cg.shared.global", startCopy},
      {"cp.async.commit_group", [](Operands) { myCopies().emplace_back(); }},
      {"cp.async.wait_group", awaitCopies},
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", loadMatrices<false>},
      {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", loadMatrices<true>},
      {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", multiply<half>},
      {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", multiply<bfloat16>},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", multiply<float>}};
  const auto found = known.find({text, std::strcspn(text, " ;")});
  if (found == known.end()) {
    // No exception can leave a fibre.
    fmt::print(stderr, "the emulator does not know '{}'\n", text);
    std::abort();
  }
  return found->second;
}

void forgetCopies() { copies.clear(); }

} // namespace quadrel::emulator
