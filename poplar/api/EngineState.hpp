#pragma once

#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "poplar/api/Access.hpp"
#include "poplar/api/Compiled.hpp"
#include "poplar/engine/Reports.hpp"
#include "poplar/engine/Runner.hpp"

#include <iostream>

namespace quadrel::detail {

class EngineState {
public:
  explicit EngineState(std::shared_ptr<const Compiled> given)
      : compiled(std::move(given)), executable(compiled->executable),
        peers(executable, compiled->ordinal), streams(executable, peers) {}

  /// A destructor cannot throw, and the report of the compiled graph is in the file already.
  ~EngineState() {
    try {
      if (last && !environment("QUADREL_REPORT").empty())
        saveReport(report());
    } catch (const std::exception &error) {
      std::cerr << "error: " << error.what() << '\n';
    }
  }

  Report report() const {
    if (!last)
      return measure(executable);
    if (!compiled->ordinal)
      return describeRuns(executable, *last);
    return {.gpu = compiled->gpu, .latencySeconds = lastSeconds, .runsPerSecond = 1 / lastSeconds};
  }

  mapped::Runner &loaded() {
    if (!runner)
      fail("the engine is not loaded: call Engine::load first");
    return *runner;
  }

  /// Calls `move` with the port, each replica, and where that one's part of a buffer starts.
  void forEachReplica(const std::map<std::string, mapped::Port> &handles, std::string_view kind,
                      const std::string &name, const void *begin, std::optional<const void *> end,
                      const std::function<void(const mapped::Port &, Index, int64_t)> &move) {
    const auto found = handles.find(name);
    if (found == handles.end())
      fail<StreamError>("there is no {} named '{}'{}", kind, name, suggest(name, keysOf(handles)));
    const int64_t each = found->second.type.byteSize();
    const int64_t needed = each * executable.replicas;
    int64_t given = begin == nullptr ? 0 : needed;
    if (end)
      given = static_cast<const char *>(*end) - static_cast<const char *>(begin);
    if (given < needed)
      fail<StreamError>("{} '{}' moves {} bytes, and is given a buffer of {}", kind, name, needed,
                        given);
    for (Index replica = 0; replica < executable.replicas; ++replica)
      move(found->second, replica, replica * each);
  }

  void write(const std::string &name, const void *begin, std::optional<const void *> end) {
    forEachReplica(executable.running().hostWrites, "host write", name, begin, end,
                   [&](const mapped::Port &port, Index replica, int64_t offset) {
                     loaded().write(port, replica, static_cast<const std::byte *>(begin) + offset);
                   });
  }

  void read(const std::string &name, void *begin, std::optional<const void *> end) {
    forEachReplica(executable.running().hostReads, "host read", name, begin, end,
                   [&](const mapped::Port &port, Index replica, int64_t offset) {
                     std::byte *part = static_cast<std::byte *>(begin) + offset;
                     loaded().read(port, replica, part);
                     peers.share(replica, {part, static_cast<size_t>(port.type.byteSize())});
                   });
  }

  std::shared_ptr<const Compiled> compiled;
  const mapped::Executable &executable;
  mapped::Peers peers;
  Streams streams;
  std::optional<mapped::Runner> runner;
  std::ostream *printed = &std::cerr;
  bool isRunning = false;

  /// How often the last run took each step, all the runs, and the profiled ones. On a GPU they are
  /// empty.
  std::optional<tile::SystemPrices> last;
  double lastSeconds = 0;
  tile::SystemPrices all;
  bool isProfiling = true;
  tile::SystemPrices profile;
  int64_t profiledRuns = 0;
  double profiledSeconds = 0;
};

} // namespace quadrel::detail
