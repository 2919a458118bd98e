#include "session/Dimensions.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Suggest.hpp"
#include "lib/support/Types.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace quadrel::session {
namespace {

/// The parts between separators, without the spaces around them.
std::vector<std::string> split(const std::string &text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream >> std::ws, part, separator);)
    parts.push_back(part.substr(0, part.find_last_not_of(' ') + 1));
  return parts;
}

std::optional<int64_t> literal(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// The names of the inputs' dimensions, and those that they are made from.
std::vector<std::string> namesIn(const Model &model) {
  std::set<std::string> names;
  for (const Port &port : model.inputs()) {
    for (const Dimension &dimension : port.shape.value_or(std::vector<Dimension>())) {
      names.insert(dimension.name);
      for (const std::string &term : split(dimension.name, '+'))
        for (const std::string &factor : split(term, '*'))
          if (!literal(factor))
            names.insert(factor);
    }
  }
  names.erase("");
  return {names.begin(), names.end()};
}

void checkNames(const Model &model, const Sizes &sizes) {
  for (const auto &[name, shape] : sizes.shapes) {
    model.inputIndex(name);
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
      fail("input '{}' cannot have the shape {}", name, toString(shape));
  }
  if (sizes.dims.empty())
    return;
  const std::vector<std::string> names = namesIn(model);
  for (const auto &[name, size] : sizes.dims) {
    if (!std::ranges::binary_search(names, name))
      fail("the model's inputs have no dimension '{}'{}", name, suggest(name, names));
    if (size < 0)
      fail("dimension '{}' cannot be {}", name, size);
  }
}

} // namespace

Dimensions::Dimensions(const Model &model, const Sizes &sizes) : named_(sizes.dims) {
  checkNames(model, sizes);
  for (const Port &port : model.inputs()) {
    const auto given = sizes.shapes.find(port.name);
    // The importer reports a wrong rank.
    if (given == sizes.shapes.end() || !port.shape || port.shape->size() != given->second.size())
      continue;
    for (size_t axis = 0; axis < port.shape->size(); ++axis) {
      const std::string &name = (*port.shape)[axis].name;
      const int64_t size = given->second[axis];
      if (name.empty())
        continue;
      if (const int64_t bound = named_.try_emplace(name, size).first->second;
          bound != size && sizes.dims.contains(name))
        fail("dimension '{}' was set to {}, but it is {} in input '{}', whose shape is {}", name,
             bound, size, port.name, toString(given->second));
    }
  }
  const auto &saved = detail::ModelState::of(model).saved.sizes.dims;
  named_.insert(saved.begin(), saved.end());
}

std::optional<int64_t> Dimensions::sizeOf(const Dimension &dimension,
                                          std::set<std::string> &unbound) const {
  if (dimension.size || dimension.name.empty())
    return dimension.size;
  if (const auto found = named_.find(dimension.name); found != named_.end())
    return found->second;
  bool known = true;
  int64_t sum = 0;
  for (const std::string &term : split(dimension.name, '+')) {
    int64_t product = 1;
    for (const std::string &factor : split(term, '*')) {
      const auto found = named_.find(factor);
      const std::optional<int64_t> size = found != named_.end() ? found->second : literal(factor);
      if (!size || *size < 0) {
        unbound.insert(factor);
        known = false;
      } else if (__builtin_mul_overflow(product, *size, &product)) {
        fail("dimension '{}' is too large", dimension.name);
      }
    }
    if (__builtin_add_overflow(sum, product, &sum))
      fail("dimension '{}' is too large", dimension.name);
  }
  return known ? std::optional(sum) : std::nullopt;
}

} // namespace quadrel::session
