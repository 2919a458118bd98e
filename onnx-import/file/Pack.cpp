// Gathers a model's large and external tensors into one block of external data.

#include "lib/support/Fail.hpp"
#include "onnx-import/Context.hpp"
#include "onnx-import/ModelFile.hpp"
#include "onnx-import/file/Reader.hpp"

namespace quadrel::importer {
namespace {

class Packer {
public:
  Packer(const Storage &storage, std::string location, int64_t alignment)
      : storage_(storage), location_(std::move(location)), zeros_(Array(DType::U8, {alignment})) {}

  frontend::Packed pack(onnx::ModelProto &model) && {
    visit(*model.mutable_graph());
    visitEach(*model.mutable_functions());
    if (!model.SerializeToString(&packed_.model))
      fail<Unsupported>("the model is over 2 GB even without its large tensors");
    return std::move(packed_);
  }

private:
  template <typename Message> void visitEach(google::protobuf::RepeatedPtrField<Message> &list) {
    for (Message &message : list)
      visit(message);
  }

  void visit(onnx::GraphProto &graph) {
    visitEach(*graph.mutable_initializer());
    visitEach(*graph.mutable_sparse_initializer());
    visitEach(*graph.mutable_node());
  }

  void visit(onnx::FunctionProto &function) {
    visitEach(*function.mutable_attribute_proto());
    visitEach(*function.mutable_node());
  }

  void visit(onnx::NodeProto &node) { visitEach(*node.mutable_attribute()); }

  void visit(onnx::AttributeProto &attribute) {
    if (attribute.has_t())
      visit(*attribute.mutable_t());
    if (attribute.has_sparse_tensor())
      visit(*attribute.mutable_sparse_tensor());
    if (attribute.has_g())
      visit(*attribute.mutable_g());
  }

  void visit(onnx::SparseTensorProto &tensor) {
    visit(*tensor.mutable_values());
    visit(*tensor.mutable_indices());
  }

  void visit(onnx::TensorProto &tensor) {
    const std::optional<ByteRange> bytes =
        inContext([&] { return fmt::format("tensor '{}'", tensor.name()); },
                  [&] { return bytesOutside(tensor, storage_); });
    if (!bytes)
      return;
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    tensor.clear_external_data();
    const auto describe = [&](const char *key, std::string value) {
      onnx::StringStringEntryProto &entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(std::move(value));
    };
    describe("location", location_);
    describe("offset", std::to_string(place(*bytes)));
    describe("length", std::to_string(bytes->size()));
  }

  /// Tied weights, which are one range of a file, stay one.
  int64_t place(const ByteRange &bytes) {
    const int64_t offset = roundUp(end_, zeros_.size());
    const auto [entry, isNew] = offsets_.try_emplace(bytes, offset);
    if (isNew) {
      packed_.data.push_back(zeros_.part(0, offset - end_));
      packed_.data.push_back(bytes);
      end_ = offset + bytes.size();
    }
    return entry->second;
  }

  const Storage &storage_;
  std::string location_;
  ByteRange zeros_;
  frontend::Packed packed_{.section = packedSection};
  int64_t end_ = 0;
  std::map<ByteRange, int64_t> offsets_;
};

} // namespace

frontend::Packed packModel(const Storage &storage, const std::string &location, int64_t alignment) {
  return Packer(storage, location, alignment).pack(*parseModel(storage));
}

} // namespace quadrel::importer
