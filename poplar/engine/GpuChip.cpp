#include "lib/support/Overloaded.hpp"
#include "lib/tile/Cursor.hpp"
#include "lib/tile/Frame.hpp"
#include "poplar/engine/Chip.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Kernels.hpp"
#include "runtime/cuda/Probe.hpp"

#include <bit>
#include <utility>

namespace quadrel::runtime {
namespace {

using namespace api;
using mapped::DeviceProgram;
using mapped::request::GpuCall;
using tile::ListedExchange;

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

/// The ports that a request has beside the exchanges of its steps.
std::vector<mapped::Port> portsOf(const mapped::Request &request) {
  std::vector<mapped::Port> ports;
  std::visit(Overloaded{[&](const mapped::request::Remote &copy) {
                          if (copy.rows)
                            ports = {*copy.rows};
                        },
                        [&](const mapped::request::Timer &timer) { ports = {timer.result}; },
                        [&](const GpuCall &call) {
                          ports = call.inputs;
                          ports.insert(ports.end(), call.outputs.begin(), call.outputs.end());
                        },
                        [](const auto &) {}},
             request);
  return ports;
}

/// Every exchange that a chip may be asked for. It has all the tiles of its replica.
std::set<const ListedExchange *> exchangesOf(const DeviceProgram &whole,
                                             const tile::Program &program) {
  std::set<const ListedExchange *> all;
  const auto add = [&](const mapped::Port &port) {
    for (const mapped::ExchangePtr &exchange : port.chips)
      all.insert(exchange.get());
  };
  add(whole.initial);
  std::ranges::for_each(whole.replicaIndices, add);
  for (const auto *handles : {&whole.hostReads, &whole.hostWrites})
    for (const auto &[name, port] : *handles)
      add(port);
  tile::forEachStep(program.steps, [&](const tile::Step &step) {
    if (step.request >= 0)
      std::ranges::for_each(portsOf(*whole.requests[step.request]), add);
    if (const auto *superstep = std::get_if<tile::Superstep>(&step.action))
      all.insert(superstep->listed.get());
    else if (const auto *stream = std::get_if<tile::HostStream>(&step.action))
      for (const tile::HostCopy &copy : stream->copies)
        all.insert(copy.listed.get());
    else if (const auto *offChip = std::get_if<tile::OffChip>(&step.action))
      for (const tile::Move &move : offChip->moves)
        all.insert(move.listed.get());
  });
  all.erase(nullptr);
  return all;
}

/// All that is on the GPU. It is made, used and destroyed within a ContextScope.
class Resident {
public:
  Resident(const DeviceProgram &whole, const tile::Program &program, const CudaOptions &options)
      : program_(program),
        exchange_(compileToCubin(exchangeText, probeGpu(options.ordinal).arch), "quadrel_exchange"),
        fault_(sizeof(tile::Fault), "a graph") {
    placeTiles();
    uploadJobs(exchangesOf(whole, program));
    uploadImages();
    clearFault();
    for (const std::shared_ptr<const mapped::Request> &request : whole.requests)
      if (const auto *call = std::get_if<GpuCall>(request.get());
          call != nullptr && !libraries_.contains(call))
        libraries_[call] = {std::make_unique<CudaExecutable>(call->program, options),
                            allocate(call->program->inputs, options.ordinal),
                            allocate(call->program->outputs, options.ordinal)};
  }

  void exchange(const ListedExchange &listed, DevicePointer host) const {
    if (const auto [first, count] = jobsOf_.at(&listed); count > 0)
      exchange_.launch(stream_, count * 32, warpsPerBlock * 32,
                       jobs_.address() + (first * sizeof(Job)), count, host);
  }

  void write(const ListedExchange &listed, const std::byte *from) {
    if (const int64_t bytes = listed.bufferBytes; bytes > 0) {
      stream_.upload(staging(bytes), from, bytes);
      exchange(listed, staging(bytes));
    }
  }

  void read(const ListedExchange &listed, std::byte *to) {
    if (const int64_t bytes = listed.bufferBytes; bytes > 0) {
      exchange(listed, staging(bytes));
      stream_.download(to, staging(bytes), bytes);
    }
    wait();
  }

