#include "simulator/Addresses.hpp"

#include <numeric>

namespace quadrel::simulator {

Axes temporaryTopsOf(const tile::Program &program) {
  Axes tops(program.target.tiles);
  for (const tile::Buffer &buffer : program.buffers)
    if (const int64_t blocks = buffer.layout.blocks(); !buffer.residence && blocks > 0)
      tops[blocks - 1] = std::max(tops[blocks - 1], buffer.offset + buffer.blockBytes());
  // A temporary is on every tile below its last.
  std::partial_sum(tops.rbegin(), tops.rend(), tops.rbegin(), std::ranges::max);
  return tops;
}

bool weightsStandClear(const tile::Program &program) {
  if (program.mapping)
    return false;
  std::vector<std::vector<std::pair<int64_t, int64_t>>> stretches(program.target.tiles);
  for (const tile::Buffer &buffer : program.buffers) {
    const int64_t bytes = buffer.blockBytes();
    for (size_t block = 0; buffer.residence && block < buffer.residence->tiles.size(); ++block)
      stretches[buffer.tileOf(block)].emplace_back(buffer.addressOf(block), bytes);
  }
  Axes ends = temporaryTopsOf(program);
  for (size_t tile = 0; tile < ends.size(); ++tile) {
    std::ranges::sort(stretches[tile]);
    for (const auto &[address, bytes] : stretches[tile]) {
      if (address < ends[tile])
        return false;
      ends[tile] = address + bytes;
    }
  }
  return true;
}

} // namespace quadrel::simulator
