#include "runtime/cuda/Profiler.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/api/Tools.hpp"

#include <mutex>
#include <utility>

namespace quadrel::runtime {
namespace {

using namespace api;

void checkCupti(int status) {
  const char *reason = "an unknown error";
  if (status == 0)
    return;
  cupti().cuptiGetResultString(status, &reason);
  fail<DeviceError>("cannot time kernels, perhaps because another profiler is running: {}", reason);
}

/// Records every kernel that the process runs while it lives. CUPTI serves one at a time.
class Recorder {
public:
  Recorder() : turn_(turns) {
    checkCupti(cupti().cuptiActivityRegisterCallbacks(lend, collect));
    checkCupti(cupti().cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  }
  Recorder(const Recorder &) = delete;
  Recorder &operator=(const Recorder &) = delete;
  ~Recorder() { cupti().cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL); }

  /// Those that have finished since the last call, in the order of their starts.
  std::vector<cuda::KernelTime> take() const { // NOLINT(*-convert-member-functions-to-static)
    checkCupti(cupti().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    const std::scoped_lock lock(mutex);
    std::ranges::stable_sort(kernels, {}, &cuda::KernelTime::startNs);
    return std::exchange(kernels, {});
  }

private:
  static void lend(std::uint8_t **buffer, size_t *bytes, size_t *mostRecords) {
    *bytes = size_t{1} << 20;
    *buffer = new (std::nothrow) std::uint8_t[*bytes]();
    *mostRecords = 0;
  }

  static void collect(Handle, std::uint32_t, std::uint8_t *buffer, size_t, size_t bytes) {
    const std::scoped_lock lock(mutex);
    for (Handle at = nullptr; cupti().cuptiActivityGetNextRecord(buffer, bytes, &at) == 0;)
      if (const auto &record = *static_cast<const KernelActivity *>(at);
          record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && record.name != nullptr &&
          record.start != 0)
        kernels.push_back({.kernel = record.name,
                           .stream = record.streamId,
                           .startNs = static_cast<int64_t>(record.start),
                           .endNs = static_cast<int64_t>(record.end)});
    delete[] buffer;
  }

  static inline std::mutex turns;
  /// Guards `kernels`, which CUPTI fills from a thread of its own.
  static inline std::mutex mutex;
  static inline std::vector<cuda::KernelTime> kernels;
  std::scoped_lock<std::mutex> turn_;
};

std::string nameOfKernel(Handle node) {
  constexpr std::string_view action = "name a kernel";
  KernelNodeParams params;
  check(driver().cuGraphKernelNodeGetParams_v2(node, &params), action);
  const char *name = nullptr;
  check(params.func != nullptr ? driver().cuFuncGetName(&name, params.func)
                               : driver().cuKernelGetName(&name, params.kern),
        action);
  return name;
}

/// Under CUPTI the host hands over a graph so slowly that its first kernels would wait for the
/// rest. This keeps the stream busy meanwhile.
void holdBack(Site &site, const CudaGraph &graph) {
  static const cuda::Source source{"holdBack", R"(
extern "C" __global__ void holdBack(i64 cycles) {
  for (const i64 start = clock64(); clock64() - start < cycles;) {}
}
)"};
  int64_t cycles = 4'000'000 + (20'000 * graph.kernelCount());
  void *parameter = &cycles;
  check(driver().cuLaunchKernel(site.kernels.function(source), 1, 1, 1, 1, 1, 1, 0,
                                site.stream.handle(), &parameter, nullptr),
        "time kernels");
}

int64_t bytesOf(const cuda::Program &program, const cuda::Task &task) {
  std::set<cuda::BufferId> buffers(task.inputs.begin(), task.inputs.end());
  buffers.insert(task.results.begin(), task.results.end());
  int64_t bytes = 0;
  for (const cuda::BufferId buffer : buffers)
    bytes += program.buffers[buffer].byteSize();
  return bytes;
}

} // namespace

std::vector<cuda::KernelTime> timeKernels(Site &site, GraphRecipe recipe,
                                          const std::function<void()> &reset) {
  // The tasks that use a kernel launch it in turn, and again on each trip of a loop.
  struct Users {
    std::vector<const cuda::Task *> tasks;
    size_t launches = 0;
  };
  std::map<std::string, Users> users;
  std::map<const cuda::Task *, int64_t> indices;
  recipe.observe = [&](const cuda::Task &task, Handle node) {
    users[nameOfKernel(node)].tasks.push_back(&task);
    indices.emplace(&task, std::ssize(indices));
  };
  const Recorder recorder;
  const CudaGraph graph(site, site.program.main, recipe);
  std::vector<cuda::KernelTime> kernels;
  for (int run = 0; run < 2; ++run) {
    reset();
    holdBack(site, graph);
    graph.launch(site.stream);
    site.stream.synchronize();
    kernels = recorder.take();
  }

  std::erase_if(kernels, [&](const auto &kernel) { return !users.contains(kernel.kernel); });
  for (cuda::KernelTime &kernel : kernels) {
    Users &its = users[kernel.kernel];
    const cuda::Task &task = *its.tasks[its.launches++ % its.tasks.size()];
    kernel.task = task.name;
    kernel.candidate = task.candidates[recipe.choiceOf(task).candidate].name;
    kernel.sources = task.sources;
    kernel.taskIndex = indices[&task];
    kernel.flops = task.flops;
    kernel.bytes = bytesOf(site.program, task);
  }
  return kernels;
}

} // namespace quadrel::runtime
