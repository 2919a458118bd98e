#include "poplar/vertex/Classes.hpp"

#include "poplar/mapped/Graph.hpp"

#include "lib/support/Fail.hpp"
#include "quadrel/graph/Errors.hpp"

#include <llvm/BinaryFormat/Dwarf.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/DebugInfo.h>

#include <bit>

namespace quadrel::vertex {
namespace {

using namespace llvm::dwarf;
using llvm::DICompositeType;
using llvm::DIDerivedType;
using llvm::DIType;
using llvm::dyn_cast;
using llvm::dyn_cast_or_null;

/// The parameters of quadrel::detail::Field.
enum FieldParameter : std::uint8_t { ElementType, FieldRole, IsScalar, Alignment, ChipBytes };

std::string nameOf(const llvm::DIScope *scope) {
  if (!llvm::isa_and_nonnull<llvm::DINamespace, DIType>(scope))
    return {};
  const std::string outer = nameOf(scope->getScope());
  const std::string own = scope->getName().str();
  return outer.empty() || own.empty() ? outer + own : outer + "::" + own;
}

const DIType *withoutAliases(const DIType *type) {
  while (type != nullptr &&
         (type->getTag() == DW_TAG_typedef || type->getTag() == DW_TAG_const_type ||
          type->getTag() == DW_TAG_volatile_type))
    type = llvm::cast<DIDerivedType>(type)->getBaseType();
  return type;
}

const DICompositeType *asClass(const DIType *type) {
  const auto *composite = dyn_cast_or_null<DICompositeType>(withoutAliases(type));
  return composite != nullptr && (composite->getTag() == DW_TAG_class_type ||
                                  composite->getTag() == DW_TAG_structure_type)
             ? composite
             : nullptr;
}

/// The class itself, or the first of its bases, that passes a test.
template <typename Test> const DICompositeType *findBase(const DIType *type, const Test &test) {
  const DICompositeType *self = asClass(type);
  if (self == nullptr || test(self))
    return self;
  for (const llvm::DINode *element : self->getElements())
    if (element->getTag() == DW_TAG_inheritance)
      if (const auto *base = findBase(llvm::cast<DIDerivedType>(element)->getBaseType(), test))
        return base;
  return nullptr;
}

const DICompositeType *baseNamed(const DIType *type, std::string_view prefix) {
  return findBase(type,
                  [&](const DIType *base) { return (nameOf(base) + " ").starts_with(prefix); });
}

const DICompositeType *fieldBaseOf(const DIType *type) {
  return baseNamed(type, "quadrel::detail::Field<");
}

bool declaresCompute(const DICompositeType *type) {
  return llvm::any_of(type->getElements(), [](const llvm::DINode *element) {
    const auto *method = dyn_cast<llvm::DISubprogram>(element);
    return method != nullptr && method->getName() == "compute";
  });
}

int64_t valueOf(const DICompositeType *field, FieldParameter which) {
  const auto *parameter =
      llvm::cast<llvm::DITemplateValueParameter>(field->getTemplateParams()[which]);
  return llvm::mdconst::extract<llvm::ConstantInt>(parameter->getValue())->getZExtValue();
}

/// The type of a number, an enumeration, or the numbers in a vector or an array.
std::optional<DType> numberTypeOf(const DIType *type) {
  type = withoutAliases(type);
  if (type != nullptr &&
      (type->getTag() == DW_TAG_enumeration_type || type->getTag() == DW_TAG_array_type))
    return numberTypeOf(llvm::cast<DICompositeType>(type)->getBaseType());
  const auto *number = dyn_cast_or_null<llvm::DIBasicType>(type);
  if (number == nullptr || number->getSizeInBits() > 64)
    return std::nullopt;
  using enum DType;
  const int size = std::countr_zero(number->getSizeInBits() / 8);
  switch (number->getEncoding()) {
  case DW_ATE_boolean:
    return Bool;
  case DW_ATE_float:
    return std::array{F16, F16, F32, F64}[size];
  case DW_ATE_signed:
  case DW_ATE_signed_char:
    return std::array{I8, I16, I32, I64}[size];
  case DW_ATE_unsigned:
  case DW_ATE_unsigned_char:
    return std::array{U8, U16, U32, U64}[size];
  default:
    return std::nullopt;
  }
}

std::optional<tile::Field> describeField(const DIDerivedType &member) {
  tile::Field field{.name = member.getName().str()};
  const DIType *element = member.getBaseType();
  const DICompositeType *base = fieldBaseOf(element);
  if (base != nullptr) {
    field.chipBytes = valueOf(base, ChipBytes);
    element = base->getTemplateParams()[ElementType]->getType();
    if (const DICompositeType *entry = fieldBaseOf(element)) {
      if (tile::Role(valueOf(base, FieldRole)) != tile::Role::State ||
          tile::Role(valueOf(entry, FieldRole)) == tile::Role::State)
        return std::nullopt;
      base = entry;
      field.isList = true;
      field.entryChipBytes = valueOf(base, ChipBytes);
      element = base->getTemplateParams()[ElementType]->getType();
    }
    field.role = tile::Role(valueOf(base, FieldRole));
    field.isScalar = valueOf(base, IsScalar) != 0;
    field.alignment = std::max<int64_t>(valueOf(base, Alignment), 1);
  }
  const std::optional<DType> type = numberTypeOf(element);
  if (!type || member.isBitField())
    return std::nullopt;
  field.type = *type;
  const int64_t bytes = static_cast<int64_t>(withoutAliases(element)->getSizeInBits() / 8);
  if (bytes == 0)
    return std::nullopt;
  (base != nullptr ? field.lanes : field.ownElements) = bytes / sizeOf(*type);
  if (base == nullptr)
    field.chipBytes = bytes;
  field.alignment =
      std::max<int64_t>(field.alignment, std::bit_floor<uint64_t>(std::min<int64_t>(bytes, 8)));
  return field;
}

void addFields(const DICompositeType &type, int64_t offset, FoundClass &found) {
  for (const llvm::DINode *element : type.getElements()) {
    const auto *member = dyn_cast<DIDerivedType>(element);
    if (member == nullptr || member->isStaticMember())
      continue;
    const int64_t at = offset + static_cast<int64_t>(member->getOffsetInBits() / 8);
    if (member->getTag() == DW_TAG_inheritance) {
      addFields(*asClass(member->getBaseType()), at, found);
    } else if (member->getTag() == DW_TAG_member) {
      std::optional<tile::Field> field = describeField(*member);
      if (member->isArtificial())
        fail<CodeletError>("{}:{}: vertex {} cannot have virtual methods", type.getFilename().str(),
                           type.getLine(), found.spelling);
      if (!field)
        fail<CodeletError>(
            "{}:{}: field '{}' of vertex {} has a type that is not supported: a field "
            "holds numbers, or is an Input, an Output or an InOut of them",
            member->getFilename().str(), member->getLine(), member->getName().str(),
            found.spelling);
      field->offset = at;
      found.description.fields.push_back(std::move(*field));
    }
  }
}

/// Debug information spells an enumerator as "(Op)1", and a program as "Op::Add".
std::string withEnumerators(std::string name, const DICompositeType &type) {
  for (const llvm::DITemplateParameter *parameter : type.getTemplateParams()) {
    const auto *values = dyn_cast_or_null<DICompositeType>(withoutAliases(parameter->getType()));
    const auto *given = dyn_cast<llvm::DITemplateValueParameter>(parameter);
    if (given == nullptr || values == nullptr || values->getTag() != DW_TAG_enumeration_type)
      continue;
    const llvm::APInt &value =
        llvm::mdconst::extract<llvm::ConstantInt>(given->getValue())->getValue();
    const std::string cast = "(" + nameOf(values) + ")";
    const bool isScoped = (values->getFlags() & llvm::DINode::FlagEnumClass) != 0;
    const std::string scope = nameOf(isScoped ? values : values->getScope());
    for (const llvm::DINode *element : values->getElements()) {
      const auto *enumerator = llvm::cast<llvm::DIEnumerator>(element);
      const size_t at = name.find(cast);
      if (at != std::string::npos &&
          enumerator->getValue().sextOrTrunc(value.getBitWidth()) == value) {
        name.replace(at, name.find_first_of(",>", at + cast.size()) - at,
                     scope + (scope.empty() ? "" : "::") + enumerator->getName().str());
        break;
      }
    }
  }
  return name;
}

} // namespace

std::vector<FoundClass> findVertexClasses(const llvm::Module &module) {
  llvm::DebugInfoFinder finder;
  finder.processModule(module);
  std::vector<FoundClass> classes;
  for (const DIType *each : finder.types()) {
    const DICompositeType *type = asClass(each);
    if (type != each || findBase(type, declaresCompute) == nullptr ||
        llvm::isa_and_nonnull<llvm::DILocalScope>(type->getScope()))
      continue;
    FoundClass found{.spelling = nameOf(type),
                     .isMultiVertex = baseNamed(type, "quadrel::MultiVertex ") != nullptr};
    if (!found.isMultiVertex && baseNamed(type, "quadrel::Vertex ") == nullptr)
      continue;
    found.description.name = mapped::canonicalName(withEnumerators(found.spelling, *type));
    found.description.initial.resize(type->getSizeInBits() / 8);
    addFields(*type, 0, found);
    classes.push_back(std::move(found));
  }
  return classes;
}

} // namespace quadrel::vertex
