#include "quadrel/Host.hpp"

#include "runtime/cuda/Probe.hpp"

namespace quadrel {

std::string version() { return QUADREL_VERSION; }

std::vector<std::string> gpuNames() {
  std::vector<std::string> names;
  for (const cuda::Gpu &gpu : runtime::listGpusWithoutStarting())
    names.push_back(gpu.name);
  return names;
}

void addCudaPackages(const std::string &sitePackages) { runtime::addPackageFolder(sitePackages); }

} // namespace quadrel
