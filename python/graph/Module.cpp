// quadrel.graph: tensors, graphs and engines. python/quadrel/graph.pyi describes it.
#include "Casters.hpp"
#include "Support.hpp"
#include "quadrel/Report.hpp"

#include <pybind11/numpy.h>

#include <sstream>

using namespace quadrel;
using namespace quadrel::python;
using namespace py::literals;

namespace {

using Sizes = std::vector<size_t>;

/// What NumPy's arrays need to know of a stream, a host read or write, or a remote buffer's row.
struct Ending {
  Type type;
  Sizes shape;
  bool toHost = false;
};

/// By kind, and by name.
using Endings = std::map<std::pair<std::string, std::string>, Ending>;

struct PyGraph : Graph {
  std::shared_ptr<Endings> endings = std::make_shared<Endings>();

  PyGraph part(const Graph &graph) const { return {graph, endings}; }
};

py::dtype dtypeOf(Type type) {
  constexpr std::string_view codes = "?bbBhHiIlLlLef";
  return py::dtype(std::string(1, codes[static_cast<int>(type.id())]));
}

py::array numbersIn(const py::object &values) {
  py::array array = py::module_::import("numpy").attr("asarray")(values);
  if (std::string_view("biuf").find(array.dtype().kind()) == std::string_view::npos)
    throw TypeError("expected numbers, found " + std::string(py::str(array.dtype())));
  return array;
}

/// A dense array of a type, from anything whose values that type holds, or rounds if it is a float.
py::array arrayOf(const py::object &values, Type type) {
  const py::module_ numpy = py::module_::import("numpy");
  const py::array given = numbersIn(values);
  py::array array = given.attr("astype")(dtypeOf(type), "order"_a = "C", "copy"_a = false);
  if (!type.isFloatingPoint() && !numpy.attr("array_equal")(given, array).cast<bool>())
    throw TypeError("the values do not all fit " + type.toString());
  return array;
}

/// Calls `use` with one number, or with a list of them.
template <typename Use> auto withNumbers(const py::object &values, const Use &use) {
  const py::array given = numbersIn(values);
  const auto as = [&]<typename T>(T) {
    const py::array_t<T, py::array::c_style | py::array::forcecast> array(given);
    return array.ndim() == 0 ? use(*array.data()) : use(ArrayRef<T>(array.data(), array.size()));
  };
  if (given.dtype().kind() == 'u')
    return as(std::uint64_t{});
  return given.dtype().kind() == 'i' ? as(std::int64_t{}) : as(double{});
}

class PyEngine {
public:
  PyEngine(const PyGraph &graph, const std::vector<program::Program> &programs,
           const OptionFlags &options)
      : engine(interruptibly([&] { return compileGraph(graph, programs, options); })),
        endings_(*graph.endings), replicas_(graph.getReplicationFactor()) {}

  Engine engine;

  void connect(const std::string &name, const py::array &buffer) {
    const Ending &ending = find("stream", name);
    if (!buffer.dtype().equal(dtypeOf(ending.type)) || (buffer.flags() & py::array::c_style) == 0 ||
        (ending.toHost && !buffer.writeable()))
      throw StreamError("stream '" + name + "' needs a dense" +
                        (ending.toHost ? ", writable" : "") + " array of " +
                        std::string(py::str(dtypeOf(ending.type))));
    char *begin = static_cast<char *>(const_cast<void *>(buffer.data()));
    engine.connectStream(name, begin, begin + buffer.nbytes());
    connected_[name] = buffer;
  }

  void connectCallback(const std::string &name, const py::function &callback) {
    engine.connectStreamToCallback(name, [this, name, &ending = find("stream", name)](void *data) {
      const py::gil_scoped_acquire gil;
      const py::object function = connected_[name];
      if (ending.toHost) {
        function(py::array(dtypeOf(ending.type), ending.shape, data));
        return;
      }
      const py::array given = exactly(function(), ending, 1, name);
      std::memcpy(data, given.data(), given.nbytes());
    });
    connected_[name] = callback;
  }

  void write(const std::string &name, const py::object &values) {
    engine.writeTensor(name, exactly(values, find("host write", name), replicas_, name).data());
  }

