#include "compiler/tile/system/Tasks.hpp"

#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/plan/StepTensors.hpp"

#include <map>
#include <set>
#include <utility>

namespace quadrel::compiler {
namespace {

using Kind = TaskTensor::Kind;

template <typename Visit> void forEachAccess(Space &space, const Visit &visit) {
  std::ranges::for_each(space.inputs, visit);
  std::ranges::for_each(space.extras, visit);
}

class GraphBuilder {
public:
  GraphBuilder(const KernelProgram &program, const Target &target, DType partials, bool lookups)
      : program_(program), lookups_(lookups), graph_{.preparation = program.preparation},
        around_{target, partials, [this](TensorId tensor) { return typeOf(tensor); },
                [this](const Operand &operand, const Shape &shape) {
                  return reshape(operand, shape);
                }} {}

  TaskGraph build() {
    graph_.tensors = taskTensorsOf(program_);
    for (int64_t port = 0; port < std::ssize(program_.inputs); ++port)
      addParameter(port);
    for (const Step &step : program_.main.steps)
      add(step);
    addOutputs();
    reframeWeights();
    return std::move(graph_);
  }

private:
  DType typeOf(TensorId tensor) const { return graph_.tensors[tensor].info.type.dtype; }

  TensorId addTensor(TensorType type, std::string name) {
    graph_.tensors.push_back({{std::move(type), std::move(name)}});
    return static_cast<TensorId>(graph_.tensors.size() - 1);
  }

  void addParameter(int64_t number) {
    const Port &port = program_.inputs[number];
    if (port.role == ir::ParameterRole::Input)
      return;
    const TensorId id = port.operand ? port.operand->tensor : addTensor(port.type, port.name);
    TaskTensor &tensor = graph_.tensors[id];
    tensor.port = number;
    tensor.kind = TaskTensor::kindOf(port.role);
    tensor.info.type.shape = atLeastVector(port.type.shape);
    graph_.parameters.push_back(id);
    parameterOf_[number] = id;
  }

  /// A tensor that has been written to a mutable parameter is read from that.
  TensorId resolve(TensorId tensor) const {
    const auto alias = aliases_.find(tensor);
    return alias == aliases_.end() ? tensor : alias->second;
  }

  /// The mutable parameter whose memory a result takes over, if there is one.
  std::optional<TensorId> parameterReusedBy(TensorId result) const {
    const std::optional<TensorId> old = program_.tensors[result].reuses;
    return old && graph_.tensors[resolve(*old)].kind == Kind::Mutable ? std::optional(resolve(*old))
                                                                      : std::nullopt;
  }

  Task taskOf(const Kernel &kernel) {
    Task task{
        .space = describe(kernel, around_), .results = kernel.results, .sources = kernel.sources};
    task.reads = task.space.reads();
    for (const TensorId result : kernel.results)
      graph_.tensors[result].info.type.shape = task.space.resultShape();
    return task;
  }

  /// A task that makes a dense copy of the operand.
  Task copyOf(const Operand &operand) {
    const Shape shape = atLeastVector(operand.view.shape());
    const DType type = typeOf(operand.tensor);
    const std::string name = graph_.tensors[operand.tensor].info.name;
    return taskOf({.anchor = Assemble{{Axes(shape.size())}},
                   .inputs = {{operand.tensor, operand.view.reshaped(shape).value()}},
                   .shape = shape,
                   .anchorType = type,
                   .body = {{{.type = type}}, {0}},
                   .results = {addTensor({type, shape}, name)},
                   .sources = {name}});
  }

  Operand densely(const Operand &operand, const Shape &shape) {
    graph_.tasks.push_back(copyOf(operand));
    return {graph_.tasks.back().results.front(), View::contiguous(shape)};
  }

  Operand reshape(const Operand &operand, const Shape &shape) {
    if (auto view = operand.view.reshaped(shape))
      return {operand.tensor, std::move(*view)};
    return densely(operand, shape);
  }

  void add(const Step &step) {
    if (const auto *kernel = std::get_if<Kernel>(&step))
      addKernel(*kernel);
    else
      addControl(step, std::visit([](const auto &control) { return control.sources; }, step));
  }

