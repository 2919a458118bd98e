// How Python spells the builder's types, numbers and choices.
#pragma once

#include "Support.hpp"
#include "quadrel/core/Device.hpp"
#include "quadrel/core/Functions.hpp"
#include "quadrel/core/Gradients.hpp"
#include "quadrel/core/Pointwise.hpp"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <algorithm>

namespace quadrel::python {

/// An enumerator, by its place among `names`.
template <typename Enum> Enum choiceOf(py::handle given, const std::vector<std::string> &names) {
  const std::string name = py::str(given);
  if (const auto found = std::ranges::find(names, name); found != names.end())
    return static_cast<Enum>(found - names.begin());
  throw InputError("expected one of " + std::string(py::str(py::cast(names))) + ", found '" + name +
                   "'");
}

/// Python's and NumPy's numbers, and no arrays.
inline std::optional<core::Number> numberOf(py::handle given) {
  const py::object plain = py::isinstance(given, py::module_::import("numpy").attr("generic"))
                               ? given.attr("item")()
                               : py::reinterpret_borrow<py::object>(given);
  if (py::isinstance<py::int_>(plain) && plain >= py::int_(INT64_MIN) &&
      plain <= py::int_(UINT64_MAX))
    return plain < py::int_(0) ? core::Number(plain.cast<std::int64_t>())
                               : core::Number(plain.cast<std::uint64_t>());
  if (py::isinstance<py::int_>(plain) || py::isinstance<py::float_>(plain))
    return double(py::float_(plain));
  return std::nullopt;
}

inline std::optional<core::Operand> operandOf(py::handle given) {
  if (py::isinstance<core::Value>(given))
    return given.cast<core::Value>();
  return numberOf(given);
}

inline std::optional<DType> dtypeOf(py::handle given) {
  return static_cast<DType>(
      py::module_::import("quadrel._arrays").attr("code_named")(given).cast<int>());
}

inline std::optional<core::Combine> combineOf(py::handle given) {
  return choiceOf<core::Combine>(
      given, {"sum", "product", "min", "max", "mean", "replace", "variance", "log_sum_exp"});
}

inline std::optional<core::Interpolation> interpolationOf(py::handle given) {
  return choiceOf<core::Interpolation>(given, {"nearest", "linear", "cubic"});
}

/// Takes an argument by way of `Read`, which gives nothing for an object of the wrong kind.
template <typename Type, std::optional<Type> (*Read)(py::handle)> class ArgumentCaster {
public:
  static constexpr auto name = py::detail::const_name("object");
  // NOLINTNEXTLINE(readability-identifier-naming): pybind11 names it.
  template <typename> using cast_op_type = Type;

  bool load(py::handle given, bool /*converts*/) {
    value_ = Read(given);
    return value_.has_value();
  }
  operator Type() const { return *value_; }

private:
  std::optional<Type> value_;
};

} // namespace quadrel::python

namespace pybind11::detail {

template <>
struct type_caster<quadrel::DType>
    : quadrel::python::ArgumentCaster<quadrel::DType, quadrel::python::dtypeOf> {};
template <>
struct type_caster<quadrel::core::Number>
    : quadrel::python::ArgumentCaster<quadrel::core::Number, quadrel::python::numberOf> {};
template <>
struct type_caster<quadrel::core::Operand>
    : quadrel::python::ArgumentCaster<quadrel::core::Operand, quadrel::python::operandOf> {};
template <>
struct type_caster<quadrel::core::Combine>
    : quadrel::python::ArgumentCaster<quadrel::core::Combine, quadrel::python::combineOf> {};
template <>
struct type_caster<quadrel::core::Interpolation>
    : quadrel::python::ArgumentCaster<quadrel::core::Interpolation,
                                      quadrel::python::interpolationOf> {};

} // namespace pybind11::detail
