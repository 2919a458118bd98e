// Every gradient rule against central differences in f64, and then the gradient's own gradient.
#include "lib/ir/gradients/Gradient.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "quadrel/Error.hpp"
#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using namespace ir;
using Values = std::vector<Value>;

class Gradient : public testing::Test {
protected:
  Value input(const Shape &shape, double low = -2, double high = 2) {
    Array array(DType::F64, shape);
    for (double &element : array.as<double>())
      element = random.real(low, high);
    return inputOf(array);
  }
  Value inputOf(const Array &array) {
    arrays_.push_back(array);
    return inputs_.emplace_back(function.addParameter({DType::F64, array.shape()}));
  }
  Value vector(const std::vector<double> &elements) {
    Array array(DType::F64, {std::ssize(elements)});
    std::ranges::copy(elements, array.as<double>().begin());
    return inputOf(array);
  }
  Value indices(const Shape &shape, int64_t low, int64_t high) {
    return constant(function, random.integers({DType::I64, shape}, low, high));
  }
  int64_t upTo(int64_t most) { return random.between(1, most); }

  std::vector<double> elementsOf(Value value) const {
    const Array array =
        evaluate(*extract(function, function.parameters(), {{"", value.id}}), arrays_)[0];
    return {array.as<double>().begin(), array.as<double>().end()};
  }
  std::vector<double> gradientOfSum(Value y, Value x) {
    return elementsOf(pullBack({{y, filled(function, DType::F64, y.shape(), 1)}}, {x})[0]);
  }

  /// Checks the gradient for the inputs made since the last check, up to that order.
  void check(const Values &outputs, int order = 2) {
    Value loss = filled(function, DType::F64, {}, 0);
    for (const Value output : outputs) {
      Array weights(DType::F64, output.shape());
      for (double &weight : weights.as<double>())
        weight = random.real(-1, 1);
      loss = loss +
             reshape(reduce(Combine::Sum, flatten(output * constant(function, weights)), {0}), {});
    }
    const Values inputs(inputs_.begin() + checked_, inputs_.end());
    const Values gradients = pullBack({{loss, scalarLike(loss, 1)}}, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_EQ(gradients[i].type(), inputs[i].type());
      compare(loss, arrays_[checked_ + i], elementsOf(gradients[i]));
    }
    if (order > 1)
      check(gradients, order - 1);
    checked_ = std::ssize(inputs_);
  }

  template <typename Build>
  std::shared_ptr<const Function> body(const Values &like, const Build &build) {
    const auto made = std::make_shared<Function>();
    Values parameters;
    for (const Value value : like)
      parameters.push_back(made->addParameter(value.type()));
    for (const Value output : build(parameters))
      made->addOutput(output);
    return made;
  }

  Function function;
  Random random{1};

private:
  /// Along a random direction, which meets every element at once.
  void compare(Value loss, Array array, const std::vector<double> &gradient) {
    constexpr double step = 1e-6;
    const Array start = array.clone();
    std::vector<double> direction;
    double predicted = 0;
    for (const double slope : gradient)
      predicted += slope * direction.emplace_back(random.real(-1, 1));
    const auto lossAt = [&](double distance) {
      for (size_t i = 0; i < direction.size(); ++i)
        array.as<double>()[i] = start.as<double>()[i] + (distance * direction[i]);
      return elementsOf(loss)[0];
    };
    const double measured = (lossAt(step) - lossAt(-step)) / (2 * step);
    EXPECT_NEAR(predicted, measured, 1e-6 * (1 + std::abs(measured) + std::abs(lossAt(0))));
  }

  Values inputs_;
  std::vector<Array> arrays_;
  int64_t checked_ = 0;
};

TEST_F(Gradient, EveryPointwiseOp) {
  using enum Pointwise;
  for (int i = 0; i <= static_cast<int>(Max); ++i) {
    const auto kind = static_cast<Pointwise>(i);
    SCOPED_TRACE(toString(kind));
    if (kind >= Not && kind <= Bitcast)
      continue;
    const bool isPositive = kind == Sqrt || kind == Rsqrt || kind == Log || kind == Pow;
    const Value x = kind == Acosh ? input({9}, 1.1, 3) : input({9}, isPositive ? 0.1 : -0.9, 0.9);
    check({arity(kind) == 1 ? unary(kind, x) : binary(kind, x, input({2, 1}, 0.2, 0.7))});
  }
  const Value x = input({7}, -8, 8);
  check({where(less(x, 0), x * x, input({7})), unary(GeluTanh, x), unary(Gelu, x)});
}

TEST_F(Gradient, Views) {
  for (int trial = 0; trial < 20; ++trial) {
    const Value x = input({upTo(3), 7, upTo(4)});
    const int64_t step = upTo(3);
    const Value y = x * x;
    check({transpose(y, {2, 0, 1}), flatten(y),
           broadcast(unsqueeze(y, 1), spliced(x.shape(), 1, 1, {3})),
           sliceAxis(y, 1, upTo(3) - 1, 2, step), sliceAxis(y, 1, 7 - upTo(3), 2, -step),
           pad(y, {1, -step, 0}, {0, 2, 1}, Scalar::ofReal(DType::F64, 3)),
           concat({y, x, y}, upTo(3) - 1)});
  }
}

