// Seeded graphs of shape arithmetic, and of operators along open axes. Many are invalid at some
// lengths, and must then fail with a capacity too.

#include "tests/unit/growth/Sweep.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// Its sizes are i64 [1], and its rows are f32 [2, any].
class Writer {
public:
  explicit Writer(uint64_t seed) : random_(seed) {
    sizes_ = {sizeOf("past"), sizeOf("x"), sizeOf("wide")};
    rows_.push_back(node("Concat<axis=1>(past, x)"));
    for (int step = 0; step < 4; ++step) {
      sizes_.push_back(newSize());
      rows_.push_back(newRow());
    }
  }

  std::string text() const {
    return fmt::format("g (float[2,past] past, float[2,tokens] x, float[2,total] wide, "
                       "float[2,14] table) => (float[] {}, float[] {}, int64[] {}) {{\n{}}}",
                       rows_.back(), rows_[rows_.size() - 2], sizes_.back(), body_);
  }

private:
  template <typename... Args> std::string node(fmt::format_string<Args...> format, Args &&...args) {
    const std::string call = fmt::format(format, std::forward<Args>(args)...);
    std::string name = fmt::format("v{}", count_++);
    body_ += fmt::format("  {} = {}\n", name, call);
    return name;
  }
  std::string ints(const Axes &values) {
    return node("Constant<value_ints=[{}]>()", fmt::join(values, ","));
  }
  std::string sizeOf(const std::string &row) { return node("Shape<start=1>({})", row); }
  std::string any(const std::vector<const char *> &words) { return random_.choose(words); }
  std::string row() { return random_.chance(0.5) ? rows_.back() : random_.choose(rows_); }
  std::string size() {
    return random_.chance(0.3) ? ints({random_.between(-4, 9)}) : random_.choose(sizes_);
  }
  std::string scalar(const std::string &size) { return node("Squeeze({})", size); }
  std::string real(const std::string &x) { return node("Cast<to=1>({})", x); }
  std::string positionsOf(const std::string &x) {
    const std::string zero = scalar(ints({0}));
    const std::string one = scalar(ints({1}));
    return node("Range({}, {}, {})", zero, scalar(sizeOf(x)), one);
  }

  std::string newSize() {
    const std::string a = random_.choose(sizes_);
    const std::string b = size();
    const std::string small = ints({random_.between(1, 4)});
    switch (random_.between(0, 5)) {
    case 0:
      return sizeOf(row());
    case 1:
      return node("{}({}, {})", any({"Div", "Mod", "Mul"}), a, small);
    case 2:
      return node("Where({}, {}, {})",
                  node("{}({}, {})", any({"Less", "Equal", "GreaterOrEqual"}), a, b), a, small);
    case 3:
      return node("{}({})", any({"ReduceMax", "ReduceSum", "ReduceMin"}),
                  node("Concat<axis=0>({}, {})", a, b));
    default:
      return node("{}({}, {})", any({"Add", "Sub", "Min", "Max"}), a, b);
    }
  }

  /// The Reciprocal and the Log put infinities in the padding, and their difference NaN.
  std::string withJunk(const std::string &x) {
    const std::string positive = node("Abs({})", x);
    const std::string inverse = node("Reciprocal({})", positive);
    return node("Sigmoid({})", node("Add({}, {})", node("Log({})", positive), inverse));
  }

  std::string masked(const std::string &x) {
    const std::string key = positionsOf(x);
    const std::string a = size();
    const std::string width = ints({random_.between(2, 5)});
    const std::string term = node("{}({}, {})", any({"Div", "Mod", "Add"}), key, width);
    const std::string seen = node("{}({}, {})", any({"Less", "Equal", "Greater"}), term, a);
    return node("Softmax({})", node("Where({}, {}, {})", seen, x, real(ints({-1000}))));
  }

  std::string newRow() {
    const std::string x = row();
    const std::string y = row();
    const std::string a = size();
    const std::string b = random_.chance(0.3) ? ints({INT64_MAX}) : size();
    const std::string last = ints({1});
    switch (random_.between(0, 14)) {
    case 0:
    case 1:
      return node("Slice({}, {}, {}, {})", x, a, b, last);
    case 2:
      return node("Concat<axis=1>({}, {})", withJunk(x), y);
    case 3:
      return node("{}({})", any({"Softmax", "LogSoftmax"}), withJunk(x));
    case 4:
      return node("{}({}, {})",
                  any({"ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd",
                       "ReduceL2", "ReduceLogSumExp"}),
                  withJunk(x), last);
    case 5:
      return node("CumSum<reverse={}>({}, {})", any({"0", "1"}), withJunk(x), scalar(last));
    case 6:
      return node("MatMul({}, {})", withJunk(x), node("Transpose({})", withJunk(x)));
    case 7:
      return node("Gather<axis=1>({}, {})", x, node("Sub({}, {})", positionsOf(y), a));
    case 8:
      return node("Reshape({}, {})", node("Transpose({})", withJunk(x)), ints({2, -1}));
    case 9:
      return node("Expand({}, {})", node("ReduceSum({}, {})", x, last), a);
    case 10:
      return node("Mul({}, {})", x, real(a));
    case 11:
      return node("If({0}) <then_branch = t () => (float[] p{1}) {{ p{1} = Neg({2}) }}, "
                  "else_branch = e () => (float[] q{1}) {{ q{1} = Identity({3}) }}>",
                  node("Less({}, {})", a, size()), rows_.size(), x, y);
    case 12:
      return node("Gather<axis=1>({}, {})", x, a);
    case 13:
      return node("Mul({}, {})", x,
                  real(node("{}<axis=1>({})", any({"ArgMax", "ArgMin"}), node("Neg({})", y))));
    default:
      return masked(x);
    }
  }

  Random random_;
  int count_ = 0;
  std::string body_;
  std::vector<std::string> sizes_;
  std::vector<std::string> rows_{"past", "x", "wide", "table"};
};

TEST(RandomGrowth, AgreesWithExactSizes) {
  const char *setting = std::getenv("QUADREL_TEST_GRAPHS");
  const int graphs = setting != nullptr ? std::stoi(setting) : 200;
  int64_t agreed = 0;
  int64_t refused = 0;
  for (int seed = 0; seed < graphs; ++seed) {
    const std::string text = Writer(seed).text();
    const Sweep::Outcome outcome =
        Sweep{.model = parseModel(text), .tokens = 1 + (seed % 3), .capacity = 16}.run();
    ASSERT_EQ(outcome.differences, "") << "seed " << seed << "\n" << text;
    agreed += outcome.agreed;
    refused += std::ssize(outcome.refusals);
  }
  EXPECT_GT(agreed, 6 * graphs);
  EXPECT_GT(agreed, 2 * refused);
}

} // namespace
} // namespace quadrel::test
