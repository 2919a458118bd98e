// A StableHLO program as its file spells it. Nothing here has been checked but that every value is
// defined before it is used.
#pragma once

#include "lib/support/Types.hpp"

#include <deque>
#include <map>
#include <variant>

namespace quadrel::stablehlo {

struct Type {
  /// One for a tensor or an element type, none for a token, and a tuple's members in a row.
  std::vector<TensorType> tensors;
  /// For a tuple, how many of those each member has.
  std::vector<size_t> members;
  /// What Quadrel lacks of it, such as "the type complex", or nothing.
  std::string unsupported;
};

struct Attribute {
  /// Row-major elements, or one that stands for all. Bools may be packed eight to a byte.
  struct Tensor {
    const Type *type;
    std::string_view bytes;
  };
  using List = std::vector<const Attribute *>;
  using Dictionary = std::map<std::string_view, const Attribute *>;

  /// Null unless it is a dictionary that has the key.
  const Attribute *find(std::string_view key) const;

  /// A bool or an enumerator is an integer. What no rule reads is left empty.
  std::variant<std::monostate, int64_t, double, std::string_view, Tensor, List, Dictionary> value;
};

/// A value's place in Program::valueTypes.
using ValueNumber = size_t;

struct Operation;

/// A region, which in StableHLO is one block. Its last operation gives its results.
struct Region {
  std::vector<ValueNumber> arguments;
  /// From their locations. Any may be empty.
  std::vector<std::string_view> argumentNames;
  std::vector<Operation> operations;
};

struct Operation {
  /// Null if it has none of that name.
  const Attribute *find(std::string_view attribute) const;

  /// StableHLO's own go by their bare names, as "add" does, unless their version is unknown.
  std::string_view name;
  /// The name in its location, such as "jit(f)/dense/dot_general".
  std::string_view location;
  std::vector<std::pair<std::string_view, const Attribute *>> properties;
  const Attribute *dictionary = nullptr;
  std::vector<ValueNumber> operands;
  std::vector<ValueNumber> results;
  std::vector<Region> regions;
};

/// Its parts point into one another, and into `bytes`.
struct Program {
  Program() = default;
  Program(const Program &) = delete;
  Program &operator=(const Program &) = delete;

  /// Throws an InputError if there is no function of that name.
  const Region &bodyOf(std::string_view function) const;

  Array bytes;
  std::string_view producer;
  Operation module;
  std::map<std::string_view, const Operation *> functions;
  std::vector<const Type *> valueTypes;

  std::deque<Type> types;
  std::deque<Attribute> attributes;
  std::deque<std::string> names;
};

/// Reads MLIR's bytecode, in which a portable artifact holds StableHLO as the dialect vhlo.
std::shared_ptr<const Program> readProgram(Array bytes);

/// The elements, with a splat as a scalar. Storage-only types are U8.
Array elementsOf(const Attribute::Tensor &tensor);

} // namespace quadrel::stablehlo
