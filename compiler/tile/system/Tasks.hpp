// A program as a list of tasks, any window of which can be done apart from the rest: on another
// chip, or at another time. A window needs a box of each operand, and gives a box of each result.
#pragma once

#include "compiler/Options.hpp"
#include "compiler/kernel/Box.hpp"
#include "compiler/tile/plan/Space.hpp"

#include <map>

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

  bool hasHomes() const { return kind == Kind::Resident || kind == Kind::Mutable; }
  const Shape &frame() const { return info.type.shape; }
  int64_t bytesOf(const Box &box) const { return box.volume() * sizeOf(info.type.dtype); }
};

struct TensorBox {
  TensorId tensor = 0;
  Box box;
};

struct Task {
  enum class Kind : std::uint8_t {
    Compute,
    /// Brings rows of the table `subject` from Streaming Memory. Its one input is the indices.
    Lookup,
    /// Copies its one input over the mutable parameter `subject`. Its axes are those of that frame.
    Overwrite,
    /// Scatters into the mutable parameter `subject`, as describeInPlace() says.
    Update,
    /// A Branch or a Loop, which is done whole. It has no space.
    Control,
  };
  Kind kind = Kind::Compute;
  Space space;
  std::vector<TensorId> reads;
  std::vector<TensorId> results;
  std::vector<std::string> sources;
  TensorId subject = 0;
  const Step *control = nullptr;
  /// The tensors that `control` reads which lie in a mutable parameter, each with that parameter.
  std::map<TensorId, TensorId> aliases;
  /// For an Overwrite: its input is the result of a Branch or a Loop, which updates a home in its
  /// own chip's SRAM by itself.
  bool followsControl = false;

  bool writesSubject() const { return kind == Kind::Overwrite || kind == Kind::Update; }
};

using TaskTensors = std::deque<TaskTensor>;

struct TaskGraph {
  /// Those of the kernel program, by the same numbers, and then more.
  TaskTensors tensors;
  std::vector<Task> tasks;
  /// The resident and mutable parameters. A task that reads one sees what earlier tasks wrote to
  /// it.
  std::vector<TensorId> parameters;
  std::shared_ptr<const ir::Function> preparation;
};

/// With `lookups`, a large table from which few rows are gathered stays off the chip. The graph
/// refers to the program and the target.
TaskGraph tasksOf(const KernelProgram &program, const Target &target, const Options &options,
                  bool lookups);

std::vector<TensorId> readsOf(const Space &space);
/// The part of a space that lies within a box of its axes.
Space windowOf(Space space, const Box &window);
/// The part of an operand's view that a window reads.
Box readBoxOf(const Access &access, const Box &window);
/// The part of its results that a window of a space makes.
Box resultBoxOf(const Space &space, const Box &window);
/// An operand of which the window reads nothing is left out.
std::vector<TensorBox> needsOf(const Task &task, const Box &window, const TaskTensors &tensors);
std::vector<TensorBox> resultsOf(const Task &task, const Box &window, const TaskTensors &tensors);

} // namespace quadrel::compiler
