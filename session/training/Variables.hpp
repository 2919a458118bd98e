#pragma once

#include "lib/train/Forward.hpp"
#include "quadrel/TrainingSession.hpp"
#include "session/Device.hpp"

namespace quadrel::session {

/// All that training changes, by name: the weights, the optimiser's slots and the step's scalars.
/// Each is on the host until a step needs it, and from then on in a buffer.
class Variables {
public:
  Variables(const train::WeightTable &weights, const Optimizer &optimizer, uint64_t seed);

  /// The weights as they are now, in the model's types. Those in buffers are read on demand.
  train::WeightTable weights() const;
  /// A master weight is in its own type.
  Array read(const std::string &name) const;
  NamedArrays readAll() const;

  /// Moves variables to the device, in those types. A slot that is new starts as zeros.
  void moveTo(Device &device, const std::map<std::string, TensorType> &types);
  /// Of a variable that is on the device.
  std::shared_ptr<runtime::Buffer> buffer(const std::string &name) const;

  /// Why they are not the values of these variables, if they are not.
  std::optional<std::string> mismatch(const NamedArrays &values) const;
  /// Slots that `values` lacks become zeros.
  void writeAll(const NamedArrays &values);

  /// Whether a weight has this value, or else a master of it does.
  bool holds(const std::string &name, const Array &value) const;
  bool isWeight(const std::string &name) const { return types_.contains(name); }

private:
  using Place = std::variant<std::shared_ptr<const ir::Weight>, std::shared_ptr<runtime::Buffer>>;

  static Array read(const Place &place);

  /// Of the weights, as the model has them.
  std::map<std::string, TensorType> types_;
  std::vector<std::string> slots_;
  std::map<std::string, Place> places_;
};

} // namespace quadrel::session
