#include "lib/support/Fail.hpp"
#include "tests/unit/growth/Sweep.hpp"

#include <onnx/defs/parser.h>

namespace quadrel::test {

importer::Model parseModel(const std::string &graph, int opset) {
  const std::string text = fmt::format(
      R"(<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1]> {})", opset, graph);
  onnx::ModelProto model;
  if (const auto status = onnx::OnnxParser::Parse(model, text.c_str()); !status.IsOK())
    fail<Error>("{}", status.ErrorMessage());
  const std::string bytes = model.SerializeAsString();
  return importer::openBytes(ByteRange::borrow(bytes).read().clone(), {});
}

} // namespace quadrel::test
