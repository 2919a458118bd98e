#include "onnx-import/rules/Operation.hpp"

#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/Limits.hpp"

#include <fmt/ranges.h>

namespace quadrel::importer {

Operation::Operation(Importer &importer, const Node &node, std::vector<Item> inputs)
    : importer_(importer), node_(node), inputs_(std::move(inputs)), inputRead_(inputs_.size()),
      attributeRead_(node.attributes.size()) {}

std::vector<Item> Operation::apply(Rule rule) {
  std::vector<Item> results = rule(*this).items;
  if (node_.schema == nullptr)
    refuseUnread();
  if (movedType_)
    for (Item &result : results)
      result = result.map([&](Tensor tensor) {
        tensor.type = *movedType_;
        return tensor;
      });
  return results;
}

void Operation::refuseUnread() const {
  for (size_t i = 0; i < inputs_.size(); ++i)
    if (has(i) && !inputRead_[i])
      fail<Unsupported>("its input {}, '{}', is not supported", i, node_.inputs[i]);
  for (size_t i = 0; i < attributeRead_.size(); ++i)
    if (!attributeRead_[i])
      fail<Unsupported>("its attribute '{}' is not supported", node_.attributes[i].name);
}

bool Operation::has(size_t input) const {
  return input < inputs_.size() && inputs_[input].kind != Data::Kind::None;
}

void Operation::replace(size_t input, const Tensor &tensor) {
  inputs_.resize(std::max(inputs_.size(), input + 1));
  inputRead_.resize(inputs_.size());
  inputs_[input] = tensor;
}

Item Operation::item(size_t input) {
  if (input >= inputs_.size())
    return {};
  inputRead_[input] = true;
  return inputs_[input];
}

std::vector<Item> Operation::items(size_t first) {
  std::vector<Item> items;
  for (size_t i = first; i < inputs_.size(); ++i)
    items.push_back(item(i));
  return items;
}

Tensor Operation::tensor(size_t input) {
  const Item found = item(input);
  if (found.kind != Data::Kind::Tensor)
    fail("expected a tensor as input {}, found {}", input, has(input) ? "a sequence" : "none");
  return found.tensors[0];
}

Value Operation::in(size_t input) {
  const Tensor found = tensor(input);
  if (isStorageOnly(found.type))
    fail<Unsupported>("input {} is of {}, which can only be moved, cast and dequantised", input,
                      toString(found.type));
  return found.value;
}

Value Operation::in(size_t input, int64_t rank) {
  const Value x = in(input);
  if (x.rank() != rank)
    fail("expected input {} to have rank {}, found {}", input, rank, toString(x.type()));
  return x;
}

Value Operation::inOfRankAtLeast(size_t input, int64_t rank) {
  const Value x = in(input);
  if (x.rank() < rank)
    fail("expected input {} to have rank {} or more, found {}", input, rank, toString(x.type()));
  return x;
}

Tensor Operation::tensorOfRank(size_t input, int64_t rank) {
  in(input, rank);
  return tensor(input);
}

std::optional<Value> Operation::maybe(size_t input) {
  return has(input) ? std::optional(in(input)) : std::nullopt;
}

Value Operation::scalar(size_t input) {
  const Value x = in(input);
  if (x.type().size() != 1)
    fail("expected one element as input {}, found {}", input, toString(x.type()));
  return ir::reshape(x, {});
}

Value Operation::moved(size_t input) {
  const Tensor found = tensor(input);
  if (isStorageOnly(found.type))
    movedType_ = found.type;
  return found.value;
}

Array Operation::known(size_t input) {
  const Value x = in(input);
  if (x.type().size() > limits::tensors)
    fail("expected a short list as input {}, found {}", input, toString(x.type()));
  return builder().known(x);
}

Axes Operation::knownIntegers(size_t input) { return elementsOf<int64_t>(known(input)); }

int64_t Operation::knownInteger(size_t input) {
  scalar(input);
  return knownIntegers(input)[0];
}

std::vector<double> Operation::knownReals(size_t input) { return elementsOf<double>(known(input)); }

std::optional<Axes> Operation::attributeOrInput(std::string_view name, size_t input) {
  if (has(input))
    return knownIntegers(input);
  return isSet(name) ? std::optional(integers(name)) : std::nullopt;
}

const Attribute *Operation::find(std::string_view name) {
  if (const Attribute *given = findAttribute(node_.attributes, name)) {
    attributeRead_[given - node_.attributes.data()] = true;
    return given;
  }
  return node_.schema != nullptr ? findAttribute(node_.schema->defaults, name) : nullptr;
}

template <typename T> T Operation::attribute(std::string_view name, std::optional<T> otherwise) {
  const Attribute *found = find(name);
  if (found == nullptr && !otherwise)
    fail("it needs the attribute '{}'", name);
  if (found != nullptr && !std::holds_alternative<T>(found->value))
    fail("its attribute '{}' has the wrong type", name);
  return found != nullptr ? std::get<T>(found->value) : *otherwise;
}

int64_t Operation::integer(std::string_view name, std::optional<int64_t> otherwise) {
  return attribute(name, otherwise);
}

int64_t Operation::positive(std::string_view name, std::optional<int64_t> otherwise) {
  constexpr int64_t most = 1 << 20;
  const int64_t value = integer(name, otherwise);
  if (value < 1 || value > most)
    fail("expected '{}' to be from 1 to {}, found {}", name, most, value);
  return value;
}

double Operation::real(std::string_view name, std::optional<double> otherwise) {
  return attribute(name, otherwise);
}

std::string Operation::text(std::string_view name, std::optional<std::string> otherwise) {
  return attribute(name, std::move(otherwise));
}

std::string Operation::choice(std::string_view name,
                              std::initializer_list<std::string_view> allowed) {
  std::string value = text(name, std::string(*allowed.begin()));
  if (std::ranges::find(allowed, value) == allowed.end())
    fail("expected '{}' to be one of {}, found '{}'", name, fmt::join(allowed, ", "), value);
  return value;
}

Axes Operation::integers(std::string_view name, std::optional<Axes> otherwise) {
  return attribute(name, std::move(otherwise));
}

std::vector<double> Operation::reals(std::string_view name) {
  return attribute(name, std::optional(std::vector<double>()));
}

std::vector<std::string> Operation::texts(std::string_view name) {
  return attribute(name, std::optional(std::vector<std::string>()));
}

Tensor Operation::literal(std::string_view name) {
  const auto found = attribute<Literal>(name, {});
  return {ir::constant(function(), found.weight), found.type};
}

const Graph &Operation::graph(std::string_view name) {
  return *attribute<std::shared_ptr<const Graph>>(name, {});
}

DType Operation::type(std::string_view name, DType otherwise) {
  const int64_t code = integer(name, 0);
  return code == 0 ? otherwise : typeFromCode(code);
}

void Operation::requireDefault(std::string_view name, int64_t value) {
  if (integer(name, value) != value)
    fail<Unsupported>("{} = {} is not supported", name, integer(name));
}

int64_t Operation::axis(int64_t rank, std::optional<int64_t> otherwise) {
  return ir::normaliseAxis(integer("axis", otherwise), rank);
}

} // namespace quadrel::importer
