// Compiles a model ahead, into a .qdx file.

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "quadrel/Session.hpp"
#include "session/Assume.hpp"
#include "session/Bind.hpp"
#include "session/Compilers.hpp"
#include "session/Dimensions.hpp"
#include "session/Options.hpp"
#include "session/saved/Qdx.hpp"

namespace quadrel {

// Segments after the first depend on data, so they are compiled when a run needs them.
void compile(const Model &model, const std::filesystem::path &path, const SessionOptions &options,
             const Inputs &inputs, const std::string &arch) {
  using namespace session;
  for (const std::filesystem::path &file : model.files())
    if (std::error_code ignored; std::filesystem::equivalent(path, file, ignored))
      fail("{} is the model or its external data, which the .qdx file would replace",
           path.string());
  SessionOptions saved = options;
  if (!arch.empty() && !gpuOrdinal(saved))
    saved.device = "cuda";
  const SessionOptions resolved = resolve(saved);
  frontEndOf(model).requireSupported();
  const Inputs all = withPlaceholders(model, resolved.sizes, inputs);
  const ir::Module module = assumeRun(model, resolved, all, 1).segments.front().module;

  Cache::Recording recording;
  Cache cache = cacheOf(model);
  cache.recording = &recording;
  if (!precompile(module, resolved, arch, cache))
    check(model, options, inputs).requireFit();

  saved.sizes = withShapesOf(all, saved.sizes);
  saved.sizes.dims = Dimensions(model, saved.sizes).named();
  // A name such as "past + 1" must follow a new size for "past".
  std::erase_if(saved.sizes.dims,
                [](const auto &dim) { return dim.first.find_first_of("+*") != std::string::npos; });
  writeQdx(path, frontEndOf(model), saved, recording.entries);
}

} // namespace quadrel
