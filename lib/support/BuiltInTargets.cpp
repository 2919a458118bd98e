// docs/targets.md gives the source of each number.
#include "lib/support/BuiltInTargets.hpp"

namespace quadrel {
namespace {

/// The 8 x 8 Tensix tiles of one chip that Tenstorrent's software computes on.
Target wormhole() {
  Target chip{
      .name = "wormhole", .tiles = 64, .tileBytes = std::int64_t{1464} * 1024, .clockHz = 1e9};
  chip.workers = 1;
  chip.vectorBytes = 64;
  chip.baseCodeBytes = 98304;
  chip.instructionBytes = 4;
  chip.emulatedTypes = {DType::I64, DType::U64, DType::F64};
  chip.scalarTypes = {};
  for (FunctionCycles &function : chip.pointwiseCycles)
    function.perElement = false;

  // The unit does 2048 multiply-adds in each fidelity phase, and these types need all four to keep
  // their bits. Only the vector unit keeps those of f32.
  chip.macsF16 = chip.macsF16PartialsF32 = chip.macsBf16 = chip.macsI8 = 512;
  chip.macsF8 = 2048;
  chip.macsF32 = 32;
  chip.matrixInputBytes = 64;
  chip.matrixWeightBytes = 2048;
  chip.matrixLoadBytesPerCycle = 64;
  chip.matrixPassCycles = 5;
  chip.matrixRows = 8;

  // Two networks, which run in opposite directions.
  chip.exchangeBytesPerCycle = chip.pairedBytesPerCycle = 64;
  chip.exchangeWordBytes = 16;
  chip.meshLinkBytesPerCycle = 32;
  chip.meshHopCycles = 9;
  chip.nearLatencyCycles = 10;
  chip.farLatencyCycles = 136;
  chip.messageCycles = 20;
  chip.syncCycles = 272;

  chip.hostBytesPerSecond = 24e9;
  chip.hostLatencySeconds = 1.34e-6;
  chip.linkBytesPerSecond = 12.5e9;
  chip.linkLatencySeconds = chip.linkHopSeconds = 1e-6;
  chip.machineChips = 1;
  chip.streamingBytes = std::int64_t{12} << 30;
  chip.machineStreamingBytesPerSecond = chip.streamingBytesPerSecond = 265e9;
  chip.streamingLatencySeconds = 0.5e-6;
  chip.tilesPerIoTile = 0;
  return chip;
}

} // namespace

std::vector<FunctionCycles> Target::defaultPointwiseCycles() {
  std::vector<FunctionCycles> functions;
  const auto add = [&](std::initializer_list<const char *> names, double f16, double f32,
                       bool perElement = false) {
    for (const char *name : names)
      functions.push_back({name, f16, f32, perElement});
  };
  add({"bitcast"}, 0, 0);
  add({"neg", "abs", "sign", "floor", "ceil", "round", "convert", "add", "sub", "mul"}, 1, 1);
  add({"not", "and", "or", "xor", "shl", "shr", "eq", "ne", "lt", "le", "select"}, 1, 1);
  add({"relu"}, 3, 3);
  add({"min", "max"}, 4, 3);
  add({"exp", "expm1"}, 4, 6);
  add({"log", "log1p", "tanh"}, 4, 12);
  add({"sigmoid"}, 6, 12);
  add({"sqrt"}, 23, 10);
  add({"rsqrt"}, 19, 8);
  add({"div"}, 21, 10);
  add({"gelu_tanh"}, 10, 18);
  add({"gelu"}, 16, 22, true);
  add({"erf"}, 13, 41, true);
  add({"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"}, 41, 41, true);
  add({"asinh", "acosh", "atanh", "pow", "rem"}, 41, 41, true);
  return functions;
}

const std::vector<Target> &builtInTargets() {
  static const std::vector<Target> targets{
      {},
      {.name = "bow", .clockHz = 1.85e9},
      {.name = "c600", .clockHz = 1.5e9, .streamingBytes = 0, .macsF8 = 128},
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
      wormhole(),
  };
  return targets;
}

} // namespace quadrel
