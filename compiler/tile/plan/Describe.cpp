#include "compiler/tile/plan/Describe.hpp"

#include "compiler/tile/plan/Float8Casts.hpp"
#include "lib/support/Fail.hpp"

#include <bit>
#include <cmath>
#include <numeric>

namespace quadrel::compiler {
namespace {

using ir::Pointwise;
using tile::elementCycles;
using tile::streamCycles;

/// The vertex of a space that reduces its one input, which has all its axes.
void describeReduction(Space &space, const Target &target) {
  const DType operand = space.inputs[0].type;
  const DType result = space.partialType;
  const ir::Combine combine = space.combine;
  const int64_t axis = space.reducedAxis().value();
  space.heldType = result;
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
  Describer(Space &space, const Kernel &kernel, const Surroundings &around)
      : space_(space), kernel_(kernel), around_(around), target_(around.target) {}

  void operator()(const Elementwise &) { setGrain(around_.typeOf(kernel_.results[0])); }

  void operator()(const Assemble &op) {
    setGrain(kernel_.anchorType);
    space_.heldType = kernel_.anchorType;
    space_.background = op.fill;
  }

  void operator()(const ir::Contract &) {
    describeContract(space_, around_, kernel_.encodings);
    if (around_.tied != nullptr && readsTied(kernel_, *around_.tied))
      readAsStored(space_);
  }
  void operator()(const ir::PackedContract &op) { describePackedContract(space_, op, around_); }
  void operator()(const ir::GatherContract &) { describeGatherContract(space_, around_); }
  void operator()(const ir::Convolve &op) {
    describeConvolve(space_, op, around_, kernel_.encodings);
  }
  void operator()(const ir::Pool &op) { describePool(space_, op, around_); }
  void operator()(const ir::Gather &) { describeGather(space_, around_); }
  void operator()(const ir::Scatter &op) { describeScatter(space_, op, around_); }
  void operator()(const ir::Attention &op) { describeAttention(space_, op, around_); }

  template <typename Forward> void operator()(const ir::GradientOf<Forward> &op) {
    fail<Error>("internal compiler error: {} was not decomposed", ir::nameOf(op));
  }

  void operator()(const Communicate &) {
    fail<Error>("chips meet by the messages that their schedule adds, and not in a kernel");
  }

  void operator()(const ir::Reduce &) {
    setGrain(inputType());
    describeReduction(space_, target_);
    if (space_.axes[2].extent == 1)
      space_.axes[1].grain = space_.axes[2].grain;
    space_.flops = elementCount(space_.extents());
  }

  void operator()(const ir::ArgReduce &op) {
    lines({LineCodelet::Kind::ArgReduce, inputType(), DType::I64, op.combine, op.last},
          target_.lookupCycles);
  }

  void operator()(const ir::Scan &op) {
    // Each element waits for the one before, so nothing is vectorised.
    const DType type = inputType();
    lines({LineCodelet::Kind::Scan, type, accumulatorOf(type), op.combine},
          target_.lookupCycles + combineCycles(op.combine, type, target_));
  }

  void operator()(const ir::Sort &op) {
    const int comparisons = std::bit_width(static_cast<uint64_t>(kernel_.shape[1]));
    lines({LineCodelet::Kind::Sort, inputType(), DType::I64, ir::Combine::Sum, op.descending},
          2 * target_.lookupCycles * comparisons);
  }

  void operator()(const ir::Softmax &) {
    const DType type = inputType();
    lines({LineCodelet::Kind::Softmax, type, accumulatorOf(type)}, softmaxCycles(type, target_));
  }

  void operator()(const ir::Norm &op) {
    const DType type = inputType();
    const double each = op.centred ? passCycles(3,
                                                {Pointwise::Add, Pointwise::Sub, Pointwise::Mul,
                                                 Pointwise::Sub, Pointwise::Mul},
                                                type, target_)
                                   : passCycles(2, {Pointwise::Mul, Pointwise::Mul}, type, target_);
    lines({LineCodelet::Kind::Norm, type, accumulatorOf(type), ir::Combine::Sum, op.centred}, each,
          op.epsilon);
  }

private:
  DType inputType() const { return space_.inputs[0].type; }
  void setGrain(DType type) { space_.axes.back().grain = vectorGrain(type, target_); }

  void lines(LineCodelet codelet, double each, double epsilon = 0) {
    setGrain(inputType());
    space_.heldType = codelet.result;
    space_.work = [each](const Shape &block) { return vectorWork(elementCount(block), each); };
    space_.call = [=](const Shape &block, bool) {
      const LineArguments<int64_t> arguments{.outer = block[0],
                                             .length = block[1],
                                             .inner = block.size() > 2 ? block[2] : 1,
                                             .epsilon = std::bit_cast<int64_t>(epsilon)};
      return Call{codelet, {}, flatten(arguments)};
    };
  }

  Space &space_;
  const Kernel &kernel_;
  const Surroundings &around_;
  const Target &target_;
};

/// A step costs as much as the dearer of its operand's type and its own.
double bodyCycles(const ScalarBody &body, const Target &target) {
  const Float8Casts casts = target.macsF8 > 0 ? float8CastsOf(body) : Float8Casts();
  double sum = casts.count * elementCycles(Pointwise::Convert, DType::F32, target);
  for (int32_t index = 0; index < std::ssize(body.instructions); ++index) {
    const Instruction &step = body.instructions[index];
    if (step.kind != Instruction::Kind::Apply || casts.instructions.contains(index))
      continue;
    const DType operand = body.instructions[step.operands.back()].type;
    if (step.op == Pointwise::Convert) {
      sum += tile::convertCycles(operand, step.type, target);
      continue;
    }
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
  Space space{iterationSpaceOf(kernel, around.typeOf, around.reshape)};
  std::visit(Describer(space, kernel, around), kernel.anchor);
  std::ranges::for_each(space.extras, &Access::dropBroadcasts);
  Epilogue &epilogue = space.epilogue;
  epilogue.body = kernel.body;
  epilogue.elementCycles = bodyCycles(kernel.body, around.target);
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
  Space space{parallelSpace(shape)};
  space.axes[0] = {"partials", count, Role::Reduced};
  space.axes.back().grain = vectorGrain(first.epilogue.resultTypes.front(), target);
  for (size_t dim = 1; dim < shape.size(); ++dim) {
    const Axis &axis = first.axes[first.resultAxes[dim - 1]];
    space.axes[dim].origin = axis.origin;
    space.axes[dim].whole = shape[dim] = axis.wholeExtent();
  }

  space.inputs = {
      accessOf({partials, View::contiguous(shape)}, first.partialType, space.resultAxes)};
  space.resultAxes.erase(space.resultAxes.begin());
  space.combine = first.combine;
  space.partialType = first.partialType;
  describeReduction(space, target);
  space.heldType = first.heldType;
  space.epilogue = first.epilogue;
  space.extras = first.extras;
  for (Access &extra : space.extras)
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
  for (const Access &extra : space.extras) {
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
