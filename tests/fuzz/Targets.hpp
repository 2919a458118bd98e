#pragma once

#include <string_view>

namespace quadrel::test {

/// Gives bytes to the reader "qdx", "npy", "target", "onnx" or "mlirbc". Returns whether it took
/// them; any way of refusing them but Quadrel's own errors is a fault.
bool feed(std::string_view reader, std::string_view bytes);

} // namespace quadrel::test
