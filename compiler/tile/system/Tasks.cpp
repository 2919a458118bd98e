#include "compiler/kernel/Steps.hpp"
#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/plan/StepTensors.hpp"
#include "compiler/tile/system/Controls.hpp"
#include "compiler/tile/system/TaskBuilder.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

template <typename Visit> void forEachAccess(Space &space, const Visit &visit) {
  std::ranges::for_each(space.inputs, visit);
  std::ranges::for_each(space.extras, visit);
}

} // namespace

TaskBuilder::TaskBuilder(const KernelProgram &program, const Target &target, DType partials,
                         bool streams, const TensorStages &stages)
    : program_(program), streams_(streams), stages_(stages),
      graph_{.preparation = program.preparation}, tied_(tiedWeightsOf(program)),
      around_{
          target, partials, [this](TensorId tensor) { return typeOf(tensor); },
          [this](const Operand &operand, const Shape &shape) { return reshape(operand, shape); },
          &tied_} {}

TaskGraph TaskBuilder::build() {
  graph_.tensors = taskTensorsOf(program_);
  for (int64_t port = 0; port < std::ssize(program_.inputs); ++port)
    addParameter(port);
  noteReads();
  add(program_.main);
  addOutputs();
  noteNesting(graph_.tasks);
  reframeWeights();
  if (streams_)
    findChosenMatrices();
  return std::move(graph_);
}

DType TaskBuilder::typeOf(TensorId tensor) const { return graph_.tensors[tensor].info.type.dtype; }

TensorId TaskBuilder::addTensor(TensorType type, std::string name) {
  graph_.tensors.push_back({{std::move(type), std::move(name)}});
  return static_cast<TensorId>(graph_.tensors.size() - 1);
}

