#include "session/core/GpuLauncher.hpp"

#include "runtime/cuda/CopyCorner.hpp"
#include "runtime/cuda/CudaBuffer.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/GpuStorage.hpp"

#include <utility>

namespace quadrel::core::detail {

using runtime::DevicePointer;
using runtime::GpuStorage;

const GpuArray *GpuLauncher::Resident::copyOf(const GpuArray &argument, GpuStream stream) {
  constexpr int runsToSettle = 8;
  constexpr DevicePointer widestAccess = 16;
  const DevicePointer address = GpuStorage::of(argument).address();
  if (const DevicePointer last = std::exchange(lastAddress, address);
      (!canMove && last != 0 && last != address) || address % widestAccess != 0)
    runsLeft = runsToSettle;
  if (runsLeft == 0) {
    copy.reset();
    return nullptr;
  }
  --runsLeft;
  if (!copy)
    copy.emplace(argument.type(), argument.shape(), argument.gpu(), deviceStream);
  if (stream != deviceStream)
    copy->share();
  runtime::copyCorner(argument, *copy, stream);
  return &*copy;
}

GpuLauncher::GpuLauncher(session::Variant &variant, int gpu)
    : segment_(variant.segment), executable_(*variant.gpu()), gpu_(gpu),
      none_(DType::U8, {0}, gpu, deviceStream), run_{.log = std::make_shared<runtime::FaultLog>()} {
  const std::vector<ir::ParameterRole> roles = segment_.module.roles();
  run_.inputs.assign(roles.size(), none_);
  for (size_t i = 0; i < roles.size(); ++i)
    if (roles[i] == ir::ParameterRole::Resident)
      residents_.push_back({i, executable_.canMove(i)});
  const ir::Function &function = segment_.function();
  int64_t bytes = 0;
  for (const ir::Function::Output &output : function.outputs()) {
    const TensorType &type = function.type(output.value);
    const bool isNew = type.size() > 0 && !segment_.module.updates.contains(std::ssize(results_));
    results_.push_back(isNew ? &type : nullptr);
    bytes += isNew ? type.byteSize() : 0;
  }
  run_.outputs.assign(results_.size(), none_);
  runtime::widenPool(bytes, results_.size());
}

GpuArray GpuLauncher::borrowed(const TensorType &type, std::uintptr_t address,
                               GpuStream stream) const {
  return {type.dtype, type.shape, gpu_, stream, runtime::asPointer(address), {}};
}

void GpuLauncher::setAddress(size_t parameter, std::uintptr_t address, GpuStream stream) {
  const ir::Function &function = segment_.function();
  if (GpuArray &array = run_.inputs[parameter];
      GpuStorage::of(array).address() != address || array.stream() != stream)
    array = borrowed(function.type(function.parameters()[parameter]), address, stream);
}

std::vector<GpuArray> GpuLauncher::enqueue(GpuStream stream,
                                           std::span<const std::uintptr_t> results) {
  runtime::releaseFinishedRuns();
  run_.log->raise();
  // The arguments that were copied come back, and the results go to the caller alone.
  std::vector<std::pair<size_t, GpuArray>> copied;
  std::vector<GpuArray> made;
  const auto tidy = [&] {
    for (auto &[parameter, argument] : copied)
      run_.inputs[parameter] = std::move(argument);
    run_.checksAfter.clear();
    for (size_t i = 0; i < results_.size(); ++i)
      if (results_[i] != nullptr)
        made.push_back(std::exchange(run_.outputs[i], none_));
  };
  try {
    for (Resident &resident : residents_)
      if (const GpuArray *copy = resident.copyOf(run_.inputs[resident.parameter], stream))
        copied.emplace_back(resident.parameter,
                            std::exchange(run_.inputs[resident.parameter], *copy));
    // Reading a result then waits for its own run, and not for those that were enqueued later.
    for (size_t i = 0; i < results_.size(); ++i)
      if (const TensorType *type = results_[i])
        run_.outputs[i] = i < results.size()
                              ? borrowed(*type, results[i], stream)
                              : GpuStorage::withoutStream({type->dtype, type->shape, gpu_, stream});
    if (!segment_.faults.empty())
      run_.checksAfter.push_back(
          {run_.outputs.back(), 1,
           [faults = faults_](int64_t, int64_t fault) { return faults->at(fault - 1); }});
    executable_.enqueueOver(run_, stream);
  } catch (...) {
    tidy();
    throw;
  }
  tidy();
  return made;
}

Launcher::Buffers GpuLauncher::launch(const Buffers &parameters) {
  for (size_t i = 0; i < parameters.size(); ++i)
    if (parameters[i])
      set(i, static_cast<const runtime::CudaBuffer &>(*parameters[i]).array());
  std::vector<GpuArray> made = enqueue(deviceStream);
  std::ranges::fill(run_.inputs, none_);
  Buffers results(segment_.outputs.size());
  auto next = made.begin();
  for (size_t i = 0; i < results.size(); ++i)
    if (results_[i] != nullptr)
      results[i] = std::make_shared<runtime::CudaBuffer>(std::move(*next++));
  return results;
}

} // namespace quadrel::core::detail
