#include "runtime/cuda/Problems.hpp"

#include "lib/cuda/Background.hpp"
#include "lib/storage/Digest.hpp"
#include "lib/support/Overloaded.hpp"
#include "runtime/cuda/api/Cublas.hpp"
#include "runtime/cuda/api/Cudnn.hpp"

#include <fmt/core.h>

#include <sstream>
#include <utility>

namespace quadrel::runtime {
namespace {

/// All of a launch but its addresses.
std::string describe(const cuda::Program &program, const cuda::Launch &launch) {
  std::string text;
  const auto add = [&](const cuda::Strided &tensor) {
    text += fmt::format(" {}/{}", toString(tensor.shape), toString(tensor.strides));
  };
  const auto addWindow = [&](const std::vector<ir::Window> &window) {
    for (const ir::Window &along : window)
      text +=
          " " + toString({along.size, along.stride, along.dilation, along.padLow, along.padHigh});
  };
  const auto addEnd = [&](const cuda::Epilogue &epilogue, bool tf32) {
    text += fmt::format(" {} {} {} {}", epilogue.residual.has_value(), epilogue.bias.has_value(),
                        static_cast<int>(epilogue.activation), tf32);
  };
  std::visit(Overloaded{[&](const cuda::KernelLaunch &kernel) {
                          text += program.sources[kernel.source].name;
                          for (const cuda::TensorMap &map : kernel.maps)
                            add(map.tensor);
                        },
                        [&](const cuda::MatmulCall &call) {
                          add(call.lhs);
                          add(call.rhs);
                          text += call.rhsIsDepthMajor ? " depth-major" : "";
                          text += call.lhsIsDepthMajor ? " turned" : "";
                          addEnd(call.epilogue, call.tf32);
                        },
                        [&](const cuda::ConvolutionCall &call) {
                          add(call.input);
                          add(call.weights);
                          addWindow(call.window);
                          text += call.givesWeights ? " weights" : "";
                          addEnd(call.epilogue, call.tf32);
                        },
                        [&](const cuda::AttentionCall &call) {
                          add(call.queries);
                          add(call.keys);
                          add(call.values);
                        }},
             launch);
  for (const cuda::BufferId buffer : buffersOf(launch))
    text += fmt::format(" {}", toString(program.buffers[buffer].type));
  return text;
}

/// The version of the library that a candidate calls: a rank means nothing in another one.
size_t libraryVersionOf(const cuda::Candidate &candidate) {
  const cuda::Launch &first = candidate.launches.front();
  if (std::holds_alternative<cuda::KernelLaunch>(first))
    return 0;
  if (std::holds_alternative<cuda::MatmulCall>(first))
    return api::cublas() != nullptr ? api::cublas()->cublasLtGetVersion() : 0;
  return api::cudnn() != nullptr ? api::cudnn()->cudnnGetVersion() : 0;
}

} // namespace

Problems::Problems(Site &site) : site_(site) {
  const cuda::Program &program = site.program;
  const std::string machine =
      fmt::format("{} {} {} {} {}", program.isReproducible, program.gpu.name,
                  program.gpu.multiprocessors, api::driverVersion(), digest(program.prelude));
  std::map<std::string, size_t> byKey;
  cuda::forEachTask(program.main, [&](const cuda::Task &task) {
    std::string text = machine;
    for (const cuda::Candidate &candidate : task.candidates)
      for (const cuda::Launch &launch : candidate.launches)
        text += "\n" + describe(program, launch);
    const auto [entry, isNew] = byKey.emplace(digest(text), all.size());
    if (isNew)
      recall(all.emplace_back(Problem{entry->first, &task}));
    ++all[entry->second].count;
    indices_[&task] = entry->second;
    programKey_ += entry->first;
  });
  programKey_ = digest(programKey_) + ".order";
  if (const std::optional<std::string> order = site.cache.find(programKey_))
    branches = *order == "branches";
  if (hasBackground(program))
    branches = true;
}

void Problems::recall(Problem &problem) const {
  const std::vector<cuda::Candidate> &candidates = problem.task->candidates;
  if (candidates.size() == 1) {
    problem.choice = Choice();
    return;
  }
  std::istringstream entry(site_.cache.find(problem.key + ".choice").value_or(""));
  size_t candidate = 0;
  int rank = 0;
  size_t version = 0;
  if (entry >> candidate >> rank >> version && candidate < candidates.size() && rank >= 0 &&
      version == libraryVersionOf(candidates[candidate]))
    problem.choice = site_.choose(*problem.task, candidate, rank);
}

void Problems::remember(const Problem &problem) const {
  const Choice &choice = *problem.choice;
  site_.cache.store(problem.key + ".choice",
                    fmt::format("{} {} {}", choice.candidate, choice.rank,
                                libraryVersionOf(problem.task->candidates[choice.candidate])));
}

void Problems::rememberBranches() const {
  site_.cache.store(programKey_, *branches ? "branches" : "chain");
}

void Problems::guess() {
  for (Problem &problem : all)
    for (size_t candidate = 0; !problem.choice; ++candidate) {
      problem.choice = site_.choose(*problem.task, candidate, 0);
      problem.isGuessed = true;
    }
}

void Problems::forgetGuesses() {
  for (Problem &problem : all)
    if (std::exchange(problem.isGuessed, false)) {
      problem.choice.reset();
      recall(problem);
    }
}

Kernels::Sources Problems::sources() const {
  Kernels::Sources sources;
  for (const Problem &problem : all)
    if (problem.choice)
      site_.addSources(problem.task->candidates[problem.choice->candidate], sources);
  return sources;
}

int64_t Problems::workspaceBytes() const {
  int64_t bytes = 0;
  for (const Problem &problem : all)
    if (problem.choice && problem.choice->plan)
      bytes = std::max(bytes, problem.choice->plan->workspaceBytes());
  return bytes;
}

} // namespace quadrel::runtime
