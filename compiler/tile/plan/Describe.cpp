#include "compiler/tile/plan/Describe.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <numeric>

namespace quadrel::compiler {
namespace {

using ir::Pointwise;
using tile::elementCycles;
using tile::streamCycles;

/// Makes `space` reduce its one input, which has all its axes, along `axis`.
void setReduction(Space &space, int64_t axis, DType result, ir::Combine combine,
                  const Target &target) {
  const DType operand = space.inputs[0].type;
  space.axes[axis].role = Role::Reduced;
  space.resultAxes.erase(space.resultAxes.begin() + axis);
  space.combine = combine;
  space.heldType = space.partialType = result;
  const double each = combineCycles(combine, operand, target);
  space.work = [each](const Shape &block) { return vectorWork(elementCount(block), each); };
  space.call = [=](const Shape &block, bool accumulate) {
    const int64_t before = elementCount({block.begin(), block.begin() + axis});
    const int64_t after = elementCount({block.begin() + axis + 1, block.end()});
    return Call{ReduceCodelet{operand, result, combine, after == 1},
                {axis},
                flatten(ReduceArguments<int64_t>{.accumulate = int64_t{accumulate},
                                                 .outer = before,
                                                 .length = block[axis],
                                                 .inner = after})};
  };
}

/// Cycles for each element of a line that is read `count` times.
double passCycles(int count, std::initializer_list<Pointwise> ops, DType type,
                  const Target &target) {
  double sum = count * streamCycles(type, target);
  for (const Pointwise op : ops)
    sum += elementCycles(op, type, target);
  return sum;
}

class Describer {
public:
  Describer(const Kernel &kernel, const Surroundings &around)
      : kernel_(kernel), around_(around), target_(around.target) {}

  Space operator()(const Elementwise &) const {
    return parallelSpace(kernel_.shape, vectorGrain(around_.typeOf(kernel_.results[0]), target_));
  }

  Space operator()(const Assemble &op) const {
    Space space = parallelSpace(kernel_.shape, vectorGrain(kernel_.anchorType, target_));
    space.heldType = kernel_.anchorType;
    space.background = op.fill;
    for (size_t piece = 0; piece < kernel_.inputs.size(); ++piece) {
      Access &access = space.inputs.emplace_back(input(piece, space.resultAxes));
      for (size_t dim = 0; dim < access.dims.size(); ++dim)
        access.dims[dim].origin = -op.origins[piece][dim];
    }
    return space;
  }

  Space operator()(const ir::Contract &) const { return describeContract(kernel_, around_); }
  Space operator()(const ir::Convolve &op) const { return describeConvolve(kernel_, op, around_); }
  Space operator()(const ir::Pool &op) const { return describePool(kernel_, op, around_); }

  Space operator()(const ir::Reduce &op) const {
    Space space = overFirstInput();
    setReduction(space, 1, accumulatorOf(typeOf(0)), op.combine, target_);
    if (space.axes[2].extent == 1)
      space.axes[1].grain = space.axes[2].grain;
    space.flops = elementCount(space.extents());
    return space;
  }

  Space operator()(const ir::ArgReduce &op) const {
    Space space = lines({LineCodelet::Kind::ArgReduce, typeOf(0), DType::I64, op.combine, op.last},
                        lookupCycles);
    space.resultAxes = {0, 2};
    return space;
  }

  Space operator()(const ir::Scan &op) const {
    // Each element waits for the one before, so nothing is vectorised.
    const DType type = typeOf(0);
    return lines({LineCodelet::Kind::Scan, type, accumulatorOf(type), op.combine},
                 lookupCycles + combineCycles(op.combine, type, target_));
  }

  Space operator()(const ir::Sort &op) const {
    const int comparisons = std::bit_width(static_cast<uint64_t>(kernel_.shape[1]));
    return lines({LineCodelet::Kind::Sort, typeOf(0), DType::I64, ir::Combine::Sum, op.descending},
                 2 * lookupCycles * comparisons);
  }