  void addKernel(Kernel kernel) {
    for (std::vector<Operand> *operands : {&kernel.inputs, &kernel.extras})
      for (Operand &operand : *operands)
        operand.tensor = resolve(operand.tensor);
    if (isPlainScatter(kernel) &&
        parameterReusedBy(kernel.results.front()) == kernel.inputs.front().tensor)
      addUpdate(kernel);
    else
      graph_.tasks.push_back(taskOf(isLookup(kernel) ? afterLookup(kernel) : kernel));
  }

  void addUpdate(const Kernel &kernel) {
    const TensorId parameter = kernel.inputs.front().tensor;
    Task task{.kind = Task::Kind::Update,
              .space = describeInPlace(kernel, graph_.tensors[parameter].frame(), around_),
              .sources = kernel.sources,
              .subject = parameter};
    // Homes are chosen by what the other tasks read, so a task that writes them reads none.
    for (Access &input : task.space.inputs)
      if (graph_.tensors[input.operand.tensor].hasHomes())
        input.operand = densely(input.operand, input.operand.view.shape());
    task.reads = task.space.reads();
    graph_.tasks.push_back(std::move(task));
    aliases_[kernel.results.front()] = parameter;
  }

  void addControl(const Step &step, const std::vector<std::string> &sources) {
    Task task{.kind = Task::Kind::Control,
              .results = resultsOf(step),
              .sources = sources,
              .control = &step};
    for (const TensorId tensor : outerReadsOf(step)) {
      task.reads.push_back(resolve(tensor));
      if (task.reads.back() != tensor)
        task.aliases[tensor] = task.reads.back();
    }
    graph_.tasks.push_back(std::move(task));
    for (const TensorId result : resultsOf(step))
      if (const std::optional<TensorId> parameter = parameterReusedBy(result)) {
        const View whole = View::contiguous(graph_.tensors[*parameter].frame());
        graph_.tasks.push_back(overwriting(*parameter, {result, whole}));
        graph_.tasks.back().followsControl = true;
        aliases_[result] = *parameter;
      }
  }

  bool isLookup(const Kernel &kernel) const {
    if (!lookups_ || !std::holds_alternative<ir::Gather>(kernel.anchor))
      return false;
    const View &table = kernel.inputs[0].view;
    const TaskTensor &tensor = graph_.tensors[kernel.inputs[0].tensor];
    const Target &target = around_.target;
    return (tensor.kind == Kind::Weight || tensor.hasHomes()) && table.extent(0) == 1 &&
           table.isContiguous() && elementCount(table.shape()) == tensor.info.type.size() &&
           kernel.inputs[1].view.stride(2) == 0 && kernel.shape[1] * 2 <= table.extent(1) &&
           tensor.info.type.byteSize() * 32 > target.tiles * target.tileBytes;
  }

  /// Adds the lookup, and returns the kernel that does the rest of a gather's work.
  Kernel afterLookup(Kernel kernel) {
    Task task = copyOf(
        {kernel.inputs[0].tensor, kernel.inputs[0].view.sliced(1, 0, kernel.shape[1], 1).value()});
    Operand indices = kernel.inputs[1];
    indices.view.axes[2].clear();
    task.kind = Task::Kind::Lookup;
    task.subject = kernel.inputs[0].tensor;
    task.space.inputs = {accessOf(indices, typeOf(indices.tensor), {Index::none, 1, Index::none})};
    task.space.axes[2].role = Role::Indivisible;
    task.reads = {indices.tensor};
    task.sources = kernel.sources;

    for (Instruction &instruction : kernel.body.instructions)
      if (instruction.kind == Instruction::Kind::Anchor) {
        instruction.kind = Instruction::Kind::Extra;
        instruction.operands = {static_cast<std::int32_t>(kernel.extras.size())};
      }
    kernel.extras.push_back({task.results.front(), View::contiguous(kernel.shape)});
    kernel.anchor = Elementwise{};
    kernel.inputs.clear();
    graph_.tasks.push_back(std::move(task));
    return kernel;
  }

