#pragma once

#include "quadrel/graph/Device.hpp"
#include "quadrel/graph/Program.hpp"

namespace quadrel {
namespace detail {
struct GraphState;
}
} // namespace quadrel

namespace poplar {

class FieldRef;

class VertexRef : public detail::Handle {
public:
  FieldRef operator[](const std::string &field) const;
};

/// A field of a vertex, or with an index, one entry of a field that is a list.
class FieldRef {
public:
  FieldRef() = default;
  FieldRef(const VertexRef &vertex, std::string name) : vertex_(vertex), name_(std::move(name)) {}

  FieldRef operator[](std::size_t index) const {
    FieldRef entry = *this;
    entry.indices_.push_back(index);
    return entry;
  }

private:
  friend struct detail::Access;

  VertexRef vertex_;
  std::string name_;
  std::vector<std::size_t> indices_;
};

inline FieldRef VertexRef::operator[](const std::string &field) const { return {*this, field}; }

enum class VariableMappingMethod : std::uint8_t { NONE, LINEAR };

/// A clone has one new element for each of the tensor's, on that one's tile. Under
/// PRESERVE_ORDER_AND_ALIASES, elements that appear twice in the tensor do so in the clone too.
enum class TensorCloneMethod : std::uint8_t {
  PRESERVE_ORDER_AND_ALIASES,
  CREATE_NEW_ORDER,
  PRESERVE_ORDER_UNLESS_ALIASES,
};

/// Only IpuAsmSource matters, and is refused: a file's contents say what else it is.
enum class CodeletFileType : std::uint8_t { Auto, CppSource, Object, IpuAsmSource };

enum class ReplicatedStreamMode : std::uint8_t { REPLICATE, BROADCAST };

enum class SerializationFormat : std::uint8_t { Binary, JSON };

struct VertexPerfEstimate {
  VertexPerfEstimate(std::uint64_t cycles = 0, std::uint64_t flops = 0)
      : cycles(cycles), flops(flops) {}

  std::uint64_t cycles;
  std::uint64_t flops;
};

/// How many copies of a graph run side by side, each on its own chips and with its own data.
struct ReplicationFactor {
  explicit ReplicationFactor(unsigned value) : value(value) {}

  unsigned value;
};

/// Variables and vertices, each on a tile. Copies of a Graph, and its virtual graphs, share them.
/// One thread builds it at a time.
class QUADREL_API Graph {
public:
  /// For each tile, the row-major indices of the tensor's elements that are on it.
  using TileToTensorMapping = std::vector<std::vector<Interval>>;

  /// A field's name, and what it is connected to.
  class ConnectionDesc {
  public:
    ConnectionDesc(std::string field, Tensor tensor)
        : field_(std::move(field)), tensor_(std::move(tensor)) {}
    ConnectionDesc(std::string field, ArrayRef<Tensor> list)
        : field_(std::move(field)), list_(list.begin(), list.end()), isList_(true) {}
    template <typename T, typename = detail::IfNumber<T>>
    ConnectionDesc(std::string field, T value)
        : field_(std::move(field)), value_(1, detail::Number(value)) {}

  private:
    friend class Graph;

    std::string field_;
    Tensor tensor_;
    std::vector<Tensor> list_;
    std::vector<detail::Number> value_;
    bool isList_ = false;
  };

  Graph() : Graph(Target()) {}
  /// The replicas share the target's chips evenly, and getTarget() describes those of one.
  Graph(const Target &target, ReplicationFactor replicas = ReplicationFactor(1));
  explicit Graph(const quadrel::Target &target) : Graph(Target(target)) {}
  Graph(const Device &device, ReplicationFactor replicas = ReplicationFactor(1))
      : Graph(device.getTarget(), replicas) {}

