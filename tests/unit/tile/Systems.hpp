// Compiles cases for systems of chips, and runs them with every check on.
#pragma once

#include "compiler/tile/Compile.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/tile/Measure.hpp"
#include "simulator/SystemSimulator.hpp"
#include "tests/support/Case.hpp"

namespace quadrel::simulator {

using compiler::Spreading;
using test::Case;
using test::CaseBuilder;
using Streaming = Spreading::Streaming;
using System = std::shared_ptr<const tile::System>;

struct Setting {
  std::string name;
  Target target;
  Spreading spreading;
};

/// Builds as a CaseBuilder does, but with no data: for programs that are only measured.
class ShapeBuilder {
public:
  ir::Function &function() { return *function_; }
  ir::Value input(const TensorType &type) { return function_->addParameter(type); }
  ir::Value inputOf(const Array &array) { return input({array.type(), array.shape()}); }
  ir::Value buffer(const TensorType &type) {
    const ir::Value parameter = input(type);
    numbers_[parameter.id] = std::ssize(function_->parameters()) - 1;
    return parameter;
  }
  void output(ir::Value value, test::Tolerance = {}) { function_->addOutput(value); }
  void update(ir::Value parameter, ir::Value value) {
    case_.updates[std::ssize(function_->outputs())] = numbers_.at(parameter.id);
    output(value);
  }
  const Case &built() const { return case_; }

private:
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  std::map<ir::ValueId, int64_t> numbers_;
  Case case_{function_};
};

inline System compile(const Case &sample, const Setting &setting) {
  const bool generateCode = !sample.inputs.empty();
  return std::make_shared<const tile::System>(compiler::compileSystem(
      sample.module(), setting.target, {.generateCode = generateCode}, setting.spreading));
}

/// A case on simulated chips, with a buffer for each parameter that takes one.
struct Loaded {
  Loaded(const Case &sample, const System &system)
      : sample(sample),
        chips(system, tile::describe(*system), Options::checked(), runtime::jobTransport()) {
    const std::vector<ir::ParameterRole> roles = sample.module().roles();
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] == ir::ParameterRole::Input) {
        chips.write(i, sample.inputs[i]);
        continue;
      }
      buffers[i] = makeBuffer({sample.inputs[i].type(), sample.inputs[i].shape()});
      chips.bind(i, buffers[i]);
      buffers[i]->write(sample.inputs[i]);
    }
  }

  /// Runs once, and compares with the reference on what the buffers held.
  std::string run() {
    std::vector<Array> arguments = sample.inputs;
    for (const auto &[parameter, buffer] : buffers)
      arguments[parameter] = buffer->read();
    const std::vector<Array> expected = ir::evaluate(*sample.function, arguments);
    chips.execute();
    std::string faults;
    for (int64_t i = 0; i < std::ssize(expected); ++i)
      faults += test::differences(sample.updates.contains(i) ? buffers[sample.updates.at(i)]->read()
                                                             : chips.read(i),
                                  expected[i], sample.tolerances[i]);
    return faults;
  }

  const Case &sample;
  SystemSimulator chips;
  std::map<size_t, std::shared_ptr<runtime::Buffer>> buffers;
};

inline Array indexOf(int64_t value) {
  return test::Random(0).integers({DType::I32, {}}, value, value);
}

} // namespace quadrel::simulator
