#include "compiler/graph/Export.hpp"

#include "compiler/graph/dialect/Encodings.hpp"
#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::compiler::graph {
namespace {

std::vector<std::string> sourceNames(mlir::Location location) {
  const SmallVector<llvm::StringRef> names = sourcesOf(location);
  return {names.begin(), names.end()};
}

std::string firstSource(mlir::Location location) {
  const SmallVector<llvm::StringRef> names = sourcesOf(location);
  return names.empty() ? std::string() : names.front().str();
}

Anchor anchorOf(Operation *op) {
  return std::visit(
      [&]<typename Primitive>(const Primitive &primitive) -> Anchor {
        if constexpr (std::is_same_v<Primitive, ir::Pad>) {
          return Assemble{{primitive.low}, primitive.value};
        } else if constexpr (std::is_same_v<Primitive, ir::Concat>) {
          Assemble assemble;
          Axes origin(rankOf(op->getResult(0)), 0);
          for (const Value piece : op->getOperands()) {
            assemble.origins.push_back(origin);
            origin[primitive.axis] += shapeOf(piece)[primitive.axis];
          }
          return assemble;
        } else if constexpr (llvm::is_one_of<Primitive, ir::Contract, ir::PackedContract,
                                             ir::GatherContract, ir::Convolve, ir::Pool, ir::Reduce,
                                             ir::ArgReduce, ir::Scan, ir::Sort, ir::Gather,
                                             ir::Scatter, ir::Softmax, ir::Norm,
                                             ir::Attention>::value ||
                             ir::isGradient<Primitive>) {
          return primitive;
        } else {
          return Elementwise{};
        }
      },
      *primitiveOf(op));
}

/// The index of `item`, which is appended if it is new.
template <typename Item, typename Equal>
std::int32_t intern(std::vector<Item> &items, Item item, Equal equal) {
  const size_t index =
      llvm::find_if(items, [&](const Item &other) { return equal(item, other); }) - items.begin();
  if (index == items.size())
    items.push_back(std::move(item));
  return index;
}

class Exporter {
public:
  KernelProgram run(FuncOp function, const ir::Module &module) {
    const ir::Function &source = *module.function;
    const std::vector<ir::ParameterRole> roles = module.roles();
    program_.preparation = std::make_shared<ir::Function>();
    for (const auto [argument, id] : llvm::zip(function.getArguments(), source.parameters())) {
      Port &port = program_.inputs.emplace_back(Port{source.node(id).source, source.type(id)});
      port.role = roles[argument.getArgNumber()];
      if (!argument.use_empty()) {
        addTensor(argument, port.name);
        port.operand = operandOf(argument);
      }
    }
    program_.main.steps = stepsOf(function.front());
    for (const auto [value, output] :
         llvm::zip(function.front().getTerminator()->getOperands(), source.outputs())) {
      Port &port = program_.outputs.emplace_back(Port{output.name, typeOf(value)});
      if (countOf(value) > 0)
        port.operand = operandOf(value);
    }
    for (const auto &[output, parameter] : module.updates)
      program_.outputs[output].overwrites = parameter;
    return std::move(program_);
  }

private:
  TensorId addTensor(Value value, std::string name, std::optional<ir::ValueId> prepared = {}) {
    program_.tensors.push_back({typeOf(value), std::move(name), prepared});
    return tensors_[value] = program_.tensors.size() - 1;
  }

  std::vector<TensorId> addResults(Operation *op) {
    std::vector<TensorId> results;
    for (const Value result : op->getResults())
      results.push_back(addTensor(result, firstSource(op->getLoc())));
    return results;
  }

  /// Where a literal cannot be an instruction, it is a weight of one element.
  Operand literalOperand(Scalar scalar, Dims shape) {
    const auto [entry, isNew] = literals_.try_emplace(scalar, program_.tensors.size());
    if (isNew)
      program_.tensors.push_back(
          {{scalar.type, {}}, "constant", ir::constant(*program_.preparation, scalar).id});
    return {entry->second, View::contiguous(Shape(shape.size(), 1)).broadcast(shape.vec())};
  }

  Operand operandOf(Value value) {
    Access access = accesses_.of(value);
    if (const std::optional<Scalar> scalar = literalOf(access.base))
      return literalOperand(*scalar, shapeOf(value));
    const auto tensor = tensors_.find(access.base);
    if (tensor == tensors_.end())
      fail<Error>("internal compiler error: no kernel computes {}",
                  firstSource(access.base.getLoc()));
    return {tensor->second, std::move(access.view)};
  }

  std::vector<Operand> operandsOf(ValueRange values) {
    std::vector<Operand> operands;
    for (const Value value : values)
      operands.push_back(operandOf(value));
    return operands;
  }