  void addOutputs() {
    std::vector<Task> overwrites;
    for (int64_t port = 0; port < std::ssize(program_.outputs); ++port) {
      const Port &output = program_.outputs[port];
      if (!output.operand)
        continue;
      Operand operand{resolve(output.operand->tensor), output.operand->view};
      const TensorId parameter = output.overwrites ? parameterOf_.at(*output.overwrites) : -1;
      if (operand.tensor == parameter && readsWhole(program_, operand))
        continue;
      if (graph_.tensors[operand.tensor].kind != Kind::Computed)
        operand = densely(operand, operand.view.shape());
      if (output.overwrites)
        overwrites.push_back(overwriting(parameter, operand));
      else
        graph_.tensors[operand.tensor].outputs.emplace_back(port, operand.view);
    }
    insertEarly(std::move(overwrites));
  }

  Task overwriting(TensorId parameter, const Operand &value) {
    Task task = copyOf(reshape(value, graph_.tensors[parameter].frame()));
    task.kind = Task::Kind::Overwrite;
    task.subject = parameter;
    task.results.clear();
    task.sources = {graph_.tensors[parameter].info.name};
    return task;
  }

  /// A parameter is overwritten as soon as its new value is made and its old one has been used.
  void insertEarly(std::vector<Task> overwrites) {
    // For each tensor, the task that makes it; for a parameter, the last that uses it.
    std::vector<size_t> ready(graph_.tensors.size());
    for (size_t index = 0; index < graph_.tasks.size(); ++index) {
      const Task &task = graph_.tasks[index];
      for (const TensorId tensor : task.reads)
        if (graph_.tensors[tensor].hasHomes())
          ready[tensor] = index;
      for (const TensorId tensor : task.results)
        ready[tensor] = index;
      if (task.writesSubject() || task.kind == Task::Kind::Lookup)
        ready[task.subject] = index;
    }
    std::vector<std::vector<Task>> following(graph_.tasks.size());
    for (Task &task : overwrites)
      following[std::max(ready[task.subject], ready[task.reads.front()])].push_back(
          std::move(task));
    std::vector<Task> earlier = std::exchange(graph_.tasks, {});
    for (size_t index = 0; index < earlier.size(); ++index) {
      graph_.tasks.push_back(std::move(earlier[index]));
      std::ranges::move(following[index], std::back_inserter(graph_.tasks));
    }
  }

  /// A weight that is always read through one view is stored as that view has it.
  void reframeWeights() {
    std::map<TensorId, std::set<View>> views;
    std::set<TensorId> fixed;
    for (Task &task : graph_.tasks) {
      if (task.kind == Task::Kind::Control)
        fixed.insert(task.reads.begin(), task.reads.end());
      if (task.kind == Task::Kind::Lookup)
        fixed.insert(task.subject);
      forEachAccess(task.space, [&](const Access &access) {
        if (graph_.tensors[access.operand.tensor].kind == Kind::Weight)
          views[access.operand.tensor].insert(access.operand.view);
      });
    }
    std::erase_if(views, [&](const auto &entry) {
      return entry.second.size() > 1 || fixed.contains(entry.first) ||
             elementCount(entry.second.begin()->shape()) >
                 graph_.tensors[entry.first].info.type.size();
    });
    for (const auto &[id, only] : views) {
      graph_.tensors[id].hostView = *only.begin();
      graph_.tensors[id].info.type.shape = only.begin()->shape();
    }
    for (Task &task : graph_.tasks)
      forEachAccess(task.space, [&](Access &access) {
        if (views.contains(access.operand.tensor))
          access.operand.view = View::contiguous(access.operand.view.shape());
      });
  }

  const KernelProgram &program_;
  bool lookups_;
  TaskGraph graph_;
  std::map<int64_t, TensorId> parameterOf_;
  std::map<TensorId, TensorId> aliases_;
  Surroundings around_;
};

} // namespace

TaskGraph tasksOf(const KernelProgram &program, const Target &target, const Options &options,
                  bool lookups) {
  return GraphBuilder(program, target, options.partials, lookups).build();
}

} // namespace quadrel::compiler
