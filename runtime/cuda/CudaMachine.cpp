#include "runtime/cuda/CudaMachine.hpp"

#include "lib/mapped/Frame.hpp"
#include "runtime/cuda/Kernels.hpp"
#include "runtime/cuda/Probe.hpp"

#include <bit>
#include <utility>

namespace quadrel::runtime {
namespace {

using namespace api;
using mapped::Index;

constexpr int64_t tileAlignment = 256;
constexpr int64_t warpsPerBlock = 4;
constexpr int64_t unitsPerJob = 1024;

/// One warp's part of a move: `units` of the move's, from `first` on.
struct Job {
  enum Flag : std::int32_t { FromHost = 1, ToHost = 2, Immediate = 4 };

  int64_t from = 0;
  int64_t to = 0;
  int64_t fromStep = 0;
  int64_t toStep = 0;
  int64_t unitsPerPiece = 0;
  int64_t first = 0;
  std::int32_t units = 0;
  std::int16_t unitBytes = 0;
  std::int16_t flags = 0;
};

constexpr const char *exchangeText = R"(
struct Job {
  long long from, to, fromStep, toStep, unitsPerPiece, first;
  int units;
  short unitBytes, flags;
};

template <typename Unit> __device__ void move(const Job &job, long long host) {
  const long long from = job.from + (job.flags & 1 ? host : 0);
  const long long to = job.to + (job.flags & 2 ? host : 0);
  for (int i = threadIdx.x % 32; i < job.units; i += 32) {
    const long long piece = (job.first + i) / job.unitsPerPiece;
    const long long unit = (job.first + i) % job.unitsPerPiece;
    ((Unit *)(to + piece * job.toStep))[unit] =
        job.flags & 4 ? (Unit)job.from : ((const Unit *)(from + piece * job.fromStep))[unit];
  }
}

extern "C" __global__ void quadrel_exchange(const Job *jobs, long long count, long long host) {
  const long long index = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (index >= count)
    return;
  const Job job = jobs[index];
  if (job.unitBytes == 8)
    move<long long>(job, host);
  else if (job.unitBytes == 4)
    move<int>(job, host);
  else if (job.unitBytes == 2)
    move<short>(job, host);
  else
    move<char>(job, host);
}
)";

struct LoadedKernel {
  LoadedKernel(const std::string &image, const char *name) {
    constexpr std::string_view action = "load a graph's code";
    Handle handle = nullptr;
    check(driver().cuModuleLoadData(&handle, image.c_str()), action);
    module = {handle, driver().cuModuleUnload};
    check(driver().cuModuleGetFunction(&function, handle, name), action);
  }

  template <typename... Arguments>
  void launch(const Stream &stream, int64_t threads, int64_t block, Arguments... arguments) const {
    std::array<void *, sizeof...(arguments)> pointers{&arguments...};
    check(driver().cuLaunchKernel(function, ceilDiv(threads, block), 1, 1, block, 1, 1, 0,
                                  stream.handle(), pointers.data(), nullptr),
          "launch a step of a graph");
  }

  Owned module{nullptr, nullptr};
  Handle function = nullptr;
};

/// All that is on the GPU. It is made, used and destroyed within a ContextScope.
class Resident {
public:
  Resident(const mapped::Executable &executable, const CudaOptions &options)
      : executable_(executable),
        exchange_(compileToCubin(exchangeText, probeGpu(options.ordinal).arch), "quadrel_exchange"),
        fault_(sizeof(mapped::Fault), "a graph") {
    placeTiles();
    uploadJobs();
    uploadImages();
    clearFault();
    for (const mapped::Library &library : executable.libraries)
      libraries_.push_back({std::make_unique<CudaExecutable>(library.onGpu, options),
                            allocate(library.onGpu->inputs, options.ordinal),
                            allocate(library.onGpu->outputs, options.ordinal)});
  }

  void exchange(Index exchange, DevicePointer host) const {
    if (const int64_t count = firstJob_[exchange + 1] - firstJob_[exchange]; count > 0)
      exchange_.launch(stream_, count * 32, warpsPerBlock * 32,
                       jobs_.address() + (firstJob_[exchange] * sizeof(Job)), count, host);
  }

