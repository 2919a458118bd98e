#include "compiler/tile/system/Tasks.hpp"

#include "compiler/tile/plan/Describe.hpp"
#include "lib/support/Overloaded.hpp"

#include <map>
#include <set>

namespace quadrel::compiler {
namespace {

using Kind = TaskTensor::Kind;

/// The tensors that a step reads and does not make itself.
class OuterReads {
public:
  explicit OuterReads(const Step &step) { visit(step); }

  std::vector<TensorId> all() const {
    std::vector<TensorId> outer;
    std::ranges::set_difference(read_, made_, std::back_inserter(outer));
    return outer;
  }

private:
  void note(const std::vector<Operand> &operands, const std::vector<TensorId> &results) {
    for (const Operand &operand : operands)
      read_.insert(operand.tensor);
    made_.insert(results.begin(), results.end());
  }

  void visit(const Block &block) {
    for (const Step &step : block.steps)
      visit(step);
    note(block.yields, {});
  }

  void visit(const Step &step) {
    std::visit(Overloaded{[&](const Kernel &kernel) {
                            note(kernel.inputs, kernel.results);
                            note(kernel.extras, {});
                          },
                          [&](const Branch &branch) {
                            note({branch.condition}, branch.results);
                            visit(branch.thenBlock);
                            visit(branch.elseBlock);
                          },
                          [&](const Loop &loop) {
                            note(loop.initial, loop.carried);
                            visit(loop.body);
                          }},
               step);
  }

