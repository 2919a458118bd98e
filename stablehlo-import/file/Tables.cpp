#include "stablehlo-import/file/Tables.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/lowerings/LowBit.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

// The codes that start an entry are fixed by the two dialects' promises of compatibility.

enum class BuiltinAttribute : std::uint8_t {
  Array = 0,
  Dictionary = 1,
  String = 2,
  Integer = 8,
  NameLocation = 14,
};

enum class VhloAttribute : std::uint8_t {
  Array = 1,
  Bool = 2,
  ComparisonDirection = 3,
  ComparisonType = 4,
  Dictionary = 6,
  Float = 8,
  Integer = 9,
  Precision = 11,
  RngAlgorithm = 12,
  RngDistribution = 13,
  String = 14,
  Tensor = 15,
  Transpose = 16,
};

enum class VhloType : std::uint8_t { Tensor = 20, EncodedTensor = 21, Token = 22, Tuple = 23 };

template <typename Code> Code codeOf(Cursor &bytes) {
  return static_cast<Code>(std::min<uint64_t>(bytes.number(), UINT8_MAX));
}

Type elementType(int code) {
  using enum DType;
  static const std::map<int, DType> known{
      {0, Bool},        {2, BF16},        {3, F16}, {4, F32},  {5, F64},     {6, F8E4M3FN},
      {7, F8E5M2},      {9, I64},         {10, I4}, {11, I8},  {12, I16},    {13, I32},
      {14, I64},        {15, U4},         {16, U8}, {17, U16}, {18, U32},    {19, U64},
      {27, F8E4M3FNUZ}, {28, F8E5M2FNUZ}, {31, I2}, {32, U2},  {37, F4E2M1}, {40, F8E8M0}};
  static const std::map<int, std::string_view> others{
      {1, "complex"},    {24, "quantized"}, {25, "unranked tensor"}, {29, "f8e4m3b11fnuz"},
      {30, "quantized"}, {34, "tf32"},      {35, "f8e4m3"},          {36, "f8e3m4"},
      {38, "f6e2m3fn"},  {39, "f6e3m2fn"},  {41, "buffer"},          {42, "future"}};
  if (known.contains(code))
    return {{TensorType{known.at(code), {}}}};
  return {.unsupported = others.contains(code) ? fmt::format("the type {}", others.at(code))
                                               : fmt::format("the type of code {}", code)};
}

/// Only signless integers of 32 and 64 bits matter: they are the types of a module's attributes.
Type builtinType(Cursor bytes) {
  const uint64_t width = bytes.number() == 0 ? bytes.number() >> 2 : 0;
  if (width == 32 || width == 64)
    return {{TensorType{width == 32 ? DType::I32 : DType::I64, {}}}};
  return {.unsupported = "types outside StableHLO"};
}

/// Counts how deep entries refer to one another. One that refers to itself would never end.
class Nesting {
public:
  explicit Nesting(int64_t &depth) : depth_(++depth) {
    if (depth_ > ir::maxNesting)
      fail("it is damaged: its attributes or types nest more than {} deep", ir::maxNesting);
  }
  Nesting(const Nesting &) = delete;
  Nesting &operator=(const Nesting &) = delete;
  ~Nesting() { --depth_; }

private:
  int64_t &depth_;
};

} // namespace

Tables::Tables(Program &program, const std::vector<std::string_view> &strings,
               const std::vector<std::string_view> &dialects, Cursor offsets, Cursor data)
    : program_(program), strings_(strings), tupleRoom_(4 * program.bytes.byteSize()) {
  const size_t attributeCount = offsets.count();
  const size_t typeCount = offsets.count();
  const auto fill = [&](auto &entries, size_t count) {
    while (entries.size() < count) {
      const std::string_view name = entryOf(dialects, offsets.number(), "dialect");
      const Dialect dialect = name == "builtin" ? Dialect::Builtin
                              : name == "vhlo"  ? Dialect::Vhlo
                                                : Dialect::Other;
      for (size_t left = offsets.count(); left > 0; --left) {
        const auto [size, isEncoded] = offsets.flagged();
        entries.push_back({isEncoded ? dialect : Dialect::Other, data.take(size)});
      }
    }
  };
  fill(attributes_, attributeCount);
  fill(types_, typeCount);
}

const Attribute &Tables::attribute(uint64_t number) {
  Entry<Attribute> &entry = entryOf(attributes_, number, "attribute");
  if (entry.decoded == nullptr) {
    const Nesting nesting(depth_);
    const Cursor bytes(entry.bytes);
    entry.decoded = &program_.attributes.emplace_back(
        entry.dialect == Dialect::Vhlo      ? vhloAttribute(bytes)
        : entry.dialect == Dialect::Builtin ? builtinAttribute(bytes)
                                            : Attribute());
  }
  return *entry.decoded;
}

std::string_view Tables::nameIn(uint64_t location) {
  // JAX puts the kind of an op, as "add:", around its name.
  for (int level = 0; level < 2; ++level) {
    const Entry<Attribute> &entry = entryOf(attributes_, location, "location");
    Cursor bytes(entry.bytes);
    if (entry.dialect != Dialect::Builtin ||
        codeOf<BuiltinAttribute>(bytes) != BuiltinAttribute::NameLocation)
      break;
    const auto *name = std::get_if<std::string_view>(&attribute(bytes.number()).value);
    if (name != nullptr && !name->ends_with(':'))
      return *name;
    location = bytes.number();
  }
  return {};
}

