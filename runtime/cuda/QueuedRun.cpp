#include "runtime/cuda/QueuedRun.hpp"

#include <deque>
#include <map>
#include <mutex>

namespace quadrel::runtime {
namespace {

using namespace api;
using Run = std::shared_ptr<const QueuedRun>;

/// Owns the runs that are not over.
class Registry {
public:
  /// Returns the stream's oldest run if the host should wait for it.
  Run add(uint64_t stream, Run run) {
    constexpr size_t leastDepth = 4;
    constexpr int64_t mostBytes = int64_t{1} << 30;
    const std::scoped_lock lock(mutex_);
    Queue &queue = queues_[stream];
    queue.bytes += run->retainedBytes();
    queue.runs.push_back(std::move(run));
    return queue.runs.size() > leastDepth && queue.bytes > mostBytes ? queue.runs.front() : nullptr;
  }

  /// Takes a run back from a graph that is being destroyed. This is called on a thread of the
  /// driver's, where the run cannot be destroyed, as no call to the driver is allowed.
  void takeBack(Run run) {
    const std::scoped_lock lock(takenBackMutex_);
    takenBack_.push_back(std::move(run));
  }

  std::vector<Run> takeFinished() {
    std::vector<Run> finished;
    {
      const std::scoped_lock lock(takenBackMutex_);
      finished.swap(takenBack_);
    }
    const std::scoped_lock lock(mutex_);
    for (auto &[stream, queue] : queues_)
      for (; !queue.runs.empty() && queue.runs.front()->hasFinished(); queue.runs.pop_front()) {
        queue.bytes -= queue.runs.front()->retainedBytes();
        finished.push_back(std::move(queue.runs.front()));
      }
    std::erase_if(queues_, [](const auto &entry) { return entry.second.runs.empty(); });
    return finished;
  }

private:
  struct Queue {
    std::deque<Run> runs;
    int64_t bytes = 0;
  };

  std::mutex mutex_;
  /// By the stream's id.
  std::map<uint64_t, Queue> queues_;
  /// It is never held during a call to the driver, whose thread takes it.
  std::mutex takenBackMutex_;
  std::vector<Run> takenBack_;
};

/// It is never destroyed: at exit, the driver and Python may be gone.
Registry &registry() {
  static auto *const instance = new Registry();
  return *instance;
}

/// The graph that is being captured, and each graph instantiated from it, will own the run.
void giveToGraph(const Stream &stream, const Run &run) {
  constexpr std::string_view action = "add a run to the captured graph";
  Handle graph = stream.capturePoint().graph;
  const auto takeBack = [](void *given) {
    const std::unique_ptr<Run> owner(static_cast<Run *>(given));
    registry().takeBack(std::move(*owner));
  };
  Handle object = nullptr;
  check(driver().cuUserObjectCreate(&object, new Run(run), takeBack, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        action);
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), action);
}

} // namespace

Run QueuedRun::mark(Handle context, const Stream &stream, Retained retained) {
  const Run run = std::make_shared<QueuedRun>(context, stream, std::move(retained));
  if (run->isCaptured())
    giveToGraph(stream, run);
  else if (const Run oldest = registry().add(stream.id(), run))
    oldest->wait();
  return run;
}

QueuedRun::QueuedRun(Handle context, const Stream &stream, Retained retained)
    : context_(context), capture_(stream.captureId()), finished_(retained.end),
      retained_(std::move(retained)) {
  if (finished_)
    return;
  finished_ = std::make_shared<Event>(capture_.has_value());
  if (capture_) {
    finished_->recordAtEachLaunch(stream);
    captured_.emplace().record(stream);
  } else {
    finished_->record(stream);
  }
}

QueuedRun::~QueuedRun() {
  const ContextScope scope(context_);
  retained_ = {};
}

bool QueuedRun::awaitsLaunch() const { return capture_ && !finished_->wasRecorded(); }

bool QueuedRun::hasFinished() const {
  const ContextScope scope(context_);
  return finished_->hasHappened();
}

void QueuedRun::wait() const { finished_->synchronize(); }

void QueuedRun::holdBack(const Stream &stream) const {
  const std::optional<uint64_t> capture = stream.captureId();
  if (!capture)
    stream.await(*finished_);
  else if (capture == capture_)
    stream.await(*captured_);
  else
    wait(); // A graph cannot depend on work outside it.
}

void releaseFinishedRuns() { registry().takeFinished(); }

} // namespace quadrel::runtime
