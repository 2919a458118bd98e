#pragma once

#include "quadrel/graph/Basics.hpp"

namespace poplar {

/// A value of JSON's kinds. Reading it as another kind is a TypeError, and a missing key or index
/// is an IndexError.
class QUADREL_API ProfileValue {
public:
  enum class Type : std::uint8_t { BOOL_, STRING, NUMBER, VECTOR, MAP };
  using Boolean = bool;
  using String = std::string;
  using Vector = std::vector<ProfileValue>;
  using Map = std::map<std::string, ProfileValue>;

  /// An empty string.
  ProfileValue() = default;
  ProfileValue(std::string text) : text_(std::move(text)) {}
  ProfileValue(const char *text) : text_(text) {}
  template <typename T, typename = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  ProfileValue(T number)
      : type_(std::is_same<T, bool>::value ? Type::BOOL_ : Type::NUMBER), number_(number) {}
  ProfileValue(Vector entries);
  ProfileValue(Map entries);

  Type type() const { return type_; }
  bool asBool() const { return as(Type::BOOL_).number_ != 0; }
  const std::string &asString() const { return as(Type::STRING).text_; }
  std::int64_t asInt() const { return static_cast<std::int64_t>(as(Type::NUMBER).number_); }
  std::uint64_t asUint() const { return static_cast<std::uint64_t>(as(Type::NUMBER).number_); }
  double asDouble() const { return static_cast<double>(as(Type::NUMBER).number_); }
  const Vector &asVector() const { return *as(Type::VECTOR).vector_; }
  const Map &asMap() const { return *as(Type::MAP).map_; }

  /// Of a vector or a map.
  std::size_t size() const;
  const ProfileValue &operator[](std::size_t index) const;
  const ProfileValue &operator[](const std::string &key) const;
  const ProfileValue *getOrNull(const std::string &key) const;
  /// For a vector of numbers.
  std::vector<std::uint64_t> toUintVector() const;
  double sumDouble() const { return static_cast<double>(sum()); }
  std::int64_t sumInt() const { return static_cast<std::int64_t>(sum()); }
  std::uint64_t sumUint() const { return static_cast<std::uint64_t>(sum()); }

private:
  const ProfileValue &as(Type type) const;
  long double sum() const;

  Type type_ = Type::STRING;
  std::string text_;
  /// It holds any integer of 64 bits exactly.
  long double number_ = 0;
  std::shared_ptr<const Vector> vector_;
  std::shared_ptr<const Map> map_;
};

QUADREL_API void serializeToJSON(std::ostream &stream, const ProfileValue &value,
                                 bool prettyPrint = false);

} // namespace poplar

namespace quadrel {
using poplar::ProfileValue;
using poplar::serializeToJSON;
} // namespace quadrel
