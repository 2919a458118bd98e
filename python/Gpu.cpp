#include "Gpu.hpp"

#include "quadrel/Error.hpp"
#include "quadrel/GpuArray.hpp"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <variant>

namespace py = pybind11;
using namespace quadrel;

namespace {

// DLPack's structs. Every producer and consumer still takes the unversioned capsule.

struct DlType {
  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  bool operator==(const DlType &) const = default;
};

struct DlTensor {
  void *data = nullptr;
  std::int32_t deviceType = 0;
  std::int32_t device = 0;
  std::int32_t rank = 0;
  DlType type;
  std::int64_t *shape = nullptr;
  std::int64_t *strides = nullptr;
  std::uint64_t byteOffset = 0;
};

struct DlManaged {
  DlTensor tensor;
  void *context = nullptr;
  void (*deleter)(DlManaged *) = nullptr;
};

struct DlVersioned {
  std::uint32_t major, minor;
  void *context;
  void (*deleter)(DlVersioned *);
  std::uint64_t flags;
  DlTensor tensor;
};

/// The functions by which a library, such as PyTorch, exports a tensor with no call into Python.
struct DlExchange {
  std::uint32_t major, minor;
  void *older, *allocate;
  int (*exportTensor)(void *object, DlVersioned **tensor);
  void *importTensor, *viewTensor;
  int (*currentStream)(std::int32_t deviceType, std::int32_t device, void **stream);
};

constexpr std::int32_t dlCpu = 1;
constexpr std::int32_t dlCuda = 2;
constexpr std::int32_t dlPinned = 3;
constexpr const char *unusedName = "dltensor";
constexpr const char *exchangeName = "dlpack_exchange_api";

constexpr std::array<std::pair<DType, DlType>, 18> types{{
    {DType::Bool, {6, 8}},
    {DType::I8, {0, 8}},
    {DType::U8, {1, 8}},
    {DType::I16, {0, 16}},
    {DType::U16, {1, 16}},
    {DType::I32, {0, 32}},
    {DType::U32, {1, 32}},
    {DType::I64, {0, 64}},
    {DType::U64, {1, 64}},
    {DType::F16, {2, 16}},
    {DType::BF16, {4, 16}},
    {DType::F32, {2, 32}},
    {DType::F64, {2, 64}},
    {DType::F8E4M3FN, {10, 8}},
    {DType::F8E4M3FNUZ, {11, 8}},
    {DType::F8E5M2, {12, 8}},
    {DType::F8E5M2FNUZ, {13, 8}},
    {DType::F8E8M0, {14, 8}},
}};

Shape denseStrides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool isDense(const DlTensor &tensor, const Shape &shape) {
  if (tensor.strides == nullptr || std::ranges::count(shape, 0) > 0)
    return true;
  const Shape strides = denseStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] > 1 && tensor.strides[axis] != strides[axis])
      return false;
  return true;
}

template <typename Managed> std::shared_ptr<const void> ownerOf(Managed *managed) {
  return std::shared_ptr<Managed>(managed, [](Managed *used) {
    const py::gil_scoped_acquire gil;
    // An array may be let go while an exception is on its way.
    const py::error_scope pending;
    if (used->deleter != nullptr)
      used->deleter(used);
  });
}

std::optional<DType> typeOf(const DlTensor &tensor) {
  const auto *found = std::ranges::find(types, tensor.type, &std::pair<DType, DlType>::second);
  return found != types.end() ? std::optional(found->first) : std::nullopt;
}

Shape shapeOf(const DlTensor &tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }

void *dataOf(const DlTensor &tensor) {
  return static_cast<std::byte *>(tensor.data) + tensor.byteOffset;
}

/// A tensor on a GPU is taken to be ready on `stream`.
std::variant<GpuArray, Array> fromCapsule(py::capsule capsule, GpuStream stream) {
  if (PyCapsule_IsValid(capsule.ptr(), unusedName) == 0)
    throw py::type_error("expected a DLPack capsule, named 'dltensor', that has not been used");
  auto *managed = capsule.get_pointer<DlManaged>();
  const DlTensor &tensor = managed->tensor;
  const std::optional<DType> type = typeOf(tensor);
  const Shape shape = shapeOf(tensor);
  if (!type)
    throw py::value_error("its elements are of a type that Quadrel lacks");
  if (!isDense(tensor, shape))
    throw py::value_error("it must be contiguous");
  const std::int32_t device = tensor.deviceType;
  if (device != dlCpu && device != dlCuda && device != dlPinned)
    throw py::value_error("it is neither in the host's memory nor in a CUDA GPU's");
  capsule.set_name("used_dltensor");
  if (device != dlCuda)
    return Array(*type, shape, dataOf(tensor), ownerOf(managed));
  return GpuArray(*type, shape, tensor.device, stream, dataOf(tensor), ownerOf(managed));
}