  /// Exchanges with an array on this GPU, and waits.
  void exchangeWith(const ListedExchange &listed, const GpuArray &array) {
    exchange(listed, addressOf(array.data()));
    wait();
  }

  GpuStream streamNumber() const { return reinterpret_cast<GpuStream>(stream_.handle()); }

  void readElement(const tile::Buffer &buffer, void *to) {
    stream_.download(to, tiles_[buffer.firstTile] + buffer.offset, buffer.elementBytes);
    wait();
  }

  void compute(const tile::ComputeSet &set) {
    const size_t image = imageOf_.at(&set);
    const auto calls = static_cast<std::int32_t>(set.calls.size());
    const auto workers = static_cast<std::int32_t>(images_[image].workers());
    vertices_->launch(stream_, int64_t{calls} * workers, tile::vertexBlockThreads,
                      imageAddresses_[image], calls, workers, fault_.address());
    mayHaveFailed_ = true;
  }

  void callLibrary(const GpuCall &call) {
    const LoadedLibrary &loaded = libraries_.at(&call);
    const auto exchangeAll = [&](const std::vector<mapped::Port> &ports, const auto &arrays) {
      for (size_t i = 0; i < arrays.size(); ++i)
        if (const mapped::ExchangePtr &listed = ports[i].chips.front())
          exchange(*listed, reinterpret_cast<DevicePointer>(arrays[i].data()));
    };
    exchangeAll(call.inputs, loaded.inputs);
    loaded.device->enqueue({loaded.inputs, loaded.outputs}, streamNumber());
    exchangeAll(call.outputs, loaded.outputs);
  }

  void wait() {
    stream_.synchronize();
    if (!std::exchange(mayHaveFailed_, false))
      return;
    tile::Fault fault;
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
    const int64_t top = roundUp(program_.target.tileBytes, tileAlignment);
    int64_t bytes = 0;
    for (const int64_t first : program_.mapping->firstAddress) {
      const int64_t start = first / tileAlignment * tileAlignment;
      tiles_.push_back(bytes - start);
      bytes += top - start;
    }
    memory_ = Memory(bytes, "a graph's variables");
    stream_.fill(memory_.address(), 0, bytes);
    for (uint64_t &tile : tiles_)
      tile += memory_.address();
  }

