#pragma once

#include "stablehlo-import/Program.hpp"
#include "stablehlo-import/file/Cursor.hpp"

#include <optional>

namespace quadrel::stablehlo {

/// A file's attributes and types. Each is decoded when it is first asked for, so those of other
/// dialects cost nothing.
class Tables {
public:
  /// `offsets` and `data` are the two sections that hold them.
  Tables(Program &program, const std::vector<std::string_view> &strings,
         const std::vector<std::string_view> &dialects, Cursor offsets, Cursor data);

  const Attribute &attribute(uint64_t number);
  const Type &type(uint64_t number);
  /// The name that a location gives, or nothing.
  std::string_view nameIn(uint64_t location);

private:
  /// Other stands for any other dialect, and for an entry that is stored as text.
  enum class Dialect : std::uint8_t { Builtin, Vhlo, Other };

  template <typename Decoded> struct Entry {
    Dialect dialect;
    std::string_view bytes;
    const Decoded *decoded = nullptr;
  };

  Attribute builtinAttribute(Cursor bytes);
  Attribute vhloAttribute(Cursor bytes);
  Attribute::List list(Cursor &bytes);
  Attribute::Dictionary dictionary(Cursor &bytes);
  /// Its type comes first.
  std::optional<Scalar> scalar(Cursor &bytes);

  Type vhloType(Cursor bytes);
  Type tensorType(Cursor &bytes);
  Type tupleType(Cursor &bytes);

  Program &program_;
  const std::vector<std::string_view> &strings_;
  std::vector<Entry<Attribute>> attributes_;
  std::vector<Entry<Type>> types_;
  int64_t depth_ = 0;
  /// How many more tensors tuples may have in all. Nested ones could otherwise double at each
  /// level.
  int64_t tupleRoom_;
};

} // namespace quadrel::stablehlo
