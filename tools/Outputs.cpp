#include "tools/Outputs.hpp"

#include "tools/Files.hpp"
#include "tools/Npy.hpp"
#include "tools/Npz.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fmt/core.h>

namespace quadrel::cli {
namespace {

using std::int64_t;

bool isFloat(DType type) { return type >= DType::F16 && type <= DType::F64; }

std::string elementText(const Array &array, int64_t index, int digits) {
  const DType type = array.type();
  if (type == DType::I64)
    return std::to_string(array.as<int64_t>()[index]);
  if (type == DType::U64)
    return std::to_string(array.as<std::uint64_t>()[index]);
  if (type > DType::F64)
    return fmt::format("0x{:02x}", array.as<std::uint8_t>()[index]);
  return fmt::format("{:.{}g}", valueAt(array, index), isFloat(type) ? digits : 10);
}

std::string valuesText(const Data &data) {
  if (!data.isTensor())
    return {};
  const Array &array = data.tensor();
  const int64_t shown = array.size() <= 10 ? array.size() : 6;
  std::string text;
  for (int64_t i = 0; i < shown; ++i)
    text += " " + elementText(array, i, 4);
  return shown < array.size() ? text + " ..." : text;
}

/// 0 if the two elements match, and otherwise how far apart they are.
double departure(const Array &actual, const Array &expected, int64_t index, Tolerance tolerance) {
  const int64_t width = sizeOf(actual.type());
  if (std::memcmp(actual.data() + (index * width), expected.data() + (index * width), width) == 0)
    return 0;
  if (!isFloat(actual.type()))
    return 1;
  const double found = valueAt(actual, index);
  const double wanted = valueAt(expected, index);
  if (!std::isfinite(found) || !std::isfinite(wanted))
    return std::isnan(found) && std::isnan(wanted) ? 0 : INFINITY;
  const double gap = std::abs(found - wanted);
  return gap <= tolerance.absolute + (tolerance.relative * std::abs(wanted)) ? 0 : gap;
}

std::string positionText(const Shape &shape, int64_t index) {
  std::string text;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    text.insert(0, fmt::format("{}{}", axis > 0 ? ", " : "", index % shape[axis]));
  return "[" + text + "]";
}

std::optional<std::string> differenceOfValues(const Array &actual, const Array &expected,
                                              Tolerance tolerance) {
  int64_t count = 0;
  int64_t worst = 0;
  double widest = 0;
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    const double gap = departure(actual, expected, i, tolerance);
    count += gap > 0 ? 1 : 0;
    if (gap > widest)
      std::tie(worst, widest) = std::pair(i, gap);
  }
  if (count == 0)
    return std::nullopt;
  return fmt::format("{} of {} values are off; at {}, expected {}, found {}", count, actual.size(),
                     positionText(actual.shape(), worst), elementText(expected, worst, 8),
                     elementText(actual, worst, 8));
}

} // namespace

std::string previewOf(const Model &model, const std::vector<Data> &outputs) {
  const size_t shown = std::min<size_t>(outputs.size(), 8);
  std::string text;
  for (size_t i = 0; i < shown; ++i)
    text += fmt::format("{}: {}{}\n", model.outputs()[i].name, toString(outputs[i]),
                        valuesText(outputs[i]));
  if (shown < outputs.size())
    text += fmt::format("and {} more outputs\n", outputs.size() - shown);
  return text;
}

void requireSavable(const Model &model, const std::filesystem::path &path) {
  if (path == "-")
    throw InputError("--output takes a .npz or .npy file, not standard output");
  const std::string extension = extensionOf(path);
  if (!extension.empty() && extension != ".npz" && extension != ".npy")
    throw InputError(fmt::format("--output takes a .npz or .npy file, and cannot write a {} file",
                                 path.extension().string()));
  const std::vector<Port> &ports = model.outputs();
  if (extension == ".npy" && (ports.size() != 1 || ports[0].typeName.starts_with("seq") ||
                              ports[0].typeName.starts_with("optional")))
    throw InputError(fmt::format("{} can hold only one tensor; save this model's outputs as .npz",
                                 path.string()));
}

void saveOutputs(const Model &model, const std::vector<Data> &outputs,
                 const std::filesystem::path &path) {
  if (extensionOf(path) == ".npy") {
    writeFile(path, toNpy(outputs.front().tensor()));
    return;
  }
  std::vector<std::pair<std::string, Array>> arrays;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string &name = model.outputs()[i].name;
    for (size_t j = 0; j < outputs[i].tensors().size(); ++j)
      arrays.emplace_back(outputs[i].isTensor() ? name : fmt::format("{}.{}", name, j),
                          outputs[i].tensors()[j]);
  }
  writeNpz(path, arrays);
}

std::optional<std::string> differenceOf(const Data &actual, const Data &expected,
                                        Tolerance tolerance) {
  if (toString(actual) != toString(expected))
    return fmt::format("expected {}, found {}", toString(expected), toString(actual));
  if (actual.isTensor())
    return differenceOfValues(actual.tensor(), expected.tensor(), tolerance);
  for (size_t i = 0; i < actual.tensors().size(); ++i)
    if (const auto difference = differenceOf(actual.tensors()[i], expected.tensors()[i], tolerance))
      return fmt::format("in tensor {}, {}", i, *difference);
  return std::nullopt;
}

} // namespace quadrel::cli
