#include "poplar/engine/Streams.hpp"

#include "lib/support/Suggest.hpp"

#include <algorithm>

namespace quadrel::detail {
namespace {

Index find(const std::vector<mapped::Channel> &channels, const std::string &name,
           std::string_view kind) {
  const auto found = std::ranges::find(channels, name, &mapped::Channel::name);
  if (found != channels.end())
    return static_cast<Index>(found - channels.begin());
  std::vector<std::string> names(channels.size());
  std::ranges::transform(channels, names.begin(), &mapped::Channel::name);
  fail<StreamError>("there is no {} named '{}'{}", kind, name, suggest(name, names));
}

} // namespace

Streams::Streams(const mapped::Executable &executable, const mapped::Peers &peers)
    : executable_(executable), peers_(peers),
      ends_(executable.streams.size(), std::vector<End>(executable.replicas)) {
  for (const mapped::Channel &buffer : executable.remoteBuffers)
    remote_.emplace_back(executable.replicas * buffer.rows * buffer.rowBytes(),
                         "remote buffer '" + buffer.name + "'", buffer.rowBytes() >= (1 << 21));
}

void Streams::requireReplica(unsigned replica) const {
  if (replica >= executable_.replicas)
    fail<StreamError>("there is no replica {}: the graph has {}", replica, executable_.replicas);
}

std::span<Streams::End> Streams::endsOf(Index stream, std::optional<unsigned> replica) {
  requireReplica(replica.value_or(0));
  const bool isShared = executable_.streams[stream].isBroadcast;
  return replica && !isShared ? std::span(&ends_[stream][*replica], 1) : std::span(ends_[stream]);
}

void Streams::connect(const std::string &name, std::optional<unsigned> replica, std::byte *begin,
                      std::optional<std::byte *> end) {
  const Index stream = find(executable_.streams, name, "stream");
  const mapped::Channel &channel = executable_.streams[stream];
  const std::span<End> ends = endsOf(stream, replica);
  const int64_t apart = channel.isBroadcast ? 0 : channel.rowBytes();
  const int64_t step = channel.rowBytes() + (apart * (std::ssize(ends) - 1));
  const int64_t bytes = end ? *end - begin : step;
  if (step > 0 && (begin == nullptr || bytes < step || bytes % step != 0))
    fail<StreamError>("stream '{}' moves {} bytes in each copy, and is given a buffer of {}", name,
                      step, begin == nullptr ? 0 : bytes);
  for (int64_t i = 0; i < std::ssize(ends); ++i)
    ends[i] = {true, begin + (i * apart), step, step > 0 ? bytes / step : 1};
}

void Streams::connect(const std::string &name, std::optional<unsigned> replica,
                      const Callback &callback) {
  const Index stream = find(executable_.streams, name, "stream");
  const mapped::Channel &channel = executable_.streams[stream];
  // It might give each call the next of some data, and no rank would know the others' calls.
  if (peers_.areSeveral() && !replica && !channel.isBroadcast && !channel.isToHost)
    fail<StreamError>(
        "the replicas are spread over ranks, so stream '{}' needs a buffer, or a callback for each",
        name);
  for (End &end : endsOf(stream, replica))
    end = {.isConnected = true,
           .callback = callback,
           .sharesCallback = channel.isBroadcast && peers_.has(&end - ends_[stream].data())};
}

void Streams::copy(Index stream, Index replica, bool toHost,
                   const std::function<void(std::byte *)> &move) {
  const mapped::Channel &channel = executable_.streams[stream];
  End &end = ends_[stream][replica];
  if (!end.isConnected)
    fail<StreamError>("stream '{}' is not connected{}", channel.name,
                      executable_.replicas > 1 ? fmt::format(" for replica {}", replica) : "");
  if (!end.callback)
    return move(end.first + (std::exchange(end.next, (end.next + 1) % end.copies) * end.step));
  if (!end.waiting.empty()) {
    move(end.waiting.front().data());
    return end.waiting.pop_front();
  }
  // The callback may connect the stream anew.
  const Callback callback = end.callback;
  std::vector<std::byte> elements(channel.rowBytes());
  if (toHost)
    move(elements.data());
  callback(elements.data());
  if (!toHost)
    move(elements.data());
  for (End &other : ends_[stream])
    if (other.sharesCallback && &other != &end)
      other.waiting.push_back(elements);
}

std::span<std::byte> Streams::row(const std::string &buffer, size_t row, unsigned replica) {
  return this->row(find(executable_.remoteBuffers, buffer, "remote buffer"), row, replica);
}

std::span<std::byte> Streams::row(Index buffer, size_t row, unsigned replica) {
  const mapped::Channel &channel = executable_.remoteBuffers[buffer];
  requireReplica(replica);
  if (row >= channel.rows)
    fail<StreamError>("remote buffer '{}' has {} rows, and so no row {}", channel.name,
                      channel.rows, static_cast<int64_t>(row));
  return {remote_[buffer].data() + (((replica * channel.rows) + row) * channel.rowBytes()),
          static_cast<size_t>(channel.rowBytes())};
}

} // namespace quadrel::detail
