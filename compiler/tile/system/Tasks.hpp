// A program for tiles as a list of tasks, each with its Space. The sharder reads it as a Workload.
#pragma once

#include "compiler/Options.hpp"
#include "compiler/shard/Workload.hpp"
#include "compiler/tile/plan/Space.hpp"
#include "compiler/training/Recompute.hpp"

#include <map>

namespace quadrel::compiler {

struct Task {
  using Kind = TaskKind;

  Kind kind = Kind::Compute;
  Space space;
  std::vector<TensorId> reads;
  std::vector<TensorId> results;
  std::vector<std::string> sources;
  TensorId subject = 0;
  Nesting nesting;
  bool isOnOneDevice = false;
  bool looksUpMatrices = false;
  /// For a Loop.
  int64_t assumedTrips = 1;
  /// For a Control, which on tiles is a meeting of replicas: as in a tile::Remote, and the size of
  /// their groups. It sends each of the space's inputs, and receives a result for each.
  int64_t replicaStride = 0;
  int64_t replicaGroup = 0;

  // NOLINTNEXTLINE(google-explicit-constructor): as a string is a string_view
  operator TaskView() const {
    return {kind, space, reads, results, sources, subject, nesting, isOnOneDevice, looksUpMatrices};
  }
  bool isMarker() const { return kind >= Kind::Loop; }
  bool writesSubject() const { return TaskView(*this).writesSubject(); }
};

struct TaskGraph {
  /// Those of the kernel program, by the same numbers, and then more.
  TaskTensors tensors;
  std::vector<Task> tasks;
  /// The resident and mutable parameters, and the variables. A task that reads one sees what
  /// earlier tasks wrote to it.
  std::vector<TensorId> parameters;
  std::shared_ptr<const ir::Function> preparation;

  Workload workload() const { return {tensors, {tasks.begin(), tasks.end()}}; }
};

/// If the chips stream, a large table from which few rows are gathered stays off them. `stages` is
/// for a step of training. The graph refers to the program and the target.
TaskGraph tasksOf(const KernelProgram &program, const Target &target, const Options &options,
                  bool streams, const TensorStages &stages = {});

} // namespace quadrel::compiler
