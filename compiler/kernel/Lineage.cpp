#include "compiler/kernel/Lineage.hpp"

#include "compiler/kernel/Steps.hpp"

#include <algorithm>
#include <unordered_set>

namespace quadrel::compiler {

Lineages::Lineages(const KernelProgram &program) : program_(program) { visit(program.main); }

std::optional<TensorId> Lineages::previous(TensorId tensor) const {
  const auto link = links_.find(tensor);
  return link == links_.end() ? std::nullopt : std::optional(link->second.previous);
}

Lineage Lineages::of(const Operand &value, const std::function<bool(TensorId)> &isLocal) const {
  if (!readsWhole(program_, value))
    return {.change = Change::Everything};
  Lineage lineage;
  TensorId tensor = value.tensor;
  while (isLocal(tensor)) {
    lineage.versions.push_back(tensor);
    const auto link = links_.find(tensor);
    if (link == links_.end()) {
      lineage.change = Change::Everything;
      return lineage;
    }
    lineage.change = std::max(lineage.change, link->second.change);
    tensor = link->second.previous;
  }
  lineage.origin = tensor;
  return lineage;
}

std::vector<Lineage> Lineages::visit(const Block &block) {
  std::unordered_set<TensorId> locals;
  for (const Step &step : block.steps) {
    std::visit([&](const auto &each) { link(each); }, step);
    locals.insert(resultsOf(step).begin(), resultsOf(step).end());
  }
  std::vector<Lineage> lineages;
  lineages.reserve(block.yields.size());
  for (const Operand &yield : block.yields)
    lineages.push_back(of(yield, [&](TensorId tensor) { return locals.contains(tensor); }));
  return lineages;
}

void Lineages::link(const Kernel &kernel) {
  if (isPlainScatter(kernel) && readsWhole(program_, kernel.inputs[0]))
    links_[kernel.results[0]] = {kernel.inputs[0].tensor, Change::ScatteredElements};
}

void Lineages::link(const Loop &loop) {
  const std::vector<Lineage> next = visit(loop.body);
  for (size_t i = 0; i < next.size(); ++i)
    if (readsWhole(program_, loop.initial[i]))
      links_[loop.carried[i]] = {loop.initial[i].tensor, next[i].origin == loop.carried[i]
                                                             ? next[i].change
                                                             : Change::Everything};
}

void Lineages::link(const Branch &branch) {
  const std::vector<Lineage> ifTrue = visit(branch.thenBlock);
  const std::vector<Lineage> ifFalse = visit(branch.elseBlock);
  for (size_t i = 0; i < branch.results.size(); ++i) {
    // Where the blocks start from different tensors, the one that is updated gains more.
    const Lineage &chosen = std::max(ifTrue[i], ifFalse[i], [](const Lineage &a, const Lineage &b) {
      return std::pair(a.origin.has_value(), a.change) < std::pair(b.origin.has_value(), b.change);
    });
    if (chosen.origin)
      links_[branch.results[i]] = {*chosen.origin, chosen.change};
  }
}

} // namespace quadrel::compiler
