#pragma once

#include "quadrel/graph/Graph.hpp"
#include "quadrel/graph/ProfileValue.hpp"

#include <chrono>
#include <functional>

namespace quadrel {

/// Defined in quadrel/Report.hpp, which needs C++20.
struct Report;

namespace detail {
struct Compiled;
class EngineState;
} // namespace detail
} // namespace quadrel

namespace poplar {

/// Gives or takes a stream's elements, one copy at a time.
class StreamCallback {
public:
  enum class Result : std::uint8_t { Success, NotAvailable };

  virtual ~StreamCallback() = default;

  /// Fills or reads the copy's elements. complete() follows each call.
  virtual void fetch(void *elements) = 0;
  virtual void complete() {}
  /// Quadrel never fetches ahead, so it calls neither of these.
  virtual Result prefetch(void * /*elements*/) { return Result::NotAvailable; }
  virtual void invalidatePrefetched() {}
};

/// A StreamCallback, or anything that can be called with a `void *`.
class StreamCallbackHandle {
public:
  template <typename Callback, typename = typename std::enable_if<
                                   std::is_base_of<StreamCallback, Callback>::value>::type>
  StreamCallbackHandle(std::unique_ptr<Callback> callback) {
    const std::shared_ptr<StreamCallback> shared(std::move(callback));
    call_ = [shared](void *elements) {
      shared->fetch(elements);
      shared->complete();
    };
  }
  template <typename Callable,
            typename = decltype(std::declval<Callable &>()(static_cast<void *>(nullptr)))>
  StreamCallbackHandle(Callable callable) {
    const auto shared = std::make_shared<Callable>(std::move(callable));
    call_ = [shared](void *elements) { (*shared)(elements); };
  }

private:
  friend class Engine;

  std::function<void(void *)> call_;
};

/// Hears how many of the compiler's stages are done, and how many there are.
using ProgressFunc = std::function<void(int, int)>;

/// A graph and its programs, compiled.
class QUADREL_API Executable {
public:
  /// For a cache: only the same build of Quadrel reads it back, and another throws an InputError.
  void serialize(std::ostream &stream) const;
  static Executable deserialize(std::istream &stream);

private:
  friend struct detail::Access;

  std::shared_ptr<const detail::Compiled> compiled_;
};

/// Throws for any misuse that can be seen without data, and DoesNotFit for a full tile.
/// docs/graph-api.md lists the options and the environment variables that it heeds.
QUADREL_API Executable compileGraph(const Graph &graph, ArrayRef<program::Program> programs,
                                    const OptionFlags &options = {},
                                    const ProgressFunc &progress = {},
                                    const DebugContext &debugContext = {});

/// Whether a graph fits its tiles, and what it costs to run each of the programs once.
QUADREL_API quadrel::Report checkGraph(const Graph &graph, ArrayRef<program::Program> programs,
                                       const OptionFlags &options = {});

/// Runs an executable's programs. Variables keep their values from one run to the next. One thread
/// uses it at a time.
class QUADREL_API Engine {
public:
  using ProgressFunc = poplar::ProgressFunc;

  explicit Engine(const Executable &executable, const OptionFlags &options = {});
  Engine(const Graph &graph, ArrayRef<program::Program> programs, const OptionFlags &options = {},
         const ProgressFunc &progress = {}, const DebugContext &debugContext = {})
      : Engine(compileGraph(graph, programs, options, progress, debugContext)) {}
  Engine(const Graph &graph, const program::Program &program, const OptionFlags &options = {},
         const ProgressFunc &progress = {}, const DebugContext &debugContext = {})
      : Engine(graph, ArrayRef<program::Program>(&program, 1), options, progress, debugContext) {}
  Engine(Engine &&other) noexcept;
  Engine &operator=(Engine &&other) noexcept;
  ~Engine();

  /// Gives every variable and every vertex its initial value.
  void load(const Device &device);
  /// Programs are numbered in the order given.
  void run(unsigned program = 0, const std::string &debugName = {});
  void loadAndRun(const Device &device, unsigned program = 0) {
    load(device);
    run(program);
  }

