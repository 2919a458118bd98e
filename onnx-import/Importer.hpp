#pragma once

#include "onnx-import/Builder.hpp"
#include "onnx-import/ModelFile.hpp"
#include "onnx-import/TensorList.hpp"

#include <set>

namespace quadrel::importer {

/// What a name in a graph stands for: Data, with values in place of arrays.
struct Item {
  Data::Kind kind = Data::Kind::None;
  /// Their values are all in one function.
  TensorList tensors;

  Item() = default;
  Item(Value value) : Item(Tensor(value)) {}
  Item(const Tensor &tensor) : kind(Data::Kind::Tensor) { tensors.append(tensor); }
  Item(Data::Kind kind, TensorList tensors) : kind(kind), tensors(std::move(tensors)) {}

  /// No sequence holds an open tensor.
  bool isOpen() const { return kind == Data::Kind::Tensor && tensors[0].isOpen(); }
  /// The same kind of item, with each tensor replaced by what `change` gives for it, in order.
  Item map(const std::function<Tensor(const Tensor &)> &change) const;
};

/// Walks a model's graphs, and applies each node's rule or inlines its function.
class Importer {
public:
  Importer(const ModelFile &file, const Bindings &bindings);

  Builder &builder() { return builder_; }
  /// Throws a Cut if the segment is not the last.
  Segment importMain();
  /// Imports a subgraph of the current node.
  std::vector<Item> inlineGraph(const Graph &graph, std::vector<Item> arguments);

  /// The graph that holds the current node.
  const Graph &graph() const;

  /// The bodies of loops that were seen to change the length of a sequence. To try such a loop on
  /// the device costs as much as the sequence is long, so an outer loop must not try on each trip.
  std::set<const Graph *> &resizingBodies() { return resizingBodies_; }

  /// While it lives, `items` are handed from one segment to the next.
  class Keep {
  public:
    Keep(Importer &importer, const std::vector<Item> &items) : importer_(importer) {
      importer.kept_.push_back(&items);
    }
    Keep(const Keep &) = delete;
    Keep &operator=(const Keep &) = delete;
    ~Keep() { importer_.kept_.pop_back(); }

  private:
    Importer &importer_;
  };

private:
  struct Scope;

  std::vector<Item> walk(Scope &scope, std::vector<Item> arguments);
  std::vector<Item> apply(const Node &node, std::vector<Item> inputs);
  std::vector<Item> call(const Graph &function, const Node &caller, std::vector<Item> arguments);
  void visit(const Node &written);
  Node resolveAttributes(const Node &node) const;
  Item lookUp(const std::string &name);
  Item bindInput(size_t index);
  Tensor openInput(size_t index, const Tensor &x);
  Tensor closeOutput(size_t index, Tensor x, std::vector<frontend::OpenAxis> &axes);
  std::vector<Value> liveValues() const;
  void countNode();

  const ModelFile &file_;
  const Bindings &bindings_;
  Builder builder_;
  /// The innermost.
  Scope *scope_ = nullptr;
  std::vector<const std::vector<Item> *> kept_;
  std::set<const Graph *> resizingBodies_;
  int64_t nodes_ = 0;
};

Segment importSegment(const ModelFile &file, const Bindings &bindings);

} // namespace quadrel::importer
