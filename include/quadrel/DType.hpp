#pragma once

#include "quadrel/Export.hpp"

#include <cstdint>
#if __cplusplus >= 201703L
#include <string_view>
#endif

namespace quadrel {

/// An element type. Those after F64 are for storage and casts alone, and take one byte an element.
enum class DType : std::uint8_t {
  Bool,
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0,
  F4E2M1,
  I4,
  U4,
  I2,
  U2,
};

/// Bytes in one element.
QUADREL_API std::int64_t sizeOf(DType type);

// The graph API includes this header from C++11.
#if __cplusplus >= 201703L
/// The short name: "f32", "i64", "bool".
QUADREL_API std::string_view toString(DType type);
#endif

} // namespace quadrel
