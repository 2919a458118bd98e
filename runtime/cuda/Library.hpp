// Calls of cuBLASLt and cuDNN.
#pragma once

#include "lib/cuda/Program.hpp"
#include "runtime/cuda/IdleList.hpp"
#include "runtime/cuda/Resources.hpp"

namespace quadrel::runtime {

/// Where a program's buffers lie on the GPU.
struct Addresses {
  const cuda::Program &program;
  std::vector<DevicePointer> buffers;

  DType typeOf(cuda::BufferId buffer) const { return program.buffers[buffer].type; }
  DevicePointer of(cuda::Address address) const {
    return buffers[address.buffer] + (address.offset * sizeOf(typeOf(address.buffer)));
  }
};

/// No plan asks for more.
constexpr int64_t mostWorkspaceBytes = int64_t{32} << 20;

/// One of a library's ways to do a call. It serves any call that differs only in its addresses.
class LibraryPlan {
public:
  virtual ~LibraryPlan() = default;

  virtual int64_t workspaceBytes() const = 0;
  /// Adds the call to the library's stream. Returns false if the library refuses.
  virtual bool enqueue(const cuda::Launch &call, DevicePointer workspace) const = 0;
};

/// One of a library's handles in the current context, or null if `create` fails. Handles are used
/// again and never destroyed: that waits for the whole GPU, and so ruins any capture under way.
inline std::shared_ptr<void> borrowHandle(IdleList<void> &idle, int (*create)(Handle *)) {
  Handle context = nullptr;
  api::check(api::driver().cuCtxGetCurrent(&context), "start a library");
  return idle.borrow(context, [create] {
    Handle handle = nullptr;
    return create(&handle) == 0 ? handle : nullptr;
  });
}

/// A library's handle, on one stream. It must outlive its plans.
class Library {
public:
  virtual ~Library() = default;

  /// The plan that the library ranks at `rank`, or null.
  virtual std::shared_ptr<const LibraryPlan> plan(const cuda::Launch &call, int rank) = 0;
};

/// These give null if the library is not installed, or cannot start.
std::unique_ptr<Library> openCublas(const Addresses &addresses, const Stream &stream);
std::unique_ptr<Library> openCudnn(const Addresses &addresses, const Stream &stream);

} // namespace quadrel::runtime
