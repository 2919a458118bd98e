#pragma once

#include "poplar/mapped/Executable.hpp"
#include "runtime/Transport.hpp"

namespace quadrel::mapped {

/// The processes that share an executable's replicas. On the simulator those are the ranks of the
/// job, if each can have a replica. Otherwise this process has them all, and sends nothing.
class Peers {
public:
  using Bytes = runtime::Transport::Bytes;

  explicit Peers(const Executable &executable);

  bool areSeveral() const { return job_ != nullptr; }
  bool has(int64_t replica) const { return !areSeveral() || rankOf(replica) == job().rank(); }

  // Every rank calls these, in the same order.

  /// Throws an InputError unless all have the same text.
  void requireSame(std::string_view what, std::string_view text) const;
  /// Returns the texts of the other ranks.
  std::vector<std::string> trade(const std::string &text, int64_t sequence) const;
  /// Gives every rank the bytes of the one that has a replica.
  void share(int64_t replica, std::span<std::byte> bytes) const;

  // Between this rank and the one that has a replica. Messages arrive in the order sent.
  void send(int64_t replica, Bytes message) const;
  Bytes receive(int64_t replica, int64_t sequence) const;

private:
  int rankOf(int64_t replica) const { return job().rankOf(replica, replicas_); }
  /// Throws if the job has ended.
  runtime::Transport &job() const;

  runtime::Transport *job_;
  int64_t replicas_;
};

} // namespace quadrel::mapped
