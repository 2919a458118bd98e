#include "lib/support/Parallel.hpp"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#ifdef QUADREL_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace quadrel {
namespace {

#ifdef QUADREL_THREAD_SANITIZER
/// Shows the thread sanitizer, which cannot see into oneTBB, that tasks follow their fork and come
/// before its end. It is shown no order among them, so it still finds their races.
class Fork {
public:
  Fork() { __tsan_release(&start_); }
  ~Fork() { __tsan_acquire(&end_); }

  class Task {
  public:
    explicit Task(Fork &fork) : fork_(fork) { __tsan_acquire(&fork_.start_); }
    ~Task() { __tsan_release(&fork_.end_); }

  private:
    Fork &fork_;
  };

private:
  size_t start_ = 0;
  size_t end_ = 0;
};
#else
struct Fork {
  struct Task {
    explicit Task(Fork &) {}
  };
};
#endif

} // namespace

void inParallel(size_t count, const std::function<void(size_t)> &work) {
  Fork fork;
  const auto call = [&](size_t index) {
    const Fork::Task task(fork);
    // A call that waits for parallel work of its own may hold a lock, so it must not take up
    // another.
    tbb::this_task_arena::isolate([&] { work(index); });
  };
  tbb::parallel_for(size_t{0}, count, call, tbb::simple_partitioner());
}

void inParallelRanges(size_t count, size_t grain, const std::function<void(size_t, size_t)> &work) {
  Fork fork;
  tbb::parallel_for(tbb::blocked_range<size_t>(0, count, grain), [&](const auto &range) {
    const Fork::Task task(fork);
    work(range.begin(), range.end());
  });
}

struct Threads::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

Threads::Threads(int count)
    : arena_(std::make_unique<Arena>(count > 0 ? count : int{Arena::automatic})) {}

Threads::~Threads() = default;

void Threads::run(const std::function<void()> &work) {
  Fork fork;
  arena_->execute([&] {
    const Fork::Task task(fork);
    work();
  });
}

} // namespace quadrel