void TaskBuilder::addParameter(int64_t number) {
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

TensorId TaskBuilder::resolve(TensorId tensor) const {
  const auto alias = aliases_.find(tensor);
  return alias == aliases_.end() ? tensor : alias->second;
}

std::optional<TensorId> TaskBuilder::parameterReusedBy(TensorId result) const {
  const std::optional<TensorId> old = program_.tensors[result].reuses;
  return old && graph_.tensors[resolve(*old)].kind == Kind::Mutable ? std::optional(resolve(*old))
                                                                    : std::nullopt;
}

Task TaskBuilder::taskOf(const Kernel &kernel) {
  Task task{
      .space = describe(kernel, around_), .results = kernel.results, .sources = kernel.sources};
  task.reads = task.space.reads();
  if (std::holds_alternative<ir::GatherContract>(kernel.anchor))
    gathered_.insert(kernel.results.front());
  for (const TensorId result : kernel.results)
    graph_.tensors[result].info.type.shape = task.space.resultShape();
  return task;
}

Task TaskBuilder::copyOf(const Operand &operand) {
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

Operand TaskBuilder::densely(const Operand &operand, const Shape &shape) {
  graph_.tasks.push_back(copyOf(operand));
  return {graph_.tasks.back().results.front(), View::contiguous(shape)};
}

Operand TaskBuilder::reshape(const Operand &operand, const Shape &shape) {
  if (auto view = operand.view.reshaped(shape))
    return {operand.tensor, std::move(*view)};
  return densely(operand, shape);
}

void TaskBuilder::noteReads() {
  for (const Step &step : program_.main.steps)
    forEachOperand(step, [&](const Operand &operand) { read_.insert(operand.tensor); });
  forEachKernel(program_.main, [&](const Kernel &kernel) {
    if (isSmallUpdate(kernel))
      updated_.insert(kernel.inputs.front().tensor);
  });
  for (const Port &output : program_.outputs)
    if (output.operand)
      read_.insert(output.operand->tensor);
}

void TaskBuilder::add(const Block &block) {
  for (const Step &step : block.steps)
    if (const auto *kernel = std::get_if<Kernel>(&step))
      addKernel(*kernel);
    else if (const auto *branch = std::get_if<Branch>(&step))
      addBranch(*branch);
    else
      addLoop(std::get<Loop>(step), outerReadsOf(step));
}

void TaskBuilder::addKernel(Kernel kernel) {
  if (selectsRows(kernel))
    if (const auto table = tables_.find({kernel.inputs[0].tensor, kernel.inputs[0].view});
        table != tables_.end())
      kernel.inputs[0] = {table->second, View::contiguous(kernel.inputs[0].view.shape())};
  for (std::vector<Operand> *operands : {&kernel.inputs, &kernel.extras})
    for (Operand &operand : *operands)
      operand.tensor = resolve(operand.tensor);
  if (std::holds_alternative<Communicate>(kernel.anchor))
    addCall(kernel);
  else if (beginsChain(kernel))
    addUpdate(onVariable(kernel));
  else if (isPlainScatter(kernel) &&
           parameterReusedBy(kernel.results.front()) == kernel.inputs.front().tensor)
    addUpdate(kernel);
  else if (loops_ > 0 && selectsRows(kernel) && isWholeHome(kernel.inputs.front()))
    addSelection(kernel);
  else
    graph_.tasks.push_back(taskOf(isLookup(kernel) ? afterLookup(kernel) : kernel));
}

bool TaskBuilder::isSmallUpdate(const Kernel &kernel) const {
  return isPlainScatter(kernel) && program_.tensors[kernel.results.front()].reuses &&
         areFewRows(kernel.inputs[1].view.extent(1), kernel.shape[1]);
}

bool TaskBuilder::beginsChain(const Kernel &kernel) const {
  return isSmallUpdate(kernel) && !parameterReusedBy(kernel.results.front()) &&
         updated_.contains(kernel.results.front());
}

Kernel TaskBuilder::onVariable(Kernel scatter) {
  Operand &data = scatter.inputs.front();
  const TensorInfo &info = graph_.tensors[data.tensor].info;
  const TensorId variable = makeVariable(addTensor(info.type, info.name));
  graph_.tasks.push_back(assigning(variable, data));
  data.tensor = variable;
  return scatter;
}

void TaskBuilder::addUpdate(const Kernel &kernel) {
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

bool TaskBuilder::areFewRows(int64_t rows, int64_t length) {
  // Each tile of a table gets every index.
  constexpr int64_t mostRows = 256;
  return rows <= mostRows && rows * 2 <= length;
}

bool TaskBuilder::selectsRows(const Kernel &kernel) {
  return std::holds_alternative<ir::Gather>(kernel.anchor) &&
         areFewRows(kernel.shape[1], kernel.inputs[0].view.extent(1));
}

bool TaskBuilder::isWholeHome(const Operand &operand) const {
  const TaskTensor &tensor = graph_.tensors[resolve(operand.tensor)];
  return tensor.hasHomes() && operand.view.isContiguous() &&
         elementCount(operand.view.shape()) == tensor.info.type.size();
}

void TaskBuilder::addSelection(const Kernel &kernel) {
  const TensorId table = kernel.inputs.front().tensor;
  Task task{.kind = Task::Kind::Select,
            .space = describeInPlace(kernel, graph_.tensors[table].frame(), around_),
            .sources = kernel.sources,
            .subject = table};
  for (int64_t axis = 0; axis < std::ssize(task.space.axes); ++axis)
    if (std::ranges::count(task.space.resultAxes, axis) == 0)
      task.space.axes[axis].role = Role::Indivisible;
  const TensorId rows = addTensor({typeOf(table), task.space.resultShape()},
                                  graph_.tensors[kernel.results.front()].info.name);
  task.reads = task.space.reads();
  task.results = {rows};
  graph_.tasks.push_back(std::move(task));
  if (kernel.body.instructions.size() == 1 && kernel.results.size() == 1)
    aliases_[kernel.results.front()] = rows;
  else
    graph_.tasks.push_back(taskOf(bodyOn(kernel, rows)));
}

bool TaskBuilder::isLookup(const Kernel &kernel) const {
  if (!streams_ || !std::holds_alternative<ir::Gather>(kernel.anchor))
    return false;
  const View &table = kernel.inputs[0].view;
  const TaskTensor &tensor = graph_.tensors[kernel.inputs[0].tensor];
  const Target &target = around_.target;
  return (tensor.kind == Kind::Weight || tensor.hasHomes()) && table.extent(0) == 1 &&
         table.isContiguous() && elementCount(table.shape()) == tensor.info.type.size() &&
         kernel.inputs[1].view.stride(2) == 0 && kernel.shape[1] * 2 <= table.extent(1) &&
         (loops_ > 0 || tensor.info.type.byteSize() * 32 > target.tiles * target.tileBytes);
}

Kernel TaskBuilder::afterLookup(Kernel kernel) {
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
  graph_.tasks.push_back(std::move(task));
  return bodyOn(std::move(kernel), graph_.tasks.back().results.front());
}

void TaskBuilder::findChosenMatrices() {
  for (Task &task : graph_.tasks) {
    if (task.results.empty() || !gathered_.contains(task.results.front()))
      continue;
    const auto &[id, view] = task.space.inputs[1].operand;
    const TaskTensor &table = graph_.tensors[id];
    const int64_t count = view.extent(0);
    task.looksUpMatrices = (table.kind == Kind::Weight || table.kind == Kind::Resident) &&
                           task.space.axes[0].extent < count && table.frame().front() == count &&
                           view.stride(0) == table.info.type.size() / count;
  }
}

void TaskBuilder::addOutputs() {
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
  insertEarly(std::move(overwrites), 0, graph_);
}

Task TaskBuilder::overwriting(TensorId parameter, const Operand &value) {
  Task task = copyOf(reshape(value, graph_.tensors[parameter].frame()));
  task.kind = Task::Kind::Overwrite;
  task.subject = parameter;
  task.results.clear();
  task.sources = {graph_.tensors[parameter].info.name};
  return task;
}

void TaskBuilder::reframeWeights() {
  std::map<TensorId, std::set<View>> views;
  std::set<TensorId> fixed;
  for (Task &task : graph_.tasks) {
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

void TaskBuilder::addCall(const Kernel &kernel) {
  const int64_t stride = std::get<Communicate>(kernel.anchor).peer;
  const Operand &sent = kernel.inputs.front();
  const auto stageOf = [&](TensorId tensor) {
    return stages_.contains(tensor) ? stages_.at(tensor) : 0;
  };
  const Task *last = graph_.tasks.empty() ? nullptr : &graph_.tasks.back();
  if (last == nullptr || last->replicaStride != stride ||
      std::ranges::count(last->results, sent.tensor) > 0 ||
      stageOf(last->results.front()) != stageOf(kernel.results.front()))
    graph_.tasks.push_back({.kind = Task::Kind::Control, .replicaStride = stride});
  Task &task = graph_.tasks.back();
  task.space.inputs.push_back(
      accessOf(sent, typeOf(sent.tensor), Axes(sent.view.rank(), Index::none)));
  task.reads = task.space.reads();
  task.results.push_back(kernel.results.front());
  task.replicaGroup = kernel.shape[1];
  std::ranges::copy(kernel.sources, std::back_inserter(task.sources));
  Shape &frame = graph_.tensors[kernel.results.front()].info.type.shape;
  frame = atLeastVector(frame);
}

TaskGraph tasksOf(const KernelProgram &program, const Target &target, const Options &options,
                  bool streams, const TensorStages &stages) {
  return TaskBuilder(program, target, options.partials, streams, stages).build();
}

} // namespace quadrel::compiler
