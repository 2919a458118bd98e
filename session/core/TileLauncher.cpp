#include "session/core/Launcher.hpp"

#include "quadrel/Error.hpp"

namespace quadrel::core::detail {
namespace {

class TileLauncher final : public Launcher {
public:
  TileLauncher(session::Variant &variant, session::Device &device)
      : segment_(variant.segment), executable_(*variant.loaded->executable), device_(device),
        roles_(segment_.module.roles()) {}

  Buffers launch(const Buffers &parameters) override {
    const ir::Function &function = segment_.function();
    for (size_t i = 0; i < roles_.size(); ++i) {
      const TensorType &type = function.type(function.parameters()[i]);
      if (roles_[i] != ir::ParameterRole::Input)
        executable_.bind(i, parameters[i]);
      else
        executable_.write(i, parameters[i] ? parameters[i]->read() : Array(type.dtype, type.shape));
    }
    executable_.execute();
    // Otherwise a buffer would live until the executable's next run.
    for (size_t i = 0; i < roles_.size(); ++i)
      if (roles_[i] != ir::ParameterRole::Input)
        executable_.bind(i, nullptr);

    std::vector<Array> outputs(function.outputs().size());
    Buffers results(segment_.outputs.size());
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      const TensorType &type = function.type(function.outputs()[i].value);
      if (segment_.module.updates.contains(i) || type.size() == 0)
        continue;
      outputs[i] = executable_.read(i);
      if (i < std::ssize(results)) {
        results[i] = device_.allocate(type);
        results[i]->write(outputs[i]);
      }
    }
    if (!segment_.faults.empty())
      if (const int64_t fault = Scalar::at(outputs.back(), 0).integer(); fault != 0)
        throw InputError(segment_.faults.at(fault - 1));
    return results;
  }

private:
  const frontend::Segment &segment_;
  runtime::Executable &executable_;
  session::Device &device_;
  std::vector<ir::ParameterRole> roles_;
};

} // namespace

std::unique_ptr<Launcher> makeTileLauncher(session::Variant &variant, session::Device &device) {
  return std::make_unique<TileLauncher>(variant, device);
}

} // namespace quadrel::core::detail
