#include "poplar/api/EngineOptions.hpp"

#include "poplar/api/Compiled.hpp"

#include <nlohmann/json.hpp>

#include <charconv>

namespace quadrel::detail {
namespace {

void refuseHalfBehaviours(const mapped::Graph &graph, const OptionFlags &options) {
  std::set<std::string> asked = graph.halfBehaviours;
  if (flagOf(options, "prng.enableStochasticRounding"))
    asked.insert("the option 'prng.enableStochasticRounding'");
  // With traps, an overflow ends the run, whatever it gives.
  if (flagOf(options, "debug.nanOverflowMode") && !flagOf(options, "debug.floatPointOpException"))
    asked.insert("the option 'debug.nanOverflowMode'");
  const auto half = std::ranges::find(graph.variables, DType::F16, &mapped::Variable::type);
  if (!asked.empty() && half != graph.variables.end())
    fail<Unsupported>("{} is not supported in a graph that has halves, such as '{}': they round to "
                      "nearest, and overflow to infinity",
                      *asked.begin(), half->name);
}

uint64_t seedOf(const std::string &text) {
  const size_t prefix = text.starts_with("0x") ? 2 : 0;
  uint64_t seed = 0;
  const auto [end, error] =
      std::from_chars(text.data() + prefix, text.data() + text.size(), seed, prefix > 0 ? 16 : 10);
  if (error != std::errc() || end != text.data() + text.size())
    fail("the option 'prng.seed' must be a whole number of 64 bits, not '{}'", text);
  return seed;
}

} // namespace

bool flagOf(const OptionFlags &options, const std::string &key, bool otherwise) {
  const std::string value = options.get(key, otherwise ? "true" : "false");
  if (value != "true" && value != "false")
    fail("the option '{}' must be 'true' or 'false', not '{}'", key, value);
  return value == "true";
}

OptionFlags withEnvironment(OptionFlags options) {
  const std::string text = environment("POPLAR_ENGINE_OPTIONS");
  if (text.empty())
    return options;
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, false);
  if (!json.is_object())
    fail("POPLAR_ENGINE_OPTIONS must be a JSON object, not: {}", text);
  for (const auto &[key, value] : json.items())
    options.set(key, value.is_string() ? value.get<std::string>() : value.dump());
  return options;
}

mapped::CompileOptions compileOptionsOf(const SharedGraph &graph, const OptionFlags &options) {
  refuseHalfBehaviours(graph, options);
  const bool traps = flagOf(options, "debug.floatPointOpException");
  mapped::CompileOptions compiling{.traps = {traps, traps, traps}};
  const uint64_t seed = seedOf(options.get("prng.seed", "0"));
  if (graph.randomState.valid())
    compiling.initialValues[viewOf(graph.randomState).variable] =
        bytesOf(numbersOf(&seed, 1), DType::U64);
  return compiling;
}

} // namespace quadrel::detail
