// A model's inputs, as Python holds them.
#pragma once

#include "quadrel/Data.hpp"

#include <variant>

namespace quadrel::python {

using Held = std::variant<std::monostate, Array, std::vector<Array>>;
using HeldInputs = std::map<std::string, Held>;

inline Inputs inputsOf(const HeldInputs &held) {
  Inputs inputs;
  for (const auto &[name, value] : held) {
    Data &data = inputs[name];
    if (const auto *tensor = std::get_if<Array>(&value))
      data = *tensor;
    else if (const auto *sequence = std::get_if<std::vector<Array>>(&value))
      data = *sequence;
  }
  return inputs;
}

} // namespace quadrel::python
