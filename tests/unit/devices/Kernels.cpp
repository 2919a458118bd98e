// The shared passes alone: their result runs in an interpreter, as each kind of back end asks for
// it.

#include "compiler/graph/Frontend.hpp"
#include "tests/unit/devices/Interpreter.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/HostBuffer.hpp"

namespace quadrel::test {
namespace {

Backend interpreted(std::string name, const compiler::BackEndTraits &traits) {
  return {std::move(name),
          [traits](const ir::Module &module, const compiler::Options &options) {
            return interpret(compiler::lowerToKernels(module, options, traits));
          },
          400, "", HostBuffer::allocate};
}

} // namespace

std::vector<Backend> backends() {
  const auto always = [](const ir::Op &, const std::vector<TensorType> &) { return true; };
  return {interpreted("Decomposed", {}),
          interpreted("Whole", {always, true, true, INT64_MAX, 10000})};
}

} // namespace quadrel::test
