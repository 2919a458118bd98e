#pragma once

#include "lib/support/Fail.hpp"
#include "lib/support/Types.hpp"

#include <bit>
#include <cstring>

namespace quadrel::stablehlo {

/// Reads the encodings of MLIR's bytecode from a run of bytes. Reading past its end is an
/// InputError.
class Cursor {
public:
  Cursor() = default;
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  bool atEnd() const { return rest_.empty(); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size())
      fail("it is damaged or cut short: {} bytes are due where {} are left", count, rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint8_t byte() { return take(1).front(); }

  /// The trailing zeros of the first byte count the bytes that follow it.
  uint64_t number() {
    const std::uint8_t first = byte();
    const int following = std::countr_zero(first);
    uint64_t high = 0;
    std::memcpy(&high, take(following).data(), following);
    return following == 8 ? high : ((high << 8) | first) >> (following + 1);
  }

  int64_t signedNumber() {
    const uint64_t zigzag = number();
    return static_cast<int64_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
  }

  /// A number, and a flag in its lowest bit.
  std::pair<uint64_t, bool> flagged() {
    const uint64_t both = number();
    return {both >> 1, (both & 1) != 0};
  }

  /// How many items follow. Each takes a byte at least, so no count makes much of few bytes.
  size_t count() { return bounded(number()); }
  size_t bounded(uint64_t count) const {
    if (count > rest_.size())
      fail("it is damaged or cut short: {} items are due in {} bytes", count, rest_.size());
    return count;
  }

private:
  std::string_view rest_;
};

/// The entry that a file refers to by its number.
template <typename Table> auto &entryOf(Table &table, uint64_t number, std::string_view what) {
  if (number >= table.size())
    fail("it is damaged: it refers to {} {}, and has {}", what, number, table.size());
  return table[number];
}

} // namespace quadrel::stablehlo
