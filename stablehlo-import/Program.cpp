#include "stablehlo-import/Program.hpp"

#include "lib/frontend/Segment.hpp"
#include "lib/support/Fail.hpp"

#include <cstring>

namespace quadrel::stablehlo {
namespace {

Array boolsOf(std::string_view bytes, const TensorType &type) {
  const int64_t size = std::ssize(bytes);
  const bool isPacked = size == ceilDiv(type.size(), 8) && bytes != "\xff";
  if (!isPacked && size != 1 && size != type.size())
    fail("a constant of {} cannot have {} bytes", toString(type), size);
  Array array(DType::Bool, isPacked || size != 1 ? type.shape : Shape());
  for (int64_t i = 0; i < array.size(); ++i)
    array.as<bool>()[i] = isPacked ? ((bytes[i / 8] >> (i % 8)) & 1) != 0 : bytes[i] != 0;
  return array;
}

} // namespace

const Attribute *Attribute::find(std::string_view key) const {
  const auto *entries = std::get_if<Dictionary>(&value);
  return entries != nullptr && entries->contains(key) ? entries->at(key) : nullptr;
}

const Attribute *Operation::find(std::string_view attribute) const {
  for (const auto &[key, value] : properties)
    if (key == attribute)
      return value;
  return dictionary != nullptr ? dictionary->find(attribute) : nullptr;
}

const Region &Program::bodyOf(std::string_view function) const {
  const auto found = functions.find(function);
  if (found == functions.end() || found->second->regions.size() != 1)
    fail("the program has no function '{}'", function);
  return found->second->regions.front();
}

Array elementsOf(const Attribute::Tensor &tensor) {
  if (!tensor.type->unsupported.empty())
    fail<Unsupported>("Quadrel lacks {}", tensor.type->unsupported);
  if (tensor.type->tensors.size() != 1)
    fail("a constant is not a tensor");
  const TensorType &type = tensor.type->tensors.front();
  if (type.size() == 0)
    return {frontend::carrierOf(type.dtype), type.shape};
  if (type.dtype == DType::Bool)
    return boolsOf(tensor.bytes, type);
  const int64_t size = std::ssize(tensor.bytes);
  if (size != type.byteSize() && size != sizeOf(type.dtype))
    fail("a constant of {} cannot have {} bytes", toString(type), size);
  Array array(frontend::carrierOf(type.dtype), size == type.byteSize() ? type.shape : Shape());
  std::memcpy(array.data(), tensor.bytes.data(), size);
  return array;
}

} // namespace quadrel::stablehlo
