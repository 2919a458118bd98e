#include "poplar/engine/Peers.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/Communicator.hpp"

namespace quadrel::mapped {
namespace {

using Bytes = runtime::Transport::Bytes;

constexpr int messageTag = 0;
constexpr int newsTag = 1;

} // namespace

Peers::Peers(const Executable &executable, std::optional<int> gpu)
    : job_(runtime::jobTransport()), replicas_(executable.replicas), gpu_(gpu) {
  if (job_ != nullptr && (job_->size() == 1 || job_->size() > replicas_))
    job_ = nullptr;
  requireSame("their devices", gpu ? "cuda" : "sim");
  if (job_ != nullptr && gpu)
    link_ = std::make_unique<runtime::Communicator>(*gpu, job_);
}

Peers::~Peers() = default;

runtime::Transport &Peers::job() const {
  if (runtime::jobTransport() != job_)
    fail("the engine's replicas are spread over ranks, and the job has ended");
  return *job_;
}

void Peers::requireSame(std::string_view what, std::string_view text) const {
  if (areSeveral())
    job().requireSame(what, text);
}

std::vector<std::string> Peers::trade(const std::string &text, int64_t sequence) const {
  runtime::Transport &ranks = job();
  for (int rank = 0; rank < ranks.size(); ++rank)
    if (rank != ranks.rank())
      ranks.send(rank, newsTag, runtime::toBytes(text));
  std::vector<std::string> texts;
  for (int rank = 0; rank < ranks.size(); ++rank)
    if (rank != ranks.rank())
      texts.emplace_back(
          runtime::toText(ranks.receive(rank, newsTag, {"copy between replicas", sequence})));
  return texts;
}

void Peers::share(int64_t replica, std::span<std::byte> bytes) const {
  if (!areSeveral())
    return;
  const Bytes given = job().broadcast(rankOf(replica), {bytes.begin(), bytes.end()}, {"host read"});
  if (given.size() != bytes.size())
    fail<DeviceError>("the ranks read different tensors, of {} and {} bytes", given.size(),
                      bytes.size());
  std::ranges::copy(given, bytes.begin());
}

void Peers::deliver(std::span<const Delivery> outgoing, std::span<const Delivery> incoming,
                    int64_t sequence) const {
  if (outgoing.empty() && incoming.empty())
    return;
  if (!link_) {
    for (const Delivery &each : outgoing)
      job().send(rankOf(each.replica), messageTag, std::get<Bytes>(std::move(*each.message)));
    for (const Delivery &each : incoming)
      *each.message =
          job().receive(rankOf(each.replica), messageTag, {"copy between replicas", sequence});
    return;
  }
  const auto parcelsOf = [&](std::span<const Delivery> deliveries) {
    std::vector<runtime::Communicator::Parcel> parcels;
    for (const Delivery &each : deliveries)
      parcels.push_back({std::get<GpuArray>(*each.message), rankOf(each.replica)});
    return parcels;
  };
  for (const Delivery &each : incoming)
    *each.message = GpuArray(DType::U8, {each.bytes}, *gpu_);
  // The new arrays belong to the default stream.
  link_->exchange(parcelsOf(outgoing), parcelsOf(incoming), runtime::Stream(GpuStream{0}));
}

} // namespace quadrel::mapped
