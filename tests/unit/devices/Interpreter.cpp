#include "tests/unit/devices/Interpreter.hpp"

#include "compiler/kernel/Steps.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"
#include "lib/support/Strided.hpp"

namespace quadrel::test {
namespace {

using namespace compiler;
using Arrays = std::vector<Array>;

void require(bool holds, std::string_view rule) {
  if (!holds)
    fail<Error>("the kernel program breaks a rule: {}", rule);
}

TensorType typeOf(const Array &array) { return {array.type(), array.shape()}; }

Array compute(ir::Op op, const Arrays &operands, const TensorType &result) {
  return ir::evaluate({std::move(op), {}, {result}}, operands).front();
}

Array convert(const Array &x, DType type) {
  return x.type() == type ? x : compute(ir::Map{ir::Pointwise::Convert}, {x}, {type, x.shape()});
}

Array widen(const Array &x) { return convert(x, accumulatorOf(x.type())); }

Array full(Scalar scalar, const Shape &shape) {
  ir::Function function;
  return ir::evaluateConstant(function, ir::full(function, scalar, shape).id).clone();
}

Array readView(const Array &buffer, const View &view) {
  Shape extents;
  Axes strides;
  int64_t first = view.offset;
  int64_t last = view.offset;
  for (const std::vector<Factor> &axis : view.axes)
    for (const Factor factor : axis) {
      require(factor.extent > 1, "views are canonical");
      extents.push_back(factor.extent);
      strides.push_back(factor.stride);
      (factor.stride < 0 ? first : last) += (factor.extent - 1) * factor.stride;
    }
  require(first >= 0 && last < buffer.size(), "a view stays within its tensor");
  Array result(buffer.type(), view.shape());
  const int64_t size = sizeOf(buffer.type());
  copyStrided(extents, size, buffer.data() + (view.offset * size), strides, result.data(),
              rowMajorStrides(extents));
  return result;
}

Array assemble(const Assemble &op, const Arrays &pieces, const TensorType &type) {
  Array result = op.fill ? full(*op.fill, type.shape) : Array(type.dtype, type.shape);
  const Axes strides = rowMajorStrides(type.shape);
  const int64_t size = sizeOf(type.dtype);
  for (size_t i = 0; i < pieces.size(); ++i) {
    require(pieces[i].type() == type.dtype, "pieces have the anchor's type");
    const int64_t at =
        std::inner_product(strides.begin(), strides.end(), op.origins[i].begin(), int64_t{0});
    copyStrided(pieces[i].shape(), size, pieces[i].data(), rowMajorStrides(pieces[i].shape()),
                result.data() + (at * size), strides);
  }
  return result;
}

template <typename Op> void checkCanonical(const Op &op, const Arrays &inputs) {
  size_t rank = std::is_same_v<Op, ir::Contract> ? 3 : 0;
  if constexpr (std::is_same_v<Op, ir::Softmax> || std::is_same_v<Op, ir::Norm>) {
    rank = 2;
  } else if constexpr (requires { op.axis; }) {
    rank = 3;
    require(op.axis == 1, "the axis is 1");
  } else if constexpr (requires { op.axes; }) {
    rank = 3;
    require(op.axes == Axes{1} && op.combine != ir::Combine::Mean, "a reduction is canonical");
  }
  for (const Array &input : inputs)
    require(rank == 0 || input.shape().size() == rank, "operands have the canonical rank");
}

/// The anchor's elements, with halves carried in f32.
Array computeAnchor(const Kernel &kernel, Arrays inputs) {
  const TensorType wide{accumulatorOf(kernel.anchorType), kernel.shape};
  return std::visit(Overloaded{[](const Elementwise &) { return Array(); },
                               [](const Communicate &) { return Array(); },
                               [&](const Assemble &op) {
                                 return widen(
                                     assemble(op, inputs, {kernel.anchorType, wide.shape}));
                               },
                               [&](const auto &op) {
                                 checkCanonical(op, inputs);
                                 std::ranges::transform(inputs, inputs.begin(), widen);
                                 return compute(op, inputs, wide);
                               }},
                    kernel.anchor);
}

Array computeApply(const ScalarBody &body, const Instruction &step, const Arrays &values) {
  Arrays operands;
  for (const std::int32_t operand : step.operands)
    operands.push_back(values.at(operand));
  const Shape shape = operands.front().shape();
  if (step.op == ir::Pointwise::Convert)
    return widen(convert(operands[0], step.type));
  if (step.op == ir::Pointwise::Bitcast)
    return widen(
        convert(operands[0], body.instructions[step.operands[0]].type).viewAs(step.type, shape));
  return compute(ir::Map{step.op}, operands, {accumulatorOf(step.type), shape});
}

class Interpreter final : public runtime::Executable {
public:
  Interpreter(KernelProgram program, Communicator communicator)
      : program_(std::move(program)), communicator_(std::move(communicator)),
        loaded_(program_.tensors.size()) {
    for (size_t id = 0; id < loaded_.size(); ++id) {
      const TensorInfo &tensor = program_.tensors[id];
      require(tensor.type.size() > 0, "no tensor is empty");
      if (tensor.prepared)
        loaded_[id] = ir::evaluateConstant(*program_.preparation, *tensor.prepared);
      require(!tensor.prepared || typeOf(*loaded_[id]) == tensor.type, "a weight has its type");
      if (tensor.reuses)
        checkReuse(tensor, program_.tensors.at(*tensor.reuses), ownerOf(program_, id));
    }
  }

