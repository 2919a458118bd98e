// Reductions over dimensions.
#include "lib/ir/Checks.hpp"
#include "poplar/library/Call.hpp"
#include "quadrel/graph/Operations.hpp"
#include "quadrel/graph/Utilities.hpp"

namespace quadrel::ops {

using namespace detail;

namespace {

using enum ir::Pointwise;
using ir::Combine;
using Sizes = std::vector<size_t>;

/// Whether the result is one of the elements, which are then compared in their own type.
bool chooses(Operation op) {
  return op == Operation::MIN || op == Operation::MAX || op == Operation::LOGICAL_AND ||
         op == Operation::LOGICAL_OR;
}

/// Sums and products of integers are carried in the result's type, and those of halves in floats.
DType partialType(Operation op, DType in, DType out) {
  return accumulatorOf(chooses(op) || isFloat(in) || out == DType::Bool ? in : out);
}

void refuseHalfAccumulators(Operation op, const OptionFlags &options) {
  for (const char *key : {"accumType.interTile", "accumType.inVertex"})
    if (const std::string type = options.get(key, "float"); type != "float" && !chooses(op))
      fail<Unsupported>("reduce: the option '{}' cannot be '{}': sums and products are carried in "
                        "floats",
                        key, type);
}

Value logSum(Value x, const Axes &axes) {
  const Value most = ir::reduce(Combine::Max, x, axes);
  const Value isFinite = compute(Lt, compute(Abs, most), scalarLike(x, HUGE_VAL));
  const Value shift = ir::select(isFinite, most, scalarLike(x, 0));
  return compute(Log, ir::reduce(Combine::Sum, compute(Exp, x - shift), axes)) + shift;
}

Value reduceAxes(Operation op, Value x, const Axes &axes) {
  if (op == Operation::LOGICAL_AND || op == Operation::LOGICAL_OR)
    ir::checkType("reduce", x.dtype(), ir::TypeClass::Bool);
  if (op == Operation::LOG_ADD)
    return logSum(x, axes);
  constexpr std::array combines{Combine::Sum, Combine::Product, Combine::Min, Combine::Max,
                                Combine::Min, Combine::Max,     Combine::Sum};
  return ir::reduce(combines[static_cast<int>(op)], op == Operation::SQUARE_ADD ? x * x : x, axes);
}

Value reduced(Call &call, const Tensor &in, DType type, const Sizes &dimensions,
              const ReduceParams &params, const Tensor &old) {
  const Value x = call.read(in);
  const std::set<size_t> distinct(dimensions.begin(), dimensions.end());
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis)
    if (!distinct.contains(axis))
      shape.push_back(x.shape()[axis]);
  if (shape.size() + distinct.size() != x.rank())
    fail("a tensor of shape {} has no dimension {}", in.shapeToString(), *distinct.rbegin());
  const Value terms = ir::convert(x, partialType(params.op, x.dtype(), type));
  Value value =
      ir::reshape(reduceAxes(params.op, terms, {distinct.begin(), distinct.end()}), shape);
  if (!isFloat(value.dtype()) && type != DType::Bool)
    value = ir::convert(value, accumulatorOf(type));
  if (params.useScale) {
    const Value scale = ir::reshape(call.read(params.scale), {});
    const DType common = workingType(value.dtype(), scale.dtype());
    value = compute(params.op == Operation::LOG_ADD ? Add : Mul, ir::convert(value, common),
                    ir::convert(scale, common));
  }
  if (params.update) {
    if (!old.valid())
      fail("an update needs an output: use reduceWithOutput");
    const Shape row{1, value.type().size()};
    const Value both = ir::concat(
        {ir::reshape(ir::convert(call.read(old), value.dtype()), row), ir::reshape(value, row)}, 0);
    value = reduceAxes(params.op == Operation::SQUARE_ADD ? Operation::ADD : params.op, both, {0});
  }
  return ir::convert(value, type);
}

/// A tensor that is too large to copy whole is reduced in parts, along the longest of the
/// dimensions. Returns what is left to reduce, and changes `params` to suit.
Tensor reduceParts(Graph &graph, const Tensor &in, Type outType, const Sizes &dimensions,
                   ReduceParams &params, program::Sequence &program,
                   const DebugContext &debugContext) {
  const DeviceTarget &target = graph.getTarget();
  const int64_t needed = ceilDiv(viewOf(in).bytes(), mapped::roomForCalls(target, target.tiles));
  const Sizes shape = in.shape();
  if (needed <= 1 || dimensions.empty() || std::ranges::max(dimensions) >= shape.size())
    return in;
  const size_t axis = std::ranges::max(dimensions, {}, [&](size_t each) { return shape[each]; });
  const size_t chips = target.devices;
  const size_t parts = chips * ceilDiv(needed, chips);
  if (shape[axis] < 4 * parts)
    return in;
  // A part is stripes of one chip's share of the indices, so that all its tiles send at once.
  const int64_t rows = elementCount({shape.begin(), shape.begin() + axis});
  const size_t stripes = std::min<size_t>(ceilDiv(target.tiles, rows), shape[axis] / parts);
  const auto partOf = [&](size_t chip, size_t turn) {
    const size_t turns = parts / chips;
    std::vector<Tensor> slices(stripes);
    for (size_t stripe = 0; stripe < stripes; ++stripe) {
      const size_t index = (((chip * stripes) + stripe) * turns) + turn;
      slices[stripe] = in.slice(shape[axis] * index / (parts * stripes),
                                shape[axis] * (index + 1) / (parts * stripes), axis);
    }
    return concat(slices, axis);
  };
  const DType partial = partialType(params.op, viewOf(in).type, dtypeOf(outType));
  Sizes kept = shape;
  for (const size_t each : dimensions)
    kept[each] = 1;
  std::vector<Tensor> partials;
  partials.reserve(parts);
  for (size_t part = 0; part < parts; ++part)
    partials.push_back(Call::append(graph, program, debugContext, "reduce", [&](Call &call) {
      const Value value =
          reduced(call, partOf(part % chips, part / chips), partial, dimensions, params.op, {});
      return call.result(value).reshape(kept);
    }));
  if (params.op == Operation::SQUARE_ADD)
    params.op = Operation::ADD;
  return concat(partials, axis);
}

void addSteps(Graph &graph, const Steps &steps, const program::Sequence &own,
              const DebugContext &debugContext) {
  const auto [program, computeSets] = Access::destination(steps);
  if (program != nullptr)
    return program->add(own);
  if (computeSets->empty())
    computeSets->push_back(graph.addComputeSet(debugContext));
  addCalls(graph, computeSets->front(), own);
}

} // namespace

