#include "runtime/cuda/CudaExecutable.hpp"

#include "lib/frontend/Segment.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "runtime/cuda/Bindings.hpp"
#include "runtime/cuda/CapturedRuns.hpp"
#include "runtime/cuda/Communicator.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "runtime/cuda/Ports.hpp"
#include "runtime/cuda/Profiler.hpp"
#include "runtime/cuda/Range.hpp"
#include "runtime/cuda/RunQueue.hpp"
#include "runtime/cuda/StagingStream.hpp"
#include "runtime/cuda/Tuner.hpp"

#include <future>
#include <utility>

namespace quadrel::runtime {
namespace {

void logTrial(const Trial &trial) {
  std::string verdict = fmt::format("{:.2f} us", trial.seconds * 1e6);
  if (!trial.isRight || !trial.failure.empty())
    verdict = trial.failure.empty() ? fmt::format("wrong by {:.1e}", trial.error) : trial.failure;
  if (trial.programSeconds)
    verdict += fmt::format(", program {:.1f} us", *trial.programSeconds * 1e6);
  fmt::print(stderr, "{} x {} | {} | {}{}\n", trial.count, trial.task, trial.candidate, verdict,
             trial.isChosen ? ", chosen" : "");
}

void requireType(const cuda::Port &port, const Array &array) {
  if (const TensorType found{array.type(), array.shape()}; found != port.type)
    fail("input '{}': expected {}, found {}", port.name, toString(port.type), toString(found));
}

std::vector<DevicePointer> addressesOf(const std::vector<GpuArray> &arrays) {
  std::vector<DevicePointer> addresses;
  addresses.reserve(arrays.size());
  for (const GpuArray &array : arrays)
    addresses.push_back(GpuStorage::of(array).address());
  return addresses;
}

/// The arrays for the ports that do not lie in bound buffers.
std::vector<GpuArray> unboundOf(const std::vector<GpuArray> &arrays,
                                const std::vector<cuda::Port> &ports) {
  std::vector<GpuArray> kept;
  for (size_t i = 0; i < ports.size(); ++i)
    if (!ports[i].isBound())
      kept.push_back(arrays.at(i));
  return kept;
}

/// Whether the run may write to an array that is to be checked as it was before.
bool overwritesChecked(const StreamRun &run, const BoundBuffers &buffers) {
  return std::ranges::any_of(run.checksBefore, [&](const RangeCheck &check) {
    const DevicePointer start = GpuStorage::of(check.values).address();
    const auto overlaps = [&](const GpuArray &array) {
      return overlap(start, check.values.byteSize(), GpuStorage::of(array).address(),
                     array.byteSize());
    };
    return std::ranges::any_of(run.outputs, overlaps) ||
           std::ranges::any_of(buffers.entries, overlaps, &BoundBuffers::Entry::array);
  });
}

bool mayTune() {
  const char *setting = std::getenv("QUADREL_TUNE");
  return setting == nullptr || std::string_view(setting) != "0";
}

GraphRecipe recipeFor(const Problems &problems, const Memory &workspace) {
  return {.choiceOf = [&problems](const cuda::Task &task) -> const Choice & {
            return problems.choiceOf(task);
          },
          .workspace = workspace.address(),
          .branches = problems.branches.value_or(false)};
}

std::unique_ptr<Wait> guardRun(const Site &site) {
  return site.communicator ? site.communicator->guardRun() : nullptr;
}

/// The program with one choice for each of its tasks.
struct Instance {
  Instance(Site &site, const Problems &problems)
      : workspace(problems.workspaceBytes(), "a library's workspace"),
        graph(site, site.program.main, recipeFor(problems, workspace)), ports(site, graph) {}

  Memory workspace;
  CudaGraph graph;
  Ports ports;
  /// Set when a buffer has moved that the graph's nodes cannot follow.
  bool isStale = false;
};

} // namespace

class CudaExecutable::State : public std::enable_shared_from_this<State> {
public:
  State(std::shared_ptr<const cuda::Program> compiled, Handle context, const CudaOptions &options)
      : program(std::move(compiled)), site(*program, context, options.cache),
        ordinal(options.ordinal), bindings(*program, ordinal), observe_(options.observe) {
    if (!observe_ && std::getenv("QUADREL_TUNING_LOG") != nullptr)
      observe_ = logTrial;
    const std::shared_ptr<WeightStore> store =
        options.weights ? options.weights : makeWeightStore();
    site.communicator = options.communicator;
    problems_.emplace(site);
    isTuned_ = options.tune && mayTune();
    if (!isTuned_)
      problems_->guess();
    // The kernels that are already chosen compile while the weights load.
    std::future<void> compiling =
        std::async(std::launch::async, [&] { site.kernels.compile(problems_->sources()); });
    newWeightBytes = site.loadWeights(*store);
    compiling.get();
    if (isTuned_)
      runtime::tune(site, *problems_, observe_);
    instance();
  }