  std::vector<Step> stepsOf(mlir::Block &block) {
    std::vector<Step> steps;
    for (Operation &op : block) {
      if (auto prepare = dyn_cast<PrepareOp>(op))
        addWeights(prepare);
      else if (auto kernel = dyn_cast<KernelOp>(op))
        steps.emplace_back(kernelOf(kernel));
      else if (auto branch = dyn_cast<IfOp>(op))
        steps.emplace_back(Branch{operandOf(branch.getCondition()), blockOf(branch.getThenBody()),
                                  blockOf(branch.getElseBody()), addResults(branch),
                                  sourceNames(op.getLoc())});
      else if (auto loop = dyn_cast<WhileOp>(op))
        steps.emplace_back(loopOf(loop));
    }
    return steps;
  }

  Block blockOf(mlir::Region &region) {
    return {stepsOf(region.front()), operandsOf(region.front().getTerminator()->getOperands())};
  }

  Loop loopOf(WhileOp op) {
    const std::vector<TensorId> carried = addResults(op);
    for (const auto [argument, tensor] : llvm::zip(op.getBody().getArguments(), carried))
      tensors_[argument] = tensor;
    return {operandsOf(op.getInitial()), carried, blockOf(op.getBody()), op.getAssumedTrips(),
            sourceNames(op.getLoc())};
  }

  /// A prepared weight is named after the largest weight that it is made from.
  void addWeights(PrepareOp prepare) {
    struct Prepared {
      ir::Value value;
      Value namesake;
      int64_t namesakeSize = 0;
    };
    ir::Function &function = *program_.preparation;
    llvm::DenseMap<Value, Prepared> prepared;
    mlir::Block &block = prepare.getBody().front();
    for (Operation &op : block.without_terminator()) {
      const Value result = op.getResult(0);
      Prepared entry{{}, result, isa<WeightOp>(op) ? countOf(result) : 0};
      std::vector<ir::Value> operands;
      for (const Value operand : op.getOperands()) {
        const Prepared &from = prepared[operand];
        operands.push_back(from.value);
        if (from.namesakeSize > entry.namesakeSize)
          entry = from;
      }
      function.setSource(firstSource(op.getLoc()));
      const std::optional<Scalar> scalar = literalOf(result);
      entry.value = scalar ? ir::full(function, *scalar, shapeOf(result).vec())
                           : function.append(*primitiveOf(&op), operands, {typeOf(result)});
      prepared[result] = entry;
    }
    function.setSource({});
    for (const auto [result, value] :
         llvm::zip(prepare.getResults(), block.getTerminator()->getOperands()))
      addTensor(result, firstSource(prepared[value].namesake.getLoc()), prepared[value].value.id);
  }

  Kernel kernelOf(KernelOp op) {
    Kernel kernel;
    kernel.shape = shapeOf(op.getResult(0)).vec();
    kernel.anchorType = dtypeOf(op.getResult(0));
    llvm::DenseMap<Value, std::int32_t> computed;
    const auto add = [&](Instruction instruction) {
      return intern(kernel.body.instructions, std::move(instruction), std::equal_to());
    };
    const auto instructionFor = [&](Value value) {
      if (const auto known = computed.find(value); known != computed.end())
        return known->second;
      if (const std::optional<Scalar> scalar = literalOf(value))
        return add({.kind = Instruction::Kind::Literal, .type = scalar->type, .literal = *scalar});
      const std::int32_t extra =
          intern(kernel.extras, operandOf(value), [](const Operand &a, const Operand &b) {
            return a.tensor == b.tensor && a.view == b.view;
          });
      return add({.kind = Instruction::Kind::Extra, .type = dtypeOf(value), .operands = {extra}});
    };
    mlir::Block &block = op.getBody().front();
    for (Operation &inner : block.without_terminator()) {
      const Value result = inner.getResult(0);
      if (isAnchor(&inner)) {
        kernel.anchor = anchorOf(&inner);
        kernel.inputs = operandsOf(inner.getOperands());
        kernel.anchorType = dtypeOf(result);
        kernel.encodings = encodingsOf(&inner);
        computed.try_emplace(result, add({Instruction::Kind::Anchor, kernel.anchorType}));
      } else if (auto map = dyn_cast<MapOp>(inner)) {
        Instruction apply{Instruction::Kind::Apply, dtypeOf(result), map.getKind()};
        for (const Value operand : map.getInputs())
          apply.operands.push_back(instructionFor(operand));
        computed.try_emplace(result, add(std::move(apply)));
      } else if (isa<CopyOp>(inner)) {
        computed.try_emplace(result, instructionFor(inner.getOperand(0)));
      }
    }
    for (const Value value : block.getTerminator()->getOperands())
      kernel.body.results.push_back(instructionFor(value));
    kernel.results = addResults(op);
    kernel.sources = sourceNames(op.getLoc());
    return kernel;
  }

  KernelProgram program_;
  Accesses accesses_;
  llvm::DenseMap<Value, TensorId> tensors_;
  std::map<Scalar, TensorId> literals_;
};

} // namespace

KernelProgram exportProgram(FuncOp function, const ir::Module &source) {
  return Exporter().run(function, source);
}

} // namespace quadrel::compiler::graph
