// A report's JSON as flat keys, which --require, --max-regression and diff refer to.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace quadrel::cli {

struct Metrics {
  /// By dotted key, such as "cycles.total". A list of numbers stands for its largest, and true
  /// and false for 1 and 0.
  std::map<std::string, double> numbers;
  std::map<std::string, std::string> words;
  /// The cycles of the ops of each name.
  std::map<std::string, double> ops;

  /// Throws an InputError, which names `source`, unless `json` is a report or a timing, and
  /// Unsupported for one of a later format.
  static Metrics parse(const std::string &json, const std::string &source);
  /// Throws an InputError that lists the keys.
  double number(const std::string &key) const;
};

/// A key whose value differs between two reports. A side that lacks it is empty.
struct Change {
  std::string key;
  std::optional<double> before;
  std::optional<double> after;
};

std::string toJson(const std::vector<Change> &keys, const std::vector<Change> &ops);

/// Text as a JSON string, with its quotes.
std::string jsonString(const std::string &text);

/// A JSON object with one more member.
std::string withMember(const std::string &json, const std::string &key, std::int64_t value);
std::string withMember(const std::string &json, const std::string &key,
                       const std::map<std::string, std::string> &value);

} // namespace quadrel::cli
