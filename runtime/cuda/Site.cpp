#include "runtime/cuda/Site.hpp"

#include "lib/support/Parallel.hpp"

#include <algorithm>

namespace quadrel::runtime {

Site::Site(const cuda::Program &program, Handle context, Cache lasting)
    : program(program), context(context), cache(std::move(lasting)), kernels(program, cache),
      addresses{program}, arena_(program.arenaBytes, "the model's intermediate tensors") {
  cache.keepsInProcess = true;
  // A graph may be built before its parameters are bound, and the driver wants a real address.
  if (std::ranges::any_of(program.inputs, &cuda::Port::isBound))
    unbound_ = Memory(1, "a buffer");
  for (const cuda::Buffer &buffer : program.buffers)
    addresses.buffers.push_back(buffer.isInArena() ? arena_.address() + buffer.offset
                                : buffer.isBound() ? unbound_.address()
                                                   : 0);
  if (program.arenaBytes > 0)
    stream.fill(arena_.address(), 0, program.arenaBytes);
}

int64_t Site::loadWeights(WeightStore &store) {
  std::set<cuda::BufferId> read;
  cuda::forEachTask(program.main, [&](const cuda::Task &task) {
    for (const cuda::BufferId buffer : task.inputs)
      if (program.buffers[buffer].prepared)
        read.insert(buffer);
  });
  for (cuda::BufferId buffer = 0; buffer < std::ssize(program.buffers); ++buffer)
    if (program.buffers[buffer].isOnHost)
      read.insert(buffer);
  const std::vector<cuda::BufferId> buffers(read.begin(), read.end());
  weights_.resize(buffers.size());
  inParallel(buffers.size(), [&](size_t i) {
    const ContextScope scope(context);
    const cuda::Buffer &buffer = program.buffers[buffers[i]];
    weights_[i] = store.load(*program.preparation, *buffer.prepared, stream, buffer.isOnHost);
    addresses.buffers[buffers[i]] = weights_[i]->memory.address();
  });
  int64_t newBytes = 0;
  for (size_t i = 0; i < buffers.size(); ++i)
    if (const cuda::Buffer &buffer = program.buffers[buffers[i]];
        !buffer.isOnHost && weights_[i].use_count() == 1)
      newBytes += buffer.byteSize();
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
