#include "lib/ir/Rebuild.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/GradientOps.hpp"
#include "lib/ir/lowerings/Packed.hpp"

#include <algorithm>

namespace quadrel::ir {
namespace {

/// For the ops that have one result.
struct Rebuilder {
  Function &function;
  const std::vector<Value> &operands;
  const TensorType &result;

  Value in(size_t index) const {
    if (index >= operands.size())
      fail("expected at least {} operands, found {}", index + 1, operands.size());
    return operands[index];
  }

  Value operator()(const Parameter &) const {
    return function.addParameter(result, function.source());
  }
  Value operator()(const Constant &op) const { return constant(function, op.weight); }
  Value operator()(const Iota &) const { return iota(function, result.dtype, result.shape, 0); }
  Value operator()(const Map &op) const {
    if (op.kind == Pointwise::Convert)
      return convert(in(0), result.dtype);
    return op.kind == Pointwise::Bitcast ? bitcast(in(0), result.dtype) : map(op.kind, operands);
  }
  Value operator()(const Reshape &) const { return reshape(in(0), result.shape); }
  Value operator()(const Transpose &op) const { return transpose(in(0), op.permutation); }
  Value operator()(const Broadcast &) const { return broadcast(in(0), result.shape); }
  Value operator()(const Slice &op) const {
    return slice(in(0), op.starts, result.shape, op.steps);
  }
  Value operator()(const Pad &op) const { return pad(in(0), op.low, op.high, op.value); }
  Value operator()(const Concat &op) const { return concat(operands, op.axis); }
  Value operator()(const Gather &op) const { return gather(in(0), in(1), op.axis); }
  Value operator()(const Scatter &op) const {
    return scatter(in(0), in(1), in(2), op.axis, op.combine);
  }
  Value operator()(const Reduce &op) const { return reduce(op.combine, in(0), op.axes); }
  Value operator()(const ArgReduce &op) const {
    return argReduce(op.combine, in(0), op.axis, op.last);
  }
  Value operator()(const Scan &op) const { return scan(op.combine, in(0), op.axis); }
  Value operator()(const Sort &op) const { return sortIndices(in(0), op.axis, op.descending); }
  Value operator()(const Contract &) const {
    const int64_t batchAxes = in(1).rank() - 2;
    if (batchAxes < 0 || in(0).rank() < in(1).rank())
      fail("cannot contract {} with {}", toString(in(0).shape()), toString(in(1).shape()));
    const Shape ones(in(0).rank() - in(1).rank(), 1);
    return matmul(in(0), reshape(in(1), spliced(in(1).shape(), batchAxes, batchAxes, ones)));
  }
  Value operator()(const Convolve &op) const {
    return convolve(in(0), in(1), op.window, op.groups);
  }
  Value operator()(const Pool &op) const { return pool(op.combine, in(0), op.window); }
  Value operator()(const Softmax &) const { return softmax(in(0), -1); }
  Value operator()(const Norm &op) const { return norm(in(0), -1, op); }
  Value operator()(const PackedContract &op) const {
    return packedMatmul(in(0), {op.bits, in(1), in(2), in(3)});
  }
  Value operator()(const GatherContract &) const { return gatherMatmul(in(0), in(1), in(2)); }
  Value operator()(const Attention &op) const {
    size_t count = operands.size();
    const auto last = [&](bool isThere) {
      return isThere ? std::optional(in(std::max<size_t>(count--, 4) - 1)) : std::nullopt;
    };
    const std::optional<Value> lengths = last(op.hasLengths);
    const std::optional<Value> mask = last(op.masked);
    return attention(in(0), in(1), in(2), last(count > 3), op, mask, lengths);
  }
  template <typename Forward> Value operator()(const GradientOf<Forward> &op) const {
    return gradientOf(op.forward, operands);
  }
};

template <typename Kind>
std::vector<Value> build(const Kind &op, Function &function, const std::vector<Value> &operands,
                         const std::vector<TensorType> &results) {
  if constexpr (std::is_same_v<Kind, Call>) {
    return call(function, op.body, operands);
  } else if constexpr (std::is_same_v<Kind, While>) {
    return loop(op, operands);
  } else if constexpr (std::is_same_v<Kind, If>) {
    if (operands.empty())
      fail("expected a condition");
    return branch(operands[0], op, {operands.begin() + 1, operands.end()});
  } else {
    if (results.size() != 1)
      fail("expected one result, found {}", results.size());
    return {Rebuilder{function, operands, results[0]}(op)};
  }
}

} // namespace

std::vector<Value> rebuild(Function &function, const Op &op, const std::vector<Value> &operands,
                           const std::vector<TensorType> &results) {
  const std::vector<Value> values =
      std::visit([&](const auto &kind) { return build(kind, function, operands, results); }, op);
  if (!std::ranges::equal(values, results, {}, &Value::type))
    fail("{}: its results do not have the types that its operands give them", nameOf(op));
  return values;
}

} // namespace quadrel::ir