TEST_F(Gradient, GathersAndScattersWithRepeatedAndStrayIndices) {
  for (const Combine combine :
       {Combine::Replace, Combine::Sum, Combine::Product, Combine::Min, Combine::Max})
    for (const int64_t count : {1, 7}) {
      SCOPED_TRACE(toString(combine));
      const Value data = input({2, 4, 3});
      const Value at = indices({2, count, 3}, -1, 4);
      const Value scattered = scatter(data, at, input(at.shape()), 1, combine);
      check({scattered * scattered, gather(scattered, at, 1), take(reshape(data, {8, 3}), at, 0)});
    }
}

TEST_F(Gradient, ReductionsAndScans) {
  for (const Combine combine :
       {Combine::Sum, Combine::Mean, Combine::Product, Combine::Min, Combine::Max}) {
    SCOPED_TRACE(toString(combine));
    const Value x = input({3, 6, 2}, -1.3, 1.3);
    check({reduce(combine, x, {1}), reduce(combine, x, {0, 2}),
           scan(combine == Combine::Mean ? Combine::Sum : combine, x, 1)});
  }
}

TEST_F(Gradient, Statistics) {
  for (const Combine combine : {Combine::Variance, Combine::LogSumExp}) {
    const Value x = input({3, 6, 1});
    check({reduce(combine, x, {1}), reduce(combine, x, {0, 1}), reduce(combine, x, {2})});
  }
}

TEST_F(Gradient, PicksAmongLogitsAndFromFewRows) {
  const Value logits = input({9, 5});
  const Value picked = gather(logits, indices({9, 1}, -1, 5), 1);
  check({reduce(Combine::LogSumExp, logits, {1}) - picked});
  check({exp(take(input({3, 2}), indices({300}, -1, 3), 0))});
}

TEST_F(Gradient, SlicesThatSplitATensor) {
  const Value x = input({2, 7, 3});
  const Value y = sliceAxis(x, 1, 1, 2);
  const Value z = sliceAxis(x, 1, 3, 2);
  check({y * z * sliceAxis(x, 1, 5, 2), exp(sliceAxis(x, 1, 0, 1)), exp(sliceAxis(x, 2, 1, 1))});
}

TEST_F(Gradient, ProductsWithZeros) {
  for (const std::vector<double> &elements : {std::vector<double>{2, 0, 3, -1}, {0, 2, 0, 3}}) {
    const Value x = vector(elements);
    check({reduce(Combine::Product, x, {0}), scan(Combine::Product, x, 0)});
    check({scatter(vector({2, 0}), indexVector(function, {0, 0, 0, 1}), vector(elements), 0,
                   Combine::Product)},
          3);
  }
}

TEST_F(Gradient, MatrixProducts) {
  for (const auto &[a, b] : {std::pair<Shape, Shape>{{3, 4}, {4, 2}},
                             {{2, 3, 5, 4}, {2, 1, 4, 3}},
                             {{4}, {3, 4, 2}},
                             {{2, 3, 4}, {4}},
                             {{3, 0}, {0, 2}}})
    check({matmul(input(a), input(b))});
  check({matmul(input({2, 3, 4}), transpose(input({5, 4}), {1, 0}))});
  check({gatherMatmul(input({6, 2, 4}), input({3, 4, 5}), indices({6}, -1, 3))});
}

TEST_F(Gradient, ConvolutionsAndPools) {
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t groups = upTo(2);
    Shape image{upTo(2), groups * upTo(2)};
    Shape weights{groups * upTo(2), image[1] / groups};
    std::vector<Window> windows(upTo(3));
    for (Window &window : windows) {
      window = {upTo(3), upTo(3), upTo(2), upTo(3) - 1, upTo(3) - 1};
      image.insert(image.end() - 1, window.span() + upTo(3) - 1);
      weights.insert(weights.end() - 1, window.size);
    }
    const Value x = input(image);
    const Value largest = maximum(pool(Combine::Max, x, windows), -9);
    check({convolve(x, input(weights), windows, groups), pool(Combine::Sum, x, windows),
           largest * largest},
          trial < 15 ? 2 : 1);
  }
}

TEST_F(Gradient, SoftmaxAndNorms) {
  const Value x = input({3, 4, 5});
  check({softmax(x, 1), norm(x, 1, {1e-3, true}), norm(x, 2, {0.1, false})});
}

