#include "tests/unit/growth/Sweep.hpp"

#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::test {
namespace {

using frontend::Bindings;
using frontend::Segment;

Array paddedTo(const Array &array, size_t axis, int64_t extent) {
  ir::Function function;
  const ir::Value x = ir::constant(function, array);
  return ir::evaluateConstant(function, ir::padAxis(x, axis, 0, extent - x.shape()[axis]).id);
}

/// With padding, sample i lacks its first i keys.
Array maskOf(const TensorType &type, bool pads) {
  std::vector<int64_t> flags;
  const int64_t total = type.shape[1];
  for (int64_t sample = 0; sample < type.shape[0]; ++sample)
    for (int64_t key = 0; key < total; ++key)
      flags.push_back(!pads || key >= std::min(sample, total - 1));
  return arrayOf(type, flags);
}

Bindings exactBindings(const Sweep &sweep, int64_t length) {
  const std::map<std::string, int64_t> sizes{{"batch", sweep.batch},
                                             {"tokens", sweep.tokens},
                                             {"past", length},
                                             {"total", length + sweep.tokens}};
  Random random(length);
  Bindings bindings;
  for (const frontend::Port &port : sweep.model->inputs()) {
    TensorType type{*port.dtype};
    for (const Dimension &dimension : *port.shape)
      type.shape.push_back(dimension.size ? *dimension.size : sizes.at(dimension.name));
    if (port.name == "attention_mask") {
      bindings.inputs.emplace_back(maskOf(type, sweep.pads));
    } else if (isFloat(type.dtype)) {
      std::vector<double> elements(type.size());
      std::ranges::generate(elements, [&] { return random.real(0.25, 1.5); });
      bindings.inputs.emplace_back(arrayOf(type, elements));
    } else {
      bindings.inputs.emplace_back(random.integers(type, 0, 3));
    }
  }
  return bindings;
}

std::optional<std::vector<Data>> evaluate(const Segment &segment, Bindings &bindings) {
  segment.checkIndices(bindings);
  std::vector<Array> arguments(segment.parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = segment.argument(i, bindings);
  return segment.finish(ir::evaluate(segment.function(), arguments), bindings);
}

/// Unset if the model fails at this length.
std::optional<std::vector<Data>> exactOutputs(const Sweep &sweep, int64_t length) {
  try {
    for (Bindings bindings = exactBindings(sweep, length);;)
      if (auto outputs = evaluate(sweep.model->import(bindings), bindings))
        return outputs;
  } catch (const InputError &) {
    return {};
  }
}

/// An open output must have the size that the segment says, and zeros after it.
std::string differencesOf(const Segment &segment, const Bindings &bindings,
                          const std::vector<Data> &found, const std::vector<Data> &expected) {
  for (size_t i = 0; i < found.size(); ++i) {
    Array wanted = expected[i].tensor();
    for (const auto &[port, axis, offset] : segment.openOutputs) {
      if (port != i)
        continue;
      if (wanted.shape()[axis] != bindings.length + offset)
        return fmt::format("output {} has the wrong size on axis {}", i, axis);
      wanted = paddedTo(wanted, axis, bindings.growth->capacity);
    }
    const double rounding = isHalf(wanted.type()) ? 1e-2 : 1e-4;
    const std::string text = differences(found[i].tensor(), wanted, {rounding, rounding});
    if (!text.empty())
      return fmt::format("output {}: {}", i, text);
  }
  return {};
}

} // namespace

Bindings Sweep::bindingsAt(int64_t length) const {
  Bindings bindings = exactBindings(*this, length);
  bindings.length = length;
  bindings.growth = {capacity};
  for (size_t i = 0; i < bindings.inputs.size(); ++i) {
    const std::vector<Dimension> &shape = *model->inputs()[i].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis].name == "past" || shape[axis].name == "total") {
        bindings.growth->inputs.push_back({i, axis, shape[axis].name == "past" ? 0 : tokens});
        bindings.inputs[i] = paddedTo(bindings.inputs[i].tensor(), axis, capacity);
      }
  }
  return bindings;
}

Sweep::Outcome Sweep::run() const {
  Outcome outcome;
  // To start in the middle tests the lower guards too.
  Axes lengths = ir::axisRange(1, capacity - tokens + 1);
  std::ranges::rotate(lengths, lengths.begin() + (std::ssize(lengths) / 2));
  for (const int64_t length : lengths) {
    const std::optional<std::vector<Data>> expected = exactOutputs(*this, length);
    Bindings bindings = bindingsAt(length);
    std::string difference;
    try {
      auto segment = std::ranges::find_if(
          outcome.segments, [&](const Segment &kept) { return kept.serves(bindings); });
      if (segment == outcome.segments.end())
        segment = outcome.segments.insert(segment, model->import(bindings));
      const std::vector<Data> found = evaluate(*segment, bindings).value();
      difference = !segment->serves(bindings) ? "the segment does not serve its own length"
                   : expected                 ? differencesOf(*segment, bindings, found, *expected)
                                              : "only exact sizes fail";
      ++outcome.agreed;
    } catch (const frontend::NeedsExactSizes &refusal) {
      if (expected)
        outcome.refusals.push_back(refusal.reason);
      else
        ++outcome.failed;
    } catch (const frontend::NeedsCapacity &need) {
      if (need.capacity <= capacity)
        difference = "it asks for a capacity that it has";
    } catch (const InputError &error) {
      difference = expected ? error.what() : "";
      ++outcome.failed;
    }
    if (!difference.empty()) {
      outcome.differences = fmt::format("at a length of {}: {}", length, difference);
      break;
    }
  }
  return outcome;
}

} // namespace quadrel::test
