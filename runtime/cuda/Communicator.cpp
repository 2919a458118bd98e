#include "runtime/cuda/Communicator.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/api/Nccl.hpp"

namespace quadrel::runtime {
namespace {

using namespace api;

void checkNccl(int status, std::string_view action, std::string_view advice = {}) {
  if (status != 0)
    fail<DeviceError>("NCCL cannot {}: {}{}", action, nccl().ncclGetErrorString(status), advice);
}

} // namespace

Communicator::Communicator(int ordinal, Transport *job) : context_(primaryContext(ordinal)) {
  if (job != nullptr)
    timeoutSeconds_ = job->timeoutSeconds();
  const ContextScope scope(context_);
  const int rank = job != nullptr ? job->rank() : 0;
  UniqueId id;
  if (rank == 0)
    checkNccl(nccl().ncclGetUniqueId(&id), "start");
  if (job != nullptr)
    toText(job->broadcast(0, toBytes({id.bytes, sizeof id.bytes}), {"NCCL's start"}))
        .copy(id.bytes, sizeof id.bytes);
  const auto wait = guard("the other ranks to join NCCL");
  const int status =
      nccl().ncclCommInitRank(&communicator_, job != nullptr ? job->size() : 1, id, rank);
  checkNccl(status, "start",
            status == ncclInvalidUsage
                ? "; each rank needs a GPU of its own, and one process can hold several shards"
                : "");
}

Communicator::~Communicator() {
  // After an error the job is about to be ended, and this would wait for the other ranks.
  if (timeoutSeconds_ && std::uncaught_exceptions() > 0)
    return;
  const ContextScope scope(context_);
  const auto wait = guard("the other ranks to leave NCCL");
  nccl().ncclCommDestroy(communicator_);
}

std::unique_ptr<Wait> Communicator::guard(std::string what) const {
  return timeoutSeconds_ ? std::make_unique<Wait>(std::move(what), timeoutSeconds_) : nullptr;
}

std::unique_ptr<Wait> Communicator::guardRun() {
  return guard(fmt::format("the other ranks in the NCCL calls of run #{}", runs_++));
}

void Communicator::exchange(std::span<const Parcel> outgoing, std::span<const Parcel> incoming,
                            const Stream &stream) {
  const ContextScope scope(context_);
  const auto wait = guardRun();
  // Outside a group, two ranks that both began with a send would wait for each other.
  checkNccl(nccl().ncclGroupStart(), "send");
  for (const auto &[array, peer] : outgoing)
    checkNccl(nccl().ncclSend(array.data(), array.byteSize(), ncclUint8, peer, communicator_,
                              stream.handle()),
              "send");
  for (const auto &[array, peer] : incoming)
    checkNccl(nccl().ncclRecv(array.data(), array.byteSize(), ncclUint8, peer, communicator_,
                              stream.handle()),
              "receive");
  checkNccl(nccl().ncclGroupEnd(), "send and receive");
  stream.synchronize();
}

void Communicator::enqueue(const cuda::Transfer &transfer, const Addresses &addresses,
                           Handle stream) const {
  using enum cuda::Transfer::Kind;
  // A broadcast reads `from` at its root alone.
  const cuda::BufferId source = transfer.from < 0 ? transfer.to : transfer.from;
  const cuda::Buffer &buffer = addresses.program.buffers[source];
  const void *from = asPointer(addresses.of({source}));
  void *to = asPointer(addresses.of({transfer.to}));
  const size_t bytes = buffer.byteSize();
  const int peer = static_cast<int>(transfer.peer);
  const auto wait = guard("the other ranks to connect through NCCL");
  switch (transfer.kind) {
  case AllReduce:
    return checkNccl(nccl().ncclAllReduce(from, to, buffer.size,
                                          buffer.type == DType::F64 ? ncclFloat64 : ncclFloat32,
                                          ncclSum, communicator_, stream),
                     "all-reduce");
  case AllGather:
    return checkNccl(nccl().ncclAllGather(from, to, bytes, ncclUint8, communicator_, stream),
                     "all-gather");
  case Broadcast:
    return checkNccl(nccl().ncclBroadcast(from, to, bytes, ncclUint8, peer, communicator_, stream),
                     "broadcast");
  case Send:
    return checkNccl(nccl().ncclSend(from, bytes, ncclUint8, peer, communicator_, stream), "send");
  case Receive:
    return checkNccl(nccl().ncclRecv(to, bytes, ncclUint8, peer, communicator_, stream), "receive");
  case Upload:
    fail<Error>("an upload is not for NCCL");
  }
}

} // namespace quadrel::runtime
