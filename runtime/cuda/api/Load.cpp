// Finds NVIDIA's libraries, and fills in the tables of their functions.
#include "lib/support/Fail.hpp"
#include "runtime/cuda/Probe.hpp"
#include "runtime/cuda/api/Cublas.hpp"
#include "runtime/cuda/api/Cudnn.hpp"
#include "runtime/cuda/api/Driver.hpp"
#include "runtime/cuda/api/Nccl.hpp"
#include "runtime/cuda/api/Nvrtc.hpp"
#include "runtime/cuda/api/Signals.hpp"
#include "runtime/cuda/api/Tools.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

namespace quadrel::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int oldestDriver = 12040;
/// Earlier ones lack the flag -minimal, and before 12.3 the call that steers a branch or a loop.
constexpr int oldestNvrtc = 1204;
constexpr std::array toolkitParts{"lib64", "extras/CUPTI/lib64"};

std::mutex packagesMutex;
std::vector<fs::path> addedFolders;

/// Where to look for a library that the Python package nvidia-<package> holds. The empty path
/// stands for the system's own search.
std::vector<fs::path> foldersOf(std::string_view package) {
  std::vector<fs::path> folders;
  const std::scoped_lock lock(packagesMutex);
  for (const fs::path &packages : addedFolders)
    for (const std::string_view part : {std::string_view("cu13"), package})
      folders.push_back(packages / "nvidia" / part / "lib");
  folders.emplace_back();
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *toolkit = std::getenv(variable); toolkit != nullptr && *toolkit != '\0')
      for (const char *part : toolkitParts)
        folders.push_back(fs::path(toolkit) / part);
  for (const char *part : toolkitParts)
    folders.push_back(fs::path("/usr/local/cuda") / part);
  return folders;
}

/// The first copy of a library that `accepts` takes. One that the process already has comes first,
/// since two of one library may clash.
void *openLibrary(std::string_view package, const std::vector<std::string> &names,
                  const std::function<bool(void *)> &accepts = {}) {
  const auto open = [&](const fs::path &path, int flags) -> void * {
    void *library = dlopen(path.c_str(), RTLD_LAZY | flags);
    if (library == nullptr || !accepts || accepts(library))
      return library;
    dlclose(library);
    return nullptr;
  };
  for (const std::string &name : names)
    if (void *library = open(name, RTLD_NOLOAD))
      return library;
  for (const fs::path &folder : foldersOf(package))
    for (const std::string &name : names)
      if (void *library = open(folder / name, 0))
        return library;
  return nullptr;
}

/// The names of a toolkit's library, for the versions of CUDA that the driver can run.
std::vector<std::string> toolkitNames(const std::string &stem) {
  if (const int version = api::driverVersion(); version > 0 && version < 13000)
    return {stem + ".12"};
  return {stem + ".13", stem + ".12"};
}

/// Fills a table, and remembers whether the library had every function.
struct Binder {
  void *library;
  bool isComplete = library != nullptr;

  template <typename Function> void bind(Function *&slot, const char *name) {
    slot = library == nullptr ? nullptr : reinterpret_cast<Function *>(dlsym(library, name));
    isComplete = isComplete && slot != nullptr;
  }
};

#define QUADREL_BIND(name, ...) binder.bind(table.name, #name);

void *driverLibrary() {
  static void *const library = dlopen("libcuda.so.1", RTLD_LAZY);
  return library;
}

std::optional<api::Driver> loadDriver() {
  Binder binder{driverLibrary()};
  api::Driver table;
  QUADREL_DRIVER_FUNCTIONS(QUADREL_BIND)
  int version = 0;
  if (!binder.isComplete || table.cuDriverGetVersion(&version) != 0 || version < oldestDriver)
    return std::nullopt;
  return table;
}

std::string reasonFor(int status) {
  const char *reason = nullptr;
  api::uninitialisedDriver()->cuGetErrorString(status, &reason);
  return fmt::format("{}{}", reason != nullptr ? reason : "an unknown error",
                     status == api::CUDA_ERROR_NOT_INITIALIZED
                         ? ", as in a process that was forked after CUDA had started"
                         : "");
}

