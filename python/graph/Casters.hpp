// Python's own values stand for the graph API's small types.
#pragma once

#include "quadrel/graph.hpp"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <variant>

using AnyNumber = std::variant<std::int64_t, std::uint64_t, double>;
using TensorOrNumber = std::variant<quadrel::Tensor, std::int64_t, std::uint64_t, double>;

namespace pybind11::detail {

// NOLINTBEGIN(readability-identifier-naming)
/// A number that is no integer is a double. pybind11 would truncate NumPy's float32 to an integer.
template <typename Variant> struct NumberCaster : variant_caster<Variant> {
  bool load(handle source, bool /*convert*/) {
    if (variant_caster<Variant>::load(source, false))
      return true;
    make_caster<double> real;
    if (!real.load(source, true))
      return false;
    this->value = cast_op<double>(real);
    return true;
  }
};
template <> struct type_caster<AnyNumber> : NumberCaster<AnyNumber> {};
template <> struct type_caster<TensorOrNumber> : NumberCaster<TensorOrNumber> {};

/// Makes a `To` from what pybind11 reads as a `From`, which lives as long as it does.
template <typename To, typename From> class ReadAs {
public:
  static constexpr auto name = make_caster<From>::name;
  template <typename T> using cast_op_type = detail::cast_op_type<T>;

  bool load(handle source, bool convert) {
    if (!from_.load(source, convert))
      return false;
    From &from = cast_op<From &>(from_);
    if constexpr (std::is_constructible_v<To, From &>) {
      to_.emplace(from);
    } else if constexpr (std::is_same_v<To, quadrel::OptionFlags>) {
      to_.emplace();
      for (const auto &[key, value] : from)
        to_->set(key, value);
    } else {
      std::visit([&](const auto &held) { to_.emplace(held); }, from);
    }
    return true;
  }

  operator To *() { return &*to_; }
  operator To &() { return *to_; }

private:
  make_caster<From> from_;
  std::optional<To> to_;
};
// NOLINTEND(readability-identifier-naming)

template <typename T>
class type_caster<quadrel::ArrayRef<T>> : public ReadAs<quadrel::ArrayRef<T>, std::vector<T>> {};
template <>
class type_caster<quadrel::DebugContext> : public ReadAs<quadrel::DebugContext, std::string> {};
template <>
class type_caster<quadrel::OptionFlags>
    : public ReadAs<quadrel::OptionFlags, std::map<std::string, std::string>> {};
template <>
class type_caster<quadrel::detail::Number> : public ReadAs<quadrel::detail::Number, AnyNumber> {};
template <>
class type_caster<quadrel::ops::Operand> : public ReadAs<quadrel::ops::Operand, TensorOrNumber> {};

} // namespace pybind11::detail

/// For a member function with no named argument. With no annotation at all, pybind11 takes None for
/// `self`, and calls the function on a null pointer.
constexpr pybind11::pos_only checkedSelf;

/// The enumerator whose name this is; `names` are in the order of the enumeration.
template <typename Enum>
Enum choose(const std::string &name, std::initializer_list<std::string_view> names) {
  std::string choices;
  for (const std::string_view &each : names) {
    if (each == name)
      return static_cast<Enum>(&each - names.begin());
    choices += (choices.empty() ? "" : ", ") + std::string(each);
  }
  throw quadrel::InputError("'" + name + "' is none of " + choices);
}

void bindPrograms(pybind11::module_ &module);
void bindLibrary(pybind11::module_ &module);
