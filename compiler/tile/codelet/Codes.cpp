#include "compiler/tile/codelet/Codes.hpp"

#include "compiler/tile/codelet/Arithmetic.hpp"
#include "lib/ir/lowerings/FloatFormat.hpp"

#include <cmath>
#include <limits>

namespace quadrel::compiler::codelet {

Val decode(const Val &codes, DType encoding) {
  const std::optional<ir::FloatFormat> format = ir::floatFormat(encoding);
  if (!format)
    return convert(codes, encoding, DType::I32);
  constexpr int f32Mantissa = 23;
  constexpr int f32Bias = 127;
  const Val code = convert(codes, DType::U8, DType::I32);
  const Val magnitude = code & code.integer(format->sign - 1);
  const Val normal = ((magnitude + ((f32Bias - format->bias) << format->mantissa)) *
                      (1 << (f32Mantissa - format->mantissa)))
                         .cast<mlir::arith::BitcastOp>(code.builder().getF32Type());
  const Val subnormal = convert(magnitude, DType::I32, DType::F32) *
                        normal.real(std::ldexp(1, 1 - format->bias - format->mantissa));
  Val x = select(magnitude < code.integer(1 << format->mantissa), subnormal, normal);
  x = select(format->unsignedZero ? code.equals(code.integer(format->sign))
                                  : code.integer(format->largest) < magnitude,
             x.real(std::numeric_limits<double>::quiet_NaN()), x);
  if (format->hasInfinity)
    x = select(magnitude.equals(code.integer(format->largest + 1)),
               x.real(std::numeric_limits<double>::infinity()), x);
  return select(code.equals(magnitude), x, x.apply<mlir::arith::NegFOp>());
}

} // namespace quadrel::compiler::codelet
