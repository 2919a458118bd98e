#include "tools/SweepResults.hpp"

#include "report/pages/Fill.hpp"
#include "tools/Metrics.hpp"

#include <fmt/core.h>
#include <span>

namespace quadrel::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view sweepPage =
#include "report/pages/sweep.inc"
    ;

/// Quoted if need be, and never a formula to a spreadsheet.
std::string csvField(const std::string &text) {
  const bool isFormula = text.find_first_of("=+-@\t\r") == 0;
  if (!isFormula && text.find_first_of(",\"\n\r") == std::string::npos)
    return text;
  std::string field = isFormula ? "\"'" : "\"";
  for (const char c : text)
    field.append(c == '"' ? 2 : 1, c);
  return field + "\"";
}

/// Each item's text, with commas between.
template <typename Items, typename Text> std::string commaList(const Items &items, Text text) {
  std::string list;
  for (size_t i = 0; i < items.size(); ++i)
    list += (i > 0 ? "," : "") + text(items[i]);
  return list;
}

/// Rows of cells, with each column aligned to the right.
std::string aligned(const std::vector<Words> &rows) {
  std::vector<size_t> widths;
  for (const Words &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const Words &row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      text += fmt::format("{:>{}}", row[column], widths[column] + (column > 0 ? 2 : 0));
    text += "\n";
  }
  return text;
}

Words keysOf(std::span<const SweepAxis> axes) {
  Words keys;
  for (const SweepAxis &axis : axes)
    keys.push_back(axis.key);
  return keys;
}

std::string millisecondsText(double seconds) { return fmt::format("{:.4f}", seconds * 1e3); }

} // namespace

void SweepResults::add(const Words &values, const Report &report) {
  points_.push_back({values, report.fits(), report.fullestTileBytes(), report.target.tileBytes,
                     report.cycles.total(), report.latencySeconds, report.runsPerSecond,
                     report.boundBy()});
  std::map<std::string, std::string> place;
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    place[axes_[axis].key] = values[axis];
  reports_ += (reports_.empty() ? "" : ",") + withMember(report.toJson(), "sweep", place);
}

std::string SweepResults::latencyGrid() const {
  const SweepAxis &across = axes_.back();
  std::vector<Words> rows{keysOf(std::span(axes_).first(axes_.size() - 1))};
  for (const std::string &value : across.values)
    rows.front().push_back(across.key + "=" + value);
  for (size_t i = 0; i < points_.size(); ++i) {
    const Point &point = points_[i];
    if (i % across.values.size() == 0)
      rows.emplace_back(point.values.begin(), point.values.end() - 1);
    rows.back().push_back(point.fits ? millisecondsText(point.latencySeconds) : "-");
  }
  return "Latency, ms\n" + aligned(rows);
}

std::string SweepResults::text() const {
  std::vector<Words> rows{keysOf(axes_)};
  rows.front().insert(rows.front().end(),
                      {"fits", "fullest tile, KiB", "cycles", "latency, ms", "runs/s", "bound by"});
  for (const Point &point : points_) {
    Words &row = rows.emplace_back(point.values);
    row.insert(row.end(),
               {point.fits ? "yes" : "no",
                fmt::format("{:.1f}", static_cast<double>(point.fullestTileBytes) / 1024)});
    if (point.fits)
      row.insert(row.end(), {std::to_string(point.cycles), millisecondsText(point.latencySeconds),
                             fmt::format("{:.1f}", point.runsPerSecond), point.boundBy});
  }
  return aligned(rows) + (axes_.size() > 1 ? "\n" + latencyGrid() : "");
}

std::string SweepResults::csv() const {
  std::string text =
      commaList(keysOf(axes_), csvField) + ",fits,tile_peak_bytes,cycles,latency_s,runs_per_s\n";
  for (const Point &point : points_) {
    text += fmt::format("{},{},{},", commaList(point.values, csvField), point.fits,
                        point.fullestTileBytes);
    text += point.fits
                ? fmt::format("{},{},{}\n", point.cycles, point.latencySeconds, point.runsPerSecond)
                : ",,\n";
  }
  return text;
}

std::string SweepResults::page(const std::string &modelName) const {
  const auto axisJson = [](const SweepAxis &axis) {
    return fmt::format(R"({{"key":{},"values":[{}]}})", jsonString(axis.key),
                       commaList(axis.values, jsonString));
  };
  const auto pointJson = [](const Point &point) {
    const std::string times =
        point.fits
            ? fmt::format(R"("cycles":{},"latency":{},"rate":{},"bound":{})", point.cycles,
                          point.latencySeconds, point.runsPerSecond, jsonString(point.boundBy))
            : R"("cycles":0,"latency":0,"rate":0,"bound":"")";
    return fmt::format(R"({{"values":[{}],"fits":{},"bytes":{},"room":{},{}}})",
                       commaList(point.values, jsonString), point.fits, point.fullestTileBytes,
                       point.tileBytes, times);
  };
  return pages::fill(sweepPage, fmt::format(R"({{"model":{},"axes":[{}],"points":[{}]}})",
                                            jsonString(modelName), commaList(axes_, axisJson),
                                            commaList(points_, pointJson)));
}

} // namespace quadrel::cli
