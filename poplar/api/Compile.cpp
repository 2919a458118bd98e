// Compiling a graph, as its options and the environment say.
#include "poplar/compiler/Compile.hpp"

#include "lib/support/Spelling.hpp"
#include "lib/support/Text.hpp"
#include "poplar/api/Access.hpp"
#include "poplar/api/Compiled.hpp"
#include "poplar/api/EngineOptions.hpp"
#include "poplar/engine/Reports.hpp"
#include "poplar/vertex/Clang.hpp"
#include "quadrel/AtomicFile.hpp"
#include "runtime/cuda/Probe.hpp"
#include "session/Options.hpp"

#include <iostream>

namespace quadrel {
namespace {

void writeFile(const std::filesystem::path &path, const std::string &text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

} // namespace
} // namespace quadrel

namespace poplar {

namespace {

mapped::Executable lower(const Graph &graph, ArrayRef<program::Program> programs,
                         const mapped::CompileOptions &options) {
  std::vector<mapped::NodePtr> nodes(programs.size());
  std::ranges::transform(programs, nodes.begin(), Access::node);
  return mapped::compile(*Access::state(graph).shared, nodes, options);
}

/// `quadrel check` names a folder, and finds there all that it may be asked to give.
void deliver(const Report &report) {
  saveReport(report);
  const std::filesystem::path folder = environment("QUADREL_CHECK_FOLDER");
  if (folder.empty()) {
    std::cout << report.summary();
    return;
  }
  writeFile(folder / "summary", report.summary());
  writeFile(folder / "page", report.toHtml());
  writeFile(folder / "trace", report.toTrace());
  writeFile(folder / "json", report.toJson());
}

/// Ends the process, with the command line's statuses.
[[noreturn]] void checkAndExit(const Graph &graph, ArrayRef<program::Program> programs,
                               const OptionFlags &options) {
  int status = 0;
  const auto complain = [&](const Error &error, int failure) {
    status = failure;
    if (const std::filesystem::path folder = environment("QUADREL_CHECK_FOLDER"); !folder.empty())
      writeFile(folder / "error", error.what());
    else
      std::cerr << "error: " << error.what() << '\n';
  };
  try {
    const Report report = checkGraph(graph, programs, options);
    deliver(report);
    requireFit(report);
  } catch (const InputError &error) {
    complain(error, 2);
  } catch (const DoesNotFit &error) {
    complain(error, 3);
  } catch (const Unsupported &error) {
    complain(error, 4);
  } catch (const Error &error) {
    complain(error, 1);
  }
  std::cout.flush();
  std::fflush(nullptr);
  std::_Exit(status);
}

} // namespace

Report checkGraph(const Graph &graph, ArrayRef<program::Program> programs,
                  const OptionFlags &options) {
  mapped::CompileOptions compiling =
      compileOptionsOf(*Access::state(graph).shared, withEnvironment(options));
  compiling.generateCode = false;
  return measure(lower(graph, programs, compiling));
}

Executable compileGraph(const Graph &graph, ArrayRef<program::Program> programs,
                        const OptionFlags &given, const ProgressFunc &progress,
                        const DebugContext &) {
  const std::string chosen = lowerCase(environment("QUADREL_DEVICE"));
  if (chosen == "check")
    checkAndExit(graph, programs, given);
  const OptionFlags options = withEnvironment(given);
  const auto compiled = std::make_shared<Compiled>();
  compiled->ordinal =
      session::gpuOrdinal({.device = options.get("device", chosen.empty() ? "sim" : chosen)});
  mapped::CompileOptions compiling = compileOptionsOf(*Access::state(graph).shared, options);
  if (compiled->ordinal) {
    // In a wheel, the installation is site-packages/quadrel.
    runtime::addPackageFolder(vertex::installation().parent_path());
    compiled->gpu = compiling.gpu.emplace(runtime::probeGpu(*compiled->ordinal)).name;
  }
  if (progress)
    progress(0, 1);
  compiled->isChecked = flagOf(options, "debug.checkSimulator");
  compiled->executable = lower(graph, programs, compiling);
  if (!environment("QUADREL_REPORT").empty())
    saveReport(measure(compiled->executable));
  if (!flagOf(options, "debug.allowOutOfMemory"))
    requireFit(describe(compiled->executable.running()));
  if (progress)
    progress(1, 1);
  Executable executable;
  Access::compiled(executable) = compiled;
  return executable;
}

} // namespace poplar

namespace quadrel::detail {

std::string environment(const char *variable) {
  const char *value = std::getenv(variable);
  return value != nullptr ? value : "";
}

void saveReport(const Report &report) {
  const std::string path = environment("QUADREL_REPORT");
  if (std::error_code ignored;
      std::filesystem::equivalent(path, environment("QUADREL_TARGET"), ignored))
    fail("QUADREL_REPORT names {}, which is the target file", path);
  if (path == "-")
    std::cout << report.toJson() << std::flush;
  else if (!path.empty())
    writeFile(path, lowerCase(path).ends_with(".html") ? report.toHtml() : report.toJson());
}

void requireFit(const Report &report) {
  if (report.fits())
    return;
  const Failure &failure = *report.failure;
  std::vector<std::string> largest;
  largest.reserve(failure.largest.size());
  for (const NamedBytes &part : failure.largest)
    largest.push_back(fmt::format("'{}' ({})", part.name, bytesText(part.bytes)));
  fail<DoesNotFit>("the graph does not fit {}: tile {} needs {} bytes and has {}; most go to {}",
                   report.target.name, (failure.device * report.target.tiles) + failure.tile,
                   countText(failure.neededBytes), countText(report.target.tileBytes),
                   join(largest));
}

} // namespace quadrel::detail
