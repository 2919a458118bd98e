#pragma once

#include "onnx-import/Importer.hpp"

namespace quadrel::importer {

/// A node's outputs.
struct Results {
  std::vector<Item> items;

  Results(Value value) : items{value} {}
  Results(const Tensor &tensor) : items{tensor} {}
  Results(Item item) : items{std::move(item)} {}
  Results(std::vector<Item> items) : items(std::move(items)) {}
  Results(const std::vector<Value> &values) : items(values.begin(), values.end()) {}
  Results(std::initializer_list<Value> values) : items(values.begin(), values.end()) {}
};

class Operation;
using Rule = Results (*)(Operation &);

/// A node as its rule sees it. Each accessor throws an InputError if the node lacks what is asked.
class Operation {
public:
  Operation(Importer &importer, const Node &node, std::vector<Item> inputs);

  /// An operator outside the standard has no schema to check it against. So whatever its rule did
  /// not look at is refused, as it might change the meaning.
  std::vector<Item> apply(Rule rule);

  Importer &importer() const { return importer_; }
  Builder &builder() const { return importer_.builder(); }
  ir::Function &function() const { return builder().function(); }
  Lengths &lengths() const { return builder().lengths(); }
  const Node &node() const { return node_; }
  int64_t opset() const { return node_.opset; }
  size_t inputCount() const { return inputs_.size(); }
  size_t outputCount() const { return node_.outputs.size(); }
  bool wants(size_t output) const {
    return output < outputCount() && !node_.outputs[output].empty();
  }

  bool has(size_t input) const;
  /// To look at these does not count as reading them.
  const std::vector<Item> &peekInputs() const { return inputs_; }
  /// For a rule that prepares the inputs of another.
  void replace(size_t input, const Tensor &tensor);
  /// Kind::None if it is left out.
  Item item(size_t input);
  std::vector<Item> items(size_t first = 0);
  Tensor tensor(size_t input);
  /// An input to compute on, and so not of a storage-only type.
  Value in(size_t input);
  Value in(size_t input, int64_t rank);
  Value inOfRankAtLeast(size_t input, int64_t rank);
  /// As in(), with any open axes.
  Tensor tensorOfRank(size_t input, int64_t rank);
  std::optional<Value> maybe(size_t input);
  /// An input of one element, at rank 0.
  Value scalar(size_t input);
  /// An input whose elements are only moved. The results take its logical type.
  Value moved(size_t input);

  // Inputs that decide a shape.
  Axes knownIntegers(size_t input);
  int64_t knownInteger(size_t input);
  std::vector<double> knownReals(size_t input);
  /// An attribute that later versions of the operator made an input.
  std::optional<Axes> attributeOrInput(std::string_view name, size_t input);

  // Attributes. The schema's default comes before the one given here.
  bool isSet(std::string_view name) { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {});
  /// An integer from 1 up to a size that no product of a few can overflow.
  int64_t positive(std::string_view name, std::optional<int64_t> otherwise = {});
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise) != 0; }
  double real(std::string_view name, std::optional<double> otherwise = {});
  std::string text(std::string_view name, std::optional<std::string> otherwise = {});
  /// A string that must be one of `allowed`, and is the first of them by default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> allowed);
  Axes integers(std::string_view name, std::optional<Axes> otherwise = {});
  std::vector<double> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  Tensor literal(std::string_view name);
  const Graph &graph(std::string_view name);
  /// An element type, where 0 also means unset.
  DType type(std::string_view name, DType otherwise);
  /// The attribute "axis", in [0, rank).
  int64_t axis(int64_t rank, std::optional<int64_t> otherwise = {});
  /// Marks an attribute as having no bearing on the result.
  void ignore(std::string_view name) { find(name); }
  /// Throws Unsupported if an integer attribute is set to anything else.
  void requireDefault(std::string_view name, int64_t value);

private:
  const Attribute *find(std::string_view name);
  template <typename T> T attribute(std::string_view name, std::optional<T> otherwise);
  Array known(size_t input);
  void refuseUnread() const;

  Importer &importer_;
  const Node &node_;
  std::vector<Item> inputs_;
  std::vector<bool> inputRead_;
  std::vector<bool> attributeRead_;
  std::optional<DType> movedType_;
};

} // namespace quadrel::importer
