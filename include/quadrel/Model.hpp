#pragma once

#include "quadrel/Data.hpp"
#include "quadrel/SessionOptions.hpp"

#include <filesystem>
#include <optional>

namespace quadrel {

namespace detail {
struct ModelState;
}

/// One declared dimension: a size, a name, or neither.
struct Dimension {
  std::optional<std::int64_t> size;
  std::string name;
};

/// An input or an output, as the model declares it.
struct Port {
  std::string name;
  /// As ONNX spells it: "tensor(float)", "seq(tensor(int64))".
  std::string typeName;
  /// Missing if the model does not say, or if Quadrel lacks the type.
  std::optional<DType> dtype;
  /// Missing if the rank is unknown.
  std::optional<std::vector<Dimension>> shape;
  /// An input that has an initializer, which a run may override.
  bool hasDefault = false;
};

/// An ONNX or StableHLO model, a .qdx file that compile() wrote, or a function built by hand.
/// Copies share it, and it is safe from many threads.
class QUADREL_API Model {
public:
  /// Opens the file and its external data, and keeps them open, so they may then be replaced or
  /// deleted. Large weights are read when a variant is compiled, which is an InputError if their
  /// file has been written to meanwhile. Throws an InputError for a bad file.
  static Model load(const std::filesystem::path &path);
  /// Takes a serialised model as a U8 array, and refers to its weights in place. A model with
  /// external data needs the `folder` that holds it.
  static Model parse(const Array &bytes, const std::filesystem::path &folder = {});

  /// The file that it was loaded from, if any, and then those of its external data.
  std::vector<std::filesystem::path> files() const;

  /// Those that a .qdx file was compiled with, or else the defaults. They hold no sizes: a file's
  /// own apply wherever nothing else gives one.
  const SessionOptions &options() const;

  const std::vector<Port> &inputs() const;
  const std::vector<Port> &outputs() const;
  /// A port's place in its list. For an unknown name, throws an InputError that suggests one.
  std::size_t inputIndex(const std::string &name) const;
  std::size_t outputIndex(const std::string &name) const;

  /// Read a port's value from a .pb file, as found in ONNX's test_data_set_N folders.
  Data readInput(std::size_t index, const std::filesystem::path &path) const;
  Data readOutput(std::size_t index, const std::filesystem::path &path) const;

  /// Its ports, metadata and operators, and everything in it that Quadrel does not support.
  std::string toJson() const;
  std::string summary() const;

private:
  friend detail::ModelState;
  explicit Model(std::shared_ptr<const detail::ModelState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::ModelState> state_;
};

} // namespace quadrel
