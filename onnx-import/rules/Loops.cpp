#include "onnx-import/rules/Loops.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::importer {
namespace {

/// A loop on the device costs a test and copies on each trip, which so few trips do not repay.
constexpr int64_t maxUnrolled = 4;
/// A greater limit is an exporter's way to give none.
constexpr int64_t maxAssumedTrips = 1 << 20;

Value integer(ir::Function &function, int64_t value) {
  return ir::constant(function, Scalar::ofInteger(DType::I64, value));
}

Trip unroll(Builder &builder, int64_t trips, std::vector<Value> carried, const Step &step) {
  std::vector<std::vector<Value>> pieces;
  for (int64_t i = 0; i < trips; ++i) {
    Trip trip = step(integer(builder.function(), i), carried);
    carried = std::move(trip.carried);
    pieces.resize(trip.stacked.size());
    for (size_t k = 0; k < pieces.size(); ++k)
      pieces[k].push_back(trip.stacked[k]);
  }
  Trip whole{std::move(carried)};
  for (std::vector<Value> &values : pieces)
    whole.stacked.push_back(stack(std::move(values), 0));
  return whole;
}

} // namespace

Captured capturedBy(Trace &body, const std::vector<ir::Function::Output> &outputs) {
  std::vector<ir::ValueId> leaves;
  for (const auto &[parameter, outside] : body.captures())
    leaves.push_back(parameter);
  const std::vector<bool> needed = neededLeaves(body.function(), leaves, outputs);
  Captured captured;
  for (size_t i = 0; i < leaves.size(); ++i)
    if (needed[i]) {
      captured.parameters.push_back(leaves[i]);
      captured.arguments.push_back(body.captures().at(leaves[i]));
    }
  return captured;
}

DeviceLoop::DeviceLoop(Builder &builder, std::vector<Value> initial, const Step &step)
    : builder_(builder), initial_(std::move(initial)) {
  Builder::Body body(builder);
  body.trip = number_ = body.trace->addParameter({DType::I64, {}});
  for (const Value &value : initial_)
    parameters_.push_back(body.trace->addParameter(value.type()));
  trip_ = step(number_, parameters_);
  if (!std::ranges::equal(trip_.carried, initial_, {}, &Value::type, &Value::type))
    throw NotStatic{};
  if (trip_.proceed)
    if (const auto known = builder.peek(*trip_.proceed);
        known && Scalar::at(*known, 0).integer() != 0)
      trip_.proceed.reset();
  fault_ = body.fault;
  body_ = std::move(body.trace);
}

/// The While carries: whether to go on, the trip's number, the carried values, then, if there is a
/// capacity, the stacks, and last any fault.
std::vector<Value> DeviceLoop::emit(Value start, Value limit, std::optional<int64_t> capacity) {
  ir::Function &outer = builder_.function();
  const Value next = number_ + 1;
  Value proceed = less(next, body_->adopt(limit));
  if (trip_.proceed)
    proceed = proceed & *trip_.proceed;
  // A fault may make the loop endless.
  if (fault_)
    proceed = proceed & equal(*fault_, 0);

  std::vector<Value> operands;
  std::vector<ir::ValueId> parameters;
  std::vector<Value> results;
  const auto carry = [&](Value initial, Value parameter, Value result) {
    operands.push_back(initial);
    parameters.push_back(parameter.id);
    results.push_back(result);
  };
  carry(start & less(0, limit), body_->addParameter(start.type()), proceed);
  carry(integer(outer, 0), number_, next);
  for (size_t i = 0; i < initial_.size(); ++i)
    carry(initial_[i], parameters_[i], trip_.carried[i]);
  for (size_t i = 0; capacity && i < trip_.stacked.size(); ++i) {
    const Value value = trip_.stacked[i];
    const Value zeros = filled(outer, value.dtype(), spliced(value.shape(), 0, 0, {*capacity}), 0);
    const Value sofar = body_->addParameter(zeros.type());
    carry(zeros, sofar, ir::dynamicUpdate(sofar, unsqueeze(value, 0), number_, 0));
  }
  if (fault_)
    carry(filled(outer, DType::I32, {}, 0), body_->addParameter(fault_->type()), *fault_);

  const auto outputs = outputsOf(results);
  const Captured captured = capturedBy(*body_, outputs);
  parameters.insert(parameters.end(), captured.parameters.begin(), captured.parameters.end());
  operands.insert(operands.end(), captured.arguments.begin(), captured.arguments.end());
  const auto known = builder_.peek(limit);
  const int64_t most = known ? std::max<int64_t>(Scalar::at(*known, 0).integer(), 0) : 1;
  const int64_t assumed = mayEndEarly() && most > maxAssumedTrips ? 1 : most;
  std::vector<Value> values =
      ir::loop({extract(body_->function(), parameters, outputs), assumed}, operands);
  if (fault_) {
    builder_.addFault(values.back());
    values.pop_back();
  }
  return values;
}

Value DeviceLoop::countTrips(Value start, Value limit) { return emit(start, limit, {})[1]; }

Trip DeviceLoop::run(Value start, Value limit, int64_t capacity) {
  const std::vector<Value> values = emit(start, limit, capacity);
  const auto stacks = values.begin() + 2 + std::ssize(initial_);
  return {{values.begin() + 2, stacks}, {stacks, values.end()}};
}

Value rowOfTrip(Builder &builder, Value rows, Value number) {
  rows = builder.trace().adopt(rows);
  if (const auto known = builder.peek(number))
    return pick(rows, 0, Scalar::at(*known, 0).integer());
  return ir::take(rows, number, 0);
}

Trip repeat(Builder &builder, int64_t trips, std::vector<Value> initial, const Step &step) {
  if (trips == 0 || trips > maxUnrolled) {
    try {
      DeviceLoop loop(builder, initial, step);
      ir::Function &function = builder.function();
      return loop.run(filled(function, DType::Bool, {}, 1), integer(function, trips), trips);
    } catch (const NotStatic &) {
      if (trips == 0)
        fail<Unsupported>("a loop of no trips, whose shapes vary, is not supported");
    }
  }
  return unroll(builder, trips, std::move(initial), step);
}

} // namespace quadrel::importer
