#pragma once

#include "simulator/Buffer.hpp"

#include <functional>

namespace quadrel::simulator {

/// The buffers that are bound to the resident and mutable parameters of one executable.
class Bindings {
public:
  /// `program` is any one chip's, and `types` are those of the whole parameters. Both outlive this.
  /// `job` is null for a process that runs alone.
  Bindings(const tile::Program &program, const std::vector<TensorType> &types,
           runtime::Transport *job);

  /// Notes where a chip keeps its parts of the parameters. `portions` is by parameter, and may be
  /// empty if the chip's replica has all of each.
  void addChip(int64_t chip, int rank, const tile::Program &program, bool guardPages,
               const std::vector<Portion> &portions = {});

  bool takesBuffer(size_t parameter) const;
  void bind(size_t parameter, const std::shared_ptr<runtime::Buffer> &buffer);

  /// Before a run: lays every buffer out, and calls `attach` for each of this rank's shards.
  void prepare(const std::function<void(const Shard &, Blocks)> &attach);

private:
  struct Binding {
    std::vector<Shard> shards;
    std::shared_ptr<Buffer> buffer;
  };

  void requireDistinct() const;

  const tile::Program &program_;
  const std::vector<TensorType> &types_;
  runtime::Transport *job_;
  std::map<size_t, Binding> bindings_;
  /// Earlier layouts of buffers that this run reads, through several parameters, in more than one.
  std::vector<std::shared_ptr<const ShardedArray>> displaced_;
};

} // namespace quadrel::simulator
