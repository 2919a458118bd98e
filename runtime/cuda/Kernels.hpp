#pragma once

#include "lib/cuda/Program.hpp"
#include "lib/storage/Cache.hpp"
#include "runtime/cuda/Resources.hpp"

#include <map>
#include <set>

namespace quadrel::runtime {

/// Compiles CUDA C++ to a cubin for sm_<arch> with NVRTC, which needs no GPU. Throws a DeviceError
/// with the compiler's log. Given the `path` of the text, it adds line information.
std::string compileToCubin(const std::string &text, int arch, const std::string &path = "");

/// Compiles and loads a program's kernels as they are needed. Several share a cubin, and the cache
/// maps each kernel to the key of its cubin.
class Kernels {
public:
  using Sources = std::set<const cuda::Source *>;

  Kernels(const cuda::Program &program, const Cache &cache);

  /// Compiles, on all cores, those that the cache lacks.
  void compile(const Sources &sources) const;
  /// The loaded kernel, which may be launched with that much dynamic shared memory.
  Handle function(const cuda::Source &source, int64_t sharedBytes = 0);
  /// The modules of the loaded kernels, which stay loaded while these live.
  std::vector<std::shared_ptr<const void>> modules() const;
  void unloadAllBut(const Sources &sources);

private:
  struct Loaded {
    std::shared_ptr<Owned> module;
    Handle function;
  };

  std::string keyOf(const cuda::Source &source) const;
  void compileTogether(const std::vector<const cuda::Source *> &sources) const;
  /// Compiles the kernel alone if the cache has since lost it.
  std::shared_ptr<Owned> moduleOf(const cuda::Source &source);

  const cuda::Program &program_;
  const Cache &cache_;
  /// Its digest.
  std::string prelude_;
  int nvrtcVersion_;
  /// By the key of the cubin.
  std::map<std::string, std::weak_ptr<Owned>> modules_;
  std::map<const cuda::Source *, Loaded> loaded_;
};

} // namespace quadrel::runtime