  void tune() {
    if (std::exchange(isTuned_, true) || !mayTune())
      return;
    ownStream();
    instance_.reset();
    captured_.reset();
    const SavedPorts saved(site);
    problems_->forgetGuesses();
    runtime::tune(site, *problems_, observe_);
  }

  std::vector<cuda::KernelTime> profile() {
    using Role = ir::ParameterRole;
    ownStream();
    // The memory that a run brought for itself may be gone by now.
    const bool isBound = !bindings.isEmpty();
    if (isBound) {
      const std::shared_ptr<const BoundBuffers> buffers = bindings.current();
      pointAt(*buffers);
      buffers->orderRun(site.stream);
    }
    instance().ports.moveHome();
    const SavedPorts saved(site);
    const ScratchParameters scratch(site,
                                    {Role::Mutable, isBound ? Role::Mutable : Role::Resident});
    return timeKernels(site, recipeFor(*problems_, instance().workspace), [&] {
      isBound ? scratch.copyValues() : scratch.clear();
      saved.restore();
    });
  }

  /// Gives the site the buffers' addresses.
  void pointAt(const BoundBuffers &buffers) {
    Instance &ready = instance();
    for (const BoundBuffers::Entry &entry : buffers.entries) {
      const DevicePointer address = GpuStorage::of(entry.array).address();
      if (std::exchange(site.addresses.buffers[entry.buffer], address) != address)
        ready.isStale |= !ready.graph.canMove(entry.buffer);
    }
  }

  /// The program's own graph, at the site's present addresses.
  const CudaGraph &graph() {
    Instance &ready = instance();
    if (ready.isStale)
      ready.graph = CudaGraph(site, program->main, recipeFor(*problems_, ready.workspace));
    ready.isStale = false;
    ready.graph.followAddresses();
    return ready.graph;
  }

  /// Builds it if need be, so that the device outlives a tuning that fails.
  Instance &instance() {
    if (!instance_) {
      const Range range("quadrel: compile");
      problems_->guess();
      const Kernels::Sources sources = problems_->sources();
      site.kernels.compile(sources);
      site.kernels.unloadAllBut(sources);
      instance_.emplace(site, *problems_);
      site.stream.synchronize();
    }
    return *instance_;
  }

  int64_t scratchBytes() const { return program->arenaBytes + problems_->workspaceBytes(); }

  /// Adds the run and its checks to the stream, and to `retained` what it needs of this device.
  void launch(const StreamRun &run, const BoundBuffers &buffers, FaultRecord *faults,
              const Stream &stream, Retained &retained) {
    Instance &ready = instance();
    pointAt(buffers);
    const Range range("quadrel: run");
    const std::vector<DevicePointer> inputs = addressesOf(run.inputs);
    const std::vector<DevicePointer> outputs = addressesOf(run.outputs);
    const auto check = [&](const std::vector<RangeCheck> &checks) {
      if (!checks.empty())
        faults->enqueue(site, checks, stream);
    };
    if (const std::optional<uint64_t> id = stream.captureId()) {
      const std::shared_ptr<CapturedRuns> runs = capturedRuns(*id);
      check(run.checksBefore);
      runs->add(ready.graph, recipeFor(*problems_, ready.workspace), inputs, outputs, stream);
      check(run.checksAfter);
      for (const size_t counter : run.runCounters)
        runs->advanceCounter(inputs[counter], stream);
      runs->retainKernels();
      retained.objects.push_back(runs);
      return;
    }
    // The host then launches the checks while the GPU is already at work.
    const bool checksLater = !overwritesChecked(run, buffers);
    if (!checksLater)
      check(run.checksBefore);
    if (ready.isStale)
      graph();
    retained.end = queue_.add(stream, [&] {
      ready.ports.connect(inputs, outputs, stream, [&] { graph().launch(stream); });
      if (checksLater)
        check(run.checksBefore);
      check(run.checksAfter);
    });
  }

