#pragma once

#include "lib/support/Pages.hpp"
#include "poplar/engine/Peers.hpp"

#include <deque>

namespace quadrel::detail {

using mapped::Index;

/// The host's ends of an executable's streams and remote buffers. Misuse is a StreamError.
class Streams {
public:
  using Callback = std::function<void(void *)>;

  Streams(const mapped::Executable &executable, const mapped::Peers &peers);

  /// With no replica, for all of them. With no `end`, the buffer is one copy long.
  void connect(const std::string &name, std::optional<unsigned> replica, std::byte *begin,
               std::optional<std::byte *> end);
  void connect(const std::string &name, std::optional<unsigned> replica, const Callback &callback);

  /// Has `move` read or fill the elements of a replica's next copy.
  void copy(Index stream, Index replica, bool toHost, const std::function<void(std::byte *)> &move);

  std::span<std::byte> row(const std::string &buffer, size_t row, unsigned replica);
  std::span<std::byte> row(Index buffer, size_t row, unsigned replica);

private:
  /// One replica's end of a stream. Its copies lie `step` bytes apart.
  struct End {
    bool isConnected = false;
    std::byte *first = nullptr;
    int64_t step = 0;
    int64_t copies = 1;
    int64_t next = 0;
    Callback callback;
    /// Of a broadcast: what the callback gave when another replica came first.
    bool sharesCallback = false;
    std::deque<std::vector<std::byte>> waiting;
  };

  std::span<End> endsOf(Index stream, std::optional<unsigned> replica);
  void requireReplica(unsigned replica) const;

  const mapped::Executable &executable_;
  const mapped::Peers &peers_;
  std::vector<std::vector<End>> ends_;
  std::vector<Pages> remote_;
};

} // namespace quadrel::detail
