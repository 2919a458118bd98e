// Factorising and solving, as a loop with a trip for each column.
#include "stablehlo-import/rules/Rules.hpp"

#include <cmath>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

Value transposed(Value x) { return moveAxis(x, -1, -2); }
Value rowNumbers(Value x) { return convert(positions(x, -2), DType::I32); }
Value columnNumbers(Value x) { return convert(positions(x, -1), DType::I32); }

/// In f32 at least.
Value squareMatrices(Value a) {
  checkType("matrix", a.dtype(), TypeClass::Float);
  if (a.rank() < 2 || a.shape().back() != a.shape()[a.rank() - 2])
    fail("expected square matrices, found {}", toString(a.shape()));
  return widen(a);
}

/// Each trip finishes a column, and takes its part from the columns after it. As on JAX's CPU, the
/// other triangle is the input's, and a matrix that is not positive definite gives NaNs.
Values cholesky(Site &site) {
  const bool isLower = site.integer("lower") != 0;
  const Value given = squareMatrices(site.in(0));
  const auto step = [](Value trip, const Values &carried) -> Values {
    const Value a = carried[0];
    const Value column = dynamicSlice(a, trip, -1, 1);
    const Value finished = column / sqrt(dynamicSlice(column, trip, -2, 1));
    const Value rest =
        where(less(trip, columnNumbers(a)), a - (finished * transposed(finished)), a);
    return {where(equal(columnNumbers(a), trip), finished, rest)};
  };
  const Value a = isLower ? given : transposed(given);
  Value factor = site.importer.repeat(a.shape().back(), {a}, step)[0];
  const Value inTriangle = atMost(columnNumbers(a), rowNumbers(a));
  const Value hasFailed = reduce(Combine::Max, inTriangle & isNan(factor), {-2, -1});
  factor = where(hasFailed, std::nan(""), where(inTriangle, factor, a));
  return {convert(isLower ? factor : transposed(factor), site.dtype())};
}

/// Every form is turned into a lower triangle on the left, and solved by forward substitution.
Values triangularSolve(Site &site) {
  constexpr int64_t noTranspose = 1;
  const bool isLeft = site.integer("left_side") != 0;
  const bool hasUnitDiagonal = site.integer("unit_diagonal") != 0;
  const bool transposes = (site.integer("transpose_a") != noTranspose) == isLeft;
  const bool isLower = (site.integer("lower") != 0) != transposes;
  Value a = squareMatrices(site.in(0));
  Value b = widen(site.in(1));
  a = transposes ? transposed(a) : a;
  b = isLeft ? b : transposed(b);
  checkSameOffAxis("triangular_solve", a, b, a.rank() - 1);
  a = isLower ? a : flip(flip(a, -1), -2);
  b = isLower ? b : flip(b, -2);
  const auto step = [&](Value trip, const Values &carried) -> Values {
    const Value x = carried[0];
    const Value column = dynamicSlice(site.importer.reach(a), trip, -1, 1);
    Value row = dynamicSlice(x, trip, -2, 1);
    row = hasUnitDiagonal ? row : row / dynamicSlice(column, trip, -2, 1);
    return {where(equal(rowNumbers(x), trip), row,
                  where(less(trip, rowNumbers(x)), x - (column * row), x))};
  };
  Value x = site.importer.repeat(a.shape().back(), {b}, step)[0];
  x = isLower ? x : flip(x, -2);
  return {convert(isLeft ? x : transposed(x), site.dtype())};
}

} // namespace

Rules linearAlgebraRules() {
  return {{"cholesky", {cholesky}}, {"triangular_solve", {triangularSolve}}};
}

} // namespace quadrel::stablehlo
