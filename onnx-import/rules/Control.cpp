// If, Loop and Scan. Each stays whole on the device if its shapes allow. Otherwise the condition
// decides a shape: the importer learns it, and inlines what it selects.

#include "lib/ir/Extract.hpp"
#include "onnx-import/rules/Loops.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <utility>

namespace quadrel::importer {
namespace {

using Items = std::vector<Item>;

std::vector<Value> valuesOf(std::span<const Item> items) {
  std::vector<Value> values;
  for (const Item &item : items)
    for (const Tensor &tensor : item.tensors.all())
      values.push_back(tensor.value);
  return values;
}

/// `items` with their values replaced, in order.
Items withValues(Items items, const std::vector<Value> &values) {
  auto next = values.begin();
  for (Item &item : items)
    item = item.map([&](const Tensor &tensor) { return Tensor(*next++, tensor.type); });
  return items;
}

int64_t lengthOf(const Item &item) { return item.tensors.size(); }

bool haveSameTypes(std::span<const Item> a, std::span<const Item> b) {
  const auto sameTensor = [](const Tensor &x, const Tensor &y) {
    return x.type == y.type && x.value.shape() == y.value.shape();
  };
  return std::ranges::equal(a, b, [&](const Item &x, const Item &y) {
    return x.kind == y.kind && std::ranges::equal(x.tensors.all(), y.tensors.all(), sameTensor);
  });
}

Tensor tensorOf(const Item &item) {
  if (item.kind != Data::Kind::Tensor)
    fail("expected its subgraph to give a tensor, found a sequence or nothing");
  return item.tensors[0];
}

Value conditionOf(const Item &item) {
  const Value value = tensorOf(item).value;
  if (value.dtype() != DType::Bool || value.type().size() != 1)
    fail("expected one bool as the condition, found {}", toString(value.type()));
  return ir::reshape(value, {});
}

bool knownTruth(Builder &builder, Value condition, bool assumed) {
  return builder.knownInteger(condition, assumed) != 0;
}

/// Code that does not run may well be invalid for these shapes, so an error also gives nothing. If
/// it does run, the error comes again when it is inlined.
std::optional<Items> tryOnDevice(const std::function<Items()> &build) {
  try {
    return build();
  } catch (const NotStatic &) {
    return {};
  } catch (const Error &) {
    return {};
  }
}

Items branchOnDevice(Operation &op, Value condition) {
  std::unique_ptr<Trace> trace;
  std::array<Items, 2> results;
  std::array<std::optional<Value>, 2> faults;
  {
    Builder::Body body(op.builder());
    for (const int side : {0, 1}) {
      results[side] =
          op.importer().inlineGraph(op.graph(side == 0 ? "then_branch" : "else_branch"), {});
      faults[side] = std::exchange(body.fault, {});
    }
    trace = std::move(body.trace);
  }
  if (!haveSameTypes(results[0], results[1]))
    throw NotStatic{};

  const bool mayFault = faults[0] || faults[1];
  std::array<std::vector<ir::Function::Output>, 2> outputs;
  std::vector<ir::Function::Output> both;
  for (const int side : {0, 1}) {
    std::vector<Value> values = valuesOf(results[side]);
    if (mayFault)
      values.push_back(faults[side].value_or(filled(trace->function(), DType::I32, {}, 0)));
    outputs[side] = outputsOf(values);
    both.insert(both.end(), outputs[side].begin(), outputs[side].end());
  }
  const Captured captured = capturedBy(*trace, both);
  const std::vector<Value> values =
      ir::branch(condition,
                 {extract(trace->function(), captured.parameters, outputs[0]),
                  extract(trace->function(), captured.parameters, outputs[1])},
                 captured.arguments);
  if (mayFault)
    op.builder().addFault(values.back());
  return withValues(results[0], values);
}

Results branch(Operation &op) {
  const Value condition = conditionOf(op.item(0));
  if (op.builder().trace().level(condition) > Level::Constant)
    if (auto results = tryOnDevice([&] { return branchOnDevice(op, condition); }))
      return *results;
  const bool taken = knownTruth(op.builder(), condition, true);
  return op.importer().inlineGraph(op.graph(taken ? "then_branch" : "else_branch"), {});
}

class Loop {
public:
  explicit Loop(Operation &op) : op_(op), body_(op.graph("body")), initial_(op.items(2)) {
    if (body_.outputs.size() < 1 + initial_.size())
      fail("expected a body of {} outputs or more, found {}", 1 + initial_.size(),
           body_.outputs.size());
    limit_ = op.has(0) ? ir::convert(op.scalar(0), DType::I64)
                       : ir::constant(op.function(), Scalar::highest(DType::I64));
    start_ = op.has(1) ? conditionOf(op.item(1)) : filled(op.function(), DType::Bool, {}, 1);
  }

