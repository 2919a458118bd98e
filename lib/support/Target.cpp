#include "quadrel/Target.hpp"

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
    {"tiles", &Target::tiles, 1, 65536},
    {"tile_bytes", &Target::tileBytes, 1024, 1 << 30},
    {"clock_hz", &Target::clockHz, 1e3, 1e12},
    {"workers", &Target::workers, 1, 1024},
    {"vector_bytes", &Target::vectorBytes, 4, 4096},
    {"vertex_call_cycles", &Target::vertexCallCycles, 0, 1e6},
    {"macs_f16", &Target::macsF16, 1, 1e6},
    {"macs_f16_partials_f32", &Target::macsF16PartialsF32, 1, 1e6},
    {"macs_f32", &Target::macsF32, 1, 1e6},
    {"matrix_input_bytes", &Target::matrixInputBytes, 4, 65536},
    {"matrix_weight_bytes", &Target::matrixWeightBytes, 4, 1 << 24},
    {"matrix_load_bytes_per_cycle", &Target::matrixLoadBytesPerCycle, 1, 1e6},
    {"matrix_pass_cycles", &Target::matrixPassCycles, 0, 1e6},
    {"emulation_cycles", &Target::emulationCycles, 1, 1e6},
    {"exchange_bytes_per_cycle", &Target::exchangeBytesPerCycle, 1, 1e6},
    {"paired_bytes_per_cycle", &Target::pairedBytesPerCycle, 1, 1e6},
    {"near_latency_cycles", &Target::nearLatencyCycles, 0, 1e6},
    {"far_latency_cycles", &Target::farLatencyCycles, 0, 1e6},
    {"message_cycles", &Target::messageCycles, 0, 1e6},
    {"sync_cycles", &Target::syncCycles, 0, 1e6},
    {"stack_bytes", &Target::stackBytes, 0, 1e6},
    {"base_code_bytes", &Target::baseCodeBytes, 0, 1e6},
    {"step_code_bytes", &Target::stepCodeBytes, 0, 1e6},
    {"codelet_base_bytes", &Target::codeletBaseBytes, 0, 1e6},
    {"instruction_bytes", &Target::instructionBytes, 0, 1e6},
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
};

const std::vector<Target> &builtIns() {
  static const std::vector<Target> targets{
      {},
      {.name = "bow", .clockHz = 1.85e9},
      {.name = "c600", .clockHz = 1.5e9, .streamingBytes = 0},
      {.name = "gc2",
       .tiles = 1216,
       .tileBytes = 262144,
       .clockHz = 1.6e9,
       .macsF16 = 32,
       .macsF32 = 8,
       .syncCycles = 106,
       .hostBytesPerSecond = 5.86e9,
       .streamingBytes = 0},
      {.name = "m2000", .devices = 4},
      {.name = "pod16", .devices = 16},
      {.name = "pod64", .devices = 64},
      {.name = "pod256", .devices = 256},
  };
  return targets;
}

const Target *findBuiltIn(const std::string &name) {
  const auto found = std::ranges::find(builtIns(), name, &Target::name);
  return found == builtIns().end() ? nullptr : &*found;
}

std::string describe(const Json &value) {
  return value.is_structured() ? std::string("an ") + value.type_name() : value.dump();
}

const Field &findField(const std::string &key) {
  std::vector<std::string> keys{"base", "name"};
  for (const Field &field : fields) {
    if (field.key == key)
      return field;
    keys.emplace_back(field.key);
  }
  fail("unknown field '{}'{}", key, suggest(key, keys));
}

void setField(Target &target, const Field &field, const Json &value) {
  const bool whole = std::holds_alternative<std::int64_t Target::*>(field.member);
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (!(number >= field.least && number <= field.most) || (whole && number != std::floor(number)))
    fail("'{}' must be a {} from {:.10g} to {:.10g}, not {}", field.key,
         whole ? "whole number" : "number", field.least, field.most, describe(value));
  std::visit([&](auto member) { target.*member = number; }, field.member);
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
    // No field has parts, and copying a deeply nested value would overflow the stack.
    return Json::parse(file, [](int depth, Json::parse_event_t, Json &) { return depth < 2; });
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
      setField(target, findField(key), value);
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
  for (const Target &target : builtIns())
    names.push_back(target.name);
  return names;
}

std::vector<std::string> Target::numericFields() {
  std::vector<std::string> keys;
  for (const Field &field : fields)
    keys.emplace_back(field.key);
  return keys;
}

std::vector<FunctionCycles> Target::defaultPointwiseCycles() { return {}; }

void Target::set(const std::string &field, double value) {
  setField(*this, findField(field), value);
}

std::string Target::toJson() const {
  Json object{{"name", name}};
  for (const Field &field : fields)
    std::visit([&](auto member) { object[field.key] = this->*member; }, field.member);
  return object.dump(2, ' ', false, Json::error_handler_t::replace);
}

} // namespace quadrel
