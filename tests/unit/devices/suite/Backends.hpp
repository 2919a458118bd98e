#pragma once

#include "compiler/Options.hpp"
#include "lib/ir/Module.hpp"
#include "runtime/Executable.hpp"
#include "tests/support/Case.hpp"

namespace quadrel::test {

using ExecutablePointer = std::unique_ptr<runtime::Executable>;

struct Backend {
  std::string name;
  /// Compiles a module, and loads it.
  std::function<ExecutablePointer(const ir::Module &, const compiler::Options &)> load;
  /// How many random graphs it runs at the model's own precision, unless told otherwise.
  int randomGraphs = 40;
  /// If set, the backend cannot run here, and this is why.
  std::string whySkipped;
  /// Makes a buffer that its executables can bind. If unset, the cases with buffers are left out.
  std::function<std::shared_ptr<runtime::Buffer>(const TensorType &)> allocate;
};

inline compiler::Options optionsFor(const Case &test) {
  compiler::Options options{.verifyEachPass = true};
  if (isHalf(test.f32As))
    options.precision =
        test.f32As == DType::F16 ? compiler::Precision::F16 : compiler::Precision::BF16;
  return options;
}

/// Each program that links the suite defines this.
std::vector<Backend> backends();

} // namespace quadrel::test
