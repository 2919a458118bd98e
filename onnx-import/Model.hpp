#pragma once

#include "lib/storage/ByteRange.hpp"
#include "onnx-import/Segment.hpp"

#include <map>

namespace quadrel::importer {

struct ModelFile;
class Storage;

/// A model whose large tensors are all in one file of external data.
struct Packed {
  std::string model;
  /// The pieces of that file, which refer to the weights where they are.
  std::vector<ByteRange> data;
};

/// A loaded ONNX model. Copies share it, and it is safe from many threads. A file that is missing
/// or invalid gives an InputError; what is valid but beyond Quadrel gives Unsupported.
class Model {
public:
  /// Opens the files of external data. A large weight is not read until it is needed.
  static Model open(std::shared_ptr<const Storage> storage);

  /// The model's file, if it has one, and those of its external data.
  std::vector<std::filesystem::path> files() const;
  /// Frees the copies of weights that were kept for repeated reading. See ir::Weight::array().
  void releaseWeights() const;

  /// The same model, with every tensor that is large or external at a multiple of `alignment` in
  /// the external data at `location`.
  Packed pack(const std::string &location, int64_t alignment) const;

  /// Those with defaults are included, except before IR version 4, where they are constants.
  const std::vector<Port> &inputs() const;
  const std::vector<Port> &outputs() const;

  struct Description {
    int64_t irVersion = 0;
    std::string producer;
    std::string graphName;
    std::string domain;
    std::string text;
    int64_t version = 0;
    std::map<std::string, std::string> metadata;
    /// By domain; the standard one is "ai.onnx".
    std::map<std::string, int64_t> opsets;
    /// Nodes by operator, subgraphs and local functions included: "Conv", "com.microsoft.Gelu".
    std::map<std::string, int64_t> operators;
    /// By node name, the path of the PyTorch module that the node came from, where the exporter
    /// recorded one: "encoder.layer.0.attention".
    std::map<std::string, std::string> scopes;
    int64_t weightElements = 0;
    int64_t weightBytes = 0;
    /// Every operator and type that Quadrel lacks, each as a phrase that names it.
    std::vector<std::string> unsupported;
  };
  const Description &description() const;

  /// Throws Unsupported, naming everything in Description::unsupported, if there is anything.
  void requireSupported() const;

  /// The next segment of a run. It checks the inputs against their ports. An input's value is read
  /// only if it decides a shape, and a placeholder there is an InputError that names it. All the
  /// segments of a model share its Weights.
  Segment import(const Bindings &bindings) const;

private:
  explicit Model(std::shared_ptr<const ModelFile> file) : file_(std::move(file)) {}

  std::shared_ptr<const ModelFile> file_;
};

} // namespace quadrel::importer
