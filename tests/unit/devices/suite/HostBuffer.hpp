#pragma once

#include "runtime/Buffer.hpp"

#include <cstring>

namespace quadrel::test {

/// The buffer of the backends that run on the host.
class HostBuffer final : public runtime::Buffer {
public:
  explicit HostBuffer(const TensorType &type) : Buffer(type), contents(type.dtype, type.shape) {
    std::memset(contents.data(), 0, contents.byteSize());
  }

  static std::shared_ptr<runtime::Buffer> allocate(const TensorType &type) {
    return std::make_shared<HostBuffer>(type);
  }

  void write(const Array &array) override { contents = array.clone(); }
  Array read() const override { return contents.clone(); }

  Array contents;
};

} // namespace quadrel::test