  py::array read(const std::string &name) {
    const Ending &ending = find("host read", name);
    Sizes shape = ending.shape;
    if (replicas_ > 1)
      shape.insert(shape.begin(), replicas_);
    py::array array(dtypeOf(ending.type), shape);
    engine.readTensor(name, array.mutable_data());
    return array;
  }

  void store(const py::object &values, const std::string &name, size_t row, unsigned replica) {
    engine.copyToRemoteBuffer(exactly(values, find("remote buffer", name), 1, name).data(), name,
                              row, replica);
  }

  py::array fetch(const std::string &name, size_t row, unsigned replica) {
    const Ending &ending = find("remote buffer", name);
    py::array array(dtypeOf(ending.type), ending.shape);
    engine.copyFromRemoteBuffer(name, array.mutable_data(), row, replica);
    return array;
  }

private:
  const Ending &find(const std::string &kind, const std::string &name) const {
    const auto found = endings_.find({kind, name});
    if (found == endings_.end())
      throw StreamError("there is no " + kind + " named '" + name + "'");
    return found->second;
  }

  static py::array exactly(const py::object &values, const Ending &ending, size_t count,
                           const std::string &name) {
    py::array array = arrayOf(values, ending.type);
    for (const size_t size : ending.shape)
      count *= size;
    if (array.size() != count)
      throw StreamError("'" + name + "' takes " + std::to_string(count) +
                        " elements, and is given " + std::to_string(array.size()));
    return array;
  }

