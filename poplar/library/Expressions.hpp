// From the expressions of quadrel/graph/Expression.hpp to a call's values.
#pragma once

#include "poplar/library/Call.hpp"
#include "quadrel/graph/Expression.hpp"

namespace quadrel::detail {

/// `wanted` is the type of numbers that meet no tensor; without it they keep their own.
Value evaluate(Call &call, const expr::Expr &expression, const std::vector<Tensor> &tensors,
               std::optional<DType> wanted = {});

/// The function's name if it is one operation, or else "map".
std::string_view nameOf(const expr::Expr &expression);

} // namespace quadrel::detail
