#include "tools/Metrics.hpp"

#include "quadrel/Error.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace quadrel::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Deeper than any report.
constexpr int maxDepth = 16;

/// Copying a deeply nested value would overflow the stack. The parser's callback could tell the
/// depth too, but with one it takes time quadratic in the length of a list of objects.
bool isTooDeep(std::string_view json) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < json.size() && depth <= maxDepth; ++i) {
    const char letter = json[i];
    if (letter == '\\')
      ++i;
    else if (letter == '"')
      inString = !inString;
    else if (!inString && (letter == '[' || letter == '{'))
      ++depth;
    else if (!inString && (letter == ']' || letter == '}'))
      --depth;
  }
  return depth > maxDepth;
}

void flatten(const Json &json, const std::string &key, Metrics &metrics) {
  if (json.is_object()) {
    for (const auto &[name, member] : json.items())
      flatten(member, key.empty() ? name : fmt::format("{}.{}", key, name), metrics);
  } else if (json.is_array()) {
    for (const Json &element : json)
      if (element.is_array() || element.is_number())
        flatten(element, key, metrics);
  } else if (json.is_string()) {
    metrics.words[key] = json.get<std::string>();
  } else if (!json.is_null()) {
    const double value = json.is_boolean() ? double(json.get<bool>()) : json.get<double>();
    double &largest = metrics.numbers.try_emplace(key, value).first->second;
    largest = std::max(largest, value);
  }
}

Json listOf(const std::vector<Change> &changes) {
  const auto side = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json list = Json::array();
  for (const Change &change : changes)
    list.push_back(
        {{"name", change.key}, {"before", side(change.before)}, {"after", side(change.after)}});
  return list;
}

std::string extended(const std::string &json, const std::string &key, Json value) {
  Json object = Json::parse(json);
  object[key] = std::move(value);
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace

Metrics Metrics::parse(const std::string &json, const std::string &source) {
  const auto notAReport = [&] {
    return InputError(source + " is not a report; write one with quadrel check --json");
  };
  if (isTooDeep(json))
    throw notAReport();
  Metrics metrics;
  try {
    Json report = Json::parse(json);
    if (!report.contains("format") || !report.contains("runs_per_s"))
      throw notAReport();
    if (const int format = report["format"].get<int>(); format != 1)
      throw Unsupported(
          fmt::format("{} is a report of format {}, and this release of Quadrel reads format 1",
                      source, format));
    for (const Json &op : report.value("ops", Json::array()))
      metrics.ops[op.at("name").get<std::string>()] += op.at("cycles").get<double>();
    // A shape is no list of measures.
    if (report.contains("options"))
      report["options"].erase("shapes");
    // These count the work of `check`, and say nothing of the model.
    report.erase("alternatives");
    flatten(report, "", metrics);
  } catch (const Json::exception &) {
    throw notAReport();
  }
  return metrics;
}

double Metrics::number(const std::string &key) const {
  if (const auto found = numbers.find(key); found != numbers.end())
    return found->second;
  std::string keys;
  for (const auto &[known, value] : numbers)
    if (!known.starts_with("op_kinds.") || key.starts_with("op_kinds."))
      keys += (keys.empty() ? "" : ", ") + known;
  throw InputError(fmt::format("the report has no number '{}'; the keys are {}", key, keys));
}

std::string toJson(const std::vector<Change> &keys, const std::vector<Change> &ops) {
  return Json{{"format", 1}, {"changes", listOf(keys)}, {"ops", listOf(ops)}}.dump(2) + "\n";
}

std::string jsonString(const std::string &text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string withMember(const std::string &json, const std::string &key, std::int64_t value) {
  return extended(json, key, value);
}

std::string withMember(const std::string &json, const std::string &key,
                       const std::map<std::string, std::string> &value) {
  return extended(json, key, value);
}

} // namespace quadrel::cli
