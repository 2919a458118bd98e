#pragma once

#include "lib/frontend/Segment.hpp"
#include "lib/storage/ByteRange.hpp"
#include "quadrel/Model.hpp"

namespace quadrel::frontend {

/// An input or an output, as the model declares it. A sequence's shape is that of its elements.
struct Port : quadrel::Port {
  bool isSequence = false;
  bool isOptional = false;
  /// For seeding an input: it indexes a table of this many rows.
  std::optional<int64_t> tableRows;
  /// For seeding an input: it is a mask, so ones make sense.
  bool isMask = false;
  /// For an input: it stays on the device between runs.
  bool isResident = false;
  /// For an output: the resident input that it becomes in the next run.
  std::optional<size_t> overwrites;
};

/// What `quadrel inspect` says of a model. A front end leaves out what its format lacks.
struct Description {
  /// For people, with its version: "ONNX IR 10".
  std::string format;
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

/// A model as a .qdx file holds it.
struct Packed {
  /// The file's section for `model`, by whose name a reader knows the front end.
  std::string section;
  /// In the front end's own format, with each large tensor replaced by its place in `data`.
  std::string model;
  /// The pieces of one run of bytes, which refer to the weights where they are.
  std::vector<ByteRange> data;
};

/// A model in some format: a signature, and a module for given sizes. It is safe from many threads.
/// What is invalid gives an InputError; what is valid but beyond Quadrel gives Unsupported.
class FrontEnd {
public:
  virtual ~FrontEnd() = default;

  virtual const std::vector<Port> &inputs() const = 0;
  virtual const std::vector<Port> &outputs() const = 0;
  virtual const Description &description() const = 0;
  /// Throws Unsupported, naming everything in Description::unsupported, if there is anything.
  virtual void requireSupported() const {}

  /// The next segment of a run. It checks the inputs against their ports. An input's value is read
  /// only if it decides a shape, and a placeholder there is an InputError that names it. All the
  /// segments of a model share its Weights.
  virtual Segment import(const Bindings &bindings) const = 0;

  /// Those that have names of their own, and so can be trained.
  virtual std::vector<std::shared_ptr<const ir::Weight>> weights() const { return {}; }
  /// The files that it reads, the model's own first.
  virtual std::vector<std::filesystem::path> files() const { return {}; }
  /// Frees the copies of weights that were kept for repeated reading. See ir::Weight::array().
  virtual void releaseWeights() const {}
  /// Each tensor in Packed::data starts at a multiple of `alignment`. A format that names its files
  /// of data calls that one `location`.
  virtual Packed pack(const std::string &location, int64_t alignment) const = 0;
};

} // namespace quadrel::frontend