Attribute Tables::builtinAttribute(Cursor bytes) {
  switch (codeOf<BuiltinAttribute>(bytes)) {
  case BuiltinAttribute::Array:
    return {list(bytes)};
  case BuiltinAttribute::Dictionary:
    return {dictionary(bytes)};
  case BuiltinAttribute::String:
    return {entryOf(strings_, bytes.number(), "string")};
  case BuiltinAttribute::Integer:
    if (const std::optional<Scalar> integer = scalar(bytes))
      return {integer->integer()};
    return {};
  default:
    return {};
  }
}

Attribute Tables::vhloAttribute(Cursor bytes) {
  using enum VhloAttribute;
  switch (codeOf<VhloAttribute>(bytes)) {
  case Array:
    return {list(bytes)};
  case Dictionary:
    return {dictionary(bytes)};
  case String:
    return {entryOf(strings_, bytes.number(), "string")};
  case Bool:
  case ComparisonDirection:
  case ComparisonType:
  case Precision:
  case RngAlgorithm:
  case RngDistribution:
  case Transpose:
    return {static_cast<int64_t>(bytes.number())};
  case Float:
  case Integer:
    if (const std::optional<Scalar> number = scalar(bytes))
      return isFloat(number->type) ? Attribute{number->real()} : Attribute{number->integer()};
    return {};
  case Tensor: {
    const Type &declared = type(bytes.number());
    return {Attribute::Tensor{&declared, bytes.take(bytes.number())}};
  }
  default:
    return {};
  }
}

Attribute::List Tables::list(Cursor &bytes) {
  Attribute::List items(bytes.count());
  for (const Attribute *&item : items)
    item = &attribute(bytes.number());
  return items;
}

Attribute::Dictionary Tables::dictionary(Cursor &bytes) {
  Attribute::Dictionary entries;
  for (size_t left = bytes.count(); left > 0; --left) {
    const auto *key = std::get_if<std::string_view>(&attribute(bytes.number()).value);
    if (key == nullptr)
      fail("it is damaged: the key of an attribute is not a string");
    entries[*key] = &attribute(bytes.number());
  }
  return entries;
}

std::optional<Scalar> Tables::scalar(Cursor &bytes) {
  const Type &declared = type(bytes.number());
  if (declared.tensors.size() != 1 || isStorageOnly(declared.tensors[0].dtype))
    return std::nullopt;
  const DType dtype = declared.tensors[0].dtype;
  const uint64_t bits = sizeOf(dtype) == 1 ? bytes.byte() : bytes.signedNumber();
  return Scalar{dtype, bits & (dtype == DType::Bool ? 1 : UINT64_MAX >> (64 - ir::bitsOf(dtype)))};
}

const Type &Tables::type(uint64_t number) {
  Entry<Type> &entry = entryOf(types_, number, "type");
  if (entry.decoded == nullptr) {
    const Nesting nesting(depth_);
    const Cursor bytes(entry.bytes);
    entry.decoded = &program_.types.emplace_back(
        entry.dialect == Dialect::Vhlo      ? vhloType(bytes)
        : entry.dialect == Dialect::Builtin ? builtinType(bytes)
                                            : Type{.unsupported = "types outside StableHLO"});
  }
  return *entry.decoded;
}

Type Tables::vhloType(Cursor bytes) {
  switch (const auto code = codeOf<VhloType>(bytes)) {
  case VhloType::EncodedTensor:
    bytes.number();
    [[fallthrough]];
  case VhloType::Tensor:
    return tensorType(bytes);
  case VhloType::Token:
    return {};
  case VhloType::Tuple:
    return tupleType(bytes);
  default:
    return elementType(static_cast<int>(code));
  }
}

Type Tables::tensorType(Cursor &bytes) {
  constexpr size_t mostAxes = 64;
  Shape shape(bytes.count());
  for (int64_t &extent : shape)
    extent = bytes.signedNumber();
  const Type &element = type(bytes.number());
  if (!element.unsupported.empty())
    return {.unsupported = element.unsupported};
  if (std::ranges::count(shape, INT64_MIN) > 0)
    return {.unsupported = "tensors of dynamic size"};
  if (element.tensors.size() != 1 || shape.size() > mostAxes)
    fail("it is damaged: a tensor has no element type, or more than {} axes", mostAxes);
  ir::checkShape("tensor", shape);
  return {{TensorType{element.tensors[0].dtype, std::move(shape)}}};
}

Type Tables::tupleType(Cursor &bytes) {
  Type tuple;
  for (size_t left = bytes.count(); left > 0; --left) {
    const Type &member = type(bytes.number());
    tupleRoom_ -= std::ssize(member.tensors);
    if (tupleRoom_ < 0)
      fail("it is damaged: its tuples hold more tensors than it could define");
    tuple.tensors.insert(tuple.tensors.end(), member.tensors.begin(), member.tensors.end());
    tuple.members.push_back(member.tensors.size());
    if (!member.unsupported.empty())
      tuple.unsupported = member.unsupported;
  }
  return tuple;
}

} // namespace quadrel::stablehlo
