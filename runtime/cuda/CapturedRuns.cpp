#include "runtime/cuda/CapturedRuns.hpp"

#include "runtime/cuda/Ports.hpp"

namespace quadrel::runtime {
namespace {

/// While it lives, the site's addresses lie in another arena.
class OtherArena {
public:
  OtherArena(Site &site, const Memory &arena) : site_(site), saved_(site.addresses.buffers) {
    for (size_t i = 0; i < saved_.size(); ++i)
      if (const cuda::Buffer &buffer = site.program.buffers[i]; buffer.isInArena())
        site.addresses.buffers[i] = arena.address() + buffer.offset;
  }
  OtherArena(const OtherArena &) = delete;
  OtherArena &operator=(const OtherArena &) = delete;
  ~OtherArena() { site_.addresses.buffers.swap(saved_); }

private:
  Site &site_;
  std::vector<DevicePointer> saved_;
};

} // namespace

CapturedRuns::CapturedRuns(Site &site, const Problems &problems, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)), site_(site),
      arena_(site.program.arenaBytes, "a captured run's intermediate tensors"),
      workspace_(problems.workspaceBytes(), "a library's workspace") {
  for (const Problem &problem : problems.all)
    code_.insert(problem.choice->plan);
}

void CapturedRuns::add(CudaGraph &graph, GraphRecipe recipe, std::span<const DevicePointer> inputs,
                       std::span<const DevicePointer> outputs, const Stream &stream) {
  recipe.workspace = workspace_.address();
  const OtherArena arena(site_, arena_);
  stream.await(finished_);
  Ports(site_, graph).connect(inputs, outputs, stream, [&] {
    addToCapture(site_, site_.program.main, recipe, stream);
  });
  finished_.record(stream);
}

void CapturedRuns::advanceCounter(DevicePointer counter, const Stream &stream) const {
  // The session counts its runs in the low bits.
  static const cuda::Source source{"advanceCounter", R"(
extern "C" __global__ void advanceCounter(u64 *counter) { *counter += 1ull << 32; }
)"};
  void *parameter = &counter;
  api::check(api::driver().cuLaunchKernel(site_.kernels.function(source), 1, 1, 1, 1, 1, 1, 0,
                                          stream.handle(), &parameter, nullptr),
             "add a run to the captured graph");
}

void CapturedRuns::retainKernels() {
  for (std::shared_ptr<const void> &module : site_.kernels.modules())
    code_.insert(std::move(module));
}

} // namespace quadrel::runtime
