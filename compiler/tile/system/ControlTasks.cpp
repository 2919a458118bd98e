// The tasks of loops and branches, which Controls.hpp describes.
#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/plan/StepTensors.hpp"
#include "compiler/tile/system/Controls.hpp"
#include "compiler/tile/system/TaskBuilder.hpp"

#include <utility>

namespace quadrel::compiler {

TensorId TaskBuilder::makeVariable(TensorId id) {
  TaskTensor &tensor = graph_.tensors[id];
  tensor.kind = Kind::Mutable;
  tensor.isVariable = true;
  tensor.info.type.shape = atLeastVector(tensor.info.type.shape);
  graph_.parameters.push_back(id);
  return id;
}

void TaskBuilder::giveHomes(const std::vector<TensorId> &results) {
  for (const TensorId result : results)
    if (!read_.contains(result))
      continue;
    else if (const std::optional<TensorId> reused = parameterReusedBy(result))
      aliases_[result] = *reused;
    else
      makeVariable(result);
}

Task TaskBuilder::assigning(TensorId variable, Operand value) {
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

void TaskBuilder::assign(const std::vector<TensorId> &results, const std::vector<Operand> &values,
                         size_t first) {
  std::vector<Task> overwrites;
  for (size_t i = 0; i < results.size(); ++i)
    if (read_.contains(results[i]) &&
        !(resolve(values[i].tensor) == resolve(results[i]) && readsWhole(program_, values[i])))
      overwrites.push_back(assigning(resolve(results[i]), values[i]));
  insertEarly(std::move(overwrites), first, graph_);
}

void TaskBuilder::decide(TensorId predicate, const Operand &condition) {
  const Operand value = densely({resolve(condition.tensor), condition.view}, {1});
  graph_.tasks.back().isOnOneDevice = true;
  graph_.tasks.push_back(overwriting(predicate, value));
}

TensorId TaskBuilder::addPredicate(const Operand &condition) {
  const TensorId predicate = makeVariable(addTensor({DType::Bool, {1}}, "predicate"));
  decide(predicate, condition);
  return predicate;
}

size_t TaskBuilder::addMarker(Task::Kind kind, TensorId predicate,
                              std::vector<std::string> sources) {
  graph_.tasks.push_back({.kind = kind, .sources = std::move(sources), .subject = predicate});
  return graph_.tasks.size() - 1;
}

void TaskBuilder::addBranch(const Branch &branch) {
  giveHomes(branch.results);
  const TensorId predicate = addPredicate(branch.condition);
  const auto addSide = [&](size_t marker, const Block &block) {
    const size_t outer = std::exchange(blockStart_, marker);
    add(block);
    blockStart_ = outer;
    assign(branch.results, block.yields, marker);
  };
  addSide(addMarker(Task::Kind::Branch, predicate, branch.sources), branch.thenBlock);
  addSide(addMarker(Task::Kind::Else, predicate), branch.elseBlock);
  addMarker(Task::Kind::End, predicate);
}

void TaskBuilder::addLoop(const Loop &loop, const std::vector<TensorId> &outerReads) {
  const std::vector<TableKey> tables = addTables(loop, outerReads);
  giveHomes(loop.carried);
  const TensorId predicate = addPredicate(loop.initial.front());
  assign(loop.carried, loop.initial, graph_.tasks.size() - 1);

  const std::vector<TensorId> kept =
      streams_ ? keepForLoop(loop, outerReads) : std::vector<TensorId>();

  const size_t marker = addMarker(Task::Kind::Loop, predicate, loop.sources);
  graph_.tasks.back().assumedTrips = loop.assumedTrips;
  ++loops_;
  const size_t outer = std::exchange(blockStart_, marker);
  add(loop.body);
  blockStart_ = outer;
  --loops_;
  decide(predicate, loop.body.yields.front());
  assign(loop.carried, loop.body.yields, marker);
  addMarker(Task::Kind::End, predicate);
  for (const TableKey &key : tables)
    tables_.erase(key);
  for (const TensorId tensor : kept)
    aliases_.erase(tensor);
}

std::vector<TaskBuilder::TableKey> TaskBuilder::addTables(const Loop &loop,
                                                          const std::vector<TensorId> &outerReads) {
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

std::vector<TensorId> TaskBuilder::keepForLoop(const Loop &loop,
                                               const std::vector<TensorId> &outerReads) {
  const Target &target = around_.target;
  std::set<TensorId> large;
  forEachKernel(loop.body, [&](const Kernel &kernel) {
    for (const std::vector<Operand> *operands : {&kernel.inputs, &kernel.extras})
      for (const Operand &read : *operands)
        if (const TaskTensor &tensor = graph_.tensors[read.tensor];
            (tensor.kind == Kind::Computed || tensor.kind == Kind::Input) &&
            tensor.info.type.byteSize() * 4096 > target.tiles * target.tileBytes &&
            !aliases_.contains(read.tensor) && !tables_.contains({read.tensor, read.view}) &&
            std::ranges::binary_search(outerReads, read.tensor))
          large.insert(read.tensor);
  });
  std::vector<Task> overwrites;
  for (const TensorId tensor : large) {
    const TensorInfo info = graph_.tensors[tensor].info;
    const TensorId variable = makeVariable(addTensor(info.type, info.name));
    overwrites.push_back(overwriting(variable, {tensor, View::contiguous(info.type.shape)}));
    aliases_[tensor] = variable;
  }
  insertEarly(std::move(overwrites), blockStart_, graph_);
  return {large.begin(), large.end()};
}

} // namespace quadrel::compiler
