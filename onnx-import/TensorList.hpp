#pragma once

#include "lib/ir/Function.hpp"
#include "onnx-import/growth/Affine.hpp"

#include <random>

namespace quadrel::importer {

/// One axis of a tensor. If its size varies it is open, and the value is padded to a fixed extent.
struct Dim {
  Affine size;
  /// Whether every element past the size is zero.
  bool isZeroPadded = false;

  bool isOpen() const { return size.varies(); }
};
using Dims = std::vector<Dim>;

/// A value with its logical type, which differs from the value's own if it is storage-only.
struct Tensor {
  ir::Value value;
  DType type = DType::F32;
  /// Empty unless an axis is open. See growth/OpenTensors.hpp.
  Dims dims;

  Tensor(ir::Value value) : value(value), type(value.dtype()) {}
  Tensor(ir::Value value, DType type) : value(value), type(type) {}

  bool isOpen() const { return !dims.empty(); }
};

/// The tensors of a sequence. Each sequence operator makes a new sequence and leaves the old one
/// valid, so copies share their elements in a persistent treap: a copy takes constant time, and to
/// read, insert or erase one element takes logarithmic time.
class TensorList {
public:
  int64_t size() const;
  bool empty() const { return root_ == nullptr; }
  Tensor operator[](int64_t position) const;
  std::vector<Tensor> all() const;

  void insert(int64_t position, const Tensor &tensor);
  void append(const Tensor &tensor) { insert(size(), tensor); }
  void erase(int64_t position);

private:
  struct Tree;

  std::shared_ptr<const Tree> root_;
  std::minstd_rand priorities_;
};

} // namespace quadrel::importer
