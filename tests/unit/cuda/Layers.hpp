// Layers that are large enough to get every kind of candidate. Their sizes do not divide.
#pragma once

#include "compiler/Options.hpp"
#include "lib/ir/Module.hpp"
#include "tests/support/Case.hpp"

namespace quadrel::test {

struct Layer {
  std::string name;
  std::function<ir::Value(CaseBuilder &)> build;
  compiler::Precision precision = compiler::Precision::Model;
  bool isTraining = false;
  /// The most relative error, if it does not follow from the first input's type.
  std::optional<double> bound;

  ir::Module moduleOf(const Case &test) const {
    return {.function = test.function,
            .training = isTraining ? std::optional(ir::TrainingStep()) : std::nullopt};
  }
};

/// Those of layers() that are backward passes. Each gives all its gradients as one vector.
std::vector<Layer> gradientLayers();
/// Those that multiply codes of 8 bits, or have a norm between two products.
std::vector<Layer> productLayers();
/// A step of gradient descent in f32 on two convolutions with batch norms. Its first input is the
/// images, and each other input is a weight that an output overwrites.
Case trainingStep();
/// The same on a norm, three projections of its result, and attention.
Case attentionStep();
const std::vector<Layer> &layers();
const Layer &layerNamed(std::string_view name);
std::vector<std::string> layerNames();
Case caseOf(const Layer &layer);

double relativeError(const Array &result, const Array &reference);
/// What that must stay under.
double boundOf(const Layer &layer, const Case &test);

/// x [rows, depth] by a weight [depth, columns], plus a bias.
ir::Value dense(CaseBuilder &builder, ir::Value x, int64_t columns);

} // namespace quadrel::test
