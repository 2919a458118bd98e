// What the native modules share.
#pragma once

#include "quadrel/Error.hpp"
#include "quadrel/Interruptible.hpp"

#include <pybind11/pybind11.h>

#include <optional>
#include <unistd.h>

namespace py = pybind11;

namespace quadrel::python {

/// Does long work without the GIL. On the main thread, a signal's handler may end it by raising.
template <typename Work> auto interruptibly(const Work &work) {
  std::optional<py::error_already_set> raised;
  const auto handleSignals = [&] {
    if (gettid() != getpid())
      return false;
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0)
      raised.emplace();
    return raised.has_value();
  };
  try {
    const py::gil_scoped_release release;
    const Interruptible interruptible(handleSignals);
    auto result = work();
    if (!raised)
      return result;
  } catch (const Error &) {
    if (!raised)
      throw;
  }
  throw py::error_already_set(*raised);
}

/// A model's names, and so any message, need not be valid UTF-8.
inline py::object textOf(const std::string &text) {
  return py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

inline void translate(std::exception_ptr thrown) {
  const auto raise = [](const char *name, const Error &error) {
    py::set_error(py::module_::import("quadrel._errors").attr(name), textOf(error.what()));
  };
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const InputError &error) {
    raise("InputError", error);
  } catch (const DoesNotFit &error) {
    raise("DoesNotFit", error);
  } catch (const Unsupported &error) {
    raise("Unsupported", error);
  } catch (const DeviceError &error) {
    raise("DeviceError", error);
  } catch (const Error &error) {
    raise("Error", error);
  }
}

} // namespace quadrel::python