  void bind(size_t input, std::shared_ptr<runtime::Buffer> buffer) override {
    buffers_[input] = std::move(buffer);
  }

  void write(size_t input, const Array &array) override {
    if (const std::optional<Operand> &operand = program_.inputs.at(input).operand)
      loaded_[operand->tensor] = array;
  }

  void execute() override {
    for (const auto &[input, buffer] : buffers_)
      write(input, buffer->read());
    tensors_ = loaded_;
    occupants_.clear();
    runSteps(program_.main);
    std::vector<Operand> values;
    std::vector<TensorId> parameters;
    for (const Port &port : program_.outputs) {
      if (!port.overwrites)
        continue;
      buffers_.at(*port.overwrites)->write(load(*port.operand));
      if (const std::optional<Operand> &parameter = program_.inputs[*port.overwrites].operand) {
        values.push_back(*port.operand);
        parameters.push_back(parameter->tensor);
      }
    }
    copy(values, parameters);
  }

  Array read(size_t output) override {
    const Port &port = program_.outputs.at(output);
    return port.operand ? load(*port.operand) : Array(port.type.dtype, port.type.shape);
  }

private:
  void checkReuse(const TensorInfo &tensor, const TensorInfo &old, TensorId owner) const {
    require(tensor.type.dtype == old.type.dtype && tensor.type.size() == old.type.size(),
            "a tensor reuses one of its own size");
    require(!old.prepared && std::ranges::none_of(program_.inputs,
                                                  [&](const Port &port) {
                                                    return port.operand &&
                                                           port.operand->tensor == owner &&
                                                           port.role != ir::ParameterRole::Mutable;
                                                  }),
            "nothing overwrites a weight, an input or a resident parameter");
  }

  bool shareMemory(TensorId a, TensorId b) const {
    return ownerOf(program_, a) == ownerOf(program_, b);
  }

  bool isIntact(TensorId tensor) const {
    const auto occupants = occupants_.find(ownerOf(program_, tensor));
    return occupants == occupants_.end() || occupants->second.contains(tensor);
  }

  Array load(const Operand &operand) const {
    require(isIntact(operand.tensor), "a tensor is not read after it is overwritten");
    require(tensors_.at(operand.tensor).has_value(), "a tensor is written before it is read");
    return readView(*tensors_[operand.tensor], operand.view);
  }

  Arrays load(const std::vector<Operand> &operands) const {
    Arrays arrays;
    for (const Operand &operand : operands)
      arrays.push_back(load(operand));
    return arrays;
  }

  void store(const std::vector<TensorId> &ids, const Arrays &arrays) {
    require(ids.size() == arrays.size(), "each result has a value");
    for (size_t i = 0; i < ids.size(); ++i) {
      require(program_.tensors.at(ids[i]).type == typeOf(arrays[i]), "a result has its type");
      tensors_[ids[i]] = arrays[i];
      occupants_[ownerOf(program_, ids[i])] = {ids[i]};
    }
  }

