#include "session/Options.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"
#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "runtime/Transport.hpp"
#include "runtime/cuda/Probe.hpp"
#include "session/OptionText.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace quadrel {
namespace {

using namespace session;
using Words = std::vector<std::string>;

// Each is in the order of its enumeration.
Words precisions() { return {"model", "tf32", "f16", "bf16"}; }
Words weightFormats() { return {"model", "int8", "int4"}; }
Words streamingModes() { return {"auto", "off", "all"}; }
Words shardings() { return {"auto", "pipeline", "tensor", "data"}; }
Words objectives() { return {"latency", "throughput"}; }
Words adviceModes() { return {"auto", "off", "all"}; }
Words phases() { return {"graph", "fused", "tile", "codelets", "cuda"}; }

static_assert(static_cast<int>(Precision::BF16) == static_cast<int>(compiler::Precision::BF16));

/// "GPU:1" is "cuda:1".
std::string spelledDevice(const std::string &value) {
  const size_t colon = std::min(value.find(':'), value.size());
  return spelled(value.substr(0, colon)) + value.substr(colon);
}

/// A precision is the type of the model's f32 arithmetic, so "f32" leaves the model as it is.
Precision precisionNamed(const std::string &value) {
  return spelled(value) == "f32" ? Precision::Model
                                 : Precision(choose("precision", value, precisions()));
}

std::optional<uint64_t> seedNamed(const std::string &value) {
  const auto seed = wholeNumber<uint64_t>(value);
  if (!seed && spelled(value) != "system")
    fail("seed must be a whole number from 0 to 2^64 - 1, or 'system', not '{}'", value);
  return seed;
}

void addState(std::map<std::string, std::string> &state, const std::string &value) {
  const size_t equals = value.find('=');
  const std::string input = equals == std::string::npos ? "" : value.substr(equals + 1);
  if (!state.emplace(value.substr(0, equals), input).second)
    fail("state: '{}' is named twice", value.substr(0, equals));
}

void addPin(std::map<std::string, int64_t> &pins, const std::string &value) {
  const size_t equals = value.rfind('=');
  const auto device =
      equals == std::string::npos ? std::nullopt : wholeNumber(value.substr(equals + 1));
  if (!device || equals == 0)
    fail("pin takes a pattern of nodes and a device's number, as in layer.6=1, not '{}'", value);
  if (!pins.emplace(value.substr(0, equals), *device).second)
    fail("pin: '{}' is named twice", value.substr(0, equals));
}

/// "4096", "512M", "512mb" or "1.5GiB"; the units are powers of 1024.
int64_t byteCount(std::string_view option, const std::string &value) {
  double number = -1;
  const char *end = std::from_chars(value.data(), value.data() + value.size(), number).ptr;
  const std::string rest = lowerCase(end);
  std::string_view unit = rest;
  unit.remove_prefix(unit.starts_with(' ') ? 1 : 0);
  const size_t power =
      unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
  if (power != std::string_view::npos) {
    number = std::ldexp(number, 10 * static_cast<int>(power + 1));
    unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
  }
  if (!(number >= 0 && number < 0x1p62) || (!unit.empty() && unit != "b"))
    fail("{} must be a number of bytes, such as 512M or 1.5G, not '{}'", option, value);
  return static_cast<int64_t>(number);
}

} // namespace

void SessionOptions::set(const std::string &name, const std::string &value) {
  const std::map<std::string, std::function<void()>> setters{
      {"device", [&] { device = spelledDevice(value); }},
      {"target", [&] { target = Target::load(value); }},
      {"devices", [&] { devices = positiveNumber(name, value); }},
      {"streaming", [&] { streaming = Streaming(choose(name, value, streamingModes())); }},
      {"precision", [&] { precision = precisionNamed(value); }},
      {"weights", [&] { weights = WeightFormat(choose(name, value, weightFormats())); }},
      {"keep_f32", [&] { keepF32.push_back(value); }},
      {"partials",
       [&] { partials = choose(name, value, {"f32", "f16"}) == 0 ? DType::F32 : DType::F16; }},
      {"max_variants", [&] { maxVariants = positiveNumber(name, value); }},
      {"shard", [&] { shard = Shard(choose(name, value, shardings())); }},
      {"objective", [&] { objective = Objective(choose(name, value, objectives())); }},
      {"weight_budget", [&] { weightBudget = byteCount(name, value); }},
      {"state", [&] { addState(state, value); }},
      {"pin", [&] { addPin(pins, value); }},
      {"partition", [&] { partition = value; }},
      {"advice", [&] { advice = Advising(choose(name, value, adviceModes())); }},
      {"seed", [&] { seed = seedNamed(value); }},
  };
  const auto setter = setters.find(name);
  if (setter == setters.end())
    fail("there is no option '{}'{}", name, suggest(name, keysOf(setters)));
  setter->second();
}

void SessionOptions::change(const std::map<std::string, Words> &values) {
  if (const auto named = values.find("device"); named != values.end() && !named->second.empty()) {
    if (spelledDevice(named->second.back()) == "sim") {
      weightBudget.reset();
    } else {
      pins.clear();
      streaming = streaming == Streaming::All ? Streaming::Auto : streaming;
    }
  }
  if (values.contains("keep_f32"))
    keepF32.clear();
  if (values.contains("pin"))
    pins.clear();
  if (values.contains("state"))
    state.clear();
  for (const auto &[name, list] : values)
    for (const std::string &value : list)
      set(name, value);
}