  const Target &getTarget() const;
  /// The same graph, seen through some of its tiles, which are numbered from 0.
  Graph createVirtualGraph(unsigned tilesPerIPU) const;
  Graph createVirtualGraph(unsigned lowerTile, unsigned upperTile) const;
  Graph createVirtualGraph(const std::vector<unsigned> &tilesOfEachIPU) const;
  Graph getTopLevelGraph() const;
  unsigned getReplicationFactor() const;

  // Variables and constants. A variable is zero until it is written.

  Tensor addVariable(const Type &type, ArrayRef<std::size_t> shape,
                     const DebugContext &debugContext = {});
  Tensor addVariable(const Type &type, ArrayRef<std::size_t> shape, VariableMappingMethod method,
                     const DebugContext &debugContext = {});
  /// Every element is the one value, which is stored once.
  template <typename T>
  detail::IfNumber<T, Tensor> addConstant(const Type &type, ArrayRef<std::size_t> shape, T value,
                                          const DebugContext &debugContext = {}) {
    return addNumbers(type, shape, detail::numbersOf(&value, 1), true, debugContext);
  }
  template <typename T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, ArrayRef<T> values,
                     const DebugContext &debugContext = {}) {
    return addNumbers(type, shape, detail::numbersOf(values.data(), values.size()), false,
                      debugContext);
  }
  template <typename = void, typename T, typename Allocator>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape,
                     const std::vector<T, Allocator> &values,
                     const DebugContext &debugContext = {}) {
    return addConstant(type, shape, ArrayRef<T>(values), debugContext);
  }
  template <typename = void, typename T>
  detail::IfNumber<T, Tensor> addConstant(const Type &type, ArrayRef<std::size_t> shape,
                                          const T *values, const DebugContext &debugContext = {}) {
    std::size_t count = 1;
    for (const std::size_t size : shape)
      count *= size;
    return addConstant(type, shape, ArrayRef<T>(values, count), debugContext);
  }
  template <typename T>
  Tensor addConstant(const Type &type, ArrayRef<std::size_t> shape, std::initializer_list<T> values,
                     const DebugContext &debugContext = {}) {
    return addNumbers(type, shape, detail::numbersOf(values.begin(), values.size()),
                      values.size() == 1, debugContext);
  }
  /// An UNSIGNED_INT scalar that holds, in each replica, that replica's number.
  Tensor addReplicationIndexConstant(const DebugContext &debugContext = {});
  /// From the bits of HALF elements.
  Tensor addConstantHalf(const Type &type, ArrayRef<std::size_t> shape, std::uint16_t bits,
                         const DebugContext &debugContext = {}) {
    return addNumbers(type, shape, {&bits, 1, 2, detail::Numbers::Kind::HalfBits}, true,
                      debugContext);
  }
  Tensor clone(const Tensor &tensor, const DebugContext &debugContext = {},
               TensorCloneMethod method = TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);
  Tensor clone(const Type &type, const Tensor &tensor, const DebugContext &debugContext = {},
               TensorCloneMethod method = TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES);

  /// What a tensor or a plain field holds when the engine is loaded. One value sets every element.
  template <typename T, typename Place>
  detail::IfNumber<T> setInitialValue(const Place &place, T value) {
    setNumbers(place, detail::numbersOf(&value, 1), true);
  }
  template <typename T, typename Place>
  void setInitialValue(const Place &place, ArrayRef<T> values) {
    setNumbers(place, detail::numbersOf(values.data(), values.size()), false);
  }
  template <typename T, typename Place>
  void setInitialValue(const Place &place, std::initializer_list<T> values) {
    setInitialValue(place, ArrayRef<T>(values));
  }
  template <typename = void, typename Place, typename T, typename Allocator>
  void setInitialValue(const Place &place, const std::vector<T, Allocator> &values) {
    setInitialValue(place, ArrayRef<T>(values));
  }

  // Tile mappings. Of two for one element, the later wins.

  void setTileMapping(const Tensor &tensor, unsigned tile);
  void setTileMapping(const Tensor &tensor, const TileToTensorMapping &mapping);
  void setTileMapping(const VertexRef &vertex, unsigned tile);
  /// With `requireComplete`, an element that is on no tile of this graph is a MappingError.
  TileToTensorMapping getTileMapping(const Tensor &tensor, bool requireComplete = true) const;
  TileToTensorMapping getTileMapping(const Tensor &tensor, bool *isComplete) const;
  /// Splits intervals of a tensor's indices, and groups those that follow one another in a
  /// variable.
  std::vector<std::vector<Interval>> getSortedContiguousRegions(const Tensor &tensor,
                                                                ArrayRef<Interval> regions) const;

  // Vertices.

  /// Compiles C++ source with clang, or reads a file that popc made. `flags` are a compiler's,
  /// such as "-I folder -DN=3". Returns false if the same codelets were added before.
  bool addCodelets(const std::string &path, CodeletFileType type = CodeletFileType::Auto,
                   const std::string &flags = {});
  bool addCodelets(const std::string &path, const std::string &flags) {
    return addCodelets(path, CodeletFileType::Auto, flags);
  }
  /// The compiler's messages are in the error, and not in the stream.
  bool addCodelets(const std::string &path, CodeletFileType type, const std::string &flags,
                   std::ostream &) {
    return addCodelets(path, type, flags);
  }
  void addCodelets(std::initializer_list<std::string> paths, const std::string &flags = {}) {
    addCodelets(std::vector<std::string>(paths), flags);
  }
  void addCodelets(const std::vector<std::string> &paths, const std::string &flags = {}) {
    for (const std::string &path : paths)
      addCodelets(path, flags);
  }
  /// From source text.
  void addCodelets(std::istream &source, const std::string &flags = {});
  bool hasCodelet(const std::string &vertexType) const;

  ComputeSet addComputeSet(const DebugContext &debugContext = {});
  /// `vertexType` names a class as C++ would: "Sum", "physics::Step<half, 4>".
  VertexRef addVertex(const ComputeSet &computeSet, const std::string &vertexType,
                      ArrayRef<ConnectionDesc> connections = {});
  void connect(const FieldRef &field, const Tensor &tensor);
  /// Each entry of a list.
  void connect(const FieldRef &field, ArrayRef<Tensor> tensors);
  /// To a new constant on the vertex's tile.
  void connect(const FieldRef &field, const detail::Number &value);
  /// The number of entries of a list, or of elements of a plain Vector.
  void setFieldSize(const FieldRef &field, std::size_t size);
  std::size_t getFieldSize(const FieldRef &field) const;
  /// Replaces the estimate from the vertex's instructions. For a Vertex these are one worker's
  /// cycles, and for a MultiVertex the whole tile's.
  void setPerfEstimate(const VertexRef &vertex, std::uint64_t cycles, std::uint64_t flops = 0);
  void setPerfEstimate(const VertexRef &vertex, const VertexPerfEstimate &estimate) {
    setPerfEstimate(vertex, estimate.cycles, estimate.flops);
  }
  void setCycleEstimate(const VertexRef &vertex, std::uint64_t cycles) {
    setPerfEstimate(vertex, cycles);
  }

  Function addFunction(const program::Program &body);

  // The host and Streaming Memory. A handle is the name that an Engine knows each of these by.

  DataStream addHostToDeviceFIFO(const std::string &handle, const Type &type, std::size_t elements,
                                 ReplicatedStreamMode mode = ReplicatedStreamMode::REPLICATE,
                                 const OptionFlags &options = {});
  DataStream addDeviceToHostFIFO(const std::string &handle, const Type &type, std::size_t elements,
                                 const OptionFlags &options = {});
  RemoteBuffer addRemoteBuffer(const std::string &handle, const Type &type, std::size_t elements,
                               std::size_t repeats = 1, bool rearrangeOnHost = false,
                               bool optimiseMemory = false);
  void createHostWrite(const std::string &handle, const Tensor &tensor,
                       bool rearrangeOnHost = false);
  void createHostRead(const std::string &handle, const Tensor &tensor,
                      bool rearrangeOnHost = false);

  /// Lists the variables and compute sets as JSON, in either format. Nothing reads it back.
  void serialize(std::ostream &stream, SerializationFormat format) const;
  /// Graphviz drawings of which variables each compute set, or each vertex, reads and writes.
  void outputComputeGraph(std::ostream &stream, ArrayRef<program::Program> programs = {}) const;
  void outputVertexGraph(std::ostream &stream, ArrayRef<program::Program> programs = {}) const;

