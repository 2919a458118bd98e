// Activations that are operators of their own, and also options of others.
#pragma once

#include "lib/ir/Math.hpp"
#include "onnx-import/Syntax.hpp"

namespace quadrel::importer {

inline Value leakyRelu(Value x, const Term &slope) { return where(less(x, 0), x * slope, x); }

inline Value elu(Value x, double alpha) {
  return where(less(x, 0), scaled(unary(Pointwise::Expm1, x), alpha), x);
}

inline Value hardSigmoid(Value x, double alpha, double beta) {
  return clamp((x * alpha) + beta, 0, 1);
}

/// log(1 + exp(x)), in a form that does not overflow.
inline Value softplus(Value x) { return maximum(x, 0) + unary(Pointwise::Log1p, exp(-abs(x))); }

using Activation = std::function<Value(Value)>;

/// Hands out an attribute's values to the activations that take one, in order.
class Coefficients {
public:
  explicit Coefficients(std::vector<double> values) : values_(std::move(values)) {}
  double next(double otherwise) { return used_ < values_.size() ? values_[used_++] : otherwise; }

private:
  std::vector<double> values_;
  size_t used_ = 0;
};

/// One that an attribute names, in any case: "Relu", "hardsigmoid".
Activation activationNamed(const std::string &given, Coefficients &alphas, Coefficients &betas);

/// Likewise, applied at once.
inline Value activate(const std::string &name, Value x, std::vector<double> alpha,
                      std::vector<double> beta) {
  Coefficients alphas(std::move(alpha));
  Coefficients betas(std::move(beta));
  return activationNamed(name, alphas, betas)(x);
}

} // namespace quadrel::importer
