#include "onnx-import/rules/Activations.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"

namespace quadrel::importer {

Activation activationNamed(const std::string &given, Coefficients &alphas, Coefficients &betas) {
  const std::string name = lowerCase(given);
  if (name == "relu")
    return [](Value x) { return unary(Pointwise::Relu, x); };
  if (name == "tanh")
    return [](Value x) { return unary(Pointwise::Tanh, x); };
  if (name == "sigmoid")
    return [](Value x) { return unary(Pointwise::Sigmoid, x); };
  if (name == "softsign")
    return [](Value x) { return x / (abs(x) + 1); };
  if (name == "softplus")
    return softplus;
  if (name == "leakyrelu")
    return [a = alphas.next(0.01F)](Value x) { return leakyRelu(x, a); };
  if (name == "thresholdedrelu")
    return [a = alphas.next(1)](Value x) { return where(less(a, x), x, 0); };
  if (name == "elu")
    return [a = alphas.next(1)](Value x) { return elu(x, a); };
  if (name == "clip")
    return
        [a = alphas.next(-infinity), b = betas.next(infinity)](Value x) { return clamp(x, a, b); };
  if (name == "affine")
    return [a = alphas.next(1), b = betas.next(0)](Value x) { return (x * a) + b; };
  if (name == "scaledtanh")
    return [a = alphas.next(1), b = betas.next(1)](Value x) {
      return unary(Pointwise::Tanh, x * b) * a;
    };
  if (name == "hardsigmoid")
    return [a = alphas.next(0.2F), b = betas.next(0.5)](Value x) { return hardSigmoid(x, a, b); };
  fail<Unsupported>("the activation '{}' is not supported", given);
}

} // namespace quadrel::importer
