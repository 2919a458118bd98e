// Reads tensors: a model's weights, and ONNX's test data.

#include "lib/ir/lowerings/LowBit.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/Context.hpp"
#include "onnx-import/file/Outline.hpp"
#include "onnx-import/file/Reader.hpp"

#include <onnx/onnx-data.pb.h>

#include <charconv>
#include <cstring>

namespace quadrel::importer {
namespace {

/// Elements packed in each byte of a file.
int64_t packingOf(DType type) { return ceilDiv(8, bitsOf(type)); }

int64_t storedBytes(const TensorType &type) {
  return ceilDiv(type.byteSize(), packingOf(type.dtype));
}

void checkStoredBytes(const TensorType &type, int64_t found) {
  if (found != storedBytes(type))
    fail("expected {} bytes for {}, found {}", storedBytes(type), toString(type), found);
}

/// Copies a file's bytes, giving each element at least a byte.
Array unpack(const TensorType &type, const void *stored) {
  Array array(carrierOf(type.dtype), type.shape);
  const int64_t packing = packingOf(type.dtype);
  const int64_t width = 8 / packing;
  const auto *from = static_cast<const std::uint8_t *>(stored);
  const std::span to(reinterpret_cast<std::uint8_t *>(array.data()), array.byteSize());
  if (packing > 1) {
    for (size_t i = 0; i < to.size(); ++i)
      to[i] = (from[i * width / 8] >> (i * width % 8)) & ((1 << width) - 1);
  } else if (type.dtype == DType::Bool) {
    std::transform(from, from + to.size(), to.begin(), [](std::uint8_t byte) { return byte != 0; });
  } else if (!to.empty()) {
    std::memcpy(to.data(), from, to.size());
  }
  return array;
}

/// The low `width` bytes of each number.
template <typename Numbers> std::string lowBytes(const Numbers &numbers, size_t width) {
  std::string bytes;
  bytes.reserve(numbers.size() * width);
  for (const auto number : numbers)
    bytes.append(reinterpret_cast<const char *>(&number), width);
  return bytes;
}

std::string typedField(const onnx::TensorProto &tensor, DType type) {
  switch (type) {
  case DType::F32:
    return lowBytes(tensor.float_data(), 4);
  case DType::F64:
    return lowBytes(tensor.double_data(), 8);
  case DType::I64:
    return lowBytes(tensor.int64_data(), 8);
  case DType::U32:
  case DType::U64:
    return lowBytes(tensor.uint64_data(), sizeOf(type));
  default:
    return lowBytes(tensor.int32_data(), sizeOf(type));
  }
}

TensorType typeOf(const onnx::TensorProto &tensor) {
  TensorType type{typeFromCode(tensor.data_type()), {tensor.dims().begin(), tensor.dims().end()}};
  checkShape(type.shape);
  return type;
}

/// Where a tensor's bytes lie. An empty location is the model itself.
struct Extent {
  std::string location;
  int64_t offset = 0;
};

std::optional<Extent> findExtent(const onnx::TensorProto &tensor, const TensorType &type,
                                 const Storage *storage) {
  const bool external = tensor.data_location() == onnx::TensorProto::EXTERNAL;
  std::map<std::string, std::string> entries;
  for (const auto &entry : tensor.external_data())
    entries[entry.key()] = entry.value();
  const bool inPlace = entries.contains(inPlaceOffset);
  if (!external && !inPlace)
    return {};
  if (storage == nullptr)
    fail("its elements are in another file");
  const auto number = [&](const char *key, int64_t value) {
    if (const auto found = entries.find(key); found != entries.end()) {
      const std::string &text = found->second;
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc() || end != text.data() + text.size() || value < 0)
        fail("expected a number as the {} of its external data, found '{}'", key, text);
    }
    return value;
  };
  // Some writers give a length of 0 where they mean none.
  if (const int64_t length = number(inPlace ? inPlaceLength : "length", 0); length != 0)
    checkStoredBytes(type, length);
  if (inPlace)
    return Extent{"", number(inPlaceOffset, 0)};
  storage->hold(entries["location"]);
  return Extent{entries["location"], number("offset", 0)};
}

/// Makes no copy beyond what reading does, unless the elements are packed or misaligned.
Array load(const Storage &storage, const Extent &extent, const TensorType &type) {
  const Array stored = storage.find(extent.location, extent.offset, storedBytes(type)).read();
  const bool aligned = reinterpret_cast<std::uintptr_t>(stored.data()) % sizeOf(type.dtype) == 0;
  if (aligned && packingOf(type.dtype) == 1 && type.dtype != DType::Bool)
    return stored.viewAs(carrierOf(type.dtype), type.shape);
  return unpack(type, stored.data());
}

std::shared_ptr<const ir::Weight> readWeight(const onnx::TensorProto &tensor,
                                             const TensorType &type,
                                             const std::shared_ptr<const Storage> &storage) {
  if (auto extent = findExtent(tensor, type, storage.get()))
    return std::make_shared<ir::Weight>(
        TensorType{carrierOf(type.dtype), type.shape}, tensor.name(),
        [storage, extent = std::move(*extent), type] { return load(*storage, extent, type); });
  const std::string typed = typedField(tensor, type.dtype);
  const std::string &bytes = tensor.has_raw_data() ? tensor.raw_data() : typed;
  checkStoredBytes(type, std::ssize(bytes));
  return std::make_shared<ir::Weight>(unpack(type, bytes.data()), tensor.name());
}

Array densify(const Array &values, const Array &indices, const Shape &shape) {
  Array dense(values.type(), shape);
  const int64_t count = values.size();
  const bool linear = indices.shape() == Shape{count};
  if (indices.type() != DType::I64 ||
      (!linear && indices.shape() != Shape{count, std::ssize(shape)}))
    fail("expected an i64 index for each of a sparse tensor's {} values", count);
  const Shape bounds = linear ? Shape{dense.size()} : shape;
  const int64_t width = sizeOf(values.type());
  const int64_t *index = indices.as<int64_t>().data();
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      if (*index < 0 || *index >= bound)
        fail("a sparse tensor of shape {} has the index {}", toString(shape), *index);
      position = (position * bound) + *index++;
    }
    std::memcpy(dense.data() + (position * width), values.data() + (i * width), width);
  }
  return dense;
}