  Endings endings_;
  size_t replicas_;
  std::map<std::string, py::object> connected_;
};

py::object reportOf(Report report) {
  return py::module_::import("quadrel").attr("Report")(std::move(report));
}

/// NumPy's integers and slices.
Tensor subscript(Tensor tensor, const py::object &key) {
  const py::tuple keys =
      py::isinstance<py::tuple>(key) ? py::tuple(key) : py::make_tuple(key).cast<py::tuple>();
  if (keys.size() > tensor.rank())
    throw IndexError("a tensor of shape " + tensor.shapeToString() + " takes at most " +
                     std::to_string(tensor.rank()) + " indices, and is given " +
                     std::to_string(keys.size()));
  unsigned axis = 0;
  for (const py::handle &each : keys) {
    const auto size = static_cast<py::ssize_t>(tensor.dim(axis));
    if (!py::isinstance<py::slice>(each)) {
      const auto index = py::module_::import("operator").attr("index")(each).cast<py::ssize_t>();
      if (index < -size || index >= size)
        throw py::index_error("index " + std::to_string(index) + " is not within dimension " +
                              std::to_string(axis) + " of shape " + tensor.shapeToString());
      tensor = tensor.dimRoll(axis)[(index + size) % size];
      continue;
    }
    py::ssize_t start = 0, stop = 0, step = 0, count = 0;
    if (!each.cast<py::slice>().compute(size, &start, &stop, &step, &count))
      throw py::error_already_set();
    if (step < 0) {
      tensor = tensor.reverse(axis);
      start = size - 1 - start;
    }
    step = std::min(std::abs(step), size + 1);
    tensor = tensor.slice(start, count == 0 ? start : start + ((count - 1) * step) + 1, axis)
                 .subSample(step, axis);
    ++axis;
  }
  return tensor;
}

void bindTensors(py::module_ &module) {
  py::class_<Type>(module, "Type")
      .def("__repr__", &Type::toString, checkedSelf)
      .def("__eq__", &Type::operator==, py::is_operator(), checkedSelf)
      .def("__hash__", [](Type type) { return static_cast<int>(type.id()); })
      .def_property_readonly("dtype", &dtypeOf);
  int id = 0;
  for (const char *name :
       {"BOOL", "CHAR", "SIGNED_CHAR", "UNSIGNED_CHAR", "SHORT", "UNSIGNED_SHORT", "INT",
        "UNSIGNED_INT", "LONG", "UNSIGNED_LONG", "LONGLONG", "UNSIGNED_LONGLONG", "HALF", "FLOAT"})
    module.attr(name) = Type(static_cast<Type::Id>(id++));

  py::class_<Tensor>(module, "Tensor")
      .def_property_readonly("element_type", &Tensor::elementType, checkedSelf)
      .def_property_readonly("shape",
                             [](const Tensor &t) { return py::tuple(py::cast(t.shape())); })
      .def_property_readonly("num_elements", &Tensor::numElements, checkedSelf)
      .def("__getitem__", &subscript)
      .def("__len__", [](const Tensor &t) { return t.dim(0); })
      .def("__repr__",
           [](const Tensor &t) { return t.elementType().toString() + t.shapeToString(); })
      .def("slice", py::overload_cast<size_t, size_t, unsigned>(&Tensor::slice, py::const_),
           "begin"_a, "end"_a, "dimension"_a = 0)
      .def("sub_sample", &Tensor::subSample, checkedSelf)
      .def("reverse", &Tensor::reverse, checkedSelf)
      .def("reshape", &Tensor::reshape, checkedSelf)
      .def("flatten", py::overload_cast<>(&Tensor::flatten, py::const_), checkedSelf)
      .def("expand", &Tensor::expand, checkedSelf)
      .def("squeeze", &Tensor::squeeze, checkedSelf)
      .def("broadcast", &Tensor::broadcast, checkedSelf)
      .def("dim_shuffle", &Tensor::dimShuffle, checkedSelf)
      .def("transpose", &Tensor::transpose, checkedSelf)
      .def("reinterpret", &Tensor::reinterpret, checkedSelf);
  module.def("concat", py::overload_cast<ArrayRef<Tensor>, unsigned>(&concat), "tensors"_a,
             "dimension"_a = 0);
  module.def("append", &append, "first"_a, "second"_a, "dimension"_a = 0);
}

void bindDevices(py::module_ &module) {
  py::class_<DeviceTarget>(module, "Target")
      .def_property_readonly("num_ipus", &DeviceTarget::getNumIPUs, checkedSelf)
      .def_property_readonly("tiles_per_ipu", &DeviceTarget::getTilesPerIPU, checkedSelf)
      .def_property_readonly("num_tiles", &DeviceTarget::getNumTiles, checkedSelf)
      .def_property_readonly("num_worker_contexts", &DeviceTarget::getNumWorkerContexts,
                             checkedSelf)
      .def_property_readonly("bytes_per_tile", &DeviceTarget::getBytesPerTile, checkedSelf)
      .def_property_readonly("tile_clock_frequency", &DeviceTarget::getTileClockFrequency,
                             checkedSelf);
  const auto make = [](const std::string &target, std::optional<unsigned> chips,
                       std::optional<unsigned> tiles) {
    IPUModel model(target.c_str());
    model.numIPUs = chips.value_or(model.numIPUs);
    model.tilesPerIPU = tiles.value_or(model.tilesPerIPU);
    return model.createDevice();
  };
  py::class_<Device>(module, "Device")
      .def(py::init(make), "target"_a = "ipu2", "num_ipus"_a = py::none(),
           "tiles_per_ipu"_a = py::none())
      .def_property_readonly("target", &Device::getTarget, py::return_value_policy::copy,
                             checkedSelf);
}

using Mapping = std::vector<std::vector<std::pair<size_t, size_t>>>;

void connect(Graph &graph, const FieldRef &field, const py::handle &to) try {
  if (py::isinstance<Tensor>(to))
    graph.connect(field, to.cast<Tensor>());
  else if (py::isinstance<py::sequence>(to))
    graph.connect(field, ArrayRef<Tensor>(to.cast<std::vector<Tensor>>()));
  else
    std::visit([&](auto value) { graph.connect(field, quadrel::detail::Number(value)); },
               to.cast<AnyNumber>());
} catch (const py::cast_error &) {
  throw TypeError("a field is connected to a tensor, a list of tensors or a number, not " +
                  std::string(py::repr(to)) + ": set_initial_value gives a plain field its values");
}

void bindVariables(py::class_<PyGraph, Graph> &graph) {
  const auto name = "name"_a = "";
  const auto addVariable = [](Graph &self, Type type, const Sizes &shape, const std::string &own,
                              bool linear) {
    return self.addVariable(type, shape, static_cast<VariableMappingMethod>(linear), own);
  };
  const auto addConstant = [](Graph &self, Type type, const Sizes &shape, const py::object &values,
                              const std::string &own) {
    return withNumbers(arrayOf(values, type),
                       [&](auto numbers) { return self.addConstant(type, shape, numbers, own); });
  };
  const auto setMapping = [](Graph &self, const Tensor &tensor, const Mapping &given) {
    Graph::TileToTensorMapping mapping(given.size());
    for (size_t tile = 0; tile < given.size(); ++tile)
      for (const auto &[begin, end] : given[tile])
        mapping[tile].emplace_back(begin, end);
    self.setTileMapping(tensor, mapping);
  };
  const auto getMapping = [](const Graph &self, const Tensor &tensor) {
    Mapping mapping;
    for (const std::vector<Interval> &intervals : self.getTileMapping(tensor)) {
      mapping.emplace_back();
      for (const Interval &interval : intervals)
        mapping.back().emplace_back(interval.begin(), interval.end());
    }
    return mapping;
  };
  const auto setValue = [](Graph &self, const std::variant<Tensor, FieldRef> &place,
                           const py::object &values) {
    std::visit(
        [&](const auto &own) {
          withNumbers(values, [&](auto numbers) { self.setInitialValue(own, numbers); });
        },
        place);
  };
  graph.def("add_variable", addVariable, "type"_a, "shape"_a, name, "linear"_a = false)
      .def("add_constant", addConstant, "type"_a, "shape"_a, "values"_a, name)
      .def("add_replication_index_constant", &Graph::addReplicationIndexConstant, name)
      .def(
          "clone",
          [](Graph &self, const Tensor &tensor, const std::string &own) {
            return self.clone(tensor, own);
          },
          "tensor"_a, name)
      .def("set_initial_value", setValue)
      .def("set_tile_mapping", py::overload_cast<const Tensor &, unsigned>(&Graph::setTileMapping),
           checkedSelf)
      .def("set_tile_mapping",
           py::overload_cast<const VertexRef &, unsigned>(&Graph::setTileMapping), checkedSelf)
      .def("set_tile_mapping", setMapping)
      .def("get_tile_mapping", getMapping)
      .def("map_linearly", py::overload_cast<Graph &, const Tensor &>(&util::mapTensorLinearly),
           checkedSelf);
}

void bindVertices(py::module_ &module, py::class_<PyGraph, Graph> &graph) {
  py::class_<FieldRef>(module, "FieldRef").def("__getitem__", &FieldRef::operator[], checkedSelf);
  py::class_<VertexRef>(module, "VertexRef")
      .def("__getitem__", &VertexRef::operator[], checkedSelf);
  const auto addFile = [](Graph &self, const py::object &path, const std::string &flags) {
    self.addCodelets(py::module_::import("os").attr("fsencode")(path).cast<std::string>(), flags);
  };
  const auto addSource = [](Graph &self, const std::string &text, const std::string &flags) {
    std::istringstream source(text);
    self.addCodelets(source, flags);
  };
  const auto addVertex = [](Graph &self, const ComputeSet &set, const std::string &type,
                            const py::kwargs &fields) {
    const VertexRef vertex = self.addVertex(set, type);
    for (const auto &[field, to] : fields)
      connect(self, vertex[field.cast<std::string>()], to);
    return vertex;
  };
  graph.def("add_codelets", addFile, "path"_a, "flags"_a = "")
      .def("add_codelets_source", addSource, "text"_a, "flags"_a = "")
      .def("add_compute_set", &Graph::addComputeSet, "name"_a = "")
      .def("add_vertex", addVertex)
      .def("connect", &connect)
      .def("set_field_size", &Graph::setFieldSize, checkedSelf)
      .def("set_perf_estimate",
           py::overload_cast<const VertexRef &, std::uint64_t, std::uint64_t>(
               &Graph::setPerfEstimate),
           "vertex"_a, "cycles"_a, "flops"_a = 0)
      .def("add_function", &Graph::addFunction, checkedSelf);
}

void bindEndings(py::class_<PyGraph, Graph> &graph) {
  const auto addInput = [](PyGraph &self, const std::string &name, Type type, size_t elements,
                           bool broadcast) {
    DataStream stream = self.addHostToDeviceFIFO(name, type, elements,
                                                 static_cast<ReplicatedStreamMode>(broadcast));
    (*self.endings)[{"stream", name}] = {type, {elements}};
    return stream;
  };
  const auto addOutput = [](PyGraph &self, const std::string &name, Type type, size_t elements) {
    DataStream stream = self.addDeviceToHostFIFO(name, type, elements);
    (*self.endings)[{"stream", name}] = {type, {elements}, true};
    return stream;
  };
  const auto addBuffer = [](PyGraph &self, const std::string &name, Type type, size_t elements,
                            size_t repeats) {
    RemoteBuffer buffer = self.addRemoteBuffer(name, type, elements, repeats);
    (*self.endings)[{"remote buffer", name}] = {type, {elements}};
    return buffer;
  };
  const auto addRead = [](PyGraph &self, const std::string &name, const Tensor &tensor) {
    self.createHostRead(name, tensor);
    (*self.endings)[{"host read", name}] = {tensor.elementType(), tensor.shape()};
  };
  const auto addWrite = [](PyGraph &self, const std::string &name, const Tensor &tensor) {
    self.createHostWrite(name, tensor);
    (*self.endings)[{"host write", name}] = {tensor.elementType(), tensor.shape()};
  };
  graph
      .def("add_host_to_device_fifo", addInput, "handle"_a, "type"_a, "elements"_a,
           "broadcast"_a = false)
      .def("add_device_to_host_fifo", addOutput, "handle"_a, "type"_a, "elements"_a)
      .def("add_remote_buffer", addBuffer, "handle"_a, "type"_a, "elements"_a, "repeats"_a = 1)
      .def("create_host_read", addRead)
      .def("create_host_write", addWrite);
}

void bindGraphs(py::module_ &module) {
  const py::class_<Graph> base(module, "_Graph");
  py::class_<PyGraph, Graph> graph(module, "Graph");
  const auto make = [](const Device &device, unsigned replicas) {
    return PyGraph{Graph(device, ReplicationFactor(replicas))};
  };
  const auto makePart = [](const PyGraph &self, unsigned lower, unsigned upper) {
    return self.part(self.createVirtualGraph(lower, upper));
  };
  graph.def(py::init(make), "device"_a, "replicas"_a = 1)
      .def_property_readonly("target", &Graph::getTarget, py::return_value_policy::copy,
                             checkedSelf)
      .def_property_readonly("replication_factor", &Graph::getReplicationFactor, checkedSelf)
      .def("create_virtual_graph", makePart);
  bindVariables(graph);
  bindVertices(module, graph);
  bindEndings(graph);
}

void bindEngines(py::module_ &module) {
  using Programs = std::variant<program::Program, std::vector<program::Program>>;
  static constexpr auto listOf = [](const Programs &programs) {
    return programs.index() == 0 ? std::vector{std::get<0>(programs)} : std::get<1>(programs);
  };
  const auto make = [](const PyGraph &graph, const Programs &programs, const OptionFlags &options) {
    return std::make_unique<PyEngine>(graph, listOf(programs), options);
  };
  const auto run = [](PyEngine &self, unsigned program) {
    interruptibly([&] {
      self.engine.run(program);
      return true;
    });
  };
  const auto summary = [](const PyEngine &self, const OptionFlags &options) {
    std::ostringstream text;
    self.engine.printProfileSummary(text, options);
    return textOf(text.str());
  };
  py::class_<PyEngine>(module, "Engine")
      .def(py::init(make), "graph"_a, "programs"_a, "options"_a = py::dict())
      .def("load", [](PyEngine &self, const Device &device) { self.engine.load(device); })
      .def("run", run, "program"_a = 0)
      .def("connect_stream", &PyEngine::connect, "handle"_a, "buffer"_a.noconvert())
      .def("connect_stream_to_callback", &PyEngine::connectCallback, checkedSelf)
      .def("write_tensor", &PyEngine::write, checkedSelf)
      .def("read_tensor", &PyEngine::read, checkedSelf)
      .def("copy_to_remote_buffer", &PyEngine::store, "values"_a, "handle"_a, "row"_a,
           "replica"_a = 0)
      .def("copy_from_remote_buffer", &PyEngine::fetch, "handle"_a, "row"_a, "replica"_a = 0)
      .def("report", [](const PyEngine &self) { return reportOf(self.engine.report()); })
      .def("profile_summary", summary, "options"_a = py::dict());
  module.def("check_graph", [](const Graph &graph, const Programs &programs) {
    return reportOf(interruptibly([&] { return checkGraph(graph, listOf(programs)); }));
  });
}

} // namespace

PYBIND11_MODULE(graph, module) {
  module.doc() = "Variables and vertices that are mapped to tiles by hand, and programs for them.";
  py::register_local_exception_translator(translate);
  bindTensors(module);
  bindDevices(module);
  bindPrograms(module);
  bindGraphs(module);
  bindEngines(module);
  bindLibrary(module);
}
