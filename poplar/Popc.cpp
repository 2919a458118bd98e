// popc: compiles codelets ahead of time, for Graph::addCodelets.
#include "quadrel/Host.hpp"
#include "quadrel/graph/Graph.hpp"

#include <iostream>
#include <set>

namespace {

constexpr const char *usage = R"(usage: popc [FLAGS] SOURCE... [-o FILE.gp]

Compiles vertices in C++ into one file, which serves the simulator and any GPU. Flags such as -I and
-D go to clang; -O, -g and --target change nothing. The output is a.gp by default.
)";

int run(const std::vector<std::string> &words) {
  const std::set<std::string> takesValue{"-o",       "-I",      "-D",       "-U",  "-X", "-include",
                                         "-isystem", "-target", "--target", "-MF", "-MT"};
  std::vector<std::string> sources;
  std::vector<std::string> flags;
  std::string output = "a.gp";
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "-h" || *word == "--help" || *word == "--version") {
      std::cout << (*word == "--version" ? "popc version " + quadrel::version() + " (Quadrel)\n"
                                         : usage);
      return 0;
    }
    if (*word == "-S" || word->starts_with("--emit"))
      throw quadrel::Unsupported(*word + " is not supported: Quadrel makes no IPU assembly");
    if (takesValue.contains(*word) && word + 1 == words.end())
      throw quadrel::InputError(*word + " needs a value");
    if (word->starts_with("-o")) {
      output = *word == "-o" ? *++word : word->substr(2);
    } else if (takesValue.contains(*word)) {
      flags.insert(flags.end(), word, word + 2);
      ++word;
    } else {
      (word->starts_with("-") ? flags : sources).push_back(*word);
    }
  }
  if (sources.empty())
    throw quadrel::InputError("there is no source file; see popc --help");
  quadrel::precompileCodelets(sources, flags, output);
  return 0;
}

} // namespace

int main(int argc, char **argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception &error) {
    std::cerr << "popc: error: " << error.what() << '\n';
    return dynamic_cast<const quadrel::Unsupported *>(&error) != nullptr ? 4 : 2;
  }
}
