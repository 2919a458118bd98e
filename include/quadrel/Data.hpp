#pragma once

#include "quadrel/Array.hpp"

#include <map>
#include <string>

namespace quadrel {

/// An input or an output of a model: a tensor, a sequence of tensors, or an empty optional.
class QUADREL_API Data {
public:
  enum class Kind : std::uint8_t { Tensor, Sequence, None };

  /// An empty optional.
  Data() = default;
  Data(Array tensor) : kind_(Kind::Tensor), tensors_{std::move(tensor)} {}
  Data(std::vector<Array> sequence) : kind_(Kind::Sequence), tensors_(std::move(sequence)) {}
  /// There is one tensor for Kind::Tensor, and none for Kind::None.
  Data(Kind kind, std::vector<Array> tensors) : kind_(kind), tensors_(std::move(tensors)) {}

  Kind kind() const { return kind_; }
  bool isTensor() const { return kind_ == Kind::Tensor; }
  bool isSequence() const { return kind_ == Kind::Sequence; }
  bool isNone() const { return kind_ == Kind::None; }

  /// Throws an InputError unless isTensor().
  const Array &tensor() const;
  /// Every tensor that it holds.
  const std::vector<Array> &tensors() const { return tensors_; }

private:
  Kind kind_ = Kind::None;
  std::vector<Array> tensors_;
};

/// A model's inputs, by name.
using Inputs = std::map<std::string, Data>;

/// The element at a row-major index, as the nearest double. Throws Unsupported for a type that is
/// for storage alone.
QUADREL_API double valueAt(const Array &array, std::int64_t index);

/// The same numbers in another type of their kind: floats are rounded to the nearest, and integers
/// are exact. Throws an InputError for a value that is out of the type's range, or for types that
/// are not both floats or both integers.
QUADREL_API Array converted(const Array &array, DType type);

/// "f32[1x10]", "sequence of 3" or "none".
QUADREL_API std::string toString(const Data &data);

} // namespace quadrel
