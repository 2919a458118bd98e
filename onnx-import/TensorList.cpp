#include "onnx-import/TensorList.hpp"

namespace quadrel::importer {

/// In order from left to right. No node has a higher priority than its parent, and priorities are
/// random, which keeps the tree shallow.
struct TensorList::Tree {
  using Pointer = std::shared_ptr<const Tree>;

  Tensor tensor;
  uint64_t priority = 0;
  Pointer left;
  Pointer right;
  int64_t size = 1;

  static int64_t sizeOf(const Pointer &tree) { return tree ? tree->size : 0; }

  Pointer withChildren(const Pointer &before, const Pointer &after) const {
    return std::make_shared<const Tree>(
        Tree{tensor, priority, before, after, sizeOf(before) + 1 + sizeOf(after)});
  }

  /// The first `count` elements, and the rest.
  static std::pair<Pointer, Pointer> split(const Pointer &tree, int64_t count) {
    if (count == 0)
      return {nullptr, tree};
    if (count == tree->size)
      return {tree, nullptr};
    if (count <= sizeOf(tree->left)) {
      const auto [first, rest] = split(tree->left, count);
      return {first, tree->withChildren(rest, tree->right)};
    }
    const auto [first, rest] = split(tree->right, count - sizeOf(tree->left) - 1);
    return {tree->withChildren(tree->left, first), rest};
  }

  static Pointer join(const Pointer &first, const Pointer &rest) {
    if (!first || !rest)
      return first ? first : rest;
    return first->priority > rest->priority
               ? first->withChildren(first->left, join(first->right, rest))
               : rest->withChildren(join(first, rest->left), rest->right);
  }

  static void collect(const Pointer &tree, std::vector<Tensor> &tensors) {
    if (!tree)
      return;
    collect(tree->left, tensors);
    tensors.push_back(tree->tensor);
    collect(tree->right, tensors);
  }
};

int64_t TensorList::size() const { return Tree::sizeOf(root_); }

Tensor TensorList::operator[](int64_t position) const {
  for (const Tree *tree = root_.get();;) {
    const int64_t before = Tree::sizeOf(tree->left);
    if (position == before)
      return tree->tensor;
    tree = (position < before ? tree->left : tree->right).get();
    if (position > before)
      position -= before + 1;
  }
}

std::vector<Tensor> TensorList::all() const {
  std::vector<Tensor> tensors;
  tensors.reserve(size());
  Tree::collect(root_, tensors);
  return tensors;
}

void TensorList::insert(int64_t position, const Tensor &tensor) {
  const auto [first, rest] = Tree::split(root_, position);
  const auto single = std::make_shared<const Tree>(Tree{tensor, priorities_()});
  root_ = Tree::join(Tree::join(first, single), rest);
}

void TensorList::erase(int64_t position) {
  const auto [first, rest] = Tree::split(root_, position);
  root_ = Tree::join(first, Tree::split(rest, 1).second);
}

} // namespace quadrel::importer