  Space operator()(const ir::Softmax &) const {
    const DType type = typeOf(0);
    return lines({LineCodelet::Kind::Softmax, type, accumulatorOf(type)},
                 softmaxCycles(type, target_));
  }

  Space operator()(const ir::Norm &op) const {
    const DType type = typeOf(0);
    const double each = op.centred ? passCycles(3,
                                                {Pointwise::Add, Pointwise::Sub, Pointwise::Mul,
                                                 Pointwise::Sub, Pointwise::Mul},
                                                type, target_)
                                   : passCycles(2, {Pointwise::Mul, Pointwise::Mul}, type, target_);
    return lines({LineCodelet::Kind::Norm, type, accumulatorOf(type), ir::Combine::Sum, op.centred},
                 each, op.epsilon);
  }

  Space operator()(const ir::Gather &) const { return describeGather(kernel_, around_); }
  Space operator()(const ir::Scatter &op) const { return describeScatter(kernel_, op, around_); }

  Space operator()(const ir::Attention &op) const {
    return describeAttention(kernel_, op, around_);
  }

private:
  DType typeOf(size_t index) const { return around_.typeOf(kernel_.inputs[index].tensor); }

  Access input(size_t index, const Axes &axes) const {
    return accessOf(kernel_.inputs[index], typeOf(index), axes);
  }

  Space overFirstInput() const {
    Space space = parallelSpace(kernel_.inputs[0].view.shape(), vectorGrain(typeOf(0), target_));
    space.inputs = {input(0, space.resultAxes)};
    return space;
  }

  Space lines(LineCodelet codelet, double each, double epsilon = 0) const {
    Space space = overFirstInput();
    space.axes[1].role = Role::Indivisible;
    space.heldType = codelet.result;
    space.work = [each](const Shape &block) { return vectorWork(elementCount(block), each); };
    space.call = [=](const Shape &block, bool) {
      const LineArguments<int64_t> arguments{.outer = block[0],
                                             .length = block[1],
                                             .inner = block.size() > 2 ? block[2] : 1,
                                             .epsilon = std::bit_cast<int64_t>(epsilon)};
      return Call{codelet, {}, flatten(arguments)};
    };
    return space;
  }

