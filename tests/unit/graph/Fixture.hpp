#pragma once

#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

#include <numeric>

namespace quadrel::ir {

/// Builds on constants, so that any value can be evaluated alone.
class Fixture : public testing::Test {
protected:
  Value of(DType type, const Shape &shape, const std::vector<double> &values) {
    return constant(function_, arrayOf({type, shape}, values));
  }
  Value floats(const Shape &shape, const std::vector<double> &values) {
    return of(DType::F32, shape, values);
  }
  Value list(DType type, const std::vector<double> &values) {
    return of(type, {std::ssize(values)}, values);
  }
  /// 1, 2, 3 and so on.
  Value counting(const Shape &shape, DType type = DType::F32) {
    std::vector<double> values(elementCount(shape));
    std::iota(values.begin(), values.end(), 1);
    return of(type, shape, values);
  }

  Array valueOf(Value value) const { return evaluateConstant(function_, value.id); }

  testing::AssertionResult is(Value value, const Shape &shape, const std::vector<double> &expected,
                              double tolerance = 0) const {
    if (elementCount(shape) != std::ssize(expected))
      return testing::AssertionFailure() << "the expected values do not fill their shape";
    const std::string text =
        test::differences(valueOf(value), arrayOf({value.dtype(), shape}, expected), {tolerance});
    return text.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << text;
  }
  testing::AssertionResult isList(Value value, const std::vector<double> &expected,
                                  double tolerance = 0) const {
    return is(value, {std::ssize(expected)}, expected, tolerance);
  }

  Function function_;
};

} // namespace quadrel::ir
