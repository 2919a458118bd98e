// A program as the sharder sees it: a list of tasks, any window of which can be done apart from the
// rest, on another device or at another time.
#pragma once

#include "compiler/kernel/IterationSpace.hpp"

#include <deque>
#include <span>

namespace quadrel::compiler {

struct TaskTensor {
  enum class Kind : std::uint8_t { Computed, Weight, Input, Resident, Mutable };

  /// Its shape is the frame in which boxes count.
  TensorInfo info;
  Kind kind = Kind::Computed;
  /// Unless it is computed: it is this view of what the host has.
  View hostView;
  /// Its number, if it is a parameter.
  int64_t port = 0;
  /// The outputs that are views of it.
  std::vector<std::pair<int64_t, View>> outputs;
  /// Whether it holds partial results, one after another along its first axis.
  bool isPartial = false;
  /// Whether it is Mutable, but lasts for one run, as what a loop carries does.
  bool isVariable = false;

  static Kind kindOf(ir::ParameterRole role) {
    if (role == ir::ParameterRole::Input)
      return Kind::Input;
    return role == ir::ParameterRole::Mutable ? Kind::Mutable : Kind::Resident;
  }

  bool hasHomes() const { return kind == Kind::Resident || kind == Kind::Mutable; }
  const Shape &frame() const { return info.type.shape; }
  int64_t bytesOf(const Box &box) const { return box.volume() * sizeOf(info.type.dtype); }
};

struct TensorBox {
  TensorId tensor = 0;
  Box box;
};

using TaskTensors = std::deque<TaskTensor>;

enum class TaskKind : std::uint8_t {
  Compute,
  /// Brings rows of the table `subject` from off the device. Its one input is the indices.
  Lookup,
  /// Copies its one input over the mutable parameter `subject`. Its axes are those of that frame.
  Overwrite,
  /// Scatters into the mutable parameter `subject`. Its first axes are those of that frame.
  Update,
  /// Gathers from the homes of `subject` where they lie. Its first axes are those of that frame.
  Select,
  /// A step that is done whole, such as a Branch or a Loop. Its space is empty.
  Control,
  // Markers, which stand around the tasks of a loop or a branch that is not done whole. Their space
  // is empty, and their `subject` is the predicate.
  Loop,
  Branch,
  Else,
  End,
};

/// How many loops and branches a task is in, and how often a run is assumed to do it.
struct Nesting {
  int64_t depth = 0;
  int64_t times = 1;
};

/// It refers to a task that a back end owns.
struct TaskView {
  TaskKind kind;
  const IterationSpace &space;
  std::span<const TensorId> reads;
  std::span<const TensorId> results;
  std::span<const std::string> sources;
  TensorId subject = 0;
  Nesting nesting;
  /// Whether one device must do it all, so that no two can disagree on its result.
  bool isOnOneDevice = false;
  /// For a GatherContract: whether its matrices stay off the device, and each run brings only those
  /// that are chosen.
  bool looksUpMatrices = false;

  bool writesSubject() const { return kind == TaskKind::Overwrite || kind == TaskKind::Update; }
};

struct Workload {
  const TaskTensors &tensors;
  std::vector<TaskView> tasks;
};

/// The program's tensors, by the same numbers.
TaskTensors taskTensorsOf(const KernelProgram &program);

/// The part of its subject in which a window of a Select may find its rows.
Box tableBoxOf(const TaskView &task, Box window, const TaskTensors &tensors);
/// For a task that looks its matrices up: a window's part of every one, and the bytes that it
/// brings.
TensorBox matricesOf(const TaskView &task, const Box &window, const TaskTensors &tensors);
int64_t lookedUpBytes(const TaskView &task, const Box &window, const TaskTensors &tensors);
/// An operand of which the window reads nothing is left out, and so is one that is looked up.
std::vector<TensorBox> needsOf(const TaskView &task, const Box &window, const TaskTensors &tensors);
std::vector<TensorBox> resultsOf(const TaskView &task, const Box &window,
                                 const TaskTensors &tensors);

} // namespace quadrel::compiler
