// The gradients of calls, branches and loops. A backward body runs its forward body again. For
// that, a first loop stacks those of the carried values that the second, which goes back, reads.
#include "lib/ir/Extract.hpp"
#include "lib/ir/gradients/Backward.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/gradients/TripCount.hpp"
#include "lib/support/Lists.hpp"

#include <algorithm>

namespace quadrel::ir {
namespace {

using Values = std::vector<Value>;
using Places = std::vector<size_t>;

constexpr int64_t mostTrips = 1 << 20;

Values picked(const Values &values, const Places &places) {
  Values some;
  some.reserve(places.size());
  for (const size_t place : places)
    some.push_back(values[place]);
  return some;
}

/// A new parameter of `function` for each of `like`.
Values parametersLike(Function &function, const Values &like) {
  Values parameters;
  parameters.reserve(like.size());
  for (const Value value : like)
    parameters.push_back(function.addParameter(value.type()));
  return parameters;
}

std::shared_ptr<const Function> finished(const Function &function, const Values &outputs) {
  return extract(function, function.parameters(), outputsOf(outputs));
}

/// The operands from `first` on whose gradients are wanted, counted from there.
Places wantedOperands(const Backward &node, size_t first) {
  Places places;
  for (size_t i = first; i < node.node().operands.size(); ++i)
    if (node.wants(i))
      places.push_back(i - first);
  return places;
}

Places floatResults(const Backward &node) {
  Places places;
  for (size_t i = 0; i < node.node().results.size(); ++i)
    if (isFloat(node.out(i).dtype()))
      places.push_back(i);
  return places;
}

Values cotangentsOf(const Backward &node, const Places &results) {
  Values cotangents;
  cotangents.reserve(results.size());
  for (const size_t i : results)
    cotangents.push_back(node.cotangent(i));
  return cotangents;
}

std::vector<Seed> seedsOf(const Values &values, const Values &cotangents) {
  std::vector<Seed> seeds;
  seeds.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    seeds.push_back({values[i], cotangents[i]});
  return seeds;
}

/// For a Call or an If, whose operands from `first` on are a body's arguments. `apply` takes a way
/// to make a backward body from a forward one, and the arguments of such bodies.
template <typename Apply>
void differentiateOnce(const Backward &node, size_t first, const Apply &apply) {
  const Values operands = node.operands();
  const Values arguments(operands.begin() + static_cast<int64_t>(first), operands.end());
  const Places wanted = wantedOperands(node, first);
  const Places results = floatResults(node);
  const Values cotangents = cotangentsOf(node, results);
  const auto backwardOf = [&](const std::shared_ptr<const Function> &body) {
    Function both;
    const Values parameters = parametersLike(both, arguments);
    const Values given = parametersLike(both, cotangents);
    const Values outputs = picked(inlined(both, *body, parameters), results);
    return finished(both, pullBack(seedsOf(outputs, given), picked(parameters, wanted)));
  };
  const Values gradients = apply(backwardOf, joined(arguments, cotangents));
  for (size_t i = 0; i < wanted.size(); ++i)
    node.give(first + wanted[i], gradients[i]);
}

/// Runs `step(trip, carried, invariant)` for trips 0 to count - 1, and gives the carried values.
template <typename Step>
Values countedLoop(Function &function, int64_t count, const Values &carried,
                   const Values &invariant, const Step &step) {
  const Values counter{filled(function, DType::Bool, {}, 1), filled(function, DType::I32, {}, 0)};
  Function body;
  body.setSource(function.source());
  const Value trip = parametersLike(body, counter)[1];
  const Values before = parametersLike(body, carried);
  const Values after = step(trip, before, parametersLike(body, invariant));
  const Values results =
      loop({finished(body, joined({less(trip + 1, count), trip + 1}, after)), count},
           joined(joined(counter, carried), invariant));
  return {results.begin() + 2, results.end()};
}

class LoopGradient {
public:
  LoopGradient(const While &op, const Backward &node)
      : node_(node), body_(*op.body), operands_(node.operands()),
        carried_(std::ssize(node.node().results)), results_(floatResults(node)),
        trips_(tripCountOf(node.function(), node.node(), mostTrips)), inputs_(results_) {
    for (const size_t invariant : wantedOperands(node, carried_))
      inputs_.push_back(carried_ + invariant);
  }

