#pragma once

#include "lib/support/Types.hpp"

#include <functional>
#include <mutex>
#include <optional>

namespace quadrel::ir {

/// A constant's bytes, which may still be in a file. Variants of a model share a Weight, so its
/// address identifies it.
class Weight {
public:
  /// Planning may read a constant of up to this many elements, and no larger one.
  static constexpr int64_t smallSize = 1024;

  explicit Weight(Array array, std::string name = {});
  Weight(TensorType type, std::string name, std::function<Array()> load);

  const TensorType &type() const { return type_; }
  const std::string &name() const { return name_; }
  /// Whether planning may call array(): the constant is small, and is not in another file.
  bool isSmall() const { return !load_ && type_.size() <= smallSize; }

  // These are safe from many threads. The first two may read a file, and throw if that fails.

  /// The elements. Most weights are read once, on their way to a device, so the first read of a
  /// file is not kept. A second read is kept, until release().
  Array array() const;
  /// A hash of the elements, which is computed once.
  std::string digest() const;
  /// Frees what array() has kept of a file.
  void release() const;

private:
  Array load() const;

  TensorType type_;
  std::string name_;
  std::function<Array()> load_;
  mutable std::mutex mutex_;
  mutable std::optional<Array> array_;
  mutable bool wasRead_ = false;
  mutable std::string digest_;
};

} // namespace quadrel::ir