  /// A value that lies in its target's memory stays there, under both names.
  void copy(const std::vector<Operand> &values, const std::vector<TensorId> &targets) {
    store(targets, load(values));
    for (size_t i = 0; i < values.size(); ++i) {
      if (shareMemory(values[i].tensor, targets[i])) {
        require(readsWhole(program_, values[i]), "a value is not copied over itself");
        occupants_[ownerOf(program_, targets[i])].insert(values[i].tensor);
        continue;
      }
      for (const Operand &value : values)
        require(!shareMemory(value.tensor, targets[i]), "copies do not read what copies write");
    }
  }

  void runSteps(const Block &block) {
    for (const Step &step : block.steps)
      std::visit([&](const auto &each) { run(each); }, step);
  }

  /// What the block wrote is gone when it ends, but for its results.
  void run(const Block &block, const std::vector<TensorId> &results) {
    std::vector<std::optional<Array>> outer = tensors_;
    runSteps(block);
    copy(block.yields, results);
    for (const TensorId result : results)
      outer[result] = tensors_[result];
    tensors_ = std::move(outer);
  }

  void run(const Branch &branch) {
    const bool taken = Scalar::at(load(branch.condition), 0).bits != 0;
    run(taken ? branch.thenBlock : branch.elseBlock, branch.results);
  }

  void run(const Loop &loop) {
    copy(loop.initial, loop.carried);
    while (Scalar::at(load(Operand{loop.carried.front()}), 0).bits != 0)
      run(loop.body, loop.carried);
  }

  void run(const Kernel &kernel) {
    if (const auto *call = std::get_if<Communicate>(&kernel.anchor))
      return communicate(kernel, *call);
    const Array anchor = computeAnchor(kernel, load(kernel.inputs));
    const Arrays extras = load(kernel.extras);
    Arrays values;
    for (const Instruction &step : kernel.body.instructions) {
      using enum Instruction::Kind;
      values.push_back(step.kind == Anchor    ? anchor
                       : step.kind == Extra   ? widen(extras.at(step.operands.at(0)))
                       : step.kind == Literal ? widen(full(step.literal, kernel.shape))
                                              : computeApply(kernel.body, step, values));
      require(typeOf(values.back()) == TensorType{accumulatorOf(step.type), kernel.shape},
              "an instruction has its type, and the kernel's shape");
    }
    Arrays results;
    for (const std::int32_t result : kernel.body.results)
      results.push_back(convert(values.at(result), kernel.body.instructions[result].type));
    for (const TensorId id : kernel.results)
      require(!tensors_.at(id), "a tensor is written once");
    checkInPlace(kernel);
    store(kernel.results, results);
  }

  void communicate(const Kernel &kernel, const Communicate &call) {
    const TensorInfo &result = program_.tensors[kernel.results.at(0)];
    require(!result.reuses && (kernel.inputs.empty() || readsWhole(program_, kernel.inputs[0])),
            "a call moves a whole tensor to memory of its own");
    const Array from = kernel.inputs.empty() ? Array() : load(kernel.inputs[0]);
    store(kernel.results, {communicator_(call, from, result.type)});
  }

  void checkInPlace(const Kernel &kernel) const {
    const bool scatters = std::holds_alternative<ir::Scatter>(kernel.anchor);
    for (const TensorId result : kernel.results) {
      const std::optional<TensorId> old = program_.tensors[result].reuses;
      require(!old || !scatters || (isPlainScatter(kernel) && old == kernel.inputs[0].tensor),
              "a scatter reuses only its data, and then has no fused work");
      for (const Operand &input : kernel.inputs)
        require(!shareMemory(input.tensor, result) ||
                    (scatters && &input == kernel.inputs.data() && readsWhole(program_, input)),
                "an anchor does not read what its kernel overwrites");
      for (const Operand &extra : kernel.extras)
        require(!shareMemory(extra.tensor, result) || readsWhole(program_, extra),
                "a kernel reads what it overwrites only element by element");
    }
  }

  KernelProgram program_;
  Communicator communicator_;
  /// Weights and inputs.
  std::vector<std::optional<Array>> loaded_;
  std::vector<std::optional<Array>> tensors_;
  /// For each tensor that owns memory, the tensors whose value that memory now holds.
  std::map<TensorId, std::set<TensorId>> occupants_;
  std::map<size_t, std::shared_ptr<runtime::Buffer>> buffers_;
};

} // namespace

std::unique_ptr<runtime::Executable> interpret(KernelProgram program, Communicator communicator) {
  return std::make_unique<Interpreter>(std::move(program), std::move(communicator));
}

} // namespace quadrel::test
