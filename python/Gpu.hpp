#pragma once

#include "quadrel/GpuArray.hpp"

#include <pybind11/pybind11.h>

#include <optional>

/// The arrays of a dictionary of dense GPU tensors, whose libraries have DLPack's C exchange API
/// and one current stream. It takes no call into Python. Unset for any other inputs.
std::optional<quadrel::GpuArrays> exchangedInputs(pybind11::handle inputs);

/// Adds GpuArray, with DLPack's capsules in both directions.
void bindGpuArrays(pybind11::module_ &module);
