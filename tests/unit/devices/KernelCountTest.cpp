#include "compiler/graph/Frontend.hpp"
#include "lib/support/Overloaded.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

using namespace compiler;

std::string nameOf(const Kernel &kernel) {
  return std::visit(Overloaded{[](const Elementwise &) -> std::string { return "map"; },
                               [](const Assemble &) -> std::string { return "assemble"; },
                               [&](const ir::Attention &op) {
                                 return std::string("attention") + (op.causal ? "+causal" : "") +
                                        (op.hasBias(kernel.inputs.size()) ? "+bias" : "") +
                                        (op.masked ? "+mask" : "") +
                                        (op.hasLengths ? "+lengths" : "");
                               },
                               [](const Communicate &) { return std::string("communicate"); },
                               [](const auto &op) { return std::string(ir::nameOf(op)); }},
                    kernel.anchor);
}

TEST(KernelCount, EachCaseFusesToItsKernels) {
  const BackEndTraits traits{[](const ir::Op &, const std::vector<TensorType> &) { return true; },
                             true, true};
  for (const NamedCase &named : rewriteCases()) {
    if (named.kernels.empty())
      continue;
    CaseBuilder builder(0, named.f32As);
    named.build(builder);
    const KernelProgram program =
        lowerToKernels({builder.built().function}, optionsFor(builder.built()), traits);
    std::string kernels;
    for (const Step &step : program.main.steps)
      kernels += (kernels.empty() ? "" : " ") + nameOf(std::get<Kernel>(step));
    EXPECT_EQ(kernels, named.kernels) << named.name;
  }
}

} // namespace
} // namespace quadrel::test
