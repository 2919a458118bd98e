#include "poplar/engine/Peers.hpp"

#include "lib/support/Fail.hpp"

namespace quadrel::mapped {
namespace {

constexpr int messageTag = 0;
constexpr int newsTag = 1;

} // namespace

Peers::Peers(const Executable &executable)
    : job_(runtime::jobTransport()), replicas_(executable.replicas) {
  if (job_ != nullptr && (executable.forGpu || job_->size() == 1 || job_->size() > replicas_))
    job_ = nullptr;
}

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

void Peers::send(int64_t replica, Bytes message) const {
  job().send(rankOf(replica), messageTag, std::move(message));
}

Peers::Bytes Peers::receive(int64_t replica, int64_t sequence) const {
  return job().receive(rankOf(replica), messageTag, {"copy between replicas", sequence});
}

} // namespace quadrel::mapped
