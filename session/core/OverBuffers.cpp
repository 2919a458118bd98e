#include "session/core/OverBuffers.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "stablehlo-import/Model.hpp"

#include <algorithm>

namespace quadrel::core {
namespace {

using frontend::FrontEnd;

TensorType declaredType(const frontend::Port &port) {
  const auto isOpen = [](const Dimension &dimension) { return !dimension.size; };
  if (port.isSequence || port.isOptional || !port.dtype || !port.shape ||
      std::ranges::any_of(*port.shape, isOpen))
    fail<Unsupported>("'{}' is not a tensor of a declared size, so it cannot be a buffer",
                      port.name);
  TensorType type{*port.dtype, {}};
  for (const Dimension &dimension : *port.shape)
    type.shape.push_back(*dimension.size);
  return type;
}

/// By the names that JAX and TensorFlow give to its ops. It only chooses among optimisations.
bool hasBackwardPass(const ir::Function &function) {
  return std::ranges::any_of(function.nodes(), [](const ir::Node &node) {
    return node.source.find("transpose(jvp(") != std::string::npos ||
           node.source.starts_with("gradient_tape/");
  });
}

/// Changes only the ports. The session gives parameters their roles, and adds one for each output
/// whose input the function does not have.
class OverBuffers final : public FrontEnd {
public:
  OverBuffers(std::shared_ptr<const FrontEnd> model, const Donations &donations, bool isForGpu)
      : model_(std::move(model)), inputs_(model_->inputs()), outputs_(model_->outputs()),
        isForGpu_(isForGpu) {
    for (frontend::Port &input : inputs_)
      input.isResident = !input.hasDefault && declaredType(input).size() > 0;
    for (const auto &[output, input] : donations) {
      if (output >= outputs_.size() || input >= inputs_.size() ||
          declaredType(outputs_[output]) != declaredType(inputs_[input]))
        fail("output {} cannot take over the buffer of input {}: one is missing, or their types "
             "differ",
             output, input);
      if (inputs_[input].isResident)
        outputs_[output].overwrites = input;
    }
    for (frontend::Port &output : outputs_) {
      if (output.overwrites || isForGpu || declaredType(output).size() == 0)
        continue;
      frontend::Port buffer = output;
      buffer.name = fmt::format("the buffer of {}", output.name);
      buffer.isResident = true;
      output.overwrites = inputs_.size();
      inputs_.push_back(std::move(buffer));
    }
  }

  const std::vector<frontend::Port> &inputs() const override { return inputs_; }
  const std::vector<frontend::Port> &outputs() const override { return outputs_; }
  const frontend::Description &description() const override { return model_->description(); }
  void requireSupported() const override { model_->requireSupported(); }
  std::vector<std::filesystem::path> files() const override { return model_->files(); }
  void releaseWeights() const override { model_->releaseWeights(); }

  frontend::Segment import(const frontend::Bindings &bindings) const override {
    const size_t count = model_->inputs().size();
    frontend::Bindings own = bindings;
    own.inputs.resize(count);
    own.buffered.erase(own.buffered.lower_bound(count), own.buffered.end());
    frontend::Segment segment = model_->import(own);
    segment.key.buffered = bindings.buffered;
    if (isForGpu_ && !segment.module.training && hasBackwardPass(segment.function()))
      segment.module.training.emplace();
    for (size_t i = count; i < inputs_.size(); ++i) {
      const TensorType type = declaredType(inputs_[i]);
      segment.key.inputs.emplace_back(frontend::placeholder(type.dtype, type.shape));
    }
    return segment;
  }

  frontend::Packed pack(const std::string & /*location*/, int64_t /*alignment*/) const override {
    fail<Unsupported>("a model over buffers cannot be saved; save the model that it was made from");
  }

private:
  std::shared_ptr<const FrontEnd> model_;
  std::vector<frontend::Port> inputs_;
  std::vector<frontend::Port> outputs_;
  bool isForGpu_;
};

} // namespace

Model detail::withResidentInputs(const Model &model, const Donations &donations, bool isForGpu) {
  using quadrel::detail::ModelState;
  const ModelState &state = ModelState::of(model);
  state.frontEnd->requireSupported();
  return ModelState::wrap(std::make_shared<OverBuffers>(state.frontEnd, donations, isForGpu),
                          state.name, state.saved);
}

Donations donationsOf(const Model &model) { return stablehlo::donationsOf(frontEndOf(model)); }

Model overBuffers(const Model &model, const Donations &donations) {
  return detail::withResidentInputs(model, donations, false);
}

} // namespace quadrel::core
