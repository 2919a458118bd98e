#include "session/RandomSeed.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/Transport.hpp"

#include <unistd.h>

#include <cstring>

namespace quadrel::session {

std::optional<std::uint64_t> sessionSeed(const SessionOptions &options) {
  runtime::Transport *job = runtime::jobTransport();
  if (job == nullptr)
    return options.seed;
  // Ranks whose options differ must still exchange the same messages, to find that out.
  const runtime::Transport::Bytes drawn =
      job->broadcast(0, runtime::toBytes(std::to_string(drawSeed())), {"start"});
  return options.seed.value_or(std::stoull(std::string(runtime::toText(drawn))));
}

std::uint64_t drawSeed() {
  std::uint64_t seed = 0;
  if (::getentropy(&seed, sizeof seed) != 0)
    fail<Error>("the system gives no random seed: {}; set the seed option", std::strerror(errno));
  return seed;
}

} // namespace quadrel::session
