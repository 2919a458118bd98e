// The attention operators. Their usual rules keep the sizes of keys, values and masks themselves.
// Queries do not meet each other, so theirs may be open too, where there is no past to align with.

#include "onnx-import/growth/OpenRules.hpp"

namespace quadrel::importer {
namespace {

/// By input.
using AxisOf = std::map<size_t, int64_t>;

/// Refuses an open axis that is neither of keys nor of queries. An input of too few axes to have
/// one of queries is broadcast over them.
Results attend(Operation &op, const AxisOf &keyAxes, const AxisOf &queryAxes = {}) {
  const Dims queryDims = dimsOf(op.tensor(0));
  const bool hasOpenQueries =
      !queryAxes.empty() && queryDims.size() >= 2 && queryDims.end()[-2].isOpen();
  for (size_t input = 0; input < op.inputCount(); ++input) {
    if (op.peekInputs()[input].kind != Data::Kind::Tensor)
      continue;
    Dims dims = dimsOf(op.peekInputs()[input].tensors[0]);
    const auto axisIn = [&](const AxisOf &axes) {
      const auto found = axes.find(input);
      if (found == axes.end())
        return dims.end();
      const int64_t axis = found->second + (found->second < 0 ? std::ssize(dims) : 0);
      return axis >= 0 && axis < std::ssize(dims) ? dims.begin() + axis : dims.end();
    };
    if (const auto queries = axisIn(queryAxes); hasOpenQueries && queries != dims.end()) {
      if (queries->size != 1)
        requireEqual(op.lengths(), queries->size, queryDims.end()[-2].size);
      *queries = {};
    }
    if (const auto keys = axisIn(keyAxes); keys != dims.end())
      *keys = {};
    if (std::ranges::any_of(dims, &Dim::isOpen))
      op.lengths().refuse(fmt::format(
          "its input {} varies with the length along an axis that is not of keys", input));
  }
  Results results = usualResults(op);
  if (hasOpenQueries) {
    const Tensor y = results.items.front().tensors[0];
    Dims dims = dimsOf(y);
    dims.end()[-2] = {queryDims.end()[-2].size};
    results.items.front() = withDims(y, dims);
  }
  return results;
}

/// The axes of queries in input 0, in a mask of the shape [batch, query, key], and in a bias.
AxisOf fusedQueryAxes(Operation &op, size_t mask) {
  AxisOf axes{{0, 1}, {5, -2}};
  if (op.has(mask) && op.in(mask).rank() == 3)
    axes.emplace(mask, 1);
  return axes;
}

Results attention(Operation &op) {
  const bool isPlain = !op.has(4) && !op.has(6) && !op.wants(3);
  return attend(op, {{1, -2}, {2, -2}, {3, -1}, {4, 2}, {5, 2}},
                isPlain ? AxisOf{{0, -2}, {3, -2}} : AxisOf());
}

Results projectedAttention(Operation &op) {
  return attend(op, {{3, -1}, {4, 3}, {5, -1}},
                !op.has(4) && !op.wants(1) ? fusedQueryAxes(op, 3) : AxisOf());
}

Results multiHeadAttention(Operation &op) {
  // Packed keys and values have their positions further forward.
  if (!op.has(1) || op.in(1).rank() == 5)
    return attend(op, {{4, -1}, {5, -1}, {6, 2}, {7, 2}});
  const bool isPlain = op.in(0).rank() == 3 && !op.flag("unidirectional");
  return attend(op, {{1, -2}, {2, -2}, {4, -1}, {5, -1}, {6, 2}, {7, 2}},
                isPlain ? fusedQueryAxes(op, 4) : AxisOf());
}

} // namespace

Rules openAttentionRules() {
  return {
      {"Attention", attention},
      {"com.microsoft.Attention", projectedAttention},
      {"com.microsoft.GroupQueryAttention",
       [](Operation &op) { return attend(op, {{3, 2}, {4, 2}, {10, -1}}); }},
      {"com.microsoft.MultiHeadAttention", multiHeadAttention},
  };
}

} // namespace quadrel::importer