  /// Adds the run to a stream, after the work on its arrays and on `buffers`.
  void enqueue(const StreamRun &run, const std::shared_ptr<const BoundBuffers> &buffers,
               GpuStream handle) {
    const Stream stream(handle);
    const StreamRun ordered{.inputs = unboundOf(run.inputs, program->inputs),
                            .outputs = unboundOf(run.outputs, program->outputs),
                            .checksBefore = run.checksBefore,
                            .checksAfter = run.checksAfter,
                            .log = run.log};
    enqueueInOrder(ordered, buffers, site.context, stream,
                   [&](FaultRecord *faults, Retained &retained) {
                     const Turn turn(*this);
                     launch(run, *buffers, faults, stream, retained);
                   });
  }

  /// The site's own stream, after every run that was added to another.
  const Stream &ownStream() {
    lastSeconds = queue_.drain().value_or(lastSeconds);
    return site.stream;
  }

  std::shared_ptr<const BoundBuffers> boundBuffers() {
    const std::scoped_lock lock(mutex);
    return bindings.current();
  }

  /// Holds the device, in its context.
  struct Turn {
    explicit Turn(State &state) : lock(state.mutex), scope(state.site.context) {}

    std::scoped_lock<std::mutex> lock;
    ContextScope scope;
  };

  std::shared_ptr<const cuda::Program> program;
  Site site;
  int ordinal;
  Bindings bindings;
  std::mutex mutex;

  double lastSeconds = 0;
  int64_t newWeightBytes = 0;

private:
  std::shared_ptr<CapturedRuns> capturedRuns(uint64_t captureId) {
    std::shared_ptr<CapturedRuns> runs = captureId == lastCaptureId_ ? captured_.lock() : nullptr;
    if (!runs)
      captured_ = runs = std::make_shared<CapturedRuns>(site, *problems_, shared_from_this());
    lastCaptureId_ = captureId;
    return runs;
  }

