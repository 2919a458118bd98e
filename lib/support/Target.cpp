#include "quadrel/Target.hpp"

#include "lib/support/BuiltInTargets.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Suggest.hpp"
#include "lib/support/TargetFile.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <variant>

namespace quadrel {
namespace {

using Json = nlohmann::ordered_json;

struct Field {
  const char *key;
  std::variant<std::int64_t Target::*, double Target::*> member;
  double least;
  double most;
};

/// Every numeric field of Target. Reading and writing both go by this table.
constexpr Field fields[] = {
    {"devices", &Target::devices, 1, 4096},
    {"tiles", &Target::tiles, 1, 1 << 20},
    {"tile_bytes", &Target::tileBytes, 1024, 1 << 30},
    {"clock_hz", &Target::clockHz, 1e3, 1e12},
    {"workers", &Target::workers, 1, 1024},
    {"vector_bytes", &Target::vectorBytes, 4, 4096},
    {"vertex_call_cycles", &Target::vertexCallCycles, 0, 1e6},
    {"macs_f16", &Target::macsF16, 0, 1e6},
    {"macs_f16_partials_f32", &Target::macsF16PartialsF32, 0, 1e6},
    {"macs_f32", &Target::macsF32, 0, 1e6},
    {"macs_bf16", &Target::macsBf16, 0, 1e6},
    {"macs_i8", &Target::macsI8, 0, 1e6},
    {"macs_f8", &Target::macsF8, 0, 1e6},
    {"matrix_input_bytes", &Target::matrixInputBytes, 4, 65536},
    {"matrix_weight_bytes", &Target::matrixWeightBytes, 4, 1 << 24},
    {"matrix_load_bytes_per_cycle", &Target::matrixLoadBytesPerCycle, 1, 1e6},
    {"matrix_pass_cycles", &Target::matrixPassCycles, 0, 1e6},
    {"matrix_row_cycles", &Target::matrixRowCycles, 1, 1e6},
    {"matrix_row_cycles_f32", &Target::matrixRowCyclesF32, 1, 1e6},
    {"matrix_rows", &Target::matrixRows, 1, 4096},
    {"emulation_cycles", &Target::emulationCycles, 1, 1e6},
    {"bf16_convert_cycles", &Target::bf16ConvertCycles, 0, 1e6},
    {"lookup_cycles", &Target::lookupCycles, 0, 1e6},
    {"dot_finish_cycles", &Target::dotFinishCycles, 0, 1e6},
    {"exchange_bytes_per_cycle", &Target::exchangeBytesPerCycle, 1, 1e6},
    {"paired_bytes_per_cycle", &Target::pairedBytesPerCycle, 1, 1e6},
    {"near_latency_cycles", &Target::nearLatencyCycles, 0, 1e6},
    {"far_latency_cycles", &Target::farLatencyCycles, 0, 1e6},
    {"message_cycles", &Target::messageCycles, 0, 1e6},
    {"sync_cycles", &Target::syncCycles, 0, 1e6},
    {"exchange_word_bytes", &Target::exchangeWordBytes, 1, 4096},
    {"shuffle_cycles", &Target::shuffleCycles, 0, 1e6},
    {"mesh_link_bytes_per_cycle", &Target::meshLinkBytesPerCycle, 0, 1e6},
    {"mesh_hop_cycles", &Target::meshHopCycles, 0, 1e6},
    {"mesh_columns", &Target::meshColumns, 0, 1 << 20},
    {"stack_bytes", &Target::stackBytes, 0, 1e6},
    {"base_code_bytes", &Target::baseCodeBytes, 0, 1e6},
    {"step_code_bytes", &Target::stepCodeBytes, 0, 1e6},
    {"codelet_base_bytes", &Target::codeletBaseBytes, 0, 1e6},
    {"instruction_bytes", &Target::instructionBytes, 0, 1e6},
    {"loop_instructions", &Target::loopInstructions, 0, 1e6},
    {"body_instructions", &Target::bodyInstructions, 0, 1e6},
    {"matrix_instructions", &Target::matrixInstructions, 0, 1e6},
    {"message_code_bytes", &Target::messageCodeBytes, 0, 1e6},
    {"vertex_state_bytes", &Target::vertexStateBytes, 0, 1e6},
    {"host_bytes_per_second", &Target::hostBytesPerSecond, 1e3, 1e15},
    {"host_latency_seconds", &Target::hostLatencySeconds, 0, 1},
    {"link_bytes_per_second", &Target::linkBytesPerSecond, 1e3, 1e15},
    {"link_latency_seconds", &Target::linkLatencySeconds, 0, 1},
    {"link_hop_seconds", &Target::linkHopSeconds, 0, 1},
    {"rack_chips", &Target::rackChips, 1, 4096},
    {"gateway_bytes_per_second", &Target::gatewayBytesPerSecond, 1e3, 1e15},
    {"gateway_latency_seconds", &Target::gatewayLatencySeconds, 0, 1},
    {"machine_chips", &Target::machineChips, 1, 4096},
    {"streaming_bytes", &Target::streamingBytes, 0, 1e15},
    {"machine_streaming_bytes_per_second", &Target::machineStreamingBytesPerSecond, 1e3, 1e15},
    {"streaming_bytes_per_second", &Target::streamingBytesPerSecond, 1e3, 1e15},
    {"streaming_latency_seconds", &Target::streamingLatencySeconds, 0, 1},
    {"tiles_per_io_tile", &Target::tilesPerIoTile, 0, 1 << 20},
};

constexpr std::pair<const char *, std::vector<DType> Target::*> typeLists[] = {
    {"emulated_types", &Target::emulatedTypes}, {"scalar_types", &Target::scalarTypes}};

constexpr const char *functionsKey = "pointwise_cycles";
constexpr double mostFunctionCycles = 1e6;

const Target *findBuiltIn(const std::string &name) {
  const auto found = std::ranges::find(builtInTargets(), name, &Target::name);
  return found == builtInTargets().end() ? nullptr : &*found;
}

std::string describe(const Json &value) {
  return value.is_structured() ? std::string("an ") + value.type_name() : value.dump();
}

double numberOf(const std::string &key, const Json &value, double least, double most, bool whole) {
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (!(number >= least && number <= most) || (whole && number != std::floor(number)))
    fail("'{}' must be a {} from {:.10g} to {:.10g}, not {}", key,
         whole ? "whole number" : "number", least, most, describe(value));
  return number;
}

std::vector<DType> typesOf(const std::string &key, const Json &value) {
  if (!value.is_array())
    fail(R"('{}' must be a list of types such as ["f64", "bf16"], not {})", key, describe(value));
  std::vector<std::string> names;
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type)
    names.emplace_back(toString(static_cast<DType>(type)));
  std::vector<DType> types;
  for (const Json &item : value) {
    const std::string name = item.is_string() ? item.get<std::string>() : describe(item);
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      fail("'{}' has the unknown type '{}'{}", key, name, suggest(name, names));
    types.push_back(static_cast<DType>(found - names.begin()));
  }
  return types;
}

FunctionCycles &findFunction(Target &target, const std::string &name) {
  std::vector<std::string> names;
  for (FunctionCycles &function : target.pointwiseCycles) {
    if (function.name == name)
      return function;
    names.push_back(function.name);
  }
  fail("'{}' has the unknown function '{}'{}", functionsKey, name, suggest(name, names));
}

/// A number is the cycles of a vector of any type. An object overrides what it names.
void setFunction(FunctionCycles &function, const Json &value) {
  const std::string key = fmt::format("{}.{}", functionsKey, function.name);
  if (!value.is_object()) {
    function.f16 = function.f32 = numberOf(key, value, 0, mostFunctionCycles, false);
    function.perElement = false;
    return;
  }
  for (const auto &[part, item] : value.items()) {
    const std::string path = fmt::format("{}.{}", key, part);
    if (part == "f16" || part == "f32")
      (part == "f16" ? function.f16 : function.f32) =
          numberOf(path, item, 0, mostFunctionCycles, false);
    else if (part != "per_element")
      fail("unknown field '{}'; a function has f16, f32 and per_element", path);
    else if (!item.is_boolean())
      fail("'{}' must be true or false, not {}", path, describe(item));
    else
      function.perElement = item.get<bool>();
  }
}

void setFunctions(Target &target, const Json &value) {
  if (!value.is_object())
    fail(R"('{}' must be an object such as {{"exp": 8}}, not {})", functionsKey, describe(value));
  for (const auto &[name, cycles] : value.items())
    setFunction(findFunction(target, name), cycles);
}

/// "a.b.c" with a value means the same as "a" with {"b": {"c": value}}.
void setField(Target &target, const std::string &key, const Json &value) {
  if (key == functionsKey)
    return setFunctions(target, value);
  if (key.starts_with(std::string(functionsKey) + ".") && std::ranges::count(key, '.') <= 2) {
    const size_t dot = key.rfind('.');
    return setField(target, key.substr(0, dot), Json::object({{key.substr(dot + 1), value}}));
  }
  std::vector<std::string> keys{"base", "name", functionsKey};
  for (const auto &[name, member] : typeLists) {
    if (name == key) {
      target.*member = typesOf(key, value);
      return;
    }
    keys.emplace_back(name);
  }
  for (const Field &field : fields) {
    if (field.key == key) {
      const bool whole = std::holds_alternative<std::int64_t Target::*>(field.member);
      const double number = numberOf(key, value, field.least, field.most, whole);
      return std::visit([&](auto member) { target.*member = number; }, field.member);
    }
    keys.emplace_back(field.key);
  }
  fail("unknown field '{}'{}", key, suggest(key, keys));
}

std::string textOf(const Json &object, const char *key, const std::string &otherwise) {
  if (!object.contains(key))
    return otherwise;
  if (!object[key].is_string())
    fail("'{}' must be a string, not {}", key, describe(object[key]));
  return object[key].get<std::string>();
}

Json parse(std::istream &file) {
  try {
    // No field has deeper parts, and copying a deeply nested value would overflow the stack.
    return Json::parse(file, [](int depth, Json::parse_event_t, Json &) { return depth < 4; });
  } catch (const Json::exception &error) {
    const std::string_view message = error.what();
    fail("it is not valid JSON: {}", message.substr(message.find("] ") + 2));
  }
}

} // namespace

