// Asks cuDNN for engines that can run a graph, and runs them.
#include "runtime/cuda/CudnnGraph.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace quadrel::runtime {
namespace {

using namespace api;

/// Whether an engine gives the same result every time, at the precision that was asked for.
bool isExact(const CudnnDescriptor &config, bool allowsTensorCores) {
  const std::vector<CudnnDescriptor> engine =
      config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (engine.empty())
    return false;
  std::vector<int> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(
      engine[0].get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::span(notes)));
  return std::ranges::none_of(notes, [&](int note) {
    return (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allowsTensorCores) ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  });
}

class CudnnPlan final : public LibraryPlan {
public:
  CudnnPlan(Handle handle, const CudnnDescriptor &config, const Addresses &addresses)
      : handle_(handle), addresses_(addresses) {
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config})
        .finalize()
        .get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
             std::span(&workspaceBytes_, 1));
  }

  bool isUsable() const { return plan_.isValid() && workspaceBytes_ <= mostWorkspaceBytes; }
  int64_t workspaceBytes() const override { return workspaceBytes_; }

  bool enqueue(const cuda::Launch &call, DevicePointer workspace) const override {
    std::vector<void *> pointers;
    for (const cuda::Address address : cudnnOperandsOf(call))
      pointers.push_back(asPointer(addresses_.of(address)));
    float scale = 1;
    if (const auto *attention = std::get_if<cuda::AttentionCall>(&call)) {
      scale = static_cast<float>(attention->scale);
      pointers.push_back(&scale);
    }
    Axes numbers(pointers.size());
    std::iota(numbers.begin(), numbers.end(), 1);
    CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, numbers)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, asPointer(workspace))
        .finalize();
    return pack.isValid() &&
           cudnn()->cudnnBackendExecute(handle_, plan_.handle(), pack.handle()) == 0;
  }

private:
  Handle handle_;
  const Addresses &addresses_;
  CudnnDescriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  int64_t workspaceBytes_ = 0;
};

class CudnnLibrary final : public Library {
public:
  CudnnLibrary(std::shared_ptr<void> handle, const Addresses &addresses)
      : handle_(std::move(handle)), addresses_(addresses) {}

  std::shared_ptr<const LibraryPlan> plan(const cuda::Launch &call, int rank) override {
    constexpr int64_t mostEngines = 64;
    const auto *convolution = std::get_if<cuda::ConvolutionCall>(&call);
    // Each plan for attention is compiled, and the first is cuDNN's best guess.
    if (convolution == nullptr && rank > 0)
      return nullptr;
    const bool allowsTensorCores = convolution == nullptr || convolution->tf32 ||
                                   isHalf(addresses_.typeOf(convolution->input.address.buffer));
    const CudnnDescriptor graph = cudnnGraphOf(handle_.get(), call, addresses_);
    for (const int mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK})
      for (const CudnnDescriptor &config :
           CudnnDescriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
               .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
               .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
               .finalize()
               .get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, mostEngines))
        if (isExact(config, allowsTensorCores) && rank-- == 0) {
          auto plan = std::make_shared<CudnnPlan>(handle_.get(), config, addresses_);
          return plan->isUsable() ? plan : nullptr;
        }
    return nullptr;
  }

private:
  std::shared_ptr<void> handle_;
  const Addresses &addresses_;
};

} // namespace

std::unique_ptr<Library> openCudnn(const Addresses &addresses, const Stream &stream) {
  static auto *const idle = new IdleList<void>();
  const auto handle = cudnn() != nullptr ? borrowHandle(*idle, cudnn()->cudnnCreate) : nullptr;
  if (!handle || cudnn()->cudnnSetStream(handle.get(), stream.handle()) != 0)
    return nullptr;
  return std::make_unique<CudnnLibrary>(handle, addresses);
}

} // namespace quadrel::runtime
