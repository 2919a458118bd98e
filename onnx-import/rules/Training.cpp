// The domain ai.onnx.preview.training: gradients, and three optimisers.

#include "lib/ir/gradients/Gradient.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

/// The part of the graph that computes y is imported again, at the node's own inputs.
Results gradient(Operation &op) {
  std::vector<std::string> names = op.texts("xs");
  const size_t count = names.size();
  if (op.isSet("zs"))
    std::ranges::copy(op.texts("zs"), std::back_inserter(names));
  if (op.inputCount() != names.size())
    fail("expected an input for each of xs and zs, which are {}, found {}", names.size(),
         op.inputCount());
  std::vector<Item> arguments = op.items();
  std::vector<Value> xs;
  for (size_t i = 0; i < count; ++i) {
    xs.push_back(op.builder().trace().opaque(op.in(i)));
    arguments[i] = xs.back();
  }
  const Graph part = partOf(op.importer().graph(), names, op.text("y"));
  const Item y = op.importer().inlineGraph(part, std::move(arguments))[0];
  if (y.kind != Data::Kind::Tensor)
    fail("expected y to be a tensor");
  const Value value = y.tensors[0].value;
  return pullBack({{value, filled(op.function(), value.dtype(), value.shape(), 1)}}, xs);
}

/// One weight, its gradient with the decay added, and what the optimiser keeps for it.
struct Descent {
  Value rate;
  /// How many updates there have been, in the weight's type.
  Value count;
  Value weight;
  Value gradient;
  std::vector<Value> slots;
};

/// The inputs are the rate, the count, all the weights, all the gradients, and then each slot's.
template <size_t Slots, void (*descend)(Operation &, Descent &)> Results optimiser(Operation &op) {
  if (op.inputCount() < 2 || (op.inputCount() - 2) % (2 + Slots) != 0)
    fail("expected 2 inputs and {} for each weight, found {}", 2 + Slots, op.inputCount());
  const size_t weights = (op.inputCount() - 2) / (2 + Slots);
  std::vector<Value> results(weights * (1 + Slots));
  for (size_t i = 0; i < weights; ++i) {
    const auto in = [&](size_t group) { return op.in(2 + (group * weights) + i); };
    const Value weight = in(0);
    Descent descent{ir::convert(op.scalar(0), weight.dtype()),
                    ir::convert(op.scalar(1), weight.dtype()), weight,
                    in(1) + (weight * op.real("norm_coefficient", 0))};
    for (size_t slot = 0; slot < Slots; ++slot)
      descent.slots.push_back(in(2 + slot));
    descend(op, descent);
    results[i] = descent.weight;
    for (size_t slot = 0; slot < Slots; ++slot)
      results[((1 + slot) * weights) + i] = descent.slots[slot];
  }
  return results;
}

void adagrad(Operation &op, Descent &at) {
  const Value rate = at.rate / (1 + (at.count * op.real("decay_factor", 0)));
  at.slots[0] = at.slots[0] + (at.gradient * at.gradient);
  at.weight = at.weight - (rate * at.gradient / (sqrt(at.slots[0]) + op.real("epsilon", 1e-6F)));
}

void momentum(Operation &op, Descent &at) {
  const double alpha = op.real("alpha");
  Value &velocity = at.slots[0];
  velocity =
      (velocity * alpha) + where(less(0, at.count), at.gradient * op.real("beta"), at.gradient);
  const bool looksAhead = op.choice("mode", {"standard", "nesterov"}) == "nesterov";
  at.weight = at.weight - (at.rate * (looksAhead ? at.gradient + (velocity * alpha) : velocity));
}

void adam(Operation &op, Descent &at) {
  const double alpha = op.real("alpha", 0.9F);
  const double beta = op.real("beta", 0.999F);
  at.slots[0] = (at.slots[0] * alpha) + (at.gradient * (1 - alpha));
  at.slots[1] = (at.slots[1] * beta) + (at.gradient * at.gradient * (1 - beta));
  const auto correction = [&](double decay) { return 1 - binary(Pointwise::Pow, decay, at.count); };
  const Value rate =
      where(less(0, at.count), at.rate * sqrt(correction(beta)) / correction(alpha), at.rate);
  const Value step = rate * at.slots[0] / (sqrt(at.slots[1]) + op.real("epsilon", 1e-6F));
  at.weight = scaled(at.weight - step, 1 - op.real("norm_coefficient_post", 0));
}

} // namespace

Rules trainingRules() {
  return {
      {"ai.onnx.preview.training.Adagrad", optimiser<1, adagrad>},
      {"ai.onnx.preview.training.Adam", optimiser<2, adam>},
      {"ai.onnx.preview.training.Gradient", gradient},
      {"ai.onnx.preview.training.Momentum", optimiser<1, momentum>},
  };
}

} // namespace quadrel::importer
