#include "compiler/cuda/shard/Ways.hpp"

#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

std::vector<Way> waysOf(const Kernel &kernel) {
  using Ways = std::vector<Way>;
  constexpr std::nullopt_t none = std::nullopt;
  const int64_t last = std::ssize(kernel.shape) - 1;
  const auto inAll = [&](int64_t axis) {
    return Way{axis, std::vector(kernel.inputs.size(), std::optional(axis))};
  };
  const auto sharedAxes = [&] {
    Ways ways;
    for (int64_t axis = 0; axis <= last; ++axis)
      if (std::ranges::all_of(kernel.inputs, [&](const Operand &input) {
            return input.view.extent(axis) == kernel.shape[axis];
          }))
        ways.push_back(inAll(axis));
    return ways;
  };
  return std::visit(
      Overloaded{[&](const Elementwise &) { return sharedAxes(); },
                 [&](const Assemble &) { return sharedAxes(); },
                 [&](const ir::Contract &) {
                   return Ways{inAll(0), {2, {none, 2}}, {1, {1, none}}, {none, {2, 1}}};
                 },
                 [&](const ir::Convolve &op) {
                   const Way batch{0, {0, none}};
                   return op.groups > 1 ? Ways{batch}
                                        : Ways{batch, {last, {none, 0}}, {none, {last, last}}};
                 },
                 [&](const ir::Gather &) { return Ways{inAll(0), inAll(2), {1, {none, 1}}}; },
                 [&](const ir::Softmax &) { return Ways{inAll(0)}; },
                 [&](const ir::Norm &) { return Ways{inAll(0)}; },
                 [&](const ir::Attention &op) {
                   std::vector<std::optional<int64_t>> heads{2, 2, 2};
                   heads.resize(3 + op.adjustments(kernel.inputs.size()), 1);
                   heads.resize(kernel.inputs.size(), none);
                   return Ways{inAll(0), {2, heads}};
                 },
                 // Pools, and the ops along the middle one of three axes.
                 [&](const auto &) { return Ways{inAll(0), inAll(last)}; }},
      kernel.anchor);
}

} // namespace quadrel::compiler::gpu