template <typename Message> Message parseData(const ByteRange &bytes) {
  Message message;
  if (bytes.size() > INT32_MAX || !message.ParseFromArray(bytes.read().data(), bytes.size()))
    fail("it is damaged, or is not ONNX test data");
  return message;
}

} // namespace

Literal readTensor(const onnx::TensorProto &tensor, const std::shared_ptr<const Storage> &storage) {
  return inContext([&] { return fmt::format("tensor '{}'", tensor.name()); },
                   [&] {
                     const TensorType type = typeOf(tensor);
                     return Literal{readWeight(tensor, type, storage), type.dtype};
                   });
}

Literal readTensor(const onnx::SparseTensorProto &tensor,
                   const std::shared_ptr<const Storage> &storage) {
  const Literal values = readTensor(tensor.values(), storage);
  const Literal indices = readTensor(tensor.indices(), storage);
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  checkShape(shape);
  const auto load = [=] { return densify(values.weight->array(), indices.weight->array(), shape); };
  return {std::make_shared<ir::Weight>(TensorType{carrierOf(values.type), shape},
                                       tensor.values().name(), load),
          values.type};
}

std::optional<ByteRange> bytesOutside(const onnx::TensorProto &tensor, const Storage &storage) {
  const TensorType type = typeOf(tensor);
  const std::optional<Extent> extent = findExtent(tensor, type, &storage);
  if (!extent)
    return std::nullopt;
  return storage.find(extent->location, extent->offset, storedBytes(type));
}

Data readData(const std::filesystem::path &path, const Port &port) {
  const auto storage = std::make_shared<const Storage>(Storage::Place{ByteRange::open(path), path});
  const auto tensor = [&](const onnx::TensorProto &proto) {
    const Literal literal = readTensor(proto, storage);
    return literal.weight->array().viewAs(literal.type, literal.weight->type().shape);
  };
  const auto sequence = [&](const onnx::SequenceProto &proto) {
    std::vector<Array> tensors;
    for (const auto &element : proto.tensor_values())
      tensors.push_back(tensor(element));
    return Data(std::move(tensors));
  };
  const auto read = [&] {
    if (port.isOptional) {
      const auto optional = parseData<onnx::OptionalProto>(storage->bytes());
      if (optional.has_sequence_value())
        return sequence(optional.sequence_value());
      return optional.has_tensor_value() ? Data(tensor(optional.tensor_value())) : Data{};
    }
    if (port.isSequence)
      return sequence(parseData<onnx::SequenceProto>(storage->bytes()));
    return Data(tensor(parseData<onnx::TensorProto>(storage->bytes())));
  };
  return inContext([&] { return fmt::format("cannot read '{}'", path.string()); }, read);
}

} // namespace quadrel::importer
