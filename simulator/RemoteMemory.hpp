#pragma once

#include "simulator/SuperstepRunner.hpp"

namespace quadrel::simulator {

/// A chip's remotes: its part of Streaming Memory, and the messages that it sends and receives. The
/// host backs a spill or a message only between its first move and its last.
class RemoteMemory {
public:
  using Bytes = std::vector<std::byte>;

  /// With `poison`, a remote starts with every bit set.
  RemoteMemory(const tile::Program &program, const TileMemory &memory, SuperstepRunner &runner,
               bool poison);

  /// Fills a weight from its prepared value.
  void load(size_t remote, const Array &prepared);
  void attach(size_t home, std::byte *bytes) { homes_[home] = bytes; }

  /// A meeting only sends: its messages are then there to take.
  void run(const tile::OffChip &step);
  /// Frees what nothing uses after the program's outermost step `index`.
  void releaseAfter(int64_t index);
  Bytes take(std::int32_t message);
  void receive(const tile::Move &move, Bytes message);

  /// The bytes that moves have copied since the last call.
  int64_t takeCopiedBytes();

private:
  std::byte *bytesOf(int64_t remote);
  void move(const tile::Move &move);
  /// Copies between the table and the elements of a Lookup or an Update.
  void copyIndexed(const tile::OffChip &step);

  const tile::Program &program_;
  const TileMemory &memory_;
  SuperstepRunner &runner_;
  std::byte background_;
  /// By outermost step, the remotes that it is the last to use.
  std::vector<Axes> released_;
  /// By remote.
  std::vector<Bytes> bytes_;
  std::vector<std::byte *> homes_;
  int64_t copiedBytes_ = 0;
};

} // namespace quadrel::simulator
