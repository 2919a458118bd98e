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

std::string digestOf(const Inputs &inputs) {
  std::string digests;
  for (const auto &[name, input] : inputs)
    for (const Array &tensor : input.tensors())
      if (!frontend::isPlaceholder(tensor))
        digests += digest(bytesOf(tensor));
  return digest(digests);
}

} // namespace

void agreeWithRanks(const frontend::Segment &segment, const Inputs &inputs,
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
  const FunctionOutline outline(segment.function());
  job->requireSame("their builds of Quadrel", buildId());
  job->requireSame("their options", digest(settings));
  job->requireSame("their models or sizes", digest(outline.bytes));
  job->requireSame("their weights", digestOf(outline.weights));
  job->requireSame("their inputs", digestOf(inputs));
}

} // namespace quadrel::session
