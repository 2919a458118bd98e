#include "runtime/cuda/Site.hpp"

#include "runtime/cuda/PrepareWeights.hpp"

#include <algorithm>

namespace quadrel::runtime {

Site::Site(const cuda::Program &program, Handle context, Cache lasting)
    : program(program), context(context), cache(std::move(lasting)), kernels(program, cache),
      addresses{program},
      arena_(std::max<int64_t>(program.arenaBytes, 1), "the model's intermediate tensors") {
  cache.keepsInProcess = true;
  // Libraries plan before the weights are loaded, and a graph may be built before its parameters
  // are bound. Both want a real address, which nothing then reads.
  for (const cuda::Buffer &buffer : program.buffers)
    addresses.buffers.push_back(arena_.address() + (buffer.isInArena() ? buffer.offset : 0));
  if (program.arenaBytes > 0)
    stream.fill(arena_.address(), 0, program.arenaBytes);
}

int64_t Site::loadWeights(WeightStore &store) {
  const std::vector<cuda::BufferId> buffers = weightsOf(program);
  std::vector<WeightToLoad> missing;
  for (const cuda::BufferId id : buffers) {
    const cuda::Buffer &buffer = program.buffers[id];
    DeviceWeight &weight = *weights_.emplace_back(
        store.entryFor(*program.preparation, *buffer.prepared, buffer.isOnHost));
    if (const std::scoped_lock lock(weight.mutex); weight.memory.address() == 0)
      missing.push_back({&buffer, &weight});
  }
  prepareWeights(program, missing, kernels, context);
  int64_t newBytes = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    addresses.buffers[buffers[i]] = weights_[i]->memory.address();
    if (const cuda::Buffer &buffer = program.buffers[buffers[i]];
        !buffer.isOnHost && weights_[i].use_count() == 1)
      newBytes += buffer.byteSize();
  }
  return newBytes;
}

std::optional<Choice> Site::choose(const cuda::Task &task, size_t candidate, int rank) {
  const cuda::Launch &first = task.candidates[candidate].launches.front();
  if (std::holds_alternative<cuda::KernelLaunch>(first))
    return rank == 0 ? std::optional(Choice{candidate}) : std::nullopt;
  const bool isMatmul = std::holds_alternative<cuda::MatmulCall>(first);
  std::optional<std::unique_ptr<Library>> &library = isMatmul ? cublas_ : cudnn_;
  if (!library)
    library = (isMatmul ? openCublas : openCudnn)(addresses, stream);
  const Choice choice{candidate, rank, *library ? (*library)->plan(first, rank) : nullptr};
  return choice.plan ? std::optional(choice) : std::nullopt;
}

void Site::addSources(const cuda::Candidate &candidate, Kernels::Sources &sources) const {
  for (const cuda::Launch &launch : candidate.launches)
    if (const auto *kernel = std::get_if<cuda::KernelLaunch>(&launch))
      sources.insert(&program.sources[kernel->source]);
}

} // namespace quadrel::runtime
