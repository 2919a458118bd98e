// Follows the length through the short integer tensors in which a model works out its shapes.
//
// Their nodes stay in the function and compute at run time, so nothing here can make a value wrong.
// An answer counts only if a size is taken from it, and only then does its guard narrow the lengths
// that the segment serves. So `Less(position, 4)` in a mask costs no second compile.
#pragma once

#include "onnx-import/Trace.hpp"
#include "onnx-import/growth/Affine.hpp"

namespace quadrel::importer {

class ShapeArithmetic {
public:
  /// A bool is 0 or 1.
  struct Element {
    Affine value;
    /// The lengths at which that is its value.
    Guard guard;
  };
  /// In row-major order. An element is unset if it depends on data, or is not affine.
  using Contents = std::vector<std::optional<Element>>;

  /// `length` is a scalar of the trace, which lies within `lengths`.
  ShapeArithmetic(Trace &trace, Value length, const Guard &lengths);

  /// Null unless it is a short i32, i64 or bool tensor, worked out from the length.
  const Contents *contentsOf(Value value);

private:
  void follow(std::int32_t index);
  Contents contentsOrConstant(ir::ValueId value);
  Contents moved(const ir::Node &node);
  Contents mapped(const ir::Node &node);
  Contents reduced(const ir::Node &node);

  Trace &trace_;
  Guard lengths_;
  /// The first node that is yet to be followed.
  std::int32_t next_;
  std::map<ir::ValueId, Contents> contents_;
};

} // namespace quadrel::importer
