// Turns ONNX's messages into Syntax.hpp's plain data.
#pragma once

#include "onnx-import/Syntax.hpp"
#include "onnx-import/file/Storage.hpp"

#include <onnx/onnx_pb.h>

#include <set>

namespace quadrel::importer {

using Opsets = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

/// Large tensors are left in the storage, as outline() describes.
std::shared_ptr<onnx::ModelProto> parseModel(const Storage &storage);

/// "ai.onnx" for the empty name.
std::string domainName(const std::string &domain);
/// As Node::op.
std::string qualifiedName(const std::string &domain, const std::string &op);

/// The newest version of the standard domain.
int64_t newestOpset();
/// The version of an operator that is in force at an opset, or null.
const Schema *findSchema(const std::string &op, int64_t opset);
/// Throws unless the node has the inputs, outputs and attributes that its schema asks for.
void verify(const onnx::NodeProto &node, const Schema &schema);
/// Converts a model of a very old opset.
void convertModel(onnx::ModelProto &model, int64_t opset);

/// `storage` may be null if the tensor holds its own elements.
Literal readTensor(const onnx::TensorProto &tensor, const std::shared_ptr<const Storage> &storage);
Literal readTensor(const onnx::SparseTensorProto &tensor,
                   const std::shared_ptr<const Storage> &storage);

/// The stored bytes of a tensor that does not hold its own elements.
std::optional<ByteRange> bytesOutside(const onnx::TensorProto &tensor, const Storage &storage);

struct Reader {
  std::shared_ptr<const Storage> storage;
  /// Keeps the messages alive.
  std::shared_ptr<const void> owner;
  /// The standard's own function bodies are not verified.
  bool trusted = false;
  std::map<std::string, int64_t> opsets;
  /// The types met that Quadrel lacks.
  std::set<std::string> missingTypes;
  /// As frontend::Description::scopes.
  std::map<std::string, std::string> scopes;

  void addOpsets(const Opsets &imports);
  Graph read(const onnx::GraphProto &proto);
  Graph read(const onnx::FunctionProto &proto);
  Attribute read(const onnx::AttributeProto &proto);

private:
  Port read(const onnx::ValueInfoProto &proto);
  Node read(const onnx::NodeProto &proto);
  std::string describe(const onnx::TypeProto &type, Port &port);
  bool has(int64_t type);
};

} // namespace quadrel::importer
