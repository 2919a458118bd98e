// The commands that run nothing: compile, inspect, targets and config.

#include "tools/Commands.hpp"
#include "tools/Console.hpp"
#include "tools/Files.hpp"
#include "tools/Job.hpp"

#include <fmt/core.h>
#include <set>

namespace quadrel::cli {
namespace {

/// For a POSIX shell.
std::string poplarEnvironment(const std::string &prefix) {
  std::string root = "'";
  for (const char c : prefix)
    root += c == '\'' ? R"('\'')" : std::string(1, c);
  root += "'";
  std::string text = fmt::format("export POPLAR_SDK_ENABLED={}/poplar;\n", root);
  for (const auto &[variable, folder] : {std::pair{"CPLUS_INCLUDE_PATH", "include"},
                                         {"CPLUS_INCLUDE_PATH", "poplar/include"},
                                         {"LIBRARY_PATH", "lib"},
                                         {"LIBRARY_PATH", "poplar/lib"},
                                         {"LD_LIBRARY_PATH", "lib"},
                                         {"CMAKE_PREFIX_PATH", "poplar"},
                                         {"PATH", "bin"}})
    text += fmt::format("export {0}={1}/{2}\"${{{0}:+:${0}}}\";\n", variable, root, folder);
  return text;
}

/// Whether the file of -o is for the saved model, or for the text of --emit. Throws if its
/// extension promises something else.
bool takesSavedModel(const Arguments &arguments) {
  const std::string extension = extensionOf(arguments.output);
  if (extension == ".qdx" || (extension.empty() && arguments.phase.empty()))
    return true;
  if (arguments.phase.empty())
    throw InputError(fmt::format("a compiled model is saved as a .qdx file, not as {}", extension));
  const std::set<std::string> otherFormats{".onnx", ".pb",   ".npy", ".npz",
                                           ".json", ".html", ".csv", ".mlirbc"};
  if (otherFormats.contains(extension))
    throw InputError(fmt::format(
        "--emit writes text, such as .mlir, .cu or .txt, and cannot write a {} file", extension));
  return false;
}

} // namespace

Status compileCommand(const Arguments &arguments) {
  const Job job = Job::from(arguments);
  const bool toFile = !arguments.output.empty() && arguments.output != "-";
  if (arguments.phase.empty() && !toFile)
    throw InputError("say where to save the model, with -o FILE.qdx, or what to print, with --emit "
                     "graph, fused, tile, codelets or cuda");
  const bool saves = toFile && takesSavedModel(arguments);
  const std::string text = withProgress("compiling", [&] {
    std::string emitted;
    if (!arguments.phase.empty())
      emitted = emit(job.model, arguments.phase, job.options, job.inputs, arguments.arch);
    if (saves)
      compile(job.model, arguments.output, job.options, job.inputs, arguments.arch);
    return emitted;
  });
  if (toFile && !saves)
    writeFile(arguments.output, text);
  else
    print(text);
  return Status::Success;
}

Status inspectCommand(const Arguments &arguments) {
  const Model model = loadModel(arguments);
  deliver(arguments, model.toJson(), model.summary());
  return Status::Success;
}

Status targetsCommand(const Arguments &arguments) {
  if (!arguments.targetName.empty()) {
    // The fields are easy to read as they are, and make a target file to edit.
    const std::string json = Target::load(arguments.targetName).toJson() + "\n";
    deliver(arguments, json, json);
    return Status::Success;
  }
  std::string json;
  std::string table = "name     chips  tiles  KiB a tile  MiB a chip    GHz\n";
  for (const std::string &name : Target::names()) {
    const Target target = Target::load(name);
    json += (json.empty() ? "" : ",\n") + target.toJson();
    table +=
        fmt::format("{:<8} {:>5} {:>6} {:>11} {:>11} {:>6.3f}{}\n", name, target.devices,
                    target.tiles, target.tileBytes >> 10, (target.tiles * target.tileBytes) >> 20,
                    target.clockHz / 1e9, name == Target().name ? "  (default)" : "");
  }
  deliver(arguments, "[" + json + "]\n", table);
  return Status::Success;
}

Status configCommand(const Arguments &arguments) {
  const std::string prefix = installation().string();
  std::string flags;
  if (arguments.cflags)
    flags += fmt::format(" -std=c++20 -I{}/include", prefix);
  if (arguments.libs)
    flags += fmt::format(" -L{0}/lib -Wl,-rpath,{0}/lib -lquadrel", prefix);
  if (flags.empty() && !arguments.cmakeDir && !arguments.poplarEnv)
    throw InputError("say what to print, with --cflags, --libs, --cmake-dir or --poplar-env");
  if (!flags.empty())
    print(flags.substr(1) + "\n");
  if (arguments.cmakeDir)
    print(prefix + "/lib/cmake/Quadrel\n");
  if (arguments.poplarEnv)
    print(poplarEnvironment(prefix));
  return Status::Success;
}

} // namespace quadrel::cli
