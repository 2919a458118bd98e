// What Quadrel knows of a hand-written vertex's class.
#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::tile {

/// In the order of quadrel/Vertex.hpp's numbers.
enum class Role : std::uint8_t { Input, Output, InOut, State };

constexpr bool isWritten(Role role) { return role == Role::Output || role == Role::InOut; }

/// How quadrel/Vertex.hpp lays out a field that refers to elements, or to the entries of a list.
struct Reference {
  uint64_t address = 0;
  uint64_t size = 0;
};

struct Field {
  std::string name;
  Role role = Role::State;
  /// Of each entry, if it is a list.
  bool isScalar = true;
  bool isList = false;
  /// Of a plain number or array, whose elements lie in the vertex itself; otherwise 0.
  int64_t ownElements = 0;
  DType type = DType::F32;
  /// A float2 is two of a tensor's elements.
  int64_t lanes = 1;
  int64_t offset = 0;
  int64_t alignment = 1;
  /// What it takes on the chip, where pointers are shorter; and each entry of a list.
  int64_t chipBytes = 0;
  int64_t entryChipBytes = 0;
};

struct VertexClass {
  std::string name;
  /// Which of its graph's source files it is from.
  std::int32_t codelet = 0;
  /// The function there that calls compute().
  std::string entry;
  /// How many call compute(); 0 for a Vertex, which has any one.
  int64_t workers = 0;
  std::vector<Field> fields;
  /// A new vertex's bytes: zeros, and the class's default member values.
  std::string initial;
  /// Known once it is linked: its code, and one worker's local arrays.
  int64_t codeBytes = 0;
  int64_t stackBytes = 0;
};

} // namespace quadrel::tile