  std::function<void(const Trial &)> observe_;
  bool isTuned_ = false;
  std::optional<Problems> problems_;
  std::optional<Instance> instance_;
  /// Of the latest capture. The callers' graphs own them.
  std::weak_ptr<CapturedRuns> captured_;
  uint64_t lastCaptureId_ = 0;
  /// It comes last, so that it waits for the runs before what they use is destroyed.
  RunQueue queue_{!isStraight(program->main)};
};

void compileKernels(const cuda::Program &program, const Cache &cache) {
  Kernels::Sources all;
  for (const cuda::Source &source : program.sources)
    all.insert(&source);
  if (program.preparer)
    all.insert(&*program.preparer);
  Kernels(program, cache).compile(all);
}

CudaExecutable::CudaExecutable(std::shared_ptr<const cuda::Program> program,
                               const CudaOptions &options) {
  Handle context = primaryContext(options.ordinal);
  const ContextScope scope(context);
  state_ = std::make_shared<State>(std::move(program), context, options);
}

CudaExecutable::~CudaExecutable() {
  const ContextScope scope(state_->site.context);
  state_.reset();
  releaseFinishedRuns();
}

void CudaExecutable::tune() {
  const State::Turn turn(*state_);
  state_->tune();
  state_->instance();
}

std::vector<cuda::KernelTime> CudaExecutable::profile() {
  const State::Turn turn(*state_);
  return state_->profile();
}

void CudaExecutable::write(std::size_t input, const Array &array) {
  const cuda::Port &port = state_->program->inputs.at(input);
  requireType(port, array);
  if (port.isBound())
    fail("'{}' takes a buffer, and no array", port.name);
  const State::Turn turn(*state_);
  state_->instance().ports.moveHome();
  if (port.address)
    state_->ownStream().upload(state_->site.addresses.of(*port.address), array.data(),
                               array.byteSize());
}

void CudaExecutable::bind(std::size_t parameter, std::shared_ptr<Buffer> buffer) {
  const State::Turn turn(*state_);
  state_->bindings.bind(parameter, buffer);
}

void CudaExecutable::execute() {
  const State::Turn turn(*state_);
  const Stream &stream = state_->ownStream();
  const std::shared_ptr<const BoundBuffers> buffers = state_->bindings.current();
  state_->pointAt(*buffers);
  state_->instance().ports.moveHome();
  const CudaGraph &graph = state_->graph();
  buffers->orderRun(stream);
  const Range range("quadrel: run");
  const auto wait = guardRun(state_->site);
  const auto start = std::chrono::steady_clock::now();
  graph.launch(stream);
  stream.synchronize();
  state_->lastSeconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Array CudaExecutable::read(std::size_t output) {
  const cuda::Port &port = state_->program->outputs.at(output);
  if (port.isBound())
    fail("'{}' overwrites a parameter, so it is read from that buffer", port.name);
  Array array(port.type.dtype, port.type.shape);
  const State::Turn turn(*state_);
  state_->instance().ports.moveHome();
  if (port.address)
    state_->ownStream().download(array.data(), state_->site.addresses.of(*port.address),
                                 array.byteSize());
  return array;
}

void CudaExecutable::enqueue(const StreamRun &run, GpuStream stream) {
  const ContextScope scope(state_->site.context);
  state_->enqueue(run, state_->boundBuffers(), stream);
}

void CudaExecutable::enqueueOver(const StreamRun &run, GpuStream stream) {
  const cuda::Program &program = *state_->program;
  const ContextScope scope(state_->site.context);
  const auto buffers = std::make_shared<BoundBuffers>();
  buffers->entries.reserve(program.inputs.size());
  for (size_t i = 0; i < program.inputs.size(); ++i)
    if (const cuda::Port &port = program.inputs[i]; port.isBound() && port.address)
      buffers->entries.push_back(
          {port.address->buffer, run.inputs[i], port.role == ir::ParameterRole::Mutable});
  state_->enqueue(run, buffers, stream);
  buffers->entries.clear();
}

bool CudaExecutable::canMove(std::size_t parameter) const {
  const std::optional<cuda::Address> &address = state_->program->inputs.at(parameter).address;
  const State::Turn turn(*state_);
  return !address || state_->instance().graph.canMove(address->buffer);
}

std::vector<Array> CudaExecutable::run(const std::vector<Array> &inputs) {
  const cuda::Program &program = *state_->program;
  const ContextScope scope(state_->site.context);
  const std::shared_ptr<StagingStream> staging = StagingStream::acquire(state_->site.context);
  const GpuStream stream = addressOf(staging->stream.handle());
  releaseFinishedRuns();
  const std::shared_ptr<const BoundBuffers> buffers = state_->boundBuffers();
  const GpuArray none(DType::U8, {0}, state_->ordinal, stream, nullptr, nullptr);
  const auto arrayFor = [&](const cuda::Port &port) {
    return port.address && !port.isBound()
               ? GpuArray(port.type.dtype, port.type.shape, state_->ordinal, stream)
               : none;
  };
  StreamRun run;
  for (const cuda::Port &port : program.inputs) {
    const Array &array = inputs.at(run.inputs.size());
    if (!port.isBound())
      requireType(port, array);
    if (const DevicePointer to = GpuStorage::of(run.inputs.emplace_back(arrayFor(port))).address())
      staging->upload(to, bytesOf(array));
  }
  std::ranges::transform(program.outputs, std::back_inserter(run.outputs), arrayFor);
  buffers->orderRun(staging->stream);
  {
    const State::Turn turn(*state_);
    Retained unused;
    state_->launch(run, *buffers, nullptr, staging->stream, unused);
  }
  const auto wait = guardRun(state_->site);

  std::vector<Array> outputs;
  outputs.reserve(program.outputs.size());
  for (const cuda::Port &port : program.outputs)
    outputs.push_back(port.isBound() ? frontend::placeholder(port.type.dtype, port.type.shape)
                                     : Array(port.type.dtype, port.type.shape));
  staging->download(outputs, addressesOf(run.outputs));
  return outputs;
}

double CudaExecutable::lastRunSeconds() const {
  const State::Turn turn(*state_);
  state_->ownStream();
  return state_->lastSeconds;
}

int64_t CudaExecutable::kernelCount() const {
  const State::Turn turn(*state_);
  return state_->instance().graph.kernelCount();
}

int64_t CudaExecutable::scratchBytes() const {
  const State::Turn turn(*state_);
  return state_->scratchBytes();
}

int64_t CudaExecutable::newWeightBytes() const { return state_->newWeightBytes; }

} // namespace quadrel::runtime
