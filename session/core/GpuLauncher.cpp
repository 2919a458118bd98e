#include "runtime/cuda/CopyCorner.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/GpuStorage.hpp"
#include "session/core/Launcher.hpp"

#include <utility>

namespace quadrel::core::detail {
namespace {

using runtime::DevicePointer;
using runtime::GpuStorage;

/// A resident parameter whose address is built into the CUDA graph, as a library call's operand's
/// is. Building the graph again costs far more than a copy, so an argument whose address keeps
/// changing is copied to one place, and only one that has settled is read where it lies.
class PinnedParameter {
public:
  /// The array for the graph to read.
  GpuArray place(const GpuArray &argument) {
    constexpr int runsToSettle = 8;
    const DevicePointer address = GpuStorage::of(argument).address();
    if (const DevicePointer last = std::exchange(lastAddress_, address);
        last != 0 && last != address)
      runsLeft_ = runsToSettle;
    if (runsLeft_ == 0) {
      copy_.reset();
      return argument;
    }
    --runsLeft_;
    if (!copy_)
      copy_.emplace(argument.type(), argument.shape(), argument.gpu(), deviceStream);
    runtime::copyCorner(argument, *copy_, deviceStream);
    return *copy_;
  }

private:
  DevicePointer lastAddress_ = 0;
  int runsLeft_ = 0;
  std::optional<GpuArray> copy_;
};

class GpuLauncher final : public Launcher {
public:
  GpuLauncher(session::Variant &variant, int gpu)
      : segment_(variant.segment), executable_(*variant.gpu()), gpu_(gpu),
        none_(DType::U8, {0}, gpu, deviceStream) {
    const std::vector<ir::ParameterRole> roles = segment_.module.roles();
    pinned_.resize(roles.size());
    for (size_t i = 0; i < roles.size(); ++i)
      if (roles[i] == ir::ParameterRole::Resident && !executable_.canMove(i))
        pinned_[i].emplace();
    const ir::Function &function = segment_.function();
    int64_t bytes = 0;
    for (const ir::Function::Output &output : function.outputs()) {
      const TensorType &type = function.type(output.value);
      const bool isNew = type.size() > 0 && !segment_.module.updates.contains(std::ssize(results_));
      results_.push_back(isNew ? &type : nullptr);
      bytes += isNew ? type.byteSize() : 0;
    }
    runtime::widenPool(bytes, results_.size());
  }

  Buffers launch(const Buffers &parameters) override {
    runtime::releaseFinishedRuns();
    log_->raise();
    runtime::StreamRun run{.log = log_};
    run.inputs.reserve(parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i) {
      const GpuArray &array =
          parameters[i] ? static_cast<const runtime::CudaBuffer &>(*parameters[i]).array() : none_;
      run.inputs.push_back(pinned_[i] ? pinned_[i]->place(array) : array);
    }
    run.outputs.reserve(results_.size());
    // Reading a result then waits for its own run, and not for those that were enqueued later.
    for (const TensorType *type : results_)
      run.outputs.push_back(type != nullptr ? GpuStorage::withoutStream(
                                                  {type->dtype, type->shape, gpu_, deviceStream})
                                            : none_);
    if (!segment_.faults.empty())
      run.checksAfter.push_back(
          {run.outputs.back(), 1,
           [faults = segment_.faults](int64_t, int64_t fault) { return faults.at(fault - 1); }});
    executable_.enqueueOver(run, deviceStream);

    Buffers results(segment_.outputs.size());
    for (size_t i = 0; i < results.size(); ++i)
      if (results_[i] != nullptr)
        results[i] = std::make_shared<runtime::CudaBuffer>(std::move(run.outputs[i]));
    return results;
  }

private:
  const frontend::Segment &segment_;
  runtime::CudaExecutable &executable_;
  int gpu_;
  GpuArray none_;
  std::vector<std::optional<PinnedParameter>> pinned_;
  /// By output, the type of the array that each run allocates for it, or null.
  std::vector<const TensorType *> results_;
  std::shared_ptr<runtime::FaultLog> log_ = std::make_shared<runtime::FaultLog>();
};

} // namespace

std::unique_ptr<Launcher> makeGpuLauncher(session::Variant &variant, int gpu) {
  return std::make_unique<GpuLauncher>(variant, gpu);
}

} // namespace quadrel::core::detail
