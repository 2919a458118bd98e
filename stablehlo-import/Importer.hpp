// Lowers a program to one ir::Function. Calls are inlined, and a tuple is its tensors in a row.
//
// A value of a storage-only type is held decoded, as the number that it stands for, and is rounded
// to its type after each op that computes it. So only ports, constants and bitcasts see its bits.
#pragma once

#include "lib/frontend/FrontEnd.hpp"
#include "stablehlo-import/Body.hpp"
#include "stablehlo-import/Program.hpp"

#include <functional>

namespace quadrel::stablehlo {

struct Imported {
  std::shared_ptr<const ir::Function> function;
  /// Whether a u64 scalar, from which its random numbers follow, ends its parameters.
  bool takesSeed = false;
  /// Those that are copied out of the file when they are read.
  std::vector<std::shared_ptr<const ir::Weight>> weights;
};

/// The ports are those of `main`, and all that the program uses is supported.
Imported importProgram(const std::shared_ptr<const Program> &program, const Region &main,
                       const std::vector<frontend::Port> &inputs,
                       const std::vector<frontend::Port> &outputs, bool takesSeed);

/// Whether it ends a region, and gives that region's results.
bool isTerminator(const Operation &op);
/// The operands of its terminator. Throws an InputError if it has none.
const std::vector<ValueNumber> &resultsOf(const Region &region);
/// Whether it is one of Shardy's annotations, or a cast to or from their types. On one device they
/// change no value.
bool isTransparent(const Operation &op);

/// The type in which a value of a declared type is held.
DType heldType(DType declared);
/// From a held value to its declared type's encoding, and back.
ir::Value encoded(ir::Value x, DType declared);
ir::Value decoded(ir::Value bits, DType declared);

class Importer {
public:
  Importer(std::shared_ptr<const Program> program, Imported &imported);

  const Program &program() const { return *program_; }
  /// Where new nodes go.
  ir::Function &function() const { return *scopes_.back().function; }
  /// A value of this function or of one around it, as a value of this one.
  ir::Value reach(ir::Value value);
  Values reach(Values values);

  ir::Value constant(const Attribute::Tensor &tensor);
  /// A u64 scalar that differs at each use, in each trip of a loop and in each run.
  ir::Value randomKey();
  void setSeed(ir::Value seed) { scopes_.back().seed = seed; }

  /// Lowers a region into the current function.
  Values lower(const Region &region, const Values &arguments);
  /// Lowers a region over scalars into a function of its own.
  Body lowerBody(const Region &region);

  // The callbacks run with a body as the current function, and must reach() for other values.

  using Step = std::function<Values(const Values &)>;
  Values loop(Values initial, const std::function<ir::Value(const Values &)> &condition,
              const Step &step);
  /// `step` also takes the trip's number, an i32 scalar.
  Values repeat(int64_t count, Values initial,
                const std::function<Values(ir::Value, const Values &)> &step);
  Values branch(ir::Value condition, const std::function<Values()> &ifTrue,
                const std::function<Values()> &ifFalse);

private:
  /// A function that is being built. A value from around it becomes one more of its parameters.
  struct Scope {
    std::shared_ptr<ir::Function> function = std::make_shared<ir::Function>();
    /// Those values, in the order of their parameters, and each one's parameter.
    Values captured;
    std::map<ir::ValueId, ir::Value> parameters;
    std::optional<ir::Value> seed;
  };

  friend Imported importProgram(const std::shared_ptr<const Program> &, const Region &,
                                const std::vector<frontend::Port> &,
                                const std::vector<frontend::Port> &, bool);

  ir::Value reach(ir::Value value, size_t scope);
  /// Calls `build` with a new function as the current one, and gives its scope.
  Scope nest(const std::function<void()> &build);
  /// Gives the values their tensors, which must be of the types that they declare.
  void define(const std::vector<ValueNumber> &values, const Values &tensors);
  Values tensorsOf(const std::vector<ValueNumber> &values);
  void lowerTransparent(const Operation &op);
  void lower(const Operation &op, const Operation &next);
  void lowerOperations(const Region &region);
  std::string sourceOf(const Operation &op) const;

  std::shared_ptr<const Program> program_;
  Imported &imported_;
  std::vector<Scope> scopes_;
  /// By number, each value's tensors in the latest lowering of its region.
  std::vector<std::optional<Values>> values_;
  std::map<const Attribute::Tensor *, std::shared_ptr<const ir::Weight>> weights_;
  /// The operations that are being lowered, from the outermost.
  std::vector<const Operation *> stack_;
  int64_t operations_ = 0;
  int64_t tensors_ = 0;
  uint64_t keys_ = 0;
};

} // namespace quadrel::stablehlo
