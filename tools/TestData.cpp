#include "tools/TestData.hpp"

#include "tools/Files.hpp"
#include "tools/Job.hpp"
#include "tools/Numbers.hpp"
#include "tools/Results.hpp"

#include <fmt/core.h>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;

/// The files named PREFIX<number>.pb, by number.
std::map<size_t, fs::path> numberedFiles(const Arguments &arguments, std::string_view prefix) {
  const fs::path folder = arguments.testData;
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error)
    throw InputError(
        fmt::format("cannot read the folder {}: {}", folder.string(), error.message()));
  std::map<size_t, fs::path> files;
  for (const fs::directory_entry &entry : entries) {
    const std::string stem = lowerCase(entry.path().stem());
    if (stem.starts_with(prefix) && extensionOf(entry.path()) == ".pb")
      if (const auto number = parseNumber<size_t>(stem.substr(prefix.size())))
        files[*number] = entry.path();
  }
  for (const auto &[number, path] : files)
    requireNotResult(arguments, path, "test data");
  return files;
}

} // namespace

TestData TestData::read(const Model &model, const Arguments &arguments) {
  const fs::path folder = arguments.testData;
  TestData data;
  for (const auto &[number, path] : numberedFiles(arguments, "output_"))
    data.outputs[number] = model.readOutput(number, path);
  if (data.outputs.empty())
    throw InputError(fmt::format("{} has no output_0.pb to compare with; give a folder such as {}",
                                 folder.string(), (folder / "test_data_set_0").string()));

  // The numbers skip the inputs that have defaults, unless there are files for those too.
  const std::map<size_t, fs::path> files = numberedFiles(arguments, "input_");
  const std::vector<size_t> required = requiredInputs(model);
  const bool skipsDefaults = files.empty() || files.rbegin()->first < required.size();
  for (const auto &[number, path] : files) {
    const size_t index = skipsDefaults ? required[number] : number;
    const Data input = model.readInput(index, path);
    const Port &port = model.inputs()[index];
    data.inputs[port.name] = asDeclared(port, input, path.string());
  }
  return data;
}

} // namespace quadrel::cli