  std::set<TensorId> read_;
  std::set<TensorId> made_;
};

Shape atLeastVector(Shape shape) {
  if (shape.empty())
    shape.push_back(1);
  return shape;
}

template <typename Visit> void forEachAccess(Space &space, const Visit &visit) {
  std::ranges::for_each(space.inputs, visit);
  std::ranges::for_each(space.epilogue.extras, visit);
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
    for (const TensorInfo &info : program_.tensors)
      graph_.tensors.push_back(
          {info, info.prepared ? Kind::Weight : Kind::Computed, View::contiguous(info.type.shape)});
    for (int64_t port = 0; port < std::ssize(program_.inputs); ++port)
      if (const auto &operand = program_.inputs[port].operand) {
        graph_.tensors[operand->tensor].kind = Kind::Input;
        graph_.tensors[operand->tensor].port = port;
      }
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

  Task taskOf(const Kernel &kernel) {
    Task task{
        .space = describe(kernel, around_), .results = kernel.results, .sources = kernel.sources};
    task.reads = readsOf(task.space);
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
    if (const auto *kernel = std::get_if<Kernel>(&step)) {
      graph_.tasks.push_back(taskOf(isLookup(*kernel) ? afterLookup(*kernel) : *kernel));
    } else if (const auto *branch = std::get_if<Branch>(&step)) {
      addControl(step, branch->results, branch->sources);
    } else {
      addControl(step, std::get<Loop>(step).carried, std::get<Loop>(step).sources);
    }
  }

  void addControl(const Step &step, const std::vector<TensorId> &results,
                  const std::vector<std::string> &sources) {
    graph_.tasks.push_back({.kind = Task::Kind::Control,
                            .reads = OuterReads(step).all(),
                            .results = results,
                            .sources = sources,
                            .control = &step});
  }

  bool isLookup(const Kernel &kernel) const {
    if (!lookups_ || !std::holds_alternative<ir::Gather>(kernel.anchor))
      return false;
    const View &table = kernel.inputs[0].view;
    const TaskTensor &tensor = graph_.tensors[kernel.inputs[0].tensor];
    const Target &target = around_.target;
    return tensor.kind == Kind::Weight && table.extent(0) == 1 && table.isContiguous() &&
           elementCount(table.shape()) == tensor.info.type.size() &&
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
    std::vector<std::pair<int64_t, Operand>> kept;
    for (int64_t port = 0; port < std::ssize(program_.outputs); ++port) {
      if (!program_.outputs[port].operand)
        continue;
      Operand operand = *program_.outputs[port].operand;
      if (graph_.tensors[operand.tensor].kind != Kind::Computed)
        operand = densely(operand, operand.view.shape());
      if (program_.outputs[port].overwrites)
        kept.emplace_back(port, operand);
      else
        graph_.tensors[operand.tensor].outputs.emplace_back(port, operand.view);
    }
    for (const auto &[port, operand] : kept)
      keep(*program_.outputs[port].overwrites, port, operand);
  }

  /// The state is overwritten as soon as its new value is made and its old one has been read.
  void keep(int64_t input, int64_t output, const Operand &value) {
    const Port &port = program_.inputs[input];
    const TensorId id = port.operand ? port.operand->tensor : addTensor(port.type, port.name);
    TaskTensor &tensor = graph_.tensors[id];
    tensor.info.type.shape = atLeastVector(tensor.frame());
    tensor.kind = Kind::State;
    tensor.hostView = View::contiguous(tensor.frame());
    tensor.port = input;
    tensor.outputPort = output;

    const Operand source = reshape(value, tensor.frame());
    Task task = copyOf(source);
    task.kind = Task::Kind::Keep;
    task.subject = id;
    task.results.clear();
    task.sources = {port.name};
    const auto last =
        std::find_if(graph_.tasks.rbegin(), graph_.tasks.rend(), [&](const Task &other) {
          return std::ranges::count(other.reads, id) +
                     std::ranges::count(other.results, source.tensor) >
                 0;
        });
    graph_.tasks.insert(last.base(), std::move(task));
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
  Surroundings around_;
};

} // namespace

TaskGraph tasksOf(const KernelProgram &program, const Target &target, const Options &options,
                  bool lookups) {
  return GraphBuilder(program, target, options.partials, lookups).build();
}

std::vector<TensorId> readsOf(const Space &space) {
  std::set<TensorId> reads;
  for (size_t i = 0; i < space.operandCount(); ++i)
    reads.insert(space.operand(i).operand.tensor);
  return {reads.begin(), reads.end()};
}

Space windowOf(Space space, const Box &window) {
  for (size_t i = 0; i < space.axes.size(); ++i) {
    Axis &axis = space.axes[i];
    axis.whole = axis.extent;
    axis.origin = window.low[i];
    axis.extent = window.high[i] - window.low[i];
  }
  return space;
}

std::vector<TensorBox> needsOf(const Task &task, const Box &window, const TaskTensors &tensors) {
  std::vector<TensorBox> needs;
  if (task.kind == Task::Kind::Control) {
    for (const TensorId tensor : task.reads)
      needs.push_back({tensor, Box::whole(tensors[tensor].frame())});
    return needs;
  }
  for (size_t i = 0; i < task.space.operandCount(); ++i) {
    const Access &access = task.space.operand(i);
    const auto &[tensor, view] = access.operand;
    Box read = Box::whole(view.shape());
    for (size_t dim = 0; dim < access.dims.size(); ++dim)
      if (const Index &index = access.dims[dim]; index.axis != Index::none) {
        read.low[dim] = std::max<int64_t>(index.origin + (window.low[index.axis] * index.scale), 0);
        read.high[dim] =
            std::min(read.high[dim], index.origin + index.span(window.high[index.axis]));
      }
    if (read.volume() > 0)
      needs.push_back({tensor, boundingBox(view, read, tensors[tensor].frame())});
  }
  return needs;
}

std::vector<TensorBox> resultsOf(const Task &task, const Box &window, const TaskTensors &tensors) {
  Box box;
  for (const int64_t axis : task.space.resultAxes) {
    box.low.push_back(window.low[axis]);
    box.high.push_back(window.high[axis]);
  }
  std::vector<TensorBox> results;
  results.reserve(task.results.size());
  for (const TensorId tensor : task.results)
    results.push_back(
        {tensor, task.kind == Task::Kind::Control ? Box::whole(tensors[tensor].frame()) : box});
  return results;
}

} // namespace quadrel::compiler