  void addJobs(const tile::ByteMove &move, std::vector<Job> &jobs) const {
    const bool isImmediate = move.fromTile == tile::immediateTile;
    Job job{.from =
                move.from + (move.fromTile < 0 ? 0 : static_cast<int64_t>(tiles_[move.fromTile])),
            .to = move.to + (move.toTile < 0 ? 0 : static_cast<int64_t>(tiles_[move.toTile])),
            .fromStep = move.fromStep,
            .toStep = move.toStep};
    job.flags = (move.fromTile == tile::offTile ? Job::FromHost : 0) |
                (move.toTile == tile::offTile ? Job::ToHost : 0) |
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

  void uploadJobs(const std::set<const ListedExchange *> &exchanges) {
    std::vector<Job> jobs;
    for (const ListedExchange *listed : exchanges) {
      const int64_t first = std::ssize(jobs);
      for (const tile::ByteMove &move : listed->moves)
        addJobs(move, jobs);
      jobsOf_[listed] = {first, std::ssize(jobs) - first};
    }
    const auto bytes = static_cast<int64_t>(jobs.size() * sizeof(Job));
    jobs_ = Memory(bytes, "a graph's exchanges");
    if (bytes > 0)
      stream_.upload(jobs_.address(), jobs.data(), bytes);
  }

  void uploadImages() {
    int64_t bytes = 0;
    tile::forEachStep(program_.steps, [&](const tile::Step &step) {
      const auto *superstep = std::get_if<tile::Superstep>(&step.action);
      const tile::ComputeSet *set = superstep != nullptr ? superstep->computeSet.get() : nullptr;
      if (set == nullptr || !imageOf_.emplace(set, images_.size()).second)
        return;
      imageAddresses_.push_back(bytes);
      bytes += roundUp(images_.emplace_back(program_, *set, tiles_).bytes(), 16);
    });
    if (images_.empty())
      return;
    vertices_.emplace(program_.mapping->code->text, tile::vertexEntry);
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
    const tile::Fault none;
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

  const tile::Program &program_;
  Stream stream_;
  LoadedKernel exchange_;
  std::optional<LoadedKernel> vertices_;
  Memory fault_;
  bool mayHaveFailed_ = false;
  Memory memory_;
  /// Where address 0 of each tile would be.
  std::vector<uint64_t> tiles_;
  Memory jobs_;
  /// The first of each, and how many.
  std::map<const ListedExchange *, std::pair<int64_t, int64_t>> jobsOf_;
  Memory state_;
  std::vector<tile::Image> images_;
  std::vector<uint64_t> imageAddresses_;
  std::map<const tile::ComputeSet *, size_t> imageOf_;
  Memory staging_;
  int64_t stagingBytes_ = 0;
  std::map<const GpuCall *, LoadedLibrary> libraries_;
};

class GpuChip final : public mapped::Chip, tile::Cursor::Device {
public:
  GpuChip(const DeviceProgram &whole, const tile::Program &program, const CudaOptions &options)
      : whole_(whole), program_(program), cursor_(program, *this), ordinal_(options.ordinal),
        context_(primaryContext(ordinal_)) {
    const ContextScope scope(context_);
    resident_.emplace(whole, program, options);
  }
  ~GpuChip() override {
    const ContextScope scope(context_);
    resident_.reset();
  }

  void begin(size_t entry) override { cursor_.begin(entry); }
  Axes trips() const override { return cursor_.trips(); }
  const tile::Clock &clock() const override { return cursor_.clock; }

  /// It serves its own library calls.
  const tile::Step *advance() override {
    while (const tile::Step *step = cursor_.advance()) {
      const auto *library = std::get_if<GpuCall>(whole_.requests[step->request].get());
      if (library == nullptr)
        return step;
      call(&Resident::callLibrary, *library);
    }
    return nullptr;
  }

  void write(const ListedExchange &exchange, const std::byte *from) override {
    call(&Resident::write, exchange, from);
  }
  void read(const ListedExchange &exchange, std::byte *to) override {
    call(&Resident::read, exchange, to);
  }
  void wait() override { call(&Resident::wait); }

  mapped::Message send(const tile::Move &move) override {
    GpuArray message(DType::U8, {move.listed->bufferBytes}, ordinal_, resident_->streamNumber());
    call(&Resident::exchangeWith, *move.listed, message);
    return message;
  }
  void receive(const tile::Move &move, mapped::Message message) override {
    call(&Resident::exchangeWith, *move.listed, std::get<GpuArray>(message));
  }

private:
  void take(const tile::Step &step) override {
    const auto *superstep = std::get_if<tile::Superstep>(&step.action);
    if (superstep != nullptr && superstep->listed)
      call(&Resident::exchange, *superstep->listed, 0);
    if (superstep != nullptr && superstep->computeSet)
      call(&Resident::compute, *superstep->computeSet);
  }

  Scalar readPredicate(tile::BufferId buffer, DType type) override {
    Scalar value{type};
    call(&Resident::readElement, program_.buffers[buffer], &value.bits);
    return value;
  }

  void release(const tile::Step &) override {}

  template <typename Method, typename... Arguments>
  void call(Method method, const Arguments &...arguments) {
    const ContextScope scope(context_);
    std::invoke(method, *resident_, arguments...);
  }

  const DeviceProgram &whole_;
  const tile::Program &program_;
  tile::Cursor cursor_;
  int ordinal_;
  Handle context_;
  std::optional<Resident> resident_;
};

} // namespace
} // namespace quadrel::runtime

namespace quadrel::mapped {

std::unique_ptr<Chip> makeGpuChip(const DeviceProgram &program, int64_t chip, const Cache &cache,
                                  int ordinal) {
  return std::make_unique<runtime::GpuChip>(
      program, program.system->chips[chip],
      runtime::CudaOptions{.ordinal = ordinal, .cache = cache});
}

} // namespace quadrel::mapped
