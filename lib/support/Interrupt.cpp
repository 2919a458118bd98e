#include "lib/support/Interrupt.hpp"

#include "quadrel/Error.hpp"
#include "quadrel/Interruptible.hpp"

#include <utility>

namespace quadrel {
namespace {

using Clock = std::chrono::steady_clock;

thread_local Interruptible *innermost = nullptr;

} // namespace

struct detail::Interrupts {
  /// Work ends when any scope around it says so.
  static bool isStopped(Interruptible &scope) {
    if (!scope.stopped_ && Clock::now() - scope.lastAsked_ > std::chrono::milliseconds(100)) {
      scope.stopped_ = scope.shouldStop_();
      scope.lastAsked_ = Clock::now();
    }
    return scope.stopped_ || (scope.outer_ != nullptr && isStopped(*scope.outer_));
  }
};

Interruptible::Interruptible(std::function<bool()> shouldStop)
    : shouldStop_(std::move(shouldStop)), outer_(std::exchange(innermost, this)),
      lastAsked_(Clock::now()) {}

Interruptible::~Interruptible() { innermost = outer_; }

void checkInterrupt() {
  if (innermost != nullptr && detail::Interrupts::isStopped(*innermost))
    throw Error("interrupted");
}

} // namespace quadrel
