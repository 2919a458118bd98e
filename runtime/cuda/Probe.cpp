#include "runtime/cuda/Probe.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/Resources.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <mutex>

namespace quadrel::runtime {
namespace {

using namespace api;

/// What the driver says of its GPUs, with no pointer, so that a child can fill it for its parent.
struct Inventory {
  struct Entry {
    std::array<char, 256> name{};
    int major = 0;
    int minor = 0;
    int multiprocessors = 0;
    int sharedBytes = 0;
    size_t memoryBytes = 0;
  };

  void fill(const Driver &driver) {
    constexpr std::string_view action = "query the GPU";
    int found = 0;
    check(driver.cuDeviceGetCount(&found), action);
    found = std::min<int>(found, entries.size());
    for (int ordinal = 0; ordinal < found; ++ordinal) {
      Entry &entry = entries[ordinal];
      int device = 0;
      check(driver.cuDeviceGet(&device, ordinal), action);
      const auto read = [&](int &value, int attribute) {
        check(driver.cuDeviceGetAttribute(&value, attribute, device), action);
      };
      check(driver.cuDeviceGetName(entry.name.data(), entry.name.size() - 1, device), action);
      check(driver.cuDeviceTotalMem_v2(&entry.memoryBytes, device), action);
      read(entry.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
      read(entry.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
      read(entry.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
      read(entry.sharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    }
    count = found;
  }

  std::vector<cuda::Gpu> gpus() const {
    std::vector<cuda::Gpu> all;
    for (const Entry &entry : std::span(entries).first(count))
      all.push_back({.name = entry.name.data(),
                     .arch = (10 * entry.major) + entry.minor,
                     .multiprocessors = entry.multiprocessors,
                     .sharedBytes = entry.sharedBytes,
                     .memoryBytes = static_cast<int64_t>(entry.memoryBytes)});
    return all;
  }

  std::array<Entry, 128> entries;
  size_t count = 0;
};

std::vector<cuda::Gpu> askDriver() {
  const auto inventory = std::make_unique<Inventory>();
  inventory->fill(driver());
  return inventory->gpus();
}

std::vector<cuda::Gpu> askInChild(const Driver &driver) {
  constexpr unsigned patienceSeconds = 120;
  const auto refuse = [] {
    fail<DeviceError>("cannot start a process to list the GPUs: {}",
                      std::generic_category().message(errno));
  };
  void *page =
      mmap(nullptr, sizeof(Inventory), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED)
    refuse();
  const Owned mapping(page, [](Handle bytes) { return munmap(bytes, sizeof(Inventory)); });
  Inventory &inventory = *new (page) Inventory();
  const pid_t child = fork();
  if (child < 0)
    refuse();
  if (child == 0) {
    // Another thread may have held one of the driver's locks at the fork.
    std::ignore = std::signal(SIGALRM, SIG_DFL);
    alarm(patienceSeconds);
    try {
      if (driver.cuInit(0) == 0)
        inventory.fill(driver);
    } catch (const DeviceError &) {
      _exit(1);
    }
    _exit(0);
  }
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return inventory.gpus();
}

/// Another library may have started it.
bool hasStarted(const Driver &driver) {
  int count = 0;
  return driver.cuDeviceGetCount(&count) == 0;
}

} // namespace

cuda::Gpu chooseGpu(const std::vector<cuda::Gpu> &gpus, int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(gpus))
    fail<DeviceError>("there is no GPU cuda:{}: the driver sees {}", ordinal, gpus.size());
  const cuda::Gpu &gpu = gpus[ordinal];
  if (gpu.arch < 75)
    fail<DeviceError>("Quadrel needs a GPU of sm_75 or later, and the {} is sm_{}", gpu.name,
                      gpu.arch);
  return gpu;
}

cuda::Gpu probeGpu(int ordinal) { return chooseGpu(askDriver(), ordinal); }

std::vector<cuda::Gpu> listGpus() {
  try {
    return askDriver();
  } catch (const DeviceError &) {
    return {};
  }
}

std::vector<cuda::Gpu> listGpusWithoutStarting() {
  const Driver *driver = uninitialisedDriver();
  if (driver == nullptr)
    return {};
  if (hasStarted(*driver))
    return listGpus();

  // Until CUDA starts, a program may change which GPUs it will see, and their order.
  std::string settings;
  for (const char *name : {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"})
    if (const char *value = std::getenv(name))
      settings += fmt::format("{}={} ", name, value);
  static std::mutex mutex;
  static std::map<std::string, std::vector<cuda::Gpu>> answers;
  if (const std::scoped_lock lock(mutex); answers.contains(settings))
    return answers[settings];
  std::vector<cuda::Gpu> gpus = askInChild(*driver);
  // The child fails if another thread was starting CUDA meanwhile.
  if (gpus.empty())
    return hasStarted(*driver) ? listGpus() : gpus;
  const std::scoped_lock lock(mutex);
  return answers[settings] = std::move(gpus);
}

} // namespace quadrel::runtime
