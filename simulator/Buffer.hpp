#pragma once

#include "lib/support/Pages.hpp"
#include "lib/tile/Program.hpp"
#include "runtime/Buffer.hpp"
#include "runtime/Transport.hpp"
#include "simulator/Portion.hpp"

namespace quadrel::simulator {

/// A buffer for Simulator and SystemSimulator. In a job of several processes, every rank makes the
/// same calls on it.
std::shared_ptr<runtime::Buffer> makeBuffer(TensorType type);

/// Where the host keeps a row of blocks: block i starts at `base + i * stride`.
struct Blocks {
  std::byte *base = nullptr;
  int64_t stride = 0;

  std::byte *operator[](int64_t block) const { return base + (block * stride); }
};

/// Maps blocks of `bytes` each. Past the reach of a block's last vector lies a page that cannot be
/// touched.
Blocks mapGuarded(int64_t count, int64_t bytes, const std::string &purpose,
                  std::optional<Pages> &pages);

/// A tile::Home, with the chip that it is on and the rank that simulates that chip.
struct Shard {
  int64_t chip = 0;
  int rank = 0;
  tile::Home home;
  /// As in the simulator's Options. It is no part of the layout.
  bool guardPages = false;
  /// The home is a box of this.
  Portion portion;

  const tile::Layout &layout() const { return home.load->destination; }
};

/// A tensor's bytes in the layout of some shards. They start as zeros.
class ShardedArray {
public:
  /// `job` is null for a process that runs alone.
  ShardedArray(std::vector<Shard> shards, runtime::Transport *job);

  /// Whether those shards would put every element where these do.
  bool matches(const std::vector<Shard> &shards) const;
  /// For a shard of this rank.
  Blocks blocksOf(size_t shard) const { return blocks_[shard]; }

  void scatter(const Array &array) const;
  Array gather(const TensorType &type) const;

private:
  std::vector<Shard> shards_;
  runtime::Transport *job_;
  /// Empty for the shards of other ranks.
  std::vector<std::optional<Pages>> pages_;
  std::vector<Blocks> blocks_;
  mutable int64_t gathers_ = 0;
};

/// It takes the layout of the first executable that it is bound to, and then of the last one to
/// run.
class Buffer final : public runtime::Buffer {
public:
  using runtime::Buffer::Buffer;

  void write(const Array &array) override;
  Array read() const override;

  bool hasLayout() const { return sharded_ != nullptr; }
  /// The contents, which are copied only if they are in another layout.
  std::shared_ptr<const ShardedArray> layOut(const std::vector<Shard> &shards,
                                             runtime::Transport *job);

private:
  /// What was written before it had a layout.
  std::optional<Array> pending_;
  std::shared_ptr<const ShardedArray> sharded_;
};

} // namespace quadrel::simulator
