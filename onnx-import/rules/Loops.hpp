// Builds loops that stay on the device.
#pragma once

#include "onnx-import/Builder.hpp"

namespace quadrel::importer {

/// What one trip gives, or a whole loop.
struct Trip {
  std::vector<Value> carried;
  /// For a whole loop, each trip's values along a new first axis, with zeros for trips not taken.
  std::vector<Value> stacked;
  /// A bool scalar that ends the loop if it is false.
  std::optional<Value> proceed;
};

/// Takes the trip's number, an i64 scalar, and the carried values. It must pass any other value
/// through Trace::adopt.
using Step = std::function<Trip(Value, const std::vector<Value> &)>;

/// A loop whose body is built once, and can be run for several limits.
class DeviceLoop {
public:
  /// Throws NotStatic if a trip changes the types of the carried values.
  DeviceLoop(Builder &builder, std::vector<Value> initial, const Step &step);

  bool mayEndEarly() const { return trip_.proceed.has_value(); }
  /// The number of trips, as an i64 scalar, if `start` is true and at most `limit` are allowed.
  Value countTrips(Value start, Value limit);
  /// `capacity` is the length of what is stacked.
  Trip run(Value start, Value limit, int64_t capacity);

private:
  std::vector<Value> emit(Value start, Value limit, std::optional<int64_t> capacity);

  Builder &builder_;
  std::vector<Value> initial_;
  std::unique_ptr<Trace> body_;
  Value number_;
  std::vector<Value> parameters_;
  Trip trip_;
  std::optional<Value> fault_;
};

/// A loop of `trips`, which is unrolled if it is short or its shapes vary. There, Trip::proceed is
/// ignored, so it may only skip trips that would change nothing.
Trip repeat(Builder &builder, int64_t trips, std::vector<Value> initial, const Step &step);

/// In a Step, the element along the first axis of an outer value that goes with the trip's number.
Value rowOfTrip(Builder &builder, Value rows, Value number);

/// The captures of a body that its outputs need: the body's parameters, and the outer values.
struct Captured {
  std::vector<ir::ValueId> parameters;
  std::vector<Value> arguments;
};
Captured capturedBy(Trace &body, const std::vector<ir::Function::Output> &outputs);

} // namespace quadrel::importer
