#include "poplar/vertex/Clang.hpp"

#include "lib/support/Fail.hpp"
#include "quadrel/graph/Errors.hpp"

#include <llvm/Config/llvm-config.h>

#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <fstream>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

namespace quadrel::vertex {
namespace {

namespace fs = std::filesystem;

/// The first that rounds half arithmetic after every operation. LLVM reads no newer one's bitcode.
constexpr int oldestClang = 16;

std::string findClang() {
  if (const char *chosen = std::getenv("QUADREL_CLANG"); chosen != nullptr && *chosen != '\0')
    return chosen;
  const char *path = std::getenv("PATH");
  for (int version = LLVM_VERSION_MAJOR; version >= oldestClang - 1; --version) {
    const std::string name = version < oldestClang ? "clang++" : fmt::format("clang++-{}", version);
    std::istringstream folders(path != nullptr ? path : "/usr/bin");
    for (std::string folder; std::getline(folders, folder, ':');)
      if (const fs::path program = fs::path(folder) / name; access(program.c_str(), X_OK) == 0)
        return program;
  }
  fail<CodeletError>("compiling codelets needs clang {} to {}: install it, name it in "
                     "QUADREL_CLANG, or add a file that popc made on another machine",
                     oldestClang, LLVM_VERSION_MAJOR);
}

/// Runs a command to its end, with all that it prints in `log`.
void run(const std::vector<std::string> &command, const fs::path &log) {
  std::vector<char *> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string &argument : command)
    arguments.push_back(const_cast<char *>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail<CodeletError>("cannot run {} to compile codelets: {}", command[0], std::strerror(error));
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

} // namespace

fs::path installation() {
  Dl_info info{};
  dladdr(reinterpret_cast<void *>(&installation), &info);
  return fs::weakly_canonical(info.dli_fname).parent_path().parent_path();
}

Clang::Clang(const std::vector<std::string> &flags)
    : command_(splitFlags(
          "-x c++ -std=gnu++17 -c -emit-llvm -O2 -Xclang -disable-llvm-passes "
          "-fPIC -fno-exceptions -fno-rtti -fno-threadsafe-statics "
          "-fno-stack-protector -fno-math-errno -ffp-contract=off -fsigned-char "
          "-fexcess-precision=16 -mlong-double-64 -U_FORTIFY_SOURCE -D__POPC__ -Werror=return-type "
          "-Wno-c++11-narrowing -Wno-unknown-attributes -fno-color-diagnostics")) {
  command_.insert(command_.begin(), findClang());
  for (size_t i = 0; i < flags.size(); ++i) {
    const std::string &flag = flags[i];
    if (flag == "--target" || flag == "-target" || flag == "-X")
      ++i;
    else if (!flag.starts_with("--target=") && !flag.starts_with("-target=") &&
             !flag.starts_with("-O") && !flag.starts_with("-g") && !flag.starts_with("-march"))
      command_.push_back(flag);
  }
  for (const char *headers : {"include", "poplar/include"})
    command_.insert(command_.end(), {"-isystem", installation() / headers});

  std::error_code ignored;
  const fs::path temporary = fs::temp_directory_path(ignored);
  std::string folder = (temporary.empty() ? "/tmp" : temporary) / "quadrel-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    fail<CodeletError>("cannot make {} to compile codelets in: {}", folder, std::strerror(errno));
  folder_ = folder;
}

Clang::~Clang() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Clang::write(const std::string &name, const std::string &text) const {
  const fs::path path = folder_ / name;
  if (!(std::ofstream(path) << text << std::flush))
    fail<CodeletError>("cannot write {}", path.string());
  return path;
}

std::string Clang::compile(const std::string &path, const std::vector<std::string> &more) const {
  const fs::path output = folder_ / "codelets.bc";
  const fs::path log = folder_ / "log";
  std::vector<std::string> command = command_;
  command.insert(command.end(), more.begin(), more.end());
  command.insert(command.end(), {"-o", output, "--", path});
  // A program that ignores SIGCHLD hides the exit status, so the output is what tells.
  fs::remove(output);
  run(command, log);
  if (fs::exists(output))
    return readCodeletFile(output);
  std::string messages = readCodeletFile(log);
  messages.erase(messages.find_last_not_of('\n') + 1);
  if (messages.find("-fexcess-precision") != std::string::npos &&
      messages.find("_Float16") != std::string::npos)
    messages += fmt::format("\nQuadrel needs clang {} or later", oldestClang);
  if (messages.find("__builtin_ipu_") != std::string::npos ||
      messages.find(" in asm") != std::string::npos)
    messages += "\nIPU assembly and intrinsics are not supported: write the vertex in plain C++";
  fail<CodeletError>("cannot compile codelets:\n{}", messages);
}

std::string readCodeletFile(const fs::path &path) {
  std::error_code ignored;
  const std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path, ignored))
    fail<CodeletError>("cannot read the codelets in '{}': {}", path.string(),
                       file ? "it is a folder" : std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

std::vector<std::string> splitFlags(const std::string &flags) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (size_t i = 0; i < flags.size(); ++i) {
    const char c = flags[i];
    if (c == '\\' && quote != '\'' && i + 1 < flags.size())
      words.back() += flags[++i];
    else if (quote != 0 ? c == quote : c == '"' || c == '\'')
      quote = quote != 0 ? '\0' : c;
    else if (quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0)
      words.emplace_back();
    else
      words.back() += c;
  }
  std::erase(words, "");
  return words;
}

} // namespace quadrel::vertex
