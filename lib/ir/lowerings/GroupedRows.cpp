#include "lib/ir/lowerings/GroupedRows.hpp"

#include "lib/ir/Math.hpp"

namespace quadrel::ir {

Value gatherMatmulInGroups(Value x, Value matrices, Value indices, int64_t size) {
  Function &function = *x.function;
  const Shape &shape = x.shape();
  // Indices that are out of range make one more choice.
  const int64_t none = matrices.shape()[0];
  // The last group of each choice is filled with zeros.
  const int64_t groups = (shape[0] / size) + none + 1;
  const Value choice =
      convert(where(less(indices, 0) | less(none, indices), none, indices), DType::I32);
  const auto count = [](Value flags) { return convert(flags, DType::I32); };

  const Value sofar =
      scan(Combine::Sum, count(equal(iota(function, DType::I32, {none + 1, 1}, 0), choice)), 1);
  const Value taken = (pick(sofar, 1, shape[0] - 1) + (size - 1)) / size;
  const Value ends = scan(Combine::Sum, flatten(taken), 0);
  const Value slots = (take(ends - flatten(taken), choice, 0) * size) +
                      flatten(gather(sofar, unsqueeze(choice, 0), 0)) - 1;
  const Value sources = scatter(filled(function, DType::I32, {groups * size}, -1), slots,
                                iota(function, DType::I32, slots.shape(), 0), 0, Combine::Replace);
  const Value chosen = flatten(
      reduce(Combine::Sum, count(atMost(ends, iota(function, DType::I32, {groups, 1}, 0))), {1}));
  const Value product = gatherMatmul(
      reshape(take(x, sources, 0), {groups, size * shape[1], shape[2]}), matrices, chosen);
  return take(reshape(product, {groups * size, shape[1], matrices.shape()[2]}), slots, 0);
}

} // namespace quadrel::ir