Tensor reduce(Graph &graph, const Tensor &in, const Type &outType, const Sizes &dimensions,
              const ReduceParams &params, Steps steps, const DebugContext &debugContext,
              const OptionFlags &options) {
  refuseHalfAccumulators(params.op, options);
  program::Sequence own;
  ReduceParams rest = params;
  const Tensor left = reduceParts(graph, in, outType, dimensions, rest, own, debugContext);
  Tensor out = Call::append(graph, own, debugContext, "reduce", [&](Call &call) {
    return call.result(reduced(call, left, dtypeOf(outType), dimensions, rest, {}));
  });
  addSteps(graph, steps, own, debugContext);
  return out;
}

void reduceWithOutput(Graph &graph, const Tensor &in, const Tensor &out, const Sizes &dimensions,
                      const ReduceParams &params, Steps steps, const DebugContext &debugContext,
                      const OptionFlags &options) {
  refuseHalfAccumulators(params.op, options);
  bool isMapped = false;
  graph.getTopLevelGraph().getTileMapping(out, &isMapped);
  if (!isMapped)
    util::mapTensorLinearly(graph, out);
  program::Sequence own;
  ReduceParams rest = params;
  const Tensor left =
      reduceParts(graph, in, out.elementType(), dimensions, rest, own, debugContext);
  Call::append(graph, own, debugContext, "reduce", [&](Call &call) {
    call.write(out, reduced(call, left, viewOf(out).type, dimensions, rest, out));
  });
  addSteps(graph, steps, own, debugContext);
}

} // namespace quadrel::ops
