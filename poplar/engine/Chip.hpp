#pragma once

#include "lib/storage/Cache.hpp"
#include "lib/tile/Clock.hpp"
#include "poplar/engine/Message.hpp"
#include "poplar/mapped/Executable.hpp"

namespace quadrel::mapped {

/// One of a DeviceProgram's chips on a device, whose tile memories start as zeros. Calls take
/// effect in order, but only read() and wait() need wait for that, so a vertex's RunError may come
/// from those.
class Chip {
public:
  virtual ~Chip() = default;

  // As in a tile::Cursor.
  virtual void begin(size_t entry) = 0;
  virtual const tile::Step *advance() = 0;
  virtual Axes trips() const = 0;
  virtual const tile::Clock &clock() const = 0;

  // Exchanges with a buffer on the host.
  virtual void write(const tile::ListedExchange &exchange, const std::byte *from) = 0;
  virtual void read(const tile::ListedExchange &exchange, std::byte *to) = 0;
  virtual void wait() = 0;
  /// For its vertices. A GPU has no traps.
  virtual void setTraps(tile::Traps /*traps*/) {}

  // For a move of the meeting that it is at.
  virtual Message send(const tile::Move &move) = 0;
  virtual void receive(const tile::Move &move, Message message) = 0;
};

// The program must fit, and outlive the chip.

/// If `isChecked`, with every check of the simulator's rules.
std::unique_ptr<Chip> makeSimulatedChip(const DeviceProgram &program, int64_t chip,
                                        const Cache &cache, bool isChecked);
/// The GPU holds the used part of every tile's memory. An exchange is one launch, and so is a
/// compute set, with a thread for each worker of each vertex.
std::unique_ptr<Chip> makeGpuChip(const DeviceProgram &program, int64_t chip, const Cache &cache,
                                  int ordinal);

} // namespace quadrel::mapped
