#pragma once

#include <nlohmann/json.hpp>

namespace quadrel::report {

using Json = nlohmann::ordered_json;

/// A model's names need not be valid UTF-8.
inline std::string jsonText(const Json &json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

} // namespace quadrel::report