  /// If data decides how much is stacked, the loop runs twice: first to count its trips.
  Items onDevice() {
    Builder &builder = op_.builder();
    Items stacked;
    DeviceLoop loop(builder, valuesOf(initial_),
                    [&](Value number, const std::vector<Value> &values) {
                      const Outcome outcome = runBody(number, withValues(initial_, values));
                      if (!std::ranges::equal(outcome.carried, initial_, {}, lengthOf, lengthOf))
                        op_.importer().resizingBodies().insert(&body_);
                      if (!haveSameTypes(outcome.carried, initial_))
                        throw NotStatic{};
                      stacked = outcome.stacked;
                      return Trip{valuesOf(outcome.carried), valuesOf(stacked), outcome.proceed};
                    });
    int64_t trips = 0;
    if (!stacked.empty()) {
      const Value count = loop.mayEndEarly() ? loop.countTrips(start_, limit_)
                                             : where(start_, maximum(limit_, 0), 0);
      trips = builder.knownInteger(count, 1);
      checkShape({trips});
    }
    const Value limit = stacked.empty() ? limit_ : ir::scalarLike(limit_, trips);
    const Trip whole = loop.run(start_, limit, trips);
    Items results = withValues(initial_, whole.carried);
    std::ranges::move(withValues(stacked, whole.stacked), std::back_inserter(results));
    return results;
  }

  Items unrolled() {
    Builder &builder = op_.builder();
    const int64_t limit = builder.knownInteger(limit_, 1);
    Items carried = initial_;
    Items pieces(body_.outputs.size() - 1 - initial_.size());
    const Importer::Keep keepCarried(op_.importer(), carried);
    const Importer::Keep keepPieces(op_.importer(), pieces);
    std::optional<Value> proceed = start_;
    for (int64_t i = 0; i < limit && (!proceed || knownTruth(builder, *proceed, i == 0)); ++i) {
      Outcome outcome = runBody(ir::scalarLike(limit_, i), carried);
      carried = std::move(outcome.carried);
      proceed = outcome.proceed;
      for (size_t k = 0; k < pieces.size(); ++k)
        pieces[k].tensors.append(outcome.stacked[k].tensors[0]);
    }
    Items results = carried;
    for (const Item &piece : pieces)
      results.emplace_back(piece.tensors.empty()
                               ? emptyStack(body_.outputs[1 + results.size()])
                               : Tensor(stack(valuesOf({&piece, 1}), 0), piece.tensors[0].type));
    return results;
  }

private:
  struct Outcome {
    Items carried;
    Items stacked;
    std::optional<Value> proceed;
  };

  Outcome runBody(Value number, Items carried) {
    // The body declares its number and its condition as scalars, or as vectors of one.
    const auto declared = [&](size_t input, Value value) {
      const bool vector = input < body_.inputs.size() && body_.inputs[input].shape &&
                          body_.inputs[input].shape->size() == 1;
      return Item(vector ? unsqueeze(value, 0) : value);
    };
    carried.insert(carried.begin(),
                   {declared(0, number), declared(1, filled(op_.function(), DType::Bool, {}, 1))});
    const Items results = op_.importer().inlineGraph(body_, std::move(carried));
    const auto firstStacked = results.begin() + 1 + std::ssize(initial_);
    Outcome outcome{{results.begin() + 1, firstStacked}, {firstStacked, results.end()}};
    std::ranges::for_each(outcome.stacked, tensorOf);
    // With a trip count and no condition, the standard ignores the body's.
    if (op_.has(1) || !op_.has(0))
      outcome.proceed = conditionOf(results[0]);
    return outcome;
  }

