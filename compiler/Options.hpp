#pragma once

#include "lib/support/Types.hpp"

#include <functional>

namespace quadrel::compiler {

enum class Precision : std::uint8_t { Model, TF32, F16, BF16 };

/// A point at which the compiler can print the program.
enum class Phase : std::uint8_t { Graph, Fused, Tile, Codelets, Cuda };

struct Options {
  Precision precision = Precision::Model;
  /// Nodes whose names match one of these globs, or contain it, keep f32 under a lower precision.
  std::vector<std::string> keepF32;
  /// The type of a tile's partial sums of f16 products: F32 or F16.
  DType partials = DType::F32;
  /// 4 or 8 to quantise the weights of matmuls; 0 leaves them as they are.
  int64_t weightBits = 0;
  /// Whether codelets get their code. A program that is only measured needs none.
  bool generateCode = true;
  /// Runs MLIR's verifier after every pass, not only at the end of each phase.
  bool verifyEachPass = false;
  /// If `emit` is set, it receives the program's text after `emitPhase`.
  Phase emitPhase = Phase::Graph;
  std::function<void(const std::string &)> emit;

  bool emits(Phase phase) const { return emit && emitPhase == phase; }
};

} // namespace quadrel::compiler
