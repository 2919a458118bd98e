// A model runs as a chain of segments, each a function of static shapes. Nearly all models are one
// segment. Where data decides a size, a segment ends by computing that size, and the next is
// imported knowing it. A session runs a model like this:
//
//   Bindings bindings{inputs, runNumber};
//   for (;;) {
//     const Segment &segment = /* a kept one that serves(bindings), or model.import(bindings) */;
//     segment.checkIndices(bindings);
//     /* write segment.argument(i, bindings) for each parameter, execute, read every output */
//     if (auto outputs = segment.finish(results, bindings))
//       return *outputs;
//   }
#pragma once

#include "lib/frontend/Growth.hpp"
#include "lib/ir/Module.hpp"
#include "quadrel/Data.hpp"

namespace quadrel::frontend {

/// A run so far. Where there is no data, as in `check`, an array may be a placeholder.
struct Bindings {
  /// One for each of FrontEnd::inputs(). None leaves out an optional input or keeps a default.
  /// Arrays have their logical types, storage-only ones included.
  std::vector<Data> inputs;
  /// The inputs that lie in buffers on the device. They are placeholders here, so a segment checks
  /// their indices itself, and ends where one of their values decides a shape.
  std::set<size_t> buffered;
  /// If set, each open axis of `inputs` has the capacity as its extent.
  std::optional<Growth> growth;
  int64_t length = 0;
  /// Counts the session's runs, so that random ops differ between them.
  uint64_t run = 0;
  /// For the random ops that have no seed of their own.
  uint64_t seed = 0;
  /// Whether gradients will be taken. None of FrontEnd::weights() is then folded, and the next
  /// value of one that a step updates is an output under its name.
  bool isTraining = false;
  /// What the earlier segments decided, and what they handed on. Segment::finish appends to these.
  std::vector<Array> decisions;
  std::vector<Array> carried;
};

/// The type that carries `type` in a module.
constexpr DType carrierOf(DType type) { return isStorageOnly(type) ? DType::U8 : type; }

/// An array that has a type and no bytes.
inline Array placeholder(DType type, Shape shape) { return {type, std::move(shape), nullptr, {}}; }
inline bool isPlaceholder(const Array &array) {
  return array.data() == nullptr && array.size() > 0;
}

struct Segment {
  /// Where a parameter's value comes from.
  struct Source {
    /// RunCounter is Bindings::run. SeededCounter also depends on Bindings::seed. Length is
    /// Bindings::length, as an i64 scalar.
    enum class Kind : std::uint8_t { Input, Carried, RunCounter, SeededCounter, Length };
    Kind kind = Kind::Input;
    /// In Bindings::inputs or Bindings::carried.
    size_t index = 0;
    /// In the input's tensors.
    size_t element = 0;
  };
  /// One of the model's outputs: the logical types of the function's outputs that make it up.
  struct Output {
    Data::Kind kind = Data::Kind::Tensor;
    std::vector<DType> types;
  };
  /// A small value that the rest of the model's shapes depend on.
  struct Decision {
    /// The node that needs it.
    std::string node;
    /// What `check` may assume, having no data: the worst case, where there is one.
    std::optional<Array> assumed;
  };
  /// An input whose elements must lie in [-rows, rows).
  struct IndexCheck {
    Source source;
    int64_t rows = 0;
    std::string input;
    std::string node;

    /// The error for an element that does not, whether the host or a GPU has looked at it.
    std::string fault(int64_t position, int64_t index) const;
  };

  /// Storage-only types are U8 in it. The first segment's parameters start with every tensor of
  /// the inputs that were given, in order. The outputs are the model's, flattened, or else the
  /// decision and then the carried values. If there are `faults`, one more output ends the list.
  ir::Module module;
  std::vector<Source> parameters;
  /// Set in every segment but the last.
  std::optional<Decision> decision;
  /// Set in the last segment.
  std::vector<Output> outputs;
  /// With Bindings::growth: the open axes of those, and the lengths for which the segment holds.
  /// An output that is an input with more appended is a scatter into that input.
  std::vector<OpenAxis> openOutputs;
  int64_t leastLength = 0;
  int64_t mostLength = INT64_MAX;
  /// The last output, an i32 scalar, is 0, or 1 + the index of the message of what went wrong.
  std::vector<std::string> faults;
  std::vector<IndexCheck> indexChecks;
  /// What it was imported for. Only the inputs whose values decided a shape are not placeholders.
  Bindings key;

  const ir::Function &function() const { return *module.function; }
  /// Whether this is what import(bindings) would give.
  bool serves(const Bindings &bindings) const;
  /// Throws an InputError if an input holds an index outside its table. Skips placeholders.
  void checkIndices(const Bindings &bindings) const;
  Array argument(size_t parameter, const Bindings &bindings) const;
  /// Takes all the function's outputs. Throws an InputError for a fault. Gives the model's outputs
  /// after the last segment, and otherwise moves `bindings` on to the next.
  std::optional<std::vector<Data>> finish(std::vector<Array> results, Bindings &bindings) const;
  /// Moves `bindings` past a segment that is not the last, with no data, on what is assumed. Throws
  /// an InputError if nothing can be.
  void assume(Bindings &bindings) const;
};

} // namespace quadrel::frontend
