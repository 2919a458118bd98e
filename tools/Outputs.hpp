// Shows, saves and compares a run's outputs.
#pragma once

#include "quadrel/quadrel.hpp"

namespace quadrel::cli {

/// A line for each of the first few outputs, with its first few values.
std::string previewOf(const Model &model, const std::vector<Data> &outputs);

/// Throws an InputError if a file of this name cannot hold the model's outputs. A name with no
/// extension, such as a device's, takes a .npz file.
void requireSavable(const Model &model, const std::filesystem::path &path);
/// In a .npz file, a sequence's tensors are NAME.0, NAME.1 and so on.
void saveOutputs(const Model &model, const std::vector<Data> &outputs,
                 const std::filesystem::path &path);

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// How `actual` departs from `expected`, if it does. Floats may differ by absolute + relative *
/// |expected|, and a NaN matches a NaN. Everything else must be equal.
std::optional<std::string> differenceOf(const Data &actual, const Data &expected,
                                        Tolerance tolerance);

} // namespace quadrel::cli
