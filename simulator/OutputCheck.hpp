// An Output that is a copy starts as whatever the last step left there, and all of it is written
// back to its tensor. So a vertex that skips an element would overwrite that with stale bytes.
//
// Such a copy is filled with a mark before the call. An element that still has the mark afterwards
// was skipped, or was given that very value. To tell which, the call is undone, and repeated with
// another mark.
#pragma once

#include "lib/tile/Frame.hpp"

namespace quadrel::simulator {

inline std::byte *bytesAt(uint64_t address) {
  return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
}

/// For the calls of one thread. The image lies at `address`.
class OutputCheck {
public:
  OutputCheck(const tile::VertexCode &code, const tile::ComputeSet &set, const tile::Image &image,
              uint64_t address)
      : code_(code), set_(set), image_(image), address_(address) {}

  void begin(const tile::VertexCall &call, const tile::Frame &frame);
  /// After a call. Throws a RunError for an element that both calls skipped.
  bool needsAnotherCall();

private:
  std::span<std::byte> bytesOf(const tile::Pointer &pointer) const;
  const tile::Field &fieldOf(const tile::Pointer &pointer) const;
  void mark() const;
  bool isMarked(const tile::Pointer &pointer, int64_t offset) const;

  const tile::VertexCode &code_;
  const tile::ComputeSet &set_;
  const tile::Image &image_;
  uint64_t address_;

  const tile::VertexCall *call_ = nullptr;
  bool isSecondCall_ = false;
  std::vector<const tile::Pointer *> outputs_;
  /// All else that the call may change, and what that held.
  std::vector<std::span<std::byte>> others_;
  std::vector<std::byte> saved_;
  /// The elements that kept the first mark, each by its offset.
  std::vector<std::pair<const tile::Pointer *, int64_t>> suspects_;
};

} // namespace quadrel::simulator
