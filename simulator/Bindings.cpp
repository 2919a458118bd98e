#include "simulator/Bindings.hpp"

#include "lib/support/Fail.hpp"

#include <utility>

namespace quadrel::simulator {

Bindings::Bindings(const tile::Program &program, const std::vector<TensorType> &types,
                   runtime::Transport *job)
    : program_(program), types_(types), job_(job) {}

void Bindings::addChip(int64_t chip, int rank, const tile::Program &program, bool guardPages,
                       const std::vector<Portion> &portions) {
  for (const tile::Home &home : program.homes)
    bindings_[home.parameter].shards.push_back(
        {chip, rank, home, guardPages, portions.empty() ? Portion() : portions[home.parameter]});
}

bool Bindings::takesBuffer(size_t parameter) const { return bindings_.contains(parameter); }

void Bindings::bind(size_t parameter, const std::shared_ptr<runtime::Buffer> &buffer) {
  if (!takesBuffer(parameter))
    fail("parameter {} is neither resident nor mutable, so it takes no buffer", parameter);
  auto own = std::dynamic_pointer_cast<Buffer>(buffer);
  if (buffer && !own)
    fail("the buffer for parameter {} is on another device than the simulator", parameter);
  if (buffer && buffer->type() != types_[parameter])
    fail("the buffer for parameter {} must be {}, and is {}", parameter,
         toString(types_[parameter]), toString(buffer->type()));
  Binding &binding = bindings_[parameter];
  // What is written to it from now on need not wait on the host.
  if (own && !own->hasLayout())
    own->layOut(binding.shards, job_);
  binding.buffer = std::move(own);
}

void Bindings::requireDistinct() const {
  std::map<const Buffer *, size_t> firstParameters;
  for (const auto &[parameter, binding] : bindings_) {
    if (!binding.buffer)
      fail("parameter {} has no buffer bound to it", parameter);
    const size_t first = firstParameters.try_emplace(binding.buffer.get(), parameter).first->second;
    if (first != parameter && (program_.roles[first] == ir::ParameterRole::Mutable ||
                               program_.roles[parameter] == ir::ParameterRole::Mutable))
      fail("one buffer is bound to parameters {} and {}, of which one is mutable", first,
           parameter);
  }
}

void Bindings::prepare(const std::function<void(const Shard &, Blocks)> &attach) {
  requireDistinct();
  displaced_.clear();
  std::map<const Buffer *, std::shared_ptr<const ShardedArray>> latest;
  for (const auto &[parameter, binding] : bindings_) {
    const auto array = binding.buffer->layOut(binding.shards, job_);
    if (auto earlier = std::exchange(latest[binding.buffer.get()], array);
        earlier && earlier != array)
      displaced_.push_back(std::move(earlier));
    for (size_t i = 0; i < binding.shards.size(); ++i)
      if (job_ == nullptr || binding.shards[i].rank == job_->rank())
        attach(binding.shards[i], array->blocksOf(i));
  }
}

} // namespace quadrel::simulator
