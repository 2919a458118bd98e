#include "lib/tile/Listed.hpp"

namespace quadrel::tile {

int64_t offTileBytesOf(const ListedExchange &exchange) { return exchange.offTileBytes; }

} // namespace quadrel::tile
