// An attempt is the whole system, lowered under one scheme and one budget. Only that shows whether
// it fits, and what the clock makes of it.
#pragma once

#include "compiler/tile/system/Schemes.hpp"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

namespace quadrel::compiler {

/// Its lists are by chip.
struct Attempt {
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> modules;
  std::vector<std::vector<CodeletSpec>> codelets;
  tile::System system;
  std::vector<Budget::Overflow> overflows;
  /// Of the fullest tile.
  int64_t peakBytes = 0;
  int64_t codeBytes = 0;
  /// The steps of all the chips. The time that it took to make goes with this.
  int64_t steps = 0;
  /// About how many cycles its ops would have saved with memory to spare.
  double forgoneCycles = 0;
  std::shared_ptr<const Reads> reads;

  bool fits() const { return peakBytes <= system.target.tileBytes; }
  /// A run's latency, or `forThroughput` the time between runs. The first call asks the clock.
  double cycles(bool forThroughput);
  /// Of two that fit, the quicker is the better. Otherwise it is the one that needs less memory.
  bool beats(Attempt &other, bool forThroughput);

private:
  struct Times {
    double latency = 0;
    double period = 0;
  };
  std::optional<Times> times_;
};

/// It refers to its arguments, and the program may change between attempts.
class Attempts {
public:
  Attempts(const KernelProgram &kernels, const Target &target, const Options &options,
           bool isTraining);

  /// The planner that an attempt under this budget uses.
  Planner &plannerFor(const Budget &budget);

  /// For another program, whose plans should not depend on what was tried before it.
  void startAfresh();

  /// A scheme with no graph is one chip with nothing off it. Throws a DoesNotFit if the scheme
  /// would need more Streaming Memory than there is, or more steps than a tile has room for.
  Attempt make(const Scheme &scheme, const Budget &budget);

private:
  struct Planning {
    Planning(Target seen, bool savesCode) : target(std::move(seen)), planner(target, savesCode) {}

    Target target;
    Planner planner;
  };

  mlir::ModuleOp addModule(Attempt &attempt);
  /// Takes the next module to a program with addresses.
  void addChip(Attempt &attempt, Lowered lowered, const Budget &budget);

  const KernelProgram &kernels_;
  const Target &target_;
  const Options &options_;
  bool isTraining_;
  std::unique_ptr<mlir::MLIRContext> context_;
  /// By the tiles that compute, and by whether it saves code.
  std::map<std::pair<int64_t, bool>, Planning> plannings_;
};

} // namespace quadrel::compiler