private:
  friend struct detail::Access;

  explicit Graph(std::shared_ptr<const detail::GraphState> state) : state_(std::move(state)) {}
  Tensor addNumbers(const Type &type, ArrayRef<std::size_t> shape, const detail::Numbers &values,
                    bool repeated, const DebugContext &debugContext);
  void setNumbers(const Tensor &tensor, const detail::Numbers &values, bool repeated);
  void setNumbers(const FieldRef &field, const detail::Numbers &values, bool repeated);

  std::shared_ptr<const detail::GraphState> state_;
};

/// Times `program` in place. The result, on `tile`, is the low and the high word of its cycles.
QUADREL_API Tensor cycleCount(Graph &graph, program::Sequence &program, unsigned tile,
                              SyncType syncType = SyncType::INTERNAL,
                              const DebugContext &debugContext = {});
inline Tensor cycleCount(Graph &graph, program::Sequence &program, unsigned tile,
                         const DebugContext &debugContext) {
  return cycleCount(graph, program, tile, SyncType::INTERNAL, debugContext);
}
/// Appends a step that records the cycles since the engine was loaded, in the same form.
QUADREL_API Tensor cycleStamp(Graph &graph, program::Sequence &program, unsigned tile,
                              SyncType syncType = SyncType::INTERNAL,
                              const DebugContext &debugContext = {});

