#pragma once

#include "quadrel/GpuArray.hpp"
#include "runtime/Transport.hpp"
#include "runtime/cuda/Library.hpp"
#include "runtime/mpi/Waits.hpp"

#include <atomic>

namespace quadrel::runtime {

/// NCCL's link between the GPUs of a job's ranks. It must outlive the graphs that hold its calls.
class Communicator {
public:
  /// Every rank calls it. With no transport, this process is the one rank.
  Communicator(int ordinal, Transport *job);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  /// Adds any transfer but an upload to a stream, which may be capturing.
  void enqueue(const cuda::Transfer &transfer, const Addresses &addresses, Handle stream) const;
  /// An array on this rank's GPU, and the rank that it goes to or comes from.
  struct Parcel {
    GpuArray array;
    int peer = 0;
  };
  /// Sends some arrays and fills others, all at once, and waits. No work may be queued on them. Two
  /// ranks list the parcels that go between them in the same order.
  void exchange(std::span<const Parcel> outgoing, std::span<const Parcel> incoming,
                const Stream &stream);
  /// Hold it while waiting for a run, since NCCL itself waits for ever.
  std::unique_ptr<Wait> guardRun();

private:
  std::unique_ptr<Wait> guard(std::string what) const;

  Handle context_;
  /// The job's, which this may outlive. Unset for a process that runs alone.
  std::optional<double> timeoutSeconds_;
  Handle communicator_ = nullptr;
  std::atomic<int64_t> runs_ = 0;
};

} // namespace quadrel::runtime
