// The attention operators. Their usual rules keep the sizes of keys, values and masks themselves,
// so these only refuse an open axis that is not one of keys.

#include "onnx-import/growth/OpenRules.hpp"

namespace quadrel::importer {
namespace {

/// `keyAxes` gives, for each input that may be open, the axis of its keys.
Results attend(Operation &op, const std::map<size_t, int64_t> &keyAxes) {
  for (size_t input = 0; input < op.inputCount(); ++input) {
    if (!op.peekInputs()[input].isOpen())
      continue;
    Dims dims = op.peekInputs()[input].tensors[0].dims;
    if (const auto found = keyAxes.find(input); found != keyAxes.end())
      dims[ir::normaliseAxis(found->second, std::ssize(dims))] = {};
    if (std::ranges::any_of(dims, &Dim::isOpen))
      op.lengths().refuse(
          fmt::format("its input {} grows with the past along an axis that is not of keys", input));
  }
  return usualResults(op);
}

Results multiHeadAttention(Operation &op) {
  // Packed keys and values have their positions further forward.
  if (op.has(1) && op.in(1).rank() == 5)
    return attend(op, {{4, -1}, {5, -1}, {6, 2}, {7, 2}});
  return attend(op, {{1, -2}, {2, -2}, {4, -1}, {5, -1}, {6, 2}, {7, 2}});
}

} // namespace

Rules openAttentionRules() {
  return {
      {"Attention",
       [](Operation &op) { return attend(op, {{1, -2}, {2, -2}, {3, -1}, {4, 2}, {5, 2}}); }},
      {"com.microsoft.Attention",
       [](Operation &op) { return attend(op, {{3, -1}, {4, 3}, {5, -1}}); }},
      {"com.microsoft.GroupQueryAttention",
       [](Operation &op) { return attend(op, {{3, 2}, {4, 2}, {10, -1}}); }},
      {"com.microsoft.MultiHeadAttention", multiHeadAttention},
  };
}

} // namespace quadrel::importer
