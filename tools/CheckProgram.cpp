// The program's own library does the checking, and leaves its results in a folder.

#include "tools/CheckProgram.hpp"

#include "quadrel/Error.hpp"
#include "tools/Console.hpp"
#include "tools/Files.hpp"
#include "tools/Results.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstring>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;

struct ScratchFolder {
  std::string path = fs::temp_directory_path() / "quadrel-XXXXXX";

  ScratchFolder() {
    if (mkdtemp(path.data()) == nullptr)
      throw Error(fmt::format("cannot make {}: {}", path, std::strerror(errno)));
  }
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
};

void chooseTarget(const Arguments &arguments) {
  const auto target = arguments.options.find("target");
  const bool isNamed = target != arguments.options.end();
  if (arguments.options.size() > (isNamed ? 1 : 0) || !arguments.inputs.empty() ||
      !arguments.shapes.empty() || !arguments.dims.empty() || !arguments.sweeps.empty() ||
      !arguments.maxBatch.empty() || arguments.minDevices || !arguments.train.empty() ||
      !arguments.generation.empty())
    throw InputError("a program is checked with --target, --json, --report, --trace and --require "
                     "alone: the other flags are for models");
  if (!isNamed)
    return;
  const std::string &name = target->second.back();
  // A wrong one is the user's error, not the program's.
  Target::load(name);
  setenv("QUADREL_TARGET", (fs::exists(name) ? fs::absolute(name).string() : name).c_str(), 1);
}

/// Returns its status, as waitpid gives it. Its output goes to standard error.
int runToEnd(const std::vector<std::string> &command) {
  const std::vector<char *> words = wordsOf(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw InputError(fmt::format("cannot run '{}': {}", command[0], std::strerror(error)));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

[[noreturn]] void raiseAgain(Status status, const std::string &message) {
  if (status == Status::DoesNotFit)
    throw DoesNotFit(message);
  if (status == Status::Unsupported)
    throw Unsupported(message);
  if (status == Status::BadInput)
    throw InputError(message);
  throw Error(message);
}

} // namespace

std::vector<char *> wordsOf(const std::vector<std::string> &command) {
  std::vector<char *> words;
  words.reserve(command.size() + 1);
  for (const std::string &word : command)
    words.push_back(const_cast<char *>(word.c_str()));
  words.push_back(nullptr);
  return words;
}

std::string checkProgram(const Arguments &arguments) {
  chooseTarget(arguments);
  if (const char *target = std::getenv("QUADREL_TARGET"))
    requireTargetNotResult(arguments, target);
  for (const std::string &word : arguments.program)
    if (std::error_code ignored; fs::exists(word, ignored))
      requireNotResult(arguments, word, "the program or one of its arguments");
  return checkInChild(arguments, [&](const fs::path &folder) {
    setenv("QUADREL_DEVICE", "check", 1);
    setenv("QUADREL_CHECK_FOLDER", folder.c_str(), 1);
    return arguments.program;
  });
}

std::string checkInChild(const Arguments &arguments, const CommandFor &commandFor) {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path;
  const std::vector<std::string> command = commandFor(folder);
  const int status = runToEnd(command);

  std::string json;
  if (fs::exists(folder / "json")) {
    json = readFile(folder / "json");
    if (!arguments.report.empty())
      writeFile(arguments.report, readFile(folder / "page"));
    if (!arguments.trace.empty())
      writeFile(arguments.trace, readFile(folder / "trace"));
    deliver(arguments, json, readFile(folder / "summary"));
  }
  if (fs::exists(folder / "error"))
    raiseAgain(static_cast<Status>(WEXITSTATUS(status)), readFile(folder / "error"));
  if (json.empty())
    throw InputError(fmt::format("'{}' ended before it made {}, {}", command[0],
                                 arguments.program.empty() ? "a report" : "an Engine",
                                 WIFSIGNALED(status)
                                     ? fmt::format("by signal {}", WTERMSIG(status))
                                     : fmt::format("with status {}", WEXITSTATUS(status))));
  return json;
}

} // namespace quadrel::cli
