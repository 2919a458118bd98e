#pragma once

#include "lib/cuda/KernelTime.hpp"
#include "lib/cuda/Program.hpp"
#include "lib/storage/Cache.hpp"
#include "runtime/Executable.hpp"
#include "runtime/cuda/StreamRun.hpp"

#include <functional>

namespace quadrel::runtime {

/// Prepared weights on one GPU. Devices that are given the same store share each weight that they
/// prepare in the same way. Safe from many threads.
class WeightStore;
std::shared_ptr<WeightStore> makeWeightStore();

class Communicator;

/// What the tuner found out about one candidate for a task.
struct Trial {
  std::string task;
  /// How many of the program's tasks are like this one.
  int64_t count = 0;
  std::string candidate;
  /// Why it could not run, if it could not.
  std::string failure;
  /// Against the task's plainest candidate.
  double error = 0;
  bool isRight = false;
  double seconds = 0;
  /// The whole program's time with it, if it was a finalist.
  std::optional<double> programSeconds;
  bool isChosen = false;
};

struct CudaOptions {
  int ordinal = 0;
  /// For compiled kernels and tuning results. The recent ones also stay in the process.
  Cache cache;
  /// Give every variant of a model the same store. If null, the device has its own.
  std::shared_ptr<WeightStore> weights;
  /// For a program whose placement uses NCCL.
  std::shared_ptr<Communicator> communicator;
  /// Whether to time each step's candidates. If not, a step takes its cached choice or its first.
  /// QUADREL_TUNE=0 overrides it, and tune().
  bool tune = true;
  /// Hears of each trial. By default they go to standard error, if QUADREL_TUNING_LOG is set.
  std::function<void(const Trial &)> observe;
};

/// Compiles into the cache every kernel that the tuner might choose. It needs NVRTC, and no GPU.
void compileKernels(const cuda::Program &program, const Cache &cache);

/// A program on a GPU, as one CUDA graph over one arena. Every failure of the GPU or its
/// libraries, running out of memory included, is a DeviceError. It is safe from many threads, whose
/// runs take turns on the GPU.
class CudaExecutable final : public Executable {
public:
  /// Compiles and tunes the kernels, and prepares and uploads the weights.
  explicit CudaExecutable(std::shared_ptr<const cuda::Program> program,
                          const CudaOptions &options = {});
  ~CudaExecutable() override;

  void write(std::size_t input, const Array &array) override;
  /// The buffer is a CudaBuffer. Kernels use it where it lies. Binding another compiles nothing:
  /// the next run updates the graph's nodes, or builds them again if a library call, a branch or a
  /// loop touches the parameter.
  void bind(std::size_t parameter, std::shared_ptr<Buffer> buffer) override;
  void execute() override;
  Array read(std::size_t output) override;

  /// A whole run from the host. Its copies overlap the kernels of other threads' runs. The entries
  /// for resident and mutable parameters are ignored, and an output that overwrites one is a
  /// placeholder.
  std::vector<Array> run(const std::vector<Array> &inputs);
  /// Adds a run to a stream, and does not wait. It follows the work on its arrays and buffers, and
  /// keeps them until it has finished. If the stream is capturing, the caller's graph keeps all
  /// that it needs.
  void enqueue(const StreamRun &run, GpuStream stream);
  /// As enqueue(), with the run's own inputs in place of the buffers that are bound. It does not
  /// retain those, so whatever next uses their memory must follow it on the same stream.
  void enqueueOver(const StreamRun &run, GpuStream stream);
  /// Whether a parameter's buffer can change without the graph being built again.
  bool canMove(std::size_t parameter) const;
  /// Tunes a device that was made without. Its inputs, outputs and buffers are kept.
  void tune();
  /// Runs the program to time its kernels. Its inputs, outputs and buffers are kept.
  std::vector<cuda::KernelTime> profile();

  /// The time of the last run that was timed, with no copy to or from the host. It waits for the
  /// last run.
  double lastRunSeconds() const;
  /// The kernels that one run launches; a branch or a loop counts each of its blocks once.
  int64_t kernelCount() const;
  /// The arena and the libraries' workspace.
  int64_t scratchBytes() const;
  /// The weights that it uploaded, rather than found in the store.
  int64_t newWeightBytes() const;

private:
  class State;
  std::shared_ptr<State> state_;
};

} // namespace quadrel::runtime
