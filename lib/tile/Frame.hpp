// How a device calls the vertices of a ComputeSet: it gives the address of a Frame to the entry
// that poplar/vertex/Devices.cpp builds for it, and hears of a Fault if a guard in the code fails.
#pragma once

#include "lib/tile/Listed.hpp"

namespace quadrel::tile {

/// All the memory that one vertex may touch. Code in LLVM's own language reads it.
struct Frame {
  uint64_t state = 0;
  uint64_t stateBytes = 0;
  uint64_t tile = 0;
  uint64_t tileBytes = 0;
  /// The address and the bytes of each field that it may write, as References.
  uint64_t written = 0;
  uint64_t writtenCount = 0;
  std::int32_t vertexClass = 0;
  std::int32_t workers = 1;
};

struct Fault {
  /// A row of VertexCode::sites.
  int64_t site = -1;
  uint64_t frame = 0;
  /// What was accessed, and the start of the field that it was reached from.
  uint64_t address = 0;
  uint64_t field = 0;
};

/// What vertices need of the simulator.
struct HostServices {
  const Frame *(*runningFrame)();
  int (*isOnStack)(uint64_t address);
  /// It does not return.
  void (*fail)(int64_t site, uint64_t address, uint64_t field);
};

constexpr const char *vertexEntry = "quadrel_vertices";
/// A GPU's entry takes (frames, calls, workers, fault), and has a thread for each worker of each
/// call, in blocks of this many.
constexpr int64_t vertexBlockThreads = 64;

/// A compute set as it lies in a device's memory: a Frame for each call, then all that they refer
/// to.
class Image {
public:
  /// `tiles` has the address of each tile's memory. All three outlive it.
  Image(const Program &program, const ComputeSet &set, const std::vector<uint64_t> &tiles);

  int64_t bytes() const { return bytes_; }
  /// The most workers that any call has.
  int64_t workers() const { return workers_; }
  /// Its bytes when they lie at `address`, a multiple of 16.
  void write(uint64_t address, std::byte *to) const;
  /// Where something that a call refers to is, when the image lies at `address`.
  uint64_t addressOf(const VertexCall &call, const Pointer &pointer, uint64_t address) const;
  /// "vertex 3 (Sum) of compute set 'step'".
  std::string describe(const VertexCall &call) const;
  /// Throws a RunError that names the vertex, and the field if there is one.
  [[noreturn]] void raise(const Fault &fault, uint64_t address) const;

private:
  const Program &program_;
  const VertexCode &code_;
  const ComputeSet &set_;
  const std::vector<uint64_t> &tiles_;
  int64_t state_;
  int64_t written_;
  int64_t bytes_;
  int64_t workers_ = 1;
};

} // namespace quadrel::tile
