#include "compiler/shard/Workload.hpp"

namespace quadrel::compiler {

TaskTensors taskTensorsOf(const KernelProgram &program) {
  using Kind = TaskTensor::Kind;
  TaskTensors tensors;
  for (const TensorInfo &info : program.tensors)
    tensors.push_back(
        {info, info.prepared ? Kind::Weight : Kind::Computed, View::contiguous(info.type.shape)});
  for (int64_t number = 0; number < std::ssize(program.inputs); ++number)
    if (const Port &port = program.inputs[number]; port.operand) {
      tensors[port.operand->tensor].kind = TaskTensor::kindOf(port.role);
      tensors[port.operand->tensor].port = number;
    }
  return tensors;
}

Box tableBoxOf(const TaskView &task, Box window, const TaskTensors &tensors) {
  window.low.resize(tensors[task.subject].frame().size());
  window.high.resize(window.low.size());
  return window;
}

TensorBox matricesOf(const TaskView &task, const Box &window, const TaskTensors &tensors) {
  const Access &access = task.space.inputs[1];
  const auto &[tensor, view] = access.operand;
  return {tensor, boundingBox(view, access.readBox(window), tensors[tensor].frame())};
}

int64_t lookedUpBytes(const TaskView &task, const Box &window, const TaskTensors &tensors) {
  if (!task.looksUpMatrices)
    return 0;
  const auto [tensor, box] = matricesOf(task, window, tensors);
  return tensors[tensor].bytesOf(box) / box.shape().front() * window.shape().front();
}

std::vector<TensorBox> needsOf(const TaskView &task, const Box &window,
                               const TaskTensors &tensors) {
  std::vector<TensorBox> needs;
  if (task.kind == TaskKind::Control) {
    for (const TensorId tensor : task.reads)
      needs.push_back({tensor, Box::whole(tensors[tensor].frame())});
    return needs;
  }
  for (size_t i = 0; i < task.space.operandCount(); ++i) {
    if (task.looksUpMatrices && i == 1)
      continue;
    const Access &access = task.space.operand(i);
    const auto &[tensor, view] = access.operand;
    if (const Box read = access.readBox(window); read.volume() > 0)
      needs.push_back({tensor, boundingBox(view, read, tensors[tensor].frame())});
  }
  return needs;
}

std::vector<TensorBox> resultsOf(const TaskView &task, const Box &window,
                                 const TaskTensors &tensors) {
  const Box box = task.space.resultBox(window);
  std::vector<TensorBox> results;
  results.reserve(task.results.size());
  for (const TensorId tensor : task.results)
    results.push_back(
        {tensor, task.kind == TaskKind::Control ? Box::whole(tensors[tensor].frame()) : box});
  return results;
}

} // namespace quadrel::compiler
