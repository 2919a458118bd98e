// Runs one compiled variant over buffers, by position. A call looks up no name and chooses no
// variant, so its cost is a little for each argument.
#pragma once

#include "runtime/Buffer.hpp"
#include "session/Variants.hpp"

namespace quadrel::core::detail {

/// The stream on which all of a Device's buffers are allocated, copied and run.
inline constexpr std::uintptr_t deviceStream = 0;

class Launcher {
public:
  /// A null buffer stands for an empty tensor.
  using Buffers = std::vector<std::shared_ptr<runtime::Buffer>>;

  virtual ~Launcher() = default;

  /// Takes a buffer for each parameter of the variant's module, and gives one for each of the
  /// model's outputs, which is null if it overwrites a parameter. The caller holds the variant's
  /// lock.
  virtual Buffers launch(const Buffers &parameters) = 0;
};

/// Waits for each run.
std::unique_ptr<Launcher> makeTileLauncher(session::Variant &variant, session::Device &device);

} // namespace quadrel::core::detail
