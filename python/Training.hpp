#pragma once

#include <pybind11/pybind11.h>

/// Adds TrainingSession and what goes with it.
void bindTraining(pybind11::module_ &module);
