#include "tools/Generate.hpp"

#include "quadrel/Error.hpp"
#include "tools/CheckProgram.hpp"
#include "tools/Commands.hpp"
#include "tools/Files.hpp"
#include "tools/Numbers.hpp"
#include "tools/Results.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <cstring>
#include <unistd.h>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

Json numberIn(std::string name, const std::string &text) {
  if (const auto whole = parseNumber<std::int64_t>(text))
    return *whole;
  if (const auto real = parseNumber<double>(text); real && std::isfinite(*real))
    return *real;
  std::ranges::replace(name, '_', '-');
  throw InputError(fmt::format("--{}: expected a number, found '{}'", name, text));
}

/// What python/quadrel/generation/_command.py reads.
Json requestOf(const std::string &command, const Arguments &arguments) {
  if (!arguments.inputs.empty() || !arguments.shapes.empty() || !arguments.dims.empty())
    throw InputError(
        "--batch, --context, --prompt-tokens and --new-tokens size a language model, which takes "
        "no --input, --shape or --dim; for another model's batch, give only --dim");
  requireNotResult(arguments, arguments.model, "the model");
  Json request{{"command", command},         {"model", arguments.model},
               {"chat", arguments.chat},     {"options", Json::object()},
               {"settings", Json::object()}, {"results", Json::object()}};
  for (const auto &[name, values] : arguments.options)
    request["options"][name] =
        name == "keep_f32" || name == "pin" ? Json(values) : Json(values.back());
  for (const auto &[name, text] : arguments.generation)
    request[name == "context" ? "options" : "settings"][name] = numberIn(name, text);
  return request;
}

std::vector<std::string> commandFor(const Json &request) {
  // A build keeps the package beside the command. A wheel's launcher names its own interpreter.
  if (const fs::path packages = installation() / "python"; fs::exists(packages / "quadrel")) {
    const char *others = std::getenv("PYTHONPATH");
    std::string path = packages;
    if (others != nullptr && *others != '\0')
      path += std::string(":") + others;
    setenv("PYTHONPATH", path.c_str(), 1);
  }
  // With -m, a file in the current folder, such as a model's own torch.py, would be imported.
  constexpr const char *script = "import sys; sys.path[:] = filter(None, sys.path); "
                                 "from quadrel.generation._command import main; sys.exit(main())";
  const char *python = std::getenv("QUADREL_PYTHON");
  return {python != nullptr ? python : "python3", "-c", script,
          request.dump(-1, ' ', true, Json::error_handler_t::replace)};
}

} // namespace

bool checksGeneration(const Arguments &arguments) {
  return !arguments.generation.empty() || fs::path(arguments.model).filename() == "config.json";
}

std::string checkGeneration(const Arguments &arguments) {
  if (!arguments.sweeps.empty() || !arguments.maxBatch.empty() || arguments.minDevices)
    throw Unsupported("generating cannot be checked with --sweep, --max-batch or --min-devices");
  if (!arguments.train.empty())
    throw Unsupported(
        "--train takes a model whose first output is the loss, and cannot size generating");
  Json request = requestOf("check", arguments);
  return checkInChild(arguments, [&](const fs::path &folder) {
    for (const auto &[kind, isWanted] : {std::pair("json", true),
                                         {"summary", true},
                                         {"error", true},
                                         {"page", !arguments.report.empty()},
                                         {"trace", !arguments.trace.empty()}})
      if (isWanted)
        request["results"][kind] = folder / kind;
    return commandFor(request);
  });
}

Status generateCommand(const Arguments &arguments) {
  Json request = requestOf("generate", arguments);
  if (arguments.prompt)
    request["prompt"] = *arguments.prompt;
  if (arguments.system)
    request["system"] = *arguments.system;
  for (const auto &[kind, path] :
       {std::pair("json", arguments.json), {"page", arguments.report}, {"trace", arguments.trace}})
    if (!path.empty())
      request["results"][kind] = path;
  std::vector<std::string> command = commandFor(request);
  execvp(command[0].c_str(), wordsOf(command).data());
  throw Error(fmt::format("cannot run '{}': {}; name a Python in QUADREL_PYTHON", command[0],
                          std::strerror(errno)));
}

} // namespace quadrel::cli
