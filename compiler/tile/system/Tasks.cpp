#include "compiler/tile/system/Tasks.hpp"

#include "compiler/kernel/Steps.hpp"
#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/plan/StepTensors.hpp"
#include "compiler/tile/system/Controls.hpp"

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
    noteReads();
    add(program_.main);
    addOutputs();
    noteNesting(graph_.tasks);
    reframeWeights();
    return std::move(graph_);
  }

private:
  using TableKey = std::pair<TensorId, View>;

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

  void noteReads() {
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

  void add(const Block &block) {
    for (const Step &step : block.steps)
      if (const auto *kernel = std::get_if<Kernel>(&step))
        addKernel(*kernel);
      else if (const auto *branch = std::get_if<Branch>(&step))
        addBranch(*branch);
      else
        addLoop(std::get<Loop>(step), outerReadsOf(step));
  }

  void addKernel(Kernel kernel) {
    if (selectsRows(kernel))
      if (const auto table = tables_.find({kernel.inputs[0].tensor, kernel.inputs[0].view});
          table != tables_.end())
        kernel.inputs[0] = {table->second, View::contiguous(kernel.inputs[0].view.shape())};
    for (std::vector<Operand> *operands : {&kernel.inputs, &kernel.extras})
      for (Operand &operand : *operands)
        operand.tensor = resolve(operand.tensor);
    if (beginsChain(kernel))
      addUpdate(onVariable(kernel));
    else if (isPlainScatter(kernel) &&
             parameterReusedBy(kernel.results.front()) == kernel.inputs.front().tensor)
      addUpdate(kernel);
    else if (loops_ > 0 && selectsRows(kernel) && isWholeHome(kernel.inputs.front()))
      addSelection(kernel);
    else
      graph_.tasks.push_back(taskOf(isLookup(kernel) ? afterLookup(kernel) : kernel));
  }

  /// Whether it is a scatter in place of a few rows.
  bool isSmallUpdate(const Kernel &kernel) const {
    return isPlainScatter(kernel) && program_.tensors[kernel.results.front()].reuses &&
           areFewRows(kernel.inputs[1].view.extent(1), kernel.shape[1]);
  }

  /// Whether it is a small update of a temporary, whose result another then updates. As plain tasks
  /// each would copy it all.
  bool beginsChain(const Kernel &kernel) const {
    return isSmallUpdate(kernel) && !parameterReusedBy(kernel.results.front()) &&
           updated_.contains(kernel.results.front());
  }

  /// Copies a scatter's data to a variable, and returns the scatter into that.
  Kernel onVariable(Kernel scatter) {
    Operand &data = scatter.inputs.front();
    const TensorInfo &info = graph_.tensors[data.tensor].info;
    const TensorId variable = makeVariable(addTensor(info.type, info.name));
    graph_.tasks.push_back(assigning(variable, data));
    data.tensor = variable;
    return scatter;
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

  TensorId makeVariable(TensorId id) {
    TaskTensor &tensor = graph_.tensors[id];
    tensor.kind = Kind::Mutable;
    tensor.isVariable = true;
    tensor.info.type.shape = atLeastVector(tensor.info.type.shape);
    graph_.parameters.push_back(id);
    return id;
  }

  /// A result of a loop or a branch stays in the homes that it reuses, or else is a variable.
  void giveHomes(const std::vector<TensorId> &results) {
    for (const TensorId result : results)
      if (!read_.contains(result))
        continue;
      else if (const std::optional<TensorId> reused = parameterReusedBy(result))
        aliases_[result] = *reused;
      else
        makeVariable(result);
  }

  /// Adds what must come before the Overwrite of a variable, and returns that Overwrite.
  Task assigning(TensorId variable, Operand value) {
    value = reshape({resolve(value.tensor), value.view}, graph_.tensors[variable].frame());
    const TaskTensor &tensor = graph_.tensors[value.tensor];
    // A plain copy of a broadcast would send each element many times.
    if (tensor.hasHomes() || elementCount(value.view.shape()) > tensor.info.type.size()) {
      const DType type = typeOf(value.tensor);
      const TensorId copy = addTensor({type, value.view.shape()}, tensor.info.name);
      graph_.tasks.push_back(taskOf(copyKernel(value, type, copy)));
      graph_.tasks.back().sources = {graph_.tensors[variable].info.name};
      value = {copy, View::contiguous(value.view.shape())};
    }
    return overwriting(variable, value);
  }

  /// Gives the results their values, all at once, at any time after task `first`.
  void assign(const std::vector<TensorId> &results, const std::vector<Operand> &values,
              size_t first) {
    std::vector<Task> overwrites;
    for (size_t i = 0; i < results.size(); ++i)
      if (read_.contains(results[i]) &&
          !(resolve(values[i].tensor) == resolve(results[i]) && readsWhole(program_, values[i])))
        overwrites.push_back(assigning(resolve(results[i]), values[i]));
    insertEarly(std::move(overwrites), first, graph_);
  }

  void decide(TensorId predicate, const Operand &condition) {
    const Operand value = densely({resolve(condition.tensor), condition.view}, {1});
    graph_.tasks.back().isOnOneDevice = true;
    graph_.tasks.push_back(overwriting(predicate, value));
  }

  TensorId addPredicate(const Operand &condition) {
    const TensorId predicate = makeVariable(addTensor({DType::Bool, {1}}, "predicate"));
    decide(predicate, condition);
    return predicate;
  }

  size_t addMarker(Task::Kind kind, TensorId predicate, std::vector<std::string> sources = {}) {
    graph_.tasks.push_back({.kind = kind, .sources = std::move(sources), .subject = predicate});
    return graph_.tasks.size() - 1;
  }

  void addBranch(const Branch &branch) {
    giveHomes(branch.results);
    const TensorId predicate = addPredicate(branch.condition);
    const auto addSide = [&](size_t marker, const Block &block) {
      add(block);
      assign(branch.results, block.yields, marker);
    };
    addSide(addMarker(Task::Kind::Branch, predicate, branch.sources), branch.thenBlock);
    addSide(addMarker(Task::Kind::Else, predicate), branch.elseBlock);
    addMarker(Task::Kind::End, predicate);
  }

  void addLoop(const Loop &loop, const std::vector<TensorId> &outerReads) {
    const std::vector<TableKey> tables = addTables(loop, outerReads);
    giveHomes(loop.carried);
    const TensorId predicate = addPredicate(loop.initial.front());
    assign(loop.carried, loop.initial, graph_.tasks.size() - 1);

    const size_t marker = addMarker(Task::Kind::Loop, predicate, loop.sources);
    graph_.tasks.back().assumedTrips = loop.assumedTrips;
    ++loops_;
    add(loop.body);
    --loops_;
    decide(predicate, loop.body.yields.front());
    assign(loop.carried, loop.body.yields, marker);
    addMarker(Task::Kind::End, predicate);
    for (const TableKey &key : tables)
      tables_.erase(key);
  }

  /// Whether they are so few that they should move, and not their table.
  static bool areFewRows(int64_t rows, int64_t length) {
    // Each tile of a table gets every index.
    constexpr int64_t mostRows = 256;
    return rows <= mostRows && rows * 2 <= length;
  }

  static bool selectsRows(const Kernel &kernel) {
    return std::holds_alternative<ir::Gather>(kernel.anchor) &&
           areFewRows(kernel.shape[1], kernel.inputs[0].view.extent(1));
  }

  bool isWholeHome(const Operand &operand) const {
    const TaskTensor &tensor = graph_.tensors[resolve(operand.tensor)];
    return tensor.hasHomes() && operand.view.isContiguous() &&
           elementCount(operand.view.shape()) == tensor.info.type.size();
  }

  /// Gives a variable to each table from outside the loop of which a trip selects rows, unless it
  /// has a fixed place already. Returns the new keys of `tables_`.
  std::vector<TableKey> addTables(const Loop &loop, const std::vector<TensorId> &outerReads) {
    std::vector<TableKey> keys;
    forEachKernel(loop.body, [&](const Kernel &kernel) {
      if (!selectsRows(kernel))
        return;
      const Operand &table = kernel.inputs[0];
      const TableKey key{table.tensor, table.view};
      const TaskTensor &tensor = graph_.tensors[resolve(table.tensor)];
      if (tensor.kind == Kind::Weight || isWholeHome(table) || tables_.contains(key) ||
          elementCount(table.view.shape()) > tensor.info.type.size() ||
          !std::ranges::binary_search(outerReads, table.tensor))
        return;
      const TensorType type{typeOf(table.tensor), commonFrame(table.view, tensor.frame())};
      const TensorId variable = makeVariable(addTensor(type, tensor.info.name + " (table)"));
      graph_.tasks.push_back(assigning(variable, table));
      tables_[keys.emplace_back(key)] = variable;
    });
    return keys;
  }

  void addSelection(const Kernel &kernel) {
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

  bool isLookup(const Kernel &kernel) const {
    if (!lookups_ || !std::holds_alternative<ir::Gather>(kernel.anchor))
      return false;
    const View &table = kernel.inputs[0].view;
    const TaskTensor &tensor = graph_.tensors[kernel.inputs[0].tensor];
    const Target &target = around_.target;
    return (tensor.kind == Kind::Weight || tensor.hasHomes()) && table.extent(0) == 1 &&
           table.isContiguous() && elementCount(table.shape()) == tensor.info.type.size() &&
           kernel.inputs[1].view.stride(2) == 0 && kernel.shape[1] * 2 <= table.extent(1) &&
           (loops_ > 0 || tensor.info.type.byteSize() * 32 > target.tiles * target.tileBytes);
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
    graph_.tasks.push_back(std::move(task));
    return bodyOn(std::move(kernel), graph_.tasks.back().results.front());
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
    insertEarly(std::move(overwrites), 0, graph_);
  }

  Task overwriting(TensorId parameter, const Operand &value) {
    Task task = copyOf(reshape(value, graph_.tensors[parameter].frame()));
    task.kind = Task::Kind::Overwrite;
    task.subject = parameter;
    task.results.clear();
    task.sources = {graph_.tensors[parameter].info.name};
    return task;
  }

  /// A weight that is always read through one view is stored as that view has it.
  void reframeWeights() {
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

  const KernelProgram &program_;
  bool lookups_;
  TaskGraph graph_;
  std::map<int64_t, TensorId> parameterOf_;
  std::map<TensorId, TensorId> aliases_;
  /// The tensors that any step or output reads, and those that a small update takes over.
  std::set<TensorId> read_;
  std::set<TensorId> updated_;
  /// How many loops the step in hand is in, and the variables from which they select rows.
  int64_t loops_ = 0;
  std::map<TableKey, TensorId> tables_;
  Surroundings around_;
};

} // namespace

TaskGraph tasksOf(const KernelProgram &program, const Target &target, const Options &options,
                  bool lookups) {
  return GraphBuilder(program, target, options.partials, lookups).build();
}

} // namespace quadrel::compiler
