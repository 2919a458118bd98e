#pragma once

#include "quadrel/quadrel.hpp"
#include "tools/Arguments.hpp"

namespace quadrel::cli {

/// One of ONNX's test_data_set_N folders: input_0.pb, output_0.pb and so on.
struct TestData {
  Inputs inputs;
  /// By the output's number.
  std::map<size_t, Data> outputs;

  static TestData read(const Model &model, const Arguments &arguments);
};

} // namespace quadrel::cli
