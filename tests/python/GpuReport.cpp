// Writes the page or the trace of a run on a GPU, whose kernels' times are made up.

#include "report/Profile.hpp"

#include <iostream>

int main(int count, char ** /*arguments*/) {
  using namespace quadrel;
  const auto kernels = [] {
    return std::vector<cuda::KernelTime>{
        {"gemm", "matmul", "128x64", {"/up/MatMul", "/up/Relu"}, 0, 7, 1000, 4000, 6000, 64},
        {"gemm", "matmul", "128x64", {"/down/MatMul"}, 1, 7, 3500, 6000, 6000, 64},
        {"rows", "softmax", "", {"/Softmax"}, 2, 8, 7000, 9000, 0, 32}};
  };
  Report report{.gpu = "Card", .latencySeconds = 1e-5, .runsPerSecond = 1e5};
  report.profile = std::make_shared<detail::Profile>(detail::Profile{.kernels = {kernels}});
  std::cout << (count > 1 ? report.toTrace() : report.toHtml());
}
