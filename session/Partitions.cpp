#include "session/Partitions.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Text.hpp"
#include "quadrel/Host.hpp"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <numeric>
#include <sstream>
#include <sys/file.h>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

namespace quadrel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view suffix = ".chips";

class Descriptor {
public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() {
    if (number_ >= 0)
      close(number_);
  }

  int number() const { return number_; }
  bool tryLock() const { return flock(number_, LOCK_EX | LOCK_NB) == 0; }

private:
  int number_;
};

/// The folder, which no other process reads or changes while this lives.
class Registry {
public:
  Registry() : folder_(makeFolder()), lock_(open(folder_.c_str(), O_RDONLY | O_CLOEXEC)) {
    // Its holder may have been suspended, so the wait has an end.
    for (int tries = 0; !lock_.tryLock(); ++tries) {
      if (errno != EWOULDBLOCK || tries == 1000)
        fail<DeviceError>("cannot lock {}: {}", folder_.string(), std::strerror(errno));
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  // A child that another thread forked meanwhile would otherwise keep the lock.
  ~Registry() { flock(lock_.number(), LOCK_UN); }

  const fs::path &folder() const { return folder_; }

  /// Also removes the files of holders that have ended.
  std::vector<Attachment> attachments() const {
    std::vector<Attachment> all;
    std::error_code ignored;
    for (const fs::path &path : fs::directory_iterator(folder_, ignored)) {
      if (path.extension() != suffix)
        continue;
      if (Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)).tryLock())
        fs::remove(path, ignored);
      else if (auto attachment = read(path))
        all.push_back(std::move(*attachment));
    }
    std::ranges::sort(all, {},
                      [](const Attachment &a) { return std::tie(a.target, a.chips, a.pid); });
    return all;
  }

  static std::string textOf(const Attachment &attachment) {
    std::ostringstream text;
    text << attachment.pid << ' ' << std::quoted(attachment.process) << ' '
         << std::quoted(attachment.target) << ' ' << std::quoted(attachment.partition);
    for (const int64_t chip : attachment.chips)
      text << ' ' << chip;
    return text.str();
  }

private:
  static std::optional<Attachment> read(const fs::path &path) {
    std::ifstream file(path);
    Attachment attachment;
    if (!(file >> attachment.pid >> std::quoted(attachment.process) >>
          std::quoted(attachment.target) >> std::quoted(attachment.partition)))
      return std::nullopt;
    for (int64_t chip = 0; file >> chip;)
      attachment.chips.push_back(chip);
    return attachment;
  }

  static fs::path makeFolder() {
    const char *chosen = std::getenv("QUADREL_RUNTIME_DIR");
    const bool isChosen = chosen != nullptr && *chosen != '\0';
    fs::path folder = isChosen ? chosen : fmt::format("/tmp/quadrel-{}", geteuid());
    if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST)
      fail<DeviceError>("cannot make {}: {}", folder.string(), std::strerror(errno));
    struct stat status{};
    if (!isChosen && (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
                      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0))
      fail<DeviceError>(
          "{} is not a private folder of this user's; name one in QUADREL_RUNTIME_DIR",
          folder.string());
    return folder;
  }

  fs::path folder_;
  Descriptor lock_;
};

/// A locked file in the registry.
class Record {
public:
  Record(const Registry &registry, const Attachment &attachment)
      : path_((registry.folder() / "XXXXXX").string().append(suffix)),
        file_(mkostemps(path_.data(), suffix.size(), O_CLOEXEC)) {
    const std::string text = Registry::textOf(attachment);
    if (file_.number() < 0 || !file_.tryLock() || fchmod(file_.number(), 0644) != 0 ||
        write(file_.number(), text.data(), text.size()) != std::ssize(text))
      fail<DeviceError>("cannot write in {}: {}", registry.folder().string(), std::strerror(errno));
  }
  ~Record() {
    if (getpid() == owner_)
      unlink(path_.c_str());
  }

private:
  std::string path_;
  Descriptor file_;
  pid_t owner_ = getpid();
};

std::string holderOf(const Attachment &attachment) {
  return fmt::format("process {} ({})", attachment.pid, attachment.process);
}

/// The first run of neighbours that is free.
Axes freeChips(const Target &target, int64_t count, const std::string &partition,
               const std::vector<Attachment> &attachments) {
  std::vector<bool> isTaken(target.devices);
  std::vector<std::string> holders;
  for (const Attachment &other : attachments) {
    if (other.target != target.name || other.partition.empty())
      continue;
    if (other.partition == partition)
      fail<DeviceError>("partition '{}' of {} is held by {}", partition, target.name,
                        holderOf(other));
    holders.push_back(
        fmt::format("{} holds {} as '{}'", holderOf(other), other.chips.size(), other.partition));
    for (const int64_t chip : other.chips)
      if (chip >= 0 && chip < target.devices)
        isTaken[chip] = true;
  }
  const auto first = std::search_n(isTaken.begin(), isTaken.end(), count, false);
  if (first == isTaken.end())
    fail<DeviceError>("partition '{}' needs {} of the {} chips of {} in a row, and they are not "
                      "free: {}",
                      partition, count, target.devices, target.name, join(holders));
  Axes chips(count);
  std::iota(chips.begin(), chips.end(), first - isTaken.begin());
  return chips;
}

std::shared_ptr<const void> record(const Target &target, int64_t count,
                                   const std::string &partition) {
  Attachment attachment{.target = target.name, .partition = partition, .pid = getpid()};
  std::getline(std::ifstream("/proc/self/comm"), attachment.process);
  const Registry registry;
  const std::vector<Attachment> others = registry.attachments();
  if (!partition.empty())
    attachment.chips = freeChips(target, count, partition, others);
  return std::make_shared<const Record>(registry, attachment);
}

} // namespace

std::shared_ptr<const void> session::attach(const Target &target, int64_t count,
                                            const std::string &partition) {
  if (!partition.empty() && count > target.devices)
    fail("partition '{}' cannot have {} chips, as {} has {}", partition, count, target.name,
         target.devices);
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::string, int64_t, pid_t>, std::weak_ptr<const void>>
      held;
  const std::lock_guard lock(mutex);
  std::erase_if(held, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<const void> &entry =
      held[{target.name, partition, partition.empty() ? 0 : count, getpid()}];
  std::shared_ptr<const void> shared = entry.lock();
  try {
    if (!shared)
      entry = shared = record(target, count, partition);
  } catch (const DeviceError &) {
    // With no partition, nothing but the list depends on the registry.
    if (!partition.empty())
      throw;
  }
  return shared;
}

std::vector<Attachment> simulatorsInUse() { return Registry().attachments(); }

} // namespace quadrel
