#include "compiler/cuda/training/Passes.hpp"
#include "compiler/kernel/Steps.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace quadrel::compiler::gpu {

void hoistAllReduces(Block &block) {
  std::vector<Step> &steps = block.steps;
  std::unordered_map<TensorId, size_t> makers;
  std::vector<std::set<size_t>> sources(steps.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    forEachOperand(steps[step], [&](const Operand &read) {
      if (const auto maker = makers.find(read.tensor); maker != makers.end())
        sources[step].insert(maker->second);
    });
    for (const TensorId result : resultsOf(steps[step]))
      makers[result] = step;
  }

  // An all-reduce moves with the kernel that makes its operand, and with that one's pointwise
  // terms.
  std::vector<bool> moves(steps.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    const Communicate *call = communicationOf(steps[step]);
    if (call == nullptr || call->kind != Communicate::Kind::AllReduce)
      continue;
    moves[step] = true;
    for (const size_t maker : sources[step]) {
      moves[maker] = std::holds_alternative<Kernel>(steps[maker]);
      for (const size_t term : sources[maker])
        if (const auto *kernel = std::get_if<Kernel>(&steps[term]);
            kernel != nullptr && std::holds_alternative<Elementwise>(kernel->anchor))
          moves[term] = true;
    }
  }

  // A step that moves shares the place of its last source, and follows it there.
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<size_t> places = order;
  for (size_t step = 0; step < steps.size(); ++step)
    if (moves[step] && !sources[step].empty())
      places[step] =
          places[std::ranges::max(sources[step], {}, [&](size_t i) { return places[i]; })];
  std::ranges::stable_sort(order, {}, [&](size_t step) { return places[step]; });
  std::vector<Step> hoisted;
  hoisted.reserve(steps.size());
  for (const size_t step : order)
    hoisted.push_back(std::move(steps[step]));
  steps = std::move(hoisted);
}

} // namespace quadrel::compiler::gpu
