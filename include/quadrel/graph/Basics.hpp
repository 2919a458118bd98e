// The small types that the graph API passes about. Every header in this folder is valid C++11.
//
// Poplar's classes are defined in Poplar's namespaces, so that a program can declare them ahead.
// Each header ends by giving the same names to namespace quadrel.
#pragma once

#include "quadrel/graph/Errors.hpp"

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace poplar {

/// Refers to a list that outlives it: usually an argument, for the length of a call.
template <typename T> class ArrayRef {
public:
  using value_type = T;
  using iterator = const T *;
  using const_iterator = const T *;

  ArrayRef() = default;
  ArrayRef(const T *data, std::size_t size) : data_(data), size_(size) {}
  ArrayRef(const std::initializer_list<T> &list) : ArrayRef(list.begin(), list.size()) {}
  template <typename Allocator>
  ArrayRef(const std::vector<T, Allocator> &list) : ArrayRef(list.data(), list.size()) {}
  template <std::size_t N> ArrayRef(const std::array<T, N> &list) : ArrayRef(list.data(), N) {}
  template <std::size_t N> ArrayRef(const T (&list)[N]) : ArrayRef(list, N) {}

  const T *data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T *begin() const { return data_; }
  const T *end() const { return data_ + size_; }
  const T &operator[](std::size_t index) const { return data_[index]; }
  const T &front() const { return data_[0]; }
  const T &back() const { return data_[size_ - 1]; }

private:
  const T *data_ = nullptr;
  std::size_t size_ = 0;
};

/// The indices from begin() up to, but without, end().
class Interval {
public:
  Interval() = default;
  Interval(std::size_t begin, std::size_t end) : begin_(begin), end_(end) {}

  std::size_t begin() const { return begin_; }
  std::size_t end() const { return end_; }
  std::size_t lower() const { return begin_; }
  std::size_t upper() const { return end_; }
  std::size_t size() const { return end_ - begin_; }

  bool operator==(const Interval &other) const {
    return begin_ == other.begin_ && end_ == other.end_;
  }
  bool operator!=(const Interval &other) const { return !(*this == other); }
  bool operator<(const Interval &other) const {
    return begin_ != other.begin_ ? begin_ < other.begin_ : end_ < other.end_;
  }

private:
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

QUADREL_API std::ostream &operator<<(std::ostream &stream, const Interval &interval);

/// A tensor's element type, named as a codelet spells it.
class QUADREL_API Type {
public:
  enum class Id : std::uint8_t {
    Bool,
    Char,
    SignedChar,
    UnsignedChar,
    Short,
    UnsignedShort,
    Int,
    UnsignedInt,
    Long,
    UnsignedLong,
    LongLong,
    UnsignedLongLong,
    Half,
    Float,
  };

  constexpr Type() : id_(Id::Float) {}
  constexpr explicit Type(Id id) : id_(id) {}

  constexpr Id id() const { return id_; }
  constexpr bool isFloatingPoint() const { return id_ >= Id::Half; }
  /// Bytes in one element.
  std::size_t size() const;
  /// "float", "unsigned int".
  std::string toString() const;

  constexpr bool operator==(Type other) const { return id_ == other.id_; }
  constexpr bool operator!=(Type other) const { return id_ != other.id_; }
  constexpr bool operator<(Type other) const { return id_ < other.id_; }

private:
  Id id_;
};

QUADREL_API std::ostream &operator<<(std::ostream &stream, const Type &type);

constexpr Type BOOL{Type::Id::Bool};
constexpr Type CHAR{Type::Id::Char};
constexpr Type SIGNED_CHAR{Type::Id::SignedChar};
constexpr Type UNSIGNED_CHAR{Type::Id::UnsignedChar};
constexpr Type SHORT{Type::Id::Short};
constexpr Type UNSIGNED_SHORT{Type::Id::UnsignedShort};
constexpr Type INT{Type::Id::Int};
constexpr Type UNSIGNED_INT{Type::Id::UnsignedInt};
/// 64 bits, as on the host.
constexpr Type LONG{Type::Id::Long};
constexpr Type UNSIGNED_LONG{Type::Id::UnsignedLong};
constexpr Type LONGLONG{Type::Id::LongLong};
constexpr Type UNSIGNED_LONGLONG{Type::Id::UnsignedLongLong};
constexpr Type HALF{Type::Id::Half};
constexpr Type FLOAT{Type::Id::Float};

/// A name for errors and reports. `{parent, "child"}` is "parent/child".
class DebugContext {
public:
  DebugContext() = default;
  DebugContext(const char *name) : name_(name) {}
  DebugContext(std::string name) : name_(std::move(name)) {}
  DebugContext(const DebugContext &parent, const std::string &name)
      : name_(parent.name_.empty() || name.empty() ? parent.name_ + name
                                                   : parent.name_ + "/" + name) {}
  /// In these two, a place in the source adds nothing to the name.
  template <typename Location, typename = decltype(std::declval<Location>().getLineNumber())>
  DebugContext(DebugContext named, const Location &) : name_(std::move(named.name_)) {}
  template <typename Location, typename = decltype(std::declval<Location>().getLineNumber())>
  DebugContext(const DebugContext &parent, const std::string &name, const Location &)
      : DebugContext(parent, name) {}

  const std::string &getPathName() const { return name_; }

private:
  std::string name_;
};

/// Options as text. One that would change a result is heeded or refused, and others are ignored.
class OptionFlags {
public:
  using OptionFlag = std::pair<std::string, std::string>;
  using iterator = std::map<std::string, std::string>::const_iterator;

  OptionFlags() {} // NOLINT(modernize-use-equals-default): a const one needs no initialiser.
  OptionFlags(std::initializer_list<OptionFlag> flags) { set(flags); }

  void set(const std::string &key, const std::string &value) { flags_[key] = value; }
  void set(std::initializer_list<OptionFlag> flags) {
    for (const OptionFlag &flag : flags)
      set(flag.first, flag.second);
  }
  /// Throws std::out_of_range if the key is not set.
  const std::string &at(const std::string &key) const { return flags_.at(key); }
  std::string get(const std::string &key, const std::string &otherwise) const {
    return flags_.count(key) != 0 ? at(key) : otherwise;
  }
  void clear() { flags_.clear(); }
  iterator begin() const { return flags_.begin(); }
  iterator end() const { return flags_.end(); }

private:
  std::map<std::string, std::string> flags_;
};

} // namespace poplar

namespace quadrel {

using poplar::ArrayRef;
using poplar::BOOL;
using poplar::CHAR;
using poplar::DebugContext;
using poplar::FLOAT;
using poplar::HALF;
using poplar::INT;
using poplar::Interval;
using poplar::LONG;
using poplar::LONGLONG;
using poplar::OptionFlags;
using poplar::SHORT;
using poplar::SIGNED_CHAR;
using poplar::Type;
using poplar::UNSIGNED_CHAR;
using poplar::UNSIGNED_INT;
using poplar::UNSIGNED_LONG;
using poplar::UNSIGNED_LONGLONG;
using poplar::UNSIGNED_SHORT;

namespace detail {

/// The library's way in to the handles' private parts.
struct Access;

template <typename T, typename Result = void>
using IfNumber =
    typename std::enable_if<std::is_arithmetic<T>::value || std::is_enum<T>::value, Result>::type;

template <typename T, bool = std::is_enum<T>::value> struct IsSigned : std::is_signed<T> {};
template <typename T>
struct IsSigned<T, true> : std::is_signed<typename std::underlying_type<T>::type> {};

/// Numbers in host memory, of any C++ type. The library converts them to a tensor's type.
struct Numbers {
  enum class Kind : std::uint8_t { Unsigned, Signed, Real, HalfBits };

  const void *data;
  std::size_t count;
  std::size_t bytes;
  Kind kind;
};

template <typename T> IfNumber<T, Numbers> numbersOf(const T *data, std::size_t count) {
  const Numbers::Kind whole = IsSigned<T>::value ? Numbers::Kind::Signed : Numbers::Kind::Unsigned;
  return {data, count, sizeof(T), std::is_floating_point<T>::value ? Numbers::Kind::Real : whole};
}

/// One number of any C++ type, held exactly.
class Number {
public:
  template <typename T, typename = IfNumber<T>>
  Number(T value) : real_(0), whole_(0), kind_(numbersOf(&value, 1).kind) {
    if (std::is_floating_point<T>::value)
      real_ = static_cast<double>(value);
    else
      whole_ = static_cast<std::uint64_t>(value); // NOLINT(bugprone-signed-char-misuse)
  }

  Numbers numbers() const {
    return {kind_ == Numbers::Kind::Real ? static_cast<const void *>(&real_) : &whole_, 1, 8,
            kind_};
  }

private:
  double real_;
  std::uint64_t whole_;
  Numbers::Kind kind_;
};

} // namespace detail
} // namespace quadrel

namespace poplar {
namespace detail = quadrel::detail;
} // namespace poplar
