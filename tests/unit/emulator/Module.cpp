#include "tests/unit/emulator/Module.hpp"

#include "lib/support/Fail.hpp"
#include "tests/unit/emulator/Threads.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <regex>

namespace quadrel::emulator {
namespace {

/// Takes out what only a compiler for GPUs reads.
std::string forHost(std::string text) {
  static const std::array<std::pair<std::regex, const char *>, 5> rules{
      {{std::regex(R"(\basm( volatile)?\()"), "PTX("},
       {std::regex(R"(:+ "memory")"), ""},
       {std::regex(R"([:,]+ ?"[=+]?[fhlnr]"\()"), ", ("},
       {std::regex(R"(extern __shared__ .* memory\[\];)"), "u8 *const memory = hooks->shared;"},
       {std::regex(R"(, *\\?\n *"[=+]?[fhlnr]"\()"), ", ("}}};
  for (const auto &[pattern, replacement] : rules)
    text = std::regex_replace(text, pattern, replacement);
  return text;
}

void *compileAndLoad(const std::string &text) {
  // A name of its own, as a library may stay loaded after it is closed.
  static int count = 0;
  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     fmt::format("quadrel-kernels-{}-{}.so", getpid(), count++);
  setenv("QUADREL_MODULE", path.c_str(), 1);
  setenv("QUADREL_BUILTINS", QUADREL_BUILTINS, 1);
  setenv("QUADREL_COMPILER", QUADREL_COMPILER, 1);
  FILE *compiler =
      // NOLINTNEXTLINE(bugprone-command-processor): the command is a constant.
      popen(R"("$QUADREL_COMPILER" -x c++ -std=c++17 -w -shared -fPIC )"
            "-ffp-contract=off -fsanitize=alignment,bounds -fsanitize-trap=all "
            R"(-D__CUDA_ARCH__=800 -include "$QUADREL_BUILTINS" -o "$QUADREL_MODULE" -)",
            "w");
  if (compiler == nullptr || std::fputs(text.c_str(), compiler) < 0 || pclose(compiler) != 0)
    fail<Error>("the kernels did not compile for the host");
  void *library = dlopen(path.c_str(), RTLD_NOW);
  std::filesystem::remove(path);
  if (library == nullptr)
    fail<Error>("{}", dlerror());
  return library;
}

} // namespace

Module::Module(const cuda::Program &program, const std::set<std::int32_t> &sources) {
  std::string text = program.prelude;
  const auto add = [&](const auto &label, const cuda::Source &source) {
    text += fmt::format("namespace of{0} {{\n{1}"
                        "extern \"C\" void enter{0}(const void *a) {{ enter({2}, a); }}\n}}\n",
                        label, source.text, source.name);
  };
  for (const std::int32_t index : sources)
    add(index, program.sources[index]);
  if (program.preparer)
    add("Preparer", *program.preparer);
  library_.reset(compileAndLoad(forHost(text)), dlclose);
  *static_cast<Hooks **>(dlsym(library_.get(), "hooks")) = &hooks();
}

void Module::launch(const cuda::KernelLaunch &launch,
                    const std::vector<std::byte *> &pointers) const {
  const auto enter = reinterpret_cast<void (*)(std::byte *const *)>(
      dlsym(library_.get(), fmt::format("enter{}", launch.source).c_str()));
  for (int64_t block = 0; block < launch.blocks; ++block)
    runBlock(block, launch.threads, launch.sharedBytes, [&] { enter(pointers.data()); });
}

void Module::launch(const cuda::Job &job, std::byte *scratch, std::byte *weight) const {
  const auto enter =
      reinterpret_cast<void (*)(const uint64_t *)>(dlsym(library_.get(), "enterPreparer"));
  const std::vector<uint64_t> arguments =
      job.arguments(reinterpret_cast<uint64_t>(scratch), reinterpret_cast<uint64_t>(weight));
  // Its threads never meet, so they need no fibres.
  for (int64_t i = 0; i < job.blocks() * cuda::Job::threads; ++i) {
    hooks().block = i / cuda::Job::threads;
    hooks().thread = i % cuda::Job::threads;
    enter(arguments.data());
  }
}

} // namespace quadrel::emulator
