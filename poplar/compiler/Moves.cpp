#include "poplar/compiler/Moves.hpp"

namespace quadrel::mapped {
namespace {

bool join(ByteMove &last, const ByteMove &move) {
  if (last.fromTile != move.fromTile || last.toTile != move.toTile || move.count != 1 ||
      last.elementBytes != move.elementBytes)
    return false;
  if (last.count == 1 && move.from == last.from + last.bytes && move.to == last.to + last.bytes) {
    last.bytes += move.bytes;
    return true;
  }
  if (last.bytes != move.bytes)
    return false;
  if (last.count == 1) {
    last.fromStep = move.from - last.from;
    last.toStep = move.to - last.to;
  } else if (move.from != last.from + (last.count * last.fromStep) ||
             move.to != last.to + (last.count * last.toStep)) {
    return false;
  }
  ++last.count;
  return true;
}

} // namespace

void addMoves(std::span<const Span> from, std::span<const Span> to, int64_t elementBytes,
              std::vector<ByteMove> &moves) {
  int64_t read = 0;
  int64_t written = 0;
  for (auto source = from.begin(), destination = to.begin();
       source != from.end() && destination != to.end();) {
    const int64_t count = std::min(source->count - read, destination->count - written);
    ByteMove move{source->tile, destination->tile, source->address + (read * source->step),
                  destination->address + (written * destination->step), elementBytes};
    move.elementBytes = elementBytes;
    if (count == 1 || (source->step == elementBytes && destination->step == elementBytes)) {
      move.bytes *= count;
    } else {
      move.count = count;
      move.fromStep = source->step;
      move.toStep = destination->step;
    }
    if (count > 0 && (moves.empty() || !join(moves.back(), move)))
      moves.push_back(move);
    read += count;
    written += count;
    if (read == source->count) {
      read = 0;
      ++source;
    }
    if (written == destination->count) {
      written = 0;
      ++destination;
    }
  }
}

} // namespace quadrel::mapped
