// Namespace poplar, for a program on the host.
#pragma once

#include <quadrel/Host.hpp>
#include <quadrel/graph/Engine.hpp>

// Programs rely on Poplar's headers for these.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <limits>
#include <numeric>
#include <set>
#include <sstream>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#if __cplusplus >= 201703L
#include <optional>
#endif

namespace quadrel {
namespace detail {
template <Type::Id Id> struct TypeConstant {
  static const Type value;
};
template <Type::Id Id> const Type TypeConstant<Id>::value{Id};
} // namespace detail
} // namespace quadrel

// NOLINTBEGIN(readability-identifier-naming)
namespace poplar {

using DebugInfo = DebugContext;
using DebugNameAndId = DebugContext;
using LegacyStreamCallback = StreamCallback;
using replication_factor = ReplicationFactor;
using StringRef = std::string;
using VoidFunction = Function;

using poplar_error = quadrel::Error;
using application_runtime_error = quadrel::RunError;
using control_program_error = quadrel::ProgramError;
using graph_connection_error = quadrel::ConnectionError;
using graph_memory_allocation_error = quadrel::DoesNotFit;
using graph_object_creation_error = quadrel::InputError;
using graph_object_load_error = quadrel::CodeletError;
using graph_program_compilation_error = quadrel::CodeletError;
using index_error = quadrel::IndexError;
using invalid_option = quadrel::InputError;
using invalid_tile_mapping = quadrel::MappingError;
using link_error = quadrel::CodeletError;
using runtime_error = quadrel::DeviceError;
using stream_connection_error = quadrel::StreamError;
using stream_memory_allocation_error = quadrel::DoesNotFit;
using tensor_creation_error = quadrel::TensorError;
using tensor_io_state_error = quadrel::StreamError;
using type_error = quadrel::TypeError;
using unknown_field = quadrel::UnknownField;
using unknown_vertex_type = quadrel::UnknownVertex;

inline std::string versionString() { return "Quadrel " + quadrel::version(); }
inline std::string packageHash() { return quadrel::version(); }

class SourceLocation {
public:
  SourceLocation(const char *function = "", const char *file = "", unsigned line = 0)
      : function_(function), file_(file), line_(line) {}
  static SourceLocation Current(const char *function = __builtin_FUNCTION(),
                                const char *file = __builtin_FILE(),
                                unsigned line = __builtin_LINE()) {
    return {function, file, line};
  }

  const char *getFunctionName() const { return function_; }
  const char *getFileName() const { return file_; }
  unsigned getLineNumber() const { return line_; }

private:
  const char *function_;
  const char *file_;
  unsigned line_;
};

/// `value` is the element type that holds a T.
template <typename T> struct equivalent_device_type;
template <typename T> struct equivalent_device_type<const T> : equivalent_device_type<T> {};

#define QUADREL_EQUIVALENT(T, Name)                                                                \
  template <> struct equivalent_device_type<T> : detail::TypeConstant<Type::Id::Name> {};
QUADREL_EQUIVALENT(bool, Bool)
QUADREL_EQUIVALENT(char, Char)
QUADREL_EQUIVALENT(signed char, SignedChar)
QUADREL_EQUIVALENT(unsigned char, UnsignedChar)
QUADREL_EQUIVALENT(short, Short)
QUADREL_EQUIVALENT(unsigned short, UnsignedShort)
QUADREL_EQUIVALENT(int, Int)
QUADREL_EQUIVALENT(unsigned, UnsignedInt)
QUADREL_EQUIVALENT(long, Long)
QUADREL_EQUIVALENT(unsigned long, UnsignedLong)
QUADREL_EQUIVALENT(long long, LongLong)
QUADREL_EQUIVALENT(unsigned long long, UnsignedLongLong)
QUADREL_EQUIVALENT(float, Float)
#undef QUADREL_EQUIVALENT

} // namespace poplar
// NOLINTEND(readability-identifier-naming)
