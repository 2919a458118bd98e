#include "compiler/cuda/shard/GpuCosts.hpp"

#include "compiler/cuda/shard/Sharded.hpp"

namespace quadrel::compiler::gpu {
namespace {

// Rough figures for a card, for NCCL over NVLink, and for PCIe 4. They only rank the ways to shard.
constexpr double launchNanoseconds = 2e3;
constexpr double transferNanoseconds = 10e3;
constexpr double memoryBytesPerNanosecond = 2e3;
constexpr double linkBytesPerNanosecond = 200;
constexpr double hostBytesPerNanosecond = 25;
constexpr double halfMacsPerNanosecond = 250e3;
constexpr double otherMacsPerNanosecond = 20e3;
/// Products are fastest on whole vectors.
constexpr int64_t grain = 8;

std::optional<IterationSpace> spaceOf(const KernelProgram &program, const Kernel &kernel) {
  std::optional<IterationSpace> space = spaceWithoutCopies(program, kernel);
  if (space)
    for (Axis &axis : space->axes)
      axis.grain = grain;
  return space;
}

} // namespace

GpuCosts::GpuCosts(const KernelProgram &program, int64_t memoryBytes)
    : DeviceCosts({.usesCollectives = true, .streams = true}), program_(program),
      memoryBytes_(std::max<int64_t>(memoryBytes, 1)), tensors_(taskTensorsOf(program)),
      workload_{tensors_} {
  const std::set<TensorId> bound = boundTensorsOf(program);
  for (const Step &step : program.main.steps) {
    const auto *kernel = std::get_if<Kernel>(&step);
    const std::optional<IterationSpace> space =
        kernel == nullptr || updatesInPart(program, step, bound) ? std::nullopt
                                                                 : spaceOf(program, *kernel);
    std::set<TensorId> reads;
    forEachOperand(step, [&](const Operand &read) { reads.insert(read.tensor); });
    const Task &task = tasks_.emplace_back(space.value_or(IterationSpace()),
                                           std::vector(reads.begin(), reads.end()));
    workload_.tasks.push_back(
        {space ? TaskKind::Compute : TaskKind::Control, task.space, task.reads, resultsOf(step)});
    if (space)
      for (const TensorId result : kernel->results)
        tensors_[result].info.type.shape = space->resultShape();
  }
  for (int64_t port = 0; port < std::ssize(program.outputs); ++port)
    if (const std::optional<Operand> &output = program.outputs[port].operand)
      tensors_[output->tensor].outputs.emplace_back(port, output->view);
}

bool GpuCosts::allows(size_t task, const Division &division) const {
  const auto &kernel = std::get<Kernel>(program_.main.steps[task]);
  const IterationSpace &space = tasks_[task].space;
  // A group's channels are too few to be worth dividing.
  const auto *convolve = std::get_if<ir::Convolve>(&kernel.anchor);
  if (convolve != nullptr && convolve->groups > 1 && division.axis != 0)
    return false;
  const bool isProduct = convolve != nullptr || std::holds_alternative<ir::Contract>(kernel.anchor);
  if (space.reducedAxis() == division.axis && !(isProduct && isFloat(kernel.anchorType)))
    return false;
  return cutOf(kernel, space, division).has_value();
}

double GpuCosts::workCycles(size_t task, const Box &window) const {
  const Step &step = program_.main.steps[task];
  const TaskView &own = workload_.tasks[task];
  const auto *kernel = std::get_if<Kernel>(&step);
  const auto bytesOf = [&](const std::vector<TensorBox> &boxes) {
    int64_t bytes = 0;
    for (const auto &[tensor, box] : boxes)
      bytes += tensors_[tensor].bytesOf(box);
    return static_cast<double>(bytes);
  };
  // A gather reads only what it writes, however large its table.
  const bool gathers = kernel != nullptr && std::holds_alternative<ir::Gather>(kernel->anchor);
  const double written = bytesOf(resultsOf(own, window, tensors_));
  const double bytes = written + (gathers ? written : bytesOf(needsOf(own, window, tensors_)));
  double arithmetic = 0;
  if (kernel != nullptr)
    arithmetic = static_cast<double>(multiplyAddsOf(*kernel)) /
                 (isHalf(kernel->anchorType) ? halfMacsPerNanosecond : otherMacsPerNanosecond) *
                 static_cast<double>(window.volume()) /
                 static_cast<double>(elementCount(own.space.extents()));
  return launchNanoseconds + std::max(arithmetic, bytes / memoryBytesPerNanosecond);
}

double GpuCosts::meetingCycles(int64_t bytes, int64_t /*ways*/) const {
  return transferNanoseconds + (static_cast<double>(bytes) / linkBytesPerNanosecond);
}

double GpuCosts::pipelineCycles(int64_t stages) const {
  int64_t outputBytes = 0;
  for (const Port &output : program_.outputs)
    outputBytes += output.overwrites ? 0 : output.type.byteSize();
  return (static_cast<double>(stages - 1) * transferNanoseconds) +
         meetingCycles(outputBytes, stages);
}

StageLimits GpuCosts::stageLimits(const Sharding & /*sharding*/, int64_t activeBytes) const {
  return {.weightBytes = memoryBytes_,
          .activeBytes = activeBytes,
          .overflowCycles = 1 / hostBytesPerNanosecond,
          .linkCycles = 1 / linkBytesPerNanosecond};
}

} // namespace quadrel::compiler::gpu