const DlExchange *exchangeOf(py::handle value) {
  static const py::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const py::object capsule = py::getattr(py::type::handle_of(value), name, py::none());
  if (PyCapsule_IsValid(capsule.ptr(), exchangeName) == 0)
    return nullptr;
  const auto *exchange =
      static_cast<DlExchange *>(PyCapsule_GetPointer(capsule.ptr(), exchangeName));
  return exchange->major == 1 ? exchange : nullptr;
}

/// On its library's current stream. Unset unless that library exchanges it as a dense GPU tensor.
std::optional<GpuArray> exchanged(py::handle value) {
  const DlExchange *exchange = exchangeOf(value);
  DlVersioned *managed = nullptr;
  if (exchange == nullptr || exchange->exportTensor(value.ptr(), &managed) != 0) {
    PyErr_Clear();
    return {};
  }
  std::shared_ptr<const void> owner = ownerOf(managed);
  const DlTensor &tensor = managed->tensor;
  const std::optional<DType> type = typeOf(tensor);
  Shape shape = shapeOf(tensor);
  if (tensor.deviceType != dlCuda || !type || !isDense(tensor, shape))
    return {};
  void *stream = nullptr;
  if (exchange->currentStream(dlCuda, tensor.device, &stream) != 0)
    throw py::error_already_set();
  return GpuArray(*type, std::move(shape), tensor.device, reinterpret_cast<GpuStream>(stream),
                  dataOf(tensor), std::move(owner));
}

py::capsule toCapsule(const GpuArray &array) {
  struct Exported {
    GpuArray array;
    Shape shape;
    Shape strides;
    DlManaged managed;
  };
  const auto *type = std::ranges::find(types, array.type(), &std::pair<DType, DlType>::first);
  if (type == types.end())
    throw py::buffer_error("DLPack cannot describe elements of under a byte that are not packed");
  auto *exported = new Exported{array, array.shape(), denseStrides(array.shape())};
  exported->managed = {
      .tensor = {.data = array.data(),
                 .deviceType = dlCuda,
                 .device = array.gpu(),
                 .rank = static_cast<std::int32_t>(array.shape().size()),
                 .type = type->second,
                 .shape = exported->shape.data(),
                 .strides = exported->strides.data()},
      .context = exported,
      .deleter = [](DlManaged *managed) { delete static_cast<Exported *>(managed->context); }};
  // A consumer renames the capsule, and calls the deleter itself.
  const auto destroy = [](PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, unusedName) != 0) {
      auto *managed = static_cast<DlManaged *>(PyCapsule_GetPointer(capsule, unusedName));
      managed->deleter(managed);
    }
  };
  return py::capsule(&exported->managed, unusedName, +destroy);
}

} // namespace

std::optional<GpuArrays> exchangedInputs(py::handle inputs) {
  if (!PyDict_CheckExact(inputs.ptr()) || PyDict_Size(inputs.ptr()) == 0)
    return {};
  GpuArrays arrays;
  for (const auto &[name, value] : py::reinterpret_borrow<py::dict>(inputs)) {
    std::optional<GpuArray> array = py::isinstance<py::str>(name) ? exchanged(value) : std::nullopt;
    if (!array || (!arrays.empty() && array->stream() != arrays.begin()->second.stream()))
      return {};
    arrays.emplace(name.cast<std::string>(), std::move(*array));
  }
  return arrays;
}

void bindGpuArrays(py::module_ &module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  const auto allocate = [](int type, const Shape &shape, int gpu) {
    return GpuArray(static_cast<DType>(type), shape, gpu);
  };
  const auto at = [](int type, const Shape &shape, int gpu, std::uintptr_t address,
                     GpuStream stream) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto *data = reinterpret_cast<void *>(address);
    return GpuArray(static_cast<DType>(type), shape, gpu, stream, data, {});
  };
  py::class_<GpuArray>(module, "GpuArray")
      .def_static("allocate", allocate)
      .def_static("at", at)
      .def("to_capsule", &toCapsule)
      .def_property_readonly("type", [](const GpuArray &array) { return int(array.type()); })
      .def_property_readonly("shape", &GpuArray::shape)
      .def_property_readonly("gpu", &GpuArray::gpu)
      .def_property_readonly(
          "address",
          [](const GpuArray &array) { return reinterpret_cast<std::uintptr_t>(array.data()); })
      .def("write", &GpuArray::write, WithoutGil())
      .def("read", &GpuArray::read, WithoutGil())
      .def("wait", &GpuArray::wait, WithoutGil())
      .def("share", &GpuArray::share)
      .def("share_with", &GpuArray::shareWith, WithoutGil());
  module.def("from_capsule", &fromCapsule);
  module.def("synchronize_gpu", &synchronizeGpu, WithoutGil());
}
