#pragma once

#include "lib/support/Parallel.hpp"
#include "simulator/FlatTransfers.hpp"
#include "simulator/Jit.hpp"
#include "simulator/TileMemory.hpp"
#include "simulator/TileOrder.hpp"

#include <functional>
#include <map>

namespace quadrel::simulator {

/// Runs supersteps on the host's cores.
class SuperstepRunner {
public:
  /// Compiles the program's codelets. `threads` is 0 for one on each core.
  SuperstepRunner(const tile::Program &program, const TileMemory &memory, int threads,
                  const Cache &cache);

  /// Returns the bytes that its exchange copied.
  int64_t run(const tile::Superstep &step);
  /// Fills a buffer from one dense block off the chip, and returns the bytes that it copied.
  int64_t scatter(const std::byte *source, const tile::Transfer &transfer, tile::BufferId buffer);

private:
  /// Calls `work(first, last)` on ranges that together make up [0, tiles).
  void forEachTile(int64_t tiles, const std::function<void(size_t, size_t)> &work);

  const TileOrder &orderOf(int64_t tiles, const std::vector<Multicast> &multicasts);

  const tile::Program &program_;
  const TileMemory &memory_;
  Threads threads_;
  int64_t threadCount_;
  std::vector<std::shared_ptr<const NativeCodelet>> codelets_;
  /// Repeated layers share these.
  std::map<std::pair<int64_t, std::vector<Multicast>>, TileOrder> orders_;
  FlatTransfers flats_;
};

} // namespace quadrel::simulator
