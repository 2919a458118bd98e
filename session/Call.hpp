#pragma once

#include "session/Variants.hpp"

namespace quadrel::session {

/// How one run's tensors reach the device, and where its results go. The run loop is the same for
/// every kind.
class Call {
public:
  using Find = std::function<std::shared_ptr<Variant>()>;

  virtual ~Call() = default;

  /// Whether the inputs may be padded to a bucket. See session/Buckets.hpp.
  virtual bool mayPad() const { return true; }

  /// The next segment's variant, which `find` gives for `bindings`. It may first add to them the
  /// values that decide a shape, and may refuse a variant that it cannot run.
  virtual std::shared_ptr<Variant> choose(frontend::Bindings & /*bindings*/, const Find &find) {
    return find();
  }
  /// Runs the variant, whose lock is `lock`, and gives the outputs of its module. One that stays on
  /// the device is a placeholder.
  virtual std::vector<Array> execute(Variant &variant, const frontend::Bindings &bindings,
                                     std::unique_lock<std::mutex> &lock) = 0;
};

/// From the host's memory, and back to it.
class HostCall final : public Call {
public:
  std::vector<Array> execute(Variant &variant, const frontend::Bindings &bindings,
                             std::unique_lock<std::mutex> &lock) override;
};

/// Sets the inputs of a variant that the caller has locked.
void writeArguments(Variant &variant, const frontend::Bindings &bindings);

} // namespace quadrel::session