  void write(Index index, const std::byte *from) {
    if (const int64_t bytes = executable_.exchanges[index].hostBytes; bytes > 0) {
      stream_.upload(staging(bytes), from, bytes);
      exchange(index, staging(bytes));
    }
  }

  void read(Index index, std::byte *to) {
    if (const int64_t bytes = executable_.exchanges[index].hostBytes; bytes > 0) {
      exchange(index, staging(bytes));
      stream_.download(to, staging(bytes), bytes);
    }
    wait();
  }

  void compute(Index superstep) {
    const auto calls = static_cast<std::int32_t>(executable_.supersteps[superstep].calls.size());
    const auto workers = static_cast<std::int32_t>(images_[superstep].workers());
    vertices_->launch(stream_, int64_t{calls} * workers, mapped::vertexBlockThreads,
                      imageAddresses_[superstep], calls, workers, fault_.address());
    mayHaveFailed_ = true;
  }

  void callLibrary(Index index) {
    const mapped::Library &library = executable_.libraries[index];
    const LoadedLibrary &loaded = libraries_[index];
    const auto exchangeAll = [&](const std::vector<Index> &exchanges, const auto &arrays) {
      for (size_t i = 0; i < arrays.size(); ++i)
        exchange(exchanges[i], reinterpret_cast<DevicePointer>(arrays[i].data()));
    };
    exchangeAll(library.inputs, loaded.inputs);
    loaded.device->enqueue({loaded.inputs, loaded.outputs}, streamNumber());
    exchangeAll(library.outputs, loaded.outputs);
  }

  void wait() {
    stream_.synchronize();
    if (!std::exchange(mayHaveFailed_, false))
      return;
    mapped::Fault fault;
    stream_.download(&fault, fault_.address(), sizeof fault);
    if (fault.site < 0)
      return;
    clearFault();
    const auto step =
        std::ranges::upper_bound(imageAddresses_, fault.frame) - imageAddresses_.begin() - 1;
    images_[step].raise(fault, imageAddresses_[step]);
  }

private:
  struct LoadedLibrary {
    std::unique_ptr<CudaExecutable> device;
    std::vector<GpuArray> inputs;
    std::vector<GpuArray> outputs;
  };

  GpuStream streamNumber() const { return reinterpret_cast<GpuStream>(stream_.handle()); }

  std::vector<GpuArray> allocate(const std::vector<cuda::Port> &ports, int ordinal) const {
    std::vector<GpuArray> arrays;
    for (const cuda::Port &port : ports) {
      const auto memory = std::make_shared<Memory>(port.type.byteSize(), "a library operation");
      arrays.emplace_back(port.type.dtype, port.type.shape, ordinal, streamNumber(),
                          asPointer(memory->address()), memory);
    }
    return arrays;
  }

  void placeTiles() {
    const int64_t top = roundUp(executable_.report.target.tileBytes, tileAlignment);
    int64_t bytes = 0;
    for (const int64_t first : executable_.firstAddress) {
      const int64_t start = first / tileAlignment * tileAlignment;
      tiles_.push_back(bytes - start);
      bytes += top - start;
    }
    memory_ = Memory(bytes, "a graph's variables");
    stream_.fill(memory_.address(), 0, bytes);
    for (uint64_t &tile : tiles_)
      tile += memory_.address();
  }

  void addJobs(const mapped::Move &move, std::vector<Job> &jobs) const {
    const bool isImmediate = move.fromTile == mapped::immediateTile;
    Job job{.from =
                move.from + (move.fromTile < 0 ? 0 : static_cast<int64_t>(tiles_[move.fromTile])),
            .to = move.to + (move.toTile < 0 ? 0 : static_cast<int64_t>(tiles_[move.toTile])),
            .fromStep = move.fromStep,
            .toStep = move.toStep};
    job.flags = (move.fromTile == mapped::hostTile ? Job::FromHost : 0) |
                (move.toTile == mapped::hostTile ? Job::ToHost : 0) |
                (isImmediate ? Job::Immediate : 0);
    const uint64_t bits =
        (isImmediate ? 0 : job.from) | job.to | move.bytes | move.fromStep | move.toStep;
    job.unitBytes = 1 << std::countr_zero(bits | 8);
    job.unitsPerPiece = move.bytes / job.unitBytes;
    for (const int64_t units = job.unitsPerPiece * move.count; job.first < units;
         job.first += unitsPerJob) {
      job.units = static_cast<std::int32_t>(std::min(unitsPerJob, units - job.first));
      jobs.push_back(job);
    }
  }

