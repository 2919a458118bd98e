// Turns a kernel program into tasks. Only Tasks.cpp and ControlTasks.cpp include this.
#pragma once

#include "compiler/tile/plan/Describe.hpp"
#include "compiler/tile/system/Tasks.hpp"

#include <set>

namespace quadrel::compiler {

class TaskBuilder {
public:
  TaskBuilder(const KernelProgram &program, const Target &target, DType partials, bool streams,
              const TensorStages &stages);

  TaskGraph build();

private:
  using Kind = TaskTensor::Kind;
  using TableKey = std::pair<TensorId, View>;

  DType typeOf(TensorId tensor) const;
  TensorId addTensor(TensorType type, std::string name);
  void addParameter(int64_t number);
  /// A tensor that has been written to a mutable parameter is read from that.
  TensorId resolve(TensorId tensor) const;
  /// The mutable parameter whose memory a result takes over, if there is one.
  std::optional<TensorId> parameterReusedBy(TensorId result) const;
  Task taskOf(const Kernel &kernel);
  /// A task that makes a dense copy of the operand.
  Task copyOf(const Operand &operand);
  Operand densely(const Operand &operand, const Shape &shape);
  Operand reshape(const Operand &operand, const Shape &shape);
  void noteReads();
  void add(const Block &block);
  void addKernel(Kernel kernel);
  /// Whether it is a scatter in place of a few rows.
  bool isSmallUpdate(const Kernel &kernel) const;
  /// Whether it is a small update of a temporary, whose result another then updates. As plain tasks
  /// each would copy it all.
  bool beginsChain(const Kernel &kernel) const;
  /// Copies a scatter's data to a variable, and returns the scatter into that.
  Kernel onVariable(Kernel scatter);
  void addUpdate(const Kernel &kernel);
  /// Whether they are so few that they should move, and not their table.
  static bool areFewRows(int64_t rows, int64_t length);
  static bool selectsRows(const Kernel &kernel);
  bool isWholeHome(const Operand &operand) const;
  void addSelection(const Kernel &kernel);
  bool isLookup(const Kernel &kernel) const;
  /// Adds the lookup, and returns the kernel that does the rest of a gather's work.
  Kernel afterLookup(Kernel kernel);
  /// Marks the products that choose so few of their matrices that only those should come.
  void findChosenMatrices();
  void addOutputs();
  Task overwriting(TensorId parameter, const Operand &value);
  /// A weight that is always read through one view is stored as that view has it.
  void reframeWeights();
  /// Calls between replicas that follow one another, and can share a meeting, are one task.
  void addCall(const Kernel &kernel);

  // Loops and branches. These are in ControlTasks.cpp.

  TensorId makeVariable(TensorId id);
  /// A result of a loop or a branch stays in the homes that it reuses, or else is a variable.
  void giveHomes(const std::vector<TensorId> &results);
  /// Adds what must come before the Overwrite of a variable, and returns that Overwrite.
  Task assigning(TensorId variable, Operand value);
  /// Gives the results their values, all at once, at any time after task `first`.
  void assign(const std::vector<TensorId> &results, const std::vector<Operand> &values,
              size_t first);
  void decide(TensorId predicate, const Operand &condition);
  TensorId addPredicate(const Operand &condition);
  size_t addMarker(Task::Kind kind, TensorId predicate, std::vector<std::string> sources = {});
  void addBranch(const Branch &branch);
  void addLoop(const Loop &loop, const std::vector<TensorId> &outerReads);
  /// Gives a variable to each table from outside the loop of which a trip selects rows, unless it
  /// has a fixed place already. Returns the new keys of `tables_`.
  std::vector<TableKey> addTables(const Loop &loop, const std::vector<TensorId> &outerReads);
  /// Copies each large tensor that the loop reads and does not make to a variable, from which it
  /// is read until the loop ends. As a temporary it might spill, and come again in every trip.
  std::vector<TensorId> keepForLoop(const Loop &loop, const std::vector<TensorId> &outerReads);

  const KernelProgram &program_;
  bool streams_;
  const TensorStages &stages_;
  TaskGraph graph_;
  std::map<int64_t, TensorId> parameterOf_;
  std::map<TensorId, TensorId> aliases_;
  /// The tensors that any step or output reads, and those that a small update takes over.
  std::set<TensorId> read_;
  std::set<TensorId> updated_;
  /// How many loops the step in hand is in, and the variables from which they select rows.
  int64_t loops_ = 0;
  std::map<TableKey, TensorId> tables_;
  /// The results of the products by gathered matrices.
  std::set<TensorId> gathered_;
  /// The marker that begins the block in hand.
  size_t blockStart_ = 0;
  TiedWeights tied_;
  Surroundings around_;
};

} // namespace quadrel::compiler
