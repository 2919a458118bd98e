// Checks a model's import at a capacity against its imports with exact sizes, at every length.
#pragma once

#include "onnx-import/Model.hpp"
#include "tests/support/Case.hpp"

namespace quadrel::test {

/// From a graph in ONNX's text form.
importer::Model parseModel(const std::string &graph, int opset = 21);

/// The inputs' dimensions are named "batch", "tokens", "past" and "total".
struct Sweep {
  importer::Model model;
  int64_t batch = 2;
  int64_t tokens = 1;
  int64_t capacity = 24;
  /// Whether an "attention_mask" is padded on the left. Floats are near 1, and other integers are
  /// from 0 to 3.
  bool pads = true;

  struct Outcome {
    /// Empty if the two imports gave the same values, or both failed, at each length.
    std::string differences;
    /// The segments that it took to serve the lengths, in order.
    std::vector<frontend::Segment> segments;
    /// At how many lengths both gave values, and at how many both failed.
    int64_t agreed = 0;
    int64_t failed = 0;
    /// What NeedsExactSizes said, at each length that exact sizes could serve.
    std::vector<std::string> refusals;
  };
  /// At each length from 1 that leaves room for the new tokens.
  Outcome run() const;
  /// With Bindings::growth set.
  frontend::Bindings bindingsAt(int64_t length) const;
};

} // namespace quadrel::test
