#include "runtime/cuda/RunQueue.hpp"

#include <utility>

namespace quadrel::runtime {

RunQueue::~RunQueue() {
  if (lastEnd_)
    api::driver().cuEventSynchronize(lastEnd_->handle());
}

std::shared_ptr<const Event> RunQueue::add(const Stream &stream,
                                           const std::function<void()> &launch) {
  const bool isTimed = timesEvery_ || !timedEnd_ || count_ < 4 || count_ % 64 == 0;
  ++count_;
  if (lastEnd_)
    stream.await(*lastEnd_);
  if (isTimed)
    timedStart_.record(stream);
  launch();
  lastEnd_ = std::make_shared<const Event>(isTimed);
  lastEnd_->record(stream);
  if (isTimed)
    timedEnd_ = lastEnd_;
  return lastEnd_;
}

std::optional<double> RunQueue::drain() {
  if (lastEnd_)
    std::exchange(lastEnd_, nullptr)->synchronize();
  if (!timedEnd_)
    return std::nullopt;
  return std::exchange(timedEnd_, nullptr)->secondsSince(timedStart_);
}

} // namespace quadrel::runtime