  /// Each copy takes the next elements of the buffer, and after the last starts again. Here, and
  /// in host reads and writes, a buffer has the elements of each replica in turn.
  void connectStream(const std::string &handle, void *begin, void *end);
  /// Every copy uses the same elements.
  void connectStream(const std::string &handle, void *elements);
  template <typename T> void connectStream(const std::string &handle, std::vector<T> &buffer) {
    connectStream(handle, buffer.data(), buffer.data() + buffer.size());
  }
  void connectStreamToCallback(const std::string &handle, StreamCallbackHandle callback);
  /// For one replica alone.
  void connectStream(const std::string &handle, unsigned replica, void *begin, void *end);
  void connectStreamToCallback(const std::string &handle, unsigned replica,
                               StreamCallbackHandle callback);
  // Each of those also takes the stream itself.
  void connectStream(const DataStream &stream, void *begin, void *end) {
    connectStream(stream.handle(), begin, end);
  }
  void connectStream(const DataStream &stream, void *elements) {
    connectStream(stream.handle(), elements);
  }
  template <typename T> void connectStream(const DataStream &stream, std::vector<T> &buffer) {
    connectStream(stream.handle(), buffer);
  }
  void connectStream(const DataStream &stream, unsigned replica, void *begin, void *end) {
    connectStream(stream.handle(), replica, begin, end);
  }
  void connectStreamToCallback(const DataStream &stream, StreamCallbackHandle callback) {
    connectStreamToCallback(stream.handle(), std::move(callback));
  }
  void connectStreamToCallback(const DataStream &stream, unsigned replica,
                               StreamCallbackHandle callback) {
    connectStreamToCallback(stream.handle(), replica, std::move(callback));
  }

  /// The forms with an end check that the buffer is large enough.
  void writeTensor(const std::string &handle, const void *begin, const void *end);
  void writeTensor(const std::string &handle, const void *elements);
  template <typename T> void writeTensor(const std::string &handle, ArrayRef<T> elements) {
    writeTensor(handle, elements.begin(), elements.end());
  }
  template <typename T> void writeTensor(const std::string &handle, const std::vector<T> &buffer) {
    writeTensor(handle, ArrayRef<T>(buffer));
  }
  void readTensor(const std::string &handle, void *begin, void *end);
  void readTensor(const std::string &handle, void *elements);
  template <typename T> void readTensor(const std::string &handle, std::vector<T> &buffer) {
    readTensor(handle, buffer.data(), buffer.data() + buffer.size());
  }

  void copyToRemoteBuffer(const void *elements, const std::string &handle, std::size_t row,
                          unsigned replica = 0);
  void copyFromRemoteBuffer(const std::string &handle, void *elements, std::size_t row,
                            unsigned replica = 0);

  /// The stream must outlive the runs.
  void setPrintTensorStream(std::ostream &stream);

  /// The report of the last run; before any, that of checkGraph().
  quadrel::Report report() const;
  /// Memory, and the cycles of the profiled runs. {"showExecutionSteps", "true"} lists every step.
  void printProfileSummary(std::ostream &stream, const OptionFlags &options = {}) const;
  void enableExecutionProfiling();
  void disableExecutionProfiling();
  void resetExecutionProfile();
  /// The target, the names of the ops, and the memory of each tile.
  ProfileValue getGraphProfile() const;
  /// The cycles of the profiled runs, in all and by op. On a GPU, their number and their time.
  ProfileValue getExecutionProfile() const;
  /// Those ops as CSV: when each starts if they are laid end to end, and how long it takes.
  void reportIntervals(std::ostream &stream) const;

  /// The host's time, and the target's cycles in all the runs so far. A GPU has none of those.
  struct TimerTimePoint {
    std::chrono::steady_clock::time_point host;
    std::uint64_t cycles;
  };
  TimerTimePoint getTimeStamp() const;
  /// What passed between two, for people.
  std::string reportTiming(const TimerTimePoint &start, const TimerTimePoint &end) const;

private:
  std::unique_ptr<detail::EngineState> state_;
};

} // namespace poplar

namespace quadrel {
using poplar::checkGraph;
using poplar::compileGraph;
using poplar::Engine;
using poplar::Executable;
using poplar::ProgressFunc;
using poplar::StreamCallback;
using poplar::StreamCallbackHandle;
} // namespace quadrel
