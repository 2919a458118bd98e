#pragma once

#include "lib/ir/Function.hpp"

#include <random>

namespace quadrel::importer {

/// A value with its logical type, which differs from the value's own if it is storage-only.
struct Tensor {
  ir::Value value;
  DType type = DType::F32;

  Tensor(ir::Value value) : value(value), type(value.dtype()) {}
  Tensor(ir::Value value, DType type) : value(value), type(type) {}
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

  void insert(int64_t position, Tensor tensor);
  void append(Tensor tensor) { insert(size(), tensor); }
  void erase(int64_t position);

private:
  struct Tree;

  std::shared_ptr<const Tree> root_;
  std::minstd_rand priorities_;
};

} // namespace quadrel::importer
