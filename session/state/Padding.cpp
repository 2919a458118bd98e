#include "session/state/Padding.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Strided.hpp"
#include "quadrel/Error.hpp"
#include "session/Bind.hpp"
#include "session/ModelState.hpp"

#include <cmath>

namespace quadrel::session {
namespace {

struct Evaluation {
  std::vector<Data> outputs;
  /// What rounding may do to the outputs, as a share of their norm.
  double noise = 1e-4;
};

Evaluation evaluate(const Model &model, const Inputs &inputs) {
  Evaluation evaluation;
  for (frontend::Bindings bindings = session::bind(model, inputs);;) {
    const frontend::Segment segment = frontEndOf(model).import(bindings);
    segment.checkIndices(bindings);
    for (const ir::Node &node : segment.function().nodes())
      if (const DType type = node.results.front().dtype; isHalf(type))
        evaluation.noise = std::max(evaluation.noise, type == DType::F16 ? 5e-3 : 2e-2);
    std::vector<Array> arguments(segment.parameters.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments[i] = segment.argument(i, bindings);
    if (auto outputs = segment.finish(ir::evaluate(segment.function(), arguments), bindings)) {
      evaluation.outputs = std::move(*outputs);
      return evaluation;
    }
  }
}

bool agree(const Array &found, const Array &expected, double noise) {
  if (found.shape() != expected.shape())
    return false;
  const std::vector<double> is = elementsOf<double>(found);
  const std::vector<double> should = elementsOf<double>(expected);
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < is.size(); ++i) {
    error += is[i] == should[i] ? 0 : (is[i] - should[i]) * (is[i] - should[i]);
    norm += std::isfinite(should[i]) ? should[i] * should[i] : 0;
  }
  return error <= (isFloat(found.type()) ? noise * noise * norm : 0);
}

} // namespace

Array lastPlaces(const Array &array, size_t axis, int64_t length) {
  const int64_t had = array.shape()[axis];
  if (had == length)
    return array;
  Shape shape = array.shape();
  shape[axis] = length;
  if (frontend::isPlaceholder(array))
    return frontend::placeholder(array.type(), shape);
  Array result(array.type(), shape);
  const Shape from = rowMajorStrides(array.shape());
  const Shape to = rowMajorStrides(shape);
  const int64_t kept = shape[axis] = std::min(had, length);
  const int64_t width = sizeOf(array.type());
  if (elementCount(shape) > 0)
    copyStrided(shape, width, array.data() + ((had - kept) * from[axis] * width), from,
                result.data() + ((length - kept) * to[axis] * width), to);
  return result;
}

Inputs padded(const Model &model, const StatePlan &plan, Inputs inputs, int64_t count) {
  const auto pad = [&](size_t input, size_t axis) {
    Data &data = inputs.at(model.inputs()[input].name);
    data = lastPlaces(data.tensor(), axis, data.tensor().shape()[axis] + count);
  };
  for (const StateLink &link : plan.links)
    if (link.timeAxis)
      pad(link.input, *link.timeAxis);
  pad(*plan.mask, 1);
  return inputs;
}

bool hidesPadding(const Model &model, const StatePlan &plan, const Inputs &inputs, int64_t count) {
  Evaluation exact = evaluate(model, inputs);
  Evaluation wide;
  try {
    wide = evaluate(model, padded(model, plan, inputs, count));
  } catch (const InputError &) {
    return false;
  }
  const int64_t length = inputs.at(model.inputs()[*plan.mask].name).tensor().shape().back();
  for (const StateLink &link : plan.links) {
    if (!link.timeAxis)
      continue;
    const size_t axis = *link.timeAxis;
    const int64_t past = inputs.at(model.inputs()[link.input].name).tensor().shape()[axis];
    // Only what this run adds is compared: the rest would drown a difference in it.
    for (const auto &[side, whole] : {std::pair{&exact, length}, {&wide, length + count}}) {
      const std::vector<Array> present = side->outputs[link.output].tensors();
      if (present.size() != 1 || present[0].shape().size() <= axis ||
          present[0].shape()[axis] != whole)
        return false;
      side->outputs[link.output] = lastPlaces(present[0], axis, length - past);
    }
  }
  return std::ranges::equal(wide.outputs, exact.outputs, [&](const auto &a, const auto &b) {
    return std::ranges::equal(a.tensors(), b.tensors(),
                              [&](const Array &found, const Array &expected) {
                                return agree(found, expected, exact.noise);
                              });
  });
}

} // namespace quadrel::session
