#include "runtime/cuda/Kernels.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Parallel.hpp"
#include "runtime/cuda/api/Nvrtc.hpp"

#include <filesystem>
#include <fstream>

namespace quadrel::runtime {
namespace {

using namespace api;

constexpr std::string_view loading = "load a kernel";

std::string folderForTools() {
  const char *folder = std::getenv("QUADREL_CUDA_SOURCES");
  return folder != nullptr ? folder : "";
}

/// Writes a kernel's text to the folder for tools, if there is one, and returns the path.
std::string keepForTools(const std::string &name, const std::string &text) {
  const std::string folder = folderForTools();
  if (folder.empty())
    return "";
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const std::string path = std::filesystem::absolute(folder, ignored) / (name + ".cu");
  if (!(std::ofstream(path) << text).flush())
    fail("cannot write '{}', in the folder that QUADREL_CUDA_SOURCES names", path);
  return path;
}

} // namespace

std::string compileToCubin(const std::string &text, int arch, const std::string &path) {
  const Nvrtc &library = nvrtc(arch);
  Handle program = nullptr;
  if (library.nvrtcCreateProgram(&program, text.c_str(), path.empty() ? "kernel.cu" : path.c_str(),
                                 0, nullptr, nullptr) != 0)
    fail<DeviceError>("NVRTC cannot start");
  const std::unique_ptr<Handle, int (*)(Handle *)> owner(&program, library.nvrtcDestroyProgram);

  const std::string target = fmt::format("-arch=sm_{}{}", arch, arch == 90 ? "a" : "");
  std::vector<const char *> flags{target.c_str(), "-std=c++17", "-fmad=false", "-minimal",
                                  "-default-device"};
  // From 12.9 on it would keep a cache of its own, whatever QUADREL_CACHE says.
  if (library.version >= 1209)
    flags.push_back("-no-cache");
  if (!path.empty())
    flags.push_back("-lineinfo");
  size_t size = 0;
  if (library.nvrtcCompileProgram(program, flags.size(), flags.data()) != 0) {
    library.nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    library.nvrtcGetProgramLog(program, log.data());
    fail<DeviceError>("NVRTC cannot compile a kernel for sm_{}: {}", arch, log.c_str());
  }
  library.nvrtcGetCUBINSize(program, &size);
  std::string cubin(size, '\0');
  library.nvrtcGetCUBIN(program, cubin.data());
  return cubin;
}

Kernels::Kernels(const cuda::Program &program, const Cache &cache)
    : program_(program), cache_(cache), prelude_(digest(program.prelude)),
      nvrtcVersion_(nvrtc(program.gpu.arch).version) {}

std::string Kernels::keyOf(const cuda::Source &source) const {
  return fmt::format("{}-{}-sm_{}-{}.kernel{}", prelude_, digest(source.text), program_.gpu.arch,
                     nvrtcVersion_, folderForTools());
}

void Kernels::compileTogether(const std::vector<const cuda::Source *> &sources) const {
  std::string text = program_.prelude;
  for (const cuda::Source *source : sources)
    text += fmt::format("\nnamespace of_{} {{\n{}}}\n", source->name, source->text);
  const std::string cubin =
      compileToCubin(text, program_.gpu.arch, keepForTools(sources[0]->name, text));
  const std::string key = digest(cubin) + ".cubin";
  cache_.store(key, cubin);
  for (const cuda::Source *source : sources)
    cache_.store(keyOf(*source), key);
}

void Kernels::compile(const Sources &sources) const {
  // Starting NVRTC costs as much as a small kernel, and its threads take turns to do it.
  constexpr int64_t leastBundles = 16;
  constexpr int64_t largestBundle = 12;
  std::vector<const cuda::Source *> missing;
  std::map<std::string, bool> isCached;
  for (const cuda::Source *source : sources) {
    const std::optional<std::string> key = cache_.find(keyOf(*source));
    if (key && !isCached.contains(*key))
      isCached[*key] = cache_.find(*key).has_value();
    if (!key || !isCached[*key])
      missing.push_back(source);
  }
  std::ranges::sort(missing, {}, &cuda::Source::name);
  const int64_t count = std::ssize(missing);
  std::vector<std::vector<const cuda::Source *>> bundles(
      folderForTools().empty()
          ? std::min(count, leastBundles * ceilDiv(count, leastBundles * largestBundle))
          : count);
  for (int64_t i = 0; i < count; ++i)
    bundles[i % bundles.size()].push_back(missing[i]);
  inParallel(bundles.size(), [&](size_t i) { compileTogether(bundles[i]); });
}

std::shared_ptr<Owned> Kernels::moduleOf(const cuda::Source &source) {
  const std::optional<std::string> key = cache_.find(keyOf(source));
  std::shared_ptr<Owned> module = key ? modules_[*key].lock() : nullptr;
  if (module)
    return module;
  std::optional<std::string> cubin = key ? cache_.find(*key) : std::nullopt;
  const bool isCached = cubin.has_value();
  if (!isCached)
    cubin = compileToCubin(program_.prelude + source.text, program_.gpu.arch);
  Handle handle = nullptr;
  check(driver().cuModuleLoadData(&handle, cubin->data()), loading);
  module = std::make_shared<Owned>(handle, driver().cuModuleUnload);
  if (isCached)
    modules_[*key] = module;
  return module;
}

Handle Kernels::function(const cuda::Source &source, int64_t sharedBytes) {
  if (const auto found = loaded_.find(&source); found != loaded_.end())
    return found->second.function;
  compile({&source});
  Loaded kernel{moduleOf(source), nullptr};
  check(driver().cuModuleGetFunction(&kernel.function, kernel.module->get(), source.name.c_str()),
        loading);
  if (sharedBytes > 0)
    check(driver().cuFuncSetAttribute(kernel.function,
                                      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes),
          loading);
  // Kernels can only overlap on a multiprocessor if they divide its memory in the same way.
  check(driver().cuFuncSetAttribute(kernel.function,
                                    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
        loading);
  return loaded_.emplace(&source, std::move(kernel)).first->second.function;
}

std::vector<std::shared_ptr<const void>> Kernels::modules() const {
  std::vector<std::shared_ptr<const void>> modules;
  modules.reserve(loaded_.size());
  for (const auto &[source, kernel] : loaded_)
    modules.push_back(kernel.module);
  return modules;
}

void Kernels::unloadAllBut(const Sources &sources) {
  std::erase_if(loaded_, [&](const auto &entry) { return !sources.contains(entry.first); });
}

} // namespace quadrel::runtime
