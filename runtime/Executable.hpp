#pragma once

#include "runtime/Buffer.hpp"

namespace quadrel::runtime {

/// A compiled ir::Module, loaded on a device with its constants. Parameters and outputs are
/// numbered as in the module. One thread uses it at a time.
class Executable {
public:
  virtual ~Executable() = default;

  /// Sets an input, which must have the compiled type. It stays set until it is written again.
  virtual void write(std::size_t parameter, const Array &array) = 0;
  /// Gives a resident or mutable parameter its buffer, which is of the compiled type and on the
  /// same device. It stays bound until another is, or until null is. A buffer that is bound to a
  /// mutable parameter is bound to no other parameter of the executable.
  virtual void bind(std::size_t parameter, std::shared_ptr<Buffer> buffer) = 0;
  /// Runs the program once, and waits for it.
  virtual void execute() = 0;
  /// An output of the last run that overwrites no parameter. No later run changes it.
  virtual Array read(std::size_t output) = 0;
};

} // namespace quadrel::runtime