const api::Driver &startDriver() {
  if (driverLibrary() == nullptr)
    fail<DeviceError>("there is no CUDA GPU: NVIDIA's driver (libcuda.so.1) is not installed");
  const api::Driver *table = api::uninitialisedDriver();
  if (table == nullptr)
    fail<DeviceError>("NVIDIA's driver is too old: Quadrel needs one for CUDA 12.4 or later");
  if (const int status = table->cuInit(0); status != 0)
    fail<DeviceError>("there is no CUDA GPU: the driver reports {}", reasonFor(status));
  return *table;
}

std::string versionText(int version) { return fmt::format("{}.{}", version / 100, version % 100); }

fs::path pathOf(const api::Nvrtc &table) {
  Dl_info info{};
  return dladdr(reinterpret_cast<void *>(table.nvrtcVersion), &info) != 0 ? info.dli_fname : "";
}

std::optional<api::Nvrtc> bindNvrtc(void *library) {
  Binder binder{library};
  api::Nvrtc table;
  QUADREL_NVRTC_FUNCTIONS(QUADREL_BIND)
  int major = 0;
  int minor = 0;
  if (!binder.isComplete || table.nvrtcVersion(&major, &minor) != 0)
    return std::nullopt;
  table.version = (100 * major) + minor;
  return table;
}

bool compilesFor(const api::Nvrtc &table, int arch) {
  int count = 0;
  table.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> archs(count);
  table.nvrtcGetSupportedArchs(archs.data());
  return table.version >= oldestNvrtc && std::ranges::count(archs, arch) > 0;
}

/// The NVRTC that an architecture needs, for people to read.
std::string nvrtcNeededFor(int arch) {
  switch (arch) {
  case 75:
  case 80:
  case 86:
  case 87:
  case 89:
  case 90:
    return fmt::format("NVRTC {} or later", versionText(oldestNvrtc));
  case 101:
    return "NVRTC 12.8 or 12.9";
  case 100:
  case 120:
    return "NVRTC 12.8 or later";
  case 103:
  case 121:
    return "NVRTC 12.9 or later";
  case 88:
  case 110:
    return "NVRTC 13.0 or later";
  default:
    return "an NVRTC that knows that architecture";
  }
}

api::Nvrtc loadNvrtc(int arch) {
  const std::vector<std::string> names = toolkitNames("libnvrtc.so");
  std::optional<api::Nvrtc> table;
  std::set<std::string> refused;
  const auto accepts = [&](void *copy) {
    table = bindNvrtc(copy);
    if (table && compilesFor(*table, arch))
      return true;
    if (table)
      refused.insert(fmt::format("{} ({})", versionText(table->version), pathOf(*table).string()));
    return false;
  };
  void *library = openLibrary("cuda_nvrtc", names, accepts);
  if (library == nullptr) {
    std::string found;
    for (const std::string &copy : refused)
      found += (found.empty() ? "found only " : ", ") + copy;
    fail<DeviceError>("compiling kernels for sm_{} needs {}, but Quadrel {}: install a recent CUDA "
                      "toolkit, or run 'pip install --upgrade nvidia-cuda-nvrtc{}'",
                      arch, nvrtcNeededFor(arch),
                      found.empty() ? "cannot find NVRTC (" + names.front() + ")" : found,
                      names.size() == 1 ? "-cu12" : "");
  }
  api::keepFromSignals(library);
  // NVRTC asks the system for its built-in functions, which it would not find in a package.
  dlopen(pathOf(*table)
             .replace_filename("libnvrtc-builtins.so." + versionText(table->version))
             .c_str(),
         RTLD_LAZY);
  return *table;
}