Target readTarget(std::istream &text, const std::string &name) {
  const Json object = parse(text);
  if (!object.is_object())
    fail(R"(expected an object such as {{"base": "gc200", "tiles": 37}}, found {})",
         describe(object));
  if (const Json format = object.value("format", Json(1)); format != 1)
    fail<Unsupported>("the target file is of format {}, and this release of Quadrel reads format 1",
                      describe(format));
  const std::string baseName = textOf(object, "base", Target().name);
  const Target *base = findBuiltIn(lowerCase(baseName));
  if (base == nullptr)
    fail("unknown base '{}'{}", baseName, suggest(baseName, Target::names()));
  Target target = *base;
  target.name = textOf(object, "name", name);
  for (const auto &[key, value] : object.items())
    if (key != "format" && key != "base" && key != "name")
      setField(target, key, value);
  return target;
}

Target Target::load(const std::string &nameOrPath) {
  if (const Target *target = findBuiltIn(nameOrPath))
    return *target;
  if (std::error_code ignored; !std::filesystem::is_regular_file(nameOrPath, ignored))
    if (const Target *target = findBuiltIn(lowerCase(nameOrPath)))
      return *target;
  if (std::error_code ignored; !std::filesystem::exists(nameOrPath, ignored))
    fail("the target '{}' is neither a built-in name nor a file{}", nameOrPath,
         suggest(nameOrPath, names()));
  try {
    std::ifstream file(nameOrPath, std::ios::binary);
    if (std::error_code ignored; !file || std::filesystem::is_directory(nameOrPath, ignored))
      fail("it is not a file that can be read");
    return readTarget(file, std::filesystem::path(nameOrPath).stem().string());
  } catch (const InputError &error) {
    fail("target file '{}': {}", nameOrPath, error.what());
  }
}

