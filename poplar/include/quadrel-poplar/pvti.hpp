// Spans of the host's time. If QUADREL_HOST_TRACE names a file, they go there in the Trace Event
// format, which Perfetto reads. Otherwise nothing is recorded.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>

namespace pvti {

struct TraceChannel {
  TraceChannel(const char *name) : name(name) {}

  const char *name;
  bool enabled = true;
};

inline void enableTraceChannel(TraceChannel *channel) { channel->enabled = true; }
inline void disableTraceChannel(TraceChannel *channel) { channel->enabled = false; }
inline bool checkTraceChannel(const TraceChannel *channel) { return channel->enabled; }

/// A span from its making to its end, or from begin() to end().
class Tracepoint {
public:
  Tracepoint(TraceChannel *channel, std::string label)
      : channel_(channel), label_(std::move(label)) {
    begin(channel_, label_);
  }
  Tracepoint(const Tracepoint &) = delete;
  Tracepoint &operator=(const Tracepoint &) = delete;
  ~Tracepoint() { end(channel_, label_); }

  static void begin(TraceChannel *channel, const std::string &label) {
    record('B', channel, label);
  }
  static void end(TraceChannel *channel, const std::string &label) { record('E', channel, label); }
  static void event(TraceChannel *channel, const std::string &label) {
    record('i', channel, label);
  }

private:
  /// The format needs no closing bracket.
  static std::FILE *open() {
    const char *path = std::getenv("QUADREL_HOST_TRACE");
    std::FILE *file = path != nullptr && *path != '\0' ? std::fopen(path, "w") : nullptr;
    if (file != nullptr)
      std::fputs("[\n", file);
    else if (path != nullptr && *path != '\0')
      std::perror(path);
    return file;
  }

  static std::string escaped(const std::string &text) {
    std::string result;
    for (const char c : text) {
      if (c == '"' || c == '\\')
        result += '\\';
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
    return result;
  }

  static void record(char phase, const TraceChannel *channel, const std::string &label) {
    static std::FILE *const file = open();
    if (file == nullptr || !channel->enabled)
      return;
    const std::chrono::duration<double, std::micro> time =
        std::chrono::steady_clock::now().time_since_epoch();
    std::fprintf(file,
                 R"({"ph":"%c","cat":"%s","name":"%s","ts":%.3f,"pid":0,"tid":%zu},)"
                 "\n",
                 phase, escaped(channel->name).c_str(), escaped(label).c_str(), time.count(),
                 std::hash<std::thread::id>()(std::this_thread::get_id()) % 1000000);
  }

  TraceChannel *channel_;
  std::string label_;
};

} // namespace pvti
