// Builds one segment. The whole run is traced from its start each time: known() replays the
// decisions of the earlier segments, and throws a Cut at the first that is still open. Since values
// are pure, a segment may recompute whatever the earlier ones did not hand on.
#pragma once

#include "lib/ir/lowerings/Packed.hpp"
#include "onnx-import/Syntax.hpp"
#include "onnx-import/Trace.hpp"
#include "onnx-import/growth/Lengths.hpp"

namespace quadrel::importer {

/// Ends the import with a segment that is not the last.
struct Cut {
  Segment segment;
};

/// A shape inside the body of an If or a While depends on data, so the body cannot stay whole.
struct NotStatic {};

class Builder {
public:
  /// `liveValues` gives the values that nodes still to come will use.
  Builder(const Bindings &bindings, std::function<std::vector<Value>()> liveValues);

  /// The innermost one.
  Trace &trace() { return *body_->trace; }
  ir::Function &function() { return trace().function(); }
  bool isInBody() const { return body_ != &main_; }
  /// The node that errors found at run time will name.
  void setNode(std::string node) { node_ = std::move(node); }
  const std::string &node() const { return node_; }
  Lengths &lengths() { return lengths_; }

  Value addInput(size_t input, size_t element, const std::string &name);
  /// Bindings::length.
  Value addLength();

  /// The value, because a shape depends on it. This may bind an input or end the segment.
  Array known(Value value, std::optional<Array> assumed = {});
  /// Likewise, for an integer or a bool of one element.
  int64_t knownInteger(Value value, int64_t assumed);
  /// The value, if that costs nothing.
  std::optional<Array> peek(Value value);

  /// Makes the run fail with `message` if any element of `bad` is true.
  void faultIf(Value bad, const std::string &message);
  /// Has the session check `indices` on the host, if they are a model's input.
  bool checkOnHost(Value indices, int64_t rows);

  /// A u64 scalar that differs for each call, each run and each trip of a loop. With no `seed`
  /// it depends on Bindings::seed, which is an argument of the run and not part of the program.
  Value randomKey(std::optional<uint64_t> seed);
  /// The calls to randomKey() so far. Setting it back repeats them.
  uint64_t randomCount = 0;

  bool isTraining() const { return bindings_.isTraining; }
  /// In training, if `weight` is an initializer, has each step apply `change` to it.
  void updateWeight(Value weight, const std::function<Value(Value)> &change);

  /// While it lives, nodes go into the body of an If or a While.
  struct Body {
    explicit Body(Builder &builder);
    Body(const Body &) = delete;
    Body &operator=(const Body &) = delete;
    ~Body();

    Builder *builder = nullptr;
    Body *outer = nullptr;
    std::unique_ptr<Trace> trace;
    /// As the segment's last output. Unset until something can go wrong.
    std::optional<Value> fault;
    /// In a loop, the i64 number of the trip.
    std::optional<Value> trip;
    /// The matrices that were dequantised in blocks, each with the axis along which those run.
    std::map<ir::ValueId, std::pair<ir::PackedMatrix, int64_t>> packed;

  private:
    friend Builder;
    Body() : trace(std::make_unique<Trace>()) {}
  };
  /// The innermost one.
  Body &body() { return *body_; }
  /// Passes on a fault from a body that has ended.
  void addFault(Value fault);

  /// The last segment.
  Segment finish(std::vector<ir::Function::Output> outputs);

private:
  Value runKey(Body &body, Segment::Source::Kind counter);
  std::vector<ir::ValueId> valuesToHandOn();

  const Bindings &bindings_;
  std::function<std::vector<Value>()> liveValues_;
  Body main_;
  Body *body_ = &main_;
  std::string node_;
  Segment segment_;
  Lengths lengths_;
  /// What a segment may take as parameters.
  std::map<ir::ValueId, Segment::Source> sources_;
  std::map<Segment::Source::Kind, Value> counters_;
  /// The values that the earlier segments decided.
  std::vector<ir::ValueId> decided_;
  size_t carried_ = 0;
  std::map<std::string, Value> nextWeights_;
};

} // namespace quadrel::importer
