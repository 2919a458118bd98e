#include "tools/Job.hpp"

#include "tools/Files.hpp"
#include "tools/Npy.hpp"
#include "tools/Npz.hpp"
#include "tools/Numbers.hpp"
#include "tools/Results.hpp"

#include <algorithm>
#include <fmt/core.h>
#include <sstream>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;

/// Takes 1x3x224x224, 1,3,224,224 and [1, 3, 224, 224]; also "scalar" and [].
Shape parseShape(const std::string &text) {
  constexpr std::string_view times = "×";
  std::string plain = lowerCase(text) == "scalar" ? "" : text;
  for (size_t at = 0; (at = plain.find(times, at)) != std::string::npos;)
    plain.replace(at, times.size(), ",");
  std::ranges::replace_if(plain, [](char c) { return c == 'x' || c == 'X'; }, ',');
  plain.erase(0, plain.find_first_not_of("[( "));
  plain.erase(plain.find_last_not_of("]) ") + 1);

  Shape shape;
  std::istringstream stream(plain);
  for (std::string part; std::getline(stream, part, ',');) {
    const auto size = parseNumber<std::int64_t>(part);
    if (!size)
      throw InputError(fmt::format("'{}' is not a shape such as 1x3x224x224", text));
    shape.push_back(*size);
  }
  return shape;
}

/// The input that a flag with no name is for.
std::string soleInput(const Model &model, std::string_view flag, const std::string &value) {
  const std::vector<size_t> required = requiredInputs(model);
  if (required.size() != 1)
    throw InputError(fmt::format("the model needs {} inputs, so name one: {} NAME={}",
                                 required.size(), flag, value));
  return model.inputs()[required[0]].name;
}

Sizes parseSizes(const Model &model, const Arguments &arguments) {
  Sizes sizes;
  for (const std::string &text : arguments.shapes) {
    const size_t equals = text.rfind('=');
    const bool isNamed = equals != std::string::npos;
    sizes.shapes[isNamed ? text.substr(0, equals) : soleInput(model, "--shape", text)] =
        parseShape(isNamed ? text.substr(equals + 1) : text);
  }
  for (const std::string &text : arguments.dims) {
    const size_t equals = text.rfind('=');
    const auto size = parseNumber<std::int64_t>(std::string_view(text).substr(equals + 1));
    if (equals == std::string::npos || !size)
      throw InputError(fmt::format("--dim takes a name and a size, as in batch=8, not '{}'", text));
    sizes.dims[text.substr(0, equals)] = *size;
  }
  return sizes;
}

/// Reads the files of --input.
class InputFiles {
public:
  InputFiles(const Model &model, const Arguments &arguments)
      : model_(model), arguments_(arguments) {}

  void read(const std::string &argument) {
    const auto [name, path] = split(argument);
    const auto chosen = [&] { return name ? *name : soleInput(model_, "--input", argument); };
    if (name)
      model_.inputIndex(*name);
    requireNotResult(arguments_, path, "an input");
    if (extensionOf(path) == ".pb") {
      add(chosen(), model_.readInput(model_.inputIndex(chosen()), path), path.string());
    } else if (const std::string bytes = readFile(path); bytes.starts_with("PK")) {
      readArchive(name, path);
    } else {
      addNpy(chosen(), bytes, path.string());
    }
  }

  Inputs take() { return std::move(inputs_); }

private:
  /// Both a name and a path may hold '='.
  std::pair<std::optional<std::string>, fs::path> split(const std::string &argument) const {
    for (const Port &port : model_.inputs())
      if (argument.starts_with(port.name + "="))
        return {port.name, expandHome(argument.substr(port.name.size() + 1))};
    const size_t equals = argument.find('=');
    if (std::error_code ignored; equals == std::string::npos || fs::exists(argument, ignored))
      return {std::nullopt, argument};
    return {argument.substr(0, equals), argument.substr(equals + 1)};
  }

  /// Only some shells do this after NAME=.
  static fs::path expandHome(const std::string &path) {
    const char *home = std::getenv("HOME");
    return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
  }

  void readArchive(std::optional<std::string> name, const fs::path &path) {
    const std::map<std::string, std::string> members = readNpz(path);
    // numpy.savez names an array that was given no name "arr_0".
    if (!name && members.size() == 1 && members.contains("arr_0"))
      name = soleInput(model_, "--input", path.string());
    if (name && members.size() > 1 && !members.contains(*name))
      throw InputError(fmt::format("{} holds {} arrays, and none is named '{}'", path.string(),
                                   members.size(), *name));
    for (const auto &[key, bytes] : members)
      if (!name || key == *name || members.size() == 1)
        addNpy(name.value_or(key), bytes, fmt::format("'{}' in {}", key, path.string()));
  }

  void addNpy(const std::string &name, std::string_view bytes, const std::string &source) {
    add(name, parseNpy(bytes, model_.inputs()[model_.inputIndex(name)].dtype, source), source);
  }

  void add(const std::string &name, const Data &data, const std::string &source) {
    const Port &port = model_.inputs()[model_.inputIndex(name)];
    if (!inputs_.emplace(name, asDeclared(port, data, source)).second)
      throw InputError(fmt::format("input '{}' is given twice", name));
  }

  const Model &model_;
  const Arguments &arguments_;
  Inputs inputs_;
};

} // namespace

std::vector<size_t> requiredInputs(const Model &model) {
  std::vector<size_t> required;
  for (size_t i = 0; i < model.inputs().size(); ++i)
    if (!model.inputs()[i].hasDefault)
      required.push_back(i);
  return required;
}

Model loadModel(const Arguments &arguments) {
  requireNotResult(arguments, arguments.model, "the model");
  Model model = Model::load(arguments.model);
  for (const fs::path &file : model.files())
    requireNotResult(arguments, file, "the model's external data");
  return model;
}

Data asDeclared(const Port &port, const Data &data, const std::string &source) {
  if (!port.dtype || data.isNone())
    return data;
  try {
    std::vector<Array> tensors;
    for (const Array &tensor : data.tensors())
      tensors.push_back(converted(tensor, *port.dtype));
    return data.isTensor() ? Data(tensors.front()) : Data(tensors);
  } catch (const InputError &error) {
    throw InputError(fmt::format("input '{}', from {}: {}", port.name, source, error.what()));
  }
}

Job Job::from(const Arguments &arguments) {
  const Model model = loadModel(arguments);
  SessionOptions options = model.options();
  options.change(arguments.options);
  options.sizes = parseSizes(model, arguments);
  InputFiles files(model, arguments);
  for (const std::string &argument : arguments.inputs)
    files.read(argument);
  Job job{options, model, files.take()};
  if (!arguments.train.empty()) {
    job.training.emplace().set("optimizer", arguments.train);
    for (const auto &[name, values] : arguments.training)
      for (const std::string &value : values)
        job.training->set(name, value);
  }
  return job;
}

} // namespace quadrel::cli