  void uploadJobs() {
    std::vector<Job> jobs;
    for (const mapped::Exchange &exchange : executable_.exchanges) {
      for (const mapped::Move &move : exchange.moves)
        addJobs(move, jobs);
      firstJob_.push_back(std::ssize(jobs));
    }
    const auto bytes = static_cast<int64_t>(jobs.size() * sizeof(Job));
    jobs_ = Memory(bytes, "a graph's exchanges");
    if (bytes > 0)
      stream_.upload(jobs_.address(), jobs.data(), bytes);
  }

  void uploadImages() {
    if (executable_.supersteps.empty())
      return;
    vertices_.emplace(executable_.code.text, mapped::vertexEntry);
    int64_t bytes = 0;
    for (const mapped::Superstep &step : executable_.supersteps) {
      imageAddresses_.push_back(bytes);
      bytes += roundUp(images_.emplace_back(executable_, step, tiles_).bytes(), 16);
    }
    state_ = Memory(bytes, "a graph's vertices");
    std::vector<std::byte> all(bytes);
    for (size_t i = 0; i < images_.size(); ++i) {
      const uint64_t offset =
          std::exchange(imageAddresses_[i], imageAddresses_[i] + state_.address());
      images_[i].write(imageAddresses_[i], all.data() + offset);
    }
    stream_.upload(state_.address(), all.data(), bytes);
  }

  void clearFault() {
    const mapped::Fault none;
    stream_.upload(fault_.address(), &none, sizeof none);
  }

  /// Where the host's side of an exchange lies on the GPU.
  DevicePointer staging(int64_t bytes) {
    if (bytes > stagingBytes_) {
      stream_.synchronize();
      staging_ = Memory(stagingBytes_ = bytes, "a graph's host copies");
    }
    return staging_.address();
  }

  const mapped::Executable &executable_;
  Stream stream_;
  LoadedKernel exchange_;
  std::optional<LoadedKernel> vertices_;
  Memory fault_;
  bool mayHaveFailed_ = false;
  Memory memory_;
  /// Where address 0 of each tile would be.
  std::vector<uint64_t> tiles_;
  Memory jobs_;
  Axes firstJob_{0};
  Memory state_;
  std::vector<mapped::Image> images_;
  std::vector<uint64_t> imageAddresses_;
  Memory staging_;
  int64_t stagingBytes_ = 0;
  std::vector<LoadedLibrary> libraries_;
};

class CudaMachine final : public Machine {
public:
  CudaMachine(const mapped::Executable &executable, const CudaOptions &options)
      : context_(primaryContext(options.ordinal)) {
    const ContextScope scope(context_);
    resident_.emplace(executable, options);
  }
  ~CudaMachine() override {
    const ContextScope scope(context_);
    resident_.reset();
  }

  void exchange(Index exchange) override { call(&Resident::exchange, exchange, 0); }
  void write(Index exchange, const std::byte *from) override {
    call(&Resident::write, exchange, from);
  }
  void read(Index exchange, std::byte *to) override { call(&Resident::read, exchange, to); }
  void compute(Index superstep) override { call(&Resident::compute, superstep); }
  void callLibrary(Index library) override { call(&Resident::callLibrary, library); }
  void wait() override { call(&Resident::wait); }

private:
  template <typename Method, typename... Arguments>
  void call(Method method, Arguments... arguments) {
    const ContextScope scope(context_);
    std::invoke(method, *resident_, arguments...);
  }

  Handle context_;
  std::optional<Resident> resident_;
};

} // namespace

std::unique_ptr<Machine> makeCudaMachine(const mapped::Executable &executable,
                                         const CudaOptions &options) {
  return std::make_unique<CudaMachine>(executable, options);
}

} // namespace quadrel::runtime
