#pragma once

#include "lib/ir/Ops.hpp"

#include <map>

namespace quadrel::importer {

using ir::Value;

/// How early a value can be known. A node is no earlier than its operands.
enum class Level : std::uint8_t {
  /// A constant that is cheap to compute.
  Small,
  /// A constant that needs something large, or in another file.
  Constant,
  /// Shape arithmetic on short inputs, which a variant may be compiled for.
  Bindable,
  Data,
};

/// A function under construction, with what is known of its values. It holds dead nodes too, so
/// what is compiled is cut out of it with extract().
class Trace {
public:
  /// `outer` encloses the body of an If or a While.
  explicit Trace(Trace *outer = nullptr) : outer_(outer) {}

  ir::Function &function() { return function_; }
  Trace *outer() const { return outer_; }

  /// `read` gives the parameter's value, if `level` is below Data.
  Value addParameter(TensorType type, std::string name = {}, Level level = Level::Data,
                     std::function<Array()> read = {});
  /// A value of this trace or of an enclosing one, as a value of this one.
  Value adopt(Value value);
  /// The parameters that adopt() added, and the values of outer() that they stand for.
  const std::map<ir::ValueId, Value> &captures() const { return captures_; }

  Level level(Value value);
  /// For a value below Data.
  Array evaluate(Value value);
  /// Records what a value of Data turned out to be, for the nodes added from now on.
  void settle(Value value, Array array);
  /// The same elements as a new value, which is never folded, and so can have a gradient.
  Value opaque(Value value);
  /// A constant in place of a Small value, and otherwise the value itself.
  Value fold(Value value);

private:
  Level levelOf(const ir::Node &node) const;
  Level recordedLevel(ir::ValueId value) const;

  Trace *outer_;
  ir::Function function_;
  std::vector<Level> levels_;
  std::map<ir::ValueId, Array> known_;
  std::map<ir::ValueId, Level> settled_;
  std::map<ir::ValueId, std::function<Array()>> readers_;
  std::map<ir::ValueId, Value> captures_;
  std::map<ir::ValueId, Value> adopted_;
};

} // namespace quadrel::importer
