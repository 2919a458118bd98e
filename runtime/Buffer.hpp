#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::runtime {

/// A tensor on a device, which outlives runs and is shared by the executables that it is bound to.
/// It starts as zeros. Its reads and writes are ordered with those runs, and are no part of their
/// time. One thread uses it at a time.
class Buffer {
public:
  /// The type is not empty.
  explicit Buffer(TensorType type) : type_(std::move(type)) {}
  Buffer(const Buffer &) = delete;
  Buffer &operator=(const Buffer &) = delete;
  virtual ~Buffer() = default;

  const TensorType &type() const { return type_; }
  /// The array has the buffer's type, and may change as soon as this returns.
  virtual void write(const Array &array) = 0;
  /// A copy, which no later run overwrites.
  virtual Array read() const = 0;

private:
  TensorType type_;
};

} // namespace quadrel::runtime