api::Nccl loadNccl() {
  Binder binder{openLibrary("nccl", {"libnccl.so.2"})};
  api::Nccl table;
  QUADREL_NCCL_FUNCTIONS(QUADREL_BIND)
  if (!binder.isComplete)
    fail<DeviceError>("cannot find NCCL (libnccl.so.2), which joins the GPUs of several ranks: "
                      "run 'pip install nvidia-nccl-cu{}'",
                      api::driverVersion() < 13000 ? 12 : 13);
  return table;
}

std::optional<api::Cublas> loadCublas() {
  Binder binder{openLibrary("cublas", toolkitNames("libcublasLt.so"))};
  api::Cublas table;
  QUADREL_CUBLAS_FUNCTIONS(QUADREL_BIND)
  return binder.isComplete ? std::optional(table) : std::nullopt;
}

std::optional<api::Cudnn> loadCudnn() {
  // cuDNN asks the system for NVRTC, which a device has loaded by now, and for cuBLASLt. It aborts
  // the process if it finds no cuBLASLt.
  Binder binder{api::cublas() != nullptr ? openLibrary("cudnn", {"libcudnn.so.9"}) : nullptr};
  api::Cudnn table;
  QUADREL_CUDNN_FUNCTIONS(QUADREL_BIND)
  return binder.isComplete ? std::optional(table) : std::nullopt;
}

api::Cupti loadCupti() {
  const std::vector<std::string> names = toolkitNames("libcupti.so");
  Binder binder{openLibrary("cuda_cupti", names)};
  api::Cupti table;
  QUADREL_CUPTI_FUNCTIONS(QUADREL_BIND)
  if (!binder.isComplete)
    fail<DeviceError>("cannot find CUPTI ({}), which times kernels: install the CUDA toolkit, "
                      "or run 'pip install nvidia-cuda-cupti{}'",
                      names.front(), names.size() == 1 ? "-cu12" : "");
  return table;
}

std::optional<api::Nvtx> loadNvtx() {
  if (std::getenv("NVTX_INJECTION64_PATH") == nullptr)
    return std::nullopt;
  Binder binder{openLibrary("nvtx", {"libnvtx3interop.so.1", "libnvToolsExt.so.1"})};
  api::Nvtx table;
  QUADREL_NVTX_FUNCTIONS(QUADREL_BIND)
  return binder.isComplete ? std::optional(table) : std::nullopt;
}

} // namespace

void addPackageFolder(const std::string &sitePackages) {
  const std::scoped_lock lock(packagesMutex);
  if (std::ranges::count(addedFolders, fs::path(sitePackages)) == 0)
    addedFolders.emplace_back(sitePackages);
}

namespace api {

const Driver &driver() {
  static const Driver &table = startDriver();
  return table;
}

const Driver *uninitialisedDriver() {
  static const std::optional<Driver> table = loadDriver();
  return table ? &*table : nullptr;
}

int driverVersion() {
  int version = 0;
  if (const Driver *table = uninitialisedDriver())
    table->cuDriverGetVersion(&version);
  return version;
}

void check(int status, std::string_view action) {
  if (status != 0)
    fail<DeviceError>("cannot {}: {} (CUDA error {})", action, reasonFor(status), status);
}

const Nccl &nccl() {
  static const Nccl table = loadNccl();
  return table;
}

const Nvrtc &nvrtc(int arch) {
  static std::mutex mutex;
  static std::map<int, Nvrtc> tables;
  const std::scoped_lock lock(mutex);
  if (!tables.contains(arch))
    tables[arch] = loadNvrtc(arch);
  return tables[arch];
}

const Cublas *cublas() {
  static const std::optional<Cublas> table = loadCublas();
  return table ? &*table : nullptr;
}

const Cudnn *cudnn() {
  static const std::optional<Cudnn> table = loadCudnn();
  return table ? &*table : nullptr;
}

const Cupti &cupti() {
  static const Cupti table = loadCupti();
  return table;
}

const Nvtx *nvtx() {
  static const std::optional<Nvtx> table = loadNvtx();
  return table ? &*table : nullptr;
}

} // namespace api
} // namespace quadrel::runtime