TEST_F(Gradient, Attention) {
  for (int form = 0; form < 16; ++form) {
    SCOPED_TRACE(form);
    const auto with = [&](int bit, Value value) {
      return (form & bit) != 0 ? std::optional(value) : std::nullopt;
    };
    const Value q = input({2, 3, 4, 2});
    const Value k = input({2, 5, 2, 2});
    // The first query sees no key.
    const Value mask = less(indices({3, 5}, 0, 2), iota(function, DType::I64, {3, 1}, 0));
    const Value lengths = convert(indexVector(function, {4, 3}), DType::I32);
    const Attention op{.scale = 0.7, .causal = (form & 8) != 0, .zeroMaskedRows = true};
    check({attention(q, k, input({2, 5, 2, 3}), with(1, input({3, 5})), op, with(2, mask),
                     with(4, lengths))},
          1);
  }
  const Value x = input({1, 3, 2, 2});
  check({attention(x, x, x, {}, {.scale = 2, .causal = true})});
}

TEST_F(Gradient, AttentionIgnoresKeysPastTheLength) {
  const Value keys = padAxis(input({1, 2, 1, 2}), 1, 0, 2, std::nan(""));
  check({attention(input({1, 1, 1, 2}), keys, input({1, 4, 1, 2}), {}, {}, {},
                   filled(function, DType::I32, {1}, 2))},
        1);
}

TEST_F(Gradient, CallsAndBranches) {
  for (const double taken : {0, 1}) {
    const Values operands{input({3}), indices({3}, 0, 2), input({3})};
    const auto first = body(operands, [](const Values &in) {
      return Values{in[0] * in[2], in[1], gather(in[0], in[1], 0)};
    });
    const auto second =
        body(operands, [](const Values &in) { return Values{exp(in[0]), in[1], in[0]}; });
    const Values chosen =
        branch(filled(function, DType::Bool, {}, taken), {first, second}, operands);
    check({chosen[0], chosen[2], call(function, first, operands)[0]});
  }
}

TEST_F(Gradient, ALoopThatReadsAndStacksRows) {
  for (const int64_t trips : {0, 1, 4}) {
    const Value trip = filled(function, DType::I32, {}, 0);
    const Value count = scalarLike(trip, trips);
    const Values operands{less(trip, count), trip,          input({1, 3}), input({4, 3}),
                          input({4, 3}),     input({3, 3}), count};
    const auto step = body(operands, [](const Values &in) {
      const Value state =
          unary(Pointwise::Tanh, matmul(in[2], in[5]) + dynamicSlice(in[4], in[1], 0, 1));
      return Values{less(in[1] + 1, in[6]), in[1] + 1, state,
                    dynamicUpdate(in[3], state, in[1], 0)};
    });
    const Values results = loop({step}, operands);
    check({results[2], results[3]});
  }
}

TEST_F(Gradient, ALoopThatDataEndsIsRefused) {
  const Value x = input({});
  const Values operands{less(x, 9), x};
  const auto step =
      body(operands, [](const Values &in) { return Values{less(in[1], 9), in[1] + 1}; });
  EXPECT_THROW(gradientOfSum(loop({step}, operands)[1], x), Unsupported);
}

TEST_F(Gradient, Kinks) {
  using Elements = std::vector<double>;
  const Value x = vector({0, 2, 2, -1});
  EXPECT_EQ(gradientOfSum(abs(x), x), (Elements{0, 1, 1, -1}));
  EXPECT_EQ(gradientOfSum(unary(Pointwise::Relu, x), x), (Elements{0, 1, 1, 0}));
  EXPECT_EQ(gradientOfSum(maximum(x, 0), x), (Elements{0.5, 1, 1, 0}));
  EXPECT_EQ(gradientOfSum(reduce(Combine::Max, x, {0}), x), (Elements{0, 0.5, 0.5, 0}));
  EXPECT_EQ(gradientOfSum(scan(Combine::Max, x, 0), x), (Elements{1, 1, 2, 0}));
  EXPECT_EQ(gradientOfSum(pool(Combine::Max, reshape(x, {1, 4, 1}), {{4}}), x),
            (Elements{0, 1, 0, 0}));
  EXPECT_EQ(gradientOfSum(binary(Pointwise::Pow, x, 0), x), (Elements{0, 0, 0, 0}));
  EXPECT_EQ(gradientOfSum(x * stopGradient(x), x), (Elements{0, 2, 2, -1}));
  EXPECT_EQ(gradientOfSum(convert(convert(x, DType::F16) * 3, DType::F64), x),
            (Elements{3, 3, 3, 3}));
}

TEST_F(Gradient, WithRespectToAValueOnTheWay) {
  const Value x = vector({1, 2});
  const Value column = reshape(x, {2, 1});
  const Value y = flatten(column * column) + x;
  const Values gradients = pullBack({{y, filled(function, DType::F64, {2}, 1)}}, {column, x});
  EXPECT_EQ(elementsOf(gradients[0]), (std::vector<double>{2, 4}));
  EXPECT_EQ(elementsOf(gradients[1]), (std::vector<double>{3, 5}));
}

} // namespace
} // namespace quadrel::test
