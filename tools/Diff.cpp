#include "quadrel/Error.hpp"
#include "tools/Commands.hpp"
#include "tools/Console.hpp"
#include "tools/Files.hpp"
#include "tools/Metrics.hpp"
#include "tools/Numbers.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/core.h>

namespace quadrel::cli {
namespace {

using Numbers = std::map<std::string, double>;

std::vector<Change> changesOf(const Numbers &before, const Numbers &after) {
  std::map<std::string, Change> all;
  for (const auto &[key, value] : before)
    all[key].before = value;
  for (const auto &[key, value] : after)
    all[key].after = value;
  std::vector<Change> changes;
  for (const auto &[key, change] : all)
    if (change.before != change.after)
      changes.push_back({key, change.before, change.after});
  return changes;
}

std::string numberText(std::optional<double> value) {
  if (!value)
    return "-";
  return fmt::format("{:.{}g}", *value, *value == std::floor(*value) ? 15 : 5);
}

std::string lineOf(const Change &change) {
  std::string share;
  if (change.before.value_or(0) != 0 && change.after)
    share = fmt::format("{:+.1f}%", 100 * ((*change.after / *change.before) - 1));
  return fmt::format("{:>13} -> {:<13} {:>8}  {}\n", numberText(change.before),
                     numberText(change.after), share, change.key);
}

std::string textOf(const Metrics &before, const Metrics &after, const std::vector<Change> &keys,
                   const std::vector<Change> &ops) {
  std::string text;
  for (const auto &[key, word] : before.words)
    if (const auto other = after.words.find(key);
        other != after.words.end() && other->second != word)
      text += fmt::format("{:>13} -> {:<22}  {}\n", word, other->second, key);
  for (const Change &change : keys)
    text += lineOf(change);
  const size_t shown = std::min<size_t>(ops.size(), 10);
  if (shown > 0)
    text += fmt::format("{}The cycles of {} ops changed. The largest changes:\n",
                        text.empty() ? "" : "\n", ops.size());
  for (size_t i = 0; i < shown; ++i)
    text += lineOf(ops[i]);
  return text.empty() ? "Nothing changed\n" : text;
}

/// How `after` breaks a rule such as "latency_s=5%", if it does.
std::optional<std::string> regressionOf(const std::string &rule, const Metrics &before,
                                        const Metrics &after) {
  const size_t equals = rule.rfind('=');
  const bool isShare = rule.ends_with('%');
  const auto allowed =
      parseNumber<double>(rule.substr(0, rule.size() - (isShare ? 1 : 0)).substr(equals + 1));
  if (equals == std::string::npos || !(allowed.value_or(-1) >= 0))
    throw InputError(fmt::format(
        "--max-regression takes a key and an amount, as in latency_s=5%, not '{}'", rule));
  const std::string key = rule.substr(0, equals);
  const double was = before.number(key);
  // Whatever it measures, the cost of a program that cannot run is no improvement.
  if (after.numbers.contains("fits") && after.number("fits") < before.number("fits"))
    return "the model no longer fits";
  const double is = after.number(key);
  const bool moreIsBetter = key.ends_with("_per_s") || key == "fits" || key == "max_batch";
  if ((moreIsBetter ? was - is : is - was) <= (isShare ? std::abs(was) * *allowed / 100 : *allowed))
    return std::nullopt;
  return fmt::format("{} went from {} to {}", key, numberText(was), numberText(is));
}

} // namespace

Status diffCommand(const Arguments &arguments) {
  const Metrics before = Metrics::parse(readFile(arguments.before), arguments.before);
  const Metrics after = Metrics::parse(readFile(arguments.after), arguments.after);
  const std::vector<Change> keys = changesOf(before.numbers, after.numbers);
  std::vector<Change> ops = changesOf(before.ops, after.ops);
  std::ranges::stable_sort(ops, std::greater(), [](const Change &change) {
    return std::abs(change.after.value_or(0) - change.before.value_or(0));
  });
  deliver(arguments, toJson(keys, ops), textOf(before, after, keys, ops));

  Status status = Status::Success;
  for (const std::string &rule : arguments.maxRegressions) {
    if (const auto regression = regressionOf(rule, before, after)) {
      note(fmt::format("--max-regression {} is broken: {}", rule, *regression));
      status = Status::Failed;
    }
  }
  return status;
}

} // namespace quadrel::cli