std::vector<std::string> Target::names() {
  std::vector<std::string> names;
  for (const Target &target : builtInTargets())
    names.push_back(target.name);
  return names;
}

std::vector<std::string> Target::numericFields() {
  std::vector<std::string> keys;
  for (const Field &field : fields)
    keys.emplace_back(field.key);
  for (const FunctionCycles &function : defaultPointwiseCycles())
    for (const char *part : {"", ".f16", ".f32"})
      keys.push_back(fmt::format("{}.{}{}", functionsKey, function.name, part));
  return keys;
}

void Target::set(const std::string &field, double value) { setField(*this, field, value); }

std::string Target::toJson() const {
  Json object{{"name", name}};
  for (const Field &field : fields)
    std::visit([&](auto member) { object[field.key] = this->*member; }, field.member);
  for (const auto &[key, member] : typeLists) {
    object[key] = Json::array();
    for (const DType type : this->*member)
      object[key].push_back(toString(type));
  }
  for (const FunctionCycles &function : pointwiseCycles)
    object[functionsKey][function.name] = function.f16 == function.f32 && !function.perElement
                                              ? Json(function.f32)
                                              : Json{{"f16", function.f16},
                                                     {"f32", function.f32},
                                                     {"per_element", function.perElement}};
  return object.dump(2, ' ', false, Json::error_handler_t::replace);
}

} // namespace quadrel