namespace session {

std::optional<int> gpuOrdinal(const SessionOptions &options) {
  const std::string device = spelledDevice(options.device);
  if (device == "sim")
    return std::nullopt;
  if (device == "cuda") {
    // A launcher may show each rank only its own GPU.
    const runtime::Transport *job = runtime::jobTransport();
    return job == nullptr ? 0 : job->localRank() % std::max<int>(runtime::listGpus().size(), 1);
  }
  if (device.starts_with("cuda:"))
    if (const std::optional<int> ordinal = wholeNumber(device.substr(5)))
      return ordinal;
  fail("device cannot be '{}'; the choices are sim, cuda and cuda:N", options.device);
}

SessionOptions resolve(SessionOptions options) {
  const bool onGpu = gpuOrdinal(options).has_value();
  options.device = spelledDevice(options.device);
  if (options.devices < 0 || options.maxVariants < 1)
    fail("devices cannot be negative, and max_variants must be above 0");
  if (onGpu && !options.partition.empty())
    fail("a partition is of simulated chips, and device is {}", options.device);
  if (options.partials != DType::F32 && options.partials != DType::F16)
    fail("partials cannot be '{}'; the choices are f32, f16", toString(options.partials));
  if (options.weightBudget && (!onGpu || *options.weightBudget < 0))
    fail("weight_budget is a number of bytes on a GPU, and device is {}", options.device);
  if (onGpu && (!options.pins.empty() || options.streaming == Streaming::All))
    fail<Unsupported>("pins and streaming 'all' are for the simulator, and device is {}",
                      options.device);
  if (onGpu) {
    constexpr int64_t mostShards = 256;
    if (options.devices > mostShards)
      fail("devices can be at most {} on GPUs, not {}", mostShards, options.devices);
    options.devices = std::max<int64_t>(options.devices, 1);
    options.target.devices = 1;
    return options;
  }
  if (options.streaming == Streaming::All && options.target.streamingBytes == 0)
    fail("streaming cannot be 'all': target {} has no Streaming Memory", options.target.name);
  if (!options.pins.empty() && options.shard != Shard::Auto && options.shard != Shard::Pipeline)
    fail("pins make a pipeline, and shard is '{}'",
         shardings()[static_cast<size_t>(options.shard)]);
  if (options.devices > 0)
    options.target.set("devices", static_cast<double>(options.devices));
  options.devices = options.target.devices;
  return options;
}

compiler::Options compilerOptions(const SessionOptions &options) {
  constexpr std::array weightBits{0, 8, 4};
  return {.precision = static_cast<compiler::Precision>(options.precision),
          .keepF32 = options.keepF32,
          .partials = options.partials,
          .weightBits = weightBits[static_cast<size_t>(options.weights)]};
}

compiler::Spreading spreadingOf(const SessionOptions &options) {
  compiler::Spreading spreading{static_cast<compiler::Spreading::Shard>(options.shard),
                                options.objective == Objective::Throughput,
                                static_cast<compiler::Spreading::Streaming>(options.streaming)};
  for (const auto &[pattern, device] : options.pins)
    spreading.pins.push_back({pattern, device});
  return spreading;
}

compiler::Phase phaseNamed(const std::string &name) {
  return static_cast<compiler::Phase>(choose("the phase to emit", name, phases()));
}

Settings settingsOf(const SessionOptions &options) {
  Settings settings{{"device", spelledDevice(options.device)},
                    {"precision", precisions()[static_cast<size_t>(options.precision)]},
                    {"partials", std::string(toString(options.partials))},
                    {"streaming", streamingModes()[static_cast<size_t>(options.streaming)]}};
  if (options.devices > 0)
    settings.emplace_back("devices", std::to_string(options.devices));
  if (options.shard != Shard::Auto)
    settings.emplace_back("shard", shardings()[static_cast<size_t>(options.shard)]);
  if (options.objective != Objective::Latency)
    settings.emplace_back("objective", objectives()[static_cast<size_t>(options.objective)]);
  if (options.weights != WeightFormat::Model)
    settings.emplace_back("weights", weightFormats()[static_cast<size_t>(options.weights)]);
  if (options.weightBudget)
    settings.emplace_back("weight_budget", std::to_string(*options.weightBudget));
  if (options.seed)
    settings.emplace_back("seed", std::to_string(*options.seed));
  for (const std::string &pattern : options.keepF32)
    settings.emplace_back("keep_f32", pattern);
  for (const auto &[pattern, device] : options.pins)
    settings.emplace_back("pin", fmt::format("{}={}", pattern, device));
  for (const auto &[output, input] : options.state)
    settings.emplace_back("state", fmt::format("{}={}", output, input));
  return settings;
}

std::map<std::string, std::string> describe(const SessionOptions &options) {
  std::map<std::string, std::string> described;
  for (const auto &[name, value] : settingsOf(options))
    described[name] = described.contains(name) ? join({described[name], value}) : value;
  // A report has the count apart.
  described.erase("devices");
  return described;
}

} // namespace session
} // namespace quadrel
