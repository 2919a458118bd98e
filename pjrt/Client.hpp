#pragma once

#include "pjrt/Api.hpp"
#include "quadrel/core/Device.hpp"

#include <mutex>

namespace quadrel::pjrt {

/// A process has one device and one memory, which all its clients share and which are never
/// destroyed. A target of several chips is that one device.
Device *const &theDevice();
Memory *const &theMemory();
inline constexpr std::string_view memoryKind = "device";

/// Opens it on first use, so that a program that never uses it pays nothing, and cannot fail by it.
const core::Device &openedDevice();

/// With nothing pending, it has happened.
struct Event {
  std::optional<core::Event> pending;
};

struct Buffer {
  Buffer(core::Buffer contents, Event ready);

  /// Throws an InputError if it has been deleted.
  core::Buffer contents() const;
  bool isDeleted() const;
  void discard();

  const DType dtype;
  const Shape shape;
  const Event ready;

private:
  mutable std::mutex mutex_;
  std::optional<core::Buffer> contents_;
};

ElementType elementTypeOf(DType type);

/// The one layout of every array of this rank. It is shared, and never destroyed.
MemoryLayout *rowMajorLayout(size_t rank);

} // namespace quadrel::pjrt
