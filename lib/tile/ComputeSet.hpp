// Hand-written vertices, each with its tile, its state and the addresses of its fields.
#pragma once

#include "lib/tile/VertexClass.hpp"

namespace quadrel::tile {

/// A number that belongs to one tile.
struct TileCount {
  std::int32_t tile = 0;
  int64_t count = 0;
};

/// A Reference in a vertex's state.
struct Pointer {
  /// Where it lies, from the start of the vertex's state.
  int64_t slot = 0;
  /// On the vertex's tile, or for Role::State from the start of its state.
  int64_t address = 0;
  int64_t bytes = 0;
  std::int32_t field = 0;
  std::int32_t entry = -1;
  Role role = Role::State;
  /// Whether it refers to a copy of the field's tensor, which lasts only for the compute set.
  bool isCopy = false;
};

struct VertexCall {
  /// Its number in the graph.
  std::int32_t vertex = 0;
  std::int32_t vertexClass = 0;
  std::int32_t tile = 0;
  /// Its parts of the ComputeSet's `state` and `pointers`.
  int64_t state = 0;
  int64_t stateBytes = 0;
  int64_t firstPointer = 0;
  int64_t pointers = 0;
};

/// Memory that is in the InOut fields of several vertices of a tile. No two may change one byte.
struct Sharing {
  std::int32_t tile = 0;
  int64_t address = 0;
  int64_t bytes = 0;
  std::string tensor;

  auto operator<=>(const Sharing &) const = default;
};

/// One chip's vertices of a compute set, each of which has all its fields on its own tile. Every
/// list is in the order of the tiles.
struct ComputeSet {
  std::string name;
  /// The number that the graph gives to the chip's tile 0, for errors.
  int64_t firstTile = 0;
  std::vector<VertexCall> calls;
  std::string state;
  std::vector<Pointer> pointers;
  std::vector<Sharing> shared;
  /// For each tile that has vertices: how long they take, and the bytes of their state on the chip.
  std::vector<TileCount> cycles;
  std::vector<TileCount> stateBytes;
  /// Each class that a tile calls, by its number.
  std::vector<TileCount> classes;

  std::span<const Pointer> pointersOf(const VertexCall &call) const {
    return std::span(pointers).subspan(call.firstPointer, call.pointers);
  }
};

/// A place in the vertices' code where a run can fail.
struct Site {
  enum class Kind : std::uint8_t { ReturnsFalse, Write, Read, Division, Abort };

  Kind kind = Kind::ReturnsFalse;
  /// "file.cpp:12", if it is known.
  std::string location;
};

/// All the classes that a program uses; Frame.hpp says how they are called.
struct VertexCode {
  /// LLVM bitcode for any host, or PTX. Empty in a program that is only measured.
  std::string text;
  /// The first is ReturnsFalse.
  std::vector<Site> sites;
  bool prints = false;
  std::vector<VertexClass> classes;
};

/// The floating-point exceptions that end a run.
struct Traps {
  bool invalid = false;
  bool division = false;
  bool overflow = false;

  bool any() const { return invalid || division || overflow; }
};

/// "vertex 3 (Sum) of compute set 'step'".
std::string describeVertex(int64_t vertex, std::string_view type, std::string_view computeSet);
/// "rows[2]", or for entry -1, "rows".
std::string nameOf(const Field &field, int64_t entry);

} // namespace quadrel::tile
