#pragma once

#include <variant>

namespace quadrel {

/// Joins lambdas into one visitor for std::visit.
template <typename... Cases> struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Kinds, typename Variant> bool isAnyOf(const Variant &variant) {
  return (std::holds_alternative<Kinds>(variant) || ...);
}

} // namespace quadrel
