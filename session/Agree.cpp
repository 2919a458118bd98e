#include "session/Agree.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/storage/Encoding.hpp"
#include "lib/support/Bytes.hpp"
#include "runtime/Transport.hpp"
#include "session/Options.hpp"

namespace quadrel::session {
namespace {

std::string digestOf(const Weights &weights) {
  std::string digests;
  for (const auto &weight : weights)
    digests += weight->digest();
  return digest(digests);
}

} // namespace

void agreeWithRanks(const frontend::Segment &segment, const frontend::Bindings &bindings,
                    const SessionOptions &options) {
  runtime::Transport *job = runtime::jobTransport();
  if (job == nullptr)
    return;
  job->requireDevices(options.devices);
  // Each rank may name its own GPU.
  std::string settings = gpuOrdinal(options) ? "cuda" : options.target.toJson();
  for (const auto &[name, value] : settingsOf(options))
    if (name != "device")
      settings.append(name).append(value);
  std::string inputs;
  for (size_t i = 0; i < segment.parameters.size(); ++i)
    if (const Array argument = segment.argument(i, bindings); !frontend::isPlaceholder(argument))
      inputs += digest(bytesOf(argument));
  const FunctionOutline outline(segment.function());
  job->requireSame("their builds of Quadrel", buildId());
  job->requireSame("their options", digest(settings));
  job->requireSame("their models or sizes", digest(outline.bytes));
  job->requireSame("their weights", digestOf(outline.weights));
  job->requireSame("their inputs", digest(inputs));
}

} // namespace quadrel::session