  const Kernel &kernel_;
  const Surroundings &around_;
  const Target &target_;
};

/// A step costs as much as the dearer of its operand's type and its own.
double bodyCycles(const ScalarBody &body, const Target &target) {
  double sum = 0;
  for (const Instruction &step : body.instructions) {
    if (step.kind != Instruction::Kind::Apply)
      continue;
    const DType operand = body.instructions[step.operands.back()].type;
    const double onOperand = elementCycles(step.op, operand, target);
    sum += step.type == DType::Bool
               ? onOperand
               : std::max(onOperand, elementCycles(step.op, step.type, target));
  }
  for (const int32_t result : body.results)
    sum += streamCycles(body.instructions[result].type, target);
  return sum;
}

} // namespace

Space parallelSpace(const Shape &shape, int64_t grain) {
  Space space;
  for (const int64_t extent : shape) {
    space.resultAxes.push_back(std::ssize(space.axes));
    space.axes.push_back({fmt::format("d{}", space.axes.size()), extent});
  }
  space.axes.back().grain = grain;
  return space;
}

double combineCycles(ir::Combine combine, DType type, const Target &target) {
  const bool compares = combine == ir::Combine::Min || combine == ir::Combine::Max;
  return passCycles(1, {compares ? Pointwise::Max : Pointwise::Add}, type, target);
}

double softmaxCycles(DType type, const Target &target) {
  return passCycles(
      3, {Pointwise::Max, Pointwise::Sub, Pointwise::Exp, Pointwise::Add, Pointwise::Mul}, type,
      target);
}

tile::Work vectorWork(int64_t elements, double elementCycles) {
  return {.vectorCycles =
              static_cast<int64_t>(std::ceil(static_cast<double>(elements) * elementCycles))};
}

int64_t vectorGrain(DType type, const Target &target) {
  return ceilDiv(target.vectorBytes, sizeOf(type));
}

Space describe(const Kernel &kernel, const Surroundings &around) {
  Space space = std::visit(Describer(kernel, around), kernel.anchor);
  Epilogue &epilogue = space.epilogue;
  epilogue.body = kernel.body;
  epilogue.elementCycles = bodyCycles(kernel.body, around.target);
  for (const Operand &extra : kernel.extras)
    epilogue.extras.push_back(accessOf(around.reshape(extra, space.resultShape()),
                                       around.typeOf(extra.tensor), space.resultAxes, true));
  for (const TensorId result : kernel.results)
    epilogue.resultTypes.push_back(around.typeOf(result));
  space.flops +=
      elementCount(kernel.shape) *
      std::ranges::count(kernel.body.instructions, Instruction::Kind::Apply, &Instruction::kind);
  return space;
}

Space describeCombining(const Space &first, TensorId partials, int64_t count,
                        const Target &target) {
  Shape shape = first.resultShape();
  shape.insert(shape.begin(), count);
  Space space = parallelSpace(shape, vectorGrain(first.epilogue.resultTypes.front(), target));
  space.axes[0].name = "partials";
  for (size_t dim = 1; dim < shape.size(); ++dim) {
    const Axis &axis = first.axes[first.resultAxes[dim - 1]];
    space.axes[dim].origin = axis.origin;
    space.axes[dim].whole = shape[dim] = axis.wholeExtent();
  }

  space.inputs = {
      accessOf({partials, View::contiguous(shape)}, first.partialType, space.resultAxes)};
  setReduction(space, 0, first.partialType, first.combine, target);
  space.heldType = first.heldType;
  space.epilogue = first.epilogue;
  for (Access &extra : space.epilogue.extras)
    for (size_t dim = 0; dim < extra.dims.size(); ++dim)
      if (extra.dims[dim].axis != Index::none)
        extra.dims[dim].axis = space.resultAxes[dim];
  return space;
}

Call epilogueCall(const Space &space, const Shape &block) {
  Shape extents;
  for (const int64_t axis : space.resultAxes)
    extents.push_back(block[axis]);
  MapCodelet codelet{.body = space.epilogue.body, .hasAnchor = space.heldType.has_value()};
  std::vector<Shape> strides;
  if (space.heldType) {
    codelet.inputs.push_back({*space.heldType});
    strides.push_back(rowMajorStrides(extents));
  }
  for (const Access &extra : space.epilogue.extras) {
    codelet.inputs.push_back({extra.type});
    strides.push_back(extra.strides(block));
  }

  // Neighbouring axes that every input walks alike become one loop.
  Shape loops;
  Axes kept;
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    if (extents[dim] == 1)
      continue;
    const auto continues = [&](const Shape &input) {
      return input[kept.back()] == input[dim] * extents[dim];
    };
    if (!kept.empty() && std::ranges::all_of(strides, continues)) {
      loops.back() *= extents[dim];
      kept.back() = dim;
    } else {
      loops.push_back(extents[dim]);
      kept.push_back(dim);
    }
  }
  while (loops.size() < 2) {
    loops.insert(loops.begin(), 1);
    kept.insert(kept.begin(), extents.size() - 1);
  }

  codelet.outerRank = std::ssize(loops) - 1;
  MapArguments<int64_t> arguments{loops, std::vector<Axes>(strides.size())};
  for (size_t input = 0; input < strides.size(); ++input) {
    codelet.inputs[input].splat = strides[input][kept.back()] == 0;
    for (int64_t loop = 0; loop < codelet.outerRank; ++loop)
      arguments.strides[input].push_back(strides[input][kept[loop]]);
  }
  return {std::move(codelet), {}, flatten(arguments)};
}

} // namespace quadrel::compiler
