#include "session/OptionText.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Text.hpp"

#include <algorithm>
#include <map>

namespace quadrel::session {

std::string spelled(const std::string &value) {
  static const std::map<std::string, std::string> others{
      {"fp16", "f16"},           {"float16", "f16"}, {"half", "f16"},  {"bfloat16", "bf16"},
      {"fp32", "f32"},           {"float32", "f32"}, {"float", "f32"}, {"single", "f32"},
      {"tensorfloat32", "tf32"}, {"none", "off"},    {"no", "off"},    {"false", "off"},
      {"simulator", "sim"},      {"cpu", "sim"},     {"gpu", "cuda"}};
  const std::string word = lowerCase(value);
  const auto found = others.find(word);
  return found == others.end() ? word : found->second;
}

size_t choose(std::string_view option, const std::string &value,
              const std::vector<std::string> &choices) {
  const auto found = std::ranges::find(choices, spelled(value));
  if (found == choices.end())
    fail("{} cannot be '{}'; the choices are {}", option, value, join(choices));
  return found - choices.begin();
}

int positiveNumber(std::string_view option, const std::string &value) {
  const int number = wholeNumber(value).value_or(0);
  if (number == 0)
    fail("{} must be a whole number above 0, not '{}'", option, value);
  return number;
}

} // namespace quadrel::session
