#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "poplar/api/Access.hpp"

#include <nlohmann/json.hpp>

#include <ostream>

namespace poplar {
namespace {

nlohmann::json jsonOf(const ProfileValue &value) {
  using enum ProfileValue::Type;
  if (value.type() == BOOL_)
    return value.asBool();
  if (value.type() == STRING)
    return value.asString();
  if (value.type() == NUMBER) {
    const double real = value.asDouble();
    if (real != std::floor(real) || std::abs(real) >= 0x1p64 || real < -0x1p63)
      return real;
    return real < 0 ? nlohmann::json(value.asInt()) : nlohmann::json(value.asUint());
  }
  auto json = value.type() == MAP ? nlohmann::json::object() : nlohmann::json::array();
  if (value.type() == MAP)
    for (const auto &[key, entry] : value.asMap())
      json[key] = jsonOf(entry);
  else
    for (const ProfileValue &entry : value.asVector())
      json.push_back(jsonOf(entry));
  return json;
}

} // namespace

ProfileValue::ProfileValue(Vector entries)
    : type_(Type::VECTOR), vector_(std::make_shared<const Vector>(std::move(entries))) {}

ProfileValue::ProfileValue(Map entries)
    : type_(Type::MAP), map_(std::make_shared<const Map>(std::move(entries))) {}

const ProfileValue &ProfileValue::as(Type type) const {
  constexpr std::array names{"a bool", "a string", "a number", "a vector", "a map"};
  if (type != type_)
    fail<TypeError>("a ProfileValue is read as {}, and is {}", names[static_cast<int>(type)],
                    names[static_cast<int>(type_)]);
  return *this;
}

size_t ProfileValue::size() const { return type_ == Type::MAP ? map_->size() : asVector().size(); }

const ProfileValue &ProfileValue::operator[](size_t index) const {
  if (index >= asVector().size())
    fail<IndexError>("a ProfileValue has {} entries, and so no entry {}", size(), index);
  return asVector()[index];
}

const ProfileValue &ProfileValue::operator[](const std::string &key) const {
  const ProfileValue *found = getOrNull(key);
  if (found == nullptr)
    fail<IndexError>("a ProfileValue has no key '{}'{}", key, suggest(key, keysOf(asMap())));
  return *found;
}

const ProfileValue *ProfileValue::getOrNull(const std::string &key) const {
  const auto found = asMap().find(key);
  return found == asMap().end() ? nullptr : &found->second;
}

std::vector<std::uint64_t> ProfileValue::toUintVector() const {
  std::vector<std::uint64_t> numbers(asVector().size());
  std::ranges::transform(asVector(), numbers.begin(), &ProfileValue::asUint);
  return numbers;
}

long double ProfileValue::sum() const {
  long double total = 0;
  for (const ProfileValue &entry : asVector())
    total += entry.as(Type::NUMBER).number_;
  return total;
}

void serializeToJSON(std::ostream &stream, const ProfileValue &value, bool prettyPrint) {
  stream << jsonOf(value).dump(prettyPrint ? 2 : -1, ' ', false,
                               nlohmann::json::error_handler_t::replace);
}

} // namespace poplar