  Tensor emptyStack(const Port &port) const {
    if (!port.dtype)
      fail("it makes no trip, and its body does not declare the type of '{}'", port.name);
    Shape shape{0};
    for (const Dimension &dimension : port.shape.value_or(std::vector<Dimension>()))
      shape.push_back(dimension.size.value_or(0));
    return {filled(op_.function(), carrierOf(*port.dtype), shape, 0), *port.dtype};
  }

  Operation &op_;
  const Graph &body_;
  Items initial_;
  Value limit_;
  Value start_;
};

Results loop(Operation &op) {
  Loop loop(op);
  if (!op.importer().resizingBodies().contains(&op.graph("body")))
    if (auto results = tryOnDevice([&] { return loop.onDevice(); }))
      return *results;
  return loop.unrolled();
}

/// The last `scanned` inputs are read along the axes and in the directions that attributes give.
std::vector<Value> scanOnce(Operation &op, std::vector<Value> inputs, int64_t scanned) {
  const Graph &body = op.graph("body");
  const int64_t states = std::ssize(inputs) - scanned;
  if (states < 0 || std::ssize(body.outputs) < states)
    fail("its body and its inputs do not agree with num_scan_inputs = {}", scanned);
  const auto option = [&](const char *name, size_t index) {
    const Axes values = op.integers(name, Axes());
    return index < values.size() ? values[index] : 0;
  };
  std::vector<Value> sequences(inputs.begin() + states, inputs.end());
  inputs.resize(states);
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = ir::moveAxis(sequences[i], option("scan_input_axes", i), 0);
    if (option(op.opset() < 9 ? "directions" : "scan_input_directions", i) != 0)
      sequences[i] = flip(sequences[i], 0);
    if (sequences[i].shape()[0] != sequences[0].shape()[0])
      fail("expected scan inputs of one length, found {} and {}", sequences[0].shape()[0],
           sequences[i].shape()[0]);
  }
  const Step step = [&](Value number, const std::vector<Value> &carried) {
    Items arguments(carried.begin(), carried.end());
    for (const Value &sequence : sequences)
      arguments.emplace_back(rowOfTrip(op.builder(), sequence, number));
    const Items results = op.importer().inlineGraph(body, std::move(arguments));
    std::ranges::for_each(results, tensorOf);
    const std::vector<Value> values = valuesOf(results);
    return Trip{{values.begin(), values.begin() + states}, {values.begin() + states, values.end()}};
  };
  Trip whole = repeat(op.builder(), sequences[0].shape()[0], std::move(inputs), step);
  for (size_t i = 0; i < whole.stacked.size(); ++i) {
    const Value ordered =
        option("scan_output_directions", i) != 0 ? flip(whole.stacked[i], 0) : whole.stacked[i];
    whole.carried.push_back(ir::moveAxis(ordered, 0, option("scan_output_axes", i)));
  }
  return whole.carried;
}

Results scan(Operation &op) {
  const bool batched = op.opset() < 9;
  const int64_t scanned = op.positive("num_scan_inputs");
  std::vector<Value> inputs;
  for (size_t i = batched ? 1 : 0; i < op.inputCount(); ++i)
    inputs.push_back(batched ? op.inOfRankAtLeast(i, 1) : op.in(i));
  if (!batched)
    return scanOnce(op, inputs, scanned);
  if (op.has(0))
    fail<Unsupported>("sequence_lens, which only opset 8 has, is not supported");
  const Step step = [&](Value number, const std::vector<Value> &) {
    std::vector<Value> sample = inputs;
    for (Value &input : sample)
      input = rowOfTrip(op.builder(), input, number);
    return Trip{{}, scanOnce(op, sample, scanned)};
  };
  return repeat(op.builder(), op.in(1).shape()[0], {}, step).stacked;
}

} // namespace

Rules controlRules() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

} // namespace quadrel::importer
