#include "pjrt/Client.hpp"
#include "pjrt/Table.hpp"

#include <condition_variable>
#include <deque>
#include <thread>

namespace quadrel::pjrt {
namespace {

/// A thread that calls back as each event happens, so that no caller waits for the GPU. Events
/// happen in the order in which they were made.
class Notifier {
public:
  Notifier() {
    std::thread([this] { serve(); }).detach();
  }

  void add(core::Event event, OnReady callback, void *argument) {
    const std::lock_guard lock(mutex_);
    requests_.push_back({std::move(event), callback, argument});
    wakes_.notify_one();
  }

private:
  struct Request {
    core::Event event;
    OnReady callback;
    void *argument;
  };

  Request next() {
    std::unique_lock lock(mutex_);
    wakes_.wait(lock, [&] { return !requests_.empty(); });
    Request request = std::move(requests_.front());
    requests_.pop_front();
    return request;
  }

  [[noreturn]] void serve() {
    for (;;) {
      const Request request = next();
      Error *error = nullptr;
      try {
        request.event.wait();
      } catch (...) {
        error = currentError();
      }
      request.callback(error, request.argument);
    }
  }

  std::mutex mutex_;
  std::condition_variable wakes_;
  std::deque<Request> requests_;
};

bool hasHappened(const Event &event) { return !event.pending || event.pending->hasHappened(); }

/// It also throws if the device has failed.
void await(const Event &event) {
  if (event.pending)
    event.pending->wait();
}

void callWhenReady(const Event_OnReady &call) {
  if (hasHappened(*call.event)) {
    await(*call.event);
    call.callback(nullptr, call.user_arg);
    return;
  }
  // It is never destroyed, since its thread runs until the process ends.
  static auto *const notifier = new Notifier();
  notifier->add(*call.event->pending, call.callback, call.user_arg);
}

} // namespace

void addEvents(Table &table) {
  table.add([](Event_Destroy &call) { delete call.event; });
  table.add([](Event_IsReady &call) { call.is_ready = hasHappened(*call.event); });
  table.add([](Event_Error &call) { await(*call.event); });
  table.add([](Event_Await &call) { await(*call.event); });
  table.add([](Event_OnReady &call) { callWhenReady(call); });
}

} // namespace quadrel::pjrt
