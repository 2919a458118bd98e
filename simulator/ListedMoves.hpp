#pragma once

#include "lib/tile/Listed.hpp"
#include "simulator/TileMemory.hpp"

namespace quadrel::simulator {

/// Does an exchange, and returns the bytes that it copied, fills apart. `buffer` is the one off the
/// tiles, if it has one.
int64_t runListed(const tile::ListedExchange &exchange, const TileMemory &memory,
                  std::byte *buffer = nullptr);

} // namespace quadrel::simulator