  void run() {
    // The cotangents of the carried values go back from trip to trip. Those of the others add up.
    Values cotangents = cotangentsOf(node_, results_);
    for (size_t i = results_.size(); i < inputs_.size(); ++i)
      cotangents.push_back(zerosLike(operands_[inputs_[i]]));
    if (trips_ > 0) {
      const std::shared_ptr<const Function> step = backwardStep(cotangents);
      const std::vector<bool> needed = neededLeaves(*step, step->parameters(), step->outputs());
      Places kept;
      for (int64_t i = 0; i < carried_; ++i)
        if (needed[i])
          kept.push_back(i);
      cotangents = goBack(*step, cotangents, kept, stack(kept));
    }
    for (size_t i = 0; i < inputs_.size(); ++i)
      node_.give(inputs_[i], cotangents[i]);
  }

private:
  /// From a trip's operands and the cotangents after it, to those before it.
  std::shared_ptr<const Function> backwardStep(const Values &cotangents) const {
    Function step;
    const Values parameters = parametersLike(step, operands_);
    const Values given = parametersLike(step, cotangents);
    Values seeded = picked(inlined(step, body_, parameters), results_);
    for (size_t i = results_.size(); i < inputs_.size(); ++i)
      seeded.push_back(parameters[inputs_[i]]);
    return finished(step, pullBack(seedsOf(seeded, given), picked(parameters, inputs_)));
  }

  /// What the `kept` operands are at the start of each trip, along a new first axis.
  Values stack(const Places &kept) const {
    Values carried(operands_.begin(), operands_.begin() + carried_);
    for (const Value value : picked(operands_, kept))
      carried.push_back(
          filled(node_.function(), value.dtype(), spliced(value.shape(), 0, 0, {trips_}), 0));
    const Values results = countedLoop(
        node_.function(), trips_, carried, {operands_.begin() + carried_, operands_.end()},
        [&](Value trip, const Values &before, const Values &invariant) {
          Values stacks;
          for (size_t i = 0; i < kept.size(); ++i)
            stacks.push_back(
                dynamicUpdate(before[carried_ + i], unsqueeze(before[kept[i]], 0), trip, 0));
          return joined(inlined(*trip.function, body_,
                                joined({before.begin(), before.begin() + carried_}, invariant)),
                        stacks);
        });
    return {results.begin() + carried_, results.end()};
  }

  Values goBack(const Function &step, const Values &cotangents, const Places &kept,
                const Values &stacks) const {
    return countedLoop(
        node_.function(), trips_, cotangents, joined(operands_, stacks),
        [&](Value trip, const Values &after, Values invariant) {
          for (size_t i = 0; i < kept.size(); ++i)
            invariant[kept[i]] = squeeze(
                dynamicSlice(invariant[operands_.size() + i], (trips_ - 1) - trip, 0, 1), {0});
          invariant.resize(operands_.size());
          return inlined(*trip.function, step, joined(invariant, after));
        });
  }

  const Backward &node_;
  const Function &body_;
  Values operands_;
  int64_t carried_;
  Places results_;
  int64_t trips_;
  /// The operands that have cotangents: those of `results_`, and then invariant ones.
  Places inputs_;
};

} // namespace

void differentiate(const Call &op, const Backward &node) {
  differentiateOnce(node, 0, [&](const auto &backwardOf, const Values &arguments) {
    return call(node.function(), backwardOf(op.body), arguments);
  });
}

void differentiate(const If &op, const Backward &node) {
  differentiateOnce(node, 1, [&](const auto &backwardOf, const Values &arguments) {
    return branch(node.in(0), {backwardOf(op.thenBody), backwardOf(op.elseBody)}, arguments);
  });
}

void differentiate(const While &op, const Backward &node) { LoopGradient(op, node).run(); }

} // namespace quadrel::ir
