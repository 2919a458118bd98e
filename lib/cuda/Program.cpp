#include "lib/cuda/Program.hpp"

#include "lib/support/Overloaded.hpp"

#include <fmt/core.h>

#include <set>

namespace quadrel::cuda {
namespace {

std::vector<BufferId> withEpilogue(std::vector<BufferId> buffers, const Epilogue &epilogue) {
  buffers.push_back(epilogue.result);
  for (const std::optional<Address> &address : {epilogue.residual, epilogue.bias})
    if (address)
      buffers.push_back(address->buffer);
  return buffers;
}

/// Text that cannot end a line comment or splice it to the next line.
std::string commentSafe(std::string text) {
  for (char &c : text)
    if (c < ' ' || c > '~' || c == '\\' || c == '?')
      c = '_';
  return text;
}

} // namespace

std::vector<BufferId> buffersOf(const Launch &launch) {
  return std::visit(
      Overloaded{[](const KernelLaunch &kernel) {
                   std::vector<BufferId> buffers;
                   buffers.reserve(kernel.pointers.size() + kernel.maps.size());
                   for (const Address &pointer : kernel.pointers)
                     buffers.push_back(pointer.buffer);
                   for (const TensorMap &map : kernel.maps)
                     buffers.push_back(map.tensor.address.buffer);
                   return buffers;
                 },
                 [](const MatmulCall &call) {
                   return withEpilogue({call.lhs.address.buffer, call.rhs.address.buffer},
                                       call.epilogue);
                 },
                 [](const ConvolutionCall &call) {
                   return withEpilogue({call.input.address.buffer, call.weights.address.buffer},
                                       call.epilogue);
                 },
                 [](const AttentionCall &call) {
                   return std::vector{call.queries.address.buffer, call.keys.address.buffer,
                                      call.values.address.buffer, call.result};
                 }},
      launch);
}

void forEachTask(const Block &block, const std::function<void(const Task &)> &visit) {
  for (const Step &step : block)
    std::visit(Overloaded{[&](const Task &task) { visit(task); },
                          [&](const Branch &branch) {
                            forEachTask(branch.thenBlock, visit);
                            forEachTask(branch.elseBlock, visit);
                          },
                          [&](const Loop &loop) { forEachTask(loop.body, visit); },
                          [](const Transfer &) {}},
               step.action);
}

std::vector<BufferId> weightsOf(const Program &program) {
  std::set<BufferId> weights;
  forEachTask(program.main, [&](const Task &task) {
    for (const BufferId buffer : task.inputs)
      if (program.buffers[buffer].prepared)
        weights.insert(buffer);
  });
  for (BufferId buffer = 0; buffer < std::ssize(program.buffers); ++buffer)
    if (program.buffers[buffer].isOnHost)
      weights.insert(buffer);
  return {weights.begin(), weights.end()};
}

std::string toString(const Program &program) {
  std::string text = fmt::format("// For sm_{}, over an arena of {} bytes.\n", program.gpu.arch,
                                 program.arenaBytes);
  std::set<std::int32_t> shown;
  forEachTask(program.main, [&](const Task &task) {
    text += fmt::format("//\n// {}\n", commentSafe(task.name));
    for (const Candidate &candidate : task.candidates)
      text += fmt::format("//   candidate: {}\n", candidate.name);
    for (const Launch &launch : task.candidates.front().launches)
      if (const auto *kernel = std::get_if<KernelLaunch>(&launch)) {
        text += fmt::format("//   {}<<<{}, {}, {}>>>\n", program.sources[kernel->source].name,
                            kernel->blocks, kernel->threads, kernel->sharedBytes);
        shown.insert(kernel->source);
      }
  });
  text += "\n" + program.prelude;
  for (const std::int32_t index : shown)
    text += fmt::format("\nnamespace source{} {{\n{}}}\n", index, program.sources[index].text);
  return text;
}

} // namespace quadrel::cuda