/// With `inv`, `div0` or `oflo`, a run on the simulator ends in a RunError when an invalid
/// operation, a division by zero or an overflow puts a NaN or an infinity in a tensor. `esr` and
/// `nanoo` concern halves, which always round to nearest and overflow to infinity. So a graph that
/// has halves is refused if `esr` is set, or `oflo` is not.
struct FloatingPointBehaviour {
  FloatingPointBehaviour(bool inv = true, bool div0 = true, bool oflo = true, bool esr = true,
                         bool nanoo = true)
      : inv(inv), div0(div0), oflo(oflo), esr(esr), nanoo(nanoo) {}

  bool inv, div0, oflo, esr, nanoo;
};

/// It holds from this step on, and in later runs. At first nothing is trapped.
QUADREL_API void setFloatingPointBehaviour(Graph &graph, program::Sequence &program,
                                           const FloatingPointBehaviour &behaviour,
                                           const DebugContext &debugContext = {});
/// Sets `esr` alone.
QUADREL_API void setStochasticRounding(Graph &graph, program::Sequence &program, bool isOn,
                                       const DebugContext &debugContext = {});

/// Compiles sources into one file for Graph::addCodelets, which then needs no clang. It is what
/// `popc` does.
QUADREL_API void precompileCodelets(const std::vector<std::string> &sources,
                                    const std::vector<std::string> &flags,
                                    const std::string &output);

} // namespace poplar

namespace quadrel {
using poplar::CodeletFileType;
using poplar::cycleCount;
using poplar::cycleStamp;
using poplar::FieldRef;
using poplar::FloatingPointBehaviour;
using poplar::Graph;
using poplar::precompileCodelets;
using poplar::ReplicatedStreamMode;
using poplar::ReplicationFactor;
using poplar::SerializationFormat;
using poplar::setFloatingPointBehaviour;
using poplar::setStochasticRounding;
using poplar::TensorCloneMethod;
using poplar::VariableMappingMethod;
using poplar::VertexPerfEstimate;
using poplar::VertexRef;
} // namespace quadrel
