#pragma once

#include "onnx-import/Model.hpp"
#include "onnx-import/Syntax.hpp"
#include "onnx-import/file/Storage.hpp"

namespace quadrel::importer {

/// All that a Model holds.
struct ModelFile {
  std::shared_ptr<const Storage> storage;
  Graph graph;
  /// The model's own functions, by Node::op and Node::overload.
  std::map<std::pair<std::string, std::string>, Graph> functions;
  frontend::Description description;
  /// Every initializer and tensor attribute, in subgraphs and functions too.
  std::vector<std::shared_ptr<const ir::Weight>> weights;

  /// The function that the node calls, or null.
  const Graph *findFunction(const Node &node) const {
    const auto found = functions.find({node.op, node.overload});
    return found == functions.end() || node.schema != nullptr ? nullptr : &found->second;
  }
};

/// Fills in all but the operator counts and the unsupported operators.
ModelFile readModel(std::shared_ptr<const Storage> storage);

/// As FrontEnd::pack(): the same model, with every tensor that is large or external in the external
/// data at `location`.
frontend::Packed packModel(const Storage &storage, const std::string &location, int64_t alignment);

} // namespace quadrel::importer
