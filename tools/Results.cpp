#include "tools/Results.hpp"

#include "quadrel/Error.hpp"
#include "quadrel/Target.hpp"
#include "tools/Files.hpp"

#include <algorithm>
#include <fmt/core.h>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;

/// The same for all the paths to one place, whether or not a file is there.
fs::path placeOf(const fs::path &path) {
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::absolute(path, error), error);
  return error || path == "-" || fs::is_other(path, error) ? path.lexically_normal() : place;
}

/// A device or a pipe is not replaced, so it may be read and written both.
bool wouldReplace(const fs::path &result, const fs::path &file) {
  std::error_code ignored;
  return !result.empty() && result != "-" && !fs::is_other(result, ignored) &&
         (fs::equivalent(result, file, ignored) || placeOf(result) == placeOf(file));
}

} // namespace

void requireNotResult(const Arguments &arguments, const fs::path &file, std::string_view role) {
  for (const std::string &result : arguments.results())
    if (!file.empty() && wouldReplace(result, file))
      throw InputError(fmt::format("{} is {}, which a result would replace", result, role));
}

void checkResults(const Arguments &arguments) {
  std::vector<std::string> results = arguments.results();
  std::erase(results, "");
  for (const std::string &result : results) {
    if (std::ranges::count(results, placeOf(result), placeOf) > 1)
      throw InputError(fmt::format("two results cannot both go to {}",
                                   result == "-" ? "standard output" : result));
    requireWritable(result);
  }
  requireNotResult(arguments, arguments.before, "a report to compare");
  requireNotResult(arguments, arguments.after, "a report to compare");
  requireTargetNotResult(arguments, arguments.targetName);
  if (const auto targets = arguments.options.find("target"); targets != arguments.options.end())
    for (const std::string &target : targets->second)
      requireTargetNotResult(arguments, target);
}

void requireTargetNotResult(const Arguments &arguments, const std::string &target) {
  // A built-in name wins over a file of that name.
  if (std::error_code ignored;
      fs::exists(target, ignored) && std::ranges::count(Target::names(), target) == 0)
    requireNotResult(arguments, target, "the target file");
}

} // namespace quadrel::cli
