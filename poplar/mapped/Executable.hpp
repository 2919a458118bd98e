// A compiled Graph: a tile::System, as a module compiles to, and what its host does during a run.
#pragma once

#include "lib/tile/Listed.hpp"
#include "lib/tile/System.hpp"
#include "poplar/mapped/Graph.hpp"

namespace quadrel::cuda {
struct Program;
}

namespace quadrel::mapped {

using ExchangePtr = std::shared_ptr<const tile::ListedExchange>;

/// A tensor, as the exchanges that take it to or from one dense buffer off the tiles.
struct Port {
  TensorType type;
  /// By the chips of a replica. Null for one that has none of the tensor.
  std::vector<ExchangePtr> chips;
};

namespace request {

/// The chips pass on the messages of their meeting.
struct Messages {
  /// Whether every replica takes part.
  bool isCollective = false;
};
struct Stream {
  Index stream = 0;
  bool toHost = false;
  Port port;
};
struct Remote {
  Index buffer = 0;
  bool stores = false;
  Port port;
  /// Without it, the first rows.
  std::optional<Port> rows;
};
struct Print {
  std::string title;
  Port port;
  PrintFormat format;
};
/// An End writes the cycles since its Begin, and a Stamp those since loading.
struct Timer {
  enum class Kind : std::uint8_t { Begin, End, Stamp };

  Kind kind = Kind::Begin;
  Port result;
};
using Abort = node::Abort;
using SetTraps = node::SetTraps;
/// Before and after library calls, in a graph with traps. If all the floats that go in are finite,
/// then one that comes out and is not must be from an exception.
struct CheckFloats {
  bool isAfter = false;
  std::string name;
  std::vector<Port> ports;
};
/// Merged library calls on a GPU, whose arrays stand for the buffers of these ports.
struct GpuCall {
  std::shared_ptr<const cuda::Program> program;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

} // namespace request

/// What a step with a tile::Step::request asks for.
using Request = std::variant<request::Messages, request::Stream, request::Remote, request::Print,
                             request::Timer, request::Abort, request::SetTraps,
                             request::CheckFloats, request::GpuCall>;

/// A graph's programs for one kind of device. Each is an entry of every chip's tile::Program.
struct DeviceProgram {
  /// It has the chips of each replica in turn.
  std::shared_ptr<const tile::System> system;
  int64_t chipsPerReplica = 1;
  /// Requests are numbered in one order with branches and loops, whose rows are null.
  std::vector<std::shared_ptr<const Request>> requests;

  /// It loads the variables that do not start as zeros, from Executable::initialBytes.
  Port initial;
  /// Each of these loads a variable with the number of the replica.
  std::vector<Port> replicaIndices;
  std::map<std::string, Port> hostWrites;
  std::map<std::string, Port> hostReads;
};

struct Executable {
  /// What the simulator runs, and what every report and every count of cycles is of.
  DeviceProgram forTiles;
  /// A GPU holds all of a replica's tiles, as if they were one chip's. This has the same
  /// statements, with a GpuCall for each library call.
  std::optional<DeviceProgram> forGpu;

  int64_t programs = 0;
  int64_t replicas = 1;
  bool countsCycles = false;
  /// Those that are on once it is loaded.
  tile::Traps traps;
  std::vector<std::byte> initialBytes;
  std::vector<Channel> streams;
  std::vector<Channel> remoteBuffers;

  const DeviceProgram &running() const { return forGpu ? *forGpu : forTiles; }
};

} // namespace quadrel::mapped
