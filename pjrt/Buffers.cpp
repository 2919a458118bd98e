#include "pjrt/Client.hpp"
#include "pjrt/Table.hpp"
#include "quadrel/Error.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace quadrel::pjrt {
namespace {

using enum ElementType;

/// In the order of DType.
constexpr std::array elementTypes{
    PRED, S8,       U8,         S16,    U16,        S32,       U32,      S64, U64, F16, BF16, F32,
    F64,  F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0FNU, F4E2M1FN, S4,  U4,  S2,  U2};

DType dtypeOf(ElementType type) {
  const auto *found = std::ranges::find(elementTypes, type);
  if (found == elementTypes.end())
    throw Unsupported(type == C64 || type == C128
                          ? "Quadrel does not support the type complex"
                          : "Quadrel does not support PJRT's element type " +
                                std::to_string(static_cast<int>(type)));
  return static_cast<DType>(found - elementTypes.begin());
}

void requireRowMajor(const Layout *layout) {
  if (layout != nullptr &&
      (layout->type != LayoutType::Tiled || layout->tiled.num_tiles > 0 ||
       !std::ranges::is_sorted(layout->tiled.minor_to_major.items(), std::greater())))
    throw Unsupported("Quadrel does not support layouts other than row-major");
}

/// Copies from `axis` inwards, and gives the end of what it wrote.
std::byte *pack(const std::byte *from, std::span<const int64_t> strides, const Array &like,
                size_t axis, std::byte *to) {
  if (axis == strides.size())
    return std::copy_n(from, sizeOf(like.type()), to);
  for (int64_t i = 0; i < like.shape()[axis]; ++i)
    to = pack(from + (i * strides[axis]), strides, like, axis + 1, to);
  return to;
}

/// The caller's own bytes, if they are dense and row-major.
Array hostArrayOf(const Client_BufferFromHostBuffer &call) {
  const std::span<const int64_t> strides = call.byte_strides.items();
  Array given(dtypeOf(call.type), {call.dims.items().begin(), call.dims.items().end()},
              const_cast<void *>(call.data), nullptr);
  bool isDense = true;
  int64_t stride = sizeOf(given.type());
  for (size_t axis = strides.size(); axis-- > 0; stride *= given.shape()[axis])
    isDense &= given.shape()[axis] == 1 || strides[axis] == stride;
  if (isDense || given.size() == 0)
    return given;
  Array dense(given.type(), given.shape());
  pack(given.data(), strides, given, 0, dense.data());
  return dense;
}

size_t bytesOf(const Buffer &buffer) {
  return std::accumulate(buffer.shape.begin(), buffer.shape.end(), sizeOf(buffer.dtype),
                         std::multiplies());
}

/// With nowhere to copy to, the caller is asking for the size.
void copyToHost(Buffer_ToHostBuffer &call) {
  requireRowMajor(call.host_layout);
  const size_t bytes = bytesOf(*call.src);
  call.event = nullptr;
  if (call.dst == nullptr) {
    call.dst_size = bytes;
    return;
  }
  if (call.dst_size < bytes)
    throw InputError("the host's buffer is smaller than the device's");
  const Array array = call.src->contents().read();
  std::copy_n(array.data(), bytes, static_cast<std::byte *>(call.dst));
  call.event = new Event();
}

Buffer *copyOf(const Buffer &buffer) {
  core::Buffer copy = buffer.contents().clone();
  return new Buffer(std::move(copy), {openedDevice().mark()});
}

/// Each rank's order is the end of the list of the highest's.
void describeLayout(Buffer_GetMemoryLayout &call) {
  static const std::array<int64_t, 256> descending = [] {
    std::array<int64_t, 256> axes{};
    std::iota(axes.rbegin(), axes.rend(), 0);
    return axes;
  }();
  const size_t rank = std::min(call.buffer->shape.size(), descending.size());
  call.layout.type = LayoutType::Tiled;
  call.layout.tiled = {sizeof(TiledLayout), nullptr, {descending.end() - rank, rank}};
}

List<const int64_t> dimensionsOf(const Buffer &buffer) {
  return {buffer.shape.data(), buffer.shape.size()};
}

} // namespace

ElementType elementTypeOf(DType type) { return elementTypes.at(static_cast<size_t>(type)); }

Buffer::Buffer(core::Buffer contents, Event ready)
    : dtype(contents.dtype()), shape(contents.shape()), ready(std::move(ready)),
      contents_(std::move(contents)) {}

core::Buffer Buffer::contents() const {
  const std::lock_guard lock(mutex_);
  if (!contents_)
    throw InputError("the buffer has been deleted or donated");
  return *contents_;
}

bool Buffer::isDeleted() const {
  const std::lock_guard lock(mutex_);
  return !contents_;
}

void Buffer::discard() {
  const std::lock_guard lock(mutex_);
  contents_.reset();
}

void addBuffers(Table &table) {
  table.add([](Client_BufferFromHostBuffer &call) {
    requireRowMajor(call.device_layout);
    call.buffer = new Buffer(openedDevice().upload(hostArrayOf(call)), {});
    call.done_with_host_buffer = new Event();
  });
  table.add([](Buffer_Destroy &call) { delete call.buffer; });
  table.add([](Buffer_ElementType &call) { call.type = elementTypeOf(call.buffer->dtype); });
  table.add([](Buffer_Dimensions &call) { call.dims = dimensionsOf(*call.buffer); });
  table.add(
      [](Buffer_UnpaddedDimensions &call) { call.unpadded_dims = dimensionsOf(*call.buffer); });
  table.add([](Buffer_DynamicDimensionIndices &call) { call.dynamic_dim_indices = {}; });
  table.add([](Buffer_GetMemoryLayout &call) { describeLayout(call); });
  table.add([](Buffer_OnDeviceSizeInBytes &call) {
    call.on_device_size_in_bytes = bytesOf(*call.buffer);
  });
  table.add([](Buffer_Device &call) { call.device = theDevice(); });
  table.add([](Buffer_Memory &call) { call.memory = theMemory(); });
  table.add([](Buffer_Delete &call) { call.buffer->discard(); });
  table.add([](Buffer_IsDeleted &call) { call.is_deleted = call.buffer->isDeleted(); });
  table.add([](Buffer_CopyToDevice &call) { call.dst_buffer = copyOf(*call.buffer); });
  table.add([](Buffer_CopyToMemory &call) { call.dst_buffer = copyOf(*call.buffer); });
  table.add([](Buffer_ToHostBuffer &call) { copyToHost(call); });
  table.add([](Buffer_IsOnCpu &call) { call.is_on_cpu = false; });
  table.add([](Buffer_ReadyEvent &call) { call.event = new Event(call.buffer->ready); });
}

} // namespace quadrel::pjrt
