#include "compiler/tile/plan/PlaceWeights.hpp"

#include "lib/tile/Footprint.hpp"

#include <numeric>
#include <utility>

namespace quadrel::compiler {

void placeWeights(tile::Program &program) {
  const tile::Footprint before = tile::footprintOf(program);
  Axes load;
  for (int64_t tile = 0; tile < program.target.tiles; ++tile)
    load.push_back(before.total(tile));
  const auto lighter = [&](std::int32_t a, std::int32_t b) {
    return std::pair(load[a], a) < std::pair(load[b], b);
  };

  // Those that have no choice go first, and then the largest.
  std::vector<tile::Buffer *> order;
  for (tile::Buffer &buffer : program.buffers)
    if (buffer.residence)
      order.push_back(&buffer);
  std::ranges::stable_sort(order, {}, [](const tile::Buffer *buffer) {
    return std::pair(!buffer->residence.value().pinned, -buffer->blockBytes());
  });
  for (tile::Buffer *buffer : order) {
    tile::Residence &residence = buffer->residence.value();
    std::vector<std::int32_t> tiles(program.target.tiles);
    std::iota(tiles.begin(), tiles.end(), 0);
    const auto end = tiles.begin() + buffer->layout.blocks();
    if (!residence.pinned) {
      std::nth_element(tiles.begin(), end, tiles.end(), lighter);
      std::sort(tiles.begin(), end);
    }
    residence.tiles.assign(tiles.begin(), end);
    const int64_t bytes = buffer->blockBytes();
    for (const std::int32_t tile : residence.tiles)
      load[tile] += bytes;
  }

  std::ranges::stable_partition(order,
                                [](const tile::Buffer *buffer) { return !buffer->isHome(); });
  Axes top = before.temporaries;
  for (tile::Buffer *buffer : order) {
    tile::Residence &residence = buffer->residence.value();
    const int64_t bytes = buffer->blockBytes();
    residence.addresses.reserve(residence.tiles.size());
    for (const std::int32_t tile : residence.tiles)
      residence.addresses.push_back(std::exchange(top[tile], top[tile] + bytes));
  }
}

} // namespace quadrel::compiler
