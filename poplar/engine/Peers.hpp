#pragma once

#include "poplar/engine/Message.hpp"
#include "poplar/mapped/Executable.hpp"
#include "runtime/Transport.hpp"

namespace quadrel::runtime {
class Communicator;
}

namespace quadrel::mapped {

/// The processes that share an executable's replicas. Those are the ranks of the job, if each can
/// have a replica. Otherwise this process has them all, and sends nothing.
class Peers {
public:
  /// Every rank calls it. `gpu` is this rank's, if the executable is for GPUs.
  Peers(const Executable &executable, std::optional<int> gpu);
  Peers(const Peers &) = delete;
  Peers &operator=(const Peers &) = delete;
  ~Peers();

  bool areSeveral() const { return job_ != nullptr; }
  bool has(int64_t replica) const { return !areSeveral() || rankOf(replica) == job().rank(); }

  // Every rank calls these, in the same order.

  /// Throws an InputError unless all have the same text.
  void requireSame(std::string_view what, std::string_view text) const;
  /// Returns the texts of the other ranks.
  std::vector<std::string> trade(const std::string &text, int64_t sequence) const;
  /// Gives every rank the bytes of the one that has a replica.
  void share(int64_t replica, std::span<std::byte> bytes) const;

  /// A message for another rank's replica, or from it.
  struct Delivery {
    Message *message = nullptr;
    int64_t replica = 0;
    /// Of one that comes from a GPU.
    int64_t bytes = 0;
  };
  /// Sends the outgoing messages, and waits for the incoming ones: through NCCL on GPUs, and
  /// otherwise through MPI. Two ranks list those that go between them in the same order.
  void deliver(std::span<const Delivery> outgoing, std::span<const Delivery> incoming,
               int64_t sequence) const;

private:
  int rankOf(int64_t replica) const { return job().rankOf(replica, replicas_); }
  /// Throws if the job has ended.
  runtime::Transport &job() const;

  runtime::Transport *job_;
  int64_t replicas_;
  std::optional<int> gpu_;
  /// Null unless the peers are several GPUs.
  std::unique_ptr<runtime::Communicator> link_;
};

} // namespace quadrel::mapped
